"""Rows grouped by a small number, such as their partition's."""

from collections.abc import Iterator

import numpy as np

from stream_linreg.maths.arrays import Ints


def rows_by_group(groups: Ints) -> Iterator[tuple[int, Ints | slice]]:
    """Each group with its rows. Consecutive rows come as a slice, which is cheaper to take."""
    for group in np.flatnonzero(np.bincount(groups)).tolist():
        rows = np.flatnonzero(groups == group)
        is_one_run = rows[-1] - rows[0] == len(rows) - 1
        yield group, slice(rows[0], rows[-1] + 1) if is_one_run else rows
