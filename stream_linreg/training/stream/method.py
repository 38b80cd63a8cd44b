"""What a way of learning a stream must do, and what the learner gives it to work with."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from stream_linreg.maths.arrays import Flags, Floats
from stream_linreg.maths.matrix import Matrix
from stream_linreg.maths.summaries import Summaries
from stream_linreg.model.snapshot import Snapshot
from stream_linreg.options import ModelOptions
from stream_linreg.rows.columns import Entries
from stream_linreg.rows.examples import Examples
from stream_linreg.rows.layout import Layout
from stream_linreg.training.history import History
from stream_linreg.training.least_squares import LeastSquares
from stream_linreg.training.presentation import snapshot_of
from stream_linreg.training.scaling import Plane, Scaling
from stream_linreg.training.start import Start

FIRST_JUDGED_ROWS = 16
"""It takes this many rows to tell a wild one among them."""


class Remembered(NamedTuple):
    """What another worker's method, or an earlier one, kept beside its history."""

    state: bytes
    age: float
    """Rows that the stream has learned since."""


@dataclass(frozen=True)
class Past:
    """The merged history of all partitions at some moment, and the fits that follow from it."""

    history: History
    options: ModelOptions
    peers: Sequence[Remembered] = ()
    """The other workers at that moment."""
    start: Start | None = None

    @cached_property
    def scaling(self) -> Scaling:
        """Of the rows that the served model rests on."""
        history = self.history
        moments = history.bucket("faded") if self.options.half_life else history.tame_rows()
        return Scaling.of(history, moments, self.options)

    @cached_property
    def fit(self) -> LeastSquares:
        return LeastSquares.solve(self.scaling, self.options)

    @cached_property
    def all_history_fit(self) -> LeastSquares:
        if self.history.buckets.keys() <= {"tame"}:
            return self.fit
        scaling = Scaling.of(self.history, self.history.all_rows(), self.options)
        return LeastSquares.solve(scaling, self.options)

    @cached_property
    def dense_summaries(self) -> Summaries:
        names = tuple(term.name for term in self.history.layout.dense)
        return self.history.census.summaries_of(names)

    @property
    def mean_weight(self) -> float:
        census = self.history.census
        return float(census.summaries.weight[0] / census.rows) if census.rows > 0 else 0.0

    def snapshot(self, plane: Plane, ranges: tuple[Floats, Floats] | None = None) -> Snapshot:
        exact = self.all_history_fit
        return snapshot_of(
            self.history, self.scaling, plane, self.options, exact=exact, ranges=ranges
        )


@dataclass(frozen=True, slots=True)
class Segment:
    """Consecutive rows, on the same layout as the `Past` that comes with them."""

    examples: Examples
    layout: Layout
    matrix: Matrix
    block: int | None
    """How many rows to predict at a time. None deep in a backlog, where only speed counts."""
    half_lives: Floats | None
    """With a half-life: each row's time, counted in them."""
    vector: Entries | None = None
    """A wide vector, which is in neither the examples nor the layout."""
    is_novel: bool = False
    """Whether it has a level that the `Past` lacks, or a value far from its own."""

    def relative_weights(self, past: Past) -> Floats:
        """Weights scaled so that the usual row has 1."""
        weights = self.examples.weights
        if weights is None:
            return np.ones(len(self.examples))
        return weights / (past.mean_weight or weights.mean() or 1.0)


class Outcome(NamedTuple):
    linear: Floats
    """Each row's linear predictor, from before it was learned. A column per output, if several."""
    wild: Flags | None = None


class Method(Protocol):
    @property
    def stale_share(self) -> float:
        """By what share the history may grow before `learn` needs a newer `Past`."""

    def learn(self, segment: Segment, past: Past) -> Outcome: ...

    def retract(self, segment: Segment) -> Flags | None:
        """Hear of rows that are taken back. Returns which of them would have been wild."""

    def age(self, rows: int) -> None:
        """Hear that others learned this many rows while this worker had none."""

    def state(self) -> bytes: ...

    def resume(self, remembered: Sequence[Remembered], share: float, past: Past) -> None:
        """Start from all workers' states, having taken over this share of the partitions."""

    def snapshot(self, others: Sequence[Remembered], past: Past) -> Snapshot:
        """The model to serve, from this worker's state and the others'."""


def packed(plane: Plane, layout: Layout) -> Floats:
    """A plane as compiled loops hold it: the intercept first, in the shifted label's units."""
    return np.concatenate(([plane.intercept - layout.shifts[0]], plane.slopes[1:]))


def unpacked(plane: Floats, layout: Layout) -> Plane:
    return Plane(float(plane[0] + layout.shifts[0]), np.concatenate(([0.0], plane[1:])))


def penalties(scaling: Scaling, options: ModelOptions) -> tuple[Floats, Floats]:
    """Per column and unit of weight: the factors of `|β|` and of `β²/2` in the objective."""
    scale = np.zeros(len(scaling.layout.terms))
    scale[scaling.columns] = scaling.scale
    return options.l1 * scale, 2 * options.l2 * scale**2
