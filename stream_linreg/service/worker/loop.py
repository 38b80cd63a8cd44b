"""The worker's loop: read, learn, and now and then checkpoint and publish."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Literal

import numpy as np

from stream_linreg.errors import StreamLinregError
from stream_linreg.options import ModelOptions
from stream_linreg.rows.decoder import Decoded, Decoder, RegistryUnavailableError, portion_of
from stream_linreg.service.worker.assignment import Assignment
from stream_linreg.service.worker.generations import Generations, name_of
from stream_linreg.service.worker.joining import JoiningAssignment
from stream_linreg.service.worker.pacing import Chore
from stream_linreg.service.worker.publisher import Publisher, has_reached
from stream_linreg.service.worker.pulse import Pulse
from stream_linreg.service.worker.rejects import Rejects
from stream_linreg.store.objects import StoreUnavailableError
from stream_linreg.store.store import Store
from stream_linreg.transport.interface import Fetch, Partition, Source

_log = logging.getLogger(__name__)

# Each pair is the least rest between two runs, and the most of the worker's time that they take.
_LIVE_ROUND = 0.04, 0.4
_BUCKET_ROUND = 1.0, 0.4
_BACKLOG_ROUND = 0.5, 0.02
_LOOKING = 1.0, 0.005
_TIDYING = 2.0, 0.005
_VERIFYING = 3.0, 0.001

_GATHER_SECONDS = 0.02
"""A step costs much the same for 1 row as for 100, so a live stream is left to collect."""
_IDLE_POLL_SECONDS = 0.25
_BACKLOG_SECONDS = 0.25
"""Being behind for this long is a backlog, where throughput counts for more than freshness."""
_RETRY_SECONDS = 0.5
_UNANSWERED_SECONDS = 15.0


class OutageError(StreamLinregError):
    """Something that the worker needs is away. The step can be tried again."""


class Worker:
    def __init__(
        self,
        store: Store,
        source: Source,
        generations: Generations,
        options: ModelOptions,
        decoder: Decoder,
        rejects: Rejects,
        pulse: Pulse,
    ) -> None:
        self._store = store
        self._source = source
        self._generations = generations
        self._options = options
        self._decoder = decoder
        self._rejects = rejects
        self._pulse = pulse
        self.generation = generations.enter()
        self._wanted: frozenset[Partition] | None = None
        """Partitions that are assigned, and still to be loaded."""
        self._assignment: Assignment | None = None
        self._publisher: Publisher | None = None
        self._partitions = source.partitions()
        self._undecoded: Fetch | None = None
        self._caught_up = self._answered = self._next_poll = time.monotonic()
        self._rounds, self._looks = Chore(), Chore()
        self._tidying, self._verifying = Chore(), Chore()
        self._is_tidy = False

    def run(self, must_stop: Callable[[], bool], until_idle: bool) -> None:
        ends = self._source.offsets_at(self._partitions, "latest") if until_idle else {}
        targets = {name_of(p, self.generation.identities): end for p, end in ends.items()}
        while not must_stop() and not (until_idle and self._has_published(targets)):
            try:
                self._read()
            except OutageError:
                time.sleep(_RETRY_SECONDS)
            try:
                self._do_chores()
            except OutageError:
                time.sleep(_RETRY_SECONDS)
            self.beat("running")
        self.finish_round()
        if until_idle and not must_stop():
            self._require_rows()

    def finish_round(self) -> None:
        """Letters, then checkpoints, then a version: each is durable before the next."""
        if (assignment := self._assignment) is None:
            return
        with self._rounds.timed():
            if not assignment.is_saved:
                self._keep_letters()
                with self._waiting_out("store", StoreUnavailableError):
                    assignment.save()
                self._source.report(assignment.offsets)
                self._is_tidy = False
            if self._publisher is not None:
                with self._waiting_out("store", StoreUnavailableError):
                    settled = self._publisher.settled
                    assignment.observe()
                    self._publisher.publish()
                    self._is_tidy &= self._publisher.settled is settled

    def beat(self, state: Literal["running", "stopped", "failed"]) -> None:
        lag, partitions = self._lag(), len(self._partitions)
        self._pulse.beat(self._assignment, partitions, lag, self._rejects.recent, state)

    def _lag(self) -> int | None:
        lag = self._source.lag()
        if lag is not None and self._undecoded is not None:
            lag += len(self._undecoded.offsets)
        return lag

    def _read(self) -> None:
        if self._wanted is not None:
            self._load(self._wanted)
        if self._rejects.is_full:
            self._keep_letters()
        fetch, self._undecoded = self._undecoded or self._poll(), None
        if (owned := self._source.new_assignment()) is not None:
            self._hand_over(owned)
        elif self._assignment is not None and fetch.positions:
            self._undecoded = fetch
            fetch, rest = fetch.split(portion_of(fetch.messages))
            with self._waiting_out("registry", RegistryUnavailableError):
                decoded = self._decoder.decode(fetch.messages)
            self._undecoded = rest
            self._learn(self._assignment, fetch, decoded)

    def _poll(self) -> Fetch:
        time.sleep(max(0.0, self._next_poll - time.monotonic()))
        timeout = _IDLE_POLL_SECONDS
        if self._needs_round():
            timeout = min(timeout, self._rounds.wait(*self._round_pace()))
        fetch = self._source.poll(timeout)
        now, lag = time.monotonic(), self._source.lag()
        if lag == 0:
            self._caught_up = now
            self._pulse.progress()
            if fetch.positions:
                self._next_poll = now + _GATHER_SECONDS
        if lag is not None or fetch.positions:
            self._answered = now
        is_unanswered = now - self._answered > _UNANSWERED_SECONDS
        line = "Kafka has not answered this worker for a while: check the brokers"
        self._pulse.set_problem("kafka", line if is_unanswered else None)
        return fetch

    def _learn(self, assignment: Assignment, fetch: Fetch, decoded: Decoded) -> None:
        outcome = assignment.learn(fetch, decoded, self._lag() or 0)
        self._rejects.add(outcome.letters)
        self._pulse.progress(outcome.rows, decoded.dropped_fields)
        if assignment.has_rows:
            self._pulse.set_problem("label", None)
        elif len(decoded.columns) and assignment.join_counts is None:
            self._pulse.set_problem("label", _missing_label(self._options.label, decoded))

    def _hand_over(self, owned: frozenset[Partition]) -> None:
        """A checkpoint of partitions that we have lost is as right as any, and saves work."""
        previous, self._assignment, self._publisher = self._assignment, None, None
        self._wanted = owned
        if previous is not None and not previous.is_saved:
            self._keep_letters()
            with self._waiting_out("store", StoreUnavailableError):
                previous.save()

    def _load(self, owned: frozenset[Partition]) -> None:
        with self._waiting_out("store", StoreUnavailableError):
            self.generation = self._generations.follow()
            given = self._store, self.generation, self._options, owned
            rules = self.generation.origin.join
            assignment = JoiningAssignment(*given, rules) if rules and owned else Assignment(*given)
        self._source.seek(assignment.offsets)
        self._assignment, self._wanted, self._undecoded = assignment, None, None
        self._partitions = self._source.partitions()
        if self._partitions[0] in owned:
            self._publisher = Publisher(self._store, self._source, self._options, assignment)
        self._caught_up = time.monotonic()
        self._pulse.progress()
        names = ",".join(f"{topic}/{number}" for topic, number in assignment.partitions)
        _log.info("learning", extra={"partitions": names, "publishes": bool(self._publisher)})

    def _do_chores(self) -> None:
        if (assignment := self._assignment) is None:
            return
        if self._needs_round() and self._rounds.is_due(*self._round_pace()):
            self.finish_round()
        if self._looks.is_due(*_LOOKING):
            with self._waiting_out("reading", StoreUnavailableError), self._looks.timed():
                if self._store.generation_number() != self.generation.number:
                    self._wanted = frozenset(assignment.partitions)
                    self._assignment = self._publisher = None
                    return
                if self._publisher is None and not self._is_idle():
                    assignment.observe()
        if assignment.is_saved and self._is_idle() and self._verifying.is_due(*_VERIFYING):
            with self._waiting_out("reading", StoreUnavailableError), self._verifying.timed():
                assignment.verify()
        if self._publisher and not self._is_tidy and self._tidying.is_due(*_TIDYING):
            with self._waiting_out("tidying", StreamLinregError), self._tidying.timed():
                self._publisher.tidy()
            self._is_tidy = True

    def _needs_round(self) -> bool:
        if (assignment := self._assignment) is None:
            return False
        if self._publisher is None:
            return not assignment.is_saved
        is_alone = len(assignment.partitions) == len(self._partitions)
        return not (assignment.is_saved and is_alone and self._publisher.is_settled)

    def _round_pace(self) -> tuple[float, float]:
        if self._source.lag() != 0 and time.monotonic() - self._caught_up > _BACKLOG_SECONDS:
            return _BACKLOG_ROUND
        return _LIVE_ROUND if self._store.objects.is_local else _BUCKET_ROUND

    def _is_idle(self) -> bool:
        return self._source.lag() == 0 and time.monotonic() - self._next_poll > 1.0

    def _has_published(self, targets: dict[str, int]) -> bool:
        if self._assignment is None or self._source.lag() != 0:
            return False
        if self._publisher is not None:
            manifest = self._publisher.settled
        else:
            try:
                manifest = latest.manifest if (latest := self._store.latest()) else None
            except StoreUnavailableError:
                return False
        if not manifest or manifest.generation != self.generation.number:
            return False
        return has_reached(manifest.offsets, targets)

    def _require_rows(self) -> None:
        """Exiting 0 would tell a script that there is a model of these rows."""
        assignment = self._assignment
        if assignment and not assignment.has_rows:
            rejected = sum(saved.position.rejected for saved in assignment.saved)
            if rejected:
                raise StreamLinregError(
                    self._pulse.problem
                    or f"all {rejected} rows were rejected: `stream-linreg rejected` says why"
                )

    def _keep_letters(self) -> None:
        with self._waiting_out("dead letters", StreamLinregError):
            self._rejects.keep()

    @contextmanager
    def _waiting_out(self, kind: str, outage: type[StreamLinregError]) -> Iterator[None]:
        try:
            yield
        except outage as error:
            self._pulse.set_problem(kind, str(error))
            raise OutageError(str(error)) from None
        self._pulse.set_problem(kind, None)


def _missing_label(label: str, decoded: Decoded) -> str | None:
    columns = decoded.columns
    if label in columns.texts or not np.isnan(columns.number(label)).all():
        return None
    others = ", ".join(name for name in columns.field_names()[:20] if name != label)
    return f"no row has the label {label!r}; they have {others}: start again with another --label"
