"""Mini-batch SGD for squared loss, with a step size taken from each batch's curvature.

A plane holds its intercept in slot 0, where the rows hold 1.
"""

import numpy as np

from stream_linreg.maths.arrays import Floats
from stream_linreg.maths.compiled import compiled

MINI_BATCH = 16


@compiled
def sgd_step(
    rows: Floats,
    targets: Floats,
    weights: Floats,
    centre: Floats,
    inverse_scale: Floats,
    plane: Floats,
) -> float:
    """Step down the batch's summed loss on standardised features, and return the step size.

    The step is the inverse of a bound on the batch's largest curvature: the Frobenius norm of its
    Gram matrix. So no direction overshoots, whatever the data, and the plane cannot diverge.
    """
    count, width = rows.shape
    standard = np.empty((count, width))
    gradient = np.zeros(width)
    for i in range(count):
        root, residual = np.sqrt(weights[i]), -targets[i]
        for j in range(width):
            residual += rows[i, j] * plane[j]
            standard[i, j] = root * (rows[i, j] - centre[j]) * inverse_scale[j]
        for j in range(width):
            gradient[j] += root * residual * standard[i, j]
    gram = np.dot(standard, standard.T)
    squares = 0.0
    for i in range(count):
        for k in range(count):
            squares += gram[i, k] ** 2
    if not 0 < squares < np.inf:
        return 0.0
    step = 1 / np.sqrt(squares)
    for j in range(width):
        change = step * gradient[j] * inverse_scale[j]
        plane[j] -= change
        plane[0] += change * centre[j]
    return float(step)


@compiled
def predict_and_descend(
    rows: Floats,
    weights: Floats,
    block: int,
    averaging: Floats,
    scaling: tuple[Floats, Floats, Floats, Floats],
    planes: Floats,
    predictions: Floats,
) -> None:
    """SGD on its own. `planes` are the iterate and its running average, which predicts.

    Rows hold the label in column 0. `averaging` is how far each row pulls the average, and
    `scaling` is each column's centre, inverse scale, l1 and l2.
    """
    centre, inverse_scale, l1, l2 = scaling
    iterate, average = planes[0], planes[1]
    count, width = rows.shape
    features, labels = rows.copy(), np.empty(count)
    for i in range(count):
        labels[i], features[i, 0] = features[i, 0], 1.0
    for first in range(0, count, block):
        last = min(count, first + block)
        for i in range(first, last):
            predictions[i] = np.dot(features[i], average)
        for start in range(first, last, MINI_BATCH):
            stop = min(last, start + MINI_BATCH)
            step = sgd_step(
                features[start:stop],
                labels[start:stop],
                weights[start:stop],
                centre,
                inverse_scale,
                iterate,
            )
            total, kept = 0.0, 1.0
            for i in range(start, stop):
                total, kept = total + weights[i], kept * (1 - averaging[i])
            for j in range(1, width):
                # The penalty's proximal step, about the centre so that the mean prediction stays.
                reach = step * total * inverse_scale[j] ** 2
                shrunk = max(iterate[j] - reach * l1[j], 0.0) + min(iterate[j] + reach * l1[j], 0.0)
                shrunk /= 1 + reach * l2[j]
                iterate[0] += (iterate[j] - shrunk) * centre[j]
                iterate[j] = shrunk
            for j in range(width):
                average[j] = kept * average[j] + (1 - kept) * iterate[j]
