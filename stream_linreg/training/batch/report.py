"""The files that show how a fit went: a page of pictures, and the trace of its iterations."""

import base64
import csv
import io
from html import escape
from importlib.util import find_spec
from typing import TextIO

from stream_linreg.errors import StreamLinregError
from stream_linreg.training.batch import pictures
from stream_linreg.training.batch.iterative import Descent
from stream_linreg.training.batch.results import Fit
from stream_linreg.training.batch.tables import Table

_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; max-width: 62rem; margin: 2rem auto; padding: 0 1rem }
img { max-width: 100% }
table { border-collapse: collapse; float: left; margin: 0 3rem 1rem 0 }
th, td { padding: .15rem .7rem; text-align: right; border-bottom: 1px solid #ddd }
th:first-child, td:first-child { text-align: left }
.note { white-space: pre-wrap; color: #8a3b00; margin: .2rem 0 }
"""


def require_matplotlib() -> None:
    if find_spec("matplotlib") is None:
        raise StreamLinregError("--report needs matplotlib: pip install 'stream-linreg[report]'")


def write_trace(descent: Descent, out: TextIO) -> None:
    names, writer = descent.names(), csv.writer(out, lineterminator="\n")
    columns = [f"{kind} {name}" for kind in ("theta", "gradient") for name in names]
    writer.writerow(["iteration", "cost", *columns])
    for iteration, theta, gradient, cost in descent.progress.trace:
        writer.writerow([f"{iteration:.10g}", cost, *theta.tolist(), *gradient.tolist()])


def report_of(fit: Fit, descent: Descent) -> str:
    """One HTML page that needs nothing else."""
    title = escape(f"{fit.snapshot.label}: {fit.snapshot.loss} loss")
    picture = base64.b64encode(_picture(descent)).decode()
    notes = "".join(f'<p class="note">{escape(note)}</p>' for note in fit.notes())
    sampled, rows = pictures.rows_shown(descent), fit.snapshot.rows
    caption = f"The upper pictures show {sampled:,} of the {rows:,} rows." if sampled < rows else ""
    return (
        f'<!doctype html><html lang="en"><meta charset="utf-8"><title>{title}</title>'
        f'<meta name="viewport" content="width=device-width"><style>{_STYLE}</style>'
        f"<h1>{title}</h1>{notes}"
        f'<img alt="The fit, its residuals, the cost per iteration and the cost surface" '
        f'src="data:image/png;base64,{picture}"><p>{caption}</p>'
        f"{''.join(map(_html, fit.tables()))}</html>"
    )


def _picture(descent: Descent) -> bytes:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    image = io.BytesIO()
    # A field may be called "$price$".
    with rc_context({"text.parse_math": False}):
        figure = Figure(figsize=(11, 8), layout="constrained")
        fitted, residuals, costs, surface = figure.subplots(2, 2).flat
        pictures.draw_fit(fitted, descent)
        pictures.draw_residuals(residuals, descent)
        pictures.draw_costs(costs, {descent.optimizer: descent})
        pictures.draw_surface(surface, {descent.optimizer: descent})
        figure.savefig(image, format="png", dpi=130)
    return image.getvalue()


def _html(table: Table) -> str:
    rows = (
        "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in row)
        for row, tag in zip(table, ["th", *["td"] * (len(table) - 1)], strict=True)
    )
    return f"<table>{''.join(f'<tr>{row}</tr>' for row in rows)}</table>"
