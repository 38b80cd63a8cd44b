"""The HTTP routes under wrk. Every server is one uvicorn process with httptools and uvloop.

MLServer pins older libraries, so it needs an environment of its own, with mlserver and
mlserver-sklearn. To include it, set MLSERVER to the path of its `mlserver` program.
"""

import os
import sqlite3
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import NamedTuple

import httpx
import numpy as np
import psutil

from benchmarks.harness import (
    ONE_THREAD,
    OURS,
    RUNS,
    Row,
    background,
    free_port,
    measure,
    peer,
    wait_for,
)
from benchmarks.http_load import every, wrk
from benchmarks.topics import Shape, compact, make_rows
from stream_linreg.transport.local_log import LocalSink
from stream_linreg.transport.opening import local_log_path

STACK = "FastAPI + pydantic + scikit-learn"
_CLIENT = httpx.Client(trust_env=False, timeout=30, headers={"Content-Type": "application/json"})


class Server(NamedTuple):
    url: str
    store: str
    process: psutil.Process

    def status(self) -> dict:
        return _CLIENT.get(f"{self.url}/status").json()


def predicting() -> Iterator[Row]:
    rows, mixed = make_rows(Shape(), 2000), make_rows(Shape(numbers=10, categories=5), 5000)
    one, thousand = _question(rows[:1]), _question(rows[:1000])
    with ExitStack() as stack:
        ours, theirs, empty, table = stack.enter_context(_both_servers(rows))
        levels = f"{stack.enter_context(_serving(mixed)).url}/predict"
        # Our URL and body, then the peer's name, URL and body, the connections and the target.
        races = {
            ("1 row", STACK): (ours, one, theirs, one, 32, 2.5),
            ("1 row", "an empty FastAPI route"): (ours, one, empty, one, 32, 0.8),
            ("1 row with categories", "an empty FastAPI route"): (
                levels,
                _question(mixed[:1]),
                empty,
                one,
                32,
                0.8,
            ),
            ("1 row, one connection", STACK): (ours, one, theirs, one, 1, None),
            ("1,000 rows", STACK): (ours, thousand, theirs, thousand, 4, 6),
        }
        if program := os.environ.get("MLSERVER"):
            data = list(rows[0].values())[:-1]
            tensor = {"name": "x", "datatype": "FP64", "shape": [1, len(data)], "data": data}
            url = stack.enter_context(_mlserver(Path(program), table))
            races["1 row", "MLServer"] = ours, one, url, compact({"inputs": [tensor]}), 32, 4
        for (case, name), race in races.items():
            yield _race(case, name, *race)


def predicting_other_widths() -> Iterator[Row]:
    for width in (3, 200, 1000):
        rows, many = make_rows(Shape(numbers=width), 4000), min(1000, 20_000 // width)
        with _both_servers(rows) as (ours, theirs, _, _):
            for count, connections, target in ((1, 32, 2.5), (many, 4, 6)):
                body, case = _question(rows[:count]), f"{count:,} × {width:,} features"
                yield _race(case, STACK, ours, body, theirs, body, connections, target)


@contextmanager
def _both_servers(rows: list[dict]) -> Iterator[tuple[str, str, str, Path]]:
    """Our URL, theirs, that of their empty route, and the file of the rows."""
    with tempfile.TemporaryDirectory() as folder, _serving(rows) as server:
        (table := Path(folder, "rows.json")).write_bytes(compact(rows))
        with background(peer("web", port := free_port(), table)):
            wait_for(_CLIENT, empty := f"http://127.0.0.1:{port}/empty")
            urls = f"{server.url}/predict", f"http://127.0.0.1:{port}/predict"
            answers = [_CLIENT.post(url, content=_question(rows[:100])).json() for url in urls]
            if np.corrcoef([answer["predictions"] for answer in answers])[0, 1] < 0.99:
                raise RuntimeError("the two servers' predictions differ")
            yield *urls, empty, table


def _race(
    case: str,
    name: str,
    url: str,
    body: bytes,
    their_url: str,
    their_body: bytes,
    connections: int,
    target: float | None,
) -> Row:
    loads = [
        (wrk(url, body, connections), wrk(their_url, their_body, connections)) for _ in range(RUNS)
    ]
    mine, other = (
        statistics.median(load.rate for load in side) for side in zip(*loads, strict=True)
    )
    return Row("`/predict`", case, "req/s", mine, name, other, target)


def latency() -> Iterator[Row]:
    rows = make_rows(Shape(), 2000)
    with _serving(rows) as server, _learning(server, rows[:200]):
        before, started = server.status()["rows_learned"], time.monotonic()
        loads = [
            wrk(f"{server.url}/predict", _question(rows[:1]), 24, paced=True) for _ in range(RUNS)
        ]
        pace = (server.status()["rows_learned"] - before) / (time.monotonic() - started)
    _, rate, p99 = map(statistics.median, zip(*loads, strict=True))
    case = f"p99 at {rate:,.0f} req/s, learning {pace:,.0f} rows/s"
    yield Row("`/predict`", case, "ms", p99, target=5, less_is_better=True)


def dashboard() -> Iterator[Row]:
    """Sends the page's requests. A real browser on the same cores would be what got measured."""
    rows = make_rows(Shape(), 2000)

    def look() -> None:
        for route in ("status", "history", "summary"):
            _CLIENT.get(f"{server.url}/{route}").raise_for_status()

    def closed() -> float:
        before = sum(server.process.cpu_times()[:2])
        requests = wrk(f"{server.url}/predict", _question(rows[:1])).requests
        return requests / (sum(server.process.cpu_times()[:2]) - before)

    def opened() -> float:
        with every(1.0, look):
            return closed()

    with _serving(rows) as server, _learning(server, rows[:10]):
        look()
        watched, unwatched = _medians(opened, closed)
    yield Row(
        "`/predict`", "dashboard open", "req/CPU s", watched, "dashboard closed", unwatched, 0.95
    )


def writing() -> Iterator[Row]:
    rows = make_rows(Shape(), 1000)
    body = compact({"rows": rows})

    def ours() -> float:
        with _serving(rows[:100]) as server:
            load = wrk(f"{server.url}/rows", body, 4)
            if server.status()["lag"] < len(rows) * load.requests:
                raise RuntimeError("rows were confirmed that the log does not hold")
        return len(rows) * load.rate

    def bare() -> float:
        with tempfile.TemporaryDirectory() as home, closing(sqlite3.connect(f"{home}/db")) as log:
            log.executescript("PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; CREATE TABLE t(b)")
            started = time.monotonic()
            for _ in range(500):
                with log:
                    log.execute("INSERT INTO t VALUES (?)", (body,))
            return 500 * len(rows) / (time.monotonic() - started)

    mine, theirs = _medians(ours, bare)
    yield Row("`POST /rows`", "1,000 rows, durable", "rows/s", mine, target=50_000)
    yield Row(
        "`POST /rows`",
        "1,000 rows, durable",
        "rows/s",
        mine,
        "a bare SQLite insert, no HTTP",
        theirs,
    )


def _medians(*measures: Callable[[], float]) -> list[float]:
    runs = [[measure() for measure in measures] for _ in range(RUNS)]
    return [statistics.median(column) for column in zip(*runs, strict=True)]


def _question(rows: list[dict]) -> bytes:
    return compact({"rows": [{k: v for k, v in row.items() if k != "y"} for row in rows]})


@contextmanager
def _serving(rows: list[dict]) -> Iterator[Server]:
    url = f"http://127.0.0.1:{(port := free_port())}"
    with tempfile.TemporaryDirectory() as store:
        with closing(LocalSink(local_log_path(store))) as sink:
            sink.send(list(map(compact, rows)))
        measure([*OURS, "learn", "--label", "y", "--store", store, "--until-idle"])
        with background([*OURS, "serve", "--store", store, "--port", port]) as server:
            wait_for(_CLIENT, f"{url}/readyz")
            yield Server(url, store, psutil.Process(server.pid))


@contextmanager
def _learning(server: Server, rows: list[dict]) -> Iterator[None]:
    """The real learner, sent these rows 50 times a second through the local log."""
    messages = list(map(compact, rows))
    with (
        background([*OURS, "learn", "--label", "y", "--store", server.store]),
        closing(LocalSink(local_log_path(server.store))) as sink,
        every(1 / 50, lambda: sink.send(messages)),
    ):
        wait_for(_CLIENT, f"{server.url}/snapshots/{server.status()['version'] + 20}")
        yield


@contextmanager
def _mlserver(program: Path, table: Path) -> Iterator[str]:
    with tempfile.TemporaryDirectory() as home:
        _, *script = peer("mlserver_home", home, table, port := free_port(), free_port())
        measure([program.with_name("python"), *script])
        with background([program, "start", home], ONE_THREAD | {"MLSERVER_ENVIRONMENTS_DIR": home}):
            wait_for(_CLIENT, f"http://127.0.0.1:{port}/v2/models/m/ready")
            yield f"http://127.0.0.1:{port}/v2/models/m/infer"
