"""Doing a chore as often as its cost allows."""

import math
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager


class Chore:
    def __init__(self) -> None:
        self._ended = -math.inf
        self._costs: deque[float] = deque(maxlen=3)

    def wait(self, shortest: float, share: float) -> float:
        """Seconds until it is due, if it may take `share` of the time and rests `shortest`."""
        # The least of a few, since one run may have paid for an import or a slow disk.
        cost = min(self._costs, default=0.0)
        return max(0.0, self._ended + max(shortest, cost / share - cost) - time.monotonic())

    def is_due(self, shortest: float, share: float) -> bool:
        return self.wait(shortest, share) == 0

    @contextmanager
    def timed(self) -> Iterator[None]:
        started = time.monotonic()
        yield
        is_first = self._ended == -math.inf
        self._ended = time.monotonic()
        if not is_first:
            self._costs.append(self._ended - started)
