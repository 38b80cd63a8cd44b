"""Many byte strings as spans of a few buffers, so that no Python object stands for a single one.

Only numpy is used, since writers include the API, which must not load numba.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise, repeat
from operator import length_hint
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_linreg.maths.arrays import Bytes, Flags, Ints
from stream_linreg.rows.messages import Messages


class _Spans(NamedTuple):
    data: Bytes
    starts: Ints
    sizes: Ints


@dataclass(frozen=True, slots=True)
class Ropes:
    """Rope i is span i of each strand in turn. No byte is copied before `joined`."""

    strands: tuple[_Spans, ...]
    is_null: Flags
    """A null has no bytes, and is not the same as an empty rope."""

    @classmethod
    def within(cls, buffer: Any, starts: Ints, sizes: Ints) -> "Ropes":
        """A size of -1 stands for null."""
        return cls(
            (_Spans(np.frombuffer(buffer, np.uint8), starts, np.maximum(sizes, 0)),), sizes < 0
        )

    @classmethod
    def of(cls, items: Sequence[bytes | None]) -> "Ropes":
        sizes = np.fromiter(map(length_hint, items, repeat(-1)), np.int64, len(items))
        taken = np.maximum(sizes, 0)
        return cls.within(b"".join(filter(None, items)), taken.cumsum() - taken, sizes)

    @classmethod
    def of_messages(cls, messages: Messages) -> "Ropes":
        sizes = np.diff(messages.starts) - 1 - messages.tombstones
        return cls.within(messages.data, messages.starts[:-1], sizes)

    def __len__(self) -> int:
        return len(self.is_null)

    def __getitem__(self, rows: Ints | Flags | slice) -> "Ropes":
        strands = (_Spans(data, starts[rows], sizes[rows]) for data, starts, sizes in self.strands)
        return Ropes(tuple(strands), self.is_null[rows])

    def __add__(self, other: "Ropes | bytes") -> "Ropes":
        """Each rope followed by its like in `other`, or by the same bytes. A null stays null."""
        if isinstance(other, bytes):
            zeros = np.zeros(len(self), np.int64)
            added = [_Spans(np.frombuffer(other, np.uint8), zeros, zeros + len(other))]
        else:
            added = list(other.strands)
        if self.is_null.any():
            added = [spans._replace(sizes=spans.sizes * ~self.is_null) for spans in added]
        return Ropes((*self.strands, *added), self.is_null)

    def sizes(self) -> Ints:
        return sum((spans.sizes for spans in self.strands[1:]), self.strands[0].sizes)

    def joined(self) -> Bytes:
        """All of them, back to back."""
        sizes = self.sizes()
        target, places = np.empty(sizes.sum(), np.uint8), sizes.cumsum() - sizes
        for spans in self.strands if len(self) else ():
            _copy(spans, target, places)
            places += spans.sizes
        return target

    def tolist(self) -> list[bytes | None]:
        data, bounds = self.joined().tobytes(), pairwise([0, *self.sizes().cumsum().tolist()])
        return [
            None if is_null else data[start:stop]
            for (start, stop), is_null in zip(bounds, self.is_null.tolist(), strict=True)
        ]


def at_each_byte(data: Bytes, size: int) -> NDArray[Any]:
    """A view of `data` in which item i is the `size` bytes from byte i on."""
    return np.ndarray(len(data) - size + 1, f"V{size}", data, strides=(1,))


def _copy(spans: _Spans, target: Bytes, places: Ints) -> None:
    """numpy moves items of one size. Spans of like size are a head and a tail, which overlap."""
    data, starts, sizes = spans
    least, most = int(sizes.min()), int(sizes.max())
    if most > 2 * least:
        is_long = sizes > most // 2
        for rows in map(np.flatnonzero, (is_long, ~is_long)):
            _copy(_Spans(data, starts[rows], sizes[rows]), target, places[rows])
        return
    if least:
        at_each_byte(target, least)[places] = at_each_byte(data, least)[starts]
    if tail := most - least:
        skip = sizes - tail
        at_each_byte(target, tail)[places + skip] = at_each_byte(data, tail)[starts + skip]
