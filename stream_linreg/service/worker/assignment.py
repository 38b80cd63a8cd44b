"""The partitions that a worker owns between two rebalances, and what it has learned from them."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from stream_linreg.errors import StreamLinregError
from stream_linreg.maths.arrays import Ints
from stream_linreg.options import ModelOptions
from stream_linreg.rows.decoder import Decoded
from stream_linreg.service.worker.generations import load_checkpoints, name_of, unread
from stream_linreg.store.checkpoint_file import Checkpoint
from stream_linreg.store.checkpoints import Checkpoints, Saved, read_files
from stream_linreg.store.records import Generation, JoinCounts, Position
from stream_linreg.store.store import Store
from stream_linreg.training.encoding import decode_state, encode_state
from stream_linreg.training.learner import Learner
from stream_linreg.training.state import PartitionState
from stream_linreg.transport.interface import DeadLetter, Fetch, Partition


class Outcome(NamedTuple):
    rows: int
    letters: list[DeadLetter]


class Assignment:
    """Always starts from the store, never from what an earlier assignment left in memory."""

    def __init__(
        self,
        store: Store,
        generation: Generation,
        options: ModelOptions,
        partitions: Collection[Partition],
    ) -> None:
        self._store = store
        self.generation = generation
        self.partitions = sorted(partitions)
        self.checkpoints = self._load_checkpoints()
        best = self.checkpoints.best
        self._places = {partition: place for place, partition in enumerate(self.partitions)}
        self._names = [name_of(partition, generation.identities) for partition in self.partitions]
        self._saved = dict(best)
        """The checkpoints behind the learner's states: its own, and those it has observed."""
        self._loaded = [
            best[name].position
            if name in best
            else unread(partition, generation.identities, generation.starts.get(name, 0)).position
            for partition, name in zip(self.partitions, self._names, strict=True)
        ]
        self._offsets = [position.offset for position in self._loaded]
        self._rejected = np.array([position.rejected for position in self._loaded], np.int64)
        self._tombstones = np.array([position.tombstones for position in self._loaded], np.int64)
        states = _states(list(best.values()))
        self.learner = Learner(options, states, self._names)
        self.has_rows = any(state.rows for state in states.values())
        self.is_saved = True

    @property
    def offsets(self) -> dict[Partition, int]:
        return dict(zip(self.partitions, self._offsets, strict=True))

    @property
    def saved(self) -> list[Saved]:
        return [self._saved[name] for name in sorted(self._saved)]

    @property
    def join_counts(self) -> JoinCounts | None:
        return None

    def positions(self) -> list[Position]:
        counts = zip(self._offsets, self._rejected.tolist(), self._tombstones.tolist(), strict=True)
        return [
            Position(old.topic, old.identity, old.partition, *count, skipped=old.skipped)
            for old, count in zip(self._loaded, counts, strict=True)
        ]

    def learn(self, fetch: Fetch, decoded: Decoded, backlog: int) -> Outcome:
        """Move states, counts and offsets together."""
        for partition, offset in fetch.positions.items():
            if offset < self._offsets[self._places[partition]]:
                raise StreamLinregError(
                    f"topic {partition.topic!r} partition {partition.number} went back to offset "
                    f"{offset}: check the broker's log, then start this worker again"
                )
        owners = np.array([self._places.get(p, -1) for p in fetch.partitions], np.int64)
        places, messages = owners[fetch.partition_indexes], decoded.message_indexes
        rows, refused = 0, dict[int, str]()
        if len(messages):
            backlog_rows = backlog * len(messages) // len(fetch.offsets)
            rows, refused = self._learn_rows(fetch, decoded, places, backlog_rows)
        letters = self._count_rejected(fetch, decoded, refused, places)
        if decoded.tombstones:
            is_empty = np.ones(len(places), np.bool_)
            is_empty[messages] = is_empty[[message for message, _ in decoded.rejected]] = False
            np.add.at(self._tombstones, places[is_empty], 1)
        for partition, offset in fetch.positions.items():
            self._offsets[self._places[partition]] = int(offset)
        self.is_saved = False
        self.has_rows |= rows > 0
        return Outcome(rows, letters)

    def save(self) -> None:
        written = self.checkpoints.write(self._checkpoints())
        self._saved.update((saved.position.name, saved) for saved in written)
        self.is_saved = True

    def tidy(self) -> None:
        """Delete what it has stored beside its checkpoints, and none of them needs."""

    def verify(self) -> None:
        """Have the next round write again if a checkpoint that stands for our work is unusable."""
        files = {self._saved[name].file for name in self._names if name in self._saved}
        if None in read_files(self._store.objects, sorted(files)).values():
            self.is_saved = False

    def observe(self) -> None:
        """Take up what the other workers have checkpointed."""
        self.checkpoints.refresh()
        owned = set(self._names)
        news = {
            name: saved
            for name, saved in self.checkpoints.best.items()
            if name not in owned and saved is not self._saved.get(name)
        }
        if news:
            states = _states(list(news.values()))
            self.learner.observe(states)
            self.has_rows |= any(state.rows for state in states.values())
            self._saved.update(news)

    def _load_checkpoints(self) -> Checkpoints:
        return load_checkpoints(self._store, self.generation)

    def _checkpoints(self) -> list[Checkpoint]:
        return [
            Checkpoint(position, encode_state(self.learner.state(name, adaptive=place == 0)))
            for place, (name, position) in enumerate(
                zip(self._names, self.positions(), strict=True)
            )
        ]

    def _learn_rows(
        self, fetch: Fetch, decoded: Decoded, places: Ints, backlog: int
    ) -> tuple[int, dict[int, str]]:
        """How many rows were learned, and why each refused one was. `places` is by message."""
        messages = decoded.message_indexes
        refused = self.learner.learn(
            decoded.columns,
            partitions=places[messages],
            timestamps=fetch.timestamps[messages],
            backlog=backlog,
        ).rejected
        return len(messages) - len(refused), refused

    def _count_rejected(
        self, fetch: Fetch, decoded: Decoded, refused: dict[int, str], places: Ints
    ) -> list[DeadLetter]:
        """One letter for each message with a bad row, and one count for each bad row."""
        reasons = dict(decoded.rejected)
        if reasons:
            np.add.at(self._rejected, places[list(reasons)], decoded.bad_rows)
        if refused:
            rows = sorted(refused)
            messages = decoded.message_indexes[rows]
            np.add.at(self._rejected, places[messages], 1)
            for row, message in zip(rows, messages.tolist(), strict=True):
                reasons.setdefault(message, refused[row])
        letters = [
            DeadLetter(
                self.partitions[places[message]],
                int(fetch.offsets[message]),
                reason,
                fetch.messages[message],
                int(fetch.timestamps[message]),
            ).shortened()
            for message, reason in sorted(reasons.items())
        ]
        for batch in fetch.rejected:
            self._rejected[self._places[batch.letter.partition]] += batch.records
            letters.append(batch.letter.shortened())
        return letters


def _states(checkpoints: Sequence[Saved]) -> dict[str, PartitionState]:
    return {
        saved.position.name: decode_state(saved.state, PartitionState)
        for saved in checkpoints
        if saved.state and not saved.position.join
    }
