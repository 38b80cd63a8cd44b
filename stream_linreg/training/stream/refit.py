"""Batch-gradient updates on the evidence, preconditioned by its curvature, until they converge.

Tables hold slopes on a layout's columns, with the intercepts in row 0. The updates are made to φ:
the centred, standardised coefficients that the penalties apply to.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.sparse import csr_array, eye_array, kron

from stream_linreg.maths.arrays import Floats
from stream_linreg.maths.expansion import Expansion, Refit, flat, safe_share
from stream_linreg.maths.losses import Absolute, Cornered, Huber, Loss, Perceptron, loss_of
from stream_linreg.maths.quadratic import Curvature, descend_with_l1
from stream_linreg.options import ModelOptions
from stream_linreg.training.batch.iterative import PERCEPTRON_ROUNDING
from stream_linreg.training.scaling import Scaling
from stream_linreg.training.stream.evidence import Evidence

# A ridge worth about this many rows keeps coefficients finite while the rows are few or separable.
_PRIOR_ROWS = 0.02
_UPDATES = 40
# Of the cost that one row adds: a standard error's worth of change is about ½.
_TOLERANCE = 1e-4
_DENSE_MAPS_UP_TO = 128
_WILD_SIZE = 100.0


@dataclass(frozen=True, slots=True)
class Frame:
    """The way between a flat table and φ, and the penalties on φ."""

    to_table: Floats
    to_phi: Floats
    l1: Floats
    ridge: Floats
    """This and `l1` are per unit of weight."""
    prior: Floats
    centre: Floats
    """What the prior pulls toward."""
    row_cost: float
    """About what a usual row adds to the cost."""

    @classmethod
    def of(
        cls, scaling: Scaling, options: ModelOptions, mean_weight: float, usual_error: float
    ) -> "Frame":
        layout, columns, scale = scaling.layout, scaling.columns, scaling.scale
        width, places = len(layout.terms), 1 + np.arange(len(columns))
        to_table, to_phi = np.zeros((width, 1 + len(columns))), np.zeros((1 + len(columns), width))
        to_table[:, 1:] = scaling.slopes(np.diag(1 / scale))
        to_phi[places, columns] = scale
        gappy = np.flatnonzero(layout.indicators >= 0)
        to_phi[:, gappy] -= to_phi[:, layout.indicators[gappy]] * scaling.fills[gappy]
        if options.intercept:
            to_table[0] = -scaling.moments.mean @ to_table
            to_phi[0] = scaling.moments.mean
            to_table[0, 0] = to_phi[0, 0] = 1.0

        moments = scaling.imputed
        spread = (moments.variance + (0 if options.intercept else moments.mean**2))[columns]
        is_amount = [layout.terms[c].kind in ("number", "entry") for c in columns.tolist()]
        unit, steepness, level = label_scales(scaling, options)
        prior = np.append(1.0, np.where(is_amount, spread, 1.0) / scale**2)
        prior *= _PRIOR_ROWS * mean_weight * steepness / unit
        outputs = loss_of(options).outputs
        is_slope = np.arange(len(prior)) > 0
        kept = slice(0 if options.intercept else 1, None)
        penalties = options.l1 * is_slope, 2 * options.l2 * is_slope, prior, level * ~is_slope
        l1, ridge, prior, centre = (np.tile(values[kept], outputs) for values in penalties)
        maps = _repeated(to_table[:, kept], outputs), _repeated(to_phi[kept], outputs)
        row_cost = 1.0
        if options.link == "identity":
            error = usual_error or unit
            row_cost = error * min(error, steepness) if options.loss == "huber" else error
        return cls(*maps, l1, ridge, prior, centre, mean_weight * row_cost)


def refit(evidence: Evidence, loss: Loss, frame: Frame, table: Floats) -> Refit:
    block, weight, spread = evidence.reservoir(), evidence.weight, frame.to_table
    l1, ridge = weight * frame.l1, weight * frame.ridge + frame.prior
    held = spread.T @ (spread.T @ evidence.settled.hessian).T + np.diag(ridge)
    held_pull = spread.T @ evidence.settled.pull + frame.prior * frame.centre
    phi = frame.to_phi @ flat(table)

    def tabled(values: Floats) -> Floats:
        return (spread @ values).reshape(table.shape, order="F")

    def rest(step: Floats, share: float) -> float:
        change = share * step @ (held @ (phi + share * step / 2) - held_pull)
        return float(change + l1 @ (np.abs(phi + share * step) - np.abs(phi)))

    hessian = held
    for _ in range(_UPDATES if len(phi) else 0):
        kept = Expansion.of(block, loss, tabled(phi))
        hessian = held + spread.T @ (spread.T @ kept.hessian).T
        pull = held_pull + spread.T @ kept.pull
        if l1.any():
            step = descend_with_l1(hessian, pull, l1)[0] - phi
        else:
            step = Curvature.of(hessian).step(pull - hessian @ phi)
        eta, move = block.linear(tabled(phi)), block.linear(tabled(step))
        share = safe_share(block, loss, eta, move, partial(rest, step))
        phi = phi + share * step
        # Convergence is quadratic, so little is left after a step that promised this little.
        if share == 0 or step @ hessian @ step < _TOLERANCE * frame.row_cost:
            break

    # Until the next refit, the lasso's zeros stay zero.
    free = np.flatnonzero((phi != 0) | (l1 == 0))
    root = np.zeros((len(phi), 0))
    if len(free):
        factor = Curvature.of(hessian[np.ix_(free, free)]).inverse_root()
        root = np.zeros((len(phi), factor.shape[1]))
        root[free] = factor
    lean = frame.to_phi.T @ (frame.ridge * phi + frame.l1 * np.sign(phi))
    return Refit(tabled(phi), spread @ root, lean, weight, frame.row_cost)


def label_scales(scaling: Scaling, options: ModelOptions) -> tuple[float, float, float]:
    """A usual size of η's changes, a usual slope of the loss, and η for the mean label."""
    if options.classifies or not scaling.layout.dense:
        return 1.0, 1.0, 0.0
    mean = float(scaling.layout.shifts[0] + scaling.moments.mean[0])
    if options.link == "log":
        return 1.0, min(mean, 1.0) or 1.0, float(np.log(mean or 1.0))
    unit = float(scaling.moments.variance[0]) ** 0.5 or abs(mean) or 1.0
    return unit, min(unit, options.huber_delta) if options.loss == "huber" else 1.0, mean


def curved_loss(options: ModelOptions, rounding: float) -> Loss:
    """The loss, with any corner rounded so that it has a curvature."""
    loss = loss_of(options)
    if isinstance(loss, Perceptron):
        return Perceptron(rounding=PERCEPTRON_ROUNDING)
    if isinstance(loss, Cornered):
        return replace(loss, rounding=rounding)
    if isinstance(loss, Huber) and loss.delta < rounding:
        return Absolute(loss.delta, rounding=rounding)
    return loss


def rounding_for(usual_error: float, scaling: Scaling, options: ModelOptions, rows: float) -> float:
    """About as wide as η is uncertain. It and its bias vanish as rows gather."""
    terms = 1 + len(scaling.columns)
    narrowest = 1e-9 * label_scales(scaling, options)[0]
    return max(usual_error * float(np.sqrt(terms / max(rows, terms))), narrowest)


def usual_size(sizes: Floats, so_far: float, share: float) -> float:
    """A running mean that takes this share from new values. A wild one cannot carry it off."""
    if so_far <= 0:
        return float(np.sort(sizes)[: len(sizes) - len(sizes) // 16].mean() or sizes.mean())
    return so_far + share * (float(np.minimum(sizes, _WILD_SIZE * so_far).mean()) - so_far)


def _repeated(matrix: Floats, outputs: int) -> Floats:
    """The same map for each output. It is mostly zeros, which is worth using once it is large."""
    if len(matrix) * outputs <= _DENSE_MAPS_UP_TO:
        return np.kron(np.eye(outputs), matrix).astype(np.float64)
    repeated: Floats = kron(eye_array(outputs), csr_array(matrix), format="csr")
    return repeated
