"""Alink's model table, saved as CSV, read into a snapshot."""

import csv
import math
from collections.abc import Iterable, Sequence
from dataclasses import asdict

import msgspec

from stream_linreg.errors import StreamLinregError
from stream_linreg.model.snapshot import Field, Inputs, Linear, Snapshot
from stream_linreg.options import LossName, ModelOptions
from stream_linreg.rows.classes import class_values
from stream_linreg.rows.terms import Term

# A row's id is its part times this, plus its place within the part.
_SLICES = 2**20
_META, _DATA, _LABELS = 0, 1, 2**31 - 1
_LOSSES: dict[str, LossName] = {
    "LinearReg": "squared",
    "SVR": "svr",
    "LR": "logistic",
    "SVM": "svm",
    "Perceptron": "perceptron",
    "AFT": "aft",
    "softmax": "softmax",
}


class _Meta(msgspec.Struct, rename="camel"):
    model_name: str
    has_intercept_item: bool = True
    label_col: str | None = None
    linear_model_type: str | None = None
    vector_col: str | None = None


class _Vector(msgspec.Struct):
    data: list[float]


class _Data(msgspec.Struct, rename="camel"):
    coef_vector: _Vector
    feature_col_names: list[str] | None = None


def read_alink(lines: Iterable[str]) -> Snapshot:
    try:
        return _snapshot(*_parts(lines))
    except (ValueError, csv.Error, msgspec.MsgspecError) as error:
        raise StreamLinregError(
            f"not an Alink linear model table ({error}): save the model with CsvSinkBatchOp"
        ) from None


def _parts(lines: Iterable[str]) -> tuple[_Meta, _Data, list[str]]:
    rows = [row for row in csv.reader(lines) if row and row[0] != "model_id"]
    if any(len(row) != 3 for row in rows):
        raise ValueError("its columns are not model_id, model_info and label_value")
    parts: dict[int, list[str]] = {_META: [], _DATA: [], _LABELS: []}
    for key, info, label in sorted((int(key), info, label) for key, info, label in rows):
        parts.setdefault(key // _SLICES, []).append(label if key // _SLICES == _LABELS else info)
    # Each value is JSON within JSON.
    outer = msgspec.json.decode("".join(parts[_META]), type=dict[str, str | None])
    inner = {name: msgspec.json.decode(value) for name, value in outer.items() if value}
    data = msgspec.json.decode("".join(parts[_DATA]), type=_Data)
    return msgspec.convert(inner, _Meta), data, parts[_LABELS]


def _snapshot(meta: _Meta, data: _Data, labels: list[str]) -> Snapshot:
    if (loss := _LOSSES.get(meta.linear_model_type or meta.model_name)) is None:
        raise ValueError(f"{meta.model_name!r} is no linear model")
    # Of two classes Alink lists the positive one first.
    classes = tuple(labels if loss == "softmax" else reversed(labels))
    options = ModelOptions(
        label=meta.label_col or "label",
        features=() if meta.vector_col else tuple(data.feature_col_names or ()),
        vector=meta.vector_col,
        intercept=meta.has_intercept_item,
        loss=loss,
        classes=classes,
    )
    if options.classifies and not classes:
        raise ValueError("it has no rows of labels")
    values = list(data.coef_vector.data)
    scale = math.exp(values.pop()) if loss == "aft" and values else None
    count = len(classes) - 1 if loss == "softmax" else 1
    size, spare = divmod(len(values), count)
    if spare or size <= options.intercept:
        raise ValueError(f"it has {len(values)} coefficients")
    outputs = [_linear(values[at * size : (at + 1) * size], options) for at in range(count)]
    vector = [Field(options.vector, "entries")] if options.vector else []
    return Snapshot(
        rows=0,
        label=options.label,
        loss=loss,
        task="classification" if options.classifies else "regression",
        link=options.link,
        classes=class_values(classes) if classes else [],
        intercept=outputs[0].intercept,
        coefficients=outputs[0].coefficients,
        class_models=[*outputs, Linear(0.0, {})] if loss == "softmax" else [],
        scale=scale,
        fields=vector or [Field(name, "number") for name in options.features],
        inputs=Inputs(vector=options.vector),
        options=asdict(options),
    )


def _linear(values: Sequence[float], options: ModelOptions) -> Linear:
    intercept, slopes = (values[0], values[1:]) if options.intercept else (0.0, values)
    names = list(options.features)
    if options.vector:
        names = [Term(options.vector, "entry", str(index)).name for index in range(len(slopes))]
    if len(names) != len(slopes):
        raise ValueError(f"it names {len(names)} features for {len(slopes)} coefficients")
    return Linear(intercept, dict(zip(names, slopes, strict=True)))
