"""Predict a block, weigh the corrections by it, learn it."""

import numpy as np

from stream_linreg.maths.arrays import Floats
from stream_linreg.maths.blend.corrections import follow, propose, refit_memories, remember
from stream_linreg.maths.blend.gauges import ROWS_PER_UPDATE, trust_in_evidence, trust_in_memories
from stream_linreg.maths.blend.state import LATEST_LABEL, SHORT, Anchor, Blend
from stream_linreg.maths.blend.weighing import add_evidence, fit_weights
from stream_linreg.maths.compiled import compiled


@compiled
def predict_and_learn(
    rows: Floats, weights: Floats, block: int, anchor: Anchor, blend: Blend, predictions: Floats
) -> None:
    for start in range(0, len(rows), block):
        count = min(block, len(rows) - start)
        these, their_weights = rows[start : start + count], weights[start : start + count]
        features, labels = these.copy(), np.empty(count)
        for i in range(count):
            labels[i], features[i, 0] = features[i, 0], 1.0
        outputs = np.dot(features, propose(anchor, blend).T)

        total = error = short_error = flat_error = 0.0
        for i in range(count):
            predicted = outputs[i, -1]
            for k in range(len(blend.weights)):
                predicted += blend.weights[k] * outputs[i, k]
            predictions[start + i] = predicted
            total += their_weights[i]
            error += their_weights[i] * (labels[i] - predicted) ** 2
            miss = labels[i] - outputs[i, -1]
            short_error += their_weights[i] * (miss - outputs[i, SHORT]) ** 2
            flat_error += their_weights[i] * (miss - outputs[i, LATEST_LABEL]) ** 2
        if total == 0:
            continue

        trust = 1.0
        if anchor.rows > 0:
            updates = min(1.0, count / ROWS_PER_UPDATE)
            trust = trust_in_memories(blend.gauges, error / total, updates)
            kept = trust_in_evidence(
                blend.gauges, short_error / total, flat_error / total, blend.misfits[SHORT], updates
            )
            add_evidence(outputs, labels, their_weights, error, kept, anchor, blend)
            fit_weights(anchor, blend)
        remember(these, their_weights, total, trust, anchor, blend)
        refit_memories(anchor, blend)
        follow(features, labels, their_weights, anchor, blend)
