"""All that is kept of a set of rows. Histories merge exactly, by the names of their terms."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from stream_linreg.maths.arrays import Floats
from stream_linreg.maths.matrix import Matrix
from stream_linreg.maths.moments import Moments
from stream_linreg.rows.examples import Examples
from stream_linreg.rows.growth import common_layout
from stream_linreg.rows.layout import Layout
from stream_linreg.rows.terms import Term
from stream_linreg.training.census import Census

# Retracted rows are summed apart and only subtracted to solve: the two sums then show whether the
# subtraction cancelled their digits.
Bucket = Literal["tame", "wild", "tame retracted", "wild retracted", "faded"]

_CANCELLED = 1e-9


@dataclass(frozen=True, slots=True)
class History:
    layout: Layout = field(default_factory=Layout)
    buckets: Mapping[Bucket, Moments] = field(default_factory=dict)
    census: Census = field(default_factory=Census)
    clock: float = 0.0
    """When the `faded` bucket was last brought up to date, counted in half-lives."""

    @classmethod
    def of(cls, examples: Examples, layout: Layout, matrix: Matrix | None = None) -> "History":
        """The history of rows that are all learned alike. `matrix` saves encoding them again."""
        if matrix is None:
            matrix = layout.encode(examples.features, examples.labels)
        moments = Moments.of(matrix, examples.weights)
        return cls(layout, {"tame": moments}, Census.of(examples, layout))

    def merge(self, other: "History") -> "History":
        return merge_histories((self, other))

    def moved_to(self, layout: Layout) -> "History":
        if layout is self.layout or not self.buckets or layout == self.layout:
            return replace(self, layout=layout)
        transform, offset = self.layout.mapping_to(layout)
        buckets = {name: kept.mapped(transform, offset) for name, kept in self.buckets.items()}
        return replace(self, layout=layout, buckets=buckets)

    def bucket(self, name: Bucket) -> Moments:
        return self.buckets.get(name) or Moments.empty(len(self.layout.terms))

    def all_rows(self) -> Moments:
        """The moments of every row that was learned and not retracted."""
        if self.buckets.keys() <= {"tame", "faded"}:
            return self.bucket("tame")
        tame, wild = (
            self._remaining("tame", "tame retracted"),
            self._remaining("wild", "wild retracted"),
        )
        if tame is not None and wild is not None:
            return tame.merge(wild)
        added, retracted = self._added_and_retracted()
        return added.without(retracted, len(self.layout.dense))

    def tame_rows(self) -> Moments:
        """The same without the rows that were set aside as wild."""
        tame = self._remaining("tame", "tame retracted")
        return tame if tame is not None and tame.weight > 0 else self.all_rows()

    def retraction_lost_digits(self) -> bool:
        """Whether retracting rows left moments that cannot be trusted."""
        if self.buckets.keys() <= {"tame", "wild", "faded"}:
            return False
        parts = self._remaining("tame", "tame retracted"), self._remaining("wild", "wild retracted")
        return (
            any(part is None for part in parts)
            and self._subtract(*self._added_and_retracted()) is None
        )

    def shares(self) -> Floats:
        """The mean of each column over all rows added: for an indicator, its share of them."""
        tame, wild = self.buckets.get("tame"), self.buckets.get("wild")
        parts = [part for part in (tame, wild) if part is not None and part.weight > 0]
        if not parts:
            return np.zeros(len(self.layout.terms))
        return np.average([part.mean for part in parts], 0, [part.weight for part in parts])

    def row_counts(self) -> dict[Term, float]:
        """About how many rows had each indicator."""
        counts = self.shares() * self.census.rows
        return dict(zip(self.layout.terms, counts.tolist(), strict=True))

    def _added_and_retracted(self) -> tuple[Moments, Moments]:
        added = self.bucket("tame").merge(self.bucket("wild"))
        return added, self.bucket("tame retracted").merge(self.bucket("wild retracted"))

    def _remaining(self, added: Bucket, retracted: Bucket) -> Moments | None:
        if retracted not in self.buckets:
            return self.bucket(added)
        return self._subtract(self.bucket(added), self.buckets[retracted])

    def _subtract(self, added: Moments, retracted: Moments) -> Moments | None:
        """None where the rows were never added, or their removal cancelled a column's digits."""
        if retracted.weight > added.weight * (1 + _CANCELLED):
            return None
        dense = len(self.layout.dense)
        left = added.without(retracted, dense)
        if left.weight == 0:
            return left
        before, after = np.diagonal(added.comoment), np.diagonal(left.comoment)
        # A level whose rows are all gone rightly has no variance left, and so has a single row.
        cancelled = left.weight > 2 and (after[:dense] < _CANCELLED * before[:dense]).any()
        return None if cancelled or (after < -_CANCELLED * before).any() else left


def merge_histories(histories: Iterable[History], layout: Layout | None = None) -> History:
    """The history of all their rows. A given layout must be one that each has grown into."""
    parts = list(histories)
    if layout is None:
        layout = common_layout_of(parts)
    clock = max((part.clock for part in parts if "faded" in part.buckets), default=0.0)
    buckets: dict[Bucket, Moments] = {}
    census = Census()
    for part in parts:
        census = census.merge(part.census)
        for name, moments in part.moved_to(layout).buckets.items():
            if name == "faded":
                moments = moments.scaled(2.0 ** (part.clock - clock))
            buckets[name] = buckets[name].merge(moments) if name in buckets else moments
    return History(layout, buckets, census, clock)


def common_layout_of(histories: Sequence[History]) -> Layout:
    return common_layout([part.layout for part in histories], lambda: _row_counts(histories))


def _row_counts(histories: Iterable[History]) -> Mapping[Term, float]:
    total: Counter[Term] = Counter()
    for history in histories:
        total.update(history.row_counts())
    return total
