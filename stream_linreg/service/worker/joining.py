"""With `--id`: the assignment that owns every partition, and joins halves before it learns."""

import logging
import time
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from stream_linreg.errors import StreamLinregError
from stream_linreg.maths.arrays import Ints
from stream_linreg.options import ModelOptions, parse_duration
from stream_linreg.rows.decoder import Decoded
from stream_linreg.rows.features import Features
from stream_linreg.rows.messages import Messages
from stream_linreg.service.decoding import learning_decoder
from stream_linreg.service.joining.halves import Halves, Splitter, merged, take_served
from stream_linreg.service.joining.join import Entry, Fate, Join
from stream_linreg.service.joining.journal import Journal
from stream_linreg.service.worker.assignment import Assignment, Outcome
from stream_linreg.service.worker.generations import load_checkpoints
from stream_linreg.service.worker.settings import LearnSettings
from stream_linreg.store.checkpoint_file import Checkpoint
from stream_linreg.store.checkpoints import Checkpoints
from stream_linreg.store.records import JOIN_POSITION, Generation, JoinCounts, JoinRules
from stream_linreg.store.store import Store
from stream_linreg.transport.interface import DeadLetter, Fetch, Partition
from stream_linreg.transport.time_order import in_time_order

_log = logging.getLogger(__name__)


class JoiningAssignment(Assignment):
    """Waiting halves, learned state and offsets are checkpointed in one file, and restored so."""

    def __init__(
        self,
        store: Store,
        generation: Generation,
        options: ModelOptions,
        partitions: Collection[Partition],
        rules: JoinRules,
    ) -> None:
        self._rules = rules
        self._options = options
        self._decoder = learning_decoder(options, id_field=rules.id)
        self._join = Join(round(rules.timeout_seconds * 1000), rules.memory_megabytes << 20)
        self._journal = Journal(store.objects, self._join)
        self._splitter = Splitter(options, rules.id, self._journal.row_fields)
        ignore = tuple(dict.fromkeys((*options.ignore, rules.id)))
        super().__init__(store, generation, replace(options, ignore=ignore), partitions)

    @property
    def join_counts(self) -> JoinCounts:
        return self._join.counts

    def learn(self, fetch: Fetch, decoded: Decoded, backlog: int) -> Outcome:
        outcome = super().learn(fetch, decoded, backlog)
        lost, self._join.lost_labels = self._join.lost_labels, []
        return Outcome(outcome.rows, outcome.letters + [self._letter(*each) for each in lost])

    def observe(self) -> None:
        """Another worker's checkpoint is a rival to ours, not a part of the same model."""
        self.checkpoints.refresh()

    def tidy(self) -> None:
        self.is_saved &= self._journal.tidy(self.checkpoints.writer)

    def _load_checkpoints(self) -> Checkpoints:
        unusable: set[str] = set()
        while True:
            checkpoints = load_checkpoints(self._store, self.generation, unusable)
            saved = checkpoints.best.get(JOIN_POSITION.name)
            if not saved or self._journal.load(saved.state, saved.position.join or JoinCounts()):
                return checkpoints
            _log.warning(
                "a checkpoint's waiting rows are damaged; using an older one",
                extra={"file": saved.file},
            )
            unusable.add(saved.file)

    def _checkpoints(self) -> list[Checkpoint]:
        return [*super()._checkpoints(), self._journal.checkpoint(self.checkpoints.writer)]

    def _learn_rows(
        self, fetch: Fetch, decoded: Decoded, places: Ints, backlog: int
    ) -> tuple[int, dict[int, str]]:
        """A pair belongs to the message that completed it."""
        messages = decoded.message_indexes
        of_labels = np.array([p.topic == self._rules.label_topic for p in self.partitions])
        halves = self._splitter.split(decoded.columns, of_labels[places[messages]])
        refused = halves.rejected | _changes(decoded, halves)
        completing, pairs = self._pair_up(fetch, messages, halves, refused)
        joined = self._decoder.decode(Messages.of(pairs))
        refused |= {completing[pair]: reason for pair, reason in joined.rejected}
        if not len(joined.columns):
            return 0, refused
        rows = np.array(completing)[joined.message_indexes]
        columns, served = take_served(joined.columns, self._options)
        rejected = self.learner.learn(
            columns,
            partitions=places[messages[rows]],
            timestamps=fetch.timestamps[messages[rows]],
            backlog=backlog,
            served=served,
        ).rejected
        refused |= {int(rows[pair]): reason for pair, reason in rejected.items()}
        return len(rows) - len(rejected), refused

    def _pair_up(
        self, fetch: Fetch, messages: Ints, halves: Halves, refused: Collection[int]
    ) -> tuple[list[int], list[bytes]]:
        """The decoded rows that complete a pair, and each pair as one JSON object."""
        join, completing, pairs = self._join, [], []
        # A producer whose clock runs ahead must not hold the join's clock there.
        times = np.minimum(fetch.timestamps[messages], time.time_ns() // 1_000_000)
        sources = fetch.partition_indexes[messages]
        stamps, offsets, indexes = (
            times.tolist(),
            fetch.offsets[messages].tolist(),
            sources.tolist(),
        )
        written = fetch.timestamps[messages].tolist()
        for place in in_time_order(times, sources).tolist():
            if place in refused:
                continue
            key, row, label = halves.ids[place], halves.rows[place], halves.labels[place]
            join.advance(stamps[place])
            if key is None:
                pair = row and label and (row, label)
            elif row is None:
                address = (*fetch.partitions[indexes[place]], offsets[place], written[place])
                pair = join.add(key, row, label, address)
            else:
                pair = join.add(key, row, label)
            if pair:
                completing.append(place)
                pairs.append(merged(*pair))
        return completing, pairs

    def _letter(self, label: Entry, fate: Fate) -> DeadLetter:
        rules = self._rules
        topic, partition, offset, timestamp = label.address or ("", 0, 0, 0)
        limit = (
            f"within --label-timeout ({rules.timeout_seconds:g} s)"
            if fate == "expired"
            else f"before --label-memory ({rules.memory_megabytes} MB) was full"
        )
        reason = f"the label {fate}: no row with {rules.id} {label.id[:200]!r} came {limit}"
        where = Partition(topic, partition)
        return DeadLetter(where, offset, reason, label.body, timestamp).shortened()


def join_rules(settings: LearnSettings, options: ModelOptions) -> JoinRules | None:
    if not settings.id:
        return None
    sources = Features(options.categorical, options.formula).formula_sources
    used = (options.label, options.weight, options.censor, options.vector)
    if settings.id in (*used, *options.features, *options.categorical, *sources):
        raise StreamLinregError(
            f"--id {settings.id} only pairs rows with labels: take it out of the model's options"
        )
    timeout = parse_duration(settings.label_timeout)
    return JoinRules(settings.id, timeout, settings.label_memory, settings.label_topic)


def _changes(decoded: Decoded, halves: Halves) -> dict[int, str]:
    """The new row of an update goes with its old one, which could not be taken back."""
    if (retracted := decoded.columns.retracted) is None:
        return {}
    messages = decoded.message_indexes
    return {
        old + 1: halves.rejected[old]
        for old in np.flatnonzero(retracted[:-1] & (messages[1:] == messages[:-1])).tolist()
    }
