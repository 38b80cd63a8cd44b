"""What every request passes first: access, timing, errors, and a short cut for /predict."""

from time import perf_counter

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from stream_linreg.errors import StreamLinregError
from stream_linreg.service.api.access import Access, Headers
from stream_linreg.service.api.bodies import read_body
from stream_linreg.service.api.predicting import Asked
from stream_linreg.service.api.replies import error_reply
from stream_linreg.service.api.state import State

_JSON = (b"content-type", b"application/json")
_GUARDS = (
    (b"x-content-type-options", b"nosniff"),
    (b"cross-origin-resource-policy", b"same-origin"),
    (b"x-frame-options", b"DENY"),
)


class Gate:
    def __init__(self, app: ASGIApp, access: Access, state: State) -> None:
        self._app = app
        self._access = access
        self._state = state

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        started = perf_counter()
        method, path, headers = scope["method"], scope["path"], dict(scope["headers"])
        route = path if path == "/predict" else None
        try:
            self._access.check(method, path, headers, self._state.models.id_field is not None)
            asked = self._state.predictor.queries.get(scope["query_string"])
            if route and method == "POST" and asked is not None:
                status = await self._predict(asked, headers, receive, send)
            else:
                status = await _guarded(self._app, scope, receive, send)
        except StreamLinregError as error:
            status = await _guarded(error_reply(error, path), scope, receive, send)
        except Exception:
            self._state.metrics.request_seconds(_route(scope), 500).observe(0.0)
            raise
        seconds = self._state.metrics.request_seconds(route or _route(scope), status)
        seconds.observe(perf_counter() - started)

    async def _predict(self, asked: Asked, headers: Headers, receive: Receive, send: Send) -> int:
        """With its parameters known, FastAPI's routing would cost more than the prediction."""
        body = await read_body(headers, receive)
        reply = await self._state.predict(body, asked, self._access, headers)
        sent = (_JSON, (b"content-length", b"%d" % len(reply)))
        await send({"type": "http.response.start", "status": 200, "headers": sent})
        await send({"type": "http.response.body", "body": reply})
        return 200


async def _guarded(app: ASGIApp, scope: Scope, receive: Receive, send: Send) -> int:
    """Run the app with the headers that keep its replies out of other sites. Returns the status."""
    status = 500

    async def send_guarded(message: Message) -> None:
        nonlocal status
        if message["type"] == "http.response.start":
            status = message["status"]
            message["headers"] = [*message["headers"], *_GUARDS]
        await send(message)

    await app(scope, receive, send_guarded)
    return status


def _route(scope: Scope) -> str:
    """The route's pattern, never the client's path, so that the number of series is bounded."""
    return getattr(scope.get("route"), "path", None) or "other"
