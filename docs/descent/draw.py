"""Draws the pictures of docs/descent.md: `python docs/descent/draw.py`."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from stream_linreg.options import DescentOptions, ModelOptions
from stream_linreg.rows.columns import Columns
from stream_linreg.training.batch import pictures
from stream_linreg.training.batch.fitting import fit

FOLDER = Path(__file__).parent
random = np.random.default_rng(0)
x = random.uniform(0, 2, 100)
ROWS = np.column_stack((x, 4 + 3 * x + random.normal(size=len(x)))).round(3)


def descent(optimizer, **steps):
    options = ModelOptions(label="y", optimizer=optimizer, standardize=False)
    return fit([Columns(("x", "y"), ROWS)], options, DescentOptions(**steps), tracing=True).descent


def draw(name, *drawings):
    figure = Figure(figsize=(10, 3.8), layout="constrained")
    for axes, (drawing, subject) in zip(figure.subplots(1, 2), drawings, strict=True):
        drawing(axes, subject)
    figure.savefig(FOLDER / f"{name}.png", dpi=90)


def compare(name, descents):
    draw(name, (pictures.draw_costs, descents), (pictures.draw_surface, descents))
    for title, found in descents.items():
        print(
            f"{title}: cost {found.progress.trace[-1].cost:.4f} after {found.progress.iterations}"
        )


np.savetxt(FOLDER / "line.csv", ROWS, "%g", ",", header="x,y", comments="")
best = descent("gd")
draw("line", (pictures.draw_fit, best), (pictures.draw_residuals, best))
fixed = {"learning_rate": 0.1, "max_iterations": 30}
compare(
    "batches",
    {
        "stochastic, 1 row": descent("sgd", batch_size=1, **fixed),
        "mini-batch, 10 rows": descent("sgd", batch_size=10, **fixed),
        "batch, all 100 rows": descent("gd", **fixed),
    },
)
compare(
    "rates",
    {
        "0.85, too large": descent("gd", learning_rate=0.85, max_iterations=10),
        "0.01, too small": descent("gd", learning_rate=0.01, max_iterations=10),
        "automatic": descent("gd", max_iterations=10),
    },
)
print("automatic gd:", best.progress.iterations, "iterations to cost", best.progress.trace[-1].cost)
print("automatic sgd:", descent("sgd", batch_size=1).progress.iterations, "passes")
curvatures = np.linalg.eigvalsh([[1, x.mean()], [x.mean(), (x**2).mean()]])
print("largest stable rate:", 2 / curvatures.max())
