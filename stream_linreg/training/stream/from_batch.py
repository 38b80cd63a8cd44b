"""A batch fit's rows, summed up as the gradient learners would have kept them."""

from collections.abc import Sequence

import numpy as np

from stream_linreg.maths.arrays import Floats
from stream_linreg.maths.expansion import Expansion, flat
from stream_linreg.options import ModelOptions
from stream_linreg.training.batch.design import stacked
from stream_linreg.training.batch.survey import Survey, vector_of
from stream_linreg.training.links import table_of
from stream_linreg.training.scaling import Plane, Scaling
from stream_linreg.training.start import FittedState, VectorUse
from stream_linreg.training.stream.choice import curvature_fits
from stream_linreg.training.stream.evidence import block_with_ones
from stream_linreg.training.stream.refit import Frame, curved_loss, rounding_for, usual_size

# A sample lacks the rare levels, so this share of the curvature comes from the moments of all rows.
_FROM_MOMENTS = 0.02


def fitted_state(
    survey: Survey, scaling: Scaling, options: ModelOptions, planes: Sequence[Plane]
) -> FittedState:
    if len(survey.vector.keys):
        return FittedState(vector=_vector_use(survey, options))
    if curvature_fits(options, scaling.layout) and any(map(len, survey.sample)):
        return _expanded(survey, scaling, options, table_of(planes))
    return FittedState()


def _expanded(
    survey: Survey, scaling: Scaling, options: ModelOptions, table: Floats
) -> FittedState:
    layout, rows, weight = scaling.layout, survey.history.census.rows, scaling.moments.weight
    sample = stacked(
        [
            block_with_ones(layout.encode(part.features, part.labels), part.labels, part.weights)
            for part in survey.sample
            if len(part)
        ]
    )
    usual_error = usual_size(np.abs(sample.linear(table[:, :1]) - sample.targets), 0.0, 1.0)
    loss = curved_loss(options, rounding_for(usual_error, scaling, options, rows))
    expansion = Expansion.of(sample, loss, table)
    expansion = expansion.scaled(weight / (expansion.weight or weight))
    hessian, theta = expansion.hessian, flat(table)
    if survey.sample_rate < 1:
        mean = np.append(1.0, scaling.moments.mean[1:])
        products = np.outer(mean, mean)
        products[1:, 1:] += scaling.moments.comoment[1:, 1:] / weight
        of_intercepts = hessian[:: len(table), :: len(table)]
        hessian = hessian + _FROM_MOMENTS * (np.kron(of_intercepts, products) - hessian)

    # All rows' gradient is known better than the sample's: at the fit, it cancels the penalties'.
    frame = Frame.of(scaling, options, weight / rows, usual_error)
    phi, l1 = frame.to_phi @ theta, weight * frame.l1
    sampled = frame.to_table.T @ (expansion.hessian @ theta - expansion.pull)
    gradient = np.where(np.abs(phi) > 1e-12, -l1 * np.sign(phi), np.clip(sampled, -l1, l1))
    gradient -= weight * frame.ridge * phi + frame.prior * (phi - frame.centre)
    pull = hessian @ theta - frame.to_phi.T @ gradient
    return FittedState(Expansion(weight, hessian, pull), usual_error)


def _vector_use(survey: Survey, options: ModelOptions) -> VectorUse:
    keys, largest = survey.vector.keys, survey.vector.largest
    squares = np.zeros(len(keys))
    for part in survey.sample:
        if (entries := vector_of(part.features, options)) is not None:
            places = np.minimum(np.searchsorted(keys, entries.keys), len(keys) - 1)
            weights = 1.0 if part.weights is None else part.weights[entries.rows()]
            np.add.at(squares, places, weights * entries.values**2 / survey.sample_rate)
    mean_weight = survey.history.all_rows().weight / survey.history.census.rows
    return VectorUse(
        keys.astype(np.float64), largest, np.maximum(squares, mean_weight * largest**2)
    )
