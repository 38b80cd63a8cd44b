"""Starting the next generation, and going back to a kept version."""

import uuid
from collections.abc import Sequence
from datetime import UTC, datetime

import msgspec
from msgspec.structs import replace

from stream_linreg.errors import StreamLinregError
from stream_linreg.model.snapshot import Snapshot
from stream_linreg.store.checkpoint_file import Checkpoint
from stream_linreg.store.checkpoints import Saved, read_files, write_seed
from stream_linreg.store.records import Generation, Manifest
from stream_linreg.store.store import Store


def begin(
    store: Store, plan: Generation, number: int, seed: Sequence[Checkpoint]
) -> list[Saved] | None:
    """Begin generation `number` from the seed's states. None if a rival was first."""
    generation = replace(plan, number=number, id=f"{number:06}-{uuid.uuid4().hex[:8]}")
    saved = write_seed(store.objects, generation, seed)
    return saved if store.begin(generation) else None


def stamped(snapshot: Snapshot, version: int, manifest: Manifest) -> Snapshot:
    """The snapshot as it is published."""
    created = datetime.now(UTC).isoformat(timespec="milliseconds")
    return replace(
        snapshot, version=version, created=created, manifest=msgspec.to_builtins(manifest)
    )


def manifest_of(generation: int, saved: Sequence[Saved], l1: float, l2: float) -> Manifest:
    return Manifest(generation, [s.position for s in saved], [s.file for s in saved], l1, l2)


def moved(checkpoint: Checkpoint, offset: int) -> Checkpoint:
    """The same state, to go on from another offset."""
    position = checkpoint.position
    skipped = position.skipped + max(0, offset - position.offset)
    return Checkpoint(replace(position, offset=offset, skipped=skipped), checkpoint.state)


def rewind(store: Store, to: int, resume_at: int | None = None) -> tuple[int, int]:
    """Take the learned state of version `to`, and the offsets of `resume_at` (or of the latest).

    Returns the new version, and how many offsets were passed over. Running workers follow.
    """
    snapshot = Snapshot.from_json(store.require(to))
    manifest = msgspec.convert(snapshot.manifest, Manifest)
    if resume_at is None:
        resume_at = store.head().latest or to
    if resume_at < to:
        raise StreamLinregError("--resume-at lies before --to, so rows would be learned twice")
    resume = msgspec.convert(Snapshot.from_json(store.require(resume_at)).manifest, Manifest)
    source, resumed = store.generation(manifest.generation), store.generation(resume.generation)
    if source is None or resumed is None:
        raise StreamLinregError("the store has lost a generation's file: run `learn --rebuild`")

    held = {c.position.name: c for c in _checkpoints_of(store, to, manifest)}
    before = sum(checkpoint.position.skipped for checkpoint in held.values())
    for position in resume.positions:
        start = resumed.starts.get(position.name, 0)
        empty = Checkpoint(
            replace(position, offset=start, rejected=0, tombstones=0, skipped=0), b""
        )
        checkpoint = held.get(position.name, empty)
        held[position.name] = moved(checkpoint, max(position.offset, checkpoint.position.offset))
    seed = list(held.values())
    plan = replace(
        resumed,
        reason=f"rewind to version {to}",
        options=source.options,
        init=source.init,
        inherited=list(held),
        publish_from={},
    )
    saved = None
    while saved is None:
        number = (store.generation_number() or 0) + 1
        saved = begin(store, plan, number, seed)
    version = _publish_first(store, snapshot, manifest_of(number, saved, manifest.l1, manifest.l2))
    return version, sum(checkpoint.position.skipped for checkpoint in seed) - before


def _checkpoints_of(store: Store, version: int, manifest: Manifest) -> list[Checkpoint]:
    files = read_files(store.objects, sorted(set(manifest.checkpoints)))
    wanted = set(zip(manifest.checkpoints, manifest.positions, strict=True))
    found = [c for file, own in files.items() for c in own or () if (file, c.position) in wanted]
    if len(found) < len(wanted):
        raise StreamLinregError(
            f"a checkpoint of version {version} is damaged or gone: rewind to another version"
        )
    return found


def _publish_first(store: Store, snapshot: Snapshot, manifest: Manifest) -> int:
    """Publish the generation's first version, unless a worker has been quicker."""
    while True:
        version = (store.head().latest or 0) + 1
        if (latest := store.latest()) and latest.manifest.generation >= manifest.generation:
            return latest.version
        if store.publish(stamped(snapshot, version, manifest)):
            return version
