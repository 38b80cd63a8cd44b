"""What all optimisers share: the count of iterations, their trace, and the test for a minimum."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from stream_linreg.maths.arrays import Floats
from stream_linreg.maths.objective import Objective, Point

# A perfect fit has no slopes left to compare its gradient with, so the first ones count a little.
_START_SHARE = 1e-5


class Step(NamedTuple):
    iteration: float
    theta: Floats
    gradient: Floats
    cost: float


class Outcome(NamedTuple):
    theta: Floats
    converged: bool
    curved: Point | None = None
    """The last point on the way, if the optimiser found its Hessian."""


@dataclass
class Progress:
    limit: int
    tracing: bool = False
    iterations: int = 0
    trace: list[Step] = field(default_factory=list)

    @property
    def exhausted(self) -> bool:
        return self.iterations >= self.limit

    def advance(self, point: Point) -> None:
        self.iterations += 1
        self.note(point)

    def note(self, point: Point, share: float = 0.0) -> None:
        """Trace a point that lies this share of the way through the present iteration."""
        if self.tracing:
            self.trace.append(
                Step(self.iterations + share, point.theta, point.steepest, point.cost)
            )


@dataclass(frozen=True, slots=True)
class Goal:
    """A gradient so small that the rows' slopes are all but uncorrelated with every column."""

    objective: Objective
    start: Point
    tolerance: float

    def is_met(self, point: Point) -> bool:
        objective, theta = self.objective, point.theta
        gradient = point.steepest
        if objective.l1:
            # The subgradient jumps at 0, so a coefficient on its way there counts by its distance.
            distance = np.abs(theta) * objective.stiffness(point)
            settling = (np.abs(point.gradient) <= objective.l1_weights) & (gradient * theta > 0)
            gradient = np.where(settling, np.minimum(np.abs(gradient), distance), gradient)
        largest = np.abs(gradient / objective.sizes[objective.columns]).max()
        steepness = point.steepness + _START_SHARE * min(self.start.steepness, objective.unit)
        return bool(largest <= self.tolerance * steepness < np.inf)
