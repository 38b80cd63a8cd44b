"""`--optimizer sgd`: mini-batch SGD alone. The average of its iterates is served."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from stream_linreg.maths.arrays import Floats
from stream_linreg.maths.moments import Moments
from stream_linreg.maths.sgd import predict_and_descend
from stream_linreg.model.snapshot import Snapshot
from stream_linreg.rows.layout import Layout
from stream_linreg.training.encoding import decode_state, encode_state
from stream_linreg.training.scaling import Plane
from stream_linreg.training.stream.method import (
    Outcome,
    Past,
    Remembered,
    Segment,
    packed,
    penalties,
    unpacked,
)

# Row n pulls the average by this over n, so the poor first iterates are soon outweighed.
_RECENCY = 4.0
_AUTO_HALF_LIFE = 512.0
_ROWS_AT_ONCE = 1024


@dataclass(frozen=True, slots=True)
class _Descent:
    layout: Layout
    planes: Floats
    """The iterate and its average, packed."""

    def on(self, layout: Layout) -> Floats:
        if layout is self.layout:
            return self.planes
        carry = Plane.mover(self.layout, layout)
        return np.array(
            [packed(carry(unpacked(plane, self.layout)), layout) for plane in self.planes]
        )


class AveragedSgd:
    stale_share = 1 / 8

    def __init__(self) -> None:
        self._descent: _Descent | None = None
        self._rows = 0
        self._idle_rows = 0
        self._clock = -np.inf

    def learn(self, segment: Segment, past: Past) -> Outcome:
        layout, count = segment.layout, len(segment.examples)
        planes = self._descent.on(layout) if self._descent else np.zeros((2, len(layout.terms)))
        self._descent, self._idle_rows = _Descent(layout, planes), 0
        weights, averaging = segment.relative_weights(past), self._averaging(segment, past)
        scaling = _standardisation(segment, past)
        predictions, block = np.empty(count), segment.block or _ROWS_AT_ONCE
        size = max(block, _ROWS_AT_ONCE // block * block)
        for start in range(0, count, size):
            part = slice(start, start + size)
            rows = segment.matrix.take(part).densified()
            predict_and_descend(
                rows, weights[part], block, averaging[part], scaling, planes, predictions[part]
            )
        return Outcome(predictions + layout.shifts[0])

    def retract(self, segment: Segment) -> None:
        return None

    def age(self, rows: int) -> None:
        self._idle_rows += rows

    def state(self) -> bytes:
        return encode_state(self._descent) if self._descent else b""

    def resume(self, remembered: Sequence[Remembered], share: float, past: Past) -> None:
        layout = past.history.layout
        self._rows = round(share * past.history.census.rows)
        planes = _average(remembered, past)
        if planes is None:
            planes = np.tile(packed(past.fit.plane, layout), (2, 1))
        self._descent = _Descent(layout, planes)

    def snapshot(self, others: Sequence[Remembered], past: Past) -> Snapshot:
        planes = _average([Remembered(self.state(), self._idle_rows), *others], past)
        layout = past.history.layout
        return past.snapshot(past.fit.plane if planes is None else unpacked(planes[1], layout))

    def _averaging(self, segment: Segment, past: Past) -> Floats:
        count = len(segment.examples)
        rates = _RECENCY / (self._rows + _RECENCY + np.arange(count))
        self._rows += count
        if segment.half_lives is not None:
            times = np.maximum.accumulate(np.concatenate(([self._clock], segment.half_lives)))
            self._clock = times[-1]
            return np.maximum(rates, 1 - 0.5 ** np.diff(times))
        fading = 1 - 0.5 ** (1 / _AUTO_HALF_LIFE) if past.options.forget == "auto" else 0.0
        return np.maximum(rates, fading)


def _standardisation(segment: Segment, past: Past) -> tuple[Floats, Floats, Floats, Floats]:
    """By the running summaries, these rows included, so that a new column has a scale at once."""
    options = past.options
    moments = past.scaling.moments.merge(Moments.of(segment.matrix, segment.examples.weights))
    centre = moments.mean * options.intercept
    spread = moments.variance + (moments.mean - centre) ** 2
    usable = past.scaling.roles.usable & (spread > 0)
    # A rare level's tiny variance would make its one row the whole batch's curvature.
    spread[len(segment.layout.dense) :] += 0.05 * np.array(
        [term.kind != "entry" for term in segment.layout.sparse]
    )
    inverse_scale = np.where(usable, spread, np.inf) ** -0.5
    centre[0], inverse_scale[0] = 0.0, float(options.intercept)
    return centre, inverse_scale, *penalties(past.scaling, options)


def _average(remembered: Sequence[Remembered], past: Past) -> Floats | None:
    """Workers' weights, averaged. Unlike a merge of moments, this is an approximation."""
    descents = [(decode_state(one.state, _Descent), one.age) for one in remembered if one.state]
    found = [(descent.on(past.history.layout), age) for descent, age in descents]
    if not found:
        return None
    planes, ages = zip(*found, strict=True)
    freshness = 0.5 ** ((np.array(ages) - min(ages)) / _AUTO_HALF_LIFE)
    return np.average(planes, axis=0, weights=freshness)
