"""What a stream needs, beside the moments, to carry on from a model that is not least squares."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING

import numpy as np
from msgspec.structs import replace

from stream_linreg.maths.arrays import Floats
from stream_linreg.maths.expansion import Expansion
from stream_linreg.model.snapshot import Snapshot
from stream_linreg.options import ModelOptions
from stream_linreg.rows.layout import Layout
from stream_linreg.training.encoding import encode_state
from stream_linreg.training.history import History
from stream_linreg.training.scaling import Plane, Scaling

if TYPE_CHECKING:
    from stream_linreg.training.batch.survey import Survey


@dataclass(frozen=True, slots=True)
class VectorUse:
    """For each index in use: its largest absolute value, and the weighted sum of its squares."""

    keys: Floats
    largest: Floats
    squares: Floats

    @classmethod
    def in_history(cls, history: History, vector: str | None) -> "VectorUse":
        """Of a vector that was short enough to have terms."""
        layout, moments = history.layout, history.all_rows()
        places = layout.keys.get(str(vector), {})
        columns = np.array(list(places.values()), np.int64)
        seen = history.census.summaries_of(tuple(layout.terms[c].name for c in places.values()))
        squares = moments.weight * (moments.variance + (moments.mean + layout.shifts) ** 2)
        largest = np.maximum(np.maximum(seen.high, -seen.low), 0)
        return cls(np.array(list(places), np.float64), largest, squares[columns])


@dataclass(frozen=True, slots=True)
class FittedState:
    """What `Snapshot.state` holds beside the fields of a `History`. It holds no row."""

    curvature: Expansion | None = None
    usual_error: float = 0.0
    vector: VectorUse | None = None
    """Only for a wide vector."""


@dataclass(frozen=True, slots=True)
class Start:
    """A model to carry on from: a batch fit's, or that of a stream whose vector became wide."""

    model: Snapshot
    layout: Layout
    fitted: FittedState
    clock: float
    """With a half-life: when its rows count as having arrived."""

    @classmethod
    def of(cls, model: Snapshot, history: History, fitted: FittedState) -> "Start":
        clock = history.clock if "faded" in history.buckets else -np.inf
        return cls(replace(model, state=None, summary={}), history.layout, fitted, clock)


def state_of(
    survey: "Survey", scaling: Scaling, options: ModelOptions, planes: Sequence[Plane]
) -> bytes:
    """The state of a batch fit that ended at these planes."""
    if options.loss in ("squared", "aft") and not len(survey.vector.keys):
        return encode_state(survey.history)
    # Imported here so that least squares does not wait for scipy.sparse.
    from stream_linreg.training.stream.from_batch import fitted_state

    parts = survey.history, fitted_state(survey, scaling, options, planes)
    return encode_state({f.name: getattr(part, f.name) for part in parts for f in fields(part)})
