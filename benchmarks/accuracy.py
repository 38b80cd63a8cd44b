"""Errors on public streams, over those of the best tuned peer.

    python -m benchmarks.accuracy [--data ../shared/data/streams] [--kafka]

The folder holds the streams, `tasks.json` with their labels and features, and `peers.json`.
"""

import argparse
import json
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import polars

from benchmarks.harness import OURS, background
from benchmarks.topics import empty_topic
from services.kafka.broker import Broker
from stream_linreg.model.model import Model
from stream_linreg.model.snapshot import Snapshot
from stream_linreg.rows.files.reader import read_file
from stream_linreg.store.store import Store
from stream_linreg.transport.kafka_sink import KafkaSink
from stream_linreg.transport.settings import KafkaSettings

BLOCK, UNSCORED = 64, 512
BIKE_FORMULA = (
    "hr:workingday + hr:workingday:temp + hr:workingday:yr"
    " + bs(temp, df=5, lower_bound=0, upper_bound=1) + bs(hum, df=4, lower_bound=0, upper_bound=1)"
)


def flags_of(task: dict) -> list[str]:
    features = [*task["numeric"], *task["categorical"], *filter(None, [task.get("time")])]
    return [
        "--label",
        task["label"],
        "--features",
        ",".join(features),
        "--categorical",
        ",".join(task["categorical"]),
    ]


def replayed_rmse(path: Path, flags: list[str]) -> float:
    with tempfile.NamedTemporaryFile(suffix=".csv") as out:
        command = [
            *OURS,
            "replay",
            str(path),
            *flags,
            "--block",
            str(BLOCK),
            "--predictions",
            out.name,
        ]
        subprocess.run(command, check=True, capture_output=True)
        labels, predictions = np.loadtxt(out.name, delimiter=",", skiprows=1).T
    return _rmse(labels, predictions)


def live_rmse(address: str, path: Path, task: dict) -> float:
    """Each block is predicted from the published snapshot, then produced, then waited for."""
    labelled = polars.read_csv(path, infer_schema=False).filter(polars.col(task["label"]) != "NA")
    with tempfile.TemporaryDirectory() as folder, empty_topic(address, 3) as topic:
        labelled.write_csv(clean := Path(folder, "rows.csv"))
        rows = [message for chunk in read_file(str(clean)) for message in chunk.messages()]
        store, sink = Store(f"{folder}/store"), KafkaSink(KafkaSettings(kafka=address), topic)
        source = ["--kafka", address, "--topic", topic, "--store", f"{folder}/store"]
        predictions = [0.0] * BLOCK
        with background([*OURS, "learn", *source, *flags_of(task)]):
            for end in range(BLOCK, len(rows), BLOCK):
                sink.send(rows[end - BLOCK : end])
                predictions += _published(store, end).predict(
                    list(map(json.loads, rows[end : end + BLOCK]))
                )
        sink.close()
    return _rmse(
        np.array([json.loads(row)[task["label"]] for row in rows], float), np.array(predictions)
    )


def _published(store: Store, rows: int) -> Model:
    deadline = time.monotonic() + 60
    while time.monotonic() < deadline:
        if (served := store.served()) and (snapshot := Snapshot.from_json(served[1])).rows == rows:
            return Model(snapshot)
        time.sleep(0.005)
    raise RuntimeError(f"no version with {rows} rows was published")


def _rmse(labels: np.ndarray, predictions: np.ndarray) -> float:
    return float(np.sqrt(np.mean((labels - predictions)[UNSCORED:] ** 2)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("../shared/data/streams"))
    parser.add_argument("--kafka", action="store_true", help="also stream each through a broker")
    arguments = parser.parse_args()
    tasks = json.loads((arguments.data / "tasks.json").read_text())
    peers = json.loads((arguments.data / "peers.json").read_text())["rmse"]

    def report(title: str, rmse, names=tuple(tasks)) -> None:
        ratios = {
            name: rmse(arguments.data / tasks[name]["file"], tasks[name])
            / peers[name]["best_tuned"]
            for name in names
        }
        each = ", ".join(f"{name} {ratio:.3f}" for name, ratio in ratios.items())
        print(
            f"{title}: {each}; geometric mean {np.exp(np.log(list(ratios.values())).mean()):.3f}",
            flush=True,
        )

    report("replay", lambda path, task: replayed_rmse(path, flags_of(task)))
    report("only --label", lambda path, task: replayed_rmse(path, ["--label", task["label"]]))
    formula = ["--formula", BIKE_FORMULA]
    report(
        "formula",
        lambda path, task: replayed_rmse(path, [*flags_of(task), *formula]),
        ["bike_hour"],
    )
    if arguments.kafka:
        with tempfile.TemporaryDirectory() as folder, Broker(Path(folder)) as broker:
            report("through Kafka", lambda path, task: live_rmse(broker.address, path, task))


if __name__ == "__main__":
    main()
