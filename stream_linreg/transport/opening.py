"""Kafka if the settings name a broker, else the local log in the store's folder.

Each is imported on use: the API must not load numba, and the local log needs no Kafka client.
"""

from collections.abc import Sequence
from pathlib import Path

from stream_linreg.errors import StreamLinregError
from stream_linreg.transport.interface import DeadLetters, Sink, Source
from stream_linreg.transport.local_log import LocalDeadLetters, LocalSink, LocalSource
from stream_linreg.transport.settings import KafkaSettings


def local_log_path(store: str | Path) -> Path:
    if "://" in str(store):
        raise StreamLinregError("the local log needs a --store that is a folder; or add --kafka")
    return Path(store) / "log.sqlite"


def open_source(
    settings: KafkaSettings,
    store: str | Path,
    topics: Sequence[str],
    group: str,
    keys: bool = False,
    merged: bool = False,
) -> Source:
    """With `merged`, one reader gets all partitions, in the order of their records' time."""
    if not settings.kafka:
        return LocalSource(local_log_path(store), keys)
    from stream_linreg.transport.kafka_source import KafkaSource
    from stream_linreg.transport.merging_source import MergingSource

    if merged:
        return MergingSource(settings, topics, group)
    return KafkaSource(settings, topics, group, keys)


def open_sink(settings: KafkaSettings, store: str | Path, topic: str | None) -> Sink:
    if not settings.kafka:
        return LocalSink(local_log_path(store))
    from stream_linreg.transport.kafka_sink import KafkaSink

    return KafkaSink(settings, topic or "")


def open_dead_letters(settings: KafkaSettings, store: str | Path, topic: str | None) -> DeadLetters:
    """`topic` is the dead letters' own topic."""
    if not settings.kafka:
        return LocalDeadLetters(local_log_path(store))
    from stream_linreg.transport.kafka_dead_letters import KafkaDeadLetters

    return KafkaDeadLetters(settings, topic or "")
