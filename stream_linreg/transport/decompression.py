"""Kafka's codecs, writing into a buffer of fixed size so that no batch can exhaust memory."""

from collections.abc import Callable

import cramjam

_XERIAL_MAGIC = b"\x82SNAPPY\x00"
_XERIAL_HEADER_BYTES = 16


def decompress_into(codec: int, data: memoryview, room: memoryview) -> int | None:
    """The bytes written; None if they do not fit, or `data` is not what `codec` writes."""
    if codec >= len(_CODECS):
        return None
    try:
        return _CODECS[codec](data, room)
    except (cramjam.DecompressionError, ValueError):
        return None


def _copy_into(data: memoryview, room: memoryview) -> int:
    if len(data) > len(room):
        raise ValueError("no room")
    room[: len(data)] = data
    return len(data)


def _snappy_into(data: memoryview, room: memoryview) -> int:
    """Java's client writes a series of sized blocks; librdkafka writes one bare block."""
    if data[: len(_XERIAL_MAGIC)] != _XERIAL_MAGIC:
        return cramjam.snappy.decompress_raw_into(data, room)
    position, written = _XERIAL_HEADER_BYTES, 0
    while position < len(data):
        start = position + 4
        position = start + int.from_bytes(data[position:start], "big")
        written += cramjam.snappy.decompress_raw_into(data[start:position], room[written:])
    return written


_CODECS: tuple[Callable[[memoryview, memoryview], int], ...] = (
    _copy_into,
    cramjam.gzip.decompress_into,
    _snappy_into,
    cramjam.lz4.decompress_into,
    cramjam.zstd.decompress_into,
)
