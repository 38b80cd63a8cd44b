"""Bounded load on a loopback server, from wrk and from a metronome."""

import re
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

SECONDS = 3

_SCRIPT = """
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
_PACE = "function delay() return math.random(5, 15) end"


class Load(NamedTuple):
    requests: int
    rate: float
    p99_ms: float


def wrk(url: str, body: bytes, connections: int = 32, *, paced: bool = False) -> Load:
    with tempfile.TemporaryDirectory() as folder:
        (sent := Path(folder, "body")).write_bytes(body)
        (script := Path(folder, "wrk.lua")).write_text(_SCRIPT.format(body=sent) + _PACE * paced)
        flags = ["-t1", f"-c{connections}", f"-d{SECONDS}", "--timeout", "10", "-s", script]
        said = subprocess.check_output(["wrk", *flags, url], text=True)
    requests, micros, p99, errors = map(float, re.findall(r"RESULT(.*)", said)[0].split())
    if errors:
        raise RuntimeError(f"{errors:.0f} requests to {url} failed")
    return Load(int(requests), requests / micros * 1e6, p99 / 1000)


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
