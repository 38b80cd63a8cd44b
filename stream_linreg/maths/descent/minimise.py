"""Runs an optimiser to the objective's minimum, by way of smoother objectives where it must."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from stream_linreg.maths.arrays import Floats
from stream_linreg.maths.descent.progress import Outcome, Progress
from stream_linreg.maths.losses import Cornered, Huber
from stream_linreg.maths.objective import Objective

_SHARPENING = 10.0
_FINEST_ROUNDING = 1e-13
# Below this share of the label's spread, Huber's bend is as good as a corner.
_NARROW_BEND = 1e-2


class Optimiser(NamedTuple):
    run: Callable[[Objective, Floats, Progress, float], Outcome]
    tolerance: float
    gap: float
    """For a loss with corners: the share by which the cost may exceed the least."""


def minimise(
    objective: Objective, theta: Floats, optimiser: Optimiser, progress: Progress
) -> Outcome:
    if progress.tracing:
        progress.note(objective.at(theta))
    loss = objective.loss
    if isinstance(loss, Cornered) and not loss.rounding:
        return _sharpen(objective, loss, theta, optimiser, progress)
    if isinstance(loss, Huber) and loss.delta < _NARROW_BEND * objective.unit:
        delta = objective.unit
        while (delta := delta / _SHARPENING) > loss.delta:
            wider = replace(objective, loss=Huber(delta))
            theta = optimiser.run(wider, theta, progress, optimiser.tolerance**0.5).theta
    return optimiser.run(objective, theta, progress, optimiser.tolerance)


def _sharpen(
    objective: Objective, loss: Cornered, theta: Floats, optimiser: Optimiser, progress: Progress
) -> Outcome:
    """Minimise with the corners ever less rounded, until the rounding no longer matters."""
    rounding, previous = objective.unit, None
    while True:
        rounded = replace(objective, loss=replace(loss, rounding=rounding))
        outcome = optimiser.run(rounded, theta, progress, optimiser.tolerance)
        cost = objective.at(outcome.theta).cost
        gap = rounded.at(outcome.theta).cost - cost
        is_sharp = gap <= optimiser.gap * cost or rounding < _FINEST_ROUNDING * objective.unit
        if is_sharp or progress.exhausted:
            return Outcome(outcome.theta, is_sharp and outcome.converged)
        # The minimum moves about linearly with the rounding, so the next can be foreseen.
        theta = outcome.theta
        if previous is not None:
            theta = theta + (theta - previous) * (theta != 0) / _SHARPENING
        rounding, previous = rounding / _SHARPENING, outcome.theta
