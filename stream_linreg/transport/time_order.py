"""Holding back the partitions that are read ahead of the others, by the time of their records."""

from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from stream_linreg.maths.arrays import Ints
from stream_linreg.rows.messages import Messages
from stream_linreg.transport.interface import Fetch, Partition, RejectedBatch


def in_time_order(times: Ints, partitions: Ints) -> Ints:
    """The order of records by time, in which each partition's keep their own order."""
    reached = np.empty_like(times)
    for partition in np.unique(partitions):
        own = partitions == partition
        reached[own] = np.maximum.accumulate(times[own])
    return np.argsort(reached, kind="stable")


@dataclass(frozen=True, slots=True)
class _Run:
    """Consecutive messages of one partition, and the offset after them."""

    partition: Partition
    values: list[bytes | None]
    schema_ids: list[bytes | None]
    offsets: Ints
    timestamps: Ints
    reached: Ints
    """The latest time so far, at each message."""
    rejected: list[RejectedBatch]
    end: int

    def split(self, count: int) -> tuple["_Run", "_Run"]:
        middle = int(self.offsets[count])
        before = [batch for batch in self.rejected if batch.letter.offset < middle]
        return (
            replace(self._part(slice(count)), rejected=before, end=middle),
            replace(self._part(slice(count, None)), rejected=self.rejected[len(before) :]),
        )

    def _part(self, own: slice) -> "_Run":
        return replace(
            self,
            values=self.values[own],
            schema_ids=self.schema_ids[own],
            offsets=self.offsets[own],
            timestamps=self.timestamps[own],
            reached=self.reached[own],
        )


class TimeOrder:
    """Lets a record go once no partition can still bring an earlier one. Times are in ms."""

    def __init__(self, offsets: Mapping[Partition, int]) -> None:
        self._released = dict(offsets)
        self._runs: dict[Partition, deque[_Run]] = {partition: deque() for partition in offsets}
        self._read_until = dict.fromkeys(offsets, -1)

    @property
    def ahead(self) -> frozenset[Partition]:
        """The partitions with records held back. Reading more of them would only take memory."""
        return frozenset(partition for partition, runs in self._runs.items() if runs)

    @property
    def held(self) -> int:
        """In offsets."""
        return sum(self._runs[p][-1].end - self._released[p] for p in self.ahead)

    def add(self, fetch: Fetch, now: int) -> None:
        messages = fetch.messages
        data, starts = bytes(messages.data), messages.starts.tolist()
        is_null, schema_ids = messages.tombstones.tolist(), messages.schema_ids
        indexes = {partition: index for index, partition in enumerate(fetch.partitions)}
        for partition, end in fetch.positions.items():
            own = np.flatnonzero(fetch.partition_indexes == indexes.get(partition, -1))
            places, timestamps = own.tolist(), fetch.timestamps[own]
            reached = np.maximum.accumulate(np.minimum(timestamps, now))
            run = _Run(
                partition,
                [None if is_null[i] else data[starts[i] : starts[i + 1] - 1] for i in places],
                [schema_ids[i] for i in places] if schema_ids else [None] * len(places),
                fetch.offsets[own],
                timestamps,
                reached,
                [batch for batch in fetch.rejected if batch.letter.partition == partition],
                end,
            )
            self._runs[partition].append(run)
            self.has_read(partition, int(reached.max(initial=-1)))

    def has_read(self, partition: Partition, until: int) -> None:
        """Note that the partition has no unread record from before this time."""
        self._read_until[partition] = max(self._read_until[partition], until)

    def release(self) -> Fetch:
        until = min(self._read_until.values(), default=-1)
        free: list[_Run] = []
        for runs in self._runs.values():
            while runs and runs[0].reached.max(initial=-1) <= until:
                free.append(runs.popleft())
            if runs and (count := int(runs[0].reached.searchsorted(until, "right"))):
                first, runs[0] = runs[0].split(count)
                free.append(first)
        fetch = _as_fetch(free) if free else Fetch.empty()
        self._released.update(fetch.positions)
        return fetch


def _as_fetch(runs: Sequence[_Run]) -> Fetch:
    positions = {run.partition: run.end for run in runs}
    indexes = {partition: index for index, partition in enumerate(positions)}
    messages = Messages.of([value for run in runs for value in run.values])
    schema_ids = [each for run in runs for each in run.schema_ids]
    return Fetch(
        messages=replace(messages, schema_ids=schema_ids) if any(schema_ids) else messages,
        partitions=list(positions),
        partition_indexes=np.repeat(
            [indexes[run.partition] for run in runs], [len(run.values) for run in runs]
        ),
        offsets=np.concatenate([run.offsets for run in runs]),
        timestamps=np.concatenate([run.timestamps for run in runs]),
        positions=positions,
        rejected=[batch for run in runs for batch in run.rejected],
    )
