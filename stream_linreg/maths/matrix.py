"""A matrix whose first columns are dense and whose last ones are sparse."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from stream_linreg.maths.arrays import Floats, Ints

if TYPE_CHECKING:
    from scipy.sparse import csr_array


@dataclass(frozen=True)
class Matrix:
    dense: Floats
    sparse: "csr_array | None" = None

    @classmethod
    def stacked(cls, parts: Sequence["Matrix"]) -> "Matrix":
        dense = np.concatenate([part.dense for part in parts])
        if parts[0].sparse is None:
            return cls(dense)
        from scipy.sparse import vstack

        return cls(dense, vstack([part.sparse for part in parts], format="csr"))

    def __len__(self) -> int:
        return len(self.dense)

    @cached_property
    def bounds(self) -> tuple[Floats, Floats]:
        """The least and the greatest value of each dense column."""
        return self.dense.min(axis=0), self.dense.max(axis=0)

    def take(self, rows: Ints | slice) -> "Matrix":
        # Slicing a sparse array copies it, even when the slice is all of it.
        if isinstance(rows, slice) and rows.indices(len(self)) == (0, len(self), 1):
            return self
        return Matrix(self.dense[rows], None if self.sparse is None else self.sparse[rows])

    def times(self, factor: Floats) -> Floats:
        """The product with a vector or a matrix."""
        split = self.dense.shape[1]
        product = self.dense @ factor[:split]
        if self.sparse is not None:
            product += self.sparse @ factor[split:]
        return product

    def summed(self, factors: Floats) -> Floats:
        """A weighted sum of the rows for each row of `factors`."""
        if self.sparse is None:
            return factors @ self.dense
        return np.hstack((factors @ self.dense, factors @ self.sparse))

    def densified(self) -> Floats:
        """A row-major copy, for loops that take a few rows at a time."""
        if self.sparse is None:
            return np.array(self.dense, order="C")
        return np.ascontiguousarray(np.hstack((self.dense, self.sparse.toarray())))
