"""The corrections: how each learns from a block, and the plane that it then proposes."""

import numpy as np

from stream_linreg.maths.arrays import Floats
from stream_linreg.maths.blend.fading import absorb, refit
from stream_linreg.maths.blend.gauges import ROWS_PER_UPDATE, kept_share
from stream_linreg.maths.blend.scatter import scatter_about_mean, scatter_about_trail
from stream_linreg.maths.blend.state import (
    FIT,
    FIT_MISS,
    FIT_SQUARED,
    GAIN,
    LABEL,
    LATEST_ERROR,
    LATEST_LABEL,
    LATEST_MISS,
    LEVEL,
    LOCAL,
    LONG,
    MEDIUM,
    MEMORIES,
    MEMORY_HALF_LIVES,
    MISS,
    RECENT,
    SGD,
    SHORT,
    SLOW_LABEL,
    TREND,
    Anchor,
    Blend,
)
from stream_linreg.maths.compiled import compiled
from stream_linreg.maths.sgd import MINI_BATCH, sgd_step

# Per memory: how many rows' worth of trust it puts in its prior, when errors are as large as the
# label's spread. Smaller errors make rows more telling, and the prior counts for less.
_PRIOR_ROWS = (192.0, 48.0, 24.0, 8.0)
# How strongly a surprise makes it forget.
_STARTLE = (0.0, 0.5, 1.0, 0.0)
# If its own rows fit this many times worse than today's, some are from before a change.
_TOLERATED_MISFIT = (400.0, 20.0, 6.0, 400.0)

_SGD_HALF_LIFE = 256.0
_LOCAL_RATE, _GAIN_RATE = 1 - 0.5 ** (1 / 8), 1 - 0.5 ** (1 / 96)
_LABEL_RATE, _SLOW_LABEL_RATE = 1 - 0.5 ** (1 / 6), 1 - 0.5 ** (1 / 32)


@compiled
def propose(anchor: Anchor, blend: Blend) -> Floats:
    """One plane per correction, then the anchor's own."""
    planes, trails = blend.planes, blend.trails
    width = planes.shape[1]
    found = np.zeros((len(blend.weights) + 1, width))
    spread = trails[FIT_SQUARED] - trails[FIT] ** 2 + 0.01 * anchor.variances[0]
    gain = (trails[FIT_MISS] - trails[FIT] * trails[MISS]) / spread if spread > 0 else 0.0
    for j in range(width):
        for k in range(MEMORIES):
            found[k, j] = planes[k, j] - anchor.plane[j]
        found[SGD, j] = planes[SGD, j]
        found[GAIN, j] = gain * planes[LONG, j]
        found[LATEST_LABEL, j] = -anchor.plane[j]
        found[-1, j] = anchor.plane[j]
    if anchor.centred:
        found[GAIN, 0] -= gain * (blend.means[LONG, 0] + trails[FIT])
        found[LEVEL, 0] = trails[MISS]
        found[LATEST_ERROR, 0] = trails[LATEST_MISS]
        found[LATEST_LABEL, 0] += trails[LABEL]
        found[TREND, 0] = trails[LABEL] - trails[SLOW_LABEL]
    return found


@compiled
def remember(
    rows: Floats, weights: Floats, total: float, trust: float, anchor: Anchor, blend: Blend
) -> None:
    count, width = rows.shape
    mean = np.empty(width)
    scatter = scatter_about_mean(rows, weights, anchor.dense, anchor.centred, mean)
    for k in range(MEMORIES):
        tolerated = _TOLERATED_MISFIT[k] * blend.gauges[RECENT]
        fade = 0.5 ** (count / MEMORY_HALF_LIVES[k]) * trust ** _STARTLE[k]
        fade *= kept_share(tolerated, blend.misfits[k], min(1.0, count / ROWS_PER_UPDATE))
        if k == LOCAL and anchor.centred:
            mean = blend.means[k]
            scatter = scatter_about_trail(rows, weights, anchor.dense, _LOCAL_RATE, mean)
        blend.memory_weights[k] = absorb(
            blend.memory_weights[k], blend.means[k], blend.comoments[k], fade, total, mean, scatter
        )


@compiled
def refit_memories(anchor: Anchor, blend: Blend) -> None:
    """Each memory leans on a longer one, and the longest on what all history makes evident."""
    variances, width = anchor.variances, len(anchor.variances)
    doubt = 1.0
    if 0 < blend.gauges[RECENT] < variances[0]:
        doubt = np.sqrt(blend.gauges[RECENT] / variances[0])
    prior, ridge, l1, free = np.zeros(width), np.zeros(width), np.zeros(width), np.zeros(width)
    for k in range(MEMORIES):
        weight = blend.memory_weights[k]
        longer = anchor.evident if k == LONG else blend.planes[MEDIUM if k == SHORT else LONG]
        for j in range(1, width):
            leaning = _PRIOR_ROWS[k] * doubt * variances[j]
            ridge[j] = leaning + weight * anchor.l2[j]
            prior[j] = longer[j] * leaning / ridge[j] if leaning > 0 else 0.0
            l1[j], free[j] = weight * anchor.l1[j], variances[j]
        misfit = refit(blend.means[k], blend.comoments[k], prior, ridge, l1, free, blend.planes[k])
        blend.misfits[k] = misfit / weight if weight > 0 else 0.0


@compiled
def follow(features: Floats, labels: Floats, weights: Floats, anchor: Anchor, blend: Blend) -> None:
    """Update what follows single rows: the trails, and SGD on the short memory's errors."""
    count, width = features.shape
    fits = np.dot(features, blend.planes.T)
    trails, short_misses = blend.trails, np.empty(count)
    for i in range(count):
        label, weight = labels[i], weights[i]
        short_misses[i] = label - fits[i, SHORT]
        fit, miss = fits[i, LONG] - blend.means[LONG, 0], label - fits[i, LONG]
        trails[LABEL] += min(1.0, _LABEL_RATE * weight) * (label - trails[LABEL])
        trails[SLOW_LABEL] += min(1.0, _SLOW_LABEL_RATE * weight) * (label - trails[SLOW_LABEL])
        trails[LATEST_MISS] += min(1.0, 0.5 * weight) * (miss - trails[LATEST_MISS])
        rate = min(1.0, _GAIN_RATE * weight)
        trails[FIT] += rate * (fit - trails[FIT])
        trails[MISS] += rate * (miss - trails[MISS])
        trails[FIT_SQUARED] += rate * (fit * fit - trails[FIT_SQUARED])
        trails[FIT_MISS] += rate * (fit * miss - trails[FIT_MISS])

    centre, plane = blend.means[MEDIUM].copy(), blend.planes[SGD]
    centre[0] = 0.0
    for start in range(0, count, MINI_BATCH):
        part = slice(start, min(count, start + MINI_BATCH))
        fade = 0.5 ** ((part.stop - start) / _SGD_HALF_LIFE)
        for j in range(width):
            plane[j] *= fade
        sgd_step(
            features[part], short_misses[part], weights[part], centre, anchor.inverse_scale, plane
        )
