"""Stores as past releases wrote them: `python -m tests.store.samples` writes this format's.

Run it when a format number is raised. A sample that was released is never written again.
"""

import shutil
import tempfile
from pathlib import Path

from stream_linreg.model import snapshot
from stream_linreg.store import checkpoint_file, records
from tests.service.worker.helpers import learn, send

FOLDER = Path(__file__).with_name("sample_stores")
CURRENT = f"store-{records.FORMAT}-checkpoint-{checkpoint_file.FORMAT}-snapshot-{snapshot.FORMAT}"
MODELS = {
    "auto": {},
    "half-life": {"forget": "100"},
    "huber": {"loss": "huber"},
    "sgd": {"optimizer": "sgd"},
    "ftrl": {"loss": "huber", "optimizer": "sgd"},
}
"""Each keeps a different kind of state."""
WAITING = "late-labels"
JOINING = {"id": "id", "label_timeout": "9999w"}


def rows(start, stop):
    """By arithmetic alone, so that no library's random numbers can change them."""
    return [
        {"a": a, "zone": zone, "y": 3 * a + 5 * (zone == "B") + n * 31 % 17 / 10}
        for n in range(start, stop)
        for a, zone in [(n * 7 % 23, "AB"[n % 3 == 0])]
    ]


def halves(fields):
    """Enough of them to fill a file under `waiting/`."""
    return [{"id": n} | {f: row[f] for f in fields} for n, row in enumerate(rows(200, 1800))]


def write_sample(target, messages, **settings):
    if target.exists():
        return
    with tempfile.TemporaryDirectory() as scratch:
        store = Path(scratch)
        send(store, messages)
        learn(store, **settings)
        passing = shutil.ignore_patterns("workers", "drafts", "*.reader", "*.creating")
        shutil.copytree(store, target, ignore=passing)


if __name__ == "__main__":
    for name, options in MODELS.items():
        write_sample(FOLDER / CURRENT / name, [*rows(0, 200), b"{bad"], model=options)
    write_sample(FOLDER / CURRENT / WAITING, [*rows(0, 200), *halves(["a", "zone"])], **JOINING)
