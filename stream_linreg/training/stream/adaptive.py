"""`--forget auto`: serve the blend, and keep wild rows out of it."""

from collections.abc import Sequence
from dataclasses import replace

import msgspec
import numpy as np

from stream_linreg.maths.arrays import Flags, Floats
from stream_linreg.maths.blend import state as slots
from stream_linreg.maths.blend.corrections import propose, refit_memories
from stream_linreg.maths.blend.state import Anchor
from stream_linreg.maths.blend.weighing import fit_weights
from stream_linreg.maths.matrix import Matrix
from stream_linreg.maths.wild import clip_far
from stream_linreg.model.snapshot import Snapshot
from stream_linreg.training.encoding import decode_state, encode_state
from stream_linreg.training.scaling import Plane
from stream_linreg.training.stream.adaptive_state import AdaptiveState, combine
from stream_linreg.training.stream.anchor import anchor_of
from stream_linreg.training.stream.method import (
    Outcome,
    Past,
    Remembered,
    Segment,
    packed,
    unpacked,
)
from stream_linreg.training.stream.ranges import Ranges
from stream_linreg.training.stream.resting import Watch
from stream_linreg.training.stream.stretch import Stretch

# Deep in a backlog, only a block now and then goes through the blend.
_SAMPLED_BLOCK = 64
_SAMPLE_EVERY = 8192
_REFITS_AFTER_COMBINING = 4


class Adaptive:
    stale_share = 1 / 8

    def __init__(self, *, may_rest: bool) -> None:
        self._state: AdaptiveState | None = None
        self._skipped = 0
        self._may_rest, self._watch = may_rest, Watch()
        self._anchored: tuple[Past, Anchor] | None = None

    def learn(self, segment: Segment, past: Past) -> Outcome:
        state, anchor = self._on(past), self._anchor(past)
        if not segment.is_novel:
            return self._learn(segment, past, state, anchor)
        self._watch.wake()
        # As served, far values are clipped. Nothing could have foreseen them or a new level, so
        # their errors judge no correction.
        dense = clip_far(segment.matrix.dense, state.ranges.low, state.ranges.high)
        predictions = _served(anchor, state).at(Matrix(dense, segment.matrix.sparse))
        return Outcome(
            predictions, self._learn(segment, past, state, anchor._replace(rows=0.0)).wild
        )

    def retract(self, segment: Segment) -> Flags | None:
        if self._state is None:
            return None
        return self._state.ranges.moved_to(segment.layout).excludes(segment.matrix.dense)

    def age(self, rows: int) -> None:
        if self._state:
            self._state.fade(rows)

    def state(self) -> bytes:
        return encode_state(self._state) if self._state else b""

    def resume(self, remembered: Sequence[Remembered], share: float, past: Past) -> None:
        layout = past.history.layout
        if states := _revived(remembered):
            self._state = combine(states, layout)
            self._state.fade(0, share)
            return
        # After a batch fit there are only moments. They stand in for a long memory.
        moments = past.scaling.moments
        self._state = state = replace(AdaptiveState.blank(layout), ranges=Ranges.spanning([], past))
        state.blend.planes[: slots.MEMORIES] = packed(past.fit.plane, layout)
        if past.options.intercept and moments.weight > 0:
            rows = share * min(past.history.census.rows, slots.MEMORY_HALF_LIVES[slots.LONG])
            state.blend.means[:] = moments.mean
            state.blend.memory_weights[slots.LONG] = rows
            state.blend.comoments[slots.LONG] = moments.comoment * (rows / moments.weight)

    def snapshot(self, others: Sequence[Remembered], past: Past) -> Snapshot:
        layout, anchor = past.history.layout, self._anchor(past)
        state = self._on(past)
        if states := _revived(others):
            state = combine([state, *states], layout)
            for _ in range(_REFITS_AFTER_COMBINING):
                refit_memories(anchor, state.blend)
            fit_weights(anchor, state.blend)
        snapshot = past.snapshot(_served(anchor, state), state.ranges.honest(past))
        weights = _weights(anchor, state).round(4).tolist()
        report = msgspec.structs.replace(
            snapshot.report, blend=dict(zip(slots.CORRECTIONS, weights, strict=True))
        )
        return msgspec.structs.replace(snapshot, report=report)

    def _learn(self, segment: Segment, past: Past, state: AdaptiveState, anchor: Anchor) -> Outcome:
        layout, count = segment.layout, len(segment.examples)
        matrix, _, wild = state.ranges.screen(segment, past)
        weights = segment.relative_weights(past) * (1.0 if wild is None else ~wild)

        predictions, first, block = np.empty(count), 0, segment.block or _SAMPLED_BLOCK
        if segment.block is None and count > block:
            predictions = _served(anchor, state).at(matrix) - layout.shifts[0]
            self._skipped += count
            if self._skipped < _SAMPLE_EVERY:
                return Outcome(predictions + layout.shifts[0], wild)
            first, self._skipped = count - block, self._skipped - block
        if self._skipped:
            state.fade(self._skipped)
            self._skipped = 0
        rows = Stretch(matrix, weights).take(slice(first, count))
        if self._may_rest and not segment.is_novel:
            predictions = self._watch.predict_and_learn(rows, anchor, state.blend, block, past)
        else:
            predictions[first:] = rows.through(anchor, state.blend, block)
        return Outcome(predictions + layout.shifts[0], wild)

    def _on(self, past: Past) -> AdaptiveState:
        layout = past.history.layout
        if self._state and self._state.layout is not layout:
            self._watch.wake()
        self._state = self._state.moved_to(layout) if self._state else AdaptiveState.blank(layout)
        return self._state

    def _anchor(self, past: Past) -> Anchor:
        if self._anchored is None or self._anchored[0] is not past:
            self._anchored = past, anchor_of(past)
        return self._anchored[1]


def _weights(anchor: Anchor, state: AdaptiveState) -> Floats:
    return np.minimum(state.blend.weights, anchor.largest_weights)


def _served(anchor: Anchor, state: AdaptiveState) -> Plane:
    planes = propose(anchor, state.blend)
    return unpacked(planes[-1] + _weights(anchor, state) @ planes[:-1], state.layout)


def _revived(remembered: Sequence[Remembered]) -> list[AdaptiveState]:
    states = []
    for one in remembered:
        if one.state:
            state = decode_state(one.state, AdaptiveState)
            state.fade(one.age)
            states.append(state)
    return states
