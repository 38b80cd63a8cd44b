"""The objective's view of the features: imputed, centred and standardised.

Every loss minimises `Σw·loss / Σw + l1·‖θ‖₁ + l2·‖θ‖₂²`, where `θ = scale · β` and β multiplies
the features with missing numbers set to their observed mean. The intercept is not penalised.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from stream_linreg.maths.arrays import Floats, Ints
from stream_linreg.maths.matrix import Matrix
from stream_linreg.maths.moments import Moments
from stream_linreg.maths.summaries import degrees_of_freedom
from stream_linreg.options import ModelOptions
from stream_linreg.rows.layout import Layout
from stream_linreg.training.history import History
from stream_linreg.training.roles import Roles

# Variance below this share of a column's mean square is rounding error.
_CONSTANT = 1e-14
_UNDERFLOW = 1e-280


class Plane(NamedTuple):
    """A linear predictor on a layout's columns. The slope of column 0, the label, is 0."""

    intercept: float
    slopes: Floats

    def at(self, matrix: Matrix) -> Floats:
        return matrix.times(self.slopes) + self.intercept

    @staticmethod
    def mover(source: Layout, target: Layout) -> Callable[["Plane"], "Plane"]:
        """What retells planes on another layout. Terms that are new there get no effect."""
        transform, offset = target.mapping_to(source, fold=False)
        return lambda plane: Plane(
            plane.intercept + float(plane.slopes @ offset), plane.slopes @ transform
        )


@dataclass(frozen=True, slots=True)
class Scaling:
    layout: Layout
    roles: Roles
    moments: Moments
    """On the layout's own columns."""
    imputed: Moments
    """The same with missing numbers set to `fills`."""
    fills: Floats
    """For each dense column, the mean of the values seen, less its reference."""
    columns: Ints
    """The columns that get a coefficient."""
    scale: Floats
    """For each of those."""

    @classmethod
    def of(cls, history: History, moments: Moments, options: ModelOptions) -> "Scaling":
        """For the rows that `moments` sum up, which are some or all of the history's."""
        layout, roles = history.layout, Roles.of(history)
        gappy = np.flatnonzero(layout.indicators >= 0)
        fills, imputed = moments.mean[: len(layout.dense)].copy(), moments
        if len(gappy):
            indicators = layout.indicators[gappy]
            present = 1 - moments.mean[indicators]
            fills[gappy] /= np.where(present > _CONSTANT, present, np.inf)
            imputed = _impute(moments, gappy, indicators, fills[gappy])

        noise = _CONSTANT * (moments.variance + moments.mean**2) + _UNDERFLOW
        varies = imputed.variance > noise
        # Without an intercept, a constant column does that job.
        useful = varies if options.intercept else varies | (imputed.mean**2 > _UNDERFLOW)
        columns = np.flatnonzero(roles.usable & useful)

        scale = np.ones(len(columns))
        if options.standardize and len(columns):
            variance = np.diagonal(imputed.comoment)[columns] / degrees_of_freedom(moments.weight)
            scale = np.sqrt(np.where(varies[columns], variance, 1.0))
        if options.standardize and history.census.sparse_vector:
            terms = [layout.terms[column] for column in columns.tolist()]
            seen = history.census.summaries_of(tuple(term.name for term in terms))
            in_vector = [term.field == options.vector and term.kind == "entry" for term in terms]
            scale = np.where(in_vector, np.maximum(seen.high, -seen.low), scale)
        return cls(layout, roles, moments, imputed, fills, columns, scale)

    def slopes(self, coefficients: Floats) -> Floats:
        """β, one row per item of `columns`, as slopes on the layout's own columns."""
        slopes = np.zeros((len(self.layout.terms), *coefficients.shape[1:]))
        slopes[self.columns] = coefficients
        gappy = np.flatnonzero(self.layout.indicators >= 0)
        slopes[self.layout.indicators[gappy]] += (slopes[gappy].T * self.fills[gappy]).T
        return slopes

    def gradient(self, on_layout: Floats) -> Floats:
        """Gradients in the slopes, one row per column of the layout, as gradients in β."""
        imputed = on_layout.copy()
        gappy = np.flatnonzero(self.layout.indicators >= 0)
        imputed[gappy] += self.fills[gappy, None] * on_layout[self.layout.indicators[gappy]]
        return imputed[self.columns]

    def level_columns(self, field: str) -> list[int]:
        terms = self.layout.terms
        return [c for c in self.layout.fields[field] if terms[c].kind in ("level", "other")]


def _impute(moments: Moments, gappy: Ints, indicators: Ints, fills: Floats) -> Moments:
    mean, comoment = moments.mean.copy(), moments.comoment.copy()
    mean[gappy] += fills * mean[indicators]
    comoment[gappy] += fills[:, None] * comoment[indicators]
    comoment[:, gappy] += fills * comoment[:, indicators]
    return Moments(moments.weight, mean, comoment)
