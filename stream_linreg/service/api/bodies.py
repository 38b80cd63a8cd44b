"""Request bodies, and the limits that are checked before one is decoded."""

from codecs import BOM_UTF8

import msgspec
import numpy as np
from starlette.requests import Request
from starlette.types import Receive

from stream_linreg.errors import StreamLinregError
from stream_linreg.rows.bulk import JSON_ERRORS
from stream_linreg.service.api.access import Headers
from stream_linreg.service.api.replies import HttpError

MAX_BODY_BYTES = 16 << 20
MAX_ROWS = 50_000
MAX_CONTAINERS = 1_000_000
"""An empty object or array takes 3 bytes in a body, and 70 once it is decoded."""
MAX_CELLS = 10_000_000
"""Rows times the model's fields: a row that lacks a field still takes room for it."""
MAX_EXPLAINED_CELLS = 1_000_000

ROWS_HINT = 'send {"rows": [{"area": 2104}]}'


class _AnyRow(msgspec.Struct, gc=False):
    pass


class _Outline(msgspec.Struct):
    rows: list[_AnyRow]


_decode_outline = msgspec.json.Decoder(_Outline).decode


async def read_body(headers: Headers, receive: Receive) -> bytes:
    """The body, whatever its Content-Type says: `curl -d` calls JSON a form."""
    if int(headers.get(b"content-length", 0)) > MAX_BODY_BYTES:
        raise _too_large()
    if headers.get(b"content-encoding", b"identity") != b"identity":
        raise HttpError(415, "compressed bodies are not read: send plain JSON")
    parts, size = [], 0
    while True:
        message = await receive()
        if message["type"] == "http.disconnect":
            raise HttpError(400, "the client left before the body ended")
        parts.append(message.get("body", b""))
        if (size := size + len(parts[-1])) > MAX_BODY_BYTES:
            raise _too_large()
        if not message.get("more_body"):
            return b"".join(parts).removeprefix(BOM_UTF8)


async def body_of(request: Request) -> bytes:
    return await read_body(dict(request.scope["headers"]), request.receive)


def limit_containers(body: bytes) -> None:
    if len(body) > MAX_CONTAINERS and _count(body, "{") + _count(body, "[") > MAX_CONTAINERS:
        raise HttpError(
            413, f"the body has over {MAX_CONTAINERS:,} objects and arrays: send fewer at a time"
        )


def limit_rows(count: int) -> None:
    if count > MAX_ROWS:
        raise HttpError(413, f"the request has over {MAX_ROWS:,} rows: send fewer at a time")


def limit_request(body: bytes) -> None:
    """Refuse a `{"rows": [...]}` that is past a limit, without building its rows."""
    limit_containers(body)
    # Rows have commas between them, so most bodies are cleared by a count.
    if len(body) < MAX_ROWS or _count(body, ",") < MAX_ROWS:
        return
    try:
        # Python writes these bare. Their values do not matter to a count.
        outline = _decode_outline(body.replace(b"NaN", b"0").replace(b"Infinity", b"0"))
    except JSON_ERRORS as error:
        raise StreamLinregError(f"the body cannot be read ({error}): {ROWS_HINT}") from None
    limit_rows(len(outline.rows))


def _count(body: bytes, sign: str) -> int:
    """Ten times as fast as `bytes.count`."""
    return int(np.count_nonzero(np.frombuffer(body, np.uint8) == ord(sign)))


def _too_large() -> HttpError:
    return HttpError(413, f"the body is over {MAX_BODY_BYTES >> 20} MiB: send fewer rows at a time")
