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
from stream_linreg.rows.growth import MAX_TERMS, is_wide
from stream_linreg.training.roles import unseen_names
from stream_linreg.training.start import FittedState, Start, VectorUse
from stream_linreg.training.state import PartitionState, WorkerState, latest_workers
from stream_linreg.training.stream.arrivals import Arrivals
from stream_linreg.training.stream.choice import Breadth, Purpose, breadth_of, choose_method
from stream_linreg.training.stream.ledger import Ledger
from stream_linreg.training.stream.marking import mark, predictions_of, with_scores
from stream_linreg.training.stream.method import (
    FIRST_JUDGED_ROWS,
    Outcome,
    Past,
    Remembered,
    Segment,
)
from stream_linreg.training.stream.novelty import up_to_novelty
from stream_linreg.training.stream.pacing import Pacing
from stream_linreg.training.stream.scoreboard import Scoreboard, combine_scoreboards


@dataclass(frozen=True, slots=True)
class Learned:
    labels: Floats
    predictions: Floats
    """Per input row, from before it was learned. NaN where there was no model or no label.

    For a classifier, labels are indexes of classes and predictions are as `predictions_of` says.
    """
    rejected: dict[int, str]
    """Input row to reason."""


class Learner:
    _ledger: Ledger
    _observed_at: int
    _past: Past
    _scoreboard: Scoreboard

    def __init__(
        self,
        options: ModelOptions,
        states: Mapping[str, PartitionState] | None = None,
        owned: Sequence[str] = ("rows",),
        purpose: Purpose = Purpose.SERVING,
    ) -> None:
        """Carry on from the latest `states` of all partitions, learning those that are `owned`."""
        self._options = options
        self._selector = Selector(options)
        self._owned = tuple(owned)
        self._purpose = purpose
        self._start(dict(states or {}))
        # The first rows are kept until there are enough to tell a wild one, and then learned again.
        self._first_rows: list[Arrivals] | None = None if self._ledger.clock else []

    def learn(
        self,
        columns: Columns,
        *,
        partitions: Ints | None = None,
        timestamps: Ints | None = None,
        served: Floats | None = None,
        backlog: int = 0,
        block: int | None = None,
    ) -> Learned:
        """Learn rows, of which `partitions` index the owned ones and `timestamps` are in ms.

        `backlog` is how many more are waiting. With `block`, each block of that many rows is
        predicted from all rows before it; without, blocks are as small as the backlog allows.
        Rows that were `served` a linear predictor are scored on that.
        """
        selection = self._selector.select(columns)
        arrivals = Arrivals.of(selection, partitions, timestamps, served)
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
            learned = self._learn_segment(arrivals.take(slice(start, start + size)), step)
            predictions[order[start : start + len(learned)]] = learned
            start += len(learned)
        if retractions is not None:
            self._retract(retractions)
        return predictions

    def observe(self, states: Mapping[str, PartitionState]) -> None:
        """Hear the latest states of the partitions that others own."""
        others = {name: state for name, state in states.items() if name not in self._owned}
        if any(self._others.get(name) is not state for name, state in others.items()):
            before = self._ledger.clock
            self._others.update(others)
            self._peers = latest_workers(self._others, besides=self._owned)
            self._ledger.observe(list(self._others.values()))
            if (breadth := self._breadth_seen(self._peers)) > self._breadth:
                self._broaden(breadth, self._past)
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
        method, board = self._method.state(), replace(self._scoreboard)
        worker = WorkerState(self._owned, self._ledger.clock, method, board, self._breadth)
        return replace(state, worker=worker)

    def snapshot(self) -> Snapshot | None:
        """The model of all partitions; None until there is a row."""
        if self._ledger.clock == 0:
            return None
        self._past, board = self._current_past(), self._scoreboard
        snapshot = self._method.snapshot(self._remembered(self._peers), self._past)
        if self._peers:
            board = combine_scoreboards([(board, 0), *self._boards(self._peers)])
        refused = self._ledger.refused_fields
        no_room = dict.fromkeys(sorted(refused), f"the model already has {MAX_TERMS} terms")
        report = msgspec.structs.replace(
            snapshot.report,
            warnings=[
                *snapshot.report.warnings,
                *unseen_names(self._options, self._ledger.layout.fields),
            ],
            left_out=snapshot.report.left_out | no_room,
            exact=snapshot.report.exact and not refused,
        )
        snapshot = msgspec.structs.replace(snapshot, report=report)
        return with_scores(snapshot, board, self._ledger.marks())

    def warm_up(self) -> None:
        """Load the compiled loops now, so that the first rows do not wait for them."""
        kept = {
            name: getattr(self._options, name) for name in ("loss", "optimizer", "forget", "l1")
        }
        x = np.sin(np.arange(256.0)) ** 3
        rows = Columns(("x", "y"), np.column_stack((x, np.roll(x, 2) > 0)))
        trial = Learner(ModelOptions(label="y", **kept))
        trial.learn(rows)
        if self._options.vector or len(self._options.classes) > 2:
            trial._broaden(Breadth.WIDE_VECTOR, trial._current_past())
            trial.learn(rows)
        trial.snapshot()

    def _start(self, states: dict[str, PartitionState]) -> None:
        self._others = {name: state for name, state in states.items() if name not in self._owned}
        self._peers = latest_workers(self._others, besides=self._owned)
        self._ledger = Ledger(self._options, states, self._owned)
        self._observed_at = self._ledger.clock
        self._met_novelty = False
        workers = latest_workers(states)
        known = {*self._owned, *(name for worker in workers for name in worker.partitions)}
        self._share = len(self._owned) / max(1, len(known))
        self._scoreboard = combine_scoreboards(self._boards(workers), self._share)
        self._origin = next((state.start for state in states.values() if state.start), None)
        began_wide = self._origin is not None and self._origin.fitted.vector is not None
        breadth = Breadth.WIDE_VECTOR if began_wide else self._breadth_seen(workers)
        self._take_up(breadth, workers)

    def _breadth_seen(self, workers: Sequence[WorkerState]) -> Breadth:
        return max([breadth_of(self._options, self._ledger.layout), *(w.breadth for w in workers)])

    def _take_up(self, breadth: Breadth, workers: Sequence[WorkerState]) -> None:
        """Start the method for this breadth, from what these workers left or else the origin."""
        self._breadth, self._method = breadth, choose_method(self._options, breadth, self._purpose)
        if breadth == Breadth.WIDE_VECTOR:
            self._ledger.drop(self._options.vector)
        self._past = self._new_past()
        if self._ledger.clock:
            self._method.resume(self._remembered(workers), self._share, self._past)

    def _broaden(self, breadth: Breadth, past: Past) -> None:
        """Hand the model over to the method for broader rows. The present one can take `past`."""
        if past.scaling.moments.weight > 0:
            model = self._method.snapshot(self._remembered(self._peers), past)
            widens = breadth == Breadth.WIDE_VECTOR
            use = VectorUse.in_history(past.history, self._options.vector) if widens else None
            self._origin = Start.of(model, past.history, FittedState(vector=use))
        self._take_up(breadth, ())

    def _remembered(self, workers: Sequence[WorkerState]) -> list[Remembered]:
        """A worker that has not yet met rows as broad has nothing that this method can read."""
        alike = (worker for worker in workers if worker.breadth == self._breadth)
        return [Remembered(worker.method, self._age_of(worker)) for worker in alike]

    def _boards(self, workers: Sequence[WorkerState]) -> list[tuple[Scoreboard, float]]:
        return [(worker.scoreboard, self._age_of(worker)) for worker in workers]

    def _age_of(self, worker: WorkerState) -> int:
        return max(0, self._ledger.clock - worker.clock)

    def _pacing(self, block: int | None, backlog: int) -> Pacing:
        return Pacing(block, backlog, len(self._ledger.layout.terms), self._method.stale_share)

    def _current_past(self) -> Past:
        return self._past if self._past.history is self._ledger.merged() else self._new_past()

    def _new_past(self) -> Past:
        peers = self._remembered(self._peers)
        return Past(self._ledger.merged(), self._options, peers, self._origin)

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
        """Returns the predictions of the rows that it took, which may be only the first few."""
        segment, known = self._segment(arrivals, block), self._past.history
        good_until = known.census.rows * (1 + self._method.stale_share)
        if (
            self._met_novelty
            or known.layout is not segment.layout
            or self._ledger.clock >= good_until
        ):
            self._past = self._current_past()
        if self._method.stale_share:
            segment = up_to_novelty(segment, self._past)
            arrivals, self._met_novelty = (
                arrivals.take(slice(len(segment.examples))),
                segment.is_novel,
            )
        outcome = self._method.learn(segment, self._past)
        self._ledger.add(segment, arrivals.partitions, outcome.wild, retracted=False)
        if self._past.scaling.moments.weight <= 0:
            return np.full(len(outcome.linear), np.nan)
        self._score(arrivals, outcome)
        return predictions_of(outcome.linear, self._options)

    def _score(self, arrivals: Arrivals, outcome: Outcome) -> None:
        """Rows that were set aside are counted, not scored: one would drown all the others."""
        scored: Flags | slice = (
            slice(None) if outcome.wild is None or not outcome.wild.any() else ~outcome.wild
        )
        labels = arrivals.examples.labels[scored]
        if len(labels):
            linear = outcome.linear
            if arrivals.served is not None:
                served = arrivals.served.reshape(linear.shape)
                linear = np.where(np.isnan(served), linear, served)
            marks = mark(self._scoreboard, labels, linear[scored], self._past, self._ledger.clock)
            self._ledger.add_marks(marks, arrivals.partitions[scored])

    def _retract(self, arrivals: Arrivals) -> None:
        self._first_rows = None
        segment = self._segment(arrivals, None)
        self._ledger.add(
            segment, arrivals.partitions, self._method.retract(segment), retracted=True
        )

    def _segment(self, arrivals: Arrivals, block: int | None) -> Segment:
        examples, half_life = arrivals.examples, self._options.half_life
        entries, vector = dict(examples.features.entries), None
        if (name := self._options.vector) in entries:
            if is_wide(entries[name]) and self._breadth < Breadth.WIDE_VECTOR:
                self._broaden(Breadth.WIDE_VECTOR, self._current_past())
            if self._breadth == Breadth.WIDE_VECTOR:
                vector = entries.pop(name)
                examples = replace(examples, features=replace(examples.features, entries=entries))
        layout = self._ledger.cover(examples)
        if (breadth := breadth_of(self._options, layout)) > self._breadth:
            self._broaden(breadth, self._past)
        half_lives = None
        if half_life is not None and half_life.unit == "rows":
            half_lives = (self._ledger.clock + 1 + np.arange(len(examples))) / half_life.length
        elif half_life is not None:
            half_lives = arrivals.timestamps / (1000 * half_life.length)
        matrix = layout.encode(examples.features, examples.labels)
        return Segment(examples, layout, matrix, block, half_lives, vector)
