"""How far to go in a direction."""

from collections.abc import Callable

import numpy as np

from stream_linreg.maths.objective import Point

_TRIALS = 40
_SUFFICIENT_DECREASE = 1e-4
# Near the minimum, costs differ by rounding alone and only slopes tell which point is better.
_COST_ROUNDING = 1e-13
_FIRST_FLATNESS = 0.9
_LATER_FLATNESS = 0.3


def search(
    along: Callable[[float], Point], start: Point, step: float
) -> tuple[Point, float] | None:
    """A point that meets the strong Wolfe conditions, and its step; failing that, the lowest seen.

    None if no step lowers the cost.
    """
    best: tuple[Point, float] | None = None
    # Slopes are shares of the one at the start: 1 there, 0 at the minimum, negative beyond it.
    low, low_slope, high, high_slope = 0.0, 1.0, np.inf, 0.0
    for trial in range(_TRIALS):
        point = along(step)
        move = point.theta - start.theta
        with np.errstate(all="ignore"):
            promised = start.steepest @ move
            slope = float(point.steepest @ move / promised)
        if not promised < 0:
            break
        allowed = _SUFFICIENT_DECREASE * promised + _COST_ROUNDING * abs(start.cost)
        is_lower = point.cost - start.cost <= allowed
        if is_lower and abs(slope) <= (_LATER_FLATNESS if trial else _FIRST_FLATNESS):
            return point, step
        if point.cost < (start if best is None else best[0]).cost:
            best = point, step
        if is_lower and slope > 0:
            low, low_slope = step, slope
        else:
            high, high_slope = step, slope
        if high == np.inf:
            step *= 4
        elif high - low > 1e-3 * high:
            share = low_slope / (low_slope - high_slope) if high_slope < 0 else 0.0
            # Far beyond the minimum a loss may be straight, and its slope says nothing of how far.
            share = 0.0 if trial > 1 and low == 0 else share
            step = low + (high - low) * min(max(share, 0.1), 0.9)
        else:
            break
    return best
