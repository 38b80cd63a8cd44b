"""The end of a descent, judged: whether best coefficients exist, and how sure they are."""

from dataclasses import dataclass, field
from functools import partial

import numpy as np

from stream_linreg.maths.arrays import Floats
from stream_linreg.maths.descent.progress import Outcome
from stream_linreg.maths.objective import Block, Objective
from stream_linreg.maths.quadratic import Curvature
from stream_linreg.training.batch.design import Design
from stream_linreg.training.batch.metrics import Metrics
from stream_linreg.training.batch.optimisers import NEWTON_PAYS_UP_TO

_LIKELIHOODS = ("logistic", "softmax", "poisson", "aft")
# At a true minimum the next Newton step is nothing. Toward infinity it moves η by about 1.
_RUNAWAY_STEP = 0.1
_UNBOUNDED = "so no finite coefficients are best and the fit did not converge: add --l2 0.001"


@dataclass(frozen=True, slots=True)
class Verdict:
    warnings: list[str] = field(default_factory=list)
    is_unbounded: bool = False
    covariance_root: Floats | None = None
    """F, where `FFᵀ` is the covariance of θ."""


def judge(objective: Objective, outcome: Outcome, design: Design, metrics: Metrics) -> Verdict:
    options = design.options
    is_flawless = (metrics.get("accuracy") or 0) > 1 - 1e-12
    if options.loss == "perceptron" and not is_flawless:
        warning = (
            "the perceptron loss is least where all coefficients are 0, which classifies nothing, "
            "so this is the optimum with its corner rounded: --loss svm has a proper one"
        )
        return Verdict([warning])
    if options.loss not in _LIKELIHOODS or options.l1 or options.l2:
        return Verdict()
    if is_flawless:
        warning = f"the classes are perfectly separable, {_UNBOUNDED}, and check for a leaked label"
        return Verdict([warning], is_unbounded=True)
    if not (outcome.converged and 0 < len(outcome.theta) <= NEWTON_PAYS_UP_TO):
        return Verdict()

    point = outcome.curved or objective.at(outcome.theta, curved=True)
    assert point.hessian is not None
    curvature = Curvature.of(point.hessian + np.finfo(float).tiny * np.eye(len(point.theta)))
    if runaways := _runaways(objective, design, objective.table(curvature.step(point.gradient))):
        fate = "are perfectly separable" if options.classifies else "can be fitted ever better"
        warning = f"some rows {fate} by {runaways}, {_UNBOUNDED}"
        return Verdict([warning], is_unbounded=True)
    return Verdict(covariance_root=curvature.inverse_root() / design.scaling.moments.weight**0.5)


def _runaways(objective: Objective, design: Design, step: Floats) -> str:
    """The terms that lead a step toward infinity, if it is one."""
    pulls = np.abs(step).max(axis=1) * design.spans()
    # Large steps of collinear terms may cancel, which only a pass over the rows can tell.
    if pulls.sum() < _RUNAWAY_STEP / 10:
        return ""
    if objective.rows.total(partial(_Largest.of, step)).size < _RUNAWAY_STEP:
        return ""
    names, order = design.names(), 1 + np.argsort(-pulls[1:])[:3]
    leading = [names[at] for at in order.tolist() if pulls[at] > pulls[order[0]] / 2]
    return ", ".join(map(repr, leading or names[:1]))


@dataclass(frozen=True, slots=True)
class _Largest:
    """The largest change of η in a row that has weight."""

    size: float

    @classmethod
    def of(cls, step: Floats, block: Block) -> "_Largest":
        sizes = np.abs(block.linear(step))
        counted = sizes if block.weights is None else sizes[block.weights > 0]
        return cls(float(counted.max(initial=0)))

    def merge(self, other: "_Largest") -> "_Largest":
        return _Largest(max(self.size, other.size))
