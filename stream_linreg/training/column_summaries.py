"""The summary of each column that users see."""

from collections.abc import Container
from dataclasses import replace

import msgspec
import numpy as np

from stream_linreg.maths.summaries import Summaries, degrees_of_freedom
from stream_linreg.model.snapshot import ColumnSummary
from stream_linreg.training.history import History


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

    columns = (
        seen.count,
        seen.weight,
        seen.mean,
        seen.squares,
        seen.low,
        seen.high,
        seen.l1_norm,
        seen.non_zeros,
    )
    return [
        ColumnSummary(int(count), census.rows - int(count))
        if weight <= 0
        else ColumnSummary(
            count=int(count),
            missing=census.rows - int(count),
            mean=mean,
            variance=max(0.0, squares) / degrees_of_freedom(weight)
            if count > 1 or weight >= 2
            else None,
            min=low,
            max=high,
            sum=mean * weight,
            l1_norm=l1_norm,
            non_zeros=int(non_zeros),
        )
        for count, weight, mean, squares, low, high, l1_norm, non_zeros in np.transpose(
            columns
        ).tolist()
    ]
