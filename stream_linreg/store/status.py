"""How learning is going, put together from the latest version and the workers' heartbeats."""

import time
from collections.abc import Iterable
from typing import Literal

from msgspec import Struct

from stream_linreg.store.records import Heartbeat, JoinCounts, Position, RejectedRow
from stream_linreg.store.store import Store, VersionInfo

SILENT_SECONDS = 10.0
"""A worker that has not been heard from for this long is stalled or dead."""
STUCK_SECONDS = 30.0
"""So is one that has had something to read for this long, and has not moved."""
RECENT_REJECTED = 20


class WorkerStatus(Struct, frozen=True):
    worker: str
    state: Literal["running", "stalled", "stopped", "failed"]
    partitions: list[str]
    """As `topic/number`, less those that another worker has taken over."""
    last_seen: float
    last_progress: float
    """Seconds since the epoch, like `last_seen`."""
    rows_per_second: float
    problem: str | None


class Status(Struct, frozen=True, kw_only=True):
    latest_version: int | None
    rows_learned: int
    """The rows in the latest version."""
    rows_rejected: int
    tombstones: int
    offsets_skipped: int
    late_labels: JoinCounts | None
    """None without `--id`."""
    lag: int | None
    """Offsets not yet in the latest version, as last reported by the workers. None if unknown."""
    rows_per_second: float
    stalled: bool
    """Some partition's worker is stalled, and no other has taken over."""
    rebuilding: bool
    problem: str | None
    dropped_fields: list[str]
    recent_rejected: list[RejectedRow]
    """Newest first."""
    workers: list[WorkerStatus]


def read_status(store: Store, latest: int | None = None, now: float | None = None) -> Status:
    """Name as `latest` the newest version that you have loaded, so that no count runs ahead."""
    beats = sorted(store.heartbeats(), key=lambda beat: -beat.time)
    version = (store.info(latest) if latest else None) or store.latest()
    now = time.time() if now is None else now
    generation = store.generation_number()
    shares = _shares(beats)
    workers = [_worker(beat, shares[beat.worker], now) for beat in beats]
    # The newest speaks even without partitions: it may have failed before it was given any.
    current = [w for w in workers if w.partitions or w.state == "running" or w is workers[0]]
    owners = [beat for beat in beats if shares[beat.worker]]
    read = [position for share in shares.values() for position in share]
    counted = version.manifest.positions if version else read
    joins = [p.join for p in counted] if version else [beat.join for beat in owners]
    silent = [beat.worker for beat in owners if _is_silent(beat, now)]
    problem = next((worker.problem for worker in current if worker.problem), None)
    if silent:
        problem = f"worker {silent[0]} has gone silent: restart it, or check its way to the store"
    return Status(
        latest_version=version.version if version else None,
        rows_learned=version.rows if version else 0,
        rows_rejected=sum(position.rejected for position in counted),
        tombstones=sum(position.tombstones for position in counted),
        offsets_skipped=sum(position.skipped for position in counted),
        late_labels=next((counts for counts in joins if counts), None),
        lag=None if silent else _lag(owners, read, version, generation),
        rows_per_second=sum(worker.rows_per_second for worker in workers),
        stalled=any(w.state in ("stalled", "failed") and w.partitions for w in workers),
        rebuilding=version is not None and version.manifest.generation != generation,
        problem=problem,
        dropped_fields=sorted({name for beat in beats for name in beat.dropped_fields}),
        recent_rejected=newest_rejected(row for beat in beats for row in beat.recent_rejected),
        workers=sorted(workers, key=lambda worker: worker.worker),
    )


def newest_rejected(rows: Iterable[RejectedRow]) -> list[RejectedRow]:
    unique = {(row.topic, row.partition, row.offset): row for row in rows}
    return sorted(unique.values(), key=lambda row: (-row.time, -row.offset))[:RECENT_REJECTED]


def _shares(beats: list[Heartbeat]) -> dict[str, list[Position]]:
    """Each partition belongs to the worker that claimed it last."""
    generation = max((beat.generation for beat in beats if beat.positions), default=0)
    taken: set[str] = set()
    shares = {}
    for beat in beats:
        claims = beat.positions if beat.generation == generation else []
        shares[beat.worker] = [position for position in claims if position.name not in taken]
        taken.update(position.name for position in claims)
    return shares


def _is_silent(beat: Heartbeat, now: float) -> bool:
    return beat.state == "running" and now - beat.time > SILENT_SECONDS


def _worker(beat: Heartbeat, share: list[Position], now: float) -> WorkerStatus:
    is_stuck = beat.state == "running" and now - beat.last_progress > STUCK_SECONDS
    state: Literal["running", "stalled", "stopped", "failed"] = beat.state
    if is_stuck or _is_silent(beat, now):
        state = "stalled"
    return WorkerStatus(
        beat.worker,
        state,
        [f"{position.topic}/{position.partition}" for position in share],
        beat.time,
        beat.last_progress,
        beat.rows_per_second if state == "running" else 0.0,
        beat.problem,
    )


def _lag(
    owners: list[Heartbeat],
    read: list[Position],
    version: VersionInfo | None,
    generation: int | None,
) -> int | None:
    if not owners or any(beat.unread is None or beat.generation != generation for beat in owners):
        return None
    if len(read) < max(beat.all_partitions for beat in owners):
        return None
    unread = sum(beat.unread or 0 for beat in owners)
    if version is None or version.manifest.generation != generation:
        return unread + sum(beat.unpublished for beat in owners)
    published = version.manifest.offsets
    return unread + sum(max(0, p.offset - published.get(p.name, 0)) for p in read)
