"""The evidence on each correction, and the weights that follow from it."""

import numpy as np

from stream_linreg.maths.arrays import Floats
from stream_linreg.maths.blend.state import EVIDENCE_HALF_LIVES, RECENT, Anchor, Blend
from stream_linreg.maths.compiled import compiled
from stream_linreg.maths.coordinate_descent import bounded_least_squares

_RECENT_EVIDENCE_BOOST = 1.5


@compiled
def add_evidence(
    outputs: Floats,
    labels: Floats,
    weights: Floats,
    squared_error: float,
    trust: float,
    anchor: Anchor,
    blend: Blend,
) -> None:
    """`outputs` are a block's corrections, then the anchor's predictions."""
    count, size = len(labels), len(blend.weights)
    # Without this, one stormy stretch would decide the weights long after it has passed.
    storm = blend.gauges[RECENT] + 0.1 * anchor.variances[0]
    emphasis = storm**-0.7 if storm > 0 else 0.0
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


@compiled
def fit_weights(anchor: Anchor, blend: Blend) -> None:
    """A ridge, stronger while rows are few, keeps luck from earning weight."""
    size = len(blend.weights)
    noise = blend.noise[0] + _RECENT_EVIDENCE_BOOST * blend.noise[1]
    ridge = noise * 0.01 * np.sqrt(min(1.0, max(0.4, 2000 / (anchor.rows + 1))))
    gram = np.empty((size, size + 1))
    for k in range(size):
        for m in range(size + 1):
            gram[k, m] = blend.evidence[0, k, m] + _RECENT_EVIDENCE_BOOST * blend.evidence[1, k, m]
        gram[k, k] += ridge
    bounded_least_squares(gram, anchor.largest_weights, 1e-5 * noise, blend.weights)
