"""Learning from arrays. Rows are gathered cheaply, and the model is solved when it is asked for."""

import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array, issparse, vstack

from stream_linreg.maths.arrays import Floats
from stream_linreg.maths.losses import loss_of
from stream_linreg.maths.matrix import Matrix
from stream_linreg.maths.moments import Moments
from stream_linreg.model.snapshot import Linear, Snapshot
from stream_linreg.options import ModelOptions
from stream_linreg.rows.columns import Columns, Entries
from stream_linreg.rows.layout import Layout
from stream_linreg.rows.limits import LARGEST_VALUE
from stream_linreg.rows.terms import Term
from stream_linreg.training.census import Census
from stream_linreg.training.encoding import decode_state
from stream_linreg.training.history import History
from stream_linreg.training.learner import Learner
from stream_linreg.training.least_squares import LeastSquares
from stream_linreg.training.links import outputs_of
from stream_linreg.training.scaling import Scaling
from stream_linreg.training.state import PartitionState
from stream_linreg.training.user_units import linear_of

LABEL, WEIGHT, VECTOR = "y", "weight", "x"

_GATHERED_ROWS = 8192
# Rows are summed in blocks that stay in the processor's cache.
_BLOCK_CELLS = 1 << 16
_LEAST_BLOCK_ROWS = 1024
_LEAST_UNCENTRED_ROWS = 512
_BATCHES_BETWEEN_TRIES = 32
_ENDLESS_BACKLOG = 1 << 40


class Rows(NamedTuple):
    features: Any
    """A dense or a CSR array."""
    labels: Floats
    weights: Floats | None

    def columns(self) -> Columns:
        count, width = self.features.shape
        weights = np.ones(count) if self.weights is None else self.weights
        if not issparse(self.features):
            numbers = np.column_stack((self.labels, self.features, weights))
            return Columns((LABEL, *map(_name_of, range(width)), WEIGHT), numbers)
        cells = csr_array(self.features, copy=True)
        cells.sum_duplicates()
        starts, keys = cells.indptr.astype(np.int64), cells.indices.astype(np.int64)
        vector = Entries(starts, keys, cells.data, np.zeros(count, np.bool_), size=width)
        numbers = np.column_stack((self.labels, weights))
        return Columns((LABEL, WEIGHT), numbers, entries={VECTOR: vector})


class Learning:
    """A batch fit if there was one, then whatever rows are added."""

    def __init__(self, options: ModelOptions, width: int, fitted: Snapshot | None = None) -> None:
        self.options, self._width, self._fitted = options, width, fitted
        self._learner: _Sums | _Stream | None = None
        self._table = None if fitted is None else _table_of(outputs_of(fitted), width)

    def add(self, rows: Rows) -> None:
        options = self.options
        if self._learner is None:
            is_plain = (options.loss, options.forget, options.vector) == ("squared", "never", None)
            self._learner = (_Sums if is_plain else _Stream)(options, self._width, self._fitted)
        # A stream keeps the form of its first rows.
        if issparse(rows.features) == (options.vector is None):
            reformed = csr_array(rows.features) if options.vector else rows.features.toarray()
            rows = rows._replace(features=reformed)
        self._learner.add(rows)
        self._table = None

    def table(self) -> Floats:
        """A row for each output: the intercept, then the coefficients."""
        if self._table is None:
            outputs = self._learner.outputs() if self._learner else []
            untaught = [Linear(0.0, {})] * loss_of(self.options).outputs
            self._table = _table_of(outputs or untaught, self._width)
        return self._table


class _Sums:
    """Least squares on dense rows needs their moments and nothing else."""

    def __init__(self, options: ModelOptions, width: int, fitted: Snapshot | None) -> None:
        self._options, self._layout, self._moments = options, Layout(), Moments.empty(1 + width)
        if fitted is not None and fitted.state is not None:
            history = decode_state(fitted.state, History)
            self._layout, self._moments = history.layout, history.all_rows()
        size = max(_LEAST_BLOCK_ROWS, _BLOCK_CELLS // (1 + width))
        self._block, self._weights = np.empty((size, 1 + width)), np.ones(size)
        self._filled, self._is_weighted = 0, False
        self._batches_to_centre = 0

    def add(self, rows: Rows) -> None:
        (features, labels, weights), taken = rows, 0
        if not self._layout.dense:
            check_size(features[0], "X")
            terms = Term(LABEL), *(Term(_name_of(j)) for j in range(features.shape[1]))
            first = np.append(labels[0], features[0]) * self._options.intercept
            self._layout = Layout(terms, tuple(first.tolist()))
        shifts, size = self._layout.shifts, len(self._block)
        if self._batches_to_centre:
            self._batches_to_centre -= 1
        elif weights is None and len(labels) >= _LEAST_UNCENTRED_ROWS:
            with np.errstate(all="ignore"):
                if self._sum_uncentred(features, labels - shifts[0]):
                    return
            self._batches_to_centre = _BATCHES_BETWEEN_TRIES
        check_size(features, "X")
        while taken < len(labels):
            count = min(len(labels) - taken, size - self._filled)
            source, target = slice(taken, taken + count), slice(self._filled, self._filled + count)
            np.subtract(labels[source], shifts[0], out=self._block[target, 0])
            np.subtract(features[source], shifts[1:], out=self._block[target, 1:])
            if weights is not None:
                self._weights[target], self._is_weighted = weights[source], True
            taken, self._filled = source.stop, target.stop
            if self._filled == size:
                self._sum()

    def outputs(self) -> list[Linear]:
        self._sum()
        history = History(self._layout, {"tame": self._moments}, Census())
        scaling = Scaling.of(history, self._moments, self._options)
        return [linear_of(scaling, LeastSquares.solve(scaling, self._options).plane, self._options)]

    def _sum(self) -> None:
        block = self._block[: self._filled]
        weights = self._weights[: self._filled] if self._is_weighted else None
        self._moments = self._moments.merge(Moments.of(Matrix(block), weights))
        self._weights[:], self._filled, self._is_weighted = 1.0, 0, False

    def _sum_uncentred(self, features: Floats, labels: Floats) -> bool:
        """Twice as fast as checking and centring, as the rows are read once, where they lie.

        Adds nothing if that would lose two digits, or if a value may be bad.
        """
        count, step = len(labels), len(self._block)
        sums, products = np.zeros(1 + features.shape[1]), np.zeros_like(self._moments.comoment)
        for start in range(0, count, step):
            x, y = features[start : start + step], labels[start : start + step]
            products[1:, 1:] += x.T @ x
            products[0] += np.append(y @ y, y @ x)
            sums += np.append(y.sum(), np.ones(len(y)) @ x)
        products[:, 0], mean, squares = products[0], sums / count, products.diagonal()
        if not ((sums * mean < 0.99 * squares) & (squares <= LARGEST_VALUE**2)).all():
            return False
        products -= count * np.outer(mean, mean)
        mean[1:] -= self._layout.shifts[1:]
        self._moments = self._moments.merge(Moments(float(count), mean, products))
        return True


class _Stream:
    def __init__(self, options: ModelOptions, width: int, fitted: Snapshot | None) -> None:
        states = {} if fitted is None else {"fit": PartitionState.from_snapshot(fitted, options)}
        self._learner = Learner(options, states)
        # Only `auto` gains from taking rows block by block.
        self._backlog = 0 if options.forget == "auto" else _ENDLESS_BACKLOG
        self._gathered: list[Rows] = []
        self._times: list[int] = []
        self._count = 0

    def add(self, rows: Rows) -> None:
        features, labels, weights = rows
        check_size(features.data if issparse(features) else features, "X")
        # Copies, because callers reuse their arrays.
        each = np.ones(len(labels)) if weights is None else weights.copy()
        self._gathered.append(Rows(features.copy(), labels.copy(), each))
        self._times.append(time.time_ns() // 1_000_000)
        self._count += len(labels)
        if self._count >= _GATHERED_ROWS:
            self._learn()

    def outputs(self) -> list[Linear]:
        if self._gathered:
            self._learn()
        snapshot = self._learner.snapshot()
        return [] if snapshot is None else outputs_of(snapshot)

    def _learn(self) -> None:
        features, labels, weights = zip(*self._gathered, strict=True)
        stack = vstack if issparse(features[0]) else np.concatenate
        rows = Rows(stack(features), np.concatenate(labels), np.concatenate(weights))
        times = np.repeat(self._times, list(map(len, labels)))
        self._gathered, self._times, self._count = [], [], 0
        self._learner.learn(rows.columns(), timestamps=times, backlog=self._backlog)


def check_size(values: Floats, name: str) -> None:
    """One product clears most arrays of NaN, infinity and huge values together."""
    cells = values.ravel(order="K")
    if not np.vdot(cells, cells) <= LARGEST_VALUE**2 and not (np.abs(cells) <= LARGEST_VALUE).all():
        raise ValueError(f"{name} contains NaN, infinity or a value beyond ±{LARGEST_VALUE:g}")


def _name_of(column: int) -> str:
    """A dense column is called what the same index of a sparse vector is."""
    return Term(VECTOR, "entry", str(column)).name


def _table_of(outputs: Sequence[Linear], width: int) -> Floats:
    table, opening = np.zeros((len(outputs), 1 + width)), f"{VECTOR}["
    for row, output in zip(table, outputs, strict=True):
        row[0] = output.intercept
        for name, coefficient in output.coefficients.items():
            if name.startswith(opening):
                row[1 + int(name[len(opening) : -1])] = coefficient
    return table
