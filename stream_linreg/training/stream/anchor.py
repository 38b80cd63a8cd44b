"""What the blend starts from: the all-history fit, and the scales that go with it."""

from dataclasses import replace

import numpy as np

from stream_linreg.maths.arrays import Floats
from stream_linreg.maths.blend import state as slots
from stream_linreg.maths.blend.state import Anchor
from stream_linreg.training.least_squares import LeastSquares
from stream_linreg.training.scaling import Plane
from stream_linreg.training.stream.method import FIRST_JUDGED_ROWS, Past, packed, penalties

# Indicators share one scale, so that a rare level leans on its prior until it has rows of its own.
_INDICATOR_VARIANCE = 0.1
_EXACT_R2 = 1 - 1e-12
_SETTLED_ROWS_PER_TERM = 20
_TOY_RANK = 3
_FEWEST_VALUES = 8
_EVIDENT_T_SQUARED = 100.0


def anchor_of(past: Past) -> Anchor:
    options, scaling = past.options, past.scaling
    layout, imputed = scaling.layout, scaling.imputed
    spread = imputed.variance + (0.0 if options.intercept else imputed.mean**2)
    variances = np.zeros(len(layout.terms))
    variances[scaling.columns] = spread[scaling.columns]
    rows = past.history.census.rows if imputed.weight > 0 else 0
    if _youth(past) > 0:
        # A slope through two or three close values of a rare field would wreck the next row.
        variances[: len(layout.dense)][
            past.dense_summaries.count < min(_FEWEST_VALUES, rows / 2)
        ] = 0.0
    indicators = np.array([term.kind not in ("number", "entry") for term in layout.terms])
    variances[indicators & scaling.roles.usable] = _INDICATOR_VARIANCE
    inverse_scale = np.where(variances > 0, variances, np.inf) ** -0.5
    variances[0], inverse_scale[0] = spread[0], float(options.intercept)

    plane = _steadied(past, variances)
    return Anchor(
        packed(plane, layout),
        _evident(past, plane),
        float(rows if rows >= FIRST_JUDGED_ROWS else 0),
        variances,
        inverse_scale,
        *penalties(scaling, options),
        _largest_weights(past),
        options.intercept,
        len(layout.dense),
    )


def _is_perfect(past: Past) -> bool:
    return (past.fit.r2 or 0) > _EXACT_R2 and past.history.census.rows > 1.25 * past.fit.rank


def _youth(past: Past) -> float:
    """From 1 with no rows to 0 once they far outnumber the terms; 0 too where no help is wanted."""
    options, rank = past.options, past.fit.rank
    if rank <= _TOY_RANK or options.l1 or options.l2 or _is_perfect(past):
        return 0.0
    return max(0.0, 1 - past.history.census.rows / (_SETTLED_ROWS_PER_TERM * rank))


def _steadied(past: Past, variances: Floats) -> Plane:
    """The all-history fit, with a ridge that fades out as rows come to outnumber the terms.

    With about as many rows as terms, plain least squares predicts far worse than the mean.
    """
    options, fit, rows = past.options, past.fit, past.history.census.rows
    if (youth := _youth(past)) == 0:
        return fit.plane
    # The ridge of a prior in which the terms share the explained variance equally.
    spare = rows - fit.rank
    unexplained = 0.5 if spare < 3 else min(0.8, (1 - (fit.r2 or 0)) * rows / spare)
    ridge_rows = youth * fit.rank * unexplained / (1 - unexplained)
    columns = past.scaling.columns[variances[past.scaling.columns] > 0]
    scaling = replace(past.scaling, columns=columns, scale=np.sqrt(variances[columns]))
    return LeastSquares.solve(scaling, replace(options, l2=max(0.0, ridge_rows / (2 * rows)))).plane


def _evident(past: Past, plane: Plane) -> Floats:
    """The effects of levels, from their field's average, that chance cannot explain.

    Numbers get none: a collinear pair's huge, opposed slopes would pass this test too.
    """
    scaling, effects = past.scaling, np.zeros(len(plane.slopes))
    if (sd := past.fit.residual_sd) is None:
        return effects
    for field in scaling.layout.keys:
        levels = scaling.level_columns(field)
        if (shares := scaling.moments.mean[levels]).sum() > 0:
            average = np.average(plane.slopes[levels], weights=shares)
            effects[levels] = plane.slopes[levels] - average * past.options.intercept
    explained = effects**2 * np.diagonal(scaling.imputed.comoment)
    return effects * explained / np.maximum(explained + _EVIDENT_T_SQUARED * sd**2, 1e-300)


def _largest_weights(past: Past) -> Floats:
    options = past.options
    largest = np.full(len(slots.CORRECTIONS), 0.0 if _is_perfect(past) else slots.LARGEST_WEIGHT)
    if options.optimizer != "auto":
        largest[slots.SGD] = 0.0
    if options.l1 or options.l2:
        # These know nothing of the penalty, and would undo it.
        largest[[slots.SGD, slots.GAIN, slots.LATEST_LABEL]] = 0.0
    if not options.intercept:
        largest[slots.LEVEL :] = 0.0
    return largest
