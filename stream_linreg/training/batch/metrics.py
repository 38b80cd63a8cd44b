"""How well predictions match labels, in sums that merge."""

from dataclasses import dataclass

import numpy as np

from stream_linreg.maths.arrays import Floats
from stream_linreg.maths.losses import Logistic, Softmax, loss_of
from stream_linreg.maths.objective import Block
from stream_linreg.maths.summaries import Summaries
from stream_linreg.options import ModelOptions

Metrics = dict[str, float | None]

# Scores that share a bin count as tied in the AUC.
_BINS = 2**14


@dataclass(frozen=True, slots=True)
class Tally:
    rows: int
    weight: float
    sums: dict[str, float]
    labels: Summaries
    """Of those that predictions are compared with: not the censored ones."""
    ranks: Floats
    """For two classes: the weight of each, by bin of the score."""

    @classmethod
    def of(
        cls, options: ModelOptions, eta: Floats, targets: Floats, weights: Floats | None
    ) -> "Tally":
        """`eta` and `targets` are as the loss takes them."""
        each = np.ones(len(targets)) if weights is None else weights
        sums = {"loss": each @ loss_of(options).value(eta, targets)}
        labels, ranks = Summaries.empty(1), np.zeros(0)
        if not options.classifies:
            seen = each * (targets > 0) if options.loss == "aft" else each
            linear = eta if eta.ndim == 1 else eta[:, 0]
            errors = (np.exp(linear) if options.link == "log" else linear) - targets
            sums |= {"squares": seen @ errors**2, "sizes": seen @ np.abs(errors)}
            labels = Summaries.of(targets[:, None], seen)
        elif options.link == "logit":
            is_logistic = options.loss == "logistic"
            sums["log_loss"] = (
                sums["loss"] if is_logistic else each @ Logistic().value(eta, targets)
            )
            sums["accuracy"] = each @ ((eta >= 0) == targets)
            bins = ((eta / (np.abs(eta) + 2) + 1) * (_BINS - 1) / 2).astype(np.int64)
            ranks = np.bincount(bins + _BINS * targets.astype(np.int64), each, 2 * _BINS).astype(
                float
            )
        else:
            sums["log_loss"] = each @ Softmax(len(options.classes)).value(eta, targets)
            picks = np.column_stack((eta, np.zeros(len(eta)))).argmax(axis=1)
            sums["accuracy"] = each @ (picks == targets)
        totals = {name: float(total) for name, total in sums.items()}
        return cls(len(targets), float(each.sum()), totals, labels, ranks)

    def merge(self, other: "Tally") -> "Tally":
        return Tally(
            self.rows + other.rows,
            self.weight + other.weight,
            {name: total + other.sums[name] for name, total in self.sums.items()},
            self.labels.merge(other.labels),
            self.ranks + other.ranks,
        )

    def metrics(self) -> Metrics:
        sums = self.sums
        found: Metrics = {"rows": self.rows}
        if "squares" in sums:
            weight, spread = float(self.labels.weight[0]), float(self.labels.squares[0])
            found["rmse"] = (sums["squares"] / weight) ** 0.5 if weight else None
            found["mae"] = sums["sizes"] / weight if weight else None
            found["r2"] = 1 - sums["squares"] / spread if spread > 0 else None
        else:
            found["accuracy"] = sums["accuracy"] / self.weight
            found["log_loss"] = sums["log_loss"] / self.weight
        if len(self.ranks):
            negative, positive = self.ranks.reshape(2, _BINS)
            pairs = negative.sum() * positive.sum()
            wins = positive @ (np.cumsum(negative) - negative / 2)
            found["auc"] = float(wins / pairs) if pairs else None
        return found | {"mean_loss": sums["loss"] / self.weight}


def tally_block(options: ModelOptions, table: Floats, block: Block) -> Tally:
    return Tally.of(options, block.linear(table), block.targets, block.weights)
