"""What a checkpoint and a merge cost, by the model's width and the number of partitions.

    python -m benchmarks.checkpoints [--features 20 200] [--workers 100] [--store s3://bucket/path]

All workers are simulated in this process, by the worker's own code and with no broker. Each figure
is the median of several rounds in which every partition has had new rows.
"""

import argparse
import statistics
import tempfile
import time
import uuid
from collections.abc import Callable

import numpy as np
from threadpoolctl import threadpool_limits

from stream_linreg.options import ModelOptions
from stream_linreg.rows.columns import Columns
from stream_linreg.service.worker.assignment import Assignment
from stream_linreg.store.lineage import begin, manifest_of, stamped
from stream_linreg.store.records import Generation, Origin
from stream_linreg.store.store import Store
from stream_linreg.transport.interface import Partition

ROUNDS = 5
ROWS_PER_PARTITION = 64
OPTIONS = ModelOptions(label="y")


def milliseconds(action: Callable[[], object]) -> float:
    started = time.perf_counter()
    action()
    return 1000 * (time.perf_counter() - started)


def new_generation(store: Store) -> Generation:
    plan = Generation(
        number=0,
        id="",
        reason="new store",
        options=OPTIONS.state_defining(),
        origin=Origin(),
        identities={"rows": "id"},
        starts={},
    )
    begin(store, plan, 1, [])
    return store.generation()


def feed(worker: Assignment, features: int, random: np.random.Generator) -> None:
    partitions = np.repeat(np.arange(len(worker.partitions)), ROWS_PER_PARTITION)
    numbers = random.normal(size=(len(partitions), features + 1))
    numbers[:, -1] += numbers[:, :-1].sum(axis=1)
    names = (*(f"x{index}" for index in range(features)), "y")
    worker.learner.learn(Columns(names, numbers), partitions=partitions)


def measure(where: str, features: int, workers: int, each: int) -> list[float]:
    store, random = Store(f"{where}/{uuid.uuid4().hex}"), np.random.default_rng(0)
    generation = new_generation(store)
    shares = [[Partition("rows", w * each + n) for n in range(each)] for w in range(workers)]
    crew = [Assignment(store, generation, OPTIONS, share) for share in shares]
    publisher, rounds = crew[0], []

    def publish() -> None:
        manifest = manifest_of(1, publisher.saved, 0.0, 0.0)
        store.publish(stamped(publisher.learner.snapshot(), len(rounds) + 1, manifest))

    for _ in range(ROUNDS):
        for worker in crew:
            feed(worker, features, random)
        saving = statistics.median(milliseconds(worker.save) for worker in crew)
        reading, publishing = milliseconds(publisher.observe), milliseconds(publish)
        loading = milliseconds(lambda: Assignment(store, generation, OPTIONS, shares[0]))
        rounds.append((saving, reading, publishing, loading))
        publisher.checkpoints.prune(store.objects.names("checkpoints"), set())
    assert store.latest().rows == ROUNDS * workers * each * ROWS_PER_PARTITION
    size = len(store.objects.get(f"checkpoints/{publisher.saved[0].file}"))
    return [size / 1000, *map(statistics.median, zip(*rounds, strict=True))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--features", type=int, nargs="+", default=[20, 200])
    parser.add_argument("--workers", type=int, nargs="+", default=[1, 10, 100])
    parser.add_argument("--partitions-each", type=int, default=2)
    parser.add_argument("--store", help="a bucket to write to, and to clear by hand afterwards")
    arguments = parser.parse_args()
    print(
        "| Features | Workers | Checkpoint, kB | Write it, ms | Read the others', ms "
        "| Merge and publish, ms | Load on a rebalance, ms |\n" + "|---:" * 7 + "|"
    )
    with threadpool_limits(1):
        for features in arguments.features:
            for workers in arguments.workers:
                with tempfile.TemporaryDirectory() as folder:
                    where = arguments.store or folder
                    costs = measure(where, features, workers, arguments.partitions_each)
                print(f"| {features} | {workers} | {' | '.join(f'{c:,.1f}' for c in costs)} |")


if __name__ == "__main__":
    main()
