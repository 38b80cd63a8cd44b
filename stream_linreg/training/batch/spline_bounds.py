"""The bounds that a formula's splines lack, from all rows: the first ones may be sorted."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from stream_linreg.options import ModelOptions
from stream_linreg.rows.columns import Columns
from stream_linreg.rows.factors import Spline
from stream_linreg.rows.features import Features, NumberReader, bind_formula
from stream_linreg.rows.formula import parse_formula
from stream_linreg.rows.joining import join


def unbounded_splines(options: ModelOptions) -> list[Spline]:
    formula = (options.formula or "").strip()
    splines = parse_formula(formula)[1] if formula else []
    return [spline for spline in splines if spline.lower is None or spline.upper is None]


def extreme_rows(pieces: Iterable[Columns], options: ModelOptions) -> list[Columns]:
    """Of each piece, the rows where a spline's argument is least or greatest."""
    splines, found = unbounded_splines(options), []
    for columns in pieces:
        numbers, rows = NumberReader(Features().derive(columns)).numbers, []
        for values in (spline.of.values(numbers) for spline in splines):
            if not np.isnan(values).all():
                rows += [np.nanargmin(values), np.nanargmax(values)]
        found.append(replace(columns, entries={}).take(np.array(rows, np.int64)))
    return found


def with_bounds(options: ModelOptions, extremes: list[Columns]) -> ModelOptions:
    return replace(options, formula=bind_formula(options.formula or "", join(extremes)))
