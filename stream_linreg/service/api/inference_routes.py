"""The REST routes of the Open Inference Protocol, version 2."""

import asyncio
from importlib.metadata import version as release_of
from typing import Annotated, Any

import msgspec
from fastapi import APIRouter, Depends, Header, Path, Request, Response
from msgspec import UNSET, Struct, UnsetType

from stream_linreg.errors import StreamLinregError
from stream_linreg.model.model import Model
from stream_linreg.service.api.answers import Extras
from stream_linreg.service.api.bodies import body_of
from stream_linreg.service.api.openapi import gives, takes
from stream_linreg.service.api.replies import HttpError, json_reply
from stream_linreg.service.api.state import Shared, State
from stream_linreg.service.api.tensors import (
    InferenceRequest,
    Tensor,
    TensorMetadata,
    input_metadata,
    output_metadata,
    output_tensors,
    read_request,
    rows_of,
)

NAME = "stream-linreg"

router = APIRouter(prefix="/v2", tags=["Open Inference Protocol"])


class InferenceError(Struct):
    error: str


class ServerMetadata(Struct):
    name: str
    version: str
    extensions: list[str]


class ServerHealth(Struct):
    live: bool
    ready: bool


class ModelMetadata(Struct):
    name: str
    versions: list[str]
    platform: str
    inputs: list[TensorMetadata]
    outputs: list[TensorMetadata]


class ModelReady(Struct):
    name: str
    ready: bool


class InferenceResponse(Struct):
    model_name: str
    model_version: str
    outputs: list[Tensor]
    id: str | UnsetType = UNSET
    parameters: dict[str, str] | UnsetType = UNSET


def _gives(kind: Any) -> dict[int | str, dict[str, Any]]:
    return gives(kind, problem=InferenceError)


_INFER = takes(
    InferenceRequest,
    {
        "inputs": [
            {"name": "area", "datatype": "FP64", "shape": [2], "data": [2800, 1500]},
            {"name": "rooms", "datatype": "FP64", "shape": [2], "data": [5, 3]},
        ]
    },
)
_Name = Annotated[str, Path(examples=[NAME])]


async def _served(state: Shared, name: _Name) -> Model:
    return await _model(state, name, None)


async def _kept(state: Shared, name: _Name, version: Annotated[int, Path(ge=1)]) -> Model:
    return await _model(state, name, version)


async def _model(state: State, name: str, version: int | None) -> Model:
    if name != NAME:
        raise HttpError(404, f"there is no such model: this server's is called {NAME!r}")
    return (await state.models.get(version)).model


@router.get("", responses=_gives(ServerMetadata))
@router.get("/", include_in_schema=False)
async def server_metadata() -> Response:
    return json_reply(ServerMetadata(NAME, release_of(NAME), []))


@router.get("/health/live", responses=_gives(ServerHealth))
async def server_live(state: Shared) -> Response:
    return json_reply(ServerHealth(True, state.models.loaded is not None))


@router.get("/health/ready", responses=_gives(ServerHealth))
async def server_ready(state: Shared) -> Response:
    if not await state.models.is_ready():
        raise HttpError(503, "not ready: no model yet")
    return json_reply(ServerHealth(True, True))


def _add_model_routes(path: str, find: Any) -> None:
    """The protocol has each of these twice: for the served version, and for a named one."""

    @router.get(path, responses=_gives(ModelMetadata))
    async def model_metadata(state: Shared, model: Annotated[Model, Depends(find)]) -> Response:
        versions = list(map(str, await asyncio.to_thread(state.store.version_numbers)))
        inputs, outputs = input_metadata(model), output_metadata(model)
        return json_reply(ModelMetadata(NAME, versions, "stream_linreg", inputs, outputs))

    @router.get(f"{path}/ready", responses=_gives(ModelReady), dependencies=[Depends(find)])
    async def model_ready() -> Response:
        return json_reply(ModelReady(NAME, True))

    @router.post(f"{path}/infer", openapi_extra=_INFER, responses=_gives(InferenceResponse))
    async def infer(
        request: Request,
        state: Shared,
        model: Annotated[Model, Depends(find)],
        inference_header_content_length: Annotated[int | None, Header(ge=0)] = None,
    ) -> Response:
        """One input tensor per field. The parameter `interval` adds `lower` and `upper`."""
        body = await body_of(request)
        reply = await state.predictor.run_sized(
            len(body),
            lambda: _infer(state, model, read_request(body, inference_header_content_length)),
        )
        return Response(reply, media_type="application/json")


_add_model_routes("/models/{name}", _served)
_add_model_routes("/models/{name}/versions/{version}", _kept)


def _infer(state: State, model: Model, request: InferenceRequest) -> bytes:
    interval = request.parameters.get("interval")
    if not isinstance(interval, float | None):
        raise StreamLinregError("the parameter `interval` is a number, such as 0.9")
    columns = model.decoder().from_python(rows_of(request.inputs))
    answer = state.predictor.score(model, columns, Extras(interval)).answer()
    notes = {kind: getattr(answer, kind) for kind in ("missing", "unknown", "clipped")}
    parameters = {kind: ",".join(fields) for kind, fields in notes.items() if fields}
    outputs = output_tensors(model, answer, request.outputs)
    reply = InferenceResponse(NAME, str(answer.version), outputs, request.id, parameters or UNSET)
    return msgspec.json.encode(reply)
