"""Rows grouped by a small number, such as their partition's."""

from collections.abc import Iterator

import numpy as np

from stream_linreg.maths.arrays import Ints


def rows_by_group(groups: Ints) -> Iterator[tuple[int, Ints | slice]]:
    """Each group with its rows. Groups that are each one run come as slices, cheaper to take."""
    if not len(groups):
        return
    starts = [0, *(np.flatnonzero(groups[1:] != groups[:-1]) + 1).tolist()]
    if len(starts) == np.count_nonzero(counts := np.bincount(groups)):
        for start, group in zip(starts, groups[starts].tolist(), strict=True):
            yield group, slice(start, start + counts[group])
    else:
        for group in np.flatnonzero(counts).tolist():
            yield group, np.flatnonzero(groups == group)
