"""Store contents made by hand, with states that are only labels."""

from stream_linreg.model.snapshot import Snapshot
from stream_linreg.store.checkpoint_file import Checkpoint
from stream_linreg.store.lineage import begin, manifest_of, stamped
from stream_linreg.store.records import Generation, Origin, Position


def at(partition, offset, state=None, **counts):
    position = Position("sales", "id", partition, offset, **counts)
    return Checkpoint(position, f"state at {offset}".encode() if state is None else state)


def name(partition):
    return at(partition, 0).position.name


def begin_next(store, partitions=2):
    store.claim()
    seed = [at(partition, 0, b"") for partition in range(partitions)]
    plan = Generation(
        number=0,
        id="",
        reason="new store",
        options={},
        origin=Origin("127.0.0.1:9092", ("sales",)),
        identities={"sales": "id"},
        starts={checkpoint.position.name: 0 for checkpoint in seed},
    )
    begin(store, plan, (store.generation_number() or 0) + 1, seed)
    return store.generation()


def snapshot_of(version, saved=(), generation=1):
    rows = sum(one.position.offset for one in saved)
    model = Snapshot(rows=rows, label="y", intercept=float(version), coefficients={}, fields=[])
    return stamped(model, version, manifest_of(generation, saved, 0.0, 0.0))
