"""Kafka's record batch, version 2: a fixed header, then records that may be compressed."""

import functools
import time
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, repeat
from operator import length_hint
from typing import Any

import numpy as np
from crc32c import crc32c
from kafka.record.util import encode_varint

from stream_linreg.maths.arrays import Ints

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


@dataclass(frozen=True, slots=True)
class Records:
    """Records to write, by column."""

    values: Sequence[bytes | None]
    keys: Sequence[bytes | None] | None = None
    headers: Sequence[bytes] | None = None
    """Each from `encode_headers`."""

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, run: slice) -> "Records":
        keys, headers = self.keys, self.headers
        return Records(self.values[run], keys and keys[run], headers and headers[run])

    def take(self, indexes: Sequence[int]) -> "Records":
        keys = self.keys and [*map(self.keys.__getitem__, indexes)]
        headers = self.headers and [*map(self.headers.__getitem__, indexes)]
        return Records([*map(self.values.__getitem__, indexes)], keys, headers)

    def sizes(self) -> list[int]:
        """At least what each record takes up in a batch."""
        sizes = np.full(len(self), _RECORD_OVERHEAD)
        for column in filter(None, (self.values, self.keys, self.headers)):
            sizes += np.fromiter(map(length_hint, column), np.int64, len(column))  # None gives 0.
        return sizes.tolist()  # type: ignore[no-any-return]


def encode_batch(
    records: Records, producer_id: int, producer_epoch: int, sequence: int, transactional: bool
) -> bytes:
    count = len(records)
    keys, values = _sizes(records.keys, count), _sizes(records.values, count)
    deltas = np.arange(count)
    lengths = 2 + (_sizes(records.headers, count) if records.headers else 1)
    lengths += _varint_sizes(deltas) + _varint_sizes(keys) + _varint_sizes(values)
    lengths += np.maximum(keys, 0) + np.maximum(values, 0)
    fields = zip(
        _varints(lengths, b"\0\0"),  # No attributes, and the batch's own timestamp.
        _offset_deltas(1 << count.bit_length()),
        _varints(keys),
        *([_or_empty(records.keys, keys)] if records.keys else []),
        _varints(values),
        _or_empty(records.values, values),
        records.headers or repeat(_varint(0)),
        strict=False,
    )
    body = b"".join(chain.from_iterable(fields))
    header = np.zeros((), HEADER)
    header["length"] = HEADER.itemsize - LENGTH_FROM + len(body)
    header["leader_epoch"] = -1
    header["magic"] = MAGIC
    header["attributes"] = TRANSACTIONAL if transactional else 0
    header["last_offset_delta"] = count - 1
    header["base_timestamp"] = header["max_timestamp"] = time.time_ns() // 1_000_000
    header["producer_id"] = producer_id
    header["producer_epoch"] = producer_epoch
    header["base_sequence"] = sequence
    header["count"] = count
    header["crc"] = crc32c(body, crc32c(header.tobytes()[CRC_FROM:]))
    return header.tobytes() + body


def encode_headers(headers: dict[str, str]) -> bytes:
    texts = [text.encode() for pair in headers.items() for text in pair]
    return _varint(len(headers)) + b"".join(_varint(len(text)) + text for text in texts)


def _sizes(items: Sequence[bytes | None] | None, count: int) -> Ints:
    """-1 stands for null."""
    if items is None:
        return np.full(count, -1)
    return np.fromiter(map(length_hint, items, repeat(-1)), np.int64, count)


def _or_empty(items: Sequence[Any], sizes: Ints) -> Sequence[bytes]:
    return [item or b"" for item in items] if (sizes < 0).any() else items


def _varint_sizes(numbers: Ints) -> Ints:
    """For numbers from -1 up. Each byte holds 7 bits, and the sign takes one of them."""
    return 1 + np.searchsorted([1 << 6, 1 << 13, 1 << 20, 1 << 27], numbers, "right")


def _varints(numbers: Ints, then: bytes = b"") -> list[bytes]:
    distinct, places = np.unique(numbers, return_inverse=True)
    encoded = np.array([_varint(number) + then for number in distinct.tolist()], object)
    return list(encoded[places].tolist())


@functools.cache
def _offset_deltas(count: int) -> list[bytes]:
    return list(map(_varint, range(count)))


@functools.lru_cache(maxsize=1 << 16)
def _varint(number: int) -> bytes:
    encoded = bytearray()
    encode_varint(number, encoded.append)
    return bytes(encoded)
