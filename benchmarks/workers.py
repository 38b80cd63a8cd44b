"""Whether a second worker pays, and how soon a killed one learns again. Needs Linux.

    python -m benchmarks.workers [--rows 5000000]

Each worker is pinned to a core. The broker is not, so with only two cores it competes with them.
Rates are taken from 10% to 80% of a backlog, which leaves out the start.
"""

import argparse
import json
import os
import statistics
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from confluent_kafka import Producer

from stream_linreg.store.store import Store
from tests.broker import BrokerForTests
from tests.processes import Command, eventually

FEATURES, PARTITIONS, RUNS = 20, 4, 3


def fill(address: str, topic: str, rows: int) -> None:
    table = np.random.default_rng(0).normal(size=(10_000, FEATURES + 1)).round(6).tolist()
    messages = [
        json.dumps({f"x{i}": x for i, x in enumerate(row[1:])} | {"y": sum(row)}) for row in table
    ]
    producer = Producer({"bootstrap.servers": address, "linger.ms": 50, "log_level": 0})
    for index in range(rows):
        producer.produce(topic, messages[index % len(messages)], partition=index % PARTITIONS)
        if index % 50_000 == 0:
            producer.flush()
    producer.flush()


def learner(address: str, topic: str, store: Path) -> Command:
    return Command("learn", "--label", "y", "--kafka", address, "--topic", topic, "--store", store)


def rows_learned(store: Store) -> int:
    return latest.rows if (latest := store.latest()) else 0


def rate(address: str, topic: str, folder: Path, rows: int, workers: int) -> float:
    store = Store(folder)
    with ExitStack() as running:
        crew = [running.enter_context(learner(address, topic, folder)) for _ in range(workers)]
        for worker, core in zip(crew, sorted(os.sched_getaffinity(0)), strict=False):
            os.sched_setaffinity(worker.process.pid, {core})

        def past(mark: float) -> dict[str, tuple[float, int]] | None:
            """Each worker's own word of when it had read how much, once the work is shared."""
            beats = [b for b in store.heartbeats() if len(b.positions) == PARTITIONS // workers]
            read = {b.worker: (b.time, sum(p.offset for p in b.positions)) for b in beats}
            is_past = len(read) == workers and sum(count for _, count in read.values()) >= mark
            return read if is_past else None

        first = eventually(lambda: past(0.1 * rows), timeout=600, watching=crew)
        last = eventually(lambda: past(0.8 * rows), timeout=600, watching=crew)
        eventually(lambda: rows_learned(store) == rows, watching=crew)
    return sum((last[w][1] - first[w][1]) / (last[w][0] - first[w][0]) for w in last)


def restart_seconds(broker: BrokerForTests, folder: Path) -> list[float]:
    """From starting the command after a kill -9, to a version that holds new rows."""
    topic, store, seconds = broker.create_topic(PARTITIONS), Store(folder), []
    for run in range(1, RUNS + 2):
        fill(broker.address, topic, 1000)
        started = time.monotonic()
        with learner(broker.address, topic, folder) as worker:
            eventually(lambda run=run: rows_learned(store) == 1000 * run, watching=[worker])
            seconds.append(time.monotonic() - started)
    return seconds[1:]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=5_000_000)
    rows = parser.parse_args().rows
    with tempfile.TemporaryDirectory() as scratch, BrokerForTests(Path(scratch, "kafka")) as broker:
        seconds = statistics.median(restart_seconds(broker, Path(scratch, "restarts")))
        print(f"Learning again {seconds:.1f} s after a restart")
        fill(broker.address, topic := broker.create_topic(PARTITIONS), rows)
        one, two = (
            statistics.median(
                rate(broker.address, topic, Path(scratch, f"{workers}-{run}"), rows, workers)
                for run in range(RUNS)
            )
            for workers in (1, 2)
        )
    print(f"One worker: {one:,.0f} rows/s. Two: {two:,.0f} rows/s, or {two / one:.2f}×")


if __name__ == "__main__":
    main()
