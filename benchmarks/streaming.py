"""The other Kafka interfaces: freshness, restarts, several workers, `produce` and `score`."""

import os
import statistics
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from itertools import islice
from pathlib import Path

import httpx
import numpy as np
import polars
from confluent_kafka import Producer

from benchmarks.harness import (
    ONE_THREAD,
    OURS,
    RUNS,
    Row,
    Usage,
    background,
    free_port,
    measure,
    peer,
    take_turns,
    wait_for,
)
from benchmarks.topics import Shape, compact, empty_topic, full_topic, make_rows, messages
from stream_linreg.model.snapshot import Snapshot
from stream_linreg.store.store import Store

_LIVE_RATE = 1000
_LIVE_SECONDS = 20


def freshness(address: str) -> Iterator[Row]:
    """For every row: from its `produce` call to the first `/predict` of a version that has it."""
    port, sent, seen, rows_of = free_port(), [], {}, {}
    url, question = f"http://127.0.0.1:{port}", compact({"rows": make_rows(Shape(), 1)})
    with ExitStack() as stack:
        topic = stack.enter_context(empty_topic(address, 4))
        store = Store(folder := stack.enter_context(tempfile.TemporaryDirectory()))
        source = ["--kafka", address, "--topic", topic, "--store", folder]
        stack.enter_context(background([*OURS, "run", *source, "--label", "y", "--port", port]))
        client = stack.enter_context(httpx.Client(trust_env=False))
        producer = Producer({"bootstrap.servers": address, "sticky.partitioning.linger.ms": 0})
        rows = iter(messages(Shape(rows=1 + _LIVE_RATE * _LIVE_SECONDS)))
        producer.produce(topic, next(rows))
        wait_for(client, f"{url}/readyz")

        def send() -> None:
            started = time.monotonic()
            for count, row in enumerate(rows):
                time.sleep(max(0.0, started + count / _LIVE_RATE - time.monotonic()))
                sent.append(time.monotonic())
                producer.produce(topic, row)
            producer.flush()

        sender = threading.Thread(target=send)
        sender.start()
        deadline = time.monotonic() + _LIVE_SECONDS + 3
        while time.monotonic() < deadline:
            version = client.post(f"{url}/predict", content=question).json()["version"]
            if version not in seen:
                seen[version] = time.monotonic()
                rows_of[version] = Snapshot.from_json(store.snapshot_bytes(version)).rows - 1
            time.sleep(0.004)
        sender.join()
    firsts = np.searchsorted(list(rows_of.values()), np.arange(len(sent)), side="right")
    delays = np.array(list(seen.values()))[firsts] - sent
    p99 = 1000 * np.quantile(delays, 0.99)
    yield Row(
        "produce to `/predict`", "1,000 rows/s, p99", "ms", p99, target=250, less_is_better=True
    )


def restarting(address: str) -> Iterator[Row]:
    """From starting a learner in place of one killed with -9 to its first published version."""
    seconds, rows = [], iter(messages(Shape(rows=10_000)))
    producer = Producer({"bootstrap.servers": address})
    with empty_topic(address, 4) as topic, tempfile.TemporaryDirectory() as folder:
        store = Store(folder)
        for _ in range(1 + RUNS):
            for row in islice(rows, 1000):
                producer.produce(topic, row)
            producer.flush()
            started, before = time.monotonic(), store.head().latest
            source = ["--kafka", address, "--topic", topic, "--store", folder]
            with background([*OURS, "learn", *source, "--label", "y"]) as learner:
                while store.head().latest == before and time.monotonic() < started + 60:
                    time.sleep(0.01)
                seconds.append(time.monotonic() - started)
                learner.kill()
    yield Row(
        "`learn`",
        "learning again after kill -9",
        "s",
        statistics.median(seconds[1:]),
        target=5,
        less_is_better=True,
    )


def two_workers(address: str) -> Iterator[Row]:
    """Each worker is pinned to a core. The broker shares those cores."""
    shape, cores = Shape(rows=12_000_000, batch_bytes=1_000_000), sorted(os.sched_getaffinity(0))

    def learn(topic: str, workers: int) -> Usage:
        with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
            source = ["--kafka", address, "--topic", topic, "--store", folder]
            command, started = (
                [*OURS, "learn", *source, "--label", "y", "--until-idle"],
                time.monotonic(),
            )
            pinned = [["taskset", "--cpu-list", core, *command] for core in cores[:workers]]
            for worker in [stack.enter_context(background(one)) for one in pinned]:
                worker.wait(300)
            seconds = time.monotonic() - started
            if Snapshot.from_json(Store(folder).served()[1]).rows != shape.rows:
                raise RuntimeError("the workers did not learn every row once")
        return Usage(seconds, 0, 0, "")

    with full_topic(address, shape) as topic:
        usage = take_turns({"two": partial(learn, topic, 2), "one": partial(learn, topic, 1)})
    two, one = (shape.rows / usage[name].seconds for name in ("two", "one"))
    yield Row("`learn`", "two pinned workers", "rows/s", two, "one pinned worker", one, 1.6)


def producing(address: str) -> Iterator[Row]:
    for rows, numbers in ((10_000, 20), (10_000, 200), (50_000, 20), (500_000, 20)):
        with tempfile.TemporaryDirectory() as folder, empty_topic(address, 4) as topic:
            path = Path(folder, "rows.csv")
            polars.concat(
                [polars.DataFrame(make_rows(Shape(numbers=numbers), 10_000))] * (rows // 10_000)
            ).write_csv(path)
            ours = [*OURS, "produce", path, "--kafka", address, "--topic", topic]
            theirs = peer("producer", address, topic, path)
            usage = take_turns({"ours": partial(measure, ours), "theirs": partial(measure, theirs)})
        rates = [rows / one.seconds for one in usage.values()]
        yield Row(
            "`produce`",
            f"{rows:,} × {numbers}",
            "rows/s",
            rates[0],
            "KafkaProducer + json.dumps",
            rates[1],
            2,
        )


def scoring(address: str) -> Iterator[Row]:
    for shape in (Shape(), Shape(numbers=3), Shape(rows=300_000, numbers=200)):
        yield _scoring(address, shape)


def _scoring(address: str, shape: Shape) -> Row:
    with tempfile.TemporaryDirectory() as folder, full_topic(address, shape) as topic:
        rows, model = Path(folder, "rows.csv"), Path(folder, "model.json")
        polars.DataFrame(make_rows(shape, 10_000)).write_csv(rows)
        measure([*OURS, "fit", rows, "--label", "y", "-o", model])

        def score(ours: bool) -> Usage:
            with empty_topic(address, shape.partitions) as output:
                if not ours:
                    return measure(
                        peer("scorer", address, topic, output, shape.rows, model), ONE_THREAD
                    )
                route = ["--kafka", address, "--topic", topic, "--output-topic", output]
                return measure([*OURS, "score", *route, "--model", model, "--until-idle"])

        usage = take_turns({"ours": partial(score, True), "theirs": partial(score, False)})
    ours, theirs = (shape.rows / one.seconds for one in usage.values())
    return Row(
        "`score`",
        f"{shape.rows:,} × {shape.numbers}",
        "rows/s",
        ours,
        "confluent-kafka + orjson + numpy",
        theirs,
        2,
    )
