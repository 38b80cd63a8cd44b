"""When the blend may rest: while the all-history fit's errors are plain noise.

A block through the blend costs the square of the width, and on a steady stream it buys nothing.
Watching the errors costs only the width. A false alarm costs only time. A small change is
noticed a few hundred rows late, so only a replay rests: a live stream has time to spare.
"""

import math
from collections import deque

import numpy as np

from stream_linreg.maths.arrays import Flags, Floats
from stream_linreg.maths.blend.state import Anchor, Blend
from stream_linreg.maths.matrix import Matrix
from stream_linreg.training.stream.method import Past
from stream_linreg.training.stream.stretch import Stretch

_TRIAL_ROWS = 4096
_WORTHWHILE_GAIN = 0.002
_CATCH_UP_ROWS = 2048
_WINDOWS = (64, 192, 512)
_SLOPE_RUN = 512
_LARGEST_BLOCK = 256
# In standard deviations of what chance does.
_SUDDEN = 5.0
_GRADUAL = 3.3


class Watch:
    """Takes rows through the blend, or past it while it rests."""

    def __init__(self) -> None:
        self._phase: _Trial | _Rest = _Trial()

    def wake(self) -> None:
        self._phase = _Trial()

    def predict_and_learn(
        self, rows: Stretch, anchor: Anchor, blend: Blend, block: int, past: Past
    ) -> Floats:
        # Uneven weights blunt the alarms, and a large block is cheap anyway and slow to wake from.
        if past.options.weight is not None or block > _LARGEST_BLOCK:
            return rows.through(anchor, blend, block)
        predictions, first = np.empty(len(rows.weights)), 0
        while first < len(predictions):
            part = rows.take(slice(first, first + _TRIAL_ROWS // block * block))
            taken = self._take(part, anchor, blend, block, past)
            predictions[first : first + len(taken)] = taken
            first += len(taken)
        return predictions

    def _take(self, rows: Stretch, anchor: Anchor, blend: Blend, block: int, past: Past) -> Floats:
        """The predictions of all the rows, or of those up to the end of a rest."""
        labels, phase = rows.matrix.dense[:, 0], self._phase
        fitted = rows.matrix.times(np.append(0.0, anchor.plane[1:])) + float(anchor.plane[0])
        errors = rows.weights * (labels - fitted)
        if isinstance(phase, _Trial):
            blended = rows.through(anchor, blend, block)
            self._phase = phase.add(rows.weights * (labels - blended), errors)
            if isinstance(self._phase, _Rest):
                blend.weights[:] = 0.0
            return blended
        count = phase.watch(rows, errors, block, past)
        if phase.is_over:
            self.wake()
            for missed in phase.missed:
                missed.through(anchor, blend, block)
        return fitted[:count]


class _Trial:
    """The blend is awake, and must beat the all-history fit to stay so."""

    def __init__(self) -> None:
        self._rows = 0
        self._sums = np.zeros(3)

    def add(self, blend_errors: Floats, errors: Floats) -> "_Trial | _Rest":
        """Take the weighted errors of the blend and of the fit. Returns what comes next."""
        self._rows += len(errors)
        self._sums += blend_errors @ blend_errors, errors @ errors, np.abs(errors).sum()
        if self._rows < _TRIAL_ROWS:
            return self
        blend_square, square, size = (self._sums / self._rows).tolist()
        if square > size**2 and blend_square > (1 - _WORTHWHILE_GAIN) * square:
            return _Rest(square, size)
        return _Trial()


class _Rest:
    """The all-history fit serves alone, and must keep making the errors that it made on trial."""

    def __init__(self, mean_square: float, mean_size: float) -> None:
        self.is_over = False
        self.missed: deque[Stretch] = deque()
        """The latest rows, for the blend to catch up on."""
        self._missed_rows = 0
        self._mean_size = mean_size
        self._spreads = np.sqrt([[mean_square], [mean_square - mean_size**2]])
        self._latest = np.zeros((2, max(_WINDOWS)))
        self._rows = 0
        self._squares, self._pull = np.zeros(1), np.zeros((1, 1))

    def watch(self, stretch: Stretch, errors: Floats, block: int, past: Past) -> int:
        """Take rows with the fit's weighted errors, up to a block that ends the rest. How many."""
        alarms = self._errors_change(errors) | self._slopes_change(stretch.matrix, errors, past)
        if alarms.any():
            self.is_over = True
            stretch = stretch.take(slice((int(alarms.argmax()) // block + 1) * block))
        self.missed.append(stretch)
        self._missed_rows += len(stretch.weights)
        while self._missed_rows - len(self.missed[0].weights) >= _CATCH_UP_ROWS:
            self._missed_rows -= len(self.missed.popleft().weights)
        return len(stretch.weights)

    def _errors_change(self, errors: Floats) -> Flags:
        """The rows at which the latest errors lean to one side, or have another size."""
        standard = np.array((errors, np.abs(errors) - self._mean_size)) / self._spreads
        series, lead = np.hstack((self._latest, standard)), max(_WINDOWS)
        self._latest, sums = series[:, -lead:], series.cumsum(axis=1)
        changed = np.zeros(standard.shape, np.bool_)
        for window in _WINDOWS:
            within = sums[:, lead:] - sums[:, lead - window : -window]
            changed |= np.abs(within) > _SUDDEN * window**0.5
        return np.asarray(changed.any(axis=0))

    def _slopes_change(self, matrix: Matrix, errors: Floats, past: Past) -> Flags:
        """The rows that end a run in which the features explain the errors."""
        count = len(errors)
        ends = [*range(_SLOPE_RUN, count, _SLOPE_RUN), count]
        by_run = np.zeros((len(ends), count))
        for run, end in enumerate(ends):
            by_run[run, run * _SLOPE_RUN : end] = errors[run * _SLOPE_RUN : end]
        pulls, squares = matrix.summed(by_run), by_run @ errors
        pulls[:, 0] = by_run.sum(axis=1)
        alarms = np.zeros(count, np.bool_)
        alarms[np.subtract(ends, 1)] = _beyond_chance(pulls, squares, _SLOPE_RUN, _SUDDEN, past)

        self._pull = self._pull + pulls.sum(axis=0)
        self._squares = self._squares + squares.sum()
        self._rows += count
        if self._rows >= _TRIAL_ROWS:
            alarms[-1:] |= _beyond_chance(self._pull, self._squares, self._rows, _GRADUAL, past)
            self._rows, self._squares, self._pull = 0, np.zeros(1), np.zeros((1, 1))
        return alarms


def _beyond_chance(pulls: Floats, squares: Floats, rows: int, sds: float, past: Past) -> Flags:
    """Chance makes what is explained chi-squared, widened by the fit's own sampling error."""
    rank = max(1, past.fit.rank)
    # The cube root of a chi-squared variable is nearly normal.
    limit = rank * (1 - 2 / (9 * rank) + sds * math.sqrt(2 / (9 * rank))) ** 3
    return past.fit.explained(pulls) > limit * squares * (1 + rows / past.history.census.rows)
