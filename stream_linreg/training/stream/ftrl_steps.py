"""FTRL's step sizes, taken from the data, and the state that a fitted model would have left."""

from dataclasses import dataclass

import numpy as np

from stream_linreg.maths import ftrl
from stream_linreg.maths.arrays import Floats
from stream_linreg.options import ModelOptions
from stream_linreg.rows.columns import Entries
from stream_linreg.rows.terms import Term
from stream_linreg.training.links import outputs_of, table_served_by
from stream_linreg.training.start import Start
from stream_linreg.training.stream.ftrl_cells import ALL_SQUARES, STRENGTHS, UNSHRUNKS, Cells
from stream_linreg.training.stream.method import Past
from stream_linreg.training.stream.refit import label_scales, usual_size

# Behind a link, η has no unit, and this is a usual size of its changes.
_LINKED_UNIT = 0.7
_GAUGE_ROWS = 16_384
_SAMPLED_VALUES = 256


@dataclass(slots=True)
class Gauges:
    rows: int = 0
    weight: float = 0.0
    """Of all rows, gains included, where the usual row has 1."""
    clock: float = -np.inf
    """The time, in half-lives, at which a row's gain is 1."""
    level: float = 0.0
    spread: float = 0.0
    """The usual distance of a label from `level`."""
    norm: float = 1.0
    """The usual sum of squares of a row, with each feature scaled by its largest value."""

    def begin(self, labels: Floats, norm: float, options: ModelOptions) -> float:
        """Take the measure of the first rows. Returns an η that suits them."""
        self.norm = norm
        self.level = float(np.median(labels)) if options.intercept else 0.0
        if options.link == "log":
            return float(np.log(labels.mean() or 1.0))
        return 0.0 if options.classifies else self.level

    def rule(self, labels: Floats, vector: Entries | None, options: ModelOptions) -> ftrl.Rule:
        """For rows with these labels, which only count while all earlier ones were alike."""
        spread = self.spread or (self._spread_with(labels, 1.0) if len(labels) else 0.0) or 1.0
        unit = spread if options.link == "identity" else _LINKED_UNIT
        steepness = {
            "squared": spread,
            "poisson": spread,
            "huber": min(spread, options.huber_delta),
        }.get(options.loss, 0.5)
        parameters = {"huber": options.huber_delta, "svr": options.svr_epsilon}
        sizes = np.abs(vector.values[:_SAMPLED_VALUES]) if vector else np.zeros(0)
        return ftrl.Rule(
            # As in a batch fit, the perceptron's corner is rounded, here to the logistic curve.
            ftrl.LOSSES.index("logistic" if options.loss == "perceptron" else options.loss),
            float(parameters.get(options.loss, options.quantile)),
            unit / max(1.0, self.norm) ** 0.5,
            float(steepness),
            float(np.median(sizes[sizes > 0])) if sizes.any() else 0.0,
        )

    def note(self, labels: Floats, norms: float, weight: float, options: ModelOptions) -> None:
        self.weight = weight
        if not len(labels):
            return
        self.rows += len(labels)
        share = min(1.0, len(labels) / min(self.rows, _GAUGE_ROWS))
        self.norm += share * (norms / len(labels) - self.norm)
        self.spread = self._spread_with(labels, share)
        if options.intercept:
            self.level += share * (float(np.median(labels)) - self.level)

    def _spread_with(self, labels: Floats, share: float) -> float:
        return usual_size(np.abs(labels - self.level), self.spread, share)


def penalty_of(past: Past) -> ftrl.Penalty:
    options, scaling = past.options, past.scaling
    scales = np.zeros(len(scaling.layout.terms))
    scales[scaling.columns] = scaling.scale
    return ftrl.Penalty(float(options.l1), float(options.l2), scales, options.standardize)


def seed(start: Start, past: Past) -> tuple[Cells, Gauges]:
    """Cells that serve the model as it is, and move it no faster than its rows warrant."""
    options, layout, moments = past.options, past.history.layout, past.scaling.moments
    table, use = table_served_by(start.model, layout), start.fitted.vector
    cells = Cells(layout, table.shape[1])
    seen = past.history.census.summaries_of(tuple(term.name for term in layout.terms))
    largest = np.maximum(seen.high - layout.shifts, layout.shifts - seen.low)
    largest = np.where(np.isfinite(largest), largest, 1.0)
    squares = moments.weight * (moments.variance + moments.mean**2)
    largest[0], squares[0] = 1.0, moments.weight
    if use is not None:
        cells.slots(use.keys.astype(np.int64))
        names = [Term(str(options.vector), "entry", str(key)).name for key in cells.keys.tolist()]
        outputs = [output.coefficients for output in outputs_of(start.model)]
        slopes = np.array([[own.get(name, 0.0) for name in names] for own in outputs])
        table = np.concatenate((table, slopes.T))
        largest, squares = np.append(largest, use.largest), np.append(squares, use.squares)

    weight, mean = (
        moments.weight / (past.mean_weight or 1.0),
        label_scales(past.scaling, options)[2],
    )
    level = float(np.exp(mean)) if options.link == "log" else mean
    shares = squares / (moments.weight or 1.0)
    norm = float(shares[largest > 0] @ largest[largest > 0] ** -2)
    spread = float(moments.variance[0]) ** 0.5
    gauges = Gauges(round(weight), weight, start.clock, level * options.intercept, spread, norm)
    rule, values = gauges.rule(np.zeros(0), None, options), cells.values
    gradients = rule.softening**2 * weight * shares
    strengths = (rule.softening * largest + np.sqrt(gradients)) * largest / rule.rate
    values[:, ftrl.LARGEST] = largest
    values[ALL_SQUARES], values[STRENGTHS] = gradients[:, None], strengths[:, None]

    # What the penalties shrink back to the model's coefficients.
    penalty = penalty_of(past)
    scales = largest.copy() if penalty.standardize else np.ones(len(largest))
    scales[: len(penalty.scales)] = penalty.scales
    pull = (
        penalty.l1 * scales[:, None] * np.sign(table)
        + 2 * penalty.l2 * table * scales[:, None] ** 2
    )
    values[UNSHRUNKS] = table + weight * pull / np.where(strengths > 0, strengths, np.inf)[:, None]
    return cells, gauges
