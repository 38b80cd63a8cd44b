"""Kafka's codecs, writing into a buffer of fixed size so that no batch can exhaust memory."""

from collections.abc import Callable

import cramjam
import zstandard

_XERIAL_MAGIC = b"\x82SNAPPY\x00"
_XERIAL_HEADER_BYTES = 16


class Decompressor:
    """For one thread."""

    def __init__(self) -> None:
        # Setting zstd up anew would cost half as much as decompressing a batch of 16 kB.
        self._zstd = zstandard.ZstdDecompressor()
        self._codecs: tuple[Callable[[memoryview, memoryview], int], ...] = (
            _copy_into,
            cramjam.gzip.decompress_into,
            _snappy_into,
            cramjam.lz4.decompress_into,
            self._zstd_into,
        )

    def read_into(self, codec: int, data: memoryview, room: memoryview) -> int | None:
        """The bytes written; None if they do not fit, or `data` is not what `codec` writes."""
        if codec >= len(self._codecs):
            return None
        try:
            return self._codecs[codec](data, room)
        except (cramjam.DecompressionError, zstandard.ZstdError, ValueError):
            return None

    def _zstd_into(self, data: memoryview, room: memoryview) -> int:
        """A frame that is cut short gives too few bytes, which no batch's records then match."""
        reader = self._zstd.stream_reader(data, read_across_frames=True)
        written = reader.readinto(room)
        if reader.read(1):
            raise ValueError("no room")
        return written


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
