"""Rows that wait to be summed together."""

import numpy as np

from stream_linreg.maths.arrays import Floats
from stream_linreg.maths.matrix import Matrix
from stream_linreg.maths.moments import Moments


class Pile:
    """Merging moments costs the square of the width, which only as many rows can pay for."""

    def __init__(self) -> None:
        self._matrices: list[Matrix] = []
        self._weights: list[Floats] = []
        self._rows = 0

    def add(self, matrix: Matrix, weights: Floats | None, width: int) -> Moments | None:
        """The moments of all waiting rows, once these make them enough."""
        if not self._matrices and len(matrix) >= width:
            return Moments.of(matrix, weights)
        # Copies, since a few rows would keep all of their segment in memory.
        self._matrices.append(Matrix(matrix.dense.copy(order="K"), matrix.sparse))
        if weights is not None:
            self._weights.append(weights.copy())
        self._rows += len(matrix)
        return self.drain() if self._rows >= 2 * width else None

    def drain(self) -> Moments | None:
        if not self._matrices:
            return None
        matrix = Matrix.stacked(self._matrices)
        weights = np.concatenate(self._weights) if self._weights else None
        self._matrices, self._weights, self._rows = [], [], 0
        return Moments.of(matrix, weights)
