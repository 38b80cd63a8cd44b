"""The served blend: the all-history fit plus the corrections that have lately been right.

Each correction is linear in the row, so the blend is one linear model. Every block is predicted
before it is learned, and the corrections' weights are the non-negative least-squares fit to the
all-history fit's recent errors. On a steady stream no correction helps, and they go to 0.

Rows hold the label in column 0. A plane holds its intercept there.
"""

from typing import NamedTuple

import numpy as np

from stream_linreg.maths.arrays import Floats
from stream_linreg.maths.compiled import compiled
from stream_linreg.maths.coordinate_descent import bounded_least_squares
from stream_linreg.maths.memories import absorb, refit, scatter_about_mean, scatter_about_trail
from stream_linreg.maths.sgd import MINI_BATCH, sgd_step

CORRECTIONS = (
    "long memory",
    "medium memory",
    "short memory",
    "local slopes",
    "sgd",
    "gain",
    "level",
    "latest error",
    "latest label",
    "label trend",
)
LONG, MEDIUM, SHORT, LOCAL, SGD, GAIN, LEVEL, LATEST_ERROR, LATEST_LABEL, TREND = range(10)

# All half-lives are in rows.
MEMORY_HALF_LIVES = (8192.0, 512.0, 200.0, 4096.0)
EVIDENCE_HALF_LIVES = (4000.0, 100.0)
LARGEST_WEIGHT = 1.5

# How many rows' worth of trust each memory puts in its prior, when errors are as large as the
# label's spread. Smaller errors make rows more telling, and the prior counts for less.
_PRIOR_ROWS = (192.0, 48.0, 24.0, 8.0)
_LOCAL_RATE = 1 - 0.5 ** (1 / 8)
_SGD_HALF_LIFE = 256.0
_RECENT_EVIDENCE_BOOST = 1.5
# Errors this many times the calm level mean that the past has stopped applying.
_SURPRISE = 8.0
# A memory whose own rows fit this much worse than today's still holds rows from before a change.
_TOLERATED_MISFITS = (1000.0, 50.0, 16.0, 1000.0)
# A blend that keeps doing this much worse than the short memory alone has misleading evidence.
_TOLERATED_REGRET = 1.15
_LARGEST_FALL = 20.0
_ROWS_PER_UPDATE = 64.0

# Slots of `Blend.trails`, which are running averages, and their half-lives.
LABEL, SLOW_LABEL, _ERROR, _FIT, _MISS, _FIT_SQUARED, _FIT_MISS, _NOW, _RECENT, _CALM = range(10)
_SHORT_NOW, _REGRET = 10, 11
TRAILS = 12
_LABEL_RATE, _SLOW_LABEL_RATE = 1 - 0.5 ** (1 / 6), 1 - 0.5 ** (1 / 32)
_ERROR_RATE, _GAIN_RATE = 0.5, 1 - 0.5 ** (1 / 96)


class Blend(NamedTuple):
    """The state, changed in place."""

    memory_weights: Floats
    means: Floats
    comoments: Floats
    planes: Floats
    """Each memory's fit, then what SGD adds to the short memory's."""
    misfits: Floats
    """Each memory's mean squared error on its own rows."""
    trails: Floats
    evidence: Floats
    """Per half-life: products of the corrections and the all-history fit's error, which is last."""
    noise: Floats
    """Per half-life: the blend's own squared error, on the scale of `evidence`."""
    weights: Floats


class Anchor(NamedTuple):
    """What the blend is told of all history."""

    plane: Floats
    evident: Floats
    """Its slopes, each shrunk to 0 as far as chance could explain it."""
    rows: float
    variances: Floats
    """Of the label, then of each feature. A feature with 0 gets no slope."""
    inverse_scale: Floats
    l1: Floats
    l2: Floats
    largest_weights: Floats
    centred: bool


@compiled
def predict_and_learn(
    rows: Floats, weights: Floats, block: int, anchor: Anchor, blend: Blend, predictions: Floats
) -> None:
    count = len(rows)
    for start in range(0, count, block):
        stop = min(count, start + block)
        features = rows[start:stop].copy()
        labels = np.empty(stop - start)
        total = 0.0
        for i in range(stop - start):
            labels[i], features[i, 0] = features[i, 0], 1.0
            total += weights[start + i]
        # The last column is the anchor's prediction.
        outputs = np.dot(features, corrections(anchor, blend).T)
        squared_error = 0.0
        for i in range(stop - start):
            predicted = outputs[i, -1]
            for k in range(len(blend.weights)):
                predicted += blend.weights[k] * outputs[i, k]
            predictions[start + i] = predicted
            squared_error += weights[start + i] * (labels[i] - predicted) ** 2
        if total == 0:
            continue
        trust = 1.0
        if anchor.rows > 0:
            trust = _follow_error(blend.trails, squared_error / total, _updates(stop - start))
            _weigh(outputs, labels, weights[start:stop], squared_error, anchor, blend)
        _remember(rows[start:stop], weights[start:stop], total, trust, anchor, blend)
        _follow(features, labels, weights[start:stop], anchor, blend)


@compiled
def corrections(anchor: Anchor, blend: Blend) -> Floats:
    """One plane per correction, then the anchor's own."""
    planes, trails = blend.planes, blend.trails
    width = planes.shape[1]
    found = np.zeros((len(blend.weights) + 1, width))
    spread = trails[_FIT_SQUARED] - trails[_FIT] ** 2 + 0.01 * anchor.variances[0]
    gain = (trails[_FIT_MISS] - trails[_FIT] * trails[_MISS]) / spread if spread > 0 else 0.0
    for j in range(width):
        for k in range(SGD):
            found[k, j] = planes[k, j] - anchor.plane[j]
        found[SGD, j] = planes[SGD, j]
        found[GAIN, j] = gain * planes[LONG, j]
        found[LATEST_LABEL, j] = -anchor.plane[j]
        found[-1, j] = anchor.plane[j]
    if anchor.centred:
        found[GAIN, 0] -= gain * (blend.means[LONG, 0] + trails[_FIT])
        found[LEVEL, 0] = trails[_MISS]
        found[LATEST_ERROR, 0] = trails[_ERROR]
        found[LATEST_LABEL, 0] += trails[LABEL]
        found[TREND, 0] = trails[LABEL] - trails[SLOW_LABEL]
    return found


@compiled
def _follow_error(trails: Floats, mean_squared: float, updates: float) -> float:
    """Track the error's size, and return the share of the short memories that still applies."""
    if trails[_CALM] == 0:
        trails[_NOW] = trails[_RECENT] = trails[_CALM] = mean_squared
    trails[_NOW] += updates * (mean_squared - trails[_NOW])
    trails[_RECENT] += 0.3 * updates * (mean_squared - trails[_RECENT])
    trails[_RECENT] = min(trails[_RECENT], _LARGEST_FALL * trails[_NOW])
    trails[_CALM] = min(trails[_RECENT], trails[_CALM] * 3**updates)
    return _trust(_SURPRISE * trails[_CALM], trails[_NOW], updates)


@compiled
def _updates(count: int) -> float:
    """What share of a full update this many rows are worth."""
    return min(1.0, count / _ROWS_PER_UPDATE)


@compiled
def _trust(tolerated: float, found: float, updates: float) -> float:
    return float((tolerated / found) ** updates) if found > tolerated > 0 else 1.0


@compiled
def _weigh(
    outputs: Floats,
    labels: Floats,
    weights: Floats,
    squared_error: float,
    anchor: Anchor,
    blend: Blend,
) -> None:
    """Add a block's errors to the evidence, and fit the weights to it."""
    count, size, trails = len(labels), len(blend.weights), blend.trails
    total, short_error = 0.0, 0.0
    for i in range(count):
        total += weights[i]
        short_error += weights[i] * (labels[i] - outputs[i, size] - outputs[i, SHORT]) ** 2
    mean_squared, updates = squared_error / total, _updates(count)
    trails[_SHORT_NOW] += updates * (short_error / total - trails[_SHORT_NOW])
    regret = np.log((trails[_NOW] + 1e-300) / (trails[_SHORT_NOW] + 1e-300))
    trails[_REGRET] += 0.25 * updates * (max(regret, -0.5) - trails[_REGRET])
    trust = _trust(_TOLERATED_REGRET, np.exp(trails[_REGRET]), 4 * updates)
    # Without this, one stormy stretch would decide the weights long after it has passed.
    scale = blend.trails[_RECENT] + 0.002 * anchor.variances[0]
    if not scale > 0:
        return
    # What nothing could have foreseen says little about which correction is right.
    emphasis = scale**-0.7 * _trust(_SURPRISE * blend.trails[_CALM], mean_squared, 1.0)
    columns = np.empty((count, size + 1))
    for i in range(count):
        root = np.sqrt(emphasis * weights[i])
        for k in range(size):
            columns[i, k] = root * outputs[i, k]
        columns[i, size] = root * (labels[i] - outputs[i, size])
    products = np.dot(columns.T, columns)
    for span in range(len(blend.noise)):
        fade = trust * 0.5 ** (count / EVIDENCE_HALF_LIVES[span])
        blend.noise[span] = fade * blend.noise[span] + emphasis * squared_error
        for k in range(size + 1):
            for m in range(size + 1):
                blend.evidence[span, k, m] = fade * blend.evidence[span, k, m] + products[k, m]
    fit_weights(anchor, blend)


@compiled
def fit_weights(anchor: Anchor, blend: Blend) -> None:
    """Fit the weights to the evidence. A ridge keeps luck from earning any."""
    size = len(blend.weights)
    noise = blend.noise[0] + _RECENT_EVIDENCE_BOOST * blend.noise[1]
    gram = np.empty((size, size + 1))
    for k in range(size):
        for m in range(size + 1):
            gram[k, m] = blend.evidence[0, k, m] + _RECENT_EVIDENCE_BOOST * blend.evidence[1, k, m]
        gram[k, k] += noise * 0.01 * min(1.0, max(0.4, 2000 / (anchor.rows + 1))) ** 0.5
    bounded_least_squares(gram, anchor.largest_weights, 1e-5 * noise, blend.weights)


@compiled
def _remember(
    rows: Floats, weights: Floats, total: float, trust: float, anchor: Anchor, blend: Blend
) -> None:
    count, width = rows.shape
    mean = np.empty(width)
    scatter = scatter_about_mean(rows, weights, anchor.centred, mean)
    for k in range(SGD):
        fade = 0.5 ** (count / MEMORY_HALF_LIVES[k]) * (trust if k in (MEDIUM, SHORT) else 1.0)
        tolerated = _TOLERATED_MISFITS[k] * blend.trails[_RECENT]
        fade *= _trust(tolerated, blend.misfits[k], _updates(count))
        if k == LOCAL:
            scatter = scatter_about_trail(
                rows, weights, _LOCAL_RATE * anchor.centred, blend.means[k]
            )
            mean = blend.means[k]
        blend.memory_weights[k] = absorb(
            blend.memory_weights[k], blend.means[k], blend.comoments[k], fade, total, mean, scatter
        )
    refit_memories(anchor, blend)


@compiled
def refit_memories(anchor: Anchor, blend: Blend) -> None:
    variances, width = anchor.variances, len(anchor.variances)
    doubt = 1.0
    if 0 < blend.trails[_RECENT] < variances[0]:
        doubt = np.sqrt(blend.trails[_RECENT] / variances[0])
    prior, ridge, l1, free = np.zeros(width), np.zeros(width), np.zeros(width), np.zeros(width)
    for k in range(SGD):
        weight = blend.memory_weights[k]
        for j in range(1, width):
            leaning = _PRIOR_ROWS[k] * doubt * variances[j]
            ridge[j], l1[j], free[j] = (
                leaning + weight * anchor.l2[j],
                weight * anchor.l1[j],
                variances[j],
            )
            longer = (
                anchor.evident[j] if k == LONG else blend.planes[MEDIUM if k == SHORT else LONG, j]
            )
            prior[j] = longer * leaning / ridge[j] if leaning > 0 else 0.0
        misfit = refit(blend.means[k], blend.comoments[k], prior, ridge, l1, free, blend.planes[k])
        blend.misfits[k] = misfit / weight if weight > 0 else 0.0


@compiled
def _follow(
    features: Floats, labels: Floats, weights: Floats, anchor: Anchor, blend: Blend
) -> None:
    """Update what follows single rows: SGD on the short memory's errors, and the trails."""
    count, width = features.shape
    fits = np.dot(features, blend.planes.T)
    trails, misses = blend.trails, np.empty(count)
    for i in range(count):
        misses[i] = labels[i] - fits[i, SHORT]
        fit, miss = fits[i, LONG] - blend.means[LONG, 0], labels[i] - fits[i, LONG]
        trails[LABEL] += min(1.0, _LABEL_RATE * weights[i]) * (labels[i] - trails[LABEL])
        trails[SLOW_LABEL] += min(1.0, _SLOW_LABEL_RATE * weights[i]) * (
            labels[i] - trails[SLOW_LABEL]
        )
        trails[_ERROR] += min(1.0, _ERROR_RATE * weights[i]) * (miss - trails[_ERROR])
        rate = min(1.0, _GAIN_RATE * weights[i])
        trails[_FIT] += rate * (fit - trails[_FIT])
        trails[_MISS] += rate * (miss - trails[_MISS])
        trails[_FIT_SQUARED] += rate * (fit * fit - trails[_FIT_SQUARED])
        trails[_FIT_MISS] += rate * (fit * miss - trails[_FIT_MISS])

    centre = blend.means[MEDIUM].copy()
    centre[0] = 0.0
    for start in range(0, count, MINI_BATCH):
        stop = min(count, start + MINI_BATCH)
        fade = 0.5 ** ((stop - start) / _SGD_HALF_LIFE)
        for j in range(width):
            blend.planes[SGD, j] *= fade
        sgd_step(
            features[start:stop],
            misses[start:stop],
            weights[start:stop],
            centre,
            anchor.inverse_scale,
            blend.planes[SGD],
        )
