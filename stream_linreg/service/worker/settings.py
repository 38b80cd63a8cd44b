"""What a learner reads and where it keeps its work. Light enough for `--help` to import."""

import time
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from stream_linreg.errors import StreamLinregError
from stream_linreg.options import parse_duration


@dataclass(frozen=True, kw_only=True)
class LearnSettings:
    """
    Parameters
    ----------
    store
        Where checkpoints and snapshots are kept: a folder, or an s3://, gs:// or az:// URL.
    topic
        The Kafka topics to learn from, as a,b.
    group
        The consumer group. By default each store has one of its own.
    dead_letter_topic
        Where rejected messages are kept. By default, the group's name plus ".rejected".
    schema_registry
        The URL of a Schema Registry, for Avro and JSON Schema messages.
    start
        Where a new store or a rebuild begins: earliest (the default), latest, a time such as
        2026-05-01T12:00Z, or a while ago such as 2h.
    init
        A model from `fit`, which a new store or a rebuild carries on from.
    rebuild
        Learn again from the start, with any options. The old model is served meanwhile.
    accept_gap
        If records expired unread or the topic was recreated, keep what is learned and go on.
    until_idle
        Exit once caught up and published.
    """

    store: str
    topic: tuple[str, ...] = ()
    group: str | None = None
    dead_letter_topic: str | None = None
    schema_registry: str | None = None
    start: str | None = None
    init: Path | None = None
    rebuild: bool = False
    accept_gap: bool = False
    until_idle: bool = False

    def __post_init__(self) -> None:
        if not self.store:
            raise StreamLinregError("--store is empty: name a folder or a bucket")
        if self.dead_letter_topic in self.topic:
            raise StreamLinregError("--dead-letter-topic is also a --topic: name another")
        self.start_point()

    def start_point(self) -> str | int:
        """ "earliest", "latest", or a time in milliseconds since the epoch."""
        if self.start in (None, "earliest", "latest"):
            return self.start or "earliest"
        with suppress(StreamLinregError):
            return int((time.time() - parse_duration(str(self.start))) * 1000)
        try:
            moment = datetime.fromisoformat(str(self.start))
        except ValueError:
            raise StreamLinregError(
                "--from takes earliest, latest, a time such as 2026-05-01T12:00Z "
                f"or a while ago such as 2h, not {self.start!r}"
            ) from None
        return int(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() * 1000)
