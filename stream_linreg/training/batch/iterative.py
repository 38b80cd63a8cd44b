"""The fit for any loss, by passes over the rows."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from stream_linreg.maths.arrays import Floats
from stream_linreg.maths.descent.minimise import Optimiser, minimise
from stream_linreg.maths.descent.progress import Outcome, Progress
from stream_linreg.maths.losses import Cornered, Perceptron, loss_of
from stream_linreg.maths.objective import Block, LocalRows, Objective, Rows
from stream_linreg.options import DescentOptions, ModelOptions, OptimizerName
from stream_linreg.training.batch.design import Design, stacked
from stream_linreg.training.batch.metrics import Metrics, tally_block
from stream_linreg.training.batch.optimisers import choose, optimiser_of
from stream_linreg.training.batch.shares import Shares, rows_of
from stream_linreg.training.batch.survey import Survey
from stream_linreg.training.batch.verdict import judge
from stream_linreg.training.scaling import Scaling

# At this rounding, scores near 0 give the chances that the logistic link reads from them.
PERCEPTRON_ROUNDING = 2.0
_WORTH_A_REHEARSAL = 0.25
_REHEARSAL_ITERATIONS = 30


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

    objective = _objective(rows_of(shares), design, np.sum(shares.call("encode", design), axis=0))
    sample = stacked(list(design.blocks(survey.sample)))
    on_sample = replace(objective, rows=LocalRows([sample]))
    theta = np.zeros(len(objective.cells))
    if options.link == "log" and options.intercept and mean > 0:
        theta[0] = np.log(mean)
    is_large = survey.sample_rate <= _WORTH_A_REHEARSAL
    if name == "newton" and is_large and not tracing and sample.squares()[0] > 0:
        theta = _rehearse(on_sample, theta, optimiser, len(sample.targets))

    progress = Progress(descent.max_iterations, tracing)
    outcome = (
        minimise(objective, theta, optimiser, progress) if len(theta) else Outcome(theta, True)
    )
    tally = objective.rows.total(partial(tally_block, options, objective.table(outcome.theta)))
    metrics = tally.metrics()
    verdict = judge(objective, outcome, design, metrics)
    warnings = verdict.warnings
    if not (outcome.converged or verdict.is_unbounded):
        warnings = [*warnings, _not_converged(name, progress, descent)]
    return Descent(
        design,
        on_sample,
        sample,
        name,
        progress,
        outcome.theta,
        outcome.converged and not verdict.is_unbounded,
        metrics,
        verdict.covariance_root,
        warnings,
    )


def _objective(rows: Rows, design: Design, squares: Floats) -> Objective:
    options, moments = design.options, design.scaling.moments
    loss = loss_of(options)
    if isinstance(loss, Perceptron):
        loss = Perceptron(rounding=PERCEPTRON_ROUNDING)
    sizes = np.sqrt(squares / moments.weight)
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


def _not_converged(name: OptimizerName, progress: Progress, descent: DescentOptions) -> str:
    if descent.learning_rate is not None:
        way_out = "leave out --learning-rate, or raise --max-iterations"
    elif progress.exhausted:
        way_out = "raise --max-iterations, add --l2, or try another --optimizer"
    else:
        way_out = "add --l2, or try another --optimizer"
    return f"{name} did not converge in {progress.iterations:,} iterations: {way_out}"
