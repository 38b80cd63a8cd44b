"""Rows kept as a quadratic: their summed loss, expanded to second order about some coefficients.

Tables and blocks are as in `objective`, but nothing here is divided by the total weight.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from stream_linreg.maths.arrays import Floats
from stream_linreg.maths.losses import Loss
from stream_linreg.maths.objective import Block, LocalRows, Objective

_HALVINGS = 60
_PROBES = 3
# Rows in time order move the coefficients much further than their standard errors suggest.
_PROBE_STANDARD_ERRORS = 4.0


@dataclass(frozen=True, slots=True)
class Expansion:
    """`½θᵀ·hessian·θ - pullᵀθ`, where θ counts down one output of the table after another."""

    weight: float
    hessian: Floats
    pull: Floats

    @classmethod
    def empty(cls, size: int) -> "Expansion":
        return cls(0.0, np.zeros((size, size)), np.zeros(size))

    @classmethod
    def of(cls, block: Block, loss: Loss, table: Floats) -> "Expansion":
        weight = len(block.targets) if block.weights is None else float(block.weights.sum())
        if weight <= 0:
            return cls.empty(table.size)
        free, theta = np.ones(table.shape, np.bool_), flat(table)
        objective = Objective(LocalRows([block]), loss, free, np.ones(len(table)), 1.0, 0.0, 0.0)
        point = objective.at(theta, curved=True)
        assert point.hessian is not None
        hessian = weight * point.hessian
        return cls(weight, hessian, hessian @ theta - weight * point.gradient)

    def merge(self, other: "Expansion") -> "Expansion":
        return Expansion(
            self.weight + other.weight, self.hessian + other.hessian, self.pull + other.pull
        )

    def scaled(self, factor: float) -> "Expansion":
        return Expansion(self.weight * factor, self.hessian * factor, self.pull * factor)


@dataclass(frozen=True, slots=True)
class Refit:
    table: Floats
    root: Floats
    """Times its transpose, the inverse curvature of the cost."""
    lean: Floats
    """The gradient of the penalties, per unit of weight."""
    weight: float
    row_cost: float
    """About what a usual row adds to the cost."""

    def likely_moves(self, random: "np.random.Generator") -> Floats:
        """A few tables by which this one may yet change."""
        draws = random.normal(size=(_PROBES, self.root.shape[1])) @ self.root.T
        draws *= _PROBE_STANDARD_ERRORS * self.row_cost**0.5
        return np.asarray(draws.reshape(_PROBES, self.table.shape[1], -1).mT)


def flat(table: Floats) -> Floats:
    return table.ravel(order="F")


def gradient_of(block: Block, loss: Loss, eta: Floats) -> Floats:
    return flat(block.transposed_times(block.weighted(loss.slope(eta, block.targets))))


def safe_share(
    block: Block, loss: Loss, eta: Floats, move: Floats, rest: Callable[[float], float]
) -> float:
    """The first of 1, ½, ¼, ... of a move of η that lowers the cost, or else 0.

    `rest` is what that share of the move adds to the cost, besides the loss of these rows.
    """
    before, share = loss.value(eta, block.targets), 1.0
    for _ in range(_HALVINGS):
        with np.errstate(all="ignore"):
            change = block.weighted(loss.value(eta + share * move, block.targets) - before).sum()
        if change + rest(share) <= 0:
            return share
        share /= 2
    return 0.0


@np.errstate(over="ignore", invalid="ignore")
def sgd_step(
    block: Block, loss: Loss, eta: Floats, root: Floats, lean: Floats, inertia: float
) -> Floats:
    """A step down a mini-batch's gradient, preconditioned by the curvature of earlier rows.

    That curvature is `inertia · (root·rootᵀ)⁻¹`, and `lean` is the penalty's gradient per unit of
    weight. The step lowers the batch's cost by more than it raises theirs, so it cannot diverge.
    """
    assert block.weights is not None
    penalty = lean * block.weights.sum()
    whitened = (gradient_of(block, loss, eta) + penalty) @ root
    promised = float(whitened @ whitened)
    step = (root @ -whitened).reshape(loss.outputs, -1).T
    move = block.linear(step)
    bend = float(block.weights @ _bend(loss.curvature(eta, block.targets), move))
    if not 0 < promised < np.inf or not np.isfinite(bend):
        return np.zeros(step.shape)
    size = promised / (inertia * promised + bend)
    tilt, strain = size * float(penalty @ flat(step)), size**2 * inertia * promised / 2
    share = safe_share(block, loss, eta, size * move, lambda t: t * tilt + t * t * strain)
    shortened: Floats = share * size * step
    return shortened


def expansion_errors(block: Block, loss: Loss, table: Floats, moves: Floats) -> Floats:
    """For each row, how far its expansion about the table is from its loss after these moves."""
    eta, y = block.linear(table), block.targets
    value, slope, curvature = loss.value(eta, y), loss.slope(eta, y), loss.curvature(eta, y)
    errors = np.zeros(len(y))
    for step in moves:
        move = block.linear(step)
        even = value + _bend(curvature, move) / 2
        odd = slope * move if move.ndim == 1 else np.vecdot(slope, move)
        errors += np.abs(loss.value(eta + move, y) - even - odd)
        errors += np.abs(loss.value(eta - move, y) - even + odd)
    return block.weighted(errors)


def _bend(curvature: Floats, move: Floats) -> Floats:
    """Each row's second derivative along a move of its η."""
    bend: Floats = (
        curvature * move**2 if move.ndim == 1 else np.vecdot(move, np.matvec(curvature, move))
    )
    return bend
