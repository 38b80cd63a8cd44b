"""OpenAPI for routes that read and write msgspec types, which FastAPI cannot see."""

from typing import Any

import msgspec
from fastapi import FastAPI

from stream_linreg.service.api.replies import Problem

_REFERENCE = "#/components/schemas/{name}"
_types: list[Any] = []


def content(kind: Any, example: Any = None) -> dict[str, Any]:
    """A JSON body. Its schema is made when first asked for, which keeps the start quick."""
    _types.append(kind)
    body = {"schema": {"$ref": _REFERENCE.format(name=kind.__name__)}}
    return {"content": {"application/json": body | ({"example": example} if example else {})}}


def takes(kind: Any, example: Any) -> dict[str, Any]:
    return {"requestBody": {"required": True, **content(kind, example)}}


def gives(
    kind: Any, example: Any = None, *, status: int = 200, problem: Any = Problem
) -> dict[int | str, dict[str, Any]]:
    """`kind` is None for a reply that is not JSON of a fixed form."""
    return {
        status: {"description": "Done", **(content(kind, example) if kind else {})},
        "4XX": {"description": "Refused, and why", **content(problem)},
        503: {"description": "No model yet, or a part is out of reach", **content(problem)},
    }


def describe(app: FastAPI) -> None:
    routes_only = app.openapi

    def whole() -> dict[str, Any]:
        spec = routes_only()
        _, schemas = msgspec.json.schema_components(_types, ref_template=_REFERENCE)
        spec["components"] = {
            "schemas": schemas,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        }
        spec["security"] = [{}, {"token": []}]
        return spec

    app.openapi = whole  # type: ignore[method-assign]
