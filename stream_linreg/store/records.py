"""The small JSON records of a store."""

from typing import Any, Literal

from msgspec import UNSET, Struct, UnsetType

FORMAT = 1


class JoinRules(Struct, frozen=True):
    """How rows find the labels that come apart from them."""

    id: str
    timeout_seconds: float
    memory_megabytes: int
    label_topic: str | None = None


class JoinCounts(Struct, frozen=True):
    rows_waiting: int = 0
    labels_waiting: int = 0
    joined: int = 0
    duplicate_rows: int = 0
    duplicate_labels: int = 0
    rows_expired: int = 0
    labels_expired: int = 0
    rows_evicted: int = 0
    labels_evicted: int = 0


class Origin(Struct, frozen=True):
    """Where the rows come from. Holds no secret."""

    kafka: str | None = None
    """The brokers; None for the local log."""
    topics: tuple[str, ...] = ()
    group: str | None = None
    dead_letter_topic: str | None = None
    join: JoinRules | None = None

    @property
    def all_topics(self) -> tuple[str, ...]:
        label_topic = self.join and self.join.label_topic
        return (*self.topics, label_topic) if label_topic else self.topics


class Position(Struct, frozen=True):
    """How far one partition has been learned."""

    topic: str
    identity: str
    """Tells a topic from an earlier one of the same name."""
    partition: int
    offset: int
    """The next offset to read."""
    rejected: int = 0
    tombstones: int = 0
    skipped: int = 0
    """Offsets that were passed over on the user's word: by a rewind, or by accepting a gap."""
    join: JoinCounts | UnsetType = UNSET
    """Only of `JOIN_POSITION`."""

    @property
    def name(self) -> str:
        return partition_name(self.topic, self.identity, self.partition)


JOIN_POSITION = Position("", "join", 0, 0, join=JoinCounts())
"""The halves that wait are checkpointed as a partition that no topic has."""


def partition_name(topic: str, identity: str, partition: int) -> str:
    return f"{topic}/{identity}/{partition}"


class Generation(Struct, frozen=True, kw_only=True):
    """One line of learning, along which offsets only grow.

    Whatever breaks that line (a rebuild, a rewind, an accepted gap) starts the next generation.
    """

    number: int
    id: str
    """Starts the names of its checkpoints. Rivals for one number have different ids."""
    reason: str
    options: dict[str, Any]
    """The model options that learned state depends on."""
    origin: Origin
    identities: dict[str, str]
    starts: dict[str, int]
    """By partition name, where learning began. A partition that was added later begins at 0."""
    inherited: list[str] = []
    """Partitions whose first state was handed down, so that the log alone cannot restore it."""
    init: str | None = None
    """A digest of the batch fit that it carries on from."""
    publish_from: dict[str, int] = {}
    """For a rebuild: the offsets to reach before its model replaces the old one."""


class Manifest(Struct, frozen=True):
    """The durable checkpoints that a version was made from."""

    generation: int
    positions: list[Position]
    checkpoints: list[str]
    """The file that holds each of `positions`."""
    l1: float = 0.0
    l2: float = 0.0

    @property
    def offsets(self) -> dict[str, int]:
        return {position.name: position.offset for position in self.positions}


class RejectedRow(Struct, frozen=True):
    topic: str
    partition: int
    offset: int
    reason: str
    message: str
    """The start of the message."""
    time: float
    """When it was rejected, in seconds since the epoch."""


class Heartbeat(Struct, frozen=True, kw_only=True):
    """What a worker says of itself. Times are seconds since the epoch."""

    worker: str
    state: Literal["running", "stopped", "failed"] = "running"
    time: float
    last_progress: float
    """When it last moved on, or found nothing left to read."""
    generation: int = 0
    positions: list[Position] = []
    """Of its partitions, checkpointed or not."""
    all_partitions: int = 0
    """How many the topics have, whoever owns them."""
    unread: int | None = None
    unpublished: int = 0
    """Offsets that it has read towards its generation's first version."""
    rows_per_second: float = 0.0
    problem: str | None = None
    dropped_fields: list[str] = []
    recent_rejected: list[RejectedRow] = []
    join: JoinCounts | None = None
