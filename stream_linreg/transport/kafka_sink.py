"""Sending messages to a Kafka topic."""

import itertools
import random
import threading
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from kafka.protocol.producer import InitProducerIdRequest

from stream_linreg.transport.batch_format import Batch, Records, in_batches
from stream_linreg.transport.cluster import Cluster
from stream_linreg.transport.explanations import raise_for, unreachable
from stream_linreg.transport.producer import Producer, by_partition, partition_of
from stream_linreg.transport.settings import KafkaSettings

# Somebody is waiting for the answer, so a sink gives up sooner than a reader.
_PATIENCE_SECONDS = 30.0


class TopicWriter:
    """Idempotent writes to one topic, from any thread. It goes on working after an error."""

    def __init__(self, cluster: Cluster, topic: str) -> None:
        self._cluster = cluster
        self._topic = topic
        self._producer: Producer | None = None
        self._turn = threading.Lock()

    def write(self, batches: dict[int, list[Batch]]) -> None:
        if not self._turn.acquire(timeout=self._cluster.patience):
            raise unreachable(self._cluster.settings, self._cluster.connections.last_failure)
        try:
            producer, self._producer = self._producer, None
            producer = producer or self._cluster.insist("start a producer", self._new_producer)
            producer.write(batches)
            self._producer = producer
        finally:
            self._turn.release()

    def _new_producer(self) -> Producer:
        request = InitProducerIdRequest(transactional_id=None, max_version=4)
        granted = self._cluster.ask(request)
        raise_for(granted.error_code)
        return Producer(self._cluster, self._topic, granted.producer_id, granted.producer_epoch)


class KafkaSink:
    """Each value is a message of its own. If `send` raises, some of them may have been stored."""

    def __init__(self, settings: KafkaSettings, topic: str) -> None:
        self._cluster = Cluster(settings, _PATIENCE_SECONDS)
        with self._cluster.closed_on_error():
            self._cluster.require_topics([topic])
        self._topic = topic
        self._writer = TopicWriter(self._cluster, topic)
        self._partitions = self._cluster.partition_count(topic)
        self._turns = itertools.count(random.randrange(self._partitions))

    def send(self, values: Sequence[bytes], keys: Sequence[bytes] | None = None) -> None:
        if keys is not None and len(keys) != len(values):
            raise ValueError("there must be one key for each value")
        if not values:
            return
        self._partitions = self._cluster.partition_count(self._topic) or self._partitions
        records = Records.of(values, keys)
        if keys is None or self._partitions == 1:
            self._writer.write(self._spread(records))
        else:
            numbers = [partition_of(key, self._partitions) for key in keys]
            self._writer.write(by_partition(records, np.array(numbers)))

    def close(self) -> None:
        self._cluster.close()

    def _spread(self, records: Records) -> dict[int, list[Batch]]:
        """A full batch to each partition in turn, passing over those without a leader."""
        led = self._cluster.metadata.available_partitions_for_topic(self._topic)
        numbers = sorted(led or range(self._partitions))
        batches = defaultdict(list)
        for batch in in_batches(records):
            batches[numbers[next(self._turns) % len(numbers)]].append(batch)
        return batches
