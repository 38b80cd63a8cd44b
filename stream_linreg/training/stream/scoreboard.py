"""How good predictions were, each made before its row was learned."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from stream_linreg.maths.arrays import Flags, Floats
from stream_linreg.maths.matrix import Matrix
from stream_linreg.maths.moments import Moments
from stream_linreg.model.snapshot import Drift, ErrorQuantiles, Errors

RECENT_HALF_LIFE = 500.0
"""In rows."""

# A row's marks: its label, then the errors of the model (signed and absolute) and two baselines.
_LABEL, _ERROR, _ABSOLUTE, _MEAN_BASELINE, _PREVIOUS_BASELINE = range(5)
MARKS = 5
# A classifier's error is the probability it denied the true class. It has these for baselines.
_LOG_LOSS, _IS_RIGHT = _MEAN_BASELINE, _PREVIOUS_BASELINE

_WINDOW = 4096
_FEWEST_ERRORS = 20
_RUN = 128
# Errors of another size than today's say nothing about today's intervals.
_SAME_SIZE = 4.0
_LEVELS = np.array([0, *np.arange(5, 80, 5), *range(80, 100), 99.5, 99.9, 100]) / 100
_WATCHED_LEVELS = np.array([0.5, 0.8, 0.9, 0.95, 0.99])
_COVERAGE_HALF_LIFE = 2000.0
_RECALIBRATE_EVERY = 256
_PAIRS = 200
_DRIFT_RUN = 64
_DRIFT_RATIO = 2.0
_DRIFT_PAUSE = 1000
_DRIFTS = 20


@dataclass(slots=True)
class Scoreboard:
    recent: Moments = field(default_factory=lambda: Moments.empty(MARKS))
    last_label: float | None = None
    errors: Floats = field(default_factory=lambda: np.zeros(0))
    """The latest absolute errors, oldest first."""
    pairs: Floats = field(default_factory=lambda: np.zeros((0, 2)))
    covered: Floats = field(default_factory=lambda: np.zeros(len(_WATCHED_LEVELS) + 1))
    """Faded counts: of rows inside each watched interval, then of all rows."""
    margins: Floats | None = None
    since_calibration: int = 0
    since_drift_check: int = 0
    drifts: list[Drift] = field(default_factory=list)

    def mark(self, labels: Floats, predictions: Floats, mean: float, rows_learned: int) -> Floats:
        """Record rows that end at this count, and return their marks, which `errors_of` reads."""
        marks = np.empty((len(labels), MARKS), order="F")
        marks[:, _LABEL], marks[:, _ERROR] = labels, labels - predictions
        marks[:, _ABSOLUTE], marks[:, _MEAN_BASELINE] = np.abs(marks[:, _ERROR]), labels - mean
        marks[1:, _PREVIOUS_BASELINE] = labels[1:] - labels[:-1]
        marks[0, _PREVIOUS_BASELINE] = labels[0] - (
            mean if self.last_label is None else self.last_label
        )
        self.last_label = float(labels[-1])
        return self._record(marks, predictions, rows_learned)

    def mark_classes(
        self,
        labels: Floats,
        predictions: Floats,
        log_losses: Floats,
        right: Flags,
        rows_learned: int,
    ) -> Floats:
        """The same for a classifier."""
        marks = np.empty((len(labels), MARKS), order="F")
        marks[:, _LABEL], marks[:, _LOG_LOSS], marks[:, _IS_RIGHT] = labels, log_losses, right
        marks[:, _ERROR] = marks[:, _ABSOLUTE] = -np.expm1(-log_losses)
        return self._record(marks, predictions, rows_learned)

    def _record(self, marks: Floats, predictions: Floats, rows_learned: int) -> Floats:
        labels = marks[:, _LABEL]
        tail = marks[-_WINDOW:]
        fading = np.exp2(np.arange(1 - len(tail), 1) / RECENT_HALF_LIFE)
        earlier = self.recent.scaled(0.5 ** (len(labels) / RECENT_HALF_LIFE))
        self.recent = earlier.merge(Moments.of(Matrix(tail), fading))
        latest = np.column_stack((labels[-_PAIRS:], predictions[-_PAIRS:]))
        self.pairs = np.concatenate((self.pairs, latest))[-_PAIRS:]
        self._find_drift(marks[:, _ABSOLUTE], rows_learned)
        # Intervals are checked on the latest rows, as calibrated on those before them.
        older, newest = np.split(tail[:, _ABSOLUTE], [max(0, len(tail) - _RECALIBRATE_EVERY)])
        self._keep(older)
        self._check_intervals(newest)
        self._keep(newest)
        return marks

    def quantiles(self) -> ErrorQuantiles | None:
        errors = self._error_quantiles(_LEVELS)
        return None if errors is None else ErrorQuantiles(_LEVELS.tolist(), errors.tolist())

    def coverage(self) -> dict[str, float | None]:
        *inside, total = self.covered.tolist()
        shares = [count / total if total else None for count in inside]
        return dict(zip(map(str, _WATCHED_LEVELS.tolist()), shares, strict=True))

    def _keep(self, errors: Floats) -> None:
        self.errors = np.concatenate((self.errors, errors))[-_WINDOW:]
        self.since_calibration += len(errors)

    def _check_intervals(self, errors: Floats) -> None:
        if self.margins is None or self.since_calibration >= min(
            _RECALIBRATE_EVERY, len(self.errors) / 4
        ):
            self.margins, self.since_calibration = self._error_quantiles(_WATCHED_LEVELS), 0
        if self.margins is not None:
            inside = np.searchsorted(np.sort(errors), self.margins, side="right")
            self.covered = self.covered * 0.5 ** (len(errors) / _COVERAGE_HALF_LIFE)
            self.covered = self.covered + np.append(inside, len(errors))

    def _error_quantiles(self, levels: Floats) -> Floats | None:
        errors = self.errors
        if len(errors) < _FEWEST_ERRORS:
            return None
        if len(errors) >= 2 * _RUN:
            runs = errors[len(errors) % _RUN :].reshape(-1, _RUN)
            sizes = np.sort(runs, axis=1)[::-1, _RUN * 3 // 4]
            alike = (sizes <= _SAME_SIZE * sizes[0]) & (sizes[0] <= _SAME_SIZE * sizes)
            # The run next to a change may straddle it.
            errors = errors if alike.all() else errors[-_RUN * max(1, int(alike.argmin()) - 1) :]
        # The rank that a further error stays within with this probability.
        ranks = np.clip(np.ceil(levels * (len(errors) + 1)).astype(np.int64), 1, len(errors))
        return np.sort(errors)[ranks - 1]

    def _find_drift(self, errors: Floats, rows_learned: int) -> None:
        """Report a run of rows whose errors are well above those of the runs before it."""
        self.since_drift_check += len(errors)
        if self.since_drift_check < _DRIFT_RUN:
            return
        unchecked, self.since_drift_check = -(-self.since_drift_check // _DRIFT_RUN), 0
        errors, lead = np.concatenate((self.errors[-17 * _DRIFT_RUN :], errors)), 8
        runs = errors[len(errors) % _DRIFT_RUN :].reshape(-1, _DRIFT_RUN)
        if len(runs) <= lead:
            return
        sizes = runs.mean(axis=1)
        before = np.convolve(sizes[:-1], np.full(lead, 1 / lead), "valid")
        # Rounding errors of a perfect fit are not drift.
        floor = 1e-9 * (abs(self.recent.mean[_LABEL]) + self.recent.variance[_LABEL] ** 0.5)
        for run in (np.flatnonzero(sizes[lead:] > _DRIFT_RATIO * before + floor) + lead).tolist():
            row = rows_learned - (len(runs) - run) * _DRIFT_RUN
            fresh = run >= len(runs) - unchecked and np.median(runs[run]) > 1.2 * before[run - lead]
            if fresh and (not self.drifts or row - self.drifts[-1].row >= _DRIFT_PAUSE):
                drift = Drift(row, _rms(runs[run - lead : run]), _rms(runs[run]))
                self.drifts = [*self.drifts, drift][-_DRIFTS:]


def combine_scoreboards(
    boards: Sequence[tuple[Scoreboard, float]], share: float = 1.0
) -> Scoreboard:
    """Workers' scoreboards, each with its age in rows, as one of which a share is kept."""
    boards = sorted(boards, key=lambda pair: -pair[1])
    whole = Scoreboard()
    for board, age in boards:
        whole.recent = whole.recent.merge(
            board.recent.scaled(share * 0.5 ** (age / RECENT_HALF_LIFE))
        )
        whole.covered = whole.covered + board.covered * share * 0.5 ** (age / _COVERAGE_HALF_LIFE)
        whole.last_label, whole.pairs = board.last_label, board.pairs
    if not boards:
        return whole
    # Errors are dealt back into one order, as if the workers had taken turns.
    ages = [age + len(boards) * np.arange(len(board.errors))[::-1] for board, age in boards]
    order = np.argsort(-np.concatenate(ages), kind="stable")
    whole.errors = np.concatenate([board.errors for board, _ in boards])[order][-_WINDOW:]
    for drift in sorted(
        {drift for board, _ in boards for drift in board.drifts}, key=lambda d: d.row
    ):
        if not whole.drifts or drift.row - whole.drifts[-1].row >= _DRIFT_PAUSE:
            whole.drifts = [*whole.drifts, drift][-_DRIFTS:]
    return whole


def errors_of(marks: Moments, *, classifies: bool) -> Errors:
    """The metrics of rows whose marks have these moments."""
    if marks.weight <= 0:
        return Errors()
    mean_squares = marks.variance + marks.mean**2
    root = np.sqrt(mean_squares).tolist()
    rows, spread = round(marks.weight), marks.variance[_LABEL]
    if classifies:
        log_loss, accuracy = marks.mean[[_LOG_LOSS, _IS_RIGHT]].tolist()
        return Errors(rows, root[_ERROR], log_loss=log_loss, accuracy=accuracy)
    return Errors(
        rows=rows,
        rmse=root[_ERROR],
        mae=float(marks.mean[_ABSOLUTE]),
        r2=float(1 - mean_squares[_ERROR] / spread)
        if spread > 1e-24 * mean_squares[_LABEL]
        else None,
        mean_baseline_rmse=root[_MEAN_BASELINE],
        previous_label_baseline_rmse=root[_PREVIOUS_BASELINE],
    )


def _rms(values: Floats) -> float:
    return float(np.sqrt(np.mean(values**2)))
