"""Writing whole record batches to one topic: idempotent, and acknowledged by all replicas."""

import functools
from collections import Counter, deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import Any

import numpy as np
from kafka import errors
from kafka.partitioner import murmur2
from kafka.protocol.producer import ProduceRequest

from stream_linreg.errors import StreamLinregError
from stream_linreg.maths.arrays import Ints
from stream_linreg.transport.batch_format import (
    MAX_BATCH_BYTES,
    Batch,
    Records,
    batch_counts,
    encode_batches,
)
from stream_linreg.transport.cluster import REQUEST_SECONDS, Cluster, answer
from stream_linreg.transport.explanations import raise_for
from stream_linreg.transport.interface import Partition

_BATCHES_PER_REQUEST = 16
_SEQUENCES = 1 << 31
_ALL_REPLICAS = -1


class MessageTooLargeError(StreamLinregError):
    def __init__(self, topic: str, size: int) -> None:
        super().__init__(
            f"a message of {size:,} bytes is too large for topic {topic!r}; send smaller ones, "
            f"or raise its max.message.bytes (to at most {MAX_BATCH_BYTES >> 20} MB)"
        )
        self.size = size
        """As `Records.sizes` counts it."""


@dataclass(slots=True)
class Producer:
    """One producer id and epoch. After an error its sequence numbers are in doubt: drop it.

    Each partition has one batch in flight, and a batch is sent again under the same sequence
    number, so a retry neither reorders nor repeats a record.
    """

    cluster: Cluster
    topic: str
    id: int
    epoch: int
    transactional_id: str | None = None
    _sequences: Counter[int] = field(default_factory=Counter)

    def write(self, batches: Mapping[int, Sequence[Batch]]) -> None:
        """Return once the batches of each partition number are durable, in order."""
        waiting = {number: deque(own) for number, own in batches.items() if own}
        for batch in chain.from_iterable(waiting.values()):
            if len(batch) == 1 and (size := int(batch.records.sizes()[0])) > MAX_BATCH_BYTES:
                raise MessageTooLargeError(self.topic, size)
        while waiting:
            action = f"write to topic {self.topic!r}"
            self.cluster.insist(action, lambda: self._send_next_batches(waiting))

    def _send_next_batches(self, waiting: dict[int, deque[Batch]]) -> None:
        leaders = self.cluster.by_leader(Partition(self.topic, number) for number in waiting)
        if not leaders:
            raise errors.StaleMetadata(f"topic {self.topic!r} has no leader, or was deleted")
        sent = []
        for leader, partitions in leaders.items():
            batches = {n: waiting[n][0] for _, n in partitions[:_BATCHES_PER_REQUEST]}
            sent.append(self.cluster.connections.send(self._request(batches), leader))
        failure = None
        for future in sent:
            try:
                for result in answer(future).responses[0].partition_responses:
                    failure = self._settle(result, waiting) or failure
            except (errors.KafkaError, TimeoutError) as error:
                failure = error
        if failure is not None:
            raise failure

    def _request(self, batches: Mapping[int, Batch]) -> Any:
        topic_type = ProduceRequest.TopicProduceData
        transactional = self.transactional_id is not None
        partitions = [
            topic_type.PartitionProduceData(
                index=number,
                records=batch.with_header(
                    self.id, self.epoch, self._sequences[number] % _SEQUENCES, transactional
                ),
            )
            for number, batch in batches.items()
        ]
        return ProduceRequest(
            transactional_id=self.transactional_id,
            acks=_ALL_REPLICAS,
            timeout_ms=int(REQUEST_SECONDS * 500),
            topic_data=[topic_type(name=self.topic, partition_data=partitions)],
            # Later versions change the transaction protocol.
            max_version=9,
        )

    def _settle(self, result: Any, waiting: dict[int, deque[Batch]]) -> Any:
        """Take a stored batch off its queue, or return the error that it met."""
        queue = waiting[result.index]
        batch = queue[0]
        try:
            raise_for(result.error_code, result.error_message)
        except (errors.MessageSizeTooLargeError, errors.RecordListTooLargeError):
            if len(batch) == 1:
                raise MessageTooLargeError(self.topic, int(batch.records.sizes()[0])) from None
            queue.extendleft(reversed(queue.popleft().halves()))
            return None
        except errors.DuplicateSequenceNumberError:
            pass  # An earlier attempt was stored.
        except errors.KafkaError as error:
            return error
        self._sequences[result.index] += len(queue.popleft())
        if not queue:
            del waiting[result.index]
        return None


def by_partition(records: Records, numbers: Ints) -> dict[int, list[Batch]]:
    order = np.argsort(numbers, kind="stable")
    records, (used, firsts) = records[order], np.unique(numbers[order], return_index=True)
    counts = [*map(batch_counts, np.split(records.sizes(), firsts)[1:])]
    batches = iter(encode_batches(records, [*chain.from_iterable(counts)]))
    return {n: [*islice(batches, len(own))] for n, own in zip(used.tolist(), counts, strict=True)}


def partition_of(key: bytes, partitions: int) -> int:
    """Where Java's client puts a key."""
    # Long keys are not remembered, which bounds the cache's memory.
    hashed = _remembered_hash(key) if len(key) <= 64 else murmur2(key)
    return int(hashed & 0x7FFFFFFF) % partitions


_remembered_hash = functools.lru_cache(maxsize=1 << 16)(murmur2)
