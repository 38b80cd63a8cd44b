"""Times `fit`, `predict` and `summary` beside their peers, each as a whole process.

    python benchmarks/batch_fit.py [--rows 100000 10000000] [--only logistic]

A ratio is the peer's median time over ours. Each pair's answers are compared before it counts.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

FEATURES = 20
RUNS = 3
OURS = [sys.executable, "-m", "stream_linreg"]

# The data is made in a process of its own: a child's peak memory starts at that of its parent.
MAKE_DATA = """
import sys, numpy as np, polars as pl, pyarrow.parquet as pq
folder, rows, width = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
random = np.random.default_rng(0)
mixing = np.eye(width) + 0.15 * random.normal(size=(width, width))
slopes, writer = random.normal(size=width) / 3, None
with open(f"{folder}/amounts.csv", "wb") as amounts, open(f"{folder}/classes.csv", "wb") as classes:
    for start in range(0, rows, 500_000):
        x = (random.normal(size=(min(500_000, rows - start), width)) @ mixing).round(6)
        table = pl.DataFrame(x, schema=[f"x{i}" for i in range(width)], orient="row")
        noisy = table.with_columns(y=(x @ slopes + random.normal(size=len(x))).round(6))
        noisy.write_csv(amounts, include_header=start == 0)
        writer = writer or pq.ParquetWriter(f"{folder}/amounts.parquet", noisy.to_arrow().schema)
        writer.write_table(noisy.to_arrow())
        coin = (x @ slopes + random.logistic(size=len(x)) > 0).astype(int)
        table.with_columns(y=coin).write_csv(classes, include_header=start == 0)
writer.close()
"""
READ = {
    "pandas": "import pandas as pd; t = pd.read_csv(path); y = t.pop('y').values; X = t.values",
    "polars": "import polars as pl; t = getattr(pl, 'read_' + path.rpartition('.')[2])(path)",
}
SPLIT = "X, y = t.drop('y').to_numpy(), t['y'].to_numpy()"
# Of scikit-learn's least-squares solvers the normal equations are the fastest.
LEAST_SQUARES = """
from sklearn.linear_model import Ridge
model = Ridge(alpha=0, solver="cholesky", copy_X=False).fit(X, y)
pickle.dump(model, open(path + ".pickle", "wb")); print(model.coef_[0])
"""
LOGISTIC = """
from sklearn.linear_model import LogisticRegression
print(LogisticRegression(C=float("inf"), solver="{solver}", tol=1e-6).fit(X, y).coef_[0, 0])
"""
PREDICT = """
model = pickle.load(open(path + ".pickle", "rb"))
t.with_columns(prediction=model.predict(t.drop("y").to_numpy())).write_csv(sys.stdout.buffer)
"""
SUMMARY = """
c = pl.all()
parts = dict(count=c.count(), missing=c.null_count(), mean=c.mean(), var=c.var(), min=c.min(),
             max=c.max(), sum=c.sum(), l1=c.abs().sum(), non_zeros=(c != 0).sum())
print(t.select(part.name.suffix(" " + name) for name, part in parts.items())["x0 var"][0])
"""


class Case(NamedTuple):
    name: str
    ours: list[str]
    peers: dict[str, list[str]]
    our_answer: Callable[[Path], float]
    """From the file that holds standard output."""


class Timing(NamedTuple):
    seconds: float
    megabytes: float


def peer(path: Path, *code: str) -> list[str]:
    opening = "import pickle, sys; path = sys.argv[1]"
    return [sys.executable, "-c", "\n".join((opening, *code)), str(path)]


def last_number(output: Path) -> float:
    with output.open("rb") as file:
        file.seek(max(0, output.stat().st_size - 200))
        return float(file.read().split(b",")[-1])


def cases(folder: Path) -> Iterator[Case]:
    model, classes = folder / "model.json", folder / "classes.csv"

    def first_slope(_output: Path) -> float:
        return json.loads(model.read_bytes())["coefficients"]["x0"]

    def first_variance(output: Path) -> float:
        return json.loads(output.read_bytes())["x0"]["variance"]

    def fit(path: Path, *flags: str) -> list[str]:
        return [*OURS, "fit", str(path), "--label", "y", "-o", str(model), *flags]

    for kind in ("csv", "parquet"):
        path = folder / f"amounts.{kind}"
        peers = {"polars + scikit-learn": peer(path, READ["polars"], SPLIT, LEAST_SQUARES)}
        if kind == "csv":
            peers["pandas + scikit-learn"] = peer(path, READ["pandas"], LEAST_SQUARES)
        yield Case(f"fit {kind}", fit(path), peers, first_slope)
        peers = {"polars + scikit-learn": peer(path, READ["polars"], PREDICT)}
        yield Case(f"predict {kind}", [*OURS, "predict", str(model), str(path)], peers, last_number)
        peers = {"polars": peer(path, READ["polars"], SUMMARY)}
        yield Case(
            f"summary {kind}", [*OURS, "summary", str(path), "--json"], peers, first_variance
        )
    peers = {
        f"polars + {solver}": peer(classes, READ["polars"], SPLIT, LOGISTIC.format(solver=solver))
        for solver in ("lbfgs", "newton-cholesky")
    }
    yield Case("logistic csv", fit(classes, "--loss", "logistic"), peers, first_slope)


def run(command: list[str], output: Path) -> Timing:
    with output.open("wb") as out:
        started = time.perf_counter()
        process = subprocess.Popen(command, stdout=out)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return Timing(seconds, usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024))


def measure(case: Case, output: Path) -> dict[str, Timing]:
    """Contestants take turns, so that a slow spell of the machine is shared."""
    runs: dict[str, list[Timing]] = {name: [] for name in ("ours", *case.peers)}
    for _ in range(RUNS):
        runs["ours"].append(run(case.ours, output))
        answer = case.our_answer(output)
        for name, command in case.peers.items():
            runs[name].append(run(command, output))
            if abs(last_number(output) - answer) > 1e-4 * max(abs(answer), 1):
                sys.exit(f"{case.name}: {name} answers {last_number(output)}, and we {answer}")
    return {
        name: Timing(statistics.median(t.seconds for t in own), max(t.megabytes for t in own))
        for name, own in runs.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[100_000, 10_000_000])
    parser.add_argument("--only", nargs="+", default=[""], help="words of the cases to run")
    arguments = parser.parse_args()
    # Predictions need the models of the fits.
    words = [*arguments.only, *(["fit"] if "predict" in arguments.only else [])]
    print("| Job | Rows | Peer | Ours, s | Peer, s | Ratio | Ours, MB | Peer, MB |")
    print("|---|--:|---|--:|--:|--:|--:|--:|")
    for rows in arguments.rows:
        with tempfile.TemporaryDirectory() as folder:
            making = [sys.executable, "-c", MAKE_DATA, folder, str(rows), str(FEATURES)]
            subprocess.run(making, check=True)
            for case in cases(Path(folder)):
                if not any(word in case.name for word in words):
                    continue
                timings = measure(case, Path(folder, "output"))
                ours = timings.pop("ours")
                for name, theirs in timings.items():
                    print(
                        f"| {case.name} | {rows:,} | {name} | {ours.seconds:.2f} "
                        f"| {theirs.seconds:.2f} | {theirs.seconds / ours.seconds:.2f} "
                        f"| {ours.megabytes:.0f} | {theirs.megabytes:.0f} |",
                        flush=True,
                    )


if __name__ == "__main__":
    main()
