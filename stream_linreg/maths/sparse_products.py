"""The co-moments that involve sparse columns, counted entry by entry."""

from stream_linreg.maths.arrays import Floats, Ints
from stream_linreg.maths.compiled import compiled


@compiled
def add_sparse_products(
    dense: Floats,
    starts: Ints,
    columns: Ints,
    values: Floats,
    weights: Floats,
    sums: Floats,
    products: Floats,
) -> None:
    """Add each sparse column's weighted sum, and its products with all columns, the dense first."""
    split = dense.shape[1]
    for row in range(len(weights)):
        for entry in range(starts[row], starts[row + 1]):
            amount, into = weights[row] * values[entry], split + columns[entry]
            sums[columns[entry]] += amount
            for j in range(split):
                products[into, j] += amount * dense[row, j]
            for other in range(starts[row], starts[row + 1]):
                products[into, split + columns[other]] += amount * values[other]
