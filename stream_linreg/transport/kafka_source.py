"""Reading Kafka topics as one member of a consumer group."""

import logging
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, wait
from typing import Any

from kafka import errors
from kafka.protocol.consumer import OffsetCommitRequest

from stream_linreg.errors import StreamLinregError
from stream_linreg.transport.client_internals import Membership
from stream_linreg.transport.cluster import Cluster, by_topic, check_topic_name
from stream_linreg.transport.explanations import PASSING_ERRORS, refusal
from stream_linreg.transport.fetcher import Fetcher
from stream_linreg.transport.instance_id import InstanceId
from stream_linreg.transport.interface import Fetch, Partition, TopicGoneError
from stream_linreg.transport.settings import KafkaSettings
from stream_linreg.transport.topics import offsets_at

_log = logging.getLogger(__name__)

# A broker that has just started may not list every topic yet.
_MISSING_TOPIC_SECONDS = 5.0
_LEAVE_SECONDS = 3.0
_REJOIN_PAUSE_SECONDS = 0.1


class KafkaSource:
    """See `Source`. A poll that ends a rebalance returns at once, and empty."""

    def __init__(
        self, settings: KafkaSettings, topics: Sequence[str], group: str, keys: bool = False
    ) -> None:
        if not topics:
            check_topic_name("")
        if not group:
            raise StreamLinregError("the consumer group has no name; add --group")
        self._with_keys = keys
        self._cluster = cluster = Cluster(settings)
        with cluster.closed_on_error():
            cluster.require_topics(topics)
        self._topic_ids = {topic: cluster.metadata.topic_id(topic) for topic in topics}
        self._partition_counts = {topic: cluster.partition_count(topic) for topic in topics}
        self._missing_since: float | None = None
        self._fetcher = Fetcher(cluster, self._topic_ids, keys)
        self._group = group
        self._instance = InstanceId(cluster.metadata.cluster_id, group)
        self._membership = Membership(
            cluster.connections, list(topics), group, self._instance.name, settings.session_timeout
        )
        self._joining: Future[Any] | None = None
        self._owned: frozenset[Partition] | None = None
        self._is_announced = True
        self._is_closed = False
        self.member: Any = None
        """The `ConsumerGroupMetadata` under which the current partitions were assigned."""

    def poll(self, timeout: float) -> Fetch:
        deadline = time.monotonic() + timeout
        while True:
            self._check_topics()
            remaining = max(0.0, deadline - time.monotonic())
            if self._is_rebalancing():
                if self._finish_joining(remaining):
                    break
            elif fetch := self._fetcher.poll(remaining):
                return fetch
            if time.monotonic() >= deadline:
                break
        return Fetch.empty(self._with_keys)

    def new_assignment(self) -> frozenset[Partition] | None:
        if self._is_announced or self._owned is None:
            return None
        self._is_announced = True
        return self._owned

    def seek(self, offsets: Mapping[Partition, int]) -> None:
        """Partitions that are not ours, or not announced yet, are passed over."""
        for partition, offset in offsets.items():
            if self._is_announced and partition in (self._owned or ()):
                self._fetcher.seek(partition, int(offset))

    def partitions(self) -> list[Partition]:
        counts = self._partition_counts
        for topic in counts:
            counts[topic] = max(counts[topic], self._cluster.partition_count(topic))
        # The group's leader may have seen a new partition before we did.
        for topic, number in self._owned or ():
            counts[topic] = max(counts[topic], number + 1)
        return [Partition(topic, n) for topic in sorted(counts) for n in range(counts[topic])]

    def identities(self) -> dict[str, str]:
        metadata = self._cluster.metadata
        # Topics have had ids since Kafka 2.8.
        return {
            topic: str(metadata.topic_id(topic) or first or metadata.cluster_id)
            for topic, first in self._topic_ids.items()
        }

    def offsets_at(self, partitions: Sequence[Partition], when: str | int) -> dict[Partition, int]:
        return offsets_at(self._cluster, list(partitions), when)

    def lag(self) -> int | None:
        return None if self._owned is None else self._fetcher.lag(self._owned)

    def report(self, offsets: Mapping[Partition, int]) -> None:
        if self._owned is None or (coordinator := self._membership.coordinator) is None:
            return
        topic_type = OffsetCommitRequest.OffsetCommitRequestTopic
        topics = [
            topic_type(
                name=topic,
                partitions=[
                    topic_type.OffsetCommitRequestPartition(
                        partition_index=partition.number, committed_offset=int(offsets[partition])
                    )
                    for partition in partitions
                ],
            )
            for topic, partitions in by_topic(self._owned.intersection(offsets)).items()
        ]
        if topics:
            request = OffsetCommitRequest(
                group_id=self._group,
                generation_id_or_member_epoch=self.member.generation_id,
                member_id=self.member.member_id,
                group_instance_id=self.member.group_instance_id,
                topics=topics,
                max_version=8,
            )
            self._cluster.connections.send(request, coordinator)

    def release(self, offsets: Mapping[Partition, int]) -> None:
        """The topic is the user's, and keeps its records as long as they have set."""

    def close(self) -> None:
        if not self._is_closed:
            self._is_closed = True
            wait([self._membership.leave()], _LEAVE_SECONDS)
            self._cluster.close()
            self._instance.close()

    def _is_rebalancing(self) -> bool:
        if self._joining is None:
            if self._membership.is_fenced():
                self._take_another_name()
            if self._membership.must_join():
                self._owned = None
                self._fetcher.stop()
                self._joining = self._membership.join()
        return self._joining is not None

    def _finish_joining(self, timeout: float) -> bool:
        joining = self._joining
        if joining is None or not wait([joining], timeout).done:
            return False
        self._joining = None
        try:
            assigned, self.member = joining.result()
            self._owned = self._share(assigned)
        except errors.FencedInstanceIdError:
            self._take_another_name()
        except PASSING_ERRORS:
            time.sleep(min(timeout, _REJOIN_PAUSE_SECONDS))
        except errors.KafkaError as error:
            action = f"let this worker join group {self._group!r}"
            raise refusal(self._cluster.settings, error, action) from error
        self._is_announced = False
        return self._owned is not None

    def _share(self, assigned: frozenset[Partition]) -> frozenset[Partition]:
        """The partitions to read, given those that the group has assigned."""
        return assigned

    def _take_another_name(self) -> None:
        _log.warning("another worker of group %r has this host's name; rejoining", self._group)
        self._instance.give_up()
        self._membership.rename(self._instance.name)

    def _check_topics(self) -> None:
        missing = None
        for topic, first_id in self._topic_ids.items():
            if not self._cluster.partition_count(topic):
                missing = topic
            elif self._cluster.metadata.topic_id(topic) not in (first_id, None):
                raise TopicGoneError(f"topic {topic!r} was deleted and created again")
        if missing is None:
            self._missing_since = None
        elif missing in self._cluster.metadata.unauthorized_topics:
            denial = errors.TopicAuthorizationFailedError()
            raise refusal(self._cluster.settings, denial, f"describe topic {missing!r}")
        elif self._missing_since is None:
            self._missing_since = time.monotonic()
        elif time.monotonic() - self._missing_since > _MISSING_TOPIC_SECONDS:
            raise TopicGoneError(f"topic {missing!r} was deleted")
