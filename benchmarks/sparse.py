"""Logistic FTRL on 2^20 columns, by `replay` and by Vowpal Wabbit reading its own format."""

import re
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import polars

from benchmarks.harness import HEADER, OURS, Row, measure, peer, take_turns

_COLUMNS = 2**20
_NON_ZEROS = 20
_SIZES = (200_000, 3_000_000)
_ROWS_AT_ONCE = 100_000
# Its default rate learns these rows poorly, so it gets the best of these.
_RATES = (0.05, 0.1, 0.2, 0.4)
_WABBIT = ("--ftrl", "--ftrl_beta", 1, "-b", 20, "--loss_function", "logistic")


def sparse_ftrl(sizes: tuple[int, ...] = _SIZES) -> Iterator[Row]:
    for rows in sizes:
        with tempfile.TemporaryDirectory() as folder:
            table, native = Path(folder, "rows.csv"), Path(folder, "rows.vw")
            labels = _write(rows, table, native)
            losses = {rate: _wabbit_loss(native, rate, labels) for rate in _RATES}
            rate = min(losses, key=losses.get)
            ours = [*OURS, "replay", table, "--label", "y", "--vector", "x", "--loss", "logistic"]
            theirs = peer("wabbit", native, *_WABBIT, "--ftrl_alpha", rate)
            usage = take_turns({"ours": partial(measure, ours), "theirs": partial(measure, theirs)})
        shared = "sparse FTRL", f"{rows:,} rows, {_NON_ZEROS} of 2^20 columns"
        name = f"Vowpal Wabbit `--ftrl --ftrl_alpha {rate}`"
        rates = [rows / one.cpu_seconds for one in usage.values()]
        yield Row(*shared, "rows/CPU s", rates[0], name, rates[1], 1)
        loss = float(re.search(r"log_loss +(\S+)", usage["ours"].output)[1])
        yield Row(*shared, "log loss", loss, name, losses[rate], 0.99, less_is_better=True)


def _write(rows: int, table: Path, native: Path) -> np.ndarray:
    """Rows like hashed clicks: a few columns are common, and most are rare."""
    random = np.random.default_rng(0)
    effects, columns = random.normal(0, 0.4, _COLUMNS), random.permutation(_COLUMNS)
    labels = []
    with table.open("wb") as csv, native.open("wb") as vw:
        for start in range(0, rows, _ROWS_AT_ONCE):
            ranks = _COLUMNS ** random.random((min(_ROWS_AT_ONCE, rows - start), _NON_ZEROS))
            # Each place in a row has columns of its own, so none repeats.
            ranks = ranks.astype(int) % (_COLUMNS - _NON_ZEROS) // _NON_ZEROS * _NON_ZEROS
            keys = np.sort(columns[ranks + np.arange(_NON_ZEROS)])
            y = (effects[keys].sum(axis=1) + random.logistic(size=len(keys)) > 0) * 2 - 1
            pairs = polars.concat_str(polars.all().cast(polars.String) + ":1", separator=" ")
            frame = polars.DataFrame(keys).select(x=pairs).with_columns(y=y)
            frame.write_csv(csv, include_header=start == 0)
            frame.select(polars.format("{} | {}", "y", "x")).write_csv(vw, include_header=False)
            labels.append(y)
    return np.concatenate(labels)


def _wabbit_loss(native: Path, rate: float, labels: np.ndarray) -> float:
    """Of each row's prediction from before it was learned."""
    scores = native.with_suffix(".scores")
    measure(peer("wabbit", native, *_WABBIT, "--ftrl_alpha", rate, "-p", scores))
    margins = (
        labels
        * polars.read_csv(scores, has_header=False, infer_schema=False)[:, 0].cast(float).to_numpy()
    )
    return float(np.logaddexp(0, -margins).mean())


if __name__ == "__main__":
    print(HEADER, *sparse_ftrl(tuple(map(int, sys.argv[1:])) or _SIZES), sep="\n")
