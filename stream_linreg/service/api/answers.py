"""Rows and a model become the reply of /predict."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from msgspec import UNSET, Struct, UnsetType

from stream_linreg.errors import StreamLinregError
from stream_linreg.maths.arrays import Flags
from stream_linreg.model.model import Model, Scores
from stream_linreg.model.snapshot import Class
from stream_linreg.rows.columns import Columns
from stream_linreg.service.api.bodies import MAX_CELLS, MAX_EXPLAINED_CELLS
from stream_linreg.service.api.replies import HttpError

_NOTED_ROWS = 100


class Extras(NamedTuple):
    """What a request asks for besides predictions."""

    interval: float | None = None
    explain: bool = False


class Explanation(Struct):
    """The parts sum to the linear predictor. With softmax, each is a list by class."""

    intercept: float | list[float]
    contributions: dict[str, float | list[float]]


class Answer(Struct, gc=False):
    """Lists have one item per row. The last four keys map fields to rows."""

    predictions: list[Class]
    version: int
    lower: list[float | None] | UnsetType = UNSET
    upper: list[float | None] | UnsetType = UNSET
    probability: list[float] | UnsetType = UNSET
    classes: list[Class] | UnsetType = UNSET
    probabilities: list[list[float]] | UnsetType = UNSET
    explanations: list[Explanation] | UnsetType = UNSET
    missing: dict[str, list[int]] | UnsetType = UNSET
    unknown: dict[str, list[int]] | UnsetType = UNSET
    clipped: dict[str, list[int]] | UnsetType = UNSET
    unseen: dict[str, list[int]] | UnsetType = UNSET


class Scored:
    """Rows scored together, which may belong to several requests."""

    def __init__(self, model: Model, columns: Columns, extras: Extras) -> None:
        snapshot = model.snapshot
        cells = len(columns) * len(snapshot.fields)
        _limit_cells(max(cells, len(columns) * len(snapshot.classes)), MAX_CELLS)
        self.scores: Scores = model.score(columns)
        self._version = snapshot.version
        self._classes = snapshot.classes
        linear = self.scores.linear
        self._predictions = model.predictions(linear)
        self._extra_lists: dict[str, list[Any]] = {}
        if snapshot.task == "classification":
            with np.errstate(invalid="ignore"):  # Rows in error are scored too.
                probabilities = model.probabilities(linear)
            self._extra_lists["probability"] = probabilities.max(axis=1).tolist()
            self._extra_lists["probabilities"] = probabilities.tolist()
        if extras.interval is not None:
            self._extra_lists |= self._bounds(model, extras.interval)
        if extras.explain:
            _limit_cells(cells * linear.shape[1], MAX_EXPLAINED_CELLS)
            self._extra_lists["explanations"] = _explain(model, columns)
        notes = {
            "missing": self.scores.missing,
            "unknown": model.unknown_by_row(columns),
            "clipped": self.scores.clipped,
            "unseen": self.scores.unseen,
        }
        self._notes = {kind: flags for kind, flags in notes.items() if flags}

    def answer(self, rows: slice = slice(None)) -> Answer:
        """The reply to a request that held just these rows."""
        answer = Answer(self._predictions[rows], self._version)
        if self._classes:
            answer.classes = self._classes
        for name, values in self._extra_lists.items():
            setattr(answer, name, values[rows])
        for kind, flags in self._notes.items():
            setattr(answer, kind, _rows_by_field(flags, rows) or UNSET)
        return answer

    def _bounds(self, model: Model, level: float) -> dict[str, list[Any]]:
        if model.snapshot.task != "regression":
            raise StreamLinregError("a classifier has no interval: read its `probabilities`")
        margin = model.margin(level)
        if margin is None:
            return dict.fromkeys(("lower", "upper"), [None] * len(self._predictions))
        values = model.values(self.scores.linear)
        lower = values - margin
        if model.snapshot.link == "log":
            lower = np.maximum(lower, 0.0)
        return {"lower": lower.tolist(), "upper": (values + margin).tolist()}


def _explain(model: Model, columns: Columns) -> list[Explanation]:
    snapshot = model.snapshot
    outputs = slice(None) if snapshot.class_models else 0
    intercept = [one.intercept for one in snapshot.class_models] or snapshot.intercept
    parts = {name: adds[:, outputs].tolist() for name, adds in model.contributions(columns).items()}
    return [
        Explanation(intercept, {name: adds[row] for name, adds in parts.items()})
        for row in range(len(columns))
    ]


def _rows_by_field(flags: Mapping[str, Flags], rows: slice) -> dict[str, list[int]]:
    found = ((name, flags[name][rows].nonzero()[0][:_NOTED_ROWS]) for name in sorted(flags))
    return {name: places.tolist() for name, places in found if len(places)}


def _limit_cells(cells: int, limit: int) -> None:
    if cells > limit:
        raise HttpError(
            413, f"rows times the model's width come to over {limit:,}: send fewer rows at a time"
        )
