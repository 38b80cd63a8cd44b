"""One partition's part of a fetch response: its intact, committed record batches."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from crc32c import crc32c
from numpy.typing import NDArray

from stream_linreg.maths.arrays import Bytes, Flags, Ints
from stream_linreg.transport import batch_format as layout
from stream_linreg.transport import batch_loops as loops
from stream_linreg.transport.batch_format import CRC_FROM, HEADER, MAGIC, MAGIC_AT
from stream_linreg.transport.ropes import at_each_byte

_SEAM = np.dtype([("cancel", "<u4"), ("zeros", "V13"), ("restart", "<u4")])
# The four bytes that take CRC-32C's register from zero to its starting value.
_RESTART = 0x641F6454


class AbortedTransaction(NamedTuple):
    first_offset: int
    producer_id: int


@dataclass(slots=True)
class FetchedBatches:
    data: Bytes
    table: Ints
    """The batches still to be split, one a column, as `split_records` takes them."""
    codecs: Ints
    next_offset: int
    """After the last batch, whether or not it is in the table."""
    leader_epoch: int
    largest: int
    """Bytes."""


class Damage(NamedTuple):
    """The fetch begins with something that cannot be trusted, up to `next_offset`."""

    reason: str
    next_offset: int


def read_batches(
    data: Bytes, position: int, aborted: Sequence[AbortedTransaction]
) -> FetchedBatches | Damage | None:
    """The batches before the first damaged one; None if not even one is whole. Spoils `data`."""
    bounds = np.empty(len(data) // loops.SMALLEST_ENTRY + 1, np.int64)
    bounds = bounds[: loops.find_batches(data, bounds) + 1]
    if len(bounds) == 1:
        return _unframed(data, position)
    sizes = np.diff(bounds)
    is_current = (sizes >= HEADER.itemsize) & (data[bounds[:-1] + MAGIC_AT] == MAGIC)
    if not is_current[0]:
        return Damage("has a format other than that of Kafka 0.11 on", _resume(data, bounds))
    headers = at_each_byte(data, HEADER.itemsize)[bounds[: _leading(is_current)]].view(HEADER)
    after_first = _offset_at(data, bounds[1]) if len(headers) > 1 else _resume(data, bounds)
    headers = headers[: _count_intact(data, bounds[: len(headers) + 1], headers["crc"])]
    if not len(headers):
        return Damage("fails its checksum", after_first)
    return _tabulate(data, bounds[: len(headers) + 1], headers, position, aborted)


def _tabulate(
    data: Bytes,
    bounds: Ints,
    headers: NDArray[Any],
    position: int,
    aborted: Sequence[AbortedTransaction],
) -> FetchedBatches:
    attributes = headers["attributes"].astype(np.int64)
    own_times = attributes & layout.APPEND_TIME == 0
    table = np.empty((loops.BATCH_FIELDS, len(headers)), np.int64)
    table[loops.BEGIN] = bounds[:-1] + HEADER.itemsize
    table[loops.END] = bounds[1:]
    table[loops.COUNT] = headers["count"]
    table[loops.BASE_OFFSET] = headers["base_offset"]
    table[loops.LAST_OFFSET] = table[loops.BASE_OFFSET] + headers["last_offset_delta"]
    table[loops.BASE_TIME] = np.where(
        own_times, headers["base_timestamp"], headers["max_timestamp"]
    )
    table[loops.TIME_STEP] = own_times
    # Compaction may leave a batch with no records, only to keep its producer's state.
    wanted = (attributes & layout.CONTROL == 0) & (table[loops.COUNT] != 0)
    wanted &= table[loops.LAST_OFFSET] >= position
    if aborted:
        wanted &= ~_are_aborted(headers, aborted)
    return FetchedBatches(
        data,
        table if wanted.all() else table.compress(wanted, axis=1),
        attributes[wanted] & layout.CODEC,
        next_offset=max(position, int(table[loops.LAST_OFFSET, -1]) + 1),
        leader_epoch=int(headers["leader_epoch"][-1]),
        largest=int(headers["length"].max()),
    )


def _are_aborted(headers: NDArray[Any], aborted: Sequence[AbortedTransaction]) -> Flags:
    """An aborted transaction runs from its first offset to its producer's next marker."""
    flags = np.zeros(len(headers), np.bool_)
    upcoming, aborting = sorted(aborted, reverse=True), set()
    indexes = np.flatnonzero(headers["attributes"] & layout.TRANSACTIONAL)
    fields = ["base_offset", "last_offset_delta", "producer_id", "attributes"]
    columns = (headers[name][indexes].tolist() for name in fields)
    for index, base, delta, producer, attributes in zip(indexes.tolist(), *columns, strict=True):
        while upcoming and upcoming[-1].first_offset <= base + delta:
            aborting.add(upcoming.pop().producer_id)
        if attributes & layout.CONTROL:
            aborting.discard(producer)
        elif producer in aborting:
            flags[index] = True
    return flags


def _count_intact(data: Bytes, bounds: Ints, crcs: NDArray[Any]) -> int:
    """How many batches pass their checksum before one fails.

    A call per batch is slow when each holds one record, so one call checks them all. The bytes
    between two checksummed parts are replaced by a seam. If the part before it is intact, the seam
    leaves the CRC's register as at a fresh start; if not, the difference is carried to the end.
    """
    seams = np.zeros(len(crcs) - 1, _SEAM)
    seams["cancel"] = ~crcs[:-1]
    seams["restart"] = _RESTART
    places = at_each_byte(data, _SEAM.itemsize)
    places[bounds[1:-1]] = seams.view(places.dtype)
    if crc32c(data.data[CRC_FROM : bounds[-1]]) == crcs[-1]:
        return len(crcs)
    parts = (data.data[start + CRC_FROM : end] for start, end in pairwise(bounds))
    return _leading(np.array([*map(crc32c, parts)]) == crcs)


def _resume(data: Bytes, bounds: Ints) -> int:
    """Where reading goes on after a bad first batch, and after any in an old format behind it."""
    is_current = data[bounds[1:-1] + MAGIC_AT] == MAGIC
    if is_current.any():
        return _offset_at(data, bounds[1 + is_current.argmax()])
    last = bounds[-2]
    if data[last + MAGIC_AT] != MAGIC or bounds[-1] - last < HEADER.itemsize:
        return _offset_at(data, last) + 1
    (header,) = data[last : last + HEADER.itemsize].view(HEADER)
    return int(header["base_offset"]) + int(header["last_offset_delta"]) + 1


def _unframed(data: Bytes, position: int) -> Damage | None:
    """A batch that the size limit cut short comes whole later. An impossible length never will."""
    if len(data) < loops.SMALLEST_ENTRY:
        return None
    length = int(data[layout.LENGTH_FROM - 4 : layout.LENGTH_FROM].view(">i4")[0])
    is_cut = layout.LENGTH_FROM + length >= loops.SMALLEST_ENTRY
    return None if is_cut else Damage("has an impossible length", position + 1)


def _offset_at(data: Bytes, start: int) -> int:
    return int(data[start : start + 8].view(">i8")[0])


def _leading(flags: Flags) -> int:
    return len(flags) if flags.all() else int(flags.argmin())
