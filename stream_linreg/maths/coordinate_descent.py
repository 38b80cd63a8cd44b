"""Coordinate descent on a Gram matrix: batch-gradient updates that need no rows."""

import numpy as np

from stream_linreg.maths.arrays import Floats
from stream_linreg.maths.compiled import compiled

_BOUNDED_SWEEPS = 20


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


@compiled
def bounded_least_squares(gram: Floats, upper: Floats, tolerance: float, weights: Floats) -> None:
    """Lower `½wᵀAw - bᵀw` in place within `0 ≤ w ≤ upper`. `gram` is A with b as its last column.

    Columns may be almost the same, and then one weight at a time would crawl. So each also moves
    with the leading weight making room for it.
    """
    size = len(weights)
    descent = np.empty(size)
    for k in range(size):
        weights[k] = min(weights[k], upper[k]) if gram[k, k] > 0 else 0.0
    for k in range(size):
        descent[k] = gram[k, size]
        for m in range(size):
            descent[k] -= gram[k, m] * weights[m]
    for _ in range(_BOUNDED_SWEEPS):
        gained, lead = 0.0, 0
        for k in range(size):
            if weights[k] * gram[k, k] > weights[lead] * gram[lead, lead]:
                lead = k
        for move in range(2 * size):
            k = move // 2
            coupled = move % 2 == 1 and k != lead and gram[lead, lead] > 0
            room = gram[k, lead] / gram[lead, lead] if coupled else 0.0
            curvature = gram[k, k] - room * gram[k, lead]
            if not curvature > 1e-15 * gram[k, k]:
                continue
            step = (descent[k] - room * descent[lead]) / curvature
            step = min(max(step, -weights[k]), upper[k] - weights[k])
            if room != 0:
                ends = weights[lead] / room, (weights[lead] - upper[lead]) / room
                step = min(max(step, min(ends)), max(ends))
            if step != 0:
                weights[k] += step
                weights[lead] = max(0.0, weights[lead] - room * step)
                gained += step * step * curvature
                for m in range(size):
                    descent[m] -= step * (gram[k, m] - room * gram[lead, m])
        if gained <= tolerance:
            break
