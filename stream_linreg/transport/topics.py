"""Creating topics, and asking about their partitions and offsets."""

import contextlib
from collections.abc import Mapping, Sequence

from kafka import errors
from kafka.protocol.admin import CreateTopicsRequest
from kafka.protocol.consumer import IsolationLevel, ListOffsetsRequest, OffsetSpec

from stream_linreg.transport.cluster import REQUEST_SECONDS, Cluster, by_topic
from stream_linreg.transport.explanations import raise_for
from stream_linreg.transport.interface import Partition
from stream_linreg.transport.settings import KafkaSettings

_BROKER_DEFAULT = -1
_NAMED_TIMES = {"earliest": OffsetSpec.EARLIEST, "latest": OffsetSpec.LATEST}


def create_topic(
    settings: KafkaSettings, name: str, partitions: int = 1, config: Mapping[str, str] | None = None
) -> None:
    """Return once the topic can be used. One that exists is left as it is."""
    with contextlib.closing(Cluster(settings)) as cluster:
        ensure_topic(cluster, name, partitions, config or {})


def partition_count(settings: KafkaSettings, name: str) -> int:
    with contextlib.closing(Cluster(settings)) as cluster:
        cluster.require_topics([name])
        return cluster.partition_count(name)


def ensure_topic(cluster: Cluster, name: str, partitions: int, config: Mapping[str, str]) -> None:
    # Looking first lets a client without the right to create topics use one made for it.
    if not cluster.find_topics([name], within=0):
        return
    creatable = CreateTopicsRequest.CreatableTopic
    topic = creatable(
        name=name,
        num_partitions=partitions,
        replication_factor=_BROKER_DEFAULT,
        configs=[creatable.CreatableTopicConfig(name=k, value=v) for k, v in config.items()],
    )

    def create() -> None:
        request = CreateTopicsRequest(topics=[topic], timeout_ms=int(REQUEST_SECONDS * 500))
        controller = cluster.metadata.controller
        (result,) = cluster.ask(request, controller and controller.node_id).topics
        with contextlib.suppress(errors.TopicAlreadyExistsError):
            raise_for(result.error_code, result.error_message)

    cluster.insist(f"create topic {name!r}", create)
    cluster.find_topics([name], within=REQUEST_SECONDS)
    cluster.require_topics([name])


def offsets_at(
    cluster: Cluster, partitions: Sequence[Partition], when: str | int
) -> dict[Partition, int]:
    """At "earliest", at "latest" (last stable), or the first from a time in ms on."""
    timestamp = int(_NAMED_TIMES[when]) if isinstance(when, str) else max(0, int(when))
    if not isinstance(when, str):
        # Asked first, so that a record that arrives between the two questions is not passed over.
        ends = offsets_at(cluster, partitions, "latest")
    found = cluster.insist("list offsets", lambda: _list_offsets(cluster, partitions, timestamp))
    return {partition: ends[partition] if at < 0 else at for partition, at in found.items()}


def _list_offsets(
    cluster: Cluster, partitions: Sequence[Partition], timestamp: int
) -> dict[Partition, int]:
    topic_type = ListOffsetsRequest.ListOffsetsTopic
    found = {}
    for leader, led in cluster.by_leader(partitions).items():
        topics = [
            topic_type(
                name=topic,
                partitions=[
                    topic_type.ListOffsetsPartition(partition_index=number, timestamp=timestamp)
                    for _, number in members
                ],
            )
            for topic, members in by_topic(led).items()
        ]
        request = ListOffsetsRequest(
            replica_id=-1,
            isolation_level=IsolationLevel.READ_COMMITTED,
            topics=topics,
            max_version=7,
        )
        for topic in cluster.ask(request, leader).topics:
            for result in topic.partitions:
                raise_for(result.error_code)
                found[Partition(topic.name, result.partition_index)] = result.offset
    if len(found) < len(set(partitions)):
        raise errors.StaleMetadata("a partition has no leader")
    return found
