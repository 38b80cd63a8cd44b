"""Cutting a list of messages into runs of bounded size."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from itertools import accumulate


def runs_within(sizes: Iterable[int], limit: int) -> Iterator[slice]:
    """Consecutive slices whose sizes add up to at most `limit`. A larger item stands alone."""
    before = list(accumulate(sizes, initial=0))
    start = 0
    while start < len(before) - 1:
        stop = max(start + 1, bisect_right(before, before[start] + limit) - 1)
        yield slice(start, stop)
        start = stop
