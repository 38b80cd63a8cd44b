"""Running means and co-moments: all that rows can say about a least-squares fit."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from stream_linreg.maths.arrays import Floats
from stream_linreg.maths.matrix import Matrix

if TYPE_CHECKING:
    from scipy.sparse import csr_array

# Rounding leaves about this share of a total behind when the same amount is taken away again.
_ROUNDING = 1e-12


@dataclass(frozen=True, slots=True)
class Moments:
    """For rows z with weights w: `Σw`, the mean μ, and the co-moment `Σw·(z-μ)(z-μ)ᵀ`."""

    weight: float
    mean: Floats
    comoment: Floats

    @classmethod
    def empty(cls, width: int) -> "Moments":
        return cls(0.0, np.zeros(width), np.zeros((width, width)))

    @classmethod
    def of(cls, matrix: Matrix, weights: Floats | None = None) -> "Moments":
        dense, sparse = matrix.dense, matrix.sparse
        each = np.ones(len(dense)) if weights is None else weights
        total = float(each.sum())
        if total == 0:
            return cls.empty(dense.shape[1] + (0 if sparse is None else sparse.shape[1]))
        mean = each @ dense / total
        centred = dense - mean
        # A product of one array with itself costs half as much, and is exactly symmetric.
        rooted = centred if weights is None else centred * np.sqrt(weights)[:, None]
        comoment = rooted.T @ rooted
        if sparse is None:
            return cls(total, mean, comoment)

        from stream_linreg.maths.sparse_products import add_sparse_products

        split, width = len(mean), len(mean) + sparse.shape[1]
        whole, sums = np.zeros((width, width)), np.zeros(sparse.shape[1])
        cells = sparse.indptr.astype(np.int64), sparse.indices.astype(np.int64), sparse.data
        add_sparse_products(np.ascontiguousarray(centred), *cells, each.copy(), sums, whole)
        whole[:split, :split], whole[:split, split:] = comoment, whole[split:, :split].T
        root = sums / total**0.5
        whole[split:, split:] -= np.outer(root, root)
        return cls(total, np.concatenate((mean, sums / total)), whole)

    @property
    def variance(self) -> Floats:
        """Population variance of each column."""
        return np.diagonal(self.comoment) / (self.weight or 1.0)

    def merge(self, other: "Moments") -> "Moments":
        """The moments of both sets of rows."""
        if other.weight == 0:
            return self
        if self.weight == 0:
            return other
        total = self.weight + other.weight
        gap = other.mean - self.mean
        comoment = np.outer(gap, gap * (self.weight * other.weight / total))
        comoment += self.comoment
        comoment += other.comoment
        # Stepping from the heavier side keeps the digits of its mean.
        if abs(self.weight) >= abs(other.weight):
            return Moments(total, self.mean + gap * (other.weight / total), comoment)
        return Moments(total, other.mean - gap * (self.weight / total), comoment)

    def without(self, part: "Moments", dense: int) -> "Moments":
        """The moments left when rows that were merged in are taken out.

        A column from `dense` on may lose all its values. A fit would scale up what rounding leaves.
        """
        if self.weight - part.weight <= _ROUNDING * self.weight:
            return Moments.empty(len(self.mean))
        left = self.merge(part.scaled(-1.0))
        is_kept = left._squares() > _ROUNDING * self._squares()
        is_kept[:dense] = True
        if is_kept.all():
            return left
        return Moments(left.weight, left.mean * is_kept, left.comoment * np.outer(is_kept, is_kept))

    def scaled(self, factor: float) -> "Moments":
        """The moments with every row's weight multiplied, which is how rows fade."""
        return Moments(self.weight * factor, self.mean, self.comoment * factor)

    def mapped(self, transform: "csr_array", offset: Floats) -> "Moments":
        """The moments of the rows `transform @ z + offset`."""
        comoment = transform @ (transform @ self.comoment).T
        return Moments(self.weight, transform @ self.mean + offset, comoment)

    def _squares(self) -> Floats:
        return np.abs(np.diagonal(self.comoment)) + self.weight * self.mean**2
