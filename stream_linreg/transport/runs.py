"""Cutting a list of messages into runs of bounded size."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike


def runs_within(sizes: ArrayLike, limit: int) -> Iterator[slice]:
    """Consecutive slices whose sizes add up to at most `limit`. A larger item stands alone."""
    before = np.cumulative_sum(np.asarray(sizes), include_initial=True)
    start = 0
    while start < len(before) - 1:
        stop = max(start + 1, int(before.searchsorted(before[start] + limit, "right")) - 1)
        yield slice(start, stop)
        start = stop
