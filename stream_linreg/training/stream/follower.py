"""`--forget auto` beside a fit of all rows: SGD with a short memory, served while it is better."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from stream_linreg.maths.arrays import Floats
from stream_linreg.maths.expansion import Refit, sgd_step
from stream_linreg.maths.losses import Loss
from stream_linreg.maths.objective import Block

_SHORTEST_MEMORY = 256.0
_ROWS_PER_COEFFICIENT = 16.0
# With nothing new to follow, it drifts back to the fit of all rows over this many memories.
_RETURN = 200.0
_EVIDENCE_HALF_LIFE = 256.0
# It is served once its lead is this many standard errors, on top of this share of the rows' cost.
_CONVINCING = 2.0
_WORTHWHILE = 0.02

_HALF_LIVES = np.array([1, 0.5, 1]) * _EVIDENCE_HALF_LIFE


@dataclass(slots=True)
class Follower:
    table: Floats
    tally: Floats = field(default_factory=lambda: np.zeros(len(_HALF_LIVES)))
    """Faded sums: of its lead in loss over the fit, of the lead's squares, and of rows."""

    @property
    def share(self) -> float:
        """How much of the served model it makes up."""
        lead, squares, _ = self.tally.tolist()
        return float(min(1.0, max(0.0, lead / squares**0.5 - _CONVINCING))) if squares else 0.0

    def follow(self, block: Block, loss: Loss, fitted: Floats, fit: Refit, rows: float) -> Floats:
        """Learn rows for which a fit of so many predicted `fitted`. Returns the served η."""
        assert block.weights is not None
        own, count = block.linear(self.table), len(block.targets)
        served = fitted + self.share * (own - fitted)
        leads = block.weighted(loss.value(fitted, block.targets) - loss.value(own, block.targets))
        self.fade(count)
        with np.errstate(over="ignore"):
            sums = np.array(
                [leads.sum() - _WORTHWHILE * count * fit.row_cost, leads @ leads, count]
            )
        self.tally += sums if np.isfinite(sums).all() else 0.0

        memory = max(_SHORTEST_MEMORY, _ROWS_PER_COEFFICIENT * fit.root.shape[1])
        step = sgd_step(block, loss, own, fit.root, fit.lean, min(1.0, memory / rows))
        back = 1 - np.exp(-count / (_RETURN * memory))
        self.table = self.table + step + back * (fit.table - self.table)
        return served

    def rejoin(self, jump: Floats, fitted: Floats) -> None:
        """Hear of a refit. Unless it is in the lead, it makes the same jump as the fit did."""
        moved = self.table + (1 - self.share) * jump
        # What the fit leaves out, such as the lasso's zeros, stays out.
        self.table = np.where(fitted == 0, 0.0, moved)

    def fade(self, rows: float, share: float = 1.0) -> None:
        self.tally = self.tally * share * 0.5 ** (rows / _HALF_LIVES)


def averaged(followers: Sequence[Follower]) -> Follower:
    """Workers' followers, on one layout and faded to a common clock. This is an approximation."""
    freshness = np.array([follower.tally[-1] for follower in followers]) + 1e-300
    table = np.average([follower.table for follower in followers], 0, freshness / freshness.sum())
    return Follower(table, np.sum([follower.tally for follower in followers], axis=0))
