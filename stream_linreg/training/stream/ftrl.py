"""Any loss by FTRL: for a wide vector, for too many coefficients, and for `--optimizer sgd`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from stream_linreg.maths import ftrl
from stream_linreg.maths.arrays import Floats, Ints
from stream_linreg.maths.losses import loss_of
from stream_linreg.maths.matrix import Matrix
from stream_linreg.model.snapshot import Snapshot
from stream_linreg.options import ModelOptions
from stream_linreg.rows.layout import Layout
from stream_linreg.training.encoding import decode_state, encode_state
from stream_linreg.training.links import with_vector
from stream_linreg.training.stream.approximate import snapshot_of_table
from stream_linreg.training.stream.evidence import as_sparse, block_with_ones
from stream_linreg.training.stream.ftrl_cells import UNSHRUNKS, Cells, SavedCells, fade
from stream_linreg.training.stream.ftrl_steps import Gauges, penalty_of, seed
from stream_linreg.training.stream.method import Outcome, Past, Remembered, Segment
from stream_linreg.training.stream.ranges import Ranges

AUTO_HALF_LIFE = 1_000_000
"""In rows. Under `--forget auto`, steps stop shrinking at about this age."""

_LONGEST_GAIN = 64.0
_UNBLOCKED = 64


@dataclass(frozen=True, slots=True)
class _Saved:
    cells: SavedCells
    gauges: Gauges
    ranges: Ranges


class Ftrl:
    stale_share = 1 / 8

    def __init__(self, options: ModelOptions, reason: str, *, lists_vector: bool) -> None:
        """`reason` tells the user why this learner runs. Listing a wide vector takes a while."""
        self._options, self._reason, self._lists_vector = options, reason, lists_vector
        self._outputs = loss_of(options).outputs
        self._cells = Cells(Layout(), self._outputs)
        self._gauges = Gauges()
        self._latest = -np.inf
        self._ranges = Ranges.blank(Layout())

    def learn(self, segment: Segment, past: Past) -> Outcome:
        self._move_to(past)
        matrix, weights, wild = self._ranges.screen(segment, past)
        labels, gauges = segment.examples.labels, self._gauges
        rows = self._rows(segment, matrix, weights, past)
        honest = labels[weights > 0]
        if gauges.weight == 0 and len(honest):
            level = gauges.begin(honest, len(rows[1]) / len(labels), self._options)
            self._cells.values[:1][UNSHRUNKS] = level * self._options.intercept

        each = weights / (past.mean_weight or weights.mean() or 1.0)
        gains = self._gains(segment)
        totals = gauges.weight + np.cumsum(each * gains)
        linear = np.empty((len(labels), self._outputs))
        norms = ftrl.predict_and_learn(
            rows,
            np.ascontiguousarray(labels),
            (each, gains, totals - each * gains),
            segment.block or _UNBLOCKED,
            gauges.rule(honest, segment.vector, self._options),
            penalty_of(past),
            self._cells.values,
            linear,
        )
        gauges.note(honest, norms, float(totals[-1]), self._options)
        return Outcome(linear[:, 0] if self._outputs == 1 else linear, wild)

    def retract(self, segment: Segment) -> None:
        return None

    def age(self, rows: int) -> None:
        return None

    def state(self) -> bytes:
        if not self._cells.layout.dense:
            return b""
        return encode_state(_Saved(self._cells.saved(), self._gauges, self._ranges))

    def resume(self, remembered: Sequence[Remembered], share: float, past: Past) -> None:
        saved = [decode_state(one.state, _Saved) for one in remembered if one.state]
        self._ranges = Ranges.spanning([one.ranges for one in saved], past)
        if saved:
            self._cells, self._gauges = _combined(saved, past)
        elif past.start is not None:
            self._cells, self._gauges = seed(past.start, past)
        fade(self._cells.values, share)
        self._gauges.weight *= share

    def snapshot(self, others: Sequence[Remembered], past: Past) -> Snapshot:
        self._move_to(past)
        cells, gauges, ranges = self._cells, self._gauges, self._ranges
        if saved := [decode_state(one.state, _Saved) for one in others if one.state]:
            ranges = Ranges.spanning([ranges, *(one.ranges for one in saved)], past)
            cells, gauges = _combined([_Saved(cells.saved(), gauges, ranges), *saved], past)
        found = ftrl.coefficients(cells.values, penalty_of(past), gauges.weight)
        table, slopes = np.split(found, [len(cells.layout.terms)])
        table[1:] *= past.scaling.roles.usable[1:, None]
        note = f"{self._reason}, so FTRL learns row by row and the model is not the exact batch fit"
        snapshot = snapshot_of_table(table, past, ranges, note, workers=1 + len(saved), blend={})
        if not self._lists_vector:
            return snapshot
        vector, order = str(self._options.vector), np.argsort(cells.keys)
        # Summaries of the vector stopped when it became wide.
        for name in [name for name in snapshot.summary if name.startswith(f"{vector}[")]:
            del snapshot.summary[name]
        return with_vector(snapshot, vector, cells.keys[order], slopes[order])

    def _move_to(self, past: Past) -> None:
        self._cells.move_to(past.history.layout)
        self._ranges = Ranges.spanning([self._ranges], past)

    def _rows(self, segment: Segment, matrix: Matrix, weights: Floats, past: Past) -> ftrl.Rows:
        cells, vector = self._cells, segment.vector
        block = block_with_ones(matrix, segment.examples.labels, weights)
        # A number's first gap from its reference says little of its scale, and these rows do.
        largest = cells.values[: matrix.dense.shape[1], ftrl.LARGEST]
        first_rows = np.abs(block.matrix.dense[:_UNBLOCKED][weights[:_UNBLOCKED] > 0])
        np.maximum(largest, first_rows.max(axis=0, initial=0), out=largest)

        used = past.scaling.roles.usable.copy()
        used[0] = self._options.intercept
        rows = as_sparse(block.matrix)
        narrow = _typed(rows.indptr, rows.indices, rows.data * used[rows.indices])
        if vector is None:
            return ftrl.side_by_side(narrow, _typed(np.zeros_like(rows.indptr), [], []))
        wide = _typed(vector.starts, cells.slots(vector.keys), vector.values)
        return ftrl.side_by_side(narrow, wide)

    def _gains(self, segment: Segment) -> Floats:
        """Later rows count for more. Only now and then are all cells faded to make up for it."""
        gauges, times = self._gauges, segment.half_lives
        if times is None and self._options.forget == "never":
            return np.ones(len(segment.examples))
        if times is None:
            times = (gauges.rows + np.arange(len(segment.examples))) / AUTO_HALF_LIFE
        # A late row counts as arriving now: a gain that fell would weaken the features it has.
        times = np.maximum.accumulate(np.maximum(times, self._latest))
        self._latest = float(times[-1])
        if times[-1] - gauges.clock > _LONGEST_GAIN:
            factor = 2.0 ** max(gauges.clock - times[-1], -4 * _LONGEST_GAIN)
            factor = factor if np.isfinite(gauges.clock) else 1.0
            fade(self._cells.values, factor)
            gauges.weight, gauges.clock = gauges.weight * factor, float(times[-1])
        gains: Floats = np.exp2(np.maximum(times - gauges.clock, -4 * _LONGEST_GAIN))
        return gains


def _typed(starts: ArrayLike, slots: ArrayLike, values: ArrayLike) -> tuple[Ints, Ints, Floats]:
    """To a compiled loop, a strided or read-only array is of another type."""
    return (
        np.require(starts, np.int64, ["C", "W"]),
        np.require(slots, np.int64, ["C", "W"]),
        np.require(values, np.float64, ["C", "W"]),
    )


def _combined(saved: Sequence[_Saved], past: Past) -> tuple[Cells, Gauges]:
    clock = max(one.gauges.clock for one in saved)
    factors = [
        2.0 ** (one.gauges.clock - clock) if np.isfinite(one.gauges.clock) else 1.0 for one in saved
    ]
    parts = list(zip(saved, factors, strict=True))
    cells = Cells.combined([(one.cells, factor) for one, factor in parts], past.history.layout)
    weight = sum(one.gauges.weight * factor for one, factor in parts)
    busiest = max((one.gauges for one in saved), key=lambda gauges: gauges.rows)
    return cells, replace(busiest, weight=weight, clock=clock)
