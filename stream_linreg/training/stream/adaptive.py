"""`--forget auto`: serve the blend, and keep wild rows out of it."""

from collections.abc import Sequence

import msgspec
import numpy as np

from stream_linreg.maths.arrays import Flags, Floats
from stream_linreg.maths.blend import state as slots
from stream_linreg.maths.blend.corrections import propose, refit_memories
from stream_linreg.maths.blend.loop import predict_and_learn
from stream_linreg.maths.blend.state import Anchor
from stream_linreg.maths.blend.weighing import fit_weights
from stream_linreg.maths.matrix import Matrix
from stream_linreg.maths.wild import SUSPICION_KEPT, clip_far, find_wild
from stream_linreg.model.snapshot import Snapshot
from stream_linreg.rows.layout import Layout
from stream_linreg.training.encoding import decode_state, encode_state
from stream_linreg.training.scaling import Plane
from stream_linreg.training.stream.adaptive_state import AdaptiveState, combine
from stream_linreg.training.stream.anchor import anchor_of
from stream_linreg.training.stream.method import (
    FIRST_JUDGED_ROWS,
    Outcome,
    Past,
    Remembered,
    Segment,
    packed,
    unpacked,
)

# Deep in a backlog, only a block now and then goes through the blend.
_SAMPLED_BLOCK = 64
_SAMPLE_EVERY = 8192
_CELLS_AT_ONCE = 1 << 17
_REFITS_AFTER_COMBINING = 4


class Adaptive:
    stale_share = 1 / 8

    def __init__(self) -> None:
        self._state: AdaptiveState | None = None
        self._skipped = 0
        self._anchored: tuple[Past, Anchor] | None = None

    def learn(self, segment: Segment, past: Past) -> Outcome:
        layout, matrix, count = segment.layout, segment.matrix, len(segment.examples)
        state, anchor = self._on(layout), self._anchor(past)
        weights = segment.relative_weights(past)
        wild = _judge(matrix.dense, state, past.history.census.rows)
        if wild.any():
            dense = matrix.dense.copy()
            dense[wild] = clip_far(dense[wild], state.low, state.high)
            matrix, weights = Matrix(dense, matrix.sparse), weights * ~wild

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
        size = block * max(1, _CELLS_AT_ONCE // (block * len(layout.terms)))
        for start in range(first, count, size):
            part = slice(start, start + size)
            rows = matrix.take(part).densified()
            predict_and_learn(rows, weights[part], block, anchor, state.blend, predictions[part])
        return Outcome(predictions + layout.shifts[0], wild)

    def retract(self, segment: Segment) -> Flags:
        state, dense = self._on(segment.layout), segment.matrix.dense
        # Whatever was learned as honest widened the range.
        slack = 1e-9 * (state.high - state.low)
        outside = (dense < state.low - slack) | (dense > state.high + slack)
        return np.asarray((outside & (state.high > state.low)).any(axis=1))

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
        state, moments = self._on(layout), past.scaling.moments
        seen = past.history.census.summaries_of(tuple(term.name for term in layout.dense))
        shifts = layout.shifts[: len(layout.dense)]
        state.low[:], state.high[:] = seen.low - shifts, seen.high - shifts
        state.blend.planes[: slots.MEMORIES] = packed(past.fit.plane, layout)
        if past.options.intercept and moments.weight > 0:
            rows = share * min(past.history.census.rows, slots.MEMORY_HALF_LIVES[slots.LONG])
            state.blend.means[:] = moments.mean
            state.blend.memory_weights[slots.LONG] = rows
            state.blend.comoments[slots.LONG] = moments.comoment * (rows / moments.weight)

    def snapshot(self, others: Sequence[Remembered], past: Past) -> Snapshot:
        layout, anchor = past.history.layout, self._anchor(past)
        state = self._on(layout)
        if states := _revived(others):
            state = combine([state, *states], layout)
            for _ in range(_REFITS_AFTER_COMBINING):
                refit_memories(anchor, state.blend)
            fit_weights(anchor, state.blend)
        shifts = layout.shifts[: len(layout.dense)]
        snapshot = past.snapshot(_served(anchor, state), (state.low + shifts, state.high + shifts))
        weights = _weights(anchor, state).round(4).tolist()
        report = msgspec.structs.replace(
            snapshot.report, blend=dict(zip(slots.CORRECTIONS, weights, strict=True))
        )
        return msgspec.structs.replace(snapshot, report=report)

    def _on(self, layout: Layout) -> AdaptiveState:
        self._state = self._state.moved_to(layout) if self._state else AdaptiveState.blank(layout)
        return self._state

    def _anchor(self, past: Past) -> Anchor:
        if self._anchored is None or self._anchored[0] is not past:
            self._anchored = past, anchor_of(past)
        return self._anchored[1]


def _judge(dense: Floats, state: AdaptiveState, rows_seen: int) -> Flags:
    """Which rows are wild. The range of honest values widens by the others."""
    wild = np.zeros(len(dense), np.bool_)
    low, high = dense.min(axis=0), dense.max(axis=0)
    if rows_seen + len(dense) < FIRST_JUDGED_ROWS:
        state.low[:], state.high[:] = np.minimum(state.low, low), np.maximum(state.high, high)
        return wild
    # A column with no range yet starts from that of these rows, less the extremes.
    if len(dense) >= FIRST_JUDGED_ROWS and (new := state.low > state.high).any():
        sample = np.sort(dense[:64, new], axis=0)
        state.low[new], state.high[new] = sample[1], sample[-2]
    # Only columns that leave their range can be wild, and soon few do.
    leaving = (low < state.low) | (high > state.high)
    ranges = state.low[leaving], state.high[leaving], state.suspicion[leaving]
    state.suspicion[:] *= SUSPICION_KEPT ** len(dense)
    if leaving.any():
        seen = float(max(rows_seen, FIRST_JUDGED_ROWS))
        find_wild(np.ascontiguousarray(dense[:, leaving]), *ranges, seen, wild)
        state.low[leaving], state.high[leaving], state.suspicion[leaving] = ranges
    return wild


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
