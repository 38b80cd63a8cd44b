"""Feeding rows into the stream: to a topic or to the API, at full speed or at a steady rate."""

import math
import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress

import msgspec

from stream_linreg.errors import RowError, StreamLinregError
from stream_linreg.rows.bulk import JSON_ERRORS
from stream_linreg.rows.files.chunk import Chunk
from stream_linreg.service.api.settings import WRITE_TOKEN_VARIABLE
from stream_linreg.transport.interface import Sink

_MAX_ROWS = 10_000
_MAX_BYTES = 8_000_000 - len('{"rows":[]}')
_TICK_SECONDS = 0.01
# A send that was slow is made up for, but a long stall is not repaid in a burst.
_MAX_ARREARS_SECONDS = 0.25


class _Refusal(msgspec.Struct):
    detail: str
    row: int


class ApiSink:
    """Sends each batch of JSON rows as one request to `POST /rows`."""

    def __init__(self, url: str) -> None:
        import httpx  # Slow to load, and Kafka has no use for it.

        try:
            address = httpx.URL(url if "://" in url else f"http://{url}")
        except httpx.InvalidURL:
            address = httpx.URL()
        if address.scheme not in ("http", "https") or not address.host:
            raise StreamLinregError("--url must be the API's address, like http://127.0.0.1:8000")
        self._url = address.copy_with(path=address.path.rstrip("/").removesuffix("/rows") + "/rows")
        self._shown = self._url.copy_with(userinfo=b"", query=None)
        headers = {"Content-Type": "application/json"}
        if token := os.environ.get(WRITE_TOKEN_VARIABLE, "").strip():
            # The client's own complaint would print the token.
            if not (token.isascii() and token.isprintable()):
                raise StreamLinregError(f"{WRITE_TOKEN_VARIABLE} must be one line of ASCII")
            headers["Authorization"] = f"Bearer {token}"
        # The API may itself wait half a minute for Kafka before it answers.
        self._client = httpx.Client(headers=headers, timeout=httpx.Timeout(60, connect=10))

    def send(self, values: Sequence[bytes], keys: Sequence[bytes] | None = None) -> None:
        """The API chooses keys itself. Nothing is sent twice, since it would be learned twice.

        After a `RowError`, none of the rows was stored.
        """
        import httpx

        try:
            reply = self._client.post(self._url, content=b'{"rows":[%b]}' % b",".join(values))
        except httpx.HTTPError as error:
            raise StreamLinregError(
                f"no answer from {self._shown} ({error or type(error).__name__}): "
                "check --url, and that the service runs"
            ) from None
        if reply.status_code in (401, 403):
            raise StreamLinregError(
                f"{self._shown} answered {reply.status_code}: "
                f"set {WRITE_TOKEN_VARIABLE} to the service's write token"
            )
        if reply.status_code == 422:
            with suppress(*JSON_ERRORS):
                refusal = msgspec.json.decode(reply.content, type=_Refusal)
                if 0 <= refusal.row < len(values):
                    reason = refusal.detail.removeprefix(f"row {refusal.row}: ")
                    raise RowError(refusal.row, None, _one_line(reason))
        if reply.status_code != 202:
            said = _one_line(reply.text)
            raise StreamLinregError(f"{self._shown} answered {reply.status_code}: {said}")

    def close(self) -> None:
        self._client.close()


def _one_line(text: str) -> str:
    return "".join(filter(str.isprintable, " ".join(text[:300].split())))


class Feeder:
    """Sends messages in order, in batches that every sink takes, at most `rate` a second."""

    def __init__(
        self,
        sink: Sink,
        rate: float | None = None,
        *,
        clock: Callable[[], float] = time.monotonic,
        sleep: Callable[[float], object] = time.sleep,
    ) -> None:
        if rate is not None and not 0 < rate < math.inf:
            raise StreamLinregError(f"--rate is rows per second and must be above 0, not {rate:g}")
        self.sent = 0
        """How many messages the sink has confirmed."""
        self.refused: dict[int, str] = {}
        """The messages of the last `feed` that the sink would not take, and why."""
        self._sink = sink
        self._rate = rate
        self._clock = clock
        self._sleep = sleep
        self._due: float | None = None

    def feed(self, messages: Sequence[bytes]) -> None:
        self.refused = {}
        start, most = 0, _MAX_ROWS
        while start < len(messages):
            batch = _within_size(messages[start : start + min(most, self._wait_for_turn())])
            try:
                self._sink.send(batch)
            except RowError as error:
                # Send up to the bad row, then on in short batches, as more may be close behind.
                most = max(1, error.row)
                if error.row == 0:
                    self.refused[start] = error.cause
                    start += 1
                continue
            most = min(2 * most, _MAX_ROWS)
            start += len(batch)
            self.sent += len(batch)
            if self._rate is not None and self._due is not None:
                self._due += len(batch) / self._rate

    def _wait_for_turn(self) -> int:
        """Returns how many messages may go now."""
        if self._rate is None:
            return _MAX_ROWS
        now = self._clock()
        self._due = now if self._due is None else max(self._due, now - _MAX_ARREARS_SECONDS)
        if self._due > now:
            self._sleep(self._due - now)
        return min(math.ceil(self._rate * max(now - self._due, _TICK_SECONDS)), _MAX_ROWS)


def _within_size(messages: Sequence[bytes]) -> Sequence[bytes]:
    while len(messages) > 1 and sum(map(len, messages)) + len(messages) > _MAX_BYTES:
        messages = messages[: len(messages) // 2]
    return messages


def feed_chunks(chunks: Iterable[Chunk], feeder: Feeder) -> Iterator[str]:
    """Send a file's usable rows, and yield the address and reason of each of the others."""
    try:
        for chunk in chunks:
            for row, reason in chunk.rejected.items():
                yield f"{chunk.where(row)}: {reason}"
            yield from _feed_chunk(chunk, feeder)
    except StreamLinregError as error:
        raise StreamLinregError(f"{error} ({feeder.sent:,} rows were sent before that)") from None


def _feed_chunk(chunk: Chunk, feeder: Feeder) -> list[str]:
    """Returns the address and reason of each row that the sink refused."""

    def where(messages: Iterable[int]) -> Iterator[str]:
        usable = [row for row in range(len(chunk)) if row not in chunk.rejected]
        return (chunk.where(usable[message]) for message in messages)

    messages, before = chunk.messages(), feeder.sent
    try:
        feeder.feed(messages)
    except StreamLinregError as error:
        (start,) = where([feeder.sent - before + len(feeder.refused)])
        raise StreamLinregError(f"the batch from {start} on was not confirmed: {error}") from None
    if not (refused := feeder.refused):
        return []
    return [f"{place}: {why}" for place, why in zip(where(refused), refused.values(), strict=True)]
