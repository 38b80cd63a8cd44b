"""The tensors of the Open Inference Protocol, to rows and from answers."""

import math
from collections.abc import Sequence
from typing import Annotated, Any

import msgspec
import numpy as np
from msgspec import UNSET, Meta, Struct, UnsetType

from stream_linreg.errors import StreamLinregError
from stream_linreg.model.model import Model
from stream_linreg.rows.bulk import JSON_ERRORS
from stream_linreg.rows.limits import MAX_FIELDS
from stream_linreg.service.api.answers import Answer
from stream_linreg.service.api.bodies import limit_containers, limit_rows

_NUMPY_TYPES = {
    "BOOL": "?",
    **{f"FP{8 * size}": f"<f{size}" for size in (2, 4, 8)},
    **{f"INT{8 * size}": f"<i{size}" for size in (1, 2, 4, 8)},
    **{f"UINT{8 * size}": f"<u{size}" for size in (1, 2, 4, 8)},
}
_DATATYPES = {bool: "BOOL", int: "INT64", float: "FP64", str: "BYTES"}

Parameters = dict[str, str | bool | int | float]


class TensorMetadata(Struct):
    name: str
    datatype: str
    shape: list[int]


class Tensor(Struct):
    name: str
    datatype: str
    shape: Annotated[list[Annotated[int, Meta(ge=0)]], Meta(min_length=1, max_length=2)]
    data: list[Any] = []
    parameters: Parameters | UnsetType = UNSET


class WantedOutput(Struct):
    name: str


class InferenceRequest(Struct):
    inputs: Annotated[list[Tensor], Meta(min_length=1, max_length=MAX_FIELDS)]
    id: str | UnsetType = UNSET
    parameters: Parameters = {}
    outputs: list[WantedOutput] = []


def read_request(body: bytes, json_length: int | None) -> InferenceRequest:
    """`json_length` is where binary tensor data begins, if the request has any."""
    head = body[:json_length]
    limit_containers(head)
    try:
        request = msgspec.json.decode(head, type=InferenceRequest)
    except JSON_ERRORS as error:
        raise StreamLinregError(f"not an inference request: {error}") from None
    limit_rows(request.inputs[0].shape[0])
    rest = memoryview(body)[len(head) :]
    for tensor in request.inputs:
        size = (tensor.parameters or {}).get("binary_data_size")
        if isinstance(size, int):
            tensor.data, rest = _unpack(tensor, rest[:size]), rest[size:]
    return request


def rows_of(tensors: Sequence[Tensor]) -> list[dict[str, Any]]:
    """Each tensor is one field. With a second dimension above 1, the field is an array."""
    fields = {tensor.name: _values_by_row(tensor) for tensor in tensors}
    if len(fields) < len(tensors):
        raise StreamLinregError("two inputs have the same name")
    if len({len(values) for values in fields.values()}) > 1:
        raise StreamLinregError("the inputs differ in their first dimension, the number of rows")
    return [dict(zip(fields, row, strict=True)) for row in zip(*fields.values(), strict=True)]


def input_metadata(model: Model) -> list[TensorMetadata]:
    snapshot = model.snapshot
    texts = {snapshot.inputs.vector, *snapshot.inputs.categorical}
    for field in snapshot.fields:
        if field.kind != "number" and len(sources := model.sources[field.name]) == 1:
            texts.update(sources)
    return [
        TensorMetadata(name, "BYTES" if name in texts else "FP64", [-1]) for name in model.needed
    ]


def output_metadata(model: Model) -> list[TensorMetadata]:
    classes = model.snapshot.classes
    if not classes:
        return [TensorMetadata("prediction", "FP64", [-1])]
    kinds = {type(one) for one in classes}
    kind = kinds.pop() if len(kinds) == 1 else str if str in kinds else float
    return [
        TensorMetadata("prediction", _DATATYPES[kind], [-1]),
        TensorMetadata("probability", "FP64", [-1]),
        TensorMetadata("probabilities", "FP64", [-1, len(classes)]),
    ]


def output_tensors(model: Model, answer: Answer, wanted: Sequence[WantedOutput]) -> list[Tensor]:
    offered = output_metadata(model)
    if answer.lower is not UNSET:
        if None in answer.lower:
            raise StreamLinregError("too few rows have been learned to give an interval")
        offered += [TensorMetadata(name, "FP64", [-1]) for name in ("lower", "upper")]
    tensors = {}
    for output in offered:
        data = answer.predictions if output.name == "prediction" else getattr(answer, output.name)
        shape = [len(data), *output.shape[1:]]
        if output.datatype == "BYTES":
            data = list(map(str, data))
        tensors[output.name] = Tensor(output.name, output.datatype, shape, _flat(data))
    try:
        return [tensors[one.name] for one in wanted] or list(tensors.values())
    except KeyError as error:
        raise StreamLinregError(f"there is no output {error}: ask for {list(tensors)}") from None


def _flat(data: list[Any]) -> list[Any]:
    if not (data and isinstance(data[0], list)):
        return data
    return [value for row in data for value in (row if isinstance(row, list) else [row])]


def _values_by_row(tensor: Tensor) -> list[Any]:
    values, width = _flat(tensor.data), math.prod(tensor.shape[1:])
    if len(values) != math.prod(tensor.shape) or width == 0:
        raise StreamLinregError(
            f"input {tensor.name!r} has {len(values)} values, which do not fill {tensor.shape}"
        )
    if width == 1:
        return values
    return [values[start : start + width] for start in range(0, len(values), width)]


def _unpack(tensor: Tensor, data: memoryview) -> list[Any]:
    try:
        if tensor.datatype != "BYTES":
            return list(np.frombuffer(data, _NUMPY_TYPES[tensor.datatype]).tolist())
        texts: list[str] = []
        limit_rows(math.prod(tensor.shape))
        while data and len(texts) <= math.prod(tensor.shape):
            end = 4 + int.from_bytes(data[:4], "little")
            if end > len(data):
                raise ValueError("a text is cut short")
            texts.append(str(data[4:end], "utf-8"))
            data = data[end:]
        return texts
    except (KeyError, ValueError):
        raise StreamLinregError(
            f"the binary data of input {tensor.name!r} is not of type {tensor.datatype!r}"
        ) from None
