"""The routes that take rows: /predict, /rows and /labels."""

from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response
from msgspec import Struct

from stream_linreg.service.api.answers import Answer, Extras
from stream_linreg.service.api.bodies import body_of
from stream_linreg.service.api.openapi import gives, takes
from stream_linreg.service.api.predicting import Asked
from stream_linreg.service.api.replies import json_reply
from stream_linreg.service.api.state import Shared
from stream_linreg.service.api.writing import Accepted

router = APIRouter(tags=["Rows"])


class Rows(Struct):
    rows: list[dict[str, Any]]


@router.post(
    "/predict",
    openapi_extra=takes(Rows, {"rows": [{"area": 2800, "rooms": 5}]}),
    responses=gives(Answer, {"predictions": [441250.7], "version": 12}),
)
async def predict(
    request: Request,
    state: Shared,
    interval: Annotated[
        float | None, Query(gt=0, lt=1, description="Adds `lower` and `upper`, as for 0.9.")
    ] = None,
    explain: Annotated[bool, Query(description="Adds each field's contribution.")] = False,
    version: Annotated[int | None, Query(ge=1, description="A kept version to use.")] = None,
) -> Response:
    """One prediction per row. The reply names fields that are missing, unknown or clipped.

    If the learner has `--id`, a row with that field is kept, to be learned when its label comes.
    """
    asked, headers = Asked(version, Extras(interval, explain)), dict(request.scope["headers"])
    state.predictor.remember(request.scope["query_string"], asked)
    reply = await state.predict(await body_of(request), asked, request.app.state.access, headers)
    return Response(reply, media_type="application/json")


@router.post(
    "/rows",
    status_code=202,
    openapi_extra=takes(Rows, {"rows": [{"area": 2104, "rooms": 3, "price": 399900}]}),
    responses=gives(Accepted, {"accepted": 1, "unlabelled": 0}, status=202),
)
async def send_rows(request: Request, state: Shared) -> Response:
    """Rows to learn from. 202 means that all are durable; after a 4xx, none was written."""
    accepted = await state.writer.write_rows(await body_of(request))
    state.metrics.rows_accepted.inc(accepted.accepted)
    return json_reply(accepted, 202)


@router.post(
    "/labels",
    status_code=202,
    openapi_extra=takes(Rows, {"rows": [{"id": "sale-17", "price": 399900}]}),
    responses=gives(Accepted, {"accepted": 1, "unlabelled": 0}, status=202),
)
async def send_labels(request: Request, state: Shared) -> Response:
    """Labels, each with the id of a row that was or will be sent. Needs a learner with `--id`."""
    accepted = await state.writer.write_labels(await body_of(request))
    state.metrics.labels_accepted.inc(accepted.accepted)
    return json_reply(accepted, 202)
