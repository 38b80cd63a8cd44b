"""Reading all partitions of some topics in one member of a group, merged by record time."""

import time
from collections.abc import Mapping, Sequence

from stream_linreg.transport.interface import Fetch, Partition
from stream_linreg.transport.kafka_source import KafkaSource
from stream_linreg.transport.settings import KafkaSettings
from stream_linreg.transport.time_order import TimeOrder

_FRESH_MS = 1000
"""A partition that was at its end this recently is taken to be there still, so live rows flow."""


class MergingSource(KafkaSource):
    """The member that is assigned the first partition reads them all. The others stand by."""

    def __init__(self, settings: KafkaSettings, topics: Sequence[str], group: str) -> None:
        super().__init__(settings, topics, group)
        self._order = TimeOrder({})

    def poll(self, timeout: float) -> Fetch:
        self._fetcher.paused = self._order.ahead
        # The partitions that are awaited may have nothing to bring but the news of that.
        fetch = super().poll(min(timeout, 0.02) if self._fetcher.paused else timeout)
        if self._owned is None or not self._is_announced:
            self._order = TimeOrder({})
            return fetch
        self._order.add(fetch, time.time_ns() // 1_000_000)
        for partition, when in self._fetcher.at_their_ends().items():
            self._order.has_read(partition, when + _FRESH_MS)
        return self._order.release()

    def seek(self, offsets: Mapping[Partition, int]) -> None:
        """All owned partitions at once."""
        super().seek(offsets)
        self._order = TimeOrder(offsets)

    def lag(self) -> int | None:
        unread = super().lag()
        return None if unread is None else unread + self._order.held

    def _share(self, assigned: frozenset[Partition]) -> frozenset[Partition]:
        everything = self.partitions()
        return assigned.union(everything) if everything[0] in assigned else frozenset()
