"""The stream learner: it predicts each block of rows, then learns it. It knows nothing of Kafka."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import msgspec
import numpy as np

from stream_linreg.maths.arrays import Flags, Floats, Ints
from stream_linreg.model.snapshot import Snapshot
from stream_linreg.options import ModelOptions
from stream_linreg.rows.columns import Columns
from stream_linreg.rows.examples import Selector
from stream_linreg.rows.growth import MAX_TERMS
from stream_linreg.training.state import PartitionState, WorkerState
from stream_linreg.training.stream.arrivals import Arrivals
from stream_linreg.training.stream.choice import choose_method
from stream_linreg.training.stream.ledger import Ledger
from stream_linreg.training.stream.method import (
    FIRST_JUDGED_ROWS,
    Outcome,
    Past,
    Remembered,
    Segment,
)
from stream_linreg.training.stream.pacing import Pacing
from stream_linreg.training.stream.scoreboard import Scoreboard, combine_scoreboards, errors_of


@dataclass(frozen=True, slots=True)
class Learned:
    labels: Floats
    predictions: Floats
    """Per input row, from before it was learned. NaN where there was no model or no label."""
    rejected: dict[int, str]
    """Input row to reason."""


class Learner:
    def __init__(
        self,
        options: ModelOptions,
        states: Mapping[str, PartitionState] | None = None,
        owned: Sequence[str] = ("rows",),
    ) -> None:
        """Carry on from the latest `states` of all partitions, learning those that are `owned`."""
        self._options = options
        self._selector = Selector(options)
        self._owned = tuple(owned)
        self._start(dict(states or {}))
        # The first rows are kept until there are enough to tell a wild one, and then learned again.
        self._first_rows: list[Arrivals] | None = None if self._ledger.clock else []

    def learn(
        self,
        columns: Columns,
        *,
        partitions: Ints | None = None,
        timestamps: Ints | None = None,
        backlog: int = 0,
        block: int | None = None,
    ) -> Learned:
        """Learn rows, of which `partitions` index the owned ones and `timestamps` are in ms.

        `backlog` is how many more are waiting. With `block`, each block of that many rows is
        predicted from all rows before it; without, blocks are as small as the backlog allows.
        """
        selection = self._selector.select(columns)
        arrivals = Arrivals.of(selection, partitions, timestamps)
        labels, predictions = np.full((2, len(columns)), np.nan)
        labels[selection.kept] = selection.examples.labels
        predictions[selection.kept] = self.learn_selected(arrivals, backlog=backlog, block=block)
        return Learned(labels, predictions, selection.rejected)

    def learn_selected(
        self, arrivals: Arrivals, *, backlog: int = 0, block: int | None = None
    ) -> Floats:
        """The same for rows that a `Selector` has passed. Returns their predictions."""
        predictions, order = np.full(len(arrivals), np.nan), np.arange(len(arrivals))
        if len(self._owned) > 1 and self._pacing(block, backlog).reaches_the_present():
            order = np.argsort(arrivals.timestamps, kind="stable")
            arrivals = arrivals.take(order)
        retractions = None
        if (retracted := arrivals.examples.features.retracted) is not None and retracted.any():
            retractions = arrivals.take(np.flatnonzero(retracted))
            arrivals, order = arrivals.take(np.flatnonzero(~retracted)), order[~retracted]
        start = 0
        while start < len(order):
            pacing = self._pacing(block, backlog)
            size, step = pacing.next_segment(len(order) - start, self._ledger.clock)
            rows = slice(start, start + size)
            predictions[order[rows]] = self._learn_segment(arrivals.take(rows), step)
            start += size
        if retractions is not None:
            self._retract(retractions)
        return predictions

    def observe(self, states: Mapping[str, PartitionState]) -> None:
        """Hear the latest states of the partitions that others own."""
        others = {name: state for name, state in states.items() if name not in self._owned}
        if any(self._others.get(name) is not state for name, state in others.items()):
            before = self._ledger.clock
            self._others.update(others)
            self._ledger.observe(list(self._others.values()))
            self._first_rows = None
            # Others' rows are heard of in lumps. They only make ours old if we had none meanwhile.
            if before == self._observed_at and (rows := self._ledger.clock - before) > 0:
                self._method.age(rows)
                self._scoreboard = combine_scoreboards([(self._scoreboard, rows)])
            self._observed_at = self._ledger.clock

    def state(self, partition: str, adaptive: bool) -> PartitionState:
        """An owned partition's state. With `adaptive`, it carries this worker's too."""
        state = self._ledger.state(self._owned.index(partition))
        if not adaptive:
            return state
        board = replace(self._scoreboard)
        return replace(
            state, worker=WorkerState(self._owned, self._ledger.clock, self._method.state(), board)
        )

    def snapshot(self) -> Snapshot | None:
        """The model of all partitions; None until there is a row."""
        if self._ledger.clock == 0:
            return None
        self._past, clock = self._current_past(), self._ledger.clock
        workers = _latest_workers(self._others, besides=self._owned)
        remembered = [Remembered(worker.method, max(0, clock - worker.clock)) for worker in workers]
        snapshot = self._method.snapshot(remembered, self._past)
        board = self._scoreboard
        if workers:
            boards = [
                (worker.scoreboard, one.age)
                for worker, one in zip(workers, remembered, strict=True)
            ]
            board = combine_scoreboards([(board, 0), *boards])
        marks, refused = self._ledger.marks(), self._ledger.refused_fields
        no_room = dict.fromkeys(sorted(refused), f"the model already has {MAX_TERMS} terms")
        report = msgspec.structs.replace(
            snapshot.report,
            recent=errors_of(board.recent, round(board.recent.weight)),
            overall=errors_of(marks, round(marks.weight)),
            coverage=board.coverage(),
            recent_pairs=[(label, prediction) for label, prediction in board.pairs.tolist()],
            drifts=board.drifts,
            left_out=snapshot.report.left_out | no_room,
            exact=snapshot.report.exact and not refused,
        )
        return msgspec.structs.replace(snapshot, report=report, error_quantiles=board.quantiles())

    def warm_up(self) -> None:
        """Load the compiled loops now, so that the first rows do not wait for them."""
        options = self._options
        trial = Learner(
            ModelOptions(
                label="y", optimizer=options.optimizer, forget=options.forget, l1=options.l1
            )
        )
        trial.learn(Columns(("x", "y"), np.sin(np.arange(256.0)).reshape(-1, 2) ** 3))
        trial.snapshot()

    def _start(self, states: dict[str, PartitionState]) -> None:
        self._others = {name: state for name, state in states.items() if name not in self._owned}
        self._ledger = Ledger(self._options, states, self._owned)
        self._observed_at = self._ledger.clock
        self._method = choose_method(self._options)
        self._past = Past(self._ledger.merged(), self._options)
        workers, clock = _latest_workers(states, besides=()), self._ledger.clock
        ages = [max(0, clock - worker.clock) for worker in workers]
        known = {*self._owned, *(name for worker in workers for name in worker.partitions)}
        share = len(self._owned) / max(1, len(known))
        boards = [(worker.scoreboard, age) for worker, age in zip(workers, ages, strict=True)]
        self._scoreboard: Scoreboard = combine_scoreboards(boards, share)
        if clock:
            remembered = [Remembered(w.method, age) for w, age in zip(workers, ages, strict=True)]
            self._method.resume(remembered, share, self._past)

    def _pacing(self, block: int | None, backlog: int) -> Pacing:
        return Pacing(block, backlog, len(self._ledger.layout.terms), self._method.stale_share)

    def _current_past(self) -> Past:
        history = self._ledger.merged()
        return self._past if self._past.history is history else Past(history, self._options)

    def _learn_segment(self, arrivals: Arrivals, block: int | None) -> Floats:
        first_rows, self._first_rows = self._first_rows, None
        predictions = self._predict_and_learn(arrivals, block)
        if first_rows is not None:
            first_rows.append(arrivals)
            if self._ledger.clock < FIRST_JUDGED_ROWS:
                self._first_rows = first_rows
            elif len(first_rows) > 1:
                self._start({})
                self._predict_and_learn(Arrivals.joined(first_rows), block)
        return predictions

    def _predict_and_learn(self, arrivals: Arrivals, block: int | None) -> Floats:
        segment, clock = self._segment(arrivals, block), self._ledger.clock
        known = self._past.history
        if known.layout is not segment.layout or clock >= known.census.rows * (
            1 + self._method.stale_share
        ):
            self._past = self._current_past()
        outcome = self._method.learn(segment, self._past)
        self._ledger.add(segment, arrivals.partitions, outcome.wild, retracted=False)
        if self._past.scaling.moments.weight <= 0:
            return np.full(len(outcome.linear), np.nan)
        self._score(arrivals, outcome)
        return outcome.linear

    def _score(self, arrivals: Arrivals, outcome: Outcome) -> None:
        """Rows that were set aside are counted, not scored: one would drown all the others."""
        scored: Flags | slice = (
            slice(None) if outcome.wild is None or not outcome.wild.any() else ~outcome.wild
        )
        labels = arrivals.examples.labels[scored]
        if len(labels):
            scaling = self._past.scaling
            mean = float(scaling.layout.shifts[0] + scaling.moments.mean[0])
            marks = self._scoreboard.mark(labels, outcome.linear[scored], mean, self._ledger.clock)
            self._ledger.add_marks(marks, arrivals.partitions[scored])

    def _retract(self, arrivals: Arrivals) -> None:
        self._first_rows = None
        segment = self._segment(arrivals, None)
        self._ledger.add(
            segment, arrivals.partitions, self._method.retract(segment), retracted=True
        )

    def _segment(self, arrivals: Arrivals, block: int | None) -> Segment:
        examples, half_life = arrivals.examples, self._options.half_life
        layout = self._ledger.cover(examples)
        half_lives = None
        if half_life is not None and half_life.unit == "rows":
            half_lives = (self._ledger.clock + 1 + np.arange(len(examples))) / half_life.length
        elif half_life is not None:
            half_lives = arrivals.timestamps / (1000 * half_life.length)
        return Segment(
            examples, layout, layout.encode(examples.features, examples.labels), block, half_lives
        )


def _latest_workers(
    states: Mapping[str, PartitionState], besides: Sequence[str]
) -> list[WorkerState]:
    """Checkpoints also hold the states of former owners. A newer one of the same partition wins."""
    taken, latest = set(besides), []
    for worker in sorted((s.worker for s in states.values() if s.worker), key=lambda w: -w.clock):
        if taken.isdisjoint(worker.partitions):
            latest.append(worker)
            taken.update(worker.partitions)
    return latest
