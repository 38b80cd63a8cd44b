"""Timing whole processes, and the one table that all benchmarks fill."""

import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import httpx

RUNS = 3
OURS = [sys.executable, "-m", "stream_linreg"]
# Idle BLAS threads spin, which would be charged to whoever has them.
ONE_THREAD = os.environ | {"OPENBLAS_NUM_THREADS": "1"}

HEADER = """\
| Interface | Case | Peer | Ours | Theirs | Unit | Ratio | Target |
|---|---|---|--:|--:|---|--:|--:|"""


class Row(NamedTuple):
    """A ratio above 1 is in our favour. Without a peer, the target is a bound on our figure."""

    interface: str
    case: str
    unit: str
    ours: float
    peer: str = ""
    theirs: float | None = None
    target: float | None = None
    less_is_better: bool = False

    def __str__(self) -> str:
        if self.theirs is None:
            theirs = ratio = ""
            sign = -1 if self.less_is_better else 1
            met = self.target is None or sign * self.ours >= sign * self.target
            target = (
                "" if self.target is None else f"{'≤' if sign < 0 else '≥'} {_figure(self.target)}"
            )
        else:
            gain = self.theirs / self.ours if self.less_is_better else self.ours / self.theirs
            theirs, ratio = _figure(self.theirs), f"{gain:.2f}"
            met = self.target is None or gain >= self.target
            target = "" if self.target is None else f"{self.target:g}"
        cells = (self.interface, self.case, self.peer, _figure(self.ours), theirs, self.unit, ratio)
        return f"| {' | '.join(cells)} | {target}{'' if met else ' **missed**'} |"


class Usage(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float
    output: str
    """The end of standard output."""


# A child's peak memory starts at that of its parent, so a small process stands in between.
_MEASURE = """
import os, subprocess, sys, time
started = time.perf_counter()
_, status, usage = os.wait4(subprocess.Popen(sys.argv[2:]).pid, 0)
figures = time.perf_counter() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss
open(sys.argv[1], "w").write(" ".join(map(str, figures)))
sys.exit(os.waitstatus_to_exitcode(status))
"""


def measure(command: Sequence[object], env: Mapping[str, str] | None = None) -> Usage:
    with tempfile.TemporaryFile() as out, tempfile.NamedTemporaryFile("r") as figures:
        words = [sys.executable, "-S", "-c", _MEASURE, figures.name, *map(str, command)]
        done = subprocess.run(words, stdout=out, stderr=subprocess.PIPE, env=env, timeout=900)
        if done.returncode:
            raise RuntimeError(f"{command} failed:\n{done.stderr.decode()[-2000:]}")
        seconds, cpu_seconds, peak = map(float, figures.read().split())
        out.seek(max(0, out.seek(0, os.SEEK_END) - 20_000))
        megabytes = peak / 1e6 * (1 if sys.platform == "darwin" else 1024)
        return Usage(seconds, cpu_seconds, megabytes, out.read().decode(errors="replace"))


def take_turns(contestants: Mapping[str, Callable[[], Usage]]) -> dict[str, Usage]:
    """Median times and peak memory. Taking turns shares out the machine's slow spells."""
    runs: dict[str, list[Usage]] = {name: [] for name in contestants}
    for _ in range(RUNS):
        for name, contestant in contestants.items():
            runs[name].append(contestant())
    return {
        name: Usage(
            statistics.median(run.seconds for run in own),
            statistics.median(run.cpu_seconds for run in own),
            max(run.megabytes for run in own),
            own[-1].output,
        )
        for name, own in runs.items()
    }


def peer(module: str, *arguments: object) -> list[object]:
    return [sys.executable, Path(__file__).parent / "peers" / f"{module}.py", *arguments]


@contextmanager
def background(
    command: Sequence[object], env: Mapping[str, str] = ONE_THREAD
) -> Iterator[subprocess.Popen]:
    silent = subprocess.DEVNULL
    with subprocess.Popen(list(map(str, command)), env=env, stdout=silent, stderr=silent) as child:
        try:
            yield child
        finally:
            child.terminate()


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as spare:
        return spare.getsockname()[1]


def wait_for(client: httpx.Client, url: str) -> None:
    deadline = time.monotonic() + 90
    while time.monotonic() < deadline:
        try:
            if client.get(url).is_success:
                return
        except httpx.TransportError:
            pass
        time.sleep(0.02)
    raise RuntimeError(f"{url} did not come up")


def _figure(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
