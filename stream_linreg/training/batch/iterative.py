"""The fit for any loss, by passes over the rows."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from stream_linreg.maths.arrays import Floats
from stream_linreg.maths.descent.minimise import Optimiser, minimise
from stream_linreg.maths.descent.progress import Outcome, Progress
from stream_linreg.maths.losses import Cornered, Perceptron, loss_of
from stream_linreg.maths.objective import Block, LocalRows, Objective, Rows
from stream_linreg.maths.quadratic import Curvature
from stream_linreg.options import DescentOptions, ModelOptions, OptimizerName
from stream_linreg.training.batch.design import Design, stacked
from stream_linreg.training.batch.metrics import Metrics, tally_block
from stream_linreg.training.batch.optimisers import MAX_NEWTON_COEFFICIENTS, choose, optimiser_of
from stream_linreg.training.batch.shares import Shares, rows_of
from stream_linreg.training.batch.survey import Survey
from stream_linreg.training.scaling import Scaling

_LIKELIHOODS = ("logistic", "softmax", "poisson", "aft")
# At this rounding, scores near 0 give the chances that the logistic link reads from them.
_PERCEPTRON_ROUNDING = 2.0
_WORTH_A_REHEARSAL = 0.25
_REHEARSAL_ITERATIONS = 30
# At a true minimum the next Newton step is nothing. Toward infinity it moves η by about 1.
_RUNAWAY_STEP = 0.1


@dataclass(frozen=True, slots=True)
class Descent:
    design: Design
    objective: Objective
    """On the sample of the rows, which unlike them outlives the fit."""
    sample: Block
    optimizer: OptimizerName
    progress: Progress
    theta: Floats
    converged: bool
    metrics: Metrics
    covariance_root: Floats | None
    warnings: list[str]

    @property
    def table(self) -> Floats:
        return self.objective.table(self.theta)

    def names(self) -> list[str]:
        """Of the items of θ."""
        options, names = self.design.options, self.design.names()
        if options.loss == "softmax":
            names = [f"{name} ({label})" for label in options.classes[:-1] for name in names]
        names.append("log(scale)")
        return [names[cell] for cell in self.objective.cells.tolist()]


@dataclass(frozen=True, slots=True)
class _Squares:
    sums: Floats

    @classmethod
    def of(cls, block: Block) -> "_Squares":
        dense, sparse = block.matrix.dense, block.matrix.sparse
        each = np.ones(len(dense)) if block.weights is None else block.weights
        sums = each @ dense**2
        return cls(sums if sparse is None else np.append(sums, sparse.power(2).T @ each))

    def merge(self, other: "_Squares") -> "_Squares":
        return _Squares(self.sums + other.sums)


def descend(
    shares: Shares,
    survey: Survey,
    scaling: Scaling,
    options: ModelOptions,
    descent: DescentOptions,
    *,
    tracing: bool,
) -> Descent:
    # gd and sgd start from θ = 0 on the labels as they are, as in a textbook.
    is_plain = options.optimizer in ("gd", "sgd")
    mean = float(scaling.layout.shifts[0] + scaling.moments.mean[0])
    is_shifted = options.intercept and options.link == "identity" and not is_plain
    centred = options.intercept and (options.standardize or not is_plain)
    design = Design(scaling, options, survey.vector, centred, mean if is_shifted else 0.0)
    outputs = loss_of(options).outputs
    name = choose(options, design.width * outputs, outputs, wide=len(survey.vector.keys) > 0)
    optimiser = optimiser_of(name, descent, survey.history.census.rows, scaling.moments.weight)

    shares.call("encode", design)
    objective = _objective(rows_of(shares), design)
    sample = stacked(list(design.blocks(survey.sample)))
    on_sample = replace(objective, rows=LocalRows([sample]))
    theta = np.zeros(len(objective.cells))
    if options.link == "log" and options.intercept and mean > 0:
        theta[0] = np.log(mean)
    if name == "newton" and survey.sample_rate <= _WORTH_A_REHEARSAL and not tracing:
        theta = _rehearse(on_sample, theta, optimiser, len(sample.targets))

    progress = Progress(descent.max_iterations, tracing)
    outcome = (
        minimise(objective, theta, optimiser, progress) if len(theta) else Outcome(theta, True)
    )
    tally = objective.rows.total(partial(tally_block, options, objective.table(outcome.theta)))
    metrics = tally.metrics()
    root, runaways = _inspect(objective, outcome, design)
    warnings = _warnings(options, metrics, runaways)
    is_unbounded = bool(runaways) or _is_separated(options, metrics)
    if not (outcome.converged or is_unbounded):
        warnings.append(_not_converged(name, progress, descent))
    converged = outcome.converged and not is_unbounded
    return Descent(
        design,
        on_sample,
        sample,
        name,
        progress,
        outcome.theta,
        converged,
        metrics,
        None if is_unbounded else root,
        warnings,
    )


def _objective(rows: Rows, design: Design) -> Objective:
    options, moments = design.options, design.scaling.moments
    loss = loss_of(options)
    if isinstance(loss, Perceptron):
        loss = Perceptron(rounding=_PERCEPTRON_ROUNDING)
    sizes = np.sqrt(rows.total(_Squares.of).sums / moments.weight)
    free = np.repeat(sizes[:, None] > 0, loss.outputs, axis=1)
    free[0] = options.intercept
    if options.loss == "aft":
        free[:, 1] = np.arange(design.width) == 0
    unit = 1.0
    if options.link == "identity":
        level = float(design.scaling.layout.shifts[0] + moments.mean[0])
        unit = float(moments.variance[0]) ** 0.5 or abs(level) or 1.0
    return Objective(rows, loss, free, sizes, unit, options.l1, options.l2)


def _rehearse(on_sample: Objective, theta: Floats, optimiser: Optimiser, rows: int) -> Floats:
    """A start close to the minimum, which saves most passes over all rows."""
    if isinstance(on_sample.loss, Cornered) or not len(theta):
        return theta
    # A sample may be separable where all rows are not, so it gets a slight penalty.
    held = replace(on_sample, l2=on_sample.l2 + 0.1 / (rows * on_sample.unit))
    outcome = minimise(held, theta, optimiser, Progress(_REHEARSAL_ITERATIONS))
    return outcome.theta if outcome.converged else theta


def _inspect(
    objective: Objective, outcome: Outcome, design: Design
) -> tuple[Floats | None, list[str]]:
    """For a plain likelihood: a root of θ's covariance, and the terms that have no finite best."""
    options, size = design.options, len(outcome.theta)
    is_plain = options.loss in _LIKELIHOODS and not (options.l1 or options.l2)
    if not (is_plain and outcome.converged and 0 < size <= MAX_NEWTON_COEFFICIENTS):
        return None, []
    point = objective.at(outcome.theta, curved=outcome.hessian is None)
    hessian = point.hessian if outcome.hessian is None else outcome.hessian
    assert hessian is not None
    curvature = Curvature.of(hessian + np.finfo(float).tiny * np.eye(size))
    table = objective.table(curvature.step(point.gradient))
    root = curvature.inverse_root() / design.scaling.moments.weight**0.5
    if objective.rows.total(partial(_Largest.of, table)).value < _RUNAWAY_STEP:
        return root, []
    pulls = np.abs(design.planes(table)[1]).max(axis=1) * _spans(design.scaling)
    terms = design.scaling.layout.terms
    leading = [c for c in np.argsort(-pulls)[:3].tolist() if pulls[c] > pulls.max() / 2]
    return None, [terms[column].name for column in leading] or ["intercept"]


def _spans(scaling: Scaling) -> Floats:
    """About how far each column's values lie apart."""
    is_dense = np.arange(len(scaling.layout.terms)) < len(scaling.layout.dense)
    return np.where(is_dense, np.sqrt(np.abs(scaling.imputed.variance)), 1.0)


@dataclass(frozen=True, slots=True)
class _Largest:
    value: float

    @classmethod
    def of(cls, table: Floats, block: Block) -> "_Largest":
        sizes = np.abs(block.linear(table))
        return cls(
            float(
                sizes.max(initial=0)
                if block.weights is None
                else sizes[block.weights > 0].max(initial=0)
            )
        )

    def merge(self, other: "_Largest") -> "_Largest":
        return _Largest(max(self.value, other.value))


def _is_separated(options: ModelOptions, metrics: Metrics) -> bool:
    is_unpenalised = options.loss in ("logistic", "softmax") and not (options.l1 or options.l2)
    return is_unpenalised and (metrics["accuracy"] or 0) > 1 - 1e-12


def _warnings(options: ModelOptions, metrics: Metrics, runaways: list[str]) -> list[str]:
    way_out = "so no finite coefficients are best and the fit did not converge: add --l2 0.001"
    if _is_separated(options, metrics):
        return [f"the classes are perfectly separable, {way_out}, and check for a leaked label"]
    if runaways:
        return [f"some rows are perfectly separable by {', '.join(map(repr, runaways))}, {way_out}"]
    if options.loss == "perceptron" and (metrics["accuracy"] or 0) < 1 - 1e-12:
        return [
            "the perceptron loss is least where all coefficients are 0, which classifies nothing, "
            "so this is the optimum with its corner rounded: --loss svm has a proper one"
        ]
    return []


def _not_converged(name: OptimizerName, progress: Progress, descent: DescentOptions) -> str:
    if descent.learning_rate is not None:
        way_out = "leave out --learning-rate, or raise --max-iterations"
    elif progress.exhausted:
        way_out = "raise --max-iterations, add --l2, or try another --optimizer"
    else:
        way_out = "add --l2, or try another --optimizer"
    return f"{name} did not converge in {progress.iterations:,} iterations: {way_out}"
