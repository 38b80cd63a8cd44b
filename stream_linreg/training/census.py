"""Counts and per-column summaries of the rows in a history, in the user's own units."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from stream_linreg.maths.arrays import Floats
from stream_linreg.maths.summaries import Summaries
from stream_linreg.rows.columns import Entries
from stream_linreg.rows.examples import Examples
from stream_linreg.rows.layout import Layout
from stream_linreg.rows.terms import Term


@dataclass(frozen=True, slots=True)
class Census:
    rows: int = 0
    retracted: int = 0
    set_aside: int = 0
    names: tuple[str, ...] = ()
    """Of the summarised columns: the label, numeric fields, then the components of a vector."""
    summaries: Summaries = field(default_factory=lambda: Summaries.empty(0))
    text_rows: Mapping[str, int] = field(default_factory=dict)
    """For each field, the rows in which it was text."""
    sparse_vector: bool = False
    """Whether a vector came in sparse form, and so is scaled by its largest values."""

    @classmethod
    def of(cls, examples: Examples, layout: Layout) -> "Census":
        features = examples.features
        names = [name for name in features.number_names if name in layout.numbers]
        numbers = features.numbers
        if len(names) < len(features.number_names):
            numbers = numbers[:, [name in layout.numbers for name in features.number_names]]
        values = np.empty((len(examples), 1 + len(names)), order="F")
        values[:, 0], values[:, 1:] = examples.labels, numbers
        text_rows = {
            name: int(np.count_nonzero(text.codes >= 0))
            for name, text in features.texts.items()
            if name in layout.fields
        }
        census = cls(
            len(examples),
            names=(layout.terms[0].field, *names),
            summaries=Summaries.of(values, examples.weights, scratch=True),
            text_rows=text_rows,
        )
        for name, entries in features.entries.items():
            if entries.names is None and name in layout.keys:
                census = census.merge(_vector_census(name, entries, examples))
        return census

    def merge(self, other: "Census") -> "Census":
        if self._is_blank() or other._is_blank():
            return other if self._is_blank() else self
        names = self.names
        if names != other.names:
            names = tuple(dict.fromkeys((*names, *other.names)))
        text_rows = Counter(self.text_rows)
        text_rows.update(other.text_rows)
        return Census(
            self.rows + other.rows,
            self.retracted + other.retracted,
            self.set_aside + other.set_aside,
            names,
            self.summaries_of(names).merge(other.summaries_of(names)),
            dict(text_rows),
            self.sparse_vector or other.sparse_vector,
        )

    def negated(self) -> "Census":
        """What merging must add when these rows are retracted."""
        text_rows = {name: -count for name, count in self.text_rows.items()}
        return Census(
            -self.rows, self.rows, -self.set_aside, self.names, self.summaries.negated(), text_rows
        )

    def summaries_of(self, names: tuple[str, ...]) -> Summaries:
        if names == self.names:
            return self.summaries
        known = {name: index for index, name in enumerate(self.names)}
        return self.summaries.take(np.array([known.get(name, -1) for name in names], np.int64))

    def _is_blank(self) -> bool:
        return not (self.names or self.retracted or self.rows)


def _vector_census(name: str, entries: Entries, examples: Examples) -> Census:
    """Summaries of the entries written. The zeros between them are added when reporting."""
    keys, values, size = entries.keys, entries.values, entries.size
    weights = np.ones(len(keys)) if examples.weights is None else examples.weights[entries.rows()]

    def total(amounts: Floats) -> Floats:
        return np.bincount(keys, amounts, minlength=size).astype(np.float64)

    weight = total(weights)
    mean = total(weights * values) / np.where(weight == 0, 1.0, weight)
    low, high = np.full(size, np.inf), np.full(size, -np.inf)
    np.minimum.at(low, keys, values)
    np.maximum.at(high, keys, values)
    summaries = Summaries(
        count=total(np.ones(len(keys))),
        weight=weight,
        origin=mean,
        gap=np.zeros(size),
        squares=total(weights * (values - mean[keys]) ** 2),
        low=low,
        high=high,
        l1_norm=total(weights * np.abs(values)),
        non_zeros=total(1.0 * (values != 0)),
    )
    names = tuple(Term(name, "entry", str(key)).name for key in range(size))
    return Census(names=names, summaries=summaries, sparse_vector=not entries.dense)
