"""The routes put together as one ASGI app."""

import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles
from fastapi_offline import FastAPIOffline
from starlette.exceptions import HTTPException

from stream_linreg.errors import StreamLinregError
from stream_linreg.service.api import health_routes, inference_routes, row_routes, snapshot_routes
from stream_linreg.service.api.access import Access
from stream_linreg.service.api.gate import Gate
from stream_linreg.service.api.openapi import describe
from stream_linreg.service.api.replies import HttpError, error_reply
from stream_linreg.service.api.state import State

_STATIC = Path(__file__).with_name("static")
_PAGE_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)


def create_app(state: State, access: Access) -> Gate:
    app = FastAPIOffline(
        title="stream-linreg",
        summary="An online linear model: send it rows, and ask it for predictions.",
        version="1",
        redoc_url=None,
        static_url="/docs-static",
        # By default the page would ask an outside service to check the spec.
        swagger_ui_parameters={"validatorUrl": None},
        lifespan=_following_store,
        exception_handlers=dict.fromkeys(
            (StreamLinregError, RequestValidationError, HTTPException), _explain
        ),
    )
    app.state.parts, app.state.access = state, access
    for routes in (row_routes, snapshot_routes, health_routes, inference_routes):
        app.include_router(routes.router)
    app.add_route("/", _dashboard, include_in_schema=False)
    app.mount("/static", StaticFiles(directory=_STATIC))
    describe(app)
    return Gate(app, access, state)


@asynccontextmanager
async def _following_store(app: FastAPI) -> AsyncIterator[None]:
    state: State = app.state.parts
    stop = threading.Event()
    threading.Thread(target=state.models.follow, args=(stop,), name="models", daemon=True).start()
    yield
    stop.set()
    state.writer.close()


async def _dashboard(request: Request) -> Response:
    headers = {"Content-Security-Policy": _PAGE_POLICY, "Cache-Control": "no-cache"}
    return FileResponse(_STATIC / "index.html", headers=headers)


async def _explain(request: Request, error: Exception) -> Response:
    """Every refusal has one form, whoever raised it."""
    path = request.scope["path"]
    if isinstance(error, HTTPException):
        return error_reply(HttpError(error.status_code, error.detail), path, error.headers)
    if isinstance(error, RequestValidationError):
        first = error.errors()[0]
        error = StreamLinregError(f"parameter {first['loc'][-1]!r}: {first['msg']}")
    assert isinstance(error, StreamLinregError)
    return error_reply(error, path)
