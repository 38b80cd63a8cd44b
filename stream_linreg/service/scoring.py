"""Scoring one topic into another, so that readers of the output see each row exactly once."""

import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from stream_linreg.errors import StreamLinregError
from stream_linreg.maths.arrays import Ints
from stream_linreg.model.model import Model
from stream_linreg.model.snapshot import Snapshot
from stream_linreg.rows.registry import Registry
from stream_linreg.service.scored_rows import RowScorer, ScoredRows
from stream_linreg.store.store import Store
from stream_linreg.transport.batch_format import Batch, Records
from stream_linreg.transport.cluster import Cluster
from stream_linreg.transport.interface import DeadLetter, Fetch, OffsetGoneError, Partition
from stream_linreg.transport.kafka_dead_letters import KafkaDeadLetters
from stream_linreg.transport.kafka_source import KafkaSource
from stream_linreg.transport.producer import MessageTooLargeError, by_partition, partition_of
from stream_linreg.transport.ropes import Ropes
from stream_linreg.transport.settings import KafkaSettings
from stream_linreg.transport.transactions import Transactions

_log = logging.getLogger(__name__)

_POLL_SECONDS = 0.2


@dataclass(slots=True)
class Totals:
    written: int = 0
    rejected: int = 0


class _Pending(NamedTuple):
    outcome: Future[bool]
    totals: Totals


class _Output(NamedTuple):
    """What a fetch comes to, ready to be written."""

    batches: dict[int, list[Batch]]
    letters: list[DeadLetter]
    totals: Totals


class ServedModel:
    """The store's served model, or None before its first. An outage keeps the last one."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._model: Model | None = None
        self._next_look = 0.0
        self._is_failing = False

    def __call__(self) -> Model | None:
        if time.monotonic() >= self._next_look:
            try:
                self._look()
                self._is_failing = False
            except StreamLinregError as error:
                if self._model is None:
                    raise
                if not self._is_failing:
                    _log.warning("scoring goes on with the last model: %s", error)
                self._is_failing = True
            self._next_look = time.monotonic() + self._store.poll_seconds
        return self._model

    def _look(self) -> None:
        is_current = self._model and self._model.snapshot.version == self._store.head().served
        if not is_current and (served := self._store.served()):
            self._model = Model(Snapshot.from_json(served[1]))


class StreamScorer:
    def __init__(
        self,
        settings: KafkaSettings,
        topic: str,
        output_topic: str,
        current_model: Callable[[], Model | None],
        registry_url: str | None = None,
    ) -> None:
        if topic == output_topic:
            raise StreamLinregError("scoring would read its own output: use another --output-topic")
        self.totals = Totals()
        self._topic = topic
        self._output_topic = output_topic
        self._current_model = current_model
        self._registry = Registry(registry_url)
        # Not an option: a group name shared with `learn` would split the partitions between them.
        self._group = f"stream-linreg-score:{topic}:{output_topic}"
        self._owned: frozenset[Partition] = frozenset()
        self._transactions: Transactions | None = None
        self._refused_size: int | None = None
        self._pending: _Pending | None = None
        with ExitStack() as opened:
            self._cluster = opened.enter_context(closing(Cluster(settings)))
            self._cluster.require_topics([topic, output_topic])
            self._output_partitions = self._cluster.partition_count(output_topic)
            letters = KafkaDeadLetters(settings, f"{output_topic}.rejected")
            self._letters = opened.enter_context(closing(letters))
            source = KafkaSource(settings, [topic], self._group, keys=True)
            self._source = opened.enter_context(closing(source))
            # The next rows are scored while the broker stores these. Only one transaction is open.
            self._committer = opened.enter_context(ThreadPoolExecutor(1, "committer"))
            self.close = opened.pop_all().close

    def run(self, stop: threading.Event, until_idle: bool = False) -> None:
        if (model := self._current_model()) is None:
            _log.warning("the store has no model yet; waiting for `learn` to publish one")
        while model is None:
            if stop.wait(_POLL_SECONDS):
                return
            model = self._current_model()
        while not stop.is_set():
            fetch = self._poll()
            if (owned := self._source.new_assignment()) is not None:
                self._owned = owned
                self._settle()
                self._resume()
            elif fetch.positions:
                model = self._current_model() or model
                scored = RowScorer(model, self._registry).score(fetch.messages)
                output = self._output(fetch, scored)
                if self._settle_or_go_back():
                    self._pass_on(fetch, output)
            # Only a backlog has rows to score meanwhile.
            is_caught_up = self._source.lag() == 0
            if is_caught_up or not fetch.positions:
                is_committed = self._settle_or_go_back()
                if until_idle and is_caught_up and is_committed:
                    return
        self._settle()

    def _settle(self) -> bool:
        """Wait for the transaction that is under way, if any. False if it was aborted."""
        if (pending := self._pending) is None:
            return True
        self._pending = None
        if is_committed := pending.outcome.result():
            self.totals.written += pending.totals.written
            self.totals.rejected += pending.totals.rejected
        return is_committed

    def _settle_or_go_back(self) -> bool:
        if not (is_committed := self._settle()):
            _log.info("a transaction was aborted; going back to the last commit")
            self._resume()
        return is_committed

    def _poll(self) -> Fetch:
        try:
            return self._source.poll(_POLL_SECONDS)
        except OffsetGoneError as error:
            raise StreamLinregError(
                f"{error}; to go on from what is left, run: kafka-consumer-groups.sh "
                f"--bootstrap-server {self._cluster.settings.kafka} --group {self._group} "
                f"--topic {self._topic}:{error.partition.number} "
                "--reset-offsets --to-earliest --execute"
            ) from None

    def _resume(self) -> None:
        """Abort whatever is open, and read on from the last commit."""
        self._transactions = Transactions(self._cluster, self._output_topic, self._source.member)
        committed = self._transactions.committed(self._owned)
        unread = sorted(self._owned.difference(committed))
        self._source.seek(self._source.offsets_at(unread, "earliest") | committed)

    def _output(self, fetch: Fetch, scored: ScoredRows) -> _Output:
        origins, reasons, keys = scored.origins, scored.rejected, None
        if fetch.keys is not None and not fetch.keys.tombstones.all():
            keys = Ropes.of_messages(fetch.keys)[origins]
        records = Records(scored.values, keys)
        if self._refused_size is not None:
            fits = records.sizes() < self._refused_size
            too_large = f"with its prediction, a row is too large for topic {self._output_topic!r}"
            reasons = dict.fromkeys(origins[~fits].tolist(), too_large) | reasons
            records, origins = records[fits], origins[fits]
        letters = [_letter(fetch, index, reasons[index]) for index in sorted(reasons)]
        totals = Totals(len(records), len(letters) + sum(batch.records for batch in fetch.rejected))
        letters += [batch.letter for batch in fetch.rejected]
        return _Output(self._routed(fetch, records, origins), letters, totals)

    def _pass_on(self, fetch: Fetch, output: _Output) -> None:
        # Kept before the commit, so a crash can repeat a dead letter but not lose one.
        self._letters.keep(output.letters)
        outcome = self._committer.submit(self._commit, output.batches, fetch)
        self._pending = _Pending(outcome, output.totals)

    def _commit(self, batches: dict[int, list[Batch]], fetch: Fetch) -> bool:
        try:
            return bool(self._transactions and self._transactions.commit(batches, fetch.positions))
        except MessageTooLargeError as error:
            self._refused_size = error.size
            return False

    def _routed(self, fetch: Fetch, records: Records, origins: Ints) -> dict[int, list[Batch]]:
        """Between topics of one width a row keeps its partition. Else its key, if any, decides."""
        if not len(records):
            return {}
        width = self._cluster.partition_count(self._output_topic) or self._output_partitions
        self._output_partitions = width
        sources = np.array([partition.number for partition in fetch.partitions])
        numbers = sources[fetch.partition_indexes[origins]] % width
        if records.keys and width != len(self._source.partitions()):
            for row, key in enumerate(records.keys.tolist()):
                if key is not None:
                    numbers[row] = partition_of(key, width)
        return by_partition(records, numbers)


def _letter(fetch: Fetch, index: int, reason: str) -> DeadLetter:
    partition = fetch.partitions[fetch.partition_indexes[index]]
    offset, timestamp = int(fetch.offsets[index]), int(fetch.timestamps[index])
    return DeadLetter(partition, offset, reason, fetch.messages[index], timestamp)
