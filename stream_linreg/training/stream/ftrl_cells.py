"""FTRL's state: cells for each column of a layout, then for each index of a vector in use."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from stream_linreg.maths.arrays import Floats, Ints
from stream_linreg.maths.ftrl import PER_OUTPUT, SQUARES, STRENGTH, UNSHRUNK, place_keys
from stream_linreg.rows.layout import Layout
from stream_linreg.training.links import moved_table

UNSHRUNKS, ALL_SQUARES, STRENGTHS = (
    np.s_[:, first::PER_OUTPUT] for first in (UNSHRUNK, SQUARES, STRENGTH)
)
_KEYS_AT_ONCE = 1 << 15


@dataclass(frozen=True, slots=True)
class SavedCells:
    layout: Layout
    keys: Floats
    values: Floats


class Cells:
    """Memory follows the indexes in use, not the vector's length."""

    def __init__(self, layout: Layout, outputs: int) -> None:
        self.layout = layout
        self._count = 0
        self._keys = np.zeros(0, np.int64)
        self._index = np.zeros(1, np.int64)
        self._values = np.zeros((len(layout.terms), UNSHRUNK + PER_OUTPUT * outputs))

    @classmethod
    def combined(cls, parts: Sequence[tuple[SavedCells, float]], layout: Layout) -> "Cells":
        """Workers' cells, each faded by a factor. Coefficients are averaged by their strengths."""
        whole = cls(layout, parts[0][0].values.shape[1] // PER_OUTPUT)
        for part, factor in parts:
            width = len(part.layout.terms)
            added = np.concatenate(
                (_moved(part.values[:width], part.layout, layout), part.values[width:])
            )
            fade(added, factor)
            slots = np.append(np.arange(len(layout.terms)), whole.slots(part.keys.astype(np.int64)))
            own = whole.values[slots]
            own[:, :UNSHRUNK] = np.maximum(own[:, :UNSHRUNK], added[:, :UNSHRUNK])
            own[ALL_SQUARES] += added[ALL_SQUARES]
            own[STRENGTHS] += added[STRENGTHS]
            share = np.ones_like(own[STRENGTHS])
            np.divide(added[STRENGTHS], own[STRENGTHS], out=share, where=own[STRENGTHS] > 0)
            own[UNSHRUNKS] += share * (added[UNSHRUNKS] - own[UNSHRUNKS])
            whole.values[slots] = own
        return whole

    @property
    def keys(self) -> Ints:
        return self._keys[: self._count]

    @property
    def values(self) -> Floats:
        return self._values[: len(self.layout.terms) + self._count]

    def saved(self) -> SavedCells:
        return SavedCells(self.layout, self.keys.astype(np.float64), self.values)

    def move_to(self, layout: Layout) -> None:
        if layout is not self.layout:
            width = len(self.layout.terms)
            narrow = _moved(self._values[:width], self.layout, layout)
            self.layout, self._values = layout, np.concatenate((narrow, self._values[width:]))

    def slots(self, keys: Ints) -> Ints:
        """The row of `values` for each of the vector's indexes, made if it has none."""
        keys, places = np.ascontiguousarray(keys, np.int64), np.empty(len(keys), np.int64)
        for start in range(0, len(keys), _KEYS_AT_ONCE):
            part = slice(start, start + _KEYS_AT_ONCE)
            self._make_room(self._count + len(keys[part]))
            self._count = place_keys(keys[part], self._index, self._keys, self._count, places[part])
        places += len(self.layout.terms)
        return places

    def _make_room(self, count: int) -> None:
        if count <= len(self._keys):
            return
        room, keys, values = 1 << int(count).bit_length(), self.keys, self.values
        # Zeros take no memory until they are written.
        self._values = np.zeros((len(self.layout.terms) + room, values.shape[1]))
        self._values[: len(values)] = values
        self._keys, self._index = np.zeros(room, np.int64), np.zeros(2 * room, np.int64)
        place_keys(keys, self._index, self._keys, 0, np.empty(len(keys), np.int64))


def fade(values: Floats, factor: float) -> None:
    """As if all rows so far had been lighter. The coefficients stay."""
    values[ALL_SQUARES] *= factor
    values[STRENGTHS] *= factor


def _moved(values: Floats, source: Layout, target: Layout) -> Floats:
    moved = np.zeros((len(target.terms), values.shape[1]))
    if source.dense:
        columns = np.array([source.columns.get(term, -1) for term in target.terms])
        moved[columns >= 0] = values[columns[columns >= 0]]
        moved[UNSHRUNKS] = moved_table(values[UNSHRUNKS], source, target)
    return moved
