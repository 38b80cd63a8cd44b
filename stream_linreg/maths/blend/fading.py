"""Moments that fade, and fits that follow them, updated in place a block at a time."""

import numpy as np

from stream_linreg.maths.arrays import Floats
from stream_linreg.maths.compiled import compiled
from stream_linreg.maths.coordinate_descent import sweep

# Each fit starts from its last one, so a few sweeps a block keep up with the moments.
_SWEEPS = 3


@compiled
def absorb(
    kept: float,
    mean: Floats,
    comoment: Floats,
    fade: float,
    added: float,
    block_mean: Floats,
    scatter: Floats,
) -> float:
    """Fade a memory of weight `kept`, merge a block into it, and return its new weight."""
    width = len(mean)
    kept *= fade
    total = kept + added
    gap = np.empty(width)
    for j in range(width):
        gap[j] = block_mean[j] - mean[j]
        mean[j] += gap[j] * added / total
    for i in range(width):
        between = gap[i] * kept * added / total
        for j in range(width):
            comoment[i, j] = fade * comoment[i, j] + scatter[i, j] + between * gap[j]
    # A column that has gone flat would fade into denormal numbers, which are very slow.
    for i in range(width):
        if 0 < comoment[i, i] < 1e-200:
            for j in range(width):
                comoment[i, j] = comoment[j, i] = 0.0
    return total


@compiled
def refit(
    mean: Floats,
    comoment: Floats,
    prior: Floats,
    ridge: Floats,
    l1: Floats,
    free: Floats,
    plane: Floats,
) -> float:
    """Move `plane` toward the fit shrunk to `prior` by `ridge`, and return its squared error."""
    width = len(mean)
    for j in range(width):
        if free[j] <= 0:
            plane[j] = 0.0
    descent = np.empty(width)
    for i in range(width):
        explained = 0.0
        for j in range(width):
            explained += comoment[i, j] * plane[j]
        descent[i] = comoment[i, 0] - explained
    sweep(comoment, descent, plane, prior, ridge, l1, free, _SWEEPS)
    intercept, squared_error = mean[0], descent[0]
    for j in range(1, width):
        intercept -= plane[j] * mean[j]
        squared_error -= plane[j] * descent[j]
    plane[0] = intercept
    return float(squared_error)
