"""`replay` beside Vowpal Wabbit reading its own format, and how fast the command starts."""

import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import httpx
import polars

from benchmarks.harness import (
    ONE_THREAD,
    OURS,
    RUNS,
    Row,
    background,
    free_port,
    measure,
    peer,
    take_turns,
    wait_for,
)
from benchmarks.topics import Shape, compact, make_rows

_DISTINCT_ROWS = 20_000
_MAIN_CASE = "5,000,000 rows"
# In batches, so that the kernel's clearing of memory for a whole table is not counted.
_READ = "import polars, sys; sum(map(len, polars.scan_csv(sys.argv[1]).collect_batches()))"
_ONE_POLARS_THREAD = ONE_THREAD | {"POLARS_MAX_THREADS": "1"}
_CASES = {
    "100,000 rows": Shape(rows=100_000),
    _MAIN_CASE: Shape(rows=5_000_000),
    "3 features": Shape(rows=5_000_000, numbers=3),
    "200 features": Shape(rows=200_000, numbers=200),
    "1,000 features": Shape(rows=80_000, numbers=1000),
    "10 numbers, 5 categories": Shape(rows=500_000, numbers=10, categories=5),
    "5,000,000 rows, drifting": Shape(rows=5_000_000, drifts=True),
    "10 numbers, 5 categories, drifting": Shape(
        rows=500_000, numbers=10, categories=5, drifts=True
    ),
}


def replaying() -> Iterator[Row]:
    for case, shape in _CASES.items():
        with tempfile.TemporaryDirectory() as folder:
            table, native = Path(folder, "rows.csv"), Path(folder, "rows.vw")
            rows, copies = make_rows(shape, _DISTINCT_ROWS), shape.rows // _DISTINCT_ROWS
            polars.concat([polars.DataFrame(rows)] * copies).write_csv(table)
            native.write_text("".join(map(_vw_line, rows)) * copies)
            ours = partial(measure, [*OURS, "replay", table, "--label", "y"])
            contestants = {"ours": ours, "theirs": partial(measure, peer("wabbit", native))}
            if case == _MAIN_CASE:
                only_reading = [sys.executable, "-c", _READ, table]
                contestants["reading"] = partial(measure, only_reading, _ONE_POLARS_THREAD)
            usage = take_turns(contestants)
        rates = [shape.rows / one.cpu_seconds for one in usage.values()]
        yield Row("`replay`", case, "rows/CPU s", rates[0], "Vowpal Wabbit", rates[1], 3)
        if case == _MAIN_CASE:
            yield Row(
                "polars reading the CSV, alone",
                case,
                "rows/CPU s",
                rates[2],
                "Vowpal Wabbit",
                rates[1],
            )


def starting() -> Iterator[Row]:
    seconds = take_turns({"ours": partial(measure, [*OURS, "--help"])})["ours"].seconds
    yield Row("`--help`", "", "s", seconds, target=0.3, less_is_better=True)
    accepting, predicting = zip(*(_start_service() for _ in range(RUNS)), strict=True)
    for case, times in (("takes rows", accepting), ("predicts, from a new store", predicting)):
        yield Row(
            "`run`",
            f"until it {case}",
            "s",
            statistics.median(times),
            target=2,
            less_is_better=True,
        )


def _start_service() -> tuple[float, float]:
    url, body = (
        f"http://127.0.0.1:{(port := free_port())}",
        compact({"rows": make_rows(Shape(), 100)}),
    )
    with tempfile.TemporaryDirectory() as store, httpx.Client(trust_env=False) as client:
        started = time.monotonic()
        with background([*OURS, "run", "--label", "y", "--store", store, "--port", port]):
            wait_for(client, f"{url}/livez")
            client.post(f"{url}/rows", content=body).raise_for_status()
            accepting = time.monotonic() - started
            wait_for(client, f"{url}/readyz")
            return accepting, time.monotonic() - started


def _vw_line(row: dict) -> str:
    features = (
        f"{k}={v}" if isinstance(v, str) else f"{k}:{v}" for k, v in row.items() if k != "y"
    )
    return f"{row['y']} | {' '.join(features)}\n"
