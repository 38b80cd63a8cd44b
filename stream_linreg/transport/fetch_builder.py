"""Record batches in, one `Fetch` out, with no Python object per record."""

from typing import NamedTuple

import numpy as np

from stream_linreg.maths.arrays import Bytes, Ints
from stream_linreg.rows.messages import Messages
from stream_linreg.transport import batch_loops as loops
from stream_linreg.transport.batch_format import MAX_BATCH_BYTES, MAX_BATCH_RECORDS
from stream_linreg.transport.decompression import Decompressor
from stream_linreg.transport.fetched_batches import FetchedBatches
from stream_linreg.transport.interface import (
    POLL_BYTES,
    POLL_MESSAGES,
    DeadLetter,
    Fetch,
    Partition,
    RejectedBatch,
)

_SCHEMA_ID_HEADER = np.frombuffer(b"__value_schema_id", np.uint8).copy()
_TOO_LARGE = f"holds more than {MAX_BATCH_BYTES >> 20} MB, or cannot be decompressed"
_TOO_MANY = f"holds more than {MAX_BATCH_RECORDS:,} records"


class _Part(NamedTuple):
    partition: Partition
    data: Bytes
    records: Ints


class FetchBuilder:
    """Used again after each `build`."""

    def __init__(self, keys: bool) -> None:
        self._with_keys = keys
        self._decompressor = Decompressor()
        # Its pages take up memory only once a compressed batch has reached them.
        self._decompressed = np.empty(POLL_BYTES + MAX_BATCH_BYTES, np.uint8)
        self._clear()

    @property
    def is_full(self) -> bool:
        return self._size >= POLL_BYTES or self._messages >= POLL_MESSAGES

    @property
    def has_moved(self) -> bool:
        return bool(self._positions)

    def add(self, partition: Partition, position: int, batches: FetchedBatches) -> int:
        """Take batches until full. Returns the partition's new position."""
        table = batches.table
        # Tiny messages cost the reader far more memory than their bytes do.
        counts = table[loops.COUNT].clip(0).cumsum()
        count = min(len(counts), int(counts.searchsorted(POLL_MESSAGES - self._messages)) + 1)
        data, taken = batches.data, table[:, :count].copy()
        if batches.codecs.any() or batches.largest > MAX_BATCH_BYTES:
            data, taken, count = self._decompress(partition, position, batches, count)
        else:
            self._size += int((taken[loops.END] - taken[loops.BEGIN]).sum())
        self._split(partition, position, data, taken)
        batches.table, batches.codecs = table[:, count:], batches.codecs[count:]
        is_done = count == table.shape[1]
        moved = batches.next_offset if is_done else int(table[loops.LAST_OFFSET, count - 1]) + 1
        self._positions[partition] = moved
        return moved

    def skip(self, partition: Partition, position: int, next_offset: int, reason: str) -> None:
        """Move past offsets of which nothing else is known."""
        self._reject(partition, position, next_offset - 1, next_offset - position, 0, reason)
        self._positions[partition] = next_offset

    def build(self) -> Fetch:
        parts = self._parts
        partitions = list(dict.fromkeys(part.partition for part in parts))
        indexes = np.array([partitions.index(part.partition) for part in parts], np.int64)
        fetch = Fetch(
            messages=_gather(parts, loops.VALUE, _schema_ids(parts)),
            partitions=partitions,
            partition_indexes=indexes.repeat([part.records.shape[1] for part in parts]),
            offsets=_joined(parts, loops.OFFSET),
            timestamps=_joined(parts, loops.TIMESTAMP),
            positions=self._positions,
            keys=_gather(parts, loops.KEY) if self._with_keys else None,
            rejected=self._rejected,
        )
        self._clear()
        return fetch

    def _clear(self) -> None:
        self._parts: list[_Part] = []
        self._positions: dict[Partition, int] = {}
        self._rejected: list[RejectedBatch] = []
        self._size = self._messages = 0

    def _decompress(
        self, partition: Partition, position: int, batches: FetchedBatches, most: int
    ) -> tuple[Bytes, Ints, int]:
        """The buffer, the table of the batches now in it, and how many were tried."""
        ends, count = [self._size], 0
        begins, stops = batches.table[[loops.BEGIN, loops.END], :most].tolist()
        for codec, begin, stop in zip(batches.codecs[:most].tolist(), begins, stops, strict=True):
            room = self._decompressed.data[self._size : self._size + MAX_BATCH_BYTES]
            size = self._decompressor.read_into(codec, batches.data.data[begin:stop], room)
            count += 1
            if size is None:
                self._reject_batch(partition, position, batches.table[:, count - 1], _TOO_LARGE)
                # It may have cost a full buffer's work, so a run of them must not hold up a poll.
                self._size += POLL_BYTES
                break
            self._size += size
            ends.append(self._size)
            if self.is_full:
                break
        table = batches.table[:, : len(ends) - 1].copy()
        table[loops.BEGIN], table[loops.END] = ends[:-1], ends[1:]
        return self._decompressed, table, count

    def _split(self, partition: Partition, position: int, data: Bytes, table: Ints) -> None:
        if (crowded := table[loops.COUNT] > MAX_BATCH_RECORDS).any():
            for batch in table.T[crowded]:
                self._reject_batch(partition, position, batch, _TOO_MANY)
            table = table.compress(~crowded, axis=1)
        # A header's count may be false, but a batch cannot hold more records than fit in it.
        fitting = (table[loops.END] - table[loops.BEGIN]) // loops.SMALLEST_RECORD
        room = int(np.maximum(0, np.minimum(table[loops.COUNT], fitting)).sum())
        records = np.empty((loops.RECORD_FIELDS, room), np.int64)
        damaged = np.zeros(table.shape[1], np.bool_)
        found = loops.split_records(data, table, position, _SCHEMA_ID_HEADER, records, damaged)
        self._messages += found
        if found:
            self._parts.append(_Part(partition, data, records[:, :found]))
        for index in damaged.nonzero()[0]:
            self._reject_batch(partition, position, table[:, index], "has malformed records")

    def _reject_batch(self, partition: Partition, position: int, batch: Ints, reason: str) -> None:
        first, last = max(position, int(batch[loops.BASE_OFFSET])), int(batch[loops.LAST_OFFSET])
        count = max(1, min(int(batch[loops.COUNT]), last - first + 1))
        self._reject(partition, first, last, count, int(batch[loops.BASE_TIME]), reason)

    def _reject(
        self, partition: Partition, first: int, last: int, count: int, timestamp: int, reason: str
    ) -> None:
        text = f"the record batch of offsets {first} to {last} {reason}"
        letter = DeadLetter(partition, first, text, b"", timestamp)
        self._rejected.append(RejectedBatch(letter, count))


def _joined(parts: list[_Part], field: int) -> Ints:
    return np.concatenate([part.records[field] for part in parts] or [np.empty(0, np.int64)])


def _gather(
    parts: list[_Part], field: int, schema_ids: list[bytes | None] | None = None
) -> Messages:
    sizes = _joined(parts, field + 1)
    starts = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(np.maximum(sizes, 0) + 1, out=starts[1:])
    lines, done = np.empty(starts[-1], np.uint8), 0
    for _, data, records in parts:
        loops.copy_lines(data, records[field], lines, starts[done:])
        done += records.shape[1]
    return Messages(lines.data, starts, sizes < 0, schema_ids)


def _schema_ids(parts: list[_Part]) -> list[bytes | None] | None:
    if all(part.records[loops.SCHEMA_ID + 1].max() < 0 for part in parts):
        return None
    return [
        None if size < 0 else data[start : start + size].tobytes()
        for _, data, records in parts
        for start, size in records[loops.SCHEMA_ID : loops.SCHEMA_ID + 2].T.tolist()
    ]
