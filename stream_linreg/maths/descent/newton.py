"""Newton's method with a line search. With l1, each step solves a lasso on the local quadratic."""

import numpy as np

from stream_linreg.maths.arrays import Floats
from stream_linreg.maths.descent.line_search import search
from stream_linreg.maths.descent.progress import Outcome, Progress
from stream_linreg.maths.objective import Objective, Point
from stream_linreg.maths.quadratic import Curvature, descend_with_l1

_DAMPINGS = (0.0, *(10.0**power for power in range(-9, 12, 2)))
_LONGEST_DAMPED_STEP = 10.0
# The cost of a perfect fit tends to 0, so it cannot be the only yardstick.
_START_SHARE = 1e-6
_ROUNDING = 1e-14


def newton(objective: Objective, theta: Floats, progress: Progress, tolerance: float) -> Outcome:
    """Stops once a step promises less than `tolerance` of the cost. That step is still taken."""
    point = objective.at(theta, curved=True)
    floor = _START_SHARE * point.steepness * objective.unit
    sizes = objective.sizes[objective.columns]
    while not progress.exhausted:
        step, is_exact = _step(objective, point)
        moved = point.theta + step
        l1_change = objective.l1_weights @ (np.abs(moved) - np.abs(point.theta))
        promised = -(point.gradient @ step + l1_change)
        is_noise = (np.abs(step) * sizes).max() <= _ROUNDING * objective.unit
        if is_noise or promised <= tolerance * (abs(point.cost) + floor):
            progress.advance(objective.at(moved) if progress.tracing else point)
            return Outcome(moved, is_exact, point)
        if (found := _walk(objective, point, step)) is None:
            break
        point = found
        progress.advance(point)
    return Outcome(point.theta, False, point)


def _walk(objective: Objective, start: Point, step: Floats) -> Point | None:
    found = search(lambda size: objective.at(start.theta + size * step, curved=True), start, 1.0)
    return None if found is None else found[0]


def _step(objective: Objective, point: Point) -> tuple[Floats, bool]:
    """The step to the minimum of the local quadratic, and whether that was found.

    Where the loss is flat or bends down there is no minimum, and damping makes one.
    """
    assert point.hessian is not None
    gradient, stiffness = point.gradient, objective.stiffness(point)
    root, sizes = np.sqrt(stiffness), objective.sizes[objective.columns]
    for damping in _DAMPINGS:
        hessian = point.hessian + np.diag(damping * stiffness)
        if not ((np.diagonal(hessian) > 0).all() and np.isfinite(hessian).all()):
            continue
        step = -Curvature.of(hessian).step(gradient)
        unexplained = np.abs((hessian @ step + gradient) / root).max()
        is_wild = damping and np.abs(step * sizes).max() > _LONGEST_DAMPED_STEP * objective.unit
        if is_wild or unexplained > 1e-3 * np.abs(gradient / root).max():
            continue
        if not objective.l1:
            return step, True
        pull = hessian @ point.theta - gradient
        theta, solved = descend_with_l1(hessian, pull, objective.l1_weights)
        return theta - point.theta, solved
    return np.zeros(len(gradient)), False
