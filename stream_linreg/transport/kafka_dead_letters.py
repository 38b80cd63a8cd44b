"""Rejected messages, in a Kafka topic of bounded size."""

import contextlib
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from kafka import errors
from kafka.protocol.consumer import FetchRequest
from kafka.record import MemoryRecords

from stream_linreg.transport.batch_format import Records, encode_headers, in_batches
from stream_linreg.transport.cluster import Cluster
from stream_linreg.transport.explanations import raise_for
from stream_linreg.transport.interface import KEPT_LETTERS, POLL_BYTES, DeadLetter, Partition
from stream_linreg.transport.kafka_sink import TopicWriter
from stream_linreg.transport.ropes import Ropes
from stream_linreg.transport.settings import KafkaSettings
from stream_linreg.transport.topics import ensure_topic, offsets_at

_RETENTION = {
    "cleanup.policy": "delete",
    "retention.bytes": str(64 << 20),
    "retention.ms": str(14 * 24 * 3600 * 1000),
    # Kafka deletes whole segments, which by default hold a gigabyte.
    "segment.bytes": str(16 << 20),
}


class KafkaDeadLetters:
    """All letters go to the topic's first partition, so that they have one order."""

    def __init__(self, settings: KafkaSettings, topic: str) -> None:
        self._cluster = Cluster(settings)
        with self._cluster.closed_on_error():
            ensure_topic(self._cluster, topic, 1, _RETENTION)
        self._partition = Partition(topic, 0)
        self._writer = TopicWriter(self._cluster, topic)

    def keep(self, letters: Sequence[DeadLetter]) -> None:
        if short := [letter.shortened() for letter in letters]:
            values = Ropes.of([letter.message for letter in short])
            records = Records(values, headers=Ropes.of([*map(_headers, short)]))
            self._writer.write({0: in_batches(records)})

    def recent(self, limit: int) -> list[DeadLetter]:
        limit = min(limit, KEPT_LETTERS)
        first, stop = (
            offsets_at(self._cluster, [self._partition], when)[self._partition]
            for when in ("earliest", "latest")
        )
        newest_first: dict[DeadLetter, None] = {}
        while len(newest_first) < limit and stop > first:
            start = max(first, stop - max(limit, 500))
            newest_first |= dict.fromkeys(reversed([*self._read(start, stop)]))
            stop = start
        return [*newest_first][:limit][::-1]

    def close(self) -> None:
        self._cluster.close()

    def _read(self, position: int, stop: int) -> Iterator[DeadLetter]:
        while position < stop:
            batches = self._cluster.insist("read dead letters", partial(self._fetch, position))
            if not batches.has_next():
                return
            while (batch := batches.next_batch()) is not None:
                for record in batch:
                    if position <= record.offset < stop and (letter := _letter(record)):
                        yield letter
                position = batch.next_offset

    def _fetch(self, position: int) -> Any:
        topic_type = FetchRequest.FetchTopic
        wanted = topic_type.FetchPartition(
            partition=0, fetch_offset=position, partition_max_bytes=POLL_BYTES
        )
        topics = [topic_type(topic=self._partition.topic, partitions=[wanted])]
        for leader in self._cluster.by_leader([self._partition]):
            response = self._cluster.ask(FetchRequest(topics=topics, max_version=12), leader)
            raise_for(response.error_code)
            (result,) = response.responses[0].partitions
            # Retention may have overtaken us; then there is nothing older to show.
            with contextlib.suppress(errors.OffsetOutOfRangeError):
                raise_for(result.error_code)
            return MemoryRecords(bytes(result.records or b""))
        raise errors.StaleMetadata("the dead letters' topic has no leader")


def _headers(letter: DeadLetter) -> bytes:
    return encode_headers(
        {
            "reason": letter.reason,
            "topic": letter.partition.topic,
            "partition": str(letter.partition.number),
            "offset": str(letter.offset),
            "timestamp": str(letter.timestamp),
        }
    )


def _letter(record: Any) -> DeadLetter | None:
    """None for a record that something else wrote to the topic."""
    try:
        headers = {name: (value or b"").decode() for name, value in record.headers}
        return DeadLetter(
            Partition(headers["topic"], int(headers["partition"])),
            int(headers["offset"]),
            headers["reason"],
            bytes(record.value or b""),
            int(headers["timestamp"]),
        )
    except (KeyError, ValueError):
        return None
