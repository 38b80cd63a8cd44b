"""Weighted rows on their way through the blend's compiled loop."""

from typing import NamedTuple

import numpy as np

from stream_linreg.maths.arrays import Floats
from stream_linreg.maths.blend.loop import predict_and_learn
from stream_linreg.maths.blend.state import Anchor, Blend
from stream_linreg.maths.matrix import Matrix

_CELLS_AT_ONCE = 1 << 17


class Stretch(NamedTuple):
    matrix: Matrix
    weights: Floats

    def take(self, rows: slice) -> "Stretch":
        return Stretch(self.matrix.take(rows), self.weights[rows])

    def through(self, anchor: Anchor, blend: Blend, block: int) -> Floats:
        """Predict each block, then learn it."""
        predictions = np.empty(len(self.weights))
        size = block * max(1, _CELLS_AT_ONCE // (block * len(anchor.plane)))
        for start in range(0, len(predictions), size):
            part = slice(start, start + size)
            matrix, weights = self.take(part)
            predict_and_learn(matrix.densified(), weights, block, anchor, blend, predictions[part])
        return predictions
