"""Minimise `½βᵀAβ - bᵀβ + Σ l1ⱼ|βⱼ|`, the form that every least-squares objective takes."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack, solve_triangular

from stream_linreg.maths.arrays import Floats, Ints

# A column with less than this share of its variance left unexplained by the others is their
# combination: what remains is the rounding error of the moments.
_DEPENDENT = 1e-12
_MAX_UPDATES = 4
_LASSO_ROUNDS = 200
_LASSO_SWEEPS = 25
_DROPS_PER_ROUND = 50
_SLIDE = 1e-10


@dataclass(frozen=True, slots=True)
class Curvature:
    """A pivoted Cholesky factor of A scaled to a unit diagonal, which may be singular."""

    scale: Floats
    independent: Ints
    dependent: Ints
    triangle: Floats
    null_space: Floats
    """Orthonormal columns."""

    @classmethod
    def of(cls, hessian: Floats) -> "Curvature":
        scale = np.sqrt(np.diagonal(hessian))
        unit = hessian / scale / scale[:, None]
        factor, pivots, rank, _ = lapack.dpstrf(unit.T, tol=_DEPENDENT, overwrite_a=True)
        independent, dependent = pivots[:rank] - 1, pivots[rank:] - 1
        triangle = np.asfortranarray(factor[:rank, :rank])
        null_space = np.zeros((len(scale), len(dependent)))
        if len(dependent):
            null_space[independent] = solve_triangular(triangle, factor[:rank, rank:])
            null_space[dependent] = -np.eye(len(dependent))
            null_space = np.linalg.qr(null_space).Q
        return cls(scale, independent, dependent, triangle, null_space)

    @property
    def condition_number(self) -> float:
        """A lower bound, over the independent columns."""
        return float(self.triangle[-1, -1] ** -2)

    def step(self, gradient: Floats) -> Floats:
        """The shortest x with `Ax = gradient`, so that twin columns share their effect."""
        scaled = (gradient / self.scale)[self.independent]
        return self._spread(lapack.dpotrs(self.triangle, scaled[:, None])[0])[:, 0]

    def inverse_form(self, gradients: Floats) -> Floats:
        """`gᵀA⁺g` for each column g."""
        scaled = (gradients / self.scale[:, None])[self.independent]
        root = lapack.dtrtrs(self.triangle, scaled, trans=1)[0]
        return np.asarray(np.square(root).sum(axis=0))

    def inverse_root(self) -> Floats:
        """F with `FFᵀ = A⁺`, from which standard errors come."""
        return self._spread(np.triu(lapack.dtrtri(self.triangle)[0]))

    def _spread(self, on_independent: Floats) -> Floats:
        full = np.zeros((len(self.scale), on_independent.shape[1]))
        full[self.independent] = on_independent
        full -= self.null_space @ (self.null_space.T @ full)
        return full / self.scale[:, None]


def descend(hessian: Floats, pull: Floats, curvature: Curvature) -> Floats:
    """Batch-gradient updates, preconditioned by the curvature, until they stop shrinking."""
    coefficients, previous = np.zeros(len(pull)), np.inf
    for _ in range(_MAX_UPDATES):
        step = curvature.step(pull - hessian @ coefficients)
        size = np.abs(step * curvature.scale).max()
        if size >= previous / 2:
            break
        coefficients, previous = coefficients + step, size
    return coefficients


def descend_with_l1(hessian: Floats, pull: Floats, l1: Floats) -> tuple[Floats, bool]:
    """The minimum, and whether it was reached.

    Coordinate descent finds which coefficients are not zero, and their signs. Given those the
    objective is smooth, so one solve finishes what would take it thousands of sweeps.
    """
    from stream_linreg.maths.coordinate_descent import sweep

    scale = np.sqrt(np.diagonal(hessian))
    tolerance = 1e-10 * np.abs(pull / scale).max()
    coefficients, no_ridge, unit = np.zeros(len(pull)), np.zeros(len(pull)), np.ones(len(pull))
    hessian = np.ascontiguousarray(hessian)
    for _ in range(_LASSO_ROUNDS):
        descent = pull - hessian @ coefficients
        excess = np.where(
            coefficients == 0, np.abs(descent) - l1, np.abs(descent - l1 * np.sign(coefficients))
        )
        if (excess / scale).max() <= tolerance:
            return coefficients, True
        sweep(hessian, descent, coefficients, no_ridge, no_ridge, l1, unit, _LASSO_SWEEPS)
        _step_on_support(hessian, pull, l1, coefficients)
    return coefficients, False


def _step_on_support(hessian: Floats, pull: Floats, l1: Floats, coefficients: Floats) -> None:
    """Move to the minimum for the present signs, dropping each coefficient that reaches 0."""
    for _ in range(_DROPS_PER_ROUND):
        support = np.flatnonzero(coefficients)
        if len(support) == 0:
            return
        current, block = coefficients[support], hessian[np.ix_(support, support)]
        descent = pull[support] - l1[support] * np.sign(current) - block @ current
        # Among collinear columns, such as a category's levels, only the penalty has a slope.
        # With a little curvature the step follows that slope until a coefficient reaches 0.
        step = Curvature.of(block + np.diag(_SLIDE * np.diagonal(block))).step(descent)
        overshoot = np.where(l1[support] > 0, -step / current, 0.0)
        first = overshoot.argmax()
        coefficients[support] += step / max(1.0, overshoot[first])
        if overshoot[first] < 1:
            return
        coefficients[support[first]] = 0.0
