"""Results as tables of text, for the terminal and for the report."""

from collections.abc import Mapping, Sequence

from stream_linreg.model.snapshot import ColumnSummary, Linear
from stream_linreg.training.batch.metrics import Metrics

Cell = str | float | None
Table = list[list[str]]
"""The first row is the heading."""

_LISTED_TERMS = 200
_LISTED_LEVELS = 3


def coefficient_table(
    outputs: Mapping[str, Linear], errors: Sequence[Linear], *, intercept: bool
) -> Table:
    """`outputs` are named by the suffix that their terms get."""
    rows: list[list[Cell]] = []
    for at, (suffix, output) in enumerate(outputs.items()):
        error = errors[at] if errors else Linear(0.0, {})
        terms = [("intercept", output.intercept, error.intercept)] if intercept else []
        terms += [
            (name, value, error.coefficients.get(name, 0.0))
            for name, value in output.coefficients.items()
            if value or not name.endswith(" is missing")
        ]
        rows += [
            [name + suffix, value, size or None, f"{value / size:.2f}" if size else None]
            for name, value, size in terms
        ]
    if len(rows) > _LISTED_TERMS:
        rows[_LISTED_TERMS:] = [[f"and {len(rows) - _LISTED_TERMS:,} more", None, None, None]]
    width = 4 if any(row[2] for row in rows) else 2
    heading: list[Cell] = ["term", "coefficient", "standard error", "ratio"]
    return _as_text([row[:width] for row in (heading, *rows)])


def metric_table(metrics: Metrics) -> Table:
    rows: list[list[Cell]] = [
        [name, "undefined" if v is None else v] for name, v in metrics.items()
    ]
    return _as_text([["metric", "value"], *rows])


def summary_table(summaries: Mapping[str, ColumnSummary]) -> Table:
    heading: list[Cell] = ["column", "count", "missing", "mean", "sd", "min", "max", "sum"]
    rows = [[*heading, "l1 norm", "non-zeros", "levels"]]
    for name, seen in summaries.items():
        sd = None if seen.variance is None else seen.variance**0.5
        numbers = (seen.mean, sd, seen.min, seen.max, seen.sum, seen.l1_norm, seen.non_zeros)
        rows.append([name, seen.count, seen.missing, *numbers, _levels(seen.levels)])
    has_levels = any(seen.levels for seen in summaries.values())
    return _as_text(rows if has_levels else [row[:-1] for row in rows], digits=10)


def aligned(table: Table) -> str:
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return "\n".join(
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip()
        for row in table
    )


def _levels(levels: Mapping[str, float] | None) -> str | None:
    if not levels:
        return None
    listed = ", ".join(level[:20] for level in list(levels)[:_LISTED_LEVELS])
    return f"{len(levels)}: {listed}" + (", ..." if len(levels) > _LISTED_LEVELS else "")


def _as_text(rows: Sequence[Sequence[Cell]], digits: int = 7) -> Table:
    return [[_cell(cell, digits) for cell in row] for row in rows]


def _cell(cell: Cell, digits: int) -> str:
    if isinstance(cell, str):
        # A name from a file must not move the terminal's cursor.
        return cell if cell.isprintable() else repr(cell)
    return "" if cell is None else str(cell) if isinstance(cell, int) else f"{cell:.{digits}g}"
