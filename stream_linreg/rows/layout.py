"""Which term each column of the design matrix holds, and how rows and moments map onto them.

Column 0 is the label. Numbers follow, each less its reference so that a column near 1e9 keeps
its digits. A missing number is 0 beside a `missing` indicator. Indicators are sparse.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import repeat
from typing import TYPE_CHECKING

import numpy as np

from stream_linreg.maths.arrays import Floats, Ints
from stream_linreg.maths.matrix import Matrix
from stream_linreg.rows.columns import Columns, Entries, Text
from stream_linreg.rows.terms import Term

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_Cells = tuple[Ints, Ints, Floats]


@dataclass(frozen=True)
class Layout:
    dense: tuple[Term, ...] = ()
    references: tuple[float, ...] = ()
    sparse: tuple[Term, ...] = ()

    @cached_property
    def terms(self) -> tuple[Term, ...]:
        return self.dense + self.sparse

    @cached_property
    def columns(self) -> dict[Term, int]:
        """The column of each term."""
        return {term: column for column, term in enumerate(self.terms)}

    @cached_property
    def shifts(self) -> Floats:
        """What was subtracted from each column."""
        return np.concatenate((self.references, np.zeros(len(self.sparse))))

    @cached_property
    def fields(self) -> dict[str, list[int]]:
        """The columns of each feature field."""
        found = defaultdict(list)
        for column, term in enumerate(self.terms[1:], start=1):
            found[term.field].append(column)
        return dict(found)

    @cached_property
    def keys(self) -> dict[str, dict[str, int]]:
        """For each field, the column of each level or entry."""
        found: dict[str, dict[str, int]] = defaultdict(dict)
        for column, term in enumerate(self.terms):
            if term.kind in ("level", "entry"):
                found[term.field][term.key] = column
        return dict(found)

    @cached_property
    def numbers(self) -> dict[str, int]:
        """The column of each numeric feature."""
        terms = enumerate(self.dense)
        return {term.field: column for column, term in terms if column and term.kind == "number"}

    @cached_property
    def indicators(self) -> Ints:
        """For each dense column, that of its missing indicator, or -1."""
        missing = (
            Term(term.field, "missing") if term.kind == "number" else None for term in self.dense
        )
        return np.array([self.columns.get(term, -1) if term else -1 for term in missing], np.int64)

    def measures(self, field: str) -> bool:
        """Whether the field has numbers or entries here, and so can be missing."""
        return any(self.terms[c].kind in ("number", "entry") for c in self.fields.get(field, ()))

    def encode(self, features: Columns, labels: Floats) -> Matrix:
        """The rows as a matrix. Fields and keys with no term are left out."""
        dense = np.empty((len(features), len(self.dense)), order="F")
        dense[:, 0] = labels
        if (
            features.number_names == tuple(self.numbers)
            and len(self.numbers) == len(self.dense) - 1
        ):
            dense[:, 1:] = features.numbers
        else:
            self._place_numbers(features, dense)
        cells = []
        for rows, columns, values in self._keyed_cells(features):
            inside = columns < len(self.dense)
            if inside.any():
                dense[rows[inside], columns[inside]] = values[inside]
                rows, columns, values = rows[~inside], columns[~inside], values[~inside]
            cells.append((rows, columns, values))
        dense -= self.shifts[: len(self.dense)]

        missing = np.isnan(dense.T)
        if missing.any():
            columns, rows = np.divmod(np.flatnonzero(missing), len(dense))
            dense[rows, columns] = 0.0
            tracked = self.indicators[columns] >= 0
            cells.append((rows[tracked], self.indicators[columns[tracked]], np.ones(tracked.sum())))
        return Matrix(dense, self._sparse_part(cells, len(dense)) if self.sparse else None)

    def mapping_to(self, target: "Layout", *, fold: bool = True) -> tuple["csr_array", Floats]:
        """T and b such that a row z of this layout is `T @ z + b` in the target's.

        A level that has no term there is folded into the field's `other`, or else dropped.
        """
        from scipy.sparse import csr_array

        offset = np.zeros(len(target.terms))
        cells = []
        for column, term in enumerate(self.terms):
            home = target.columns.get(term)
            if home is None and fold and term.kind == "level":
                home = target.columns.get(Term(term.field, "other"))
            if home is None:
                continue
            cells.append((home, column, 1.0))
            offset[home] += (move := self.shifts[column] - target.shifts[home])
            if (
                move
                and (indicator := self.indicators[column] if column < len(self.dense) else -1) >= 0
            ):
                cells.append((home, indicator, -move))
        for column, term in enumerate(target.terms):
            if term.kind == "missing" and not self.measures(term.field):
                offset[column] = 1.0
            elif term.kind == "entry" and term not in self.columns:
                offset[column] = -target.shifts[column]
        homes, columns, values = zip(*cells, strict=True)
        shape = (len(target.terms), len(self.terms))
        return csr_array((values, (homes, columns)), shape=shape), offset

    def _place_numbers(self, features: Columns, dense: Floats) -> None:
        dense[:, 1:] = [np.nan if term.kind == "number" else 0.0 for term in self.dense[1:]]
        columns = _look_up(self.numbers, features.number_names, -1)[:-1]
        dense[:, columns[columns >= 0]] = features.numbers[:, columns >= 0]

    def _keyed_cells(self, features: Columns) -> Iterator[_Cells]:
        for name, text in features.texts.items():
            yield self._level_cells(name, text)
        for name, entries in features.entries.items():
            if name in self.keys:
                yield self._entry_cells(name, entries)
        for name in self.keys.keys() - self.numbers.keys():
            if (indicator := self.columns.get(Term(name, "missing"))) is not None:
                held = features.entries.get(name)
                rows = np.arange(len(features)) if held is None else np.flatnonzero(held.absent)
                yield rows, np.full(len(rows), indicator), np.ones(len(rows))

    def _level_cells(self, name: str, text: Text) -> _Cells:
        other = self.columns.get(Term(name, "other"), -1)
        columns = _look_up(self.keys.get(name, {}), text.levels, other)[text.codes]
        rows = np.flatnonzero(columns >= 0)
        return rows, columns[rows], np.ones(len(rows))

    def _entry_cells(self, name: str, entries: Entries) -> _Cells:
        columns = _look_up(self.keys[name], entry_names(entries), -1)[entries.keys]
        known = columns >= 0
        return entries.rows()[known], columns[known], entries.values[known]

    def _sparse_part(self, cells: Sequence[_Cells], height: int) -> "csr_array":
        from scipy.sparse import csr_array

        shape = (height, len(self.sparse))
        if not cells:
            return csr_array(shape)
        rows, columns, values = (np.concatenate(part) for part in zip(*cells, strict=True))
        places = (rows.astype(np.int32), (columns - len(self.dense)).astype(np.int32))
        return csr_array((values, places), shape=shape)


def entry_names(entries: Entries) -> Sequence[str]:
    return list(map(str, range(entries.size))) if entries.names is None else entries.names


def _look_up(columns: dict[str, int], names: Sequence[str], unknown: int) -> Ints:
    """The column of each name, then -1, which is where a code of -1 lands."""
    return np.array([*map(columns.get, names, repeat(unknown)), -1], dtype=np.int64)
