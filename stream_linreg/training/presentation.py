"""From planes on a layout to a snapshot in the user's own names and units."""

from dataclasses import asdict
from datetime import UTC, datetime

import numpy as np

from stream_linreg.maths.arrays import Floats
from stream_linreg.maths.summaries import FAR_RANGES
from stream_linreg.model.snapshot import (
    ExactFit,
    Field,
    Inputs,
    Report,
    Snapshot,
)
from stream_linreg.options import ModelOptions
from stream_linreg.training.column_summaries import summary_of
from stream_linreg.training.history import History
from stream_linreg.training.least_squares import LeastSquares
from stream_linreg.training.scaling import Plane, Scaling
from stream_linreg.training.user_units import in_user_units, linear_of


def snapshot_of(
    history: History,
    scaling: Scaling,
    plane: Plane,
    options: ModelOptions,
    *,
    exact: LeastSquares | None = None,
    ranges: tuple[Floats, Floats] | None = None,
) -> Snapshot:
    """A regression snapshot that serves `plane`. Callers replace what else they know.

    `ranges` are the lowest and highest honest value of each dense column, if not all were honest.
    """
    census, roles = history.census, scaling.roles
    linear = linear_of(scaling, plane, options)
    warnings = [*roles.warnings(), *(exact.warnings() if exact else ())]
    if lost_digits := history.retraction_lost_digits():
        warnings.append(
            "retracted rows were never learned, or removing them cancelled the digits of the "
            "others: run learn --rebuild on a topic without them"
        )
    unused = (*options.ignore, *roles.left_out, *filter(None, [options.weight, options.censor]))
    return Snapshot(
        created=datetime.now(UTC).isoformat(timespec="milliseconds"),
        rows=census.rows,
        label=options.label,
        loss=options.loss,
        intercept=linear.intercept,
        coefficients=linear.coefficients,
        fields=_fields(history, scaling, plane, ranges),
        inputs=Inputs(options.categorical, options.formula, options.vector, unused),
        all_history=None if exact is None else _exact_fit(exact),
        summary=summary_of(history, without_levels=roles.left_out),
        report=Report(
            rows_set_aside=census.set_aside,
            rows_retracted=census.retracted,
            left_out=roles.left_out,
            warnings=warnings,
            exact=not (roles.bucketed or lost_digits),
        ),
        options=asdict(options),
    )


def _exact_fit(fit: LeastSquares) -> ExactFit:
    linear = linear_of(fit.scaling, fit.plane, fit.options)
    intercept_error = None
    errors: dict[str, float | None] = dict.fromkeys(linear.coefficients)
    if (uncertainty := fit.uncertainty()) is not None:
        intercepts, rows = in_user_units(fit.scaling, *uncertainty, fit.options)
        intercept_error = float(np.linalg.norm(intercepts)) or None
        norms = np.linalg.norm(list(rows.values()), axis=1).tolist() if rows else []
        errors = {name: norm or None for name, norm in zip(rows, norms, strict=True)}
    condition = None if fit.curvature is None else fit.curvature.condition_number
    return ExactFit(
        linear.intercept,
        linear.coefficients,
        intercept_error,
        errors,
        fit.residual_sd,
        fit.r2,
        condition,
    )


def _fields(
    history: History, scaling: Scaling, plane: Plane, ranges: tuple[Floats, Floats] | None
) -> list[Field]:
    layout, comoment = scaling.layout, scaling.moments.comoment
    if ranges is None:
        seen = history.census.summaries_of(tuple(term.name for term in layout.dense))
        ranges = seen.low, seen.high
    lows, highs = (bounds.tolist() for bounds in ranges)
    fields = []
    for name, columns in layout.fields.items():
        if name in scaling.roles.left_out:
            continue
        slopes = plane.slopes[columns]
        block = (
            comoment[columns[0], columns[0]]
            if len(columns) == 1
            else comoment[np.ix_(columns, columns)]
        )
        spread = max(0.0, float(np.dot(slopes, np.dot(block, slopes))))
        importance = (spread / comoment[0, 0]) ** 0.5 if comoment[0, 0] > 0 else 0.0
        number = layout.numbers.get(name)
        has_text = bool(scaling.level_columns(name)) and (
            number is None or history.census.text_rows.get(name, 0) > 0
        )
        if number is None:
            fields.append(
                Field(name, "category" if has_text else "entries", importance=float(importance))
            )
            continue
        low, high = lows[number], highs[number]
        margin = FAR_RANGES * (high - low)
        least, most = (low - margin, high + margin) if margin > 0 else (None, None)
        fill = float(scaling.fills[number] + layout.shifts[number])
        fields.append(
            Field(name, "mixed" if has_text else "number", fill, least, most, float(importance))
        )
    return fields
