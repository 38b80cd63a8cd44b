"""What the service needs from a log of messages. Kafka and the local log both provide it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from stream_linreg.errors import StreamLinregError
from stream_linreg.maths.arrays import Ints
from stream_linreg.rows.messages import Messages

POLL_BYTES = 8 << 20
POLL_MESSAGES = 1 << 16
"""A poll stops adding batches once it holds that many bytes, or this many messages."""
LETTER_BYTES = 4096
KEPT_LETTERS = 10_000
"""The most dead letters that can be listed, and that the local log holds."""
_REASON_CHARACTERS = 500


class Partition(NamedTuple):
    topic: str
    number: int


class OffsetGoneError(StreamLinregError):
    """The log no longer holds the offset at which reading should go on."""

    def __init__(self, partition: Partition, wanted: int, first: int, end: int) -> None:
        super().__init__(
            f"topic {partition.topic!r} partition {partition.number} holds offsets "
            f"{first} to {end}, not {wanted}"
        )
        self.partition = partition
        self.wanted = wanted
        self.first = first
        self.end = end


class TopicGoneError(StreamLinregError):
    """A topic was deleted, and perhaps created again, while it was being read."""


@dataclass(frozen=True, slots=True)
class DeadLetter:
    partition: Partition
    offset: int
    reason: str
    message: bytes
    timestamp: int

    def shortened(self) -> "DeadLetter":
        """As it is kept: of bounded size, with plain integers and a reason that is valid UTF-8."""
        reason = self.reason[:_REASON_CHARACTERS].encode(errors="replace").decode()
        message = bytes(self.message[:LETTER_BYTES])
        return DeadLetter(self.partition, int(self.offset), reason, message, int(self.timestamp))


class RejectedBatch(NamedTuple):
    """A Kafka record batch that could not be split into messages."""

    letter: DeadLetter
    """At the batch's first unread offset. The reason names the last."""
    records: int


@dataclass(frozen=True, slots=True)
class Fetch:
    """What one poll read, from all partitions. Arrays have one item per message."""

    messages: Messages
    partitions: Sequence[Partition]
    partition_indexes: Ints
    """Indexes into `partitions`. A partition's messages are in offset order."""
    offsets: Ints
    timestamps: Ints
    """Milliseconds since the epoch."""
    positions: Mapping[Partition, int]
    """The next offset of each partition that moved. Markers and aborted records move it too."""
    keys: Messages | None = None
    """Only for a source opened with `keys=True`."""
    rejected: Sequence[RejectedBatch] = ()
    """`positions` has moved past these, so the reader must count and keep them."""

    @classmethod
    def empty(cls, keys: bool = False) -> "Fetch":
        nothing, none = Messages.of([]), np.empty(0, np.int64)
        return cls(nothing, (), none, none, none, {}, nothing if keys else None)

    def split(self, count: int) -> tuple["Fetch", "Fetch | None"]:
        """As if the first `count` messages had come in one poll, and any others in the next."""
        if count >= len(self.offsets):
            return self, None
        indexes, firsts = np.unique(self.partition_indexes[count:], return_index=True)
        stops = {
            self.partitions[index]: int(self.offsets[count + first])
            for index, first in zip(indexes, firsts, strict=True)
        }
        positions = {**self.positions, **stops}, {p: self.positions[p] for p in stops}
        rejected: tuple[list[RejectedBatch], ...] = [], []
        for batch in self.rejected:
            letter = batch.letter
            rejected[letter.offset >= positions[0][letter.partition]].append(batch)
        messages, keys = self.messages.split(count), self.keys and self.keys.split(count)
        first, rest = (
            Fetch(
                messages[half],
                self.partitions,
                self.partition_indexes[rows],
                self.offsets[rows],
                self.timestamps[rows],
                positions[half],
                keys[half] if keys else None,
                rejected[half],
            )
            for half, rows in enumerate((slice(count), slice(count, None)))
        )
        return first, rest


class Source(Protocol):
    """One reader of a group. All methods are called from one thread, and there are no callbacks."""

    def poll(self, timeout: float) -> Fetch:
        """Committed messages of the partitions that `seek` has started; empty after `timeout`."""

    def new_assignment(self) -> frozenset[Partition] | None:
        """This reader's partitions if the group has rebalanced since the last call.

        After a rebalance nothing is read from any partition until `seek` names its offset.
        """

    def seek(self, offsets: Mapping[Partition, int]) -> None: ...

    def partitions(self) -> list[Partition]:
        """All partitions of the topics, sorted, whoever owns them."""

    def identities(self) -> dict[str, str]:
        """For each topic, an id that changes when it is deleted and created again."""

    def offsets_at(self, partitions: Sequence[Partition], when: str | int) -> dict[Partition, int]:
        """Ask the log for offsets: "earliest", "latest" (last stable), or a time in ms."""

    def lag(self) -> int | None:
        """Offsets still to read here, as of the last poll. Never blocks.

        None until known, and while the log has not answered for a few seconds.
        """

    def report(self, offsets: Mapping[Partition, int]) -> None:
        """Tell the log's own tools how far durable learning has come. Best effort."""

    def release(self, offsets: Mapping[Partition, int]) -> None:
        """No kept checkpoint needs anything before these offsets, so the log may drop it."""

    def close(self) -> None: ...


class Sink(Protocol):
    def send(self, values: Sequence[bytes], keys: Sequence[bytes] | None = None) -> None:
        """Return once all are durable, or raise. Safe to call from several threads."""

    def close(self) -> None: ...


class DeadLetters(Protocol):
    def keep(self, letters: Sequence[DeadLetter]) -> None:
        """Return once all are durable, or raise. Old letters make room, so space is bounded."""

    def recent(self, limit: int) -> list[DeadLetter]:
        """The newest letters, oldest first, each once even if a crash had it kept twice."""

    def close(self) -> None: ...
