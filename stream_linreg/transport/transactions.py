"""Writing records together with the offsets of the input that they came from, or neither."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from kafka import errors
from kafka.protocol.consumer import OffsetFetchRequest
from kafka.protocol.metadata import CoordinatorType
from kafka.protocol.producer import (
    AddOffsetsToTxnRequest,
    AddPartitionsToTxnRequest,
    EndTxnRequest,
    InitProducerIdRequest,
    TxnOffsetCommitRequest,
)

from stream_linreg.errors import StreamLinregError
from stream_linreg.transport.batch_format import Batch
from stream_linreg.transport.cluster import Cluster, by_topic
from stream_linreg.transport.interface import Partition
from stream_linreg.transport.producer import Producer

# A writer that stalls inside a transaction holds up the output's readers for this long.
_TIMEOUT_MS = 15_000

# The group has moved on without this member, or the broker has aborted its transaction.
_OVERTAKEN = (
    errors.FencedInstanceIdError,
    errors.IllegalGenerationError,
    errors.InvalidProducerEpochError,
    errors.InvalidProducerIdMappingError,
    errors.InvalidTxnStateError,
    errors.ProducerFencedError,
    errors.RebalanceInProgressError,
    errors.TransactionAbortableError,
    errors.UnknownMemberIdError,
    errors.UnknownProducerIdError,
)


class Transactions:
    """Those of one `member`, a `ConsumerGroupMetadata`. Creating them aborts any that is open.

    The transactional id is the member's instance id, so after a crash the successor ends the open
    transaction at once.
    """

    def __init__(self, cluster: Cluster, topic: str, member: Any) -> None:
        self._cluster = cluster
        self._topic = topic
        self._member = member
        self._id: str = member.group_instance_id
        self._producer = self._new_producer()

    def committed(self, partitions: Iterable[Partition]) -> dict[Partition, int]:
        """The group's offsets, where it has any. Waits for other members' transactions to end."""
        topics = [
            OffsetFetchRequest.OffsetFetchRequestTopic(
                name=topic, partition_indexes=[number for _, number in members]
            )
            for topic, members in by_topic(partitions).items()
        ]
        request = OffsetFetchRequest[7](
            group_id=self._member.group_id, topics=topics, require_stable=True
        )
        response = self._ask_group(request, lambda r: [r.error_code, *_partition_codes(r)])
        return {
            Partition(topic.name, result.partition_index): result.committed_offset
            for topic in response.topics
            for result in topic.partitions
            if result.committed_offset >= 0
        }

    def commit(
        self, batches: Mapping[int, Sequence[Batch]], offsets: Mapping[Partition, int]
    ) -> bool:
        """After False, create new `Transactions` and go on from `committed`."""
        retries = self._cluster.retries
        try:
            if batches:
                self._add_partitions(list(batches))
                self._producer.write(batches)
            self._add_offsets(offsets)
            self._ask(EndTxnRequest[3](**self._identity(), committed=True))
        except StreamLinregError as error:
            if isinstance(error.__cause__, _OVERTAKEN):
                return False
            raise
        if self._cluster.retries != retries:
            # A request that seemed lost may still arrive, and must not join or end the next one.
            self._producer = self._new_producer()
        return True

    def _new_producer(self) -> Producer:
        request = InitProducerIdRequest(
            transactional_id=self._id, transaction_timeout_ms=_TIMEOUT_MS, max_version=4
        )
        granted = self._ask(request)
        return Producer(
            self._cluster, self._topic, granted.producer_id, granted.producer_epoch, self._id
        )

    def _add_partitions(self, numbers: list[int]) -> None:
        request = AddPartitionsToTxnRequest[3](
            **{f"v3_and_below_{name}": value for name, value in self._identity().items()},
            v3_and_below_topics=[(self._topic, numbers)],
        )
        self._ask(
            request,
            lambda response: [
                result.partition_error_code
                for topic in response.results_by_topic_v3_and_below
                for result in topic.results_by_partition
                # That only says that another partition has an error of its own.
                if result.partition_error_code != errors.OperationNotAttemptedError.errno
            ],
        )

    def _add_offsets(self, offsets: Mapping[Partition, int]) -> None:
        member = self._member
        self._ask(AddOffsetsToTxnRequest[3](**self._identity(), group_id=member.group_id))
        topic_type = TxnOffsetCommitRequest.TxnOffsetCommitRequestTopic
        topics = [
            topic_type(
                name=topic,
                partitions=[
                    topic_type.TxnOffsetCommitRequestPartition(
                        partition_index=partition.number, committed_offset=offsets[partition]
                    )
                    for partition in partitions
                ],
            )
            for topic, partitions in by_topic(offsets).items()
        ]
        # The generation lets the group refuse a member whose partitions have gone to another.
        request = TxnOffsetCommitRequest[3](
            **self._identity(),
            group_id=member.group_id,
            generation_id=member.generation_id,
            member_id=member.member_id,
            group_instance_id=member.group_instance_id,
            topics=topics,
        )
        self._ask_group(request, _partition_codes)

    def _identity(self) -> dict[str, object]:
        return {
            "transactional_id": self._id,
            "producer_id": self._producer.id,
            "producer_epoch": self._producer.epoch,
        }

    def _ask(
        self, request: Any, codes: Callable[[Any], list[int]] = lambda r: [r.error_code]
    ) -> Any:
        return self._cluster.insist(
            f"run a transaction on topic {self._topic!r}",
            lambda: self._cluster.ask_coordinator(
                self._id, CoordinatorType.TRANSACTION, request, codes
            ),
        )

    def _ask_group(self, request: Any, codes: Callable[[Any], list[int]]) -> Any:
        group = self._member.group_id
        return self._cluster.insist(
            f"keep the offsets of group {group!r}",
            lambda: self._cluster.ask_coordinator(group, CoordinatorType.GROUP, request, codes),
        )


def _partition_codes(response: Any) -> list[int]:
    return [result.error_code for topic in response.topics for result in topic.partitions]
