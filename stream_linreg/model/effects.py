"""What each field adds to the linear predictor: a snapshot's coefficients, arranged for speed.

Arrays of coefficients have one column per output: one, or one per class for softmax.
"""

from collections import defaultdict
from collections.abc import Sequence
from itertools import chain, repeat

import numpy as np

from stream_linreg.maths.arrays import Flags, Floats
from stream_linreg.model.snapshot import Field, Linear
from stream_linreg.rows.columns import Columns, Entries
from stream_linreg.rows.terms import Term


def dot_rows(values: Floats | Flags, coefficients: Floats) -> Floats:
    """`values @ coefficients`, but summed row by row.

    A matrix product rounds a row's sum differently depending on the rows around it.
    """
    rows = np.ascontiguousarray(values, np.float64)
    sums: Floats = np.vecdot(rows[:, None, :], coefficients.T)
    return sums


class Coefficients:
    """Coefficients by name, for all outputs."""

    def __init__(self, outputs: Sequence[Linear], fields: Sequence[Field]) -> None:
        self._outputs = outputs
        self.keys: dict[str, list[str]] = defaultdict(list)
        """For each field, its levels or entries."""
        self._names: dict[str, list[str]] = defaultdict(list)
        plain = {field.name for field in fields}
        texts = {field.name for field in fields if field.kind in ("category", "mixed")}
        sparse = [(f.name, f.name + "[") for f in fields if f.kind == "entries"]
        for name in dict.fromkeys(chain.from_iterable(output.coefficients for output in outputs)):
            if name in plain:
                continue
            for field, opening in sparse:
                if name.startswith(opening) and name.endswith("]"):
                    self.keys[field].append(name[len(opening) : -1])
                    self._names[field].append(name)
                    break
            else:
                end = name.find("=")
                while end >= 0 and name[:end] not in texts:
                    end = name.find("=", end + 1)
                if end >= 0:
                    self.keys[name[:end]].append(name[end + 1 :])
                    self._names[name[:end]].append(name)

    def of(self, terms: Sequence[Term]) -> Floats:
        return self._named([term.name for term in terms])

    def of_keys(self, field: str, *then: Term) -> Floats:
        """Those of the field's `keys`, in that order, followed by those of some more terms."""
        return self._named([*self._names[field], *(term.name for term in then)])

    def _named(self, names: Sequence[str]) -> Floats:
        found = [list(map(out.coefficients.get, names, repeat(0.0))) for out in self._outputs]
        return np.array(found, np.float64).T


class NumberEffects:
    """All numeric fields at once."""

    def __init__(self, fields: Sequence[Field], coefficients: Coefficients) -> None:
        self.names = tuple(field.name for field in fields)
        self.slopes = coefficients.of([Term(name) for name in self.names])
        self.when_missing = coefficients.of([Term(name, "missing") for name in self.names])
        self._fills = np.array([field.fill for field in fields])
        largest = np.finfo(np.float64).max
        self._low = np.array([-largest if field.low is None else field.low for field in fields])
        self._high = np.array([largest if field.high is None else field.high for field in fields])

    def gather(self, columns: Columns) -> Floats:
        """The rows' numbers in the order of `names`."""
        if columns.number_names == self.names:
            return columns.numbers
        places = {name: index for index, name in enumerate(columns.number_names)}
        picks = list(map(places.get, self.names, repeat(-1)))
        if -1 not in picks:
            return columns.numbers[:, picks]
        return np.column_stack((columns.numbers, np.full(len(columns), np.nan)))[:, picks]

    def clip(self, values: Floats) -> Floats:
        clipped: Floats = np.minimum(np.maximum(values, self._low), self._high)
        return clipped

    def fill(self, values: Floats) -> Floats:
        return np.where(np.isnan(values), self._fills, values)


class LevelEffects:
    """The text of one field. For a mixed field, on top of what a missing number adds."""

    def __init__(self, field: Field, coefficients: Coefficients) -> None:
        self.name = field.name
        levels = coefficients.keys[field.name]
        self._rows = {level: row for row, level in enumerate(levels)}
        self._table = coefficients.of_keys(
            self.name, Term(self.name, "other"), Term(self.name, "missing")
        )
        self._mixed = field.kind == "mixed"
        if self._mixed:
            self._table = self._table - self._table[-1]

    def at(self, columns: Columns) -> Floats:
        text = columns.texts.get(self.name)
        if text is None:
            rows = np.full(len(columns), -1)
        else:
            rows = np.array([*map(self._rows.get, text.levels, repeat(-2)), -1])[text.codes]
        if not self._mixed and self.name in columns.number_names:
            rows[~np.isnan(columns.number(self.name))] = -2
        adds: Floats = self._table[rows]
        return adds

    def unseen(self, columns: Columns) -> Flags | None:
        """The rows whose level has no coefficient, if there may be any."""
        text = columns.texts.get(self.name)
        if text is None or all(map(self._rows.__contains__, text.levels)):
            return None
        return np.array([*(level not in self._rows for level in text.levels), False])[text.codes]


class EntryEffects:
    """One sparse field. Memory follows its coefficients, not its width."""

    def __init__(self, field: Field, coefficients: Coefficients, *, vector: bool) -> None:
        self.name = field.name
        keys = coefficients.keys[field.name]
        table = coefficients.of_keys(self.name)
        if vector:
            indexes = np.array([*map(int, keys), np.iinfo(np.int64).max])
            order = np.argsort(indexes, kind="stable")
            self._indexes, table = indexes[order], table[order[:-1]]
        self._rows = {} if vector else {key: row for row, key in enumerate(keys)}
        self._table = np.vstack((table, np.zeros(table.shape[1])))
        self._when_missing = coefficients.of([Term(self.name, "missing")])

    def at(self, columns: Columns) -> Floats:
        entries = columns.entries.get(self.name)
        if entries is None:
            return np.repeat(self._when_missing, len(columns), axis=0)
        products = self._slopes(entries) * entries.values[:, None]
        rows = entries.rows()
        sums = np.column_stack([np.bincount(rows, output, len(columns)) for output in products.T])
        return np.where(entries.absent[:, None], self._when_missing, sums)

    def _slopes(self, entries: Entries) -> Floats:
        if entries.names is not None:
            rows = np.array([*map(self._rows.get, entries.names, repeat(-1))], np.int64)
            return self._table[rows[entries.keys]]
        rows = np.searchsorted(self._indexes, entries.keys)
        return self._table[np.where(self._indexes[rows] == entries.keys, rows, -1)]
