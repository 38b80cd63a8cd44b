"""`learn` at its defaults on a backlog, in rows per CPU second of the whole process."""

import json
import statistics
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from itertools import islice

import msgspec

from benchmarks.harness import ONE_THREAD, OURS, RUNS, Row, Usage, measure, peer, take_turns
from benchmarks.topics import Shape, full_topic, messages
from stream_linreg.store.store import Store

UNIT = "rows/CPU s"
HAND_BUILT = "confluent-kafka + polars + scikit-learn"
_RIVER_ROWS = 200_000
_PEER_BATCH = 10_000
_RIVER_LOOPS = {
    "kafka-python + River": ("python-river", 8),
    "confluent-kafka + River": ("confluent-river", 10),
}

_MAIN = {"16 kB batches": Shape(), "1 MB batches": Shape(batch_bytes=1_000_000)}
_BESIDE_THE_LOOP = {
    "one record per batch": (Shape(rows=1_500_000, batch_records=1), 1.5),
    "100,000 rows": (Shape(rows=100_000), 2),
    "3 features": (Shape(rows=6_000_000, numbers=3), 2),
    "200 features": (Shape(rows=400_000, numbers=200), 2),
    "1,000 features": (Shape(rows=80_000, numbers=1000), 2),
    "long names": (Shape(rows=2_000_000, prefix="sensor_reading_in_engineering_units_"), 2),
    "keys in varying order": (Shape(shuffled_keys=True), 2),
    "lz4": (Shape(codec="lz4"), 2),
    "zstd": (Shape(codec="zstd"), 2),
    "1 partition": (Shape(partitions=1), 2),
    "64 partitions": (Shape(partitions=64), 2),
}
_BESIDE_PLAIN_ROWS = {
    "10 numbers, 5 categories, 5% missing": Shape(numbers=10, categories=5, missing=0.05),
    "1 in 1,000 malformed": Shape(malformed_every=1000),
}


def learn(address: str, topic: str, shape: Shape) -> Usage:
    with tempfile.TemporaryDirectory() as store:
        source = ["--kafka", address, "--topic", topic, "--store", store]
        usage = measure([*OURS, "learn", *source, "--label", "y", "--until-idle"])
        snapshot = msgspec.json.decode(Store(store).served()[1])
    bad = shape.rows // shape.malformed_every if shape.malformed_every else 0
    if snapshot["rows"] != shape.rows - bad:
        raise RuntimeError(f"learned {snapshot['rows']} rows of {shape.rows - bad}")
    return usage


def main_case(address: str) -> Iterator[Row]:
    for case, shape in _MAIN.items():
        with full_topic(address, shape) as topic:
            ours, theirs = _beside_the_loop(address, topic, shape)
            yield Row("`learn`", case, UNIT, ours, HAND_BUILT, theirs, 2)
            for name, (kind, target) in _RIVER_LOOPS.items():
                command = peer("consumers", kind, address, topic, _RIVER_ROWS, _PEER_BATCH)
                seconds = statistics.median(
                    float(measure(command, ONE_THREAD).output) for _ in range(RUNS)
                )
                yield Row("`learn`", case, UNIT, ours, name, _RIVER_ROWS / seconds, target)
        if shape == Shape():
            plain, hand_built = ours, theirs
    yield Row("`learn`", "16 kB batches", UNIT, plain, "msgspec alone", _json_limit(), 0.7)
    for case, shape in _BESIDE_PLAIN_ROWS.items():
        yield Row("`learn`", case, UNIT, _alone(address, shape)[0], "ours, 20 numbers", plain, 0.5)
    arrow = Shape(rows=20_000_000, arrow=True, batch_bytes=1_000_000)
    yield Row(
        "`learn`",
        "Arrow, 1,000 rows a message",
        UNIT,
        _alone(address, arrow)[0],
        f"{HAND_BUILT}, JSON",
        hand_built,
        8,
    )


def other_shapes(address: str) -> Iterator[Row]:
    for case, (shape, target) in _BESIDE_THE_LOOP.items():
        with full_topic(address, shape) as topic:
            ours, theirs = _beside_the_loop(address, topic, shape)
        yield Row("`learn`", case, UNIT, ours, HAND_BUILT, theirs, target)


def growth(address: str) -> Iterator[Row]:
    for rows in (1_000_000, 10_000_000):
        rate, megabytes = _alone(address, Shape(rows=rows))
        yield Row("`learn`", f"{rows:,} rows", UNIT, rate)
        yield Row(
            "`learn`",
            f"{rows:,} rows, peak memory",
            "MB",
            megabytes,
            target=400,
            less_is_better=True,
        )


def _alone(address: str, shape: Shape) -> tuple[float, float]:
    with full_topic(address, shape) as topic:
        usage = take_turns({"ours": partial(learn, address, topic, shape)})["ours"]
    return shape.rows / usage.cpu_seconds, usage.megabytes


def _beside_the_loop(address: str, topic: str, shape: Shape) -> tuple[float, float]:
    # Wide rows go faster in smaller batches.
    batch = _PEER_BATCH // 10 if shape.numbers > 200 else _PEER_BATCH
    command = peer("consumers", "scikit-learn", address, topic, shape.rows, batch)
    # polars uses less CPU in all on one thread.
    theirs = partial(measure, command, ONE_THREAD | {"POLARS_MAX_THREADS": "1"})
    usage = take_turns({"ours": partial(learn, address, topic, shape), "theirs": theirs})
    return shape.rows / usage["ours"].cpu_seconds, shape.rows / usage["theirs"].cpu_seconds


def _json_limit() -> float:
    """JSON that is already in memory, decoded to Structs, with no start-up."""
    lines = list(islice(messages(Shape()), 20_000))
    fields = [(name, float) for name in json.loads(lines[0])]
    decoder = msgspec.json.Decoder(msgspec.defstruct("Row", fields, gc=False))
    # Runs that stay in the processor's cache decode fastest.
    runs = [b"\n".join(lines[start : start + 250]) for start in range(0, len(lines), 250)]
    seconds = []
    for _ in range(15):
        started = time.process_time()
        for run in runs:
            decoder.decode_lines(run)
        seconds.append(time.process_time() - started)
    return len(lines) / statistics.median(seconds)
