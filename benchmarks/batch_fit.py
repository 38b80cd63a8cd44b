"""`fit`, `predict` and `summary` beside data frames and scikit-learn, as whole processes."""

import argparse
import json
import tempfile
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow.parquet as pq

from benchmarks.harness import HEADER, OURS, Row, measure, peer, take_turns

FEATURES = 20
SIZES = (100_000, 10_000_000)
MEGABYTES = 500
_USUAL = "polars + scikit-learn"
_OTHER_SHAPES = ((10_000_000, 3), (500_000, 200), (100_000, 1000))


def make_files(folder: Path, rows: int, width: int = FEATURES) -> None:
    """Correlated features, with a noisy amount for a label in two files and a class in a third."""
    random = np.random.default_rng(0)
    mixing = np.eye(width) + 0.15 * random.normal(size=(width, width)) * (FEATURES / width) ** 0.5
    slopes, names = random.normal(size=width) / 3, [f"x{at}" for at in range(width)]
    schema = pl.DataFrame(schema=dict.fromkeys([*names, "y"], pl.Float64)).to_arrow().schema
    step = 10_000_000 // width
    with (
        (folder / "amounts.csv").open("wb") as amounts,
        (folder / "classes.csv").open("wb") as classes,
        pq.ParquetWriter(folder / "amounts.parquet", schema) as parquet,
    ):
        for start in range(0, rows, step):
            x = (random.normal(size=(min(step, rows - start), width)) @ mixing).round(6)
            table = pl.DataFrame(x, schema=names, orient="row")
            noisy = table.with_columns(y=(x @ slopes + random.normal(size=len(x))).round(6))
            noisy.write_csv(amounts, include_header=start == 0)
            parquet.write_table(noisy.to_arrow())
            coins = (x @ slopes + random.logistic(size=len(x)) > 0).astype(int)
            table.with_columns(y=coins).write_csv(classes, include_header=start == 0)


def last_number(output: str) -> float:
    return float(output.rpartition(",")[2])


def race(
    interface: str,
    case: str,
    ours: Sequence[object],
    answer_in: Callable[[str], float],
    peers: dict[str, tuple[list[object], float]],
) -> Iterator[Row]:
    """Each peer comes with its target, and must give our answer."""
    commands = {"ours": [*OURS, *ours]} | {name: command for name, (command, _) in peers.items()}
    usages = take_turns({name: partial(measure, command) for name, command in commands.items()})
    own = usages.pop("ours")
    for name, usage in usages.items():
        if not np.isclose(last_number(usage.output), answer_in(own.output), rtol=1e-4, atol=1e-4):
            raise RuntimeError(f"{interface}, {case}: {name} gives another answer")
        named = f"{name} ({usage.megabytes:,.0f} MB)"
        yield Row(interface, case, "s", own.seconds, named, usage.seconds, peers[name][1], True)
    bound = MEGABYTES if interface == "`fit`" else None
    yield Row(interface, case, "MB", own.megabytes, target=bound, less_is_better=True)


def races(folder: Path, rows: int) -> Iterator[Row]:
    model = folder / "model.json"
    first_slope = partial(_first_slope, model)

    def first_variance(output: str) -> float:
        return json.loads(output)["x0"]["variance"]

    for kind in ("CSV", "Parquet"):
        path, case = folder / f"amounts.{kind.lower()}", f"{kind}, {rows:,} × {FEATURES}"
        peers = {_USUAL: (peer("frames", "fit", "polars", path), 1.5)}
        if kind == "CSV":
            peers["pandas + scikit-learn"] = peer("frames", "fit", "pandas", path), 2.5
        yield from race(
            "`fit`", case, ["fit", path, "--label", "y", "-o", model], first_slope, peers
        )
        peers = {_USUAL: (peer("frames", "predict", "polars", path), 1.5)}
        yield from race("`predict`", case, ["predict", model, path], last_number, peers)
        peers = {"polars": (peer("frames", "summary", "polars", path), 1.5)}
        yield from race("`summary`", case, ["summary", path, "--json"], first_variance, peers)

    path, case = folder / "classes.csv", f"CSV, {rows:,} × {FEATURES}"
    peers = {
        f"{_USUAL} {solver}": (peer("frames", solver, "polars", path), 1.0)
        for solver in ("lbfgs", "newton-cholesky")
    }
    ours = ["fit", path, "--label", "y", "--loss", "logistic", "-o", model]
    yield from race("`fit --loss logistic`", case, ours, first_slope, peers)


def fitting(sizes: Sequence[int] = SIZES) -> Iterator[Row]:
    for rows in sizes:
        with tempfile.TemporaryDirectory() as folder:
            make_files(Path(folder), rows)
            yield from races(Path(folder), rows)


def fitting_other_widths() -> Iterator[Row]:
    for rows, width in _OTHER_SHAPES:
        with tempfile.TemporaryDirectory() as folder:
            make_files(Path(folder), rows, width)
            path, model = Path(folder, "amounts.csv"), Path(folder, "model.json")
            jobs = {
                "fit": (["fit", path, "--label", "y", "-o", model], partial(_first_slope, model)),
                "predict": (["predict", model, path], last_number),
            }
            for job, (ours, answer_in) in jobs.items():
                peers = {_USUAL: (peer("frames", job, "polars", path), 1.5)}
                yield from race(f"`{job}`", f"CSV, {rows:,} × {width:,}", ours, answer_in, peers)


def _first_slope(model: Path, _output: str) -> float:
    return json.loads(model.read_bytes())["coefficients"]["x0"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=SIZES)
    sizes = parser.parse_args().rows
    print(HEADER)
    for row in fitting(sizes):
        print(row, flush=True)
