"""Runs an optimiser to the objective's minimum, by way of smoother objectives where it must."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

from stream_linreg.maths.arrays import Floats
from stream_linreg.maths.descent.progress import Outcome, Progress
from stream_linreg.maths.losses import Absolute, Cornered, Huber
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
        for rounded, rounding, outcome in _sharpening(objective, loss, theta, optimiser, progress):
            cost = objective.at(outcome.theta).cost
            gap = rounded.at(outcome.theta).cost - cost
            if gap <= optimiser.gap * cost or rounding < _FINEST_ROUNDING * objective.unit:
                return Outcome(outcome.theta, outcome.converged)
            theta = outcome.theta
        return Outcome(theta, False)
    if isinstance(loss, Huber) and loss.delta < _NARROW_BEND * objective.unit:
        rough = optimiser._replace(tolerance=optimiser.tolerance**0.5)
        stages = _sharpening(objective, Absolute(loss.delta), theta, rough, progress)
        for _, rounding, outcome in stages:
            theta = outcome.theta
            if rounding < loss.delta:
                break
    return optimiser.run(objective, theta, progress, optimiser.tolerance)


def _sharpening(
    objective: Objective, loss: Cornered, theta: Floats, optimiser: Optimiser, progress: Progress
) -> Iterator[tuple[Objective, float, Outcome]]:
    """The minimum with the corners ever less rounded, while iterations are left."""
    rounding, previous = objective.unit, None
    while not progress.exhausted:
        rounded = replace(objective, loss=replace(loss, rounding=rounding))
        outcome = optimiser.run(rounded, theta, progress, optimiser.tolerance)
        yield rounded, rounding, outcome
        # The minimum moves about linearly with the rounding, so the next can be foreseen.
        theta = outcome.theta
        if previous is not None:
            theta = theta + (theta - previous) * (theta != 0) / _SHARPENING
        rounding, previous = rounding / _SHARPENING, outcome.theta
