"""Telling a wild value from a lasting shift, by the range of the honest values so far."""

import numpy as np

from stream_linreg.maths.arrays import Flags, Floats
from stream_linreg.maths.compiled import compiled
from stream_linreg.maths.summaries import FAR_RANGES

_FEW_VALUES = 500.0
# Suspicion rises by 1 with each far value and fades with each row, so it reaches this level once
# far values are about one row in a hundred, or 9 rows after a clean jump.
_LASTING = 8.0
SUSPICION_KEPT = 1 - 1 / 1024


def reach_after(values_seen: Floats) -> Floats:
    """How many ranges away a value is far. A range that rests on few values is too narrow."""
    return FAR_RANGES * (1 + _FEW_VALUES / np.maximum(values_seen, 1))


@compiled
def find_wild(
    dense: Floats, low: Floats, high: Floats, suspicion: Floats, reach: Floats, wild: Flags
) -> None:
    """Flag the rows with a far value, and widen `low` and `high` by the others.

    A column whose far values keep coming has shifted, and they are honest from then on. A column
    that has been constant has no range to judge by.
    """
    rows, width = dense.shape
    for i in range(rows):
        outside = 0
        for j in range(width):
            suspicion[j] *= SUSPICION_KEPT
            outside += (dense[i, j] < low[j]) | (dense[i, j] > high[j])
        if outside == 0:
            continue
        for j in range(width):
            margin = reach[j] * (high[j] - low[j])
            if margin > 0 and not low[j] - margin <= dense[i, j] <= high[j] + margin:
                suspicion[j] += 1
                wild[i] |= suspicion[j] < _LASTING
        if not wild[i]:
            for j in range(width):
                if dense[i, j] < low[j] or dense[i, j] > high[j]:
                    low[j], high[j] = min(low[j], dense[i, j]), max(high[j], dense[i, j])
                    suspicion[j] = 0.0


def clip_far(dense: Floats, low: Floats, high: Floats) -> Floats:
    """The values as a served model uses them."""
    margin = np.where(high > low, FAR_RANGES * (high - low), np.inf)
    clipped: Floats = np.clip(dense, np.minimum(low, 0) - margin, np.maximum(high, 0) + margin)
    return clipped
