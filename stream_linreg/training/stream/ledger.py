"""The exact side of the learner: each partition's history, and their merge."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from stream_linreg.maths.arrays import Flags, Floats, Ints
from stream_linreg.maths.groups import rows_by_group
from stream_linreg.maths.matrix import Matrix
from stream_linreg.maths.moments import Moments
from stream_linreg.options import ModelOptions
from stream_linreg.rows.examples import Examples
from stream_linreg.rows.growth import Growth
from stream_linreg.rows.layout import Layout
from stream_linreg.training.census import Census
from stream_linreg.training.history import Bucket, History, common_layout_of, merge_histories
from stream_linreg.training.state import PartitionState
from stream_linreg.training.stream.method import Segment
from stream_linreg.training.stream.pile import Pile


class Ledger:
    def __init__(
        self, options: ModelOptions, states: Mapping[str, PartitionState], owned: Sequence[str]
    ) -> None:
        self._own = [replace(states.get(name, PartitionState()), worker=None) for name in owned]
        self._piles = [Pile() for _ in owned]
        """Tame rows that each history has counted, on its own layout, but not yet summed."""
        self._growth = Growth(options.label, shifted=options.intercept)
        self._elsewhere = PartitionState()
        self._merged: History | None = None
        self._dropped: str | None = None
        self.observe([state for name, state in states.items() if name not in owned])

    @property
    def layout(self) -> Layout:
        return self._growth.layout

    @property
    def refused_fields(self) -> set[str]:
        return self._growth.refused

    @property
    def own_rows(self) -> int:
        return sum(_rows_read(state.history) for state in self._own)

    @property
    def clock(self) -> int:
        """How many rows the stream has learned, retracted or not."""
        return self.own_rows + _rows_read(self._elsewhere.history)

    def observe(self, others: Sequence[PartitionState]) -> None:
        """Replace what is known of the partitions that this worker does not own."""
        own = [self.state(partition).history for partition in range(len(self._own))]
        current = History(self._growth.layout)
        layout = common_layout_of([current, *own, *(state.history for state in others)])
        self._growth.layout = _without_field(layout, self._dropped)
        history = merge_histories((state.history for state in others), self._growth.layout)
        self._elsewhere, self._merged = PartitionState(history, _merged_marks(others)), None

    def drop(self, field: str | None) -> None:
        """Keep no moments of this field from now on, whoever still has some."""
        self._dropped = field
        self._growth.layout = _without_field(self._growth.layout, field)

    def cover(self, examples: Examples) -> Layout:
        return self._growth.cover(examples, lambda: self.merged().row_counts())

    def merged(self) -> History:
        layout = self._growth.layout
        if self._merged is None or self._merged.layout is not layout:
            states = map(self.state, range(len(self._own)))
            self._own = [replace(state, history=state.history.moved_to(layout)) for state in states]
            self._merged = merge_histories(
                (state.history for state in (self._elsewhere, *self._own)), layout
            )
        return self._merged

    def marks(self) -> Moments:
        return _merged_marks([self._elsewhere, *self._own])

    def state(self, partition: int) -> PartitionState:
        self._sum_pile(partition)
        return self._own[partition]

    def add(
        self, segment: Segment, partitions: Ints, wild: Flags | None, *, retracted: bool
    ) -> None:
        self._merged = None
        for partition, rows in rows_by_group(partitions):
            examples, matrix = segment.examples.take(rows), segment.matrix.take(rows)
            weights, census = examples.weights, Census.of(examples, segment.layout)
            buckets: dict[Bucket, Moments] = {}
            tame: Bucket = "tame retracted" if retracted else "tame"
            if self._own[partition].history.layout is not segment.layout:
                self._sum_pile(partition)
            if wild is None or not (flags := wild[rows]).any():
                if retracted:
                    buckets[tame] = Moments.of(matrix, weights)
                elif due := self._piles[partition].add(matrix, weights, len(segment.layout.terms)):
                    buckets[tame] = due
            else:
                buckets[tame] = _moments_of(matrix, weights, ~flags)
                buckets["wild retracted" if retracted else "wild"] = _moments_of(
                    matrix, weights, flags
                )
                census = replace(census, set_aside=int(flags.sum()))
            clock = 0.0
            if segment.half_lives is not None and not retracted:
                clock = float(segment.half_lives[rows].max())
                fading = np.exp2(segment.half_lives[rows] - clock)
                buckets["faded"] = Moments.of(
                    matrix, fading if weights is None else fading * weights
                )
            added = History(
                segment.layout, buckets, census.negated() if retracted else census, clock
            )
            self._merge(partition, added)

    def add_marks(self, marks: Floats, partitions: Ints) -> None:
        for partition, rows in rows_by_group(partitions):
            state = self._own[partition]
            self._own[partition] = replace(
                state, marks=state.marks.merge(Moments.of(Matrix(marks[rows])))
            )

    def _sum_pile(self, partition: int) -> None:
        if (piled := self._piles[partition].drain()) is not None:
            self._merge(partition, History(self._own[partition].history.layout, {"tame": piled}))

    def _merge(self, partition: int, added: History) -> None:
        state = self._own[partition]
        history = merge_histories((state.history, added), added.layout)
        self._own[partition] = replace(state, history=history)


def _without_field(layout: Layout, field: str | None) -> Layout:
    if field not in layout.fields:
        return layout
    dense = [column for column, term in enumerate(layout.dense) if term.field != field]
    return Layout(
        tuple(layout.dense[column] for column in dense),
        tuple(layout.references[column] for column in dense),
        tuple(term for term in layout.sparse if term.field != field),
    )


def _rows_read(history: History) -> int:
    return history.census.rows + history.census.retracted


def _moments_of(matrix: Matrix, weights: Floats | None, chosen: Flags) -> Moments:
    rows = np.flatnonzero(chosen)
    return Moments.of(matrix.take(rows), None if weights is None else weights[rows])


def _merged_marks(states: Sequence[PartitionState]) -> Moments:
    marks = PartitionState().marks
    for state in states:
        marks = marks.merge(state.marks)
    return marks
