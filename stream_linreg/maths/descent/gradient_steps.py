"""Descent by a learning rate rather than a line search: on all rows at once, or in mini-batches."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from stream_linreg.errors import StreamLinregError
from stream_linreg.maths.arrays import Floats
from stream_linreg.maths.descent.progress import Goal, Outcome, Progress
from stream_linreg.maths.objective import Block, LocalRows, Objective, Point, shrunk

# A fixed rate has diverged once the cost is this many times that at the start.
_DIVERGED = 1e12
_TRACED_PER_PASS = 20
_GROWTH = 1.1
_PATIENCE = 30


def fixed_steps(
    objective: Objective, theta: Floats, progress: Progress, tolerance: float, rate: float
) -> Outcome:
    point = objective.at(theta)
    goal = Goal(objective, point, tolerance)
    while not (goal.is_met(point) or progress.exhausted):
        moved = shrunk(point.theta - rate * point.gradient, rate * objective.l1_weights)
        point = objective.at(moved)
        _refuse_divergence(point, goal, rate)
        progress.advance(point)
    return Outcome(point.theta, goal.is_met(point))


@dataclass(frozen=True, slots=True)
class StochasticDescent:
    """An iteration is one shuffled pass over the rows.

    With a fixed rate it is the textbook method, which ends up wandering near the minimum. With
    none, each batch's gradient is corrected by its error at the start of the pass (SVRG), so the
    noise dies out. A pass that raises the cost is then undone and halves the rate, and any other
    raises the rate a little, so it cannot diverge.
    """

    batch_size: int
    rate: float | None
    rows: int
    weight: float

    def __call__(
        self, objective: Objective, theta: Floats, progress: Progress, tolerance: float
    ) -> Outcome:
        point = objective.at(theta)
        goal, random = Goal(objective, point, tolerance), np.random.default_rng(0)
        # In these units the curvature of a single row is about 1.
        units = 1 / (objective.stiffness(point) * len(theta))
        rate = 1.0 if self.rate is None else self.rate
        lowest, idle = point.cost, 0
        while not (goal.is_met(point) or progress.exhausted or idle == _PATIENCE):
            rates = rate * units if self.rate is None else np.full(len(theta), rate)
            with np.errstate(all="ignore"):
                *waypoints, (_, end) = self._one_pass(objective, point, rates, random)
            reached = objective.at(end)
            if self.rate is not None:
                _refuse_divergence(reached, goal, rate)
            elif reached.cost <= point.cost:
                rate *= _GROWTH
            else:
                rate, reached, waypoints = rate / 2, point, []
            for share, passed in waypoints if progress.tracing else ():
                progress.note(objective.at(passed), share)
            point = reached
            lowest, idle = min(lowest, point.cost), 0 if point.cost < lowest else idle + 1
            progress.advance(point)
        return Outcome(point.theta, goal.is_met(point))

    def _one_pass(
        self, objective: Objective, start: Point, rates: Floats, random: np.random.Generator
    ) -> Iterator[tuple[float, Floats]]:
        """Some of the points on the way, each with the share of rows behind it, and the last."""
        size, done, traced = min(self.batch_size, self.rows), 0, 0
        # The mean weight rather than the batch's own, or a heavy row would count as a light one.
        batch_weight = size * self.weight / self.rows
        theta, anchor, loss = start.theta, objective.table(start.theta), objective.loss
        gradient, waiting = np.zeros(len(theta)), 0
        correction = start.gradient - objective.ridge * theta if self.rate is None else 0.0
        for part in _shuffled_parts(objective, size, random):
            slopes = loss.slope(part.linear(objective.table(theta)), part.targets)
            if self.rate is None:
                slopes -= loss.slope(part.linear(anchor), part.targets)
            sums = part.transposed_times(part.weighted(slopes))
            gradient += sums.ravel(order="F")[objective.cells]
            waiting += len(part.targets)
            if waiting < size and done + waiting < self.rows:
                continue
            share = waiting / size
            shared = share * (correction + objective.ridge * theta)
            theta = theta - rates * (gradient / batch_weight + shared)
            if objective.l1:
                theta = shrunk(theta, share * rates * objective.l1_weights)
            done += waiting
            gradient[:], waiting = 0.0, 0
            if done * _TRACED_PER_PASS // self.rows > traced:
                traced = done * _TRACED_PER_PASS // self.rows
                yield done / self.rows, theta


def _shuffled_parts(
    objective: Objective, size: int, random: np.random.Generator
) -> Iterator[Block]:
    """Batches of `size` rows. One that spans blocks comes in parts."""
    assert isinstance(objective.rows, LocalRows)
    room = size
    for block in objective.rows.blocks:
        shuffled, start = block.take(random.permutation(len(block.targets))), 0
        while start < len(block.targets):
            part = shuffled.take(slice(start, start + room))
            start += room
            room = room - len(part.targets) or size
            yield part


def _refuse_divergence(point: Point, goal: Goal, rate: float) -> None:
    if not point.cost <= _DIVERGED * abs(goal.start.cost):
        raise StreamLinregError(
            f"the descent diverged at --learning-rate {rate:g}: lower it, or leave it out"
        )
