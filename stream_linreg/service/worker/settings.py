"""What a learner reads and where it keeps its work. Light enough for `--help` to import."""

import time
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from stream_linreg.errors import StreamLinregError
from stream_linreg.options import parse_duration

_LABEL_TIMEOUT = "24h"
_LABEL_MEMORY = 512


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
        The URL of a Schema Registry, for Avro messages.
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
    id
        The field by which a row and its later label find each other. It is never a feature.
    label_topic
        With --id: a topic that holds only labels. By default they come with the rows.
    label_timeout
        With --id: how long a row or a label waits for the other, such as 15m or 7d.
    label_memory
        With --id: megabytes for what is waiting. Past that, the oldest is given up.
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
    id: str | None = None
    label_topic: str | None = None
    label_timeout: str = _LABEL_TIMEOUT
    label_memory: int = _LABEL_MEMORY

    def __post_init__(self) -> None:
        if not self.store:
            raise StreamLinregError("--store is empty: name a folder or a bucket")
        if self.dead_letter_topic in self.topic:
            raise StreamLinregError("--dead-letter-topic is also a --topic: name another")
        self.start_point()
        self._check_late_labels()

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

    def _check_late_labels(self) -> None:
        parse_duration(self.label_timeout)
        given = self.label_topic, self.label_timeout, self.label_memory
        if not self.id and (self.id == "" or given != (None, _LABEL_TIMEOUT, _LABEL_MEMORY)):
            raise StreamLinregError("late labels find their rows by an id: add --id FIELD")
        if self.label_memory < 1:
            raise StreamLinregError(f"--label-memory is 1 MB or more, not {self.label_memory}")
        if self.label_topic and not self.topic:
            raise StreamLinregError("--label-topic needs --kafka, and a --topic for the rows")
        if self.label_topic and self.label_topic in (*self.topic, self.dead_letter_topic):
            raise StreamLinregError(
                "--label-topic must be a topic of its own: leave it out if labels come with rows"
            )
