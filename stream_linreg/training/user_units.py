"""Slopes on a layout's shifted columns, retold as coefficients of the user's own values."""

import numpy as np

from stream_linreg.maths.arrays import Floats
from stream_linreg.model.snapshot import Linear
from stream_linreg.options import ModelOptions
from stream_linreg.rows.terms import Term
from stream_linreg.training.scaling import Plane, Scaling

# An indicator whose mean is below this was never set, or all its rows were retracted.
_NEVER = 1e-12


def linear_of(scaling: Scaling, plane: Plane, options: ModelOptions) -> Linear:
    intercept, slopes = np.array([plane.intercept]), plane.slopes[:, None]
    intercepts, rows = in_user_units(scaling, intercept, slopes, options)
    # Adding 0 turns -0.0 into 0.0.
    return Linear(float(intercepts[0]), {name: float(row[0]) + 0.0 for name, row in rows.items()})


def in_user_units(
    scaling: Scaling, intercepts: Floats, slopes: Floats, options: ModelOptions
) -> tuple[Floats, dict[str, Floats]]:
    """Several planes at once, one per column. Being linear, this also carries their covariance."""
    layout = scaling.layout
    retelling = _Retelling(scaling, intercepts - layout.shifts @ slopes, slopes)
    for field in layout.fields:
        if field in scaling.roles.left_out:
            continue
        if field in layout.numbers:
            retelling.number(field)
        elif layout.measures(field):
            retelling.entries(field)
        else:
            # Centring would spoil the lasso's zeros.
            retelling.category(field, centred=options.intercept and not options.l1)
    return retelling.intercepts, retelling.rows


class _Retelling:
    def __init__(self, scaling: Scaling, intercepts: Floats, slopes: Floats) -> None:
        self.intercepts = intercepts
        self.rows: dict[str, Floats] = {}
        self._scaling = scaling
        self._layout = scaling.layout
        self._mean = scaling.moments.mean
        self._slopes = slopes

    def number(self, field: str) -> None:
        column = self._layout.numbers[field]
        slope = self.rows[field] = self._slopes[column]
        if (absent := self._when_missing(field)) is None:
            return
        absent = self.rows[Term(field, "missing").name] = (
            absent - self._scaling.fills[column] * slope
        )
        # A row with text has no number either.
        if levels := self._levels(field):
            self.rows[Term(field, "other").name] = self._average(levels) + absent
            self._add(levels, absent)

    def entries(self, field: str) -> None:
        columns = list(self._layout.keys[field].values())
        self._add(columns, 0.0)
        absent = self._when_missing(field)
        if absent is None:
            absent = (self._mean + self._layout.shifts)[columns] @ self._slopes[columns]
        self.rows[Term(field, "missing").name] = absent

    def category(self, field: str, *, centred: bool) -> None:
        """An unseen level gets the average effect. So does a missing one, if none was learned."""
        if not (levels := self._levels(field)):
            return
        average = self._average(levels)
        always_present = self._mean[levels].sum() > 1 - _NEVER
        if centred:
            self.intercepts = self.intercepts + average
            self._add(levels, -average)
            if not always_present:
                self.rows[Term(field, "missing").name] = -average
            return
        self.rows[Term(field, "other").name] = average
        self._add(levels, 0.0)
        if always_present:
            self.rows[Term(field, "missing").name] = average

    def _add(self, columns: list[int], offset: Floats | float) -> None:
        names = (self._layout.terms[column].name for column in columns)
        self.rows.update(zip(names, self._slopes[columns] + offset, strict=True))

    def _when_missing(self, field: str) -> Floats | None:
        column = self._layout.columns.get(Term(field, "missing"))
        return None if column is None or self._mean[column] <= _NEVER else self._slopes[column]

    def _levels(self, field: str) -> list[int]:
        columns, usable = self._scaling.level_columns(field), self._scaling.roles.usable
        return [column for column in columns if usable[column] and self._mean[column] > _NEVER]

    def _average(self, levels: list[int]) -> Floats:
        return np.average(self._slopes[levels], axis=0, weights=self._mean[levels])
