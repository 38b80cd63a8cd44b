"""Pictures of a fit and of the descent to it, each drawn on the axes that it is given."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from stream_linreg.maths.arrays import Floats
from stream_linreg.training.batch.iterative import Descent

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_POINTS = 3000
_GRID = 35
_LEGEND_CLASSES = 10


def draw_fit(axes: "Axes", descent: Descent) -> None:
    """With one feature, the rows and the fitted line. With more, predicted against actual."""
    design, options = descent.design, descent.design.options
    if options.loss == "softmax":
        _draw_confusion(axes, descent)
        return
    actual, predicted = _actual_and_predicted(descent)
    if design.width == 2 and descent.sample.matrix.sparse is None:
        x = design.raw_values(descent.sample)[_shown(descent), 0]
        order = np.argsort(x)
        axes.scatter(x, actual, s=10, alpha=0.5, linewidths=0)
        axes.plot(x[order], predicted[order], color="C3")
        axes.set(title="Rows and the fit", xlabel=design.names()[1], ylabel=options.label)
    elif options.classifies:
        for index, name in enumerate(options.classes):
            chances = predicted[actual == index]
            axes.hist(chances, bins=30, range=(0, 1), alpha=0.6, label=f"actually {name}")
        axes.legend()
        chance = f"predicted probability of {options.classes[1]}"
        axes.set(title="Predicted against actual", xlabel=chance, ylabel="rows")
    else:
        axes.scatter(actual, predicted, s=10, alpha=0.5, linewidths=0)
        axes.axline((actual.mean(), actual.mean()), slope=1, color="C3")
        axes.set(title="Predicted against actual", xlabel=options.label, ylabel="predicted")


def draw_residuals(axes: "Axes", descent: Descent) -> None:
    actual, predicted = _actual_and_predicted(descent)
    if descent.design.options.loss == "softmax":
        axes.hist(1 - predicted, bins=30, range=(0, 1))
        axes.set(title="Residuals", xlabel="1 − probability of the actual class", ylabel="rows")
        return
    axes.scatter(predicted, actual - predicted, s=10, alpha=0.5, linewidths=0)
    axes.axhline(0, color="C3")
    axes.set(title="Residuals", xlabel="predicted", ylabel="actual − predicted")


def draw_costs(axes: "Axes", descents: Mapping[str, Descent]) -> None:
    from matplotlib.ticker import MaxNLocator

    is_positive = True
    for name, descent in descents.items():
        trace = descent.progress.trace
        costs = [step.cost for step in trace]
        marker = "." if len(trace) < 60 else ""
        axes.plot([step.iteration for step in trace], costs, marker=marker, label=name)
        # A log-likelihood may be negative.
        is_positive &= all(cost > 0 for cost in costs)
    axes.set(title="Cost", xlabel="iteration", ylabel="cost")
    if is_positive:
        axes.set_yscale("log")
        # The usual labels are mathematical text, which is switched off.
        axes.yaxis.set_major_formatter("{x:g}")
        low, high = axes.get_ylim()
        axes.yaxis.set_minor_formatter("{x:g}" if high < 30 * low else "")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.legend()


def draw_surface(axes: "Axes", descents: Mapping[str, Descent]) -> None:
    """Over the two coefficients that the first descent moved most, the others at their last."""
    first = next(iter(descents.values()))
    if len(first.theta) < 2:
        axes.set_axis_off()
        return
    paths = {
        name: np.array([step.theta for step in descent.progress.trace])
        for name, descent in descents.items()
    }
    pair = np.sort(np.argsort(-np.ptp(next(iter(paths.values())), axis=0), kind="stable")[:2])
    visited = np.concatenate([path[:, pair] for path in paths.values()])
    spans = np.ptp(visited, axis=0)
    margins = 0.3 * np.maximum(spans, 0.2 * spans.max() or 1.0)
    xs, ys = np.linspace(visited.min(axis=0) - margins, visited.max(axis=0) + margins, _GRID).T
    costs = np.array([[_cost_at(first, pair, x, y) for x in xs] for y in ys])
    levels = np.unique(np.nanquantile(costs, np.linspace(0.05, 0.95, 14) ** 2))
    if len(levels) > 1:
        axes.contour(xs, ys, costs, levels=levels, colors="0.7", linewidths=0.8)
    for name, path in paths.items():
        axes.plot(*path[:, pair].T, marker=".", markersize=4, linewidth=1, label=name)
    best = min(descents.values(), key=lambda descent: descent.progress.trace[-1].cost)
    axes.plot(*best.theta[pair], marker="x", color="black")
    names = first.names()
    axes.set(title="Cost surface and path")
    axes.set(xlabel=f"θ: {names[pair[0]]}", ylabel=f"θ: {names[pair[1]]}")


def _cost_at(descent: Descent, pair: np.ndarray, x: float, y: float) -> float:
    theta = descent.theta.copy()
    theta[pair] = x, y
    cost = descent.objective.at(theta).cost
    return cost if np.isfinite(cost) else np.nan


def rows_shown(descent: Descent) -> int:
    return len(descent.sample.targets[_shown(descent)])


def _shown(descent: Descent) -> slice:
    return slice(None, None, -(-len(descent.sample.targets) // _POINTS))


def _logits(descent: Descent) -> Floats:
    eta = descent.sample.linear(descent.table)[_shown(descent)]
    return np.column_stack((eta, np.zeros(len(eta))))


def _actual_and_predicted(descent: Descent) -> tuple[Floats, Floats]:
    """For a classifier, the probability of the positive class; for softmax, of the actual one."""
    design, link = descent.design, descent.design.options.link
    targets, logits = descent.sample.targets[_shown(descent)], _logits(descent)
    if link == "identity":
        return targets + design.offset, logits[:, 0] + design.offset
    if link == "log":
        return np.abs(targets), np.exp(logits[:, 0])
    chances = np.exp(logits - np.logaddexp.reduce(logits, axis=1, keepdims=True))
    picks = 0 if link == "logit" else targets.astype(np.int64)
    return targets, chances[np.arange(len(targets)), picks]


def _draw_confusion(axes: "Axes", descent: Descent) -> None:
    classes = descent.design.options.classes
    actual = descent.sample.targets[_shown(descent)].astype(np.int64)
    counts = np.zeros((len(classes), len(classes)), np.int64)
    np.add.at(counts, (_logits(descent).argmax(axis=1), actual), 1)
    axes.imshow(counts, cmap="Blues", aspect="auto", vmax=1.6 * counts.max())
    if len(classes) <= _LEGEND_CLASSES:
        axes.set_xticks(range(len(classes)), classes)
        axes.set_yticks(range(len(classes)), classes)
        for (row, column), count in np.ndenumerate(counts):
            axes.text(column, row, str(count), ha="center", va="center")
    axes.set(title="Predicted against actual", xlabel="actual", ylabel="predicted")
