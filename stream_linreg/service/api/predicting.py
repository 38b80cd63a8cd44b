"""Scores together the small requests that arrive in one turn of the event loop.

A call into numpy costs the same for one row as for thirty, so under load most requests get their
share of it for free. Nothing waits on a timer, and each reply is what it would have been alone.
"""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import msgspec

from stream_linreg.errors import StreamLinregError
from stream_linreg.model.model import Model
from stream_linreg.rows.bulk import JSON_ERRORS
from stream_linreg.rows.columns import Columns
from stream_linreg.service.api.answers import Extras, Scored
from stream_linreg.service.api.bodies import limit_request
from stream_linreg.service.api.metrics import Metrics

_SHARED_BYTES = 4096
_LOOP_BYTES = 1 << 20
"""A larger body is scored in a thread, so that it does not hold up the small ones."""
_LARGE_AT_ONCE = 2
_KNOWN_QUERIES = 64

_Result = TypeVar("_Result")


class _Request(msgspec.Struct, gc=False, forbid_unknown_fields=True):
    rows: list[dict[str, Any]]


_decode = msgspec.json.Decoder(_Request).decode
_encode = msgspec.json.Encoder().encode


@dataclass(slots=True)
class _Waiting:
    body: bytes
    reply: bytes | None = None
    """Stays None if the request has to be scored alone."""


class Asked(NamedTuple):
    version: int | None = None
    extras: Extras = Extras()


class Predictor:
    def __init__(self, metrics: Metrics) -> None:
        self.queries = {b"": Asked()}
        """Query strings that FastAPI has already read. Clients repeat the same few."""
        self._metrics = metrics
        self._waiting: dict[tuple[Model, Extras], list[_Waiting]] = defaultdict(list)
        self._large = asyncio.Semaphore(_LARGE_AT_ONCE)

    def remember(self, query: bytes, asked: Asked) -> None:
        if len(self.queries) >= _KNOWN_QUERIES:
            self.queries = {b"": Asked()}
        self.queries[query] = asked

    async def reply(self, model: Model, body: bytes, extras: Extras) -> bytes:
        if len(body) <= _SHARED_BYTES:
            request = _Waiting(body)
            self._waiting[model, extras].append(request)
            await asyncio.sleep(0)
            if self._waiting:
                self._score_waiting()
            if request.reply is not None:
                return request.reply
        return await self.run_sized(len(body), lambda: self._reply_alone(model, body, extras))

    async def run_sized(self, size: int, work: Callable[[], _Result]) -> _Result:
        """Do the work for a body of this size, here or in a thread."""
        if size <= _LOOP_BYTES:
            return work()
        async with self._large:
            return await asyncio.to_thread(work)

    def decode(self, model: Model, body: bytes) -> Columns:
        limit_request(body)
        return model.decoder().decode_request(body)

    def score(self, model: Model, columns: Columns, extras: Extras) -> Scored:
        """Raises for the first row that cannot be predicted."""
        scored = Scored(model, columns, extras)
        scored.scores.raise_first_error()
        self._metrics.count_predictions(model, scored.scores)
        return scored

    def _reply_alone(self, model: Model, body: bytes, extras: Extras) -> bytes:
        return _encode(self.score(model, self.decode(model, body), extras).answer())

    def _score_waiting(self) -> None:
        groups, self._waiting = self._waiting, defaultdict(list)
        for (model, extras), requests in groups.items():
            # After any fault each request is scored alone, and so gets only its own error.
            if len(requests) > 1:
                with suppress(StreamLinregError, *JSON_ERRORS):
                    self._score_together(model, requests, extras)

    def _score_together(self, model: Model, requests: Sequence[_Waiting], extras: Extras) -> None:
        rows: list[dict[str, Any]] = []
        spans = []
        for request in requests:
            start = len(rows)
            rows += _decode(request.body).rows
            spans.append(slice(start, len(rows)))
        scored = self.score(model, model.decoder().from_python(rows), extras)
        for request, span in zip(requests, spans, strict=True):
            request.reply = _encode(scored.answer(span))
