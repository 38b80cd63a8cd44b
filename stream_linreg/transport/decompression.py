"""Kafka's codecs, writing into a buffer of fixed size so that no batch can exhaust memory."""

import cramjam

from stream_linreg.maths.arrays import Bytes

_XERIAL_MAGIC = b"\x82SNAPPY\x00"
_XERIAL_HEADER_BYTES = 16


def decompress_into(codec: int, data: Bytes, room: Bytes) -> int | None:
    """The bytes written; None if they do not fit, or `data` is not what `codec` writes."""
    if codec >= len(_CODECS):
        return None
    try:
        return int(_CODECS[codec](data, room))
    except (cramjam.DecompressionError, ValueError):
        return None


def _copy_into(data: Bytes, room: Bytes) -> int:
    if len(data) > len(room):
        raise ValueError("no room")
    room[: len(data)] = data
    return len(data)


def _snappy_into(data: Bytes, room: Bytes) -> int:
    """Java's client writes a series of sized blocks; librdkafka writes one bare block."""
    if data[: len(_XERIAL_MAGIC)].tobytes() != _XERIAL_MAGIC:
        return cramjam.snappy.decompress_raw_into(data, room)
    position, written = _XERIAL_HEADER_BYTES, 0
    while position < len(data):
        start = position + 4
        position = start + int.from_bytes(data[position:start].tobytes(), "big")
        written += cramjam.snappy.decompress_raw_into(data[start:position], room[written:])
    return written


_CODECS = (
    _copy_into,
    cramjam.gzip.decompress_into,
    _snappy_into,
    cramjam.lz4.decompress_into,
    cramjam.zstd.decompress_into,
)
