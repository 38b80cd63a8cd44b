"""Rows for batch fits, and Alink's results to compare them with."""

import json
from pathlib import Path

import numpy as np

from stream_linreg.model.model import Model
from stream_linreg.options import DescentOptions, ModelOptions
from stream_linreg.rows.columns import Columns
from stream_linreg.rows.decoder import Decoder
from stream_linreg.rows.files.reader import FileSettings, read_file
from stream_linreg.training.batch.fitting import fit
from stream_linreg.training.batch.sources import Files

ALINK = Path(__file__).parents[1] / "data" / "alink"
ALINK_CASES = json.loads((ALINK / "results.json").read_text())["cases"]


def fit_arrays(x, y, *, extra=None, chunks=3, descent=None, tracing=False, **options):
    """Features are called x0, x1, ..., and `extra` holds further fields by name."""
    fields = {f"x{at}": column for at, column in enumerate(x.T)} | {"y": y} | (extra or {})
    table = np.column_stack(list(fields.values())).astype(float)
    source = [Columns(tuple(fields), part) for part in np.array_split(table, chunks)]
    options = ModelOptions(label="y", **options)
    return fit(source, options, DescentOptions(**descent or {}), tracing=tracing)


def fit_rows(rows, *, chunk=100, **options):
    options = ModelOptions(label="y", **options)
    decoder = Decoder(keep_text=options.categorical, vector=options.vector)
    starts = range(0, len(rows), chunk)
    return fit([decoder.from_python(rows[start : start + chunk]) for start in starts], options)


def fit_file(path, **options):
    options = ModelOptions(**options)
    return fit(Files([str(path)], FileSettings(), options), options)


def coefficients(linear, width):
    """The intercept, then the slopes of x0, x1, ..."""
    return np.array([linear.intercept, *(linear.coefficients[f"x{at}"] for at in range(width))])


def score_file(snapshot, path):
    model = Model(snapshot)
    (chunk,) = read_file(str(path), vector=snapshot.inputs.vector)
    return model, model.score(chunk.columns).linear


def features(rows=400, seed=0):
    """Correlated columns in very different units, and a linear signal of unit size."""
    random = np.random.default_rng(seed)
    plain = random.normal(size=(rows, 4)) @ (np.eye(4) + 0.3 * random.normal(size=(4, 4)))
    return plain * [1, 100, 0.01, 1] + [0, 1000, 0, 5], plain @ [1, 0.5, 0, -1], random
