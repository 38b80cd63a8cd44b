"""A block's co-moments. Columns from `dense` on are mostly 0, and are counted, not multiplied."""

import numpy as np

from stream_linreg.maths.arrays import Floats
from stream_linreg.maths.compiled import compiled


@compiled
def scatter_about_mean(
    rows: Floats, weights: Floats, dense: int, centred: bool, mean: Floats
) -> Floats:
    """The block's mean goes to `mean`, which stays 0 unless `centred`."""
    count, width = rows.shape
    total = 0.0
    for i in range(count):
        total += weights[i]
    for j in range(width):
        mean[j] = 0.0
    for i in range(count if centred else 0):
        for j in range(width):
            mean[j] += weights[i] / total * rows[i, j]
    gaps = np.empty((count, width))
    for i in range(count):
        for j in range(width):
            gaps[i, j] = rows[i, j] - mean[j]
    # Weighted gaps add up to 0, so one factor of each product needs no centring.
    return _products(rows, gaps, dense, weights, weights)


@compiled
def scatter_about_trail(
    rows: Floats, weights: Floats, dense: int, rate: float, trail: Floats
) -> Floats:
    """The co-moment of each row's gap from the few rows before it, whose mean is `trail`.

    A level that wanders cancels out of these gaps, so it cannot pass for a feature's effect.

    Gaps are not sparse. But a row x with the gap g = x - t moves the trail to t' = t + p·g, and
    then `p(2 - p)·ggᵀ = p·(xgᵀ + gxᵀ) + ttᵀ - t't'ᵀ`, in which all trails but two cancel. So a
    row counts in proportion to p(2 - p).
    """
    count, width = rows.shape
    gaps, before, unit = np.empty((count, width)), trail.copy(), 1 / (rate * (2 - rate))
    of_gaps, of_rows = np.empty(count), np.empty(count)
    for i in range(count):
        pull = min(1.0, rate * weights[i])
        of_gaps[i], of_rows[i] = unit * pull * (2 - pull), unit * pull
        for j in range(width):
            gaps[i, j] = rows[i, j] - trail[j]
            trail[j] += pull * gaps[i, j]
    scatter = _products(rows, gaps, dense, of_gaps, of_rows)
    for j in range(dense, width):
        for k in range(dense):
            scatter[j, k] = scatter[k, j]
        for k in range(j, width):
            ends = unit * (before[j] * before[k] - trail[j] * trail[k])
            scatter[j, k] = scatter[k, j] = scatter[j, k] + scatter[k, j] + ends
        # The trail of a level that stays away would fade into denormal numbers, which are slow.
        if abs(trail[j]) < 1e-100:
            trail[j] = 0.0
    return scatter


@compiled
def _products(rows: Floats, gaps: Floats, dense: int, of_gaps: Floats, of_rows: Floats) -> Floats:
    """The weighted sums of gap times gap for each dense column, and value times gap for others."""
    count, width = rows.shape
    weighted, products = np.empty((count, dense)), np.empty((width, width))
    for i in range(count):
        for j in range(dense):
            weighted[i, j] = of_gaps[i] * gaps[i, j]
    np.dot(weighted.T, gaps, products[:dense])
    for j in range(dense, width):
        for k in range(width):
            products[j, k] = 0.0
        for i in range(count):
            if rows[i, j] != 0:
                amount = of_rows[i] * rows[i, j]
                for k in range(width):
                    products[j, k] += amount * gaps[i, k]
    return products
