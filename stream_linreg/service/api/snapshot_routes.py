"""The routes that give out models and what they have seen."""

import asyncio
import hashlib
from typing import Annotated, Literal

from fastapi import APIRouter, Path, Query, Request, Response
from msgspec import Struct

from stream_linreg.model.snapshot import ColumnSummary, Errors, Snapshot
from stream_linreg.service.api.models import Loaded
from stream_linreg.service.api.openapi import gives
from stream_linreg.service.api.replies import json_reply
from stream_linreg.service.api.state import Shared

router = APIRouter(tags=["Snapshots"])

Format = Annotated[Literal["json", "onnx", "sql"], Query()]

_MEDIA_TYPES = {
    "json": "application/json",
    "onnx": "application/octet-stream",
    "sql": "text/plain; charset=utf-8",
}
_DOWNLOAD = gives(Snapshot)
_DOWNLOAD[304] = {"description": "The ETag in If-None-Match still holds"}
_DOWNLOAD[200]["content"] |= {"application/octet-stream": {}, "text/plain": {}}


class KeptVersion(Struct):
    version: int
    created: str
    rows: int
    recent: Errors


class Versions(Struct):
    served: int | None
    pinned: bool
    snapshots: list[KeptVersion]
    """Oldest first."""


class Summary(Struct):
    version: int | None
    rows: int
    columns: dict[str, ColumnSummary]


@router.get("/snapshot", responses=_DOWNLOAD)
async def served_snapshot(request: Request, state: Shared, format: Format = "json") -> Response:
    """The served model: as JSON, as an ONNX graph, or as a SQL query."""
    return await asyncio.to_thread(_download, request, await state.models.get(), format)


@router.get("/snapshots", responses=gives(Versions))
def kept_versions(state: Shared) -> Response:
    """The versions that the store keeps. Older ones are thinned out."""
    kept = [KeptVersion(v.version, v.created, v.rows, v.recent) for v in state.store.versions()]
    head = state.store.head()
    return json_reply(Versions(head.served, head.pinned is not None, kept))


@router.get("/snapshots/{version}", responses=_DOWNLOAD)
async def kept_snapshot(
    request: Request,
    state: Shared,
    version: Annotated[int, Path(ge=1, examples=[1])],
    format: Format = "json",
) -> Response:
    """One of the kept versions."""
    return await asyncio.to_thread(_download, request, await state.models.get(version), format)


@router.get("/summary", responses=gives(Summary))
async def column_summaries(state: Shared) -> Response:
    """For each column, over all rows in the served model."""
    if not await state.models.is_ready():
        return json_reply(Summary(None, 0, {}))
    snapshot = (await state.models.get()).model.snapshot
    return json_reply(Summary(snapshot.version, snapshot.rows, snapshot.summary))


def _download(request: Request, loaded: Loaded, format: str) -> Response:
    snapshot = loaded.model.snapshot
    # Not the version number, which a new store would use again.
    tag = f'"{hashlib.sha256(loaded.json).hexdigest()[:24]}-{format}"'
    headers = {"ETag": tag, "Cache-Control": "no-cache"}
    if tag in request.headers.get("if-none-match", ""):
        return Response(status_code=304, headers=headers)
    data = loaded.json if format == "json" else _export(snapshot, format)
    headers["Content-Disposition"] = f'attachment; filename="model-{snapshot.version}.{format}"'
    return Response(data, headers=headers, media_type=_MEDIA_TYPES[format])


def _export(snapshot: Snapshot, format: str) -> bytes:
    if format == "sql":
        from stream_linreg.model.exports.sql import to_sql

        return to_sql(snapshot).encode()
    from stream_linreg.model.exports.onnx import to_onnx

    return to_onnx(snapshot)
