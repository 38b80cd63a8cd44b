"""The summary of each column that users see."""

from collections.abc import Container
from dataclasses import replace

import msgspec
import numpy as np

from stream_linreg.maths.summaries import Summaries, degrees_of_freedom
from stream_linreg.model.snapshot import ColumnSummary
from stream_linreg.training.history import History

_CANCELLED = 1e-10


def summary_of(
    history: History, *, without_levels: Container[str] = ()
) -> dict[str, ColumnSummary]:
    """`without_levels` are ids and free text, whose values must not end up in a snapshot."""
    census, layout = history.census, history.layout
    found = dict(zip(census.names, _column_summaries(history), strict=True))
    moments = history.all_rows() if census.text_rows else None
    for name, rows in census.text_rows.items():
        if moments is not None and name in layout.fields:
            weights = np.round(moments.mean * moments.weight, 6)
            levels = {key: float(weights[c]) for key, c in layout.keys.get(name, {}).items()}
            levels = {key: weight for key, weight in levels.items() if weight > 0}
            numbers = found.get(name, ColumnSummary(0, census.rows))
            found[name] = msgspec.structs.replace(
                numbers,
                count=numbers.count + rows,
                missing=numbers.missing - rows,
                levels=None if name in without_levels else levels,
            )
    return found


def _column_summaries(history: History) -> list[ColumnSummary]:
    census = history.census
    seen = census.summaries
    if not census.names:
        return []
    # Only the entries written were summarised: the rest of a vector is zero, not missing.
    gaps = np.array([name not in history.layout.numbers for name in census.names]) * 1.0
    zeros = Summaries.empty(len(gaps))
    unwritten = gaps * (census.rows - seen.count)
    bound = np.where(unwritten > 0, 0.0, np.inf)
    weight = np.where(unwritten > 0, seen.weight[0] - seen.weight, 0.0)
    seen = seen.merge(replace(zeros, count=unwritten, weight=weight, low=bound, high=-bound))

    variances = np.maximum(seen.squares, 0) / [degrees_of_freedom(w) or 1 for w in seen.weight]
    unknown = (seen.count <= 1) & (seen.weight < 2)
    if census.retracted:
        # The range is never unlearned, so it still shows how large a retracted value was.
        unknown |= seen.squares < _CANCELLED * (seen.high - seen.low) ** 2
    measures = {
        "mean": seen.mean,
        "variance": np.where(unknown, np.array(None), variances),
        "min": seen.low,
        "max": seen.high,
        "sum": seen.mean * seen.weight,
        "l1_norm": seen.l1_norm,
        "non_zeros": seen.non_zeros.astype(np.int64),
    }
    rows = zip(*(measure.tolist() for measure in measures.values()), strict=True)
    counts = seen.count.astype(np.int64).tolist()
    return [
        ColumnSummary(
            count,
            census.rows - count,
            **dict(zip(measures, row, strict=True)) if weight > 0 else {},
        )
        for count, weight, row in zip(counts, seen.weight, rows, strict=True)
    ]
