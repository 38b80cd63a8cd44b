"""Making rows and labels durable where the learner reads them."""

import asyncio
import json
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace

import msgspec

from stream_linreg.errors import RowError, StreamLinregError
from stream_linreg.options import ModelOptions
from stream_linreg.rows.bulk import JSON_ERRORS
from stream_linreg.rows.json_text import parse
from stream_linreg.rows.limits import ContentError
from stream_linreg.service.api.bodies import MAX_BODY_BYTES, ROWS_HINT, limit_request
from stream_linreg.service.api.checking import Checked, check_labels, check_rows
from stream_linreg.service.api.replies import HttpError
from stream_linreg.service.api.settings import Backend
from stream_linreg.store.records import Generation
from stream_linreg.store.store import Store
from stream_linreg.transport.interface import Sink
from stream_linreg.transport.opening import open_sink

# Under the megabyte that a Kafka broker takes by default, so that no row fails half-way through.
MAX_ROW_BYTES = 1_000_000
_THREADS = 4
_WAITING_BYTES = 8 * MAX_BODY_BYTES
_QUEUE_SECONDS = 10.0
_GENERATION_SECONDS = 1.0
_BUSY = "earlier rows are still waiting to be written, so these were not: send them again soon"


class Accepted(msgspec.Struct):
    accepted: int
    unlabelled: int | None
    """How many of them lack the label. null until a learner has named it."""


class _Request(msgspec.Struct):
    rows: list[msgspec.Raw]


_split = msgspec.json.Decoder(_Request).decode


class RowWriter:
    def __init__(self, store: Store, backend: Backend) -> None:
        self._store = store
        self._backend = backend
        self._sinks: dict[tuple[str | None, str | None], Sink] = {}
        self._opening = threading.Lock()
        self._generation: Generation | None = None
        self._generation_expires = 0.0
        # Threads of its own: writes that wait out a broker must not hold up other routes.
        self._threads = ThreadPoolExecutor(_THREADS, "write")
        self._waiting_bytes = 0

    async def write_rows(self, body: bytes) -> Accepted:
        return await self._write_soon(self._write_rows, body)

    async def write_labels(self, body: bytes) -> Accepted:
        return await self._write_soon(self._write_labels, body)

    async def write_checked(self, rows: Sequence[bytes], ids: Sequence[str | None]) -> None:
        await asyncio.wrap_future(self._threads.submit(self._send, Checked(rows, ids, None)))

    @contextmanager
    def holding(self, size: int) -> Iterator[None]:
        """Count a body among those that wait to be written, unless there are too many."""
        if self._waiting_bytes > _WAITING_BYTES:
            raise HttpError(503, _BUSY)
        self._waiting_bytes += size
        try:
            yield
        finally:
            self._waiting_bytes -= size

    def close(self) -> None:
        self._threads.shutdown(cancel_futures=True)
        for sink in self._sinks.values():
            sink.close()

    def options(self) -> ModelOptions | None:
        """The learner's, as far as they are known. Blocks."""
        if generation := self._current_generation():
            return msgspec.convert(generation.options, ModelOptions)
        return self._backend.options

    async def _write_soon(self, write: Callable[[list[bytes]], Accepted], body: bytes) -> Accepted:
        deadline = time.monotonic() + _QUEUE_SECONDS

        def write_in_time() -> Accepted:
            # Its client may have given up and sent the rows again, which would be learned twice.
            if time.monotonic() > deadline:
                raise HttpError(503, _BUSY)
            return write(row_texts(body))

        with self.holding(len(body)):
            return await asyncio.wrap_future(self._threads.submit(write_in_time))

    def _write_rows(self, rows: list[bytes]) -> Accepted:
        generation = self._current_generation()
        rules = generation.origin.join if generation else None
        return self._send(check_rows(rows, self.options(), rules.id if rules else None))

    def _write_labels(self, labels: list[bytes]) -> Accepted:
        generation, options = self._current_generation(), self.options()
        if generation is None or options is None:
            raise HttpError(503, "no learner has started on this store yet: send them again soon")
        if (rules := generation.origin.join) is None:
            raise HttpError(409, "labels need a learner with --id; or send whole rows to /rows")
        return self._send(check_labels(labels, options, rules.id), rules.label_topic)

    def _send(self, checked: Checked, topic: str | None = None) -> Accepted:
        rows, keys = checked.rows, None
        if any(checked.ids):
            # One write, so that it fails as one. A row without an id may go to any partition.
            keys = [
                (key or str(hash(row))).encode() for key, row in zip(checked.ids, rows, strict=True)
            ]
        try:
            if rows:
                self._sink(topic).send(rows, keys)
        except (StreamLinregError, OSError) as error:
            raise HttpError(503, f"the rows were not confirmed: {error}") from None
        return Accepted(len(rows), checked.unlabelled)

    def _current_generation(self) -> Generation | None:
        if self._generation is None or time.monotonic() > self._generation_expires:
            try:
                self._generation = self._store.generation()
            except StreamLinregError as error:
                # Rows can still reach Kafka while the store is away.
                if self._generation is None:
                    raise HttpError(503, str(error)) from None
            self._generation_expires = time.monotonic() + _GENERATION_SECONDS
        return self._generation

    def _sink(self, topic: str | None) -> Sink:
        backend = self._backend
        brokers, topic = backend.kafka.kafka, topic or backend.topic
        if generation := self._current_generation():
            brokers = brokers or generation.origin.kafka
            topic = topic or next(iter(generation.origin.topics), None)
        if brokers and not topic:
            raise StreamLinregError("no topic is known yet: start `learn`, or give `serve` --topic")
        with self._opening:
            if (brokers, topic) not in self._sinks:
                settings = replace(backend.kafka, kafka=brokers)
                self._sinks[brokers, topic] = open_sink(settings, backend.store, topic)
            return self._sinks[brokers, topic]


def row_texts(body: bytes) -> list[bytes]:
    """Each row as it was written, so that no number is rounded on its way."""
    limit_request(body)
    try:
        rows = list(map(bytes, _split(body).rows))
    except JSON_ERRORS:
        rows = _rewritten_rows(body)
    for index, row in enumerate(rows):
        if row[0] != ord("{"):
            raise RowError(index, None, 'a row must be an object, such as {"area": 2104}')
        if len(row) > MAX_ROW_BYTES:
            raise HttpError(413, f"row {index} is over {MAX_ROW_BYTES:,} bytes")
    return rows


def _rewritten_rows(body: bytes) -> list[bytes]:
    """For a body with the bare NaN that Python writes, which only its own module keeps as it is."""
    try:
        request = parse(body)
    except ContentError as error:
        raise StreamLinregError(f"the body cannot be read: {error}") from None
    rows = request.get("rows") if isinstance(request, dict) else None
    if not isinstance(rows, list):
        raise StreamLinregError(f"the body has no list of rows: {ROWS_HINT}")
    return [json.dumps(row).encode() for row in rows]
