"""The bytes of a checkpoint file: the state and position of each partition that a worker owns.

| Bytes | Holds                                                            |
|-------|------------------------------------------------------------------|
| 4     | `SLCK`                                                           |
| 4, 4  | the index's length and its CRC-32, little-endian                 |
|       | the index, as JSON: format, positions, each state's size and CRC |
|       | the states, one after another                                    |
"""

import struct
import zlib
from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from stream_linreg.errors import StreamLinregError
from stream_linreg.store.records import Position

FORMAT = 1
INDEX_BYTES = 1 << 20
"""The index lies within this many bytes: room for 4,000 partitions and more."""

_MAGIC = b"SLCK"
_PREFIX = struct.Struct("<4sII")


class Checkpoint(NamedTuple):
    position: Position
    state: bytes
    """Empty until the partition has had a message."""


class _Format(msgspec.Struct):
    format: int


class _Index(_Format):
    positions: list[Position]
    sizes: list[int]
    checksums: list[int]


def pack(checkpoints: Sequence[Checkpoint]) -> bytes:
    states = [checkpoint.state for checkpoint in checkpoints]
    positions = [checkpoint.position for checkpoint in checkpoints]
    index = msgspec.json.encode(
        _Index(FORMAT, positions, [*map(len, states)], [*map(zlib.crc32, states)])
    )
    if _PREFIX.size + len(index) > INDEX_BYTES:
        raise StreamLinregError(f"{len(positions)} partitions are too many: learn fewer topics")
    return b"".join([_PREFIX.pack(_MAGIC, len(index), zlib.crc32(index)), index, *states])


def peek(start: bytes | None) -> list[Position] | None:
    """The positions, from the first `INDEX_BYTES` of a file. None if they are damaged."""
    found = _index(start or b"")
    return found[0].positions if found else None


def unpack(data: bytes | None) -> list[Checkpoint] | None:
    """None if any part of the file is damaged."""
    if not data or (found := _index(data)) is None:
        return None
    index, start = found
    checkpoints = []
    for position, size, checksum in zip(index.positions, index.sizes, index.checksums, strict=True):
        state = data[start : start + size]
        if len(state) != size or zlib.crc32(state) != checksum:
            return None
        checkpoints.append(Checkpoint(position, state))
        start += size
    return checkpoints


def _index(data: bytes) -> tuple[_Index, int] | None:
    if len(data) < _PREFIX.size:
        return None
    magic, size, checksum = _PREFIX.unpack_from(data)
    text = data[_PREFIX.size : _PREFIX.size + size]
    if magic != _MAGIC or not text or zlib.crc32(text) != checksum:
        return None
    if (found := msgspec.json.decode(text, type=_Format).format) > FORMAT:
        raise StreamLinregError(
            f"a checkpoint has format {found}, and this release reads up to {FORMAT}: "
            "upgrade stream-linreg"
        )
    return msgspec.json.decode(text, type=_Index), _PREFIX.size + size
