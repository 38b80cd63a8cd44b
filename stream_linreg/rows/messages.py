"""Raw messages in one buffer, so that no Python object stands for a single record."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from msgspec import Raw

from stream_linreg.maths.arrays import Flags, Ints


@dataclass(frozen=True, slots=True)
class Messages:
    """Message i is `data[starts[i]:starts[i + 1] - 1]`: each is followed by one newline byte.

    So a run of one-line JSON messages is already JSON Lines, while `starts` keeps their borders.
    """

    data: bytes | bytearray | memoryview
    starts: Ints
    tombstones: Flags
    """Messages with a null value. They take up only their newline."""
    schema_ids: Sequence[bytes | None] | None = None
    """Each message's `__value_schema_id` header, if any message has one."""

    @classmethod
    def of(cls, values: Sequence[bytes | None]) -> "Messages":
        tombstones = np.array([value is None for value in values], dtype=np.bool_)
        return replace(cls.joined([value or b"" for value in values]), tombstones=tombstones)

    @classmethod
    def joined(cls, texts: Sequence[bytes | Raw]) -> "Messages":
        starts = np.cumsum([0, *map(len, texts)]) + np.arange(len(texts) + 1)
        return cls(b"\n".join([*texts, b""]), starts, np.zeros(len(texts), np.bool_))

    def __len__(self) -> int:
        return len(self.tombstones)

    def split(self, count: int) -> tuple["Messages", "Messages"]:
        """The first `count` messages, and the others."""
        data, border, ids = memoryview(self.data), self.starts[count], self.schema_ids
        first = Messages(
            data[:border], self.starts[: count + 1], self.tombstones[:count], ids and ids[:count]
        )
        starts = self.starts[count:] - border
        return first, Messages(data[border:], starts, self.tombstones[count:], ids and ids[count:])

    def __getitem__(self, index: int) -> bytes:
        return bytes(self.view(index))

    def view(self, index: int) -> memoryview:
        return memoryview(self.data)[self.starts[index] : self.starts[index + 1] - 1]
