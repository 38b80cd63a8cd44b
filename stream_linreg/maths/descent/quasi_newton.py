"""Line-search methods that need only gradients: steepest descent, OWL-QN and L-BFGS."""

from collections import deque
from collections.abc import Sequence
from functools import partial

import numpy as np

from stream_linreg.maths.arrays import Floats
from stream_linreg.maths.descent.line_search import search
from stream_linreg.maths.descent.progress import Goal, Outcome, Progress
from stream_linreg.maths.objective import Objective, Point

_PAIRS = 10


def lbfgs(objective: Objective, theta: Floats, progress: Progress, tolerance: float) -> Outcome:
    from scipy.optimize import minimize

    latest = accepted = start = objective.at(theta)
    goal = Goal(objective, start, tolerance)
    # scipy's first step has length 1, so it is given variables in which that is about right.
    height = (start.steepness or 1.0) * objective.unit
    stretch = np.sqrt(height / objective.stiffness(start))

    def evaluate(x: Floats) -> tuple[float, Floats]:
        nonlocal latest
        latest = objective.at(theta + x * stretch) if x.any() else start
        return latest.cost / height, latest.gradient * stretch / height

    def accept(_x: Floats) -> None:
        nonlocal accepted
        accepted = latest
        progress.advance(accepted)
        if goal.is_met(accepted) or progress.exhausted:
            raise StopIteration

    if not (goal.is_met(start) or progress.exhausted):
        limits = {"maxcor": _PAIRS, "ftol": 0, "gtol": 0, "maxiter": 2**30, "maxfun": 2**30}
        origin = np.zeros(len(theta))
        minimize(evaluate, origin, jac=True, method="L-BFGS-B", callback=accept, options=limits)
    if goal.is_met(accepted):
        return Outcome(accepted.theta, True)
    # scipy gives up once costs differ by rounding alone. Our line search goes on by slopes.
    return _descend(objective, accepted, progress, goal, _PAIRS)


def owlqn(
    objective: Objective, theta: Floats, progress: Progress, tolerance: float, pairs: int = _PAIRS
) -> Outcome:
    """L-BFGS that keeps each step within one orthant, where the l1 penalty is smooth."""
    start = objective.at(theta)
    return _descend(objective, start, progress, Goal(objective, start, tolerance), pairs)


steepest_descent = partial(owlqn, pairs=0)


def _descend(
    objective: Objective, point: Point, progress: Progress, goal: Goal, pairs: int
) -> Outcome:
    memory: deque[tuple[Floats, Floats]] = deque(maxlen=pairs)
    stiffness, step = objective.stiffness(goal.start), 1.0
    while not (goal.is_met(point) or progress.exhausted):
        direction = -_inverse_hessian_times(point.steepest, memory, stiffness)
        along = partial(_within_orthant, objective, point, direction)
        if (found := search(along, point, 1.0 if memory else step)) is None:
            if not memory:
                break
            memory.clear()
            continue
        previous, (point, step) = point, found
        move, change = point.theta - previous.theta, point.gradient - previous.gradient
        if objective.l1:
            # Coefficients that stay at 0 are no part of the problem that is left.
            change[move == 0] = 0.0
        if move @ change > 0:
            memory.append((move, change))
        progress.advance(point)
    return Outcome(point.theta, goal.is_met(point))


def _within_orthant(objective: Objective, start: Point, direction: Floats, step: float) -> Point:
    theta = start.theta + step * direction
    if objective.l1:
        side = np.where(start.theta == 0, -start.steepest, start.theta)
        theta[(theta * side <= 0) & (objective.l1_weights > 0)] = 0.0
    return objective.at(theta)


def _inverse_hessian_times(
    gradient: Floats, memory: Sequence[tuple[Floats, Floats]], stiffness: Floats
) -> Floats:
    """The two-loop recursion."""
    result, amounts = gradient.copy(), []
    for move, change in reversed(memory):
        amounts.append(move @ result / (move @ change))
        result -= amounts[-1] * change
    result /= stiffness
    if memory:
        move, change = memory[-1]
        result *= move @ change / (change @ (change / stiffness))
    for move, change in memory:
        result += (amounts.pop() - change @ result / (move @ change)) * move
    return result
