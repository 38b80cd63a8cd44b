"""JSON replies, and errors as replies."""

from collections.abc import Mapping
from typing import Any

import msgspec
from starlette.responses import Response

from stream_linreg.errors import RowError, StreamLinregError
from stream_linreg.store.objects import StoreUnavailableError


class HttpError(StreamLinregError):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Problem(msgspec.Struct, omit_defaults=True):
    """Why a request was refused. Rows are counted from 0."""

    detail: str
    row: int | None = None
    field: str | None = None


_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}


def json_reply(
    content: Any, status: int = 200, headers: Mapping[str, str] | None = None
) -> Response:
    return Response(msgspec.json.encode(content), status, headers, "application/json")


def error_reply(
    error: StreamLinregError, path: str, headers: Mapping[str, str] | None = None
) -> Response:
    """An error with no status of its own is about the request's content."""
    status = error.status if isinstance(error, HttpError) else 422
    if isinstance(error, StoreUnavailableError):
        status = 503
    message = str(error).encode(errors="replace").decode()
    headers = headers or _HEADERS.get(status)
    if path.startswith("/v2"):
        # The Open Inference Protocol has its own form of error.
        return json_reply({"error": message}, 400 if status == 422 else status, headers)
    if isinstance(error, RowError):
        return json_reply(Problem(message, error.row, error.field), status)
    return json_reply(Problem(message), status, headers)
