"""The routes that say how the service is doing."""

from fastapi import APIRouter, Response
from msgspec import Struct
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from starlette.responses import PlainTextResponse

from stream_linreg.errors import StreamLinregError
from stream_linreg.service.api.history import History, history_of
from stream_linreg.service.api.openapi import gives
from stream_linreg.service.api.replies import HttpError, json_reply
from stream_linreg.service.api.state import Shared, State
from stream_linreg.service.api.status import ServiceStatus

router = APIRouter(tags=["Health"])


class Probe(Struct):
    status: str


_OK = Probe("ok")


@router.get("/status", responses=gives(ServiceStatus))
def status(state: Shared) -> Response:
    """Counts, lag, the live error beside its baselines, and warnings."""
    return json_reply(state.status.read())


@router.get("/history", responses=gives(History))
def history(state: Shared) -> Response:
    """Error and the leading coefficients over the kept versions, as the dashboard draws them."""
    return json_reply(history_of(state.store.versions(), state.status))


@router.get("/healthz", responses=gives(Probe, {"status": "ok"}))
def service_health(state: Shared) -> Response:
    """For alerts: 503 when the learner has stalled with rows waiting, or the store is away."""
    found = _status_or_none(state)
    # Anyone may ask, so the reason, which can name fields and hosts, is left to /status.
    if found is None or not found.healthy:
        raise HttpError(503, "learning has stalled, or the store cannot be read: see /status")
    return json_reply(_OK)


@router.get("/livez", responses=gives(Probe, {"status": "ok"}))
async def liveness() -> Response:
    """For a liveness probe: this process answers."""
    return json_reply(_OK)


@router.get("/readyz", responses=gives(Probe, {"status": "ok"}))
async def readiness(state: Shared) -> Response:
    """For a readiness probe: this replica can predict, whatever has become of the learner."""
    if not await state.models.is_ready():
        raise HttpError(503, "not ready: no model yet")
    return json_reply(_OK)


@router.get("/metrics", response_class=PlainTextResponse, responses=gives(None))
def metrics(state: Shared) -> Response:
    """Prometheus text. Any worker answers for all of them."""
    text = state.metrics.exposition(_status_or_none(state))
    return Response(text, media_type=CONTENT_TYPE_PLAIN_0_0_4)


def _status_or_none(state: State) -> ServiceStatus | None:
    try:
        return state.status.read()
    except StreamLinregError:
        return None
