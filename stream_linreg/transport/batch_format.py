"""Kafka's record batch, version 2: a fixed header, then records that may be compressed."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from crc32c import crc32c
from kafka.record.util import encode_varint

from stream_linreg.maths.arrays import Flags, Ints
from stream_linreg.transport.ropes import Ropes
from stream_linreg.transport.runs import runs_within

MAX_BATCH_BYTES = 32 << 20
"""Of a batch's records, after decompression."""
MAX_BATCH_RECORDS = 500_000

HEADER = np.dtype(
    [
        ("base_offset", ">i8"),
        ("length", ">i4"),
        ("leader_epoch", ">i4"),
        ("magic", "i1"),
        ("crc", ">u4"),
        ("attributes", ">i2"),
        ("last_offset_delta", ">i4"),
        ("base_timestamp", ">i8"),
        ("max_timestamp", ">i8"),
        ("producer_id", ">i8"),
        ("producer_epoch", ">i2"),
        ("base_sequence", ">i4"),
        ("count", ">i4"),
    ]
)
MAGIC = 2
MAGIC_AT = 16
LENGTH_FROM = 12
"""`length` counts the bytes from here to the batch's end."""
CRC_FROM = 21
"""`crc` covers the bytes from here to the batch's end."""

# Bits of `attributes`.
CODEC = 0x07
APPEND_TIME = 0x08
TRANSACTIONAL = 0x10
CONTROL = 0x20

_RECORD_OVERHEAD = 16
# Just under a broker's default limit. A topic with a lower one gets its batches halved again.
_FULL_BATCH_BYTES = 1_000_000
# The varints 0 and -1.
_ZERO, _NULL = b"\x00", b"\x01"


@dataclass(frozen=True, slots=True)
class Records:
    """Records to write, by column."""

    values: Ropes
    keys: Ropes | None = None
    headers: Ropes | None = None
    """Each from `encode_headers`."""

    @classmethod
    def of(
        cls, values: Sequence[bytes | None], keys: Sequence[bytes | None] | None = None
    ) -> "Records":
        return cls(Ropes.of(values), None if keys is None else Ropes.of(keys))

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: Ints | Flags | slice) -> "Records":
        keys, headers = self.keys, self.headers
        return Records(self.values[rows], keys and keys[rows], headers and headers[rows])

    def sizes(self) -> Ints:
        """At least what each record takes up in a batch."""
        others = (column.sizes() for column in (self.keys, self.headers) if column)
        return sum(others, self.values.sizes() + _RECORD_OVERHEAD)


@dataclass(frozen=True, slots=True)
class Batch:
    """Encoded records. They get their header when they are sent, from whoever sends them."""

    records: Records
    body: memoryview

    def __len__(self) -> int:
        return len(self.records)

    def halves(self) -> list["Batch"]:
        return encode_batches(self.records, [len(self) // 2, len(self) - len(self) // 2])

    def with_header(
        self, producer_id: int, producer_epoch: int, sequence: int, transactional: bool
    ) -> bytes:
        header = np.zeros((), HEADER)
        header["length"] = HEADER.itemsize - LENGTH_FROM + len(self.body)
        header["leader_epoch"] = -1
        header["magic"] = MAGIC
        header["attributes"] = TRANSACTIONAL if transactional else 0
        header["last_offset_delta"] = len(self) - 1
        header["base_timestamp"] = header["max_timestamp"] = time.time_ns() // 1_000_000
        header["producer_id"] = producer_id
        header["producer_epoch"] = producer_epoch
        header["base_sequence"] = sequence
        header["count"] = len(self)
        header["crc"] = crc32c(self.body, crc32c(header.tobytes()[CRC_FROM:]))
        return header.tobytes() + self.body


def in_batches(records: Records) -> list[Batch]:
    return encode_batches(records, batch_counts(records.sizes()))


def batch_counts(sizes: Ints) -> list[int]:
    """How many records of these sizes go in each batch."""
    return [run.stop - run.start for run in runs_within(sizes, _FULL_BATCH_BYTES)]


def encode_batches(records: Records, counts: Sequence[int]) -> list[Batch]:
    """All at once, since each step has a fixed cost that is large beside a small batch."""
    firsts = np.cumsum([0, *counts])
    encoded = _encode(records, np.arange(len(records)) - firsts[:-1].repeat(counts))
    data, places = encoded.joined().data, np.cumulative_sum(encoded.sizes(), include_initial=True)
    return [
        Batch(records[first:stop], data[places[first] : places[stop]])
        for first, stop in pairwise(firsts.tolist())
    ]


def encode_headers(headers: dict[str, str]) -> bytes:
    encoded = bytearray()
    encode_varint(len(headers), encoded.append)
    for text in (text.encode() for pair in headers.items() for text in pair):
        encode_varint(len(text), encoded.append)
        encoded += text
    return bytes(encoded)


def _encode(records: Records, offset_deltas: Ints) -> Ropes:
    keys, values = records.keys, records.values
    fields = _varints(offset_deltas) + (_sized(keys) if keys else _NULL)
    fields += _sized(values) + (records.headers or _ZERO)
    opening = _ZERO + _ZERO  # No attributes, and the batch's own timestamp.
    return _varints(len(opening) + fields.sizes()) + opening + fields


def _sized(field: Ropes) -> Ropes:
    return _varints(field.sizes() - field.is_null) + field


def _varints(numbers: Ints) -> Ropes:
    """The sign goes in the lowest bit. Each byte holds 7 bits, and says whether more follow."""
    rest, sizes = (numbers << 1) ^ (numbers >> 63), np.ones(len(numbers), np.int64)
    width = int(rest.max(initial=0)).bit_length() // 7 + 1
    table = np.empty((len(numbers), width), np.uint8)
    for column in table.T:
        has_more = rest > 0x7F
        column[:] = rest & 0x7F | has_more << 7
        sizes += has_more
        rest >>= 7
    return Ropes.within(table, np.arange(0, table.size, width), sizes)
