"""Times the HTTP routes under wrk, each beside its peer, on loopback.

    python benchmarks/http_routes.py [--seconds 3] [--runs 3] [--only start] [--mlserver PATH]

Every server is one uvicorn process with httptools and uvloop and no access log. Figures are
medians of runs that take turns. MLServer pins older libraries, so it needs an environment of its
own, with mlserver and mlserver-sklearn: name its `mlserver` program to include it.
"""

import argparse
import json
import os
import re
import socket
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import httpx
import numpy as np
import psutil

from stream_linreg.transport.local_log import LocalSink
from stream_linreg.transport.opening import local_log_path

FEATURES = [f"x{i}" for i in range(20)]
OURS = [sys.executable, "-m", "stream_linreg"]
QUIET = os.environ | {"OPENBLAS_NUM_THREADS": "1"}

# An async route with a typed body and a ready-made reply is the fastest way to write this stack.
PEER = """
import gc, json, sys, numpy as np, sklearn, uvicorn
from fastapi import FastAPI, Response
from pydantic import create_model
from sklearn.linear_model import LinearRegression
rows = json.load(open(sys.argv[2]))
names = [name for name in rows[0] if name != "y"]
model = LinearRegression().fit([[r[n] for n in names] for r in rows], [r["y"] for r in rows])
sklearn.set_config(assume_finite=True, skip_parameter_validation=True)
Row = create_model("Row", **{name: (float, ...) for name in names})
Rows = create_model("Rows", rows=(list[Row], ...))
Reply = create_model("Reply", predictions=(list[float], ...), version=(int, ...))
app = FastAPI(openapi_url=None)
@app.post("/empty")
async def empty(): return Response()
@app.post("/predict")
async def predict(body: Rows) -> Reply:
    matrix = np.array([list(row.__dict__.values()) for row in body.rows])
    return Reply(predictions=model.predict(matrix).tolist(), version=1)
gc.freeze()
uvicorn.run(app, port=int(sys.argv[1]), log_level="error", access_log=False, server_header=False,
            proxy_headers=False)
"""
MLSERVER_MODEL = """
import joblib, json, sys
from sklearn.linear_model import LinearRegression
rows = [list(row.values()) for row in json.load(open(sys.argv[1]))]
joblib.dump(LinearRegression().fit([r[:-1] for r in rows], [r[-1] for r in rows]), sys.argv[2])
"""
WRK_SCRIPT = """
wrk.method = "POST"
wrk.headers["Content-Type"] = "application/json"
wrk.body = io.open("{body}"):read("*a")
function done(summary, latency)
  local errors = summary.errors
  print("RESULT", summary.requests, summary.duration, latency:percentile(99),
        errors.status + errors.connect + errors.read + errors.write + errors.timeout)
end
"""
# wrk has no fixed rate: 24 connections that each rest about 10 ms come to just over 2,000 a second.
PACED = "function delay() return math.random(5, 15) end"


class Load(NamedTuple):
    requests: int
    rate: float
    p99_ms: float


def make_rows(count: int, categories: int = 0) -> list[dict]:
    random = np.random.default_rng(0)
    names = FEATURES[: len(FEATURES) - 2 * categories]
    x = random.normal(size=(count, len(names))).round(6)
    codes = random.integers(60, size=(count, categories))
    y = (x.sum(axis=1) + codes.sum(axis=1) / 60 + random.normal(size=count)).round(6)
    return [
        dict(zip(names, numbers, strict=True))
        | {f"c{place}": f"level{code}" for place, code in enumerate(levels)}
        | {"y": label}
        for numbers, levels, label in zip(x.tolist(), codes.tolist(), y.tolist(), strict=True)
    ]


def compact(value: object) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()


def question(rows: list[dict]) -> bytes:
    return compact({"rows": [{k: v for k, v in row.items() if k != "y"} for row in rows]})


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as spare:
        return spare.getsockname()[1]


@contextmanager
def process(command: list, env: dict = QUIET) -> Iterator[subprocess.Popen]:
    silent = subprocess.DEVNULL
    with subprocess.Popen(list(map(str, command)), env=env, stdout=silent, stderr=silent) as child:
        try:
            yield child
        finally:
            child.terminate()


@contextmanager
def every(seconds: float, action: Callable[[], object]) -> Iterator[None]:
    stop = threading.Event()

    def repeat() -> None:
        due = time.monotonic()
        while not stop.wait(max(0.0, due - time.monotonic())):
            action()
            due += seconds

    thread = threading.Thread(target=repeat)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


class Bench:
    def __init__(self, folder: Path, arguments: argparse.Namespace) -> None:
        self.folder, self.arguments = folder, arguments
        self.rows = make_rows(2000)
        self.client = httpx.Client(trust_env=False, timeout=30)
        (folder / "rows.json").write_bytes(compact(self.rows))

    def wait_for(self, url: str) -> None:
        deadline = time.monotonic() + 60
        while time.monotonic() < deadline:
            with suppress(httpx.TransportError):
                if self.client.get(url).status_code in (200, 405):
                    return
            time.sleep(0.01)
        raise SystemExit(f"{url} did not come up")

    def trained_store(self, rows: list[dict]) -> Path:
        store = Path(tempfile.mkdtemp(dir=self.folder))
        with closing(LocalSink(local_log_path(store))) as sink:
            sink.send([compact(row) for row in rows])
        with process([*OURS, "learn", "--label", "y", "--store", store, "--until-idle"]) as learner:
            if learner.wait(120):
                raise SystemExit("the learner failed")
        return store

    @contextmanager
    def ours(self, store: Path) -> Iterator[str]:
        port = free_port()
        with process([*OURS, "serve", "--store", store, "--port", port]) as server:
            self.server = psutil.Process(server.pid)
            self.wait_for(f"http://127.0.0.1:{port}/readyz")
            yield f"http://127.0.0.1:{port}"

    @contextmanager
    def peer(self) -> Iterator[str]:
        port = free_port()
        with process([sys.executable, "-c", PEER, port, self.folder / "rows.json"]):
            self.wait_for(f"http://127.0.0.1:{port}/empty")
            yield f"http://127.0.0.1:{port}"

    @contextmanager
    def mlserver(self) -> Iterator[str]:
        program, port = Path(self.arguments.mlserver), free_port()
        home = Path(tempfile.mkdtemp(dir=self.folder))
        files = (self.folder / "rows.json", home / "model.joblib")
        subprocess.run([program.with_name("python"), "-c", MLSERVER_MODEL, *files], check=True)
        # Its pool of processes, its metrics and its log only slow one small model down.
        settings = {"host": "127.0.0.1", "http_port": port, "grpc_port": free_port()}
        settings |= {"parallel_workers": 0, "debug": False, "metrics_endpoint": None}
        (home / "settings.json").write_bytes(compact(settings | {"metrics_dir": str(home)}))
        model = {"name": "m", "implementation": "mlserver_sklearn.SKLearnModel"}
        (home / "model-settings.json").write_bytes(compact(model))
        with process([program, "start", home], QUIET | {"MLSERVER_ENVIRONMENTS_DIR": str(home)}):
            self.wait_for(f"http://127.0.0.1:{port}/v2/models/m/ready")
            yield f"http://127.0.0.1:{port}/v2/models/m/infer"

    @contextmanager
    def learning(self, store: Path, url: str, rows_per_second: int) -> Iterator[None]:
        """The real learner, fed through the local log."""
        messages = [compact(row) for row in self.rows[: rows_per_second // 50]]
        with (
            process([*OURS, "learn", "--label", "y", "--store", store]),
            closing(LocalSink(local_log_path(store))) as sink,
            every(1 / 50, lambda: sink.send(messages)),
        ):
            settled, deadline = self.status(url)["version"] + 20, time.monotonic() + 60
            while self.status(url)["version"] < settled:
                if time.monotonic() > deadline:
                    raise SystemExit("the learner publishes nothing")
                time.sleep(0.2)
            yield

    def status(self, url: str) -> dict:
        return self.client.get(f"{url}/status").json()

    def wrk(self, url: str, body: bytes, connections: int = 32, more: str = "") -> Load:
        (self.folder / "body").write_bytes(body)
        (self.folder / "wrk.lua").write_text(WRK_SCRIPT.format(body=self.folder / "body") + more)
        flags = ["-t1", f"-c{connections}", f"-d{self.arguments.seconds}", "--timeout", "10"]
        said = subprocess.check_output(
            ["wrk", *flags, "-s", self.folder / "wrk.lua", url], text=True
        )
        requests, micros, p99, errors = map(float, re.findall(r"RESULT(.*)", said)[0].split())
        if errors:
            raise SystemExit(f"{errors:.0f} requests to {url} failed")
        return Load(int(requests), requests / micros * 1e6, p99 / 1000)

    def medians(self, *measures: Callable[[], float]) -> list[float]:
        runs = [[measure() for measure in measures] for _ in range(self.arguments.runs)]
        return [statistics.median(column) for column in zip(*runs, strict=True)]

    def rate_of(self, url: str, body: bytes, connections: int = 32) -> Callable[[], float]:
        return lambda: self.wrk(url, body, connections).rate


def report(case: str, ours: float, peer_name: str, peer: float, target: str = "") -> None:
    figures = f"{ours:>9,.0f} against {peer:>9,.0f} {peer_name:<34} {ours / peer:5.2f}x"
    print(f"{case:<42} {figures}  {target and 'target ' + target}", flush=True)


def predict(bench: Bench) -> None:
    one, thousand = question(bench.rows[:1]), question(bench.rows[:1000])
    mixed, stack = make_rows(5000, categories=5), "FastAPI + pydantic + scikit-learn"
    with ExitStack() as servers:
        ours = servers.enter_context(bench.ours(bench.trained_store(bench.rows))) + "/predict"
        levels = servers.enter_context(bench.ours(bench.trained_store(mixed))) + "/predict"
        home = servers.enter_context(bench.peer())
        peer, headers = f"{home}/predict", {"Content-Type": "application/json"}
        answers = [
            bench.client.post(url, content=thousand, headers=headers).json()["predictions"]
            for url in (ours, peer)
        ]
        if np.corrcoef(answers)[0, 1] < 0.99:
            raise SystemExit("the two servers' predictions differ")
        mine, theirs, empty, with_levels = bench.medians(
            *(bench.rate_of(url, one) for url in (ours, peer, f"{home}/empty")),
            bench.rate_of(levels, question(mixed[:1])),
        )
        report("/predict, 1 row, req/s", mine, stack, theirs, "2.5x")
        report("/predict, 1 row, req/s", mine, "an empty FastAPI route", empty, "0.8x")
        report("  10 numbers and 5 categories", with_levels, "an empty FastAPI route", empty)
        alone, theirs = bench.medians(*(bench.rate_of(url, one, 1) for url in (ours, peer)))
        report("  one connection", alone, stack, theirs)
        many, theirs = bench.medians(*(bench.rate_of(url, thousand, 4) for url in (ours, peer)))
        report("/predict, 1,000 rows, req/s", many, stack, theirs, "6x")
        if bench.arguments.mlserver:
            data = [bench.rows[0][name] for name in FEATURES]
            tensor = {"name": "x", "datatype": "FP64", "shape": [1, len(data)], "data": data}
            other = bench.rate_of(
                servers.enter_context(bench.mlserver()), compact({"inputs": [tensor]})
            )
            mine, theirs = bench.medians(bench.rate_of(ours, one), other)
            report("/predict, 1 row, req/s", mine, "MLServer", theirs, "4x")


def latency(bench: Bench) -> None:
    store, one = bench.trained_store(bench.rows), question(bench.rows[:1])
    with bench.ours(store) as url, bench.learning(store, url, 10_000):
        before, started = bench.status(url), time.monotonic()
        loads = [bench.wrk(f"{url}/predict", one, 24, PACED) for _ in range(bench.arguments.runs)]
        after, seconds = bench.status(url), time.monotonic() - started
    p99, rate = (
        statistics.median(getattr(one, name) for one in loads) for name in ("p99_ms", "rate")
    )
    print(
        f"/predict p99 {p99:.2f} ms at {rate:,.0f} req/s, while the learner takes "
        f"{(after['rows_learned'] - before['rows_learned']) / seconds:,.0f} rows/s and publishes "
        f"every {1000 * seconds / (after['version'] - before['version']):.0f} ms  target 5 ms"
    )


def dashboard(bench: Bench) -> None:
    """Sends the page's requests. A real browser on the same cores would be what got measured."""
    store, one = bench.trained_store(bench.rows), question(bench.rows[:1])

    def look() -> None:
        for route in ("status", "history", "summary"):
            bench.client.get(f"{url}/{route}").raise_for_status()

    def closed() -> float:
        before = sum(bench.server.cpu_times()[:2])
        requests = bench.wrk(f"{url}/predict", one).requests
        return requests / (sum(bench.server.cpu_times()[:2]) - before)

    def opened() -> float:
        with every(1.0, look):
            return closed()

    with bench.ours(store) as url, bench.learning(store, url, 500):
        look()
        watched, unwatched = bench.medians(opened, closed)
    report("/predict per CPU second, dashboard open", watched, "closed", unwatched, "0.95x")


def rows(bench: Bench) -> None:
    body = compact({"rows": bench.rows[:1000]})

    def ours() -> float:
        with bench.ours(bench.trained_store(bench.rows[:100])) as url:
            load = bench.wrk(f"{url}/rows", body, 4)
            if bench.status(url)["lag"] < 1000 * load.requests:
                raise SystemExit("rows were confirmed that the log does not hold")
        return 1000 * load.rate

    def bare() -> float:
        with tempfile.TemporaryDirectory() as home, closing(sqlite3.connect(f"{home}/db")) as log:
            log.executescript("PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; CREATE TABLE t(b)")
            started = time.monotonic()
            for _ in range(500):
                with log:
                    log.execute("INSERT INTO t VALUES (?)", (body,))
            return 500_000 / (time.monotonic() - started)

    mine, theirs = bench.medians(ours, bare)
    report("POST /rows, durable rows/s", mine, "bare SQLite insert, no HTTP", theirs, "50,000/s")


def start(bench: Bench) -> None:
    def milliseconds(server: Callable) -> float:
        started = time.monotonic()
        with server():
            return 1000 * (time.monotonic() - started)

    store = bench.trained_store(bench.rows)
    mine, theirs = bench.medians(
        lambda: milliseconds(lambda: bench.ours(store)), lambda: milliseconds(bench.peer)
    )
    report("serve, ms until ready", mine, "FastAPI + pydantic + scikit-learn", theirs, "1,000 ms")


def main() -> None:
    cases = {case.__name__: case for case in (predict, latency, dashboard, rows, start)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seconds", type=int, default=3, choices=range(1, 31), metavar="1-30")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=cases, default=list(cases))
    parser.add_argument("--mlserver", metavar="PATH")
    arguments = parser.parse_args()
    for name in arguments.only:
        with tempfile.TemporaryDirectory() as folder:
            cases[name](Bench(Path(folder), arguments))


if __name__ == "__main__":
    main()
