"""The cost `Σw·loss / Σw + l1·‖θ‖₁ + l2·‖θ‖₂²` and its derivatives, summed over blocks of rows.

Coefficients form a table with a row per column of the blocks and a column per output of the loss.
Column 0 of a block is all ones, so row 0 holds the intercepts. θ is the table's free cells.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import combinations_with_replacement
from typing import NamedTuple, Protocol, Self, TypeVar

import numpy as np

from stream_linreg.maths.arrays import Flags, Floats, Ints
from stream_linreg.maths.losses import Loss
from stream_linreg.maths.matrix import Matrix


class Block(NamedTuple):
    matrix: Matrix
    targets: Floats
    weights: Floats | None

    def take(self, rows: Ints | slice) -> "Block":
        weights = None if self.weights is None else self.weights[rows]
        return Block(self.matrix.take(rows), self.targets[rows], weights)

    def linear(self, table: Floats) -> Floats:
        """η, in the shape that losses take."""
        return self.matrix.times(table[:, 0] if table.shape[1] == 1 else table)

    def weighted(self, values: Floats) -> Floats:
        return values if self.weights is None else (values.T * self.weights).T

    def transposed_times(self, values: Floats) -> Floats:
        dense, sparse = self.matrix.dense, self.matrix.sparse
        product = dense.T @ values
        return product if sparse is None else np.concatenate((product, sparse.T @ values))

    def squares(self) -> Floats:
        dense, sparse = self.matrix.dense, self.matrix.sparse
        squares: Floats = np.vecdot(self.weighted(dense).T, dense.T)
        if sparse is None:
            return squares
        return np.append(squares, sparse.power(2).T @ self.weighted(np.ones(len(dense))))

    def gram(self, factors: Floats) -> Floats:
        """`Xᵀ·diag(factors)·X`."""
        dense, sparse = self.matrix.dense, self.matrix.sparse
        scaled = dense * factors[:, None]
        if sparse is None:
            return scaled.T @ dense
        cross = sparse.T @ scaled
        counts = (sparse.T @ sparse.multiply(factors[:, None]).tocsr()).toarray()
        return np.block([[scaled.T @ dense, cross.T], [cross, counts]])


class Mergeable(Protocol):
    def merge(self, other: Self) -> Self: ...


Result = TypeVar("Result", bound=Mergeable)


class Rows(Protocol):
    """Blocks, wherever they are kept."""

    def total(self, measure: Callable[[Block], Result]) -> Result:
        """One pass: the merge of every block's measure."""


@dataclass(frozen=True)
class LocalRows:
    blocks: Iterable[Block]

    def total(self, measure: Callable[[Block], Result]) -> Result:
        return merged(map(measure, self.blocks))


def merged(parts: Iterable[Result]) -> Result:
    return reduce(lambda left, right: left.merge(right), parts)


@dataclass(frozen=True, slots=True)
class Sums:
    weight: float
    loss: float
    squared_slopes: float
    gradient: Floats
    hessian: Floats | None

    def merge(self, other: "Sums") -> "Sums":
        hessians = self.hessian, other.hessian
        return Sums(
            self.weight + other.weight,
            self.loss + other.loss,
            self.squared_slopes + other.squared_slopes,
            self.gradient + other.gradient,
            None if hessians[0] is None or hessians[1] is None else hessians[0] + hessians[1],
        )


@dataclass(frozen=True, slots=True)
class _Summing:
    """What a pass does to each block. It travels to the workers of a cluster."""

    loss: Loss
    table: Floats
    curved: bool

    def __call__(self, block: Block) -> Sums:
        eta, y = block.linear(self.table), block.targets
        # A trial step may overflow. Its cost is then not finite, and it is not taken.
        with np.errstate(all="ignore"):
            slopes = self.loss.slope(eta, y)
            weighted = block.weighted(slopes)
            return Sums(
                len(y) if block.weights is None else float(block.weights.sum()),
                float(block.weighted(self.loss.value(eta, y)).sum()),
                float(np.vdot(weighted, slopes)),
                block.transposed_times(weighted).ravel(order="F"),
                self._hessian(block, eta) if self.curved else None,
            )

    def _hessian(self, block: Block, eta: Floats) -> Floats:
        curvature = block.weighted(self.loss.curvature(eta, block.targets))
        width, outputs = self.table.shape
        if outputs == 1:
            return block.gram(curvature)
        hessian = np.empty((outputs, width, outputs, width))
        for i, j in combinations_with_replacement(range(outputs), 2):
            hessian[i, :, j] = hessian[j, :, i] = block.gram(curvature[:, i, j])
        return hessian.reshape(outputs * width, -1)


class Point(NamedTuple):
    theta: Floats
    cost: float
    gradient: Floats
    """Without the l1 penalty."""
    steepest: Floats
    """With it: the shortest subgradient, which is 0 at the minimum."""
    steepness: float
    """The root mean square of the rows' slopes, against which a gradient is small or large."""
    hessian: Floats | None


@dataclass(frozen=True)
class Objective:
    rows: Rows
    loss: Loss
    free: Flags
    """Which cells of the table are fitted. The others are 0."""
    sizes: Floats
    """The root mean square of each column."""
    unit: float
    """A typical spread of η."""
    l1: float
    l2: float

    @cached_property
    def cells(self) -> Ints:
        """Where each item of θ is in the table, counting down one output after another."""
        return np.flatnonzero(self.free.T)

    @cached_property
    def columns(self) -> Ints:
        """The column that each item of θ multiplies."""
        return self.cells % len(self.free)

    @cached_property
    def l1_weights(self) -> Floats:
        return np.where(self.columns > 0, self.l1, 0.0)

    @cached_property
    def ridge(self) -> Floats:
        """The curvature of the l2 penalty."""
        return np.where(self.columns > 0, 2 * self.l2, 0.0)

    def table(self, theta: Floats) -> Floats:
        table = np.zeros(self.free.size)
        table[self.cells] = theta
        return table.reshape(self.free.shape, order="F")

    def at(self, theta: Floats, *, curved: bool = False) -> Point:
        sums = self.rows.total(_Summing(self.loss, self.table(theta), curved))
        l1, hessian = self.l1_weights, sums.hessian
        with np.errstate(all="ignore"):
            penalty = l1 @ np.abs(theta) + self.ridge @ theta**2 / 2
            gradient = sums.gradient[self.cells] / sums.weight + self.ridge * theta
            steepest = np.where(theta == 0, shrunk(gradient, l1), gradient + l1 * np.sign(theta))
            if hessian is not None:
                hessian = hessian[np.ix_(self.cells, self.cells)] / sums.weight
                hessian += np.diag(self.ridge)
        cost = float(sums.loss / sums.weight + penalty)
        steepness = (sums.squared_slopes / sums.weight) ** 0.5
        return Point(theta, cost, gradient, steepest, steepness, hessian)

    def stiffness(self, point: Point) -> Floats:
        """A guess at the Hessian's diagonal, which makes steps independent of the data's units."""
        curvature = (point.steepness or self.unit) / self.unit
        stiffness: Floats = curvature * self.sizes[self.columns] ** 2 + self.ridge
        return stiffness


def shrunk(values: Floats, amounts: Floats) -> Floats:
    """Soft thresholding: each value moved toward 0 by its amount, stopping there."""
    return values - np.clip(values, -amounts, amounts)
