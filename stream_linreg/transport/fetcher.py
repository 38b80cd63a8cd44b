"""Fetch requests for the partitions being read, and where each partition stands."""

import logging
import time
from collections import deque
from collections.abc import Mapping
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass
from typing import Any

import numpy as np
from kafka import errors
from kafka.protocol.consumer import FetchRequest, IsolationLevel

from stream_linreg.transport.cluster import Cluster, by_topic
from stream_linreg.transport.explanations import PASSING_ERRORS, raise_for, refusal
from stream_linreg.transport.fetch_builder import FetchBuilder
from stream_linreg.transport.fetched_batches import (
    AbortedTransaction,
    Damage,
    FetchedBatches,
    read_batches,
)
from stream_linreg.transport.interface import POLL_BYTES, Fetch, OffsetGoneError, Partition
from stream_linreg.transport.topics import offsets_at

_log = logging.getLogger(__name__)

# A broker answers a connection's requests in order, so this also delays a seek or a question.
_BROKER_WAIT_MS = 100
_RETRY_SECONDS = 0.1
_SILENCE_SECONDS = 5.0
_LEAST_PARTITION_BYTES = 512 << 10


@dataclass(slots=True, eq=False)
class _Cursor:
    """A seek makes a new one, so an answer to an earlier request can be told and dropped."""

    partition: Partition
    position: int
    end: int | None = None
    leader_epoch: int = -1
    is_busy: bool = False
    """A request is out, or its answer has not all been handed on."""
    asked_at: float | None = None
    """Since when the partition has owed an answer."""
    doubted: int | None = None
    """A position at which the last fetch was damaged."""
    sent_at: int = 0
    end_as_of: int = 0
    """When the last request was sent, and the one that `end` answers, in ms since the epoch."""


class Fetcher:
    def __init__(self, cluster: Cluster, topic_ids: Mapping[str, Any], keys: bool) -> None:
        self._cluster = cluster
        self._topic_ids = topic_ids
        self._topic_names = {topic_id: name for name, topic_id in topic_ids.items()}
        self._builder = FetchBuilder(keys)
        self._cursors: dict[Partition, _Cursor] = {}
        self._requests: dict[int, tuple[Future[Any], dict[Partition, _Cursor]]] = {}
        self._arrived: deque[tuple[_Cursor, FetchedBatches | Damage | OffsetGoneError]] = deque()
        self._resting: dict[int, float] = {}
        self._largest_batch = 0
        self._is_cut_off = False
        self.paused: frozenset[Partition] = frozenset()
        """No further request is sent for these."""

    def seek(self, partition: Partition, offset: int) -> None:
        self._cursors[partition] = _Cursor(partition, offset)

    def stop(self) -> None:
        self._cursors.clear()
        self._arrived.clear()

    def lag(self, partitions: frozenset[Partition]) -> int | None:
        total = 0
        for partition in partitions:
            if (cursor := self._cursors.get(partition)) is None or cursor.end is None:
                return None
            total += max(0, cursor.end - cursor.position)
        return total

    def at_their_ends(self) -> dict[Partition, int]:
        """The partitions that have been read to their end, and a time at which it was the end."""
        return {
            partition: cursor.end_as_of
            for partition, cursor in self._cursors.items()
            if cursor.end is not None and cursor.position >= cursor.end
        }

    def poll(self, timeout: float) -> Fetch | None:
        """Wait once, for at most `timeout`. None if no partition moved."""
        if not self._arrived:
            self._send_requests()
            self._receive(min(timeout, _RETRY_SECONDS))
            self._notice_silence()
        self._take_arrived()
        if not self._builder.has_moved:
            return None
        # On a backlog the broker works while the caller does. On a live stream an early request
        # would come back with one record, and the others would wait for the poll after next.
        if not self._arrived and self.lag(frozenset(self._cursors)) != 0:
            self._send_requests()
        return self._builder.build()

    def _send_requests(self) -> None:
        now = time.monotonic()
        wanted = {p: cursor for p, cursor in self._cursors.items() if p not in self.paused}
        for cursor in wanted.values():
            cursor.asked_at = cursor.asked_at or now
        leaders = self._cluster.by_leader(wanted)
        for leader, partitions in leaders.items():
            if leader in self._requests or self._resting.get(leader, 0) > now:
                continue
            if cursors := {p: self._cursors[p] for p in partitions if not self._cursors[p].is_busy}:
                request = self._request(cursors, POLL_BYTES // len(leaders))
                self._requests[leader] = self._cluster.connections.send(request, leader), cursors
                for cursor in cursors.values():
                    cursor.is_busy, cursor.sent_at = True, time.time_ns() // 1_000_000

    def _request(self, cursors: Mapping[Partition, _Cursor], max_bytes: int) -> Any:
        # Partitions advance side by side, but a share ends in a cut batch that is sent for nothing.
        sharers = len(cursors) + len(self.paused)
        share = max(max_bytes // sharers, _LEAST_PARTITION_BYTES, 4 * self._largest_batch)
        topic_type = FetchRequest.FetchTopic
        topics = [
            topic_type(
                topic=topic,
                topic_id=self._topic_ids[topic],
                partitions=[
                    topic_type.FetchPartition(
                        partition=partition.number,
                        fetch_offset=cursors[partition].position,
                        last_fetched_epoch=cursors[partition].leader_epoch,
                        partition_max_bytes=min(share, POLL_BYTES),
                    )
                    for partition in partitions
                ],
            )
            for topic, partitions in by_topic(cursors).items()
        ]
        knows_ends = all(cursor.end is not None for cursor in cursors.values())
        return FetchRequest(
            max_wait_ms=_BROKER_WAIT_MS if knows_ends else 0,
            min_bytes=1,
            max_bytes=max_bytes,
            isolation_level=IsolationLevel.READ_COMMITTED,
            topics=topics,
            # From version 13 a topic goes by its id, so a new one of the same name is never read.
            max_version=13 if all(self._topic_ids.values()) else 12,
        )

    def _receive(self, timeout: float) -> None:
        if not self._requests:
            time.sleep(timeout)
            return
        wait([future for future, _ in self._requests.values()], timeout, FIRST_COMPLETED)
        for leader, (future, cursors) in list(self._requests.items()):
            if future.done():
                del self._requests[leader]
                for cursor in cursors.values():
                    cursor.is_busy = False
                try:
                    self._read_response(future.result(), cursors)
                except PASSING_ERRORS:
                    self._cluster.metadata.request_update()
                    if not self._arrived:
                        self._resting[leader] = time.monotonic() + _RETRY_SECONDS
                except errors.KafkaError as error:
                    raise refusal(self._cluster.settings, error, "hand out records") from error

    def _notice_silence(self) -> None:
        """Forget the ends of partitions that have stopped answering, so that lag is unknown."""
        long_ago = time.monotonic() - _SILENCE_SECONDS
        silent = [c for c in self._cursors.values() if c.asked_at and c.asked_at < long_ago]
        for cursor in silent:
            cursor.end = None
        if silent and not self._is_cut_off:
            _log.warning("Kafka does not answer for %d partitions; waiting for it", len(silent))
        elif self._is_cut_off and not silent:
            _log.info("Kafka answers again")
        self._is_cut_off = bool(silent)

    def _read_response(self, response: Any, cursors: Mapping[Partition, _Cursor]) -> None:
        raise_for(response.error_code)
        failure = 0
        for topic in response.responses:
            name = topic.topic or self._topic_names[topic.topic_id]
            for result in topic.partitions:
                cursor = cursors[Partition(name, result.partition_index)]
                if self._cursors.get(cursor.partition) is cursor:
                    failure = self._read_partition(cursor, result) or failure
        raise_for(failure)

    def _read_partition(self, cursor: _Cursor, result: Any) -> int:
        """Queue what arrived, or return an error code."""
        arrival: FetchedBatches | Damage | OffsetGoneError | None
        diverging = result.diverging_epoch
        if result.error_code == errors.OffsetOutOfRangeError.errno:
            arrival = self._out_of_range(cursor)
            if arrival is None:
                return int(errors.OffsetNotAvailableError.errno)
        elif result.error_code:
            return int(result.error_code)
        elif diverging is not None and diverging.end_offset >= 0:
            # A new leader lacks records that we have read, and has put others at their offsets.
            first = max(0, result.log_start_offset)
            arrival = OffsetGoneError(
                cursor.partition, cursor.position, first, diverging.end_offset
            )
        else:
            cursor.end, cursor.asked_at = result.last_stable_offset, None
            cursor.end_as_of = cursor.sent_at
            arrival = self._read_records(cursor, result) if result.records else None
        if arrival is not None:
            cursor.is_busy = True
            self._arrived.append((cursor, arrival))
            # The broker fills a response in the order asked, so the served go to the back.
            self._cursors[cursor.partition] = self._cursors.pop(cursor.partition)
        return 0

    def _read_records(self, cursor: _Cursor, result: Any) -> FetchedBatches | Damage | None:
        aborted = [
            AbortedTransaction(each.first_offset, each.producer_id)
            for each in result.aborted_transactions or ()
        ]
        arrival = read_batches(np.frombuffer(result.records, np.uint8), cursor.position, aborted)
        if isinstance(arrival, FetchedBatches):
            self._largest_batch = max(arrival.largest, self._largest_batch * 7 // 8)
        elif isinstance(arrival, Damage):
            if cursor.doubted != cursor.position:
                # It may have been damaged on its way, so it is fetched once more.
                cursor.doubted = cursor.position
                return None
            believable = min(arrival.next_offset, result.last_stable_offset)
            return Damage(arrival.reason, max(believable, cursor.position + 1))
        return arrival

    def _out_of_range(self, cursor: _Cursor) -> OffsetGoneError | None:
        first, end = (
            offsets_at(self._cluster, [cursor.partition], when)[cursor.partition]
            for when in ("earliest", "latest")
        )
        if first <= cursor.position <= end:
            return None
        return OffsetGoneError(cursor.partition, cursor.position, first, end)

    def _take_arrived(self) -> None:
        while self._arrived and not self._builder.is_full:
            cursor, arrival = self._arrived[0]
            if self._cursors.get(cursor.partition) is not cursor:
                pass
            elif isinstance(arrival, OffsetGoneError):
                if self._builder.has_moved:
                    return  # What the others have brought goes first.
                del self._cursors[cursor.partition]
                raise arrival
            elif isinstance(arrival, Damage):
                reason, next_offset = arrival
                self._builder.skip(cursor.partition, cursor.position, next_offset, reason)
                cursor.position, cursor.leader_epoch = next_offset, -1
            else:
                cursor.position = self._builder.add(cursor.partition, cursor.position, arrival)
                if len(arrival.codecs):
                    return
                cursor.leader_epoch = arrival.leader_epoch
            cursor.is_busy = False
            self._arrived.popleft()
