"""Coordinate descent on a Gram matrix: batch-gradient updates that need no rows."""

from stream_linreg.maths.arrays import Floats
from stream_linreg.maths.compiled import compiled


@compiled
def sweep(
    hessian: Floats,
    descent: Floats,
    coefficients: Floats,
    prior: Floats,
    ridge: Floats,
    l1: Floats,
    free: Floats,
    sweeps: int,
) -> None:
    """Lower `½βᵀAβ - bᵀβ + ½Σ ridgeⱼ(βⱼ - priorⱼ)² + Σ l1ⱼ|βⱼ|` in place.

    `descent` is `b - Aβ`, and is kept so. Only coefficients with `free` above 0 move.
    """
    width = len(coefficients)
    for _ in range(sweeps):
        for j in range(width):
            curvature = hessian[j, j] + ridge[j]
            if free[j] <= 0 or curvature <= 0:
                continue
            pull = descent[j] + hessian[j, j] * coefficients[j] + ridge[j] * prior[j]
            best = (max(pull - l1[j], 0.0) + min(pull + l1[j], 0.0)) / curvature
            change = best - coefficients[j]
            if change != 0:
                coefficients[j] = best
                for i in range(width):
                    descent[i] -= change * hessian[j, i]
