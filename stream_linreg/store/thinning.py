"""Which versions to keep: all of the newest, and ever fewer of the older ones."""

import math
from collections.abc import Mapping
from datetime import datetime
from itertools import pairwise

from stream_linreg.store.checkpoints import Checkpoints
from stream_linreg.store.store import Store, VersionInfo

KEPT_NEWEST = 40
HORIZON_SECONDS = 7 * 86_400
_PER_DOUBLING = 4
_FORGET_WORKER_SECONDS = 600


def versions_to_keep(created: Mapping[int, float], now: float) -> set[int]:
    """The newest, and each that was the latest at a tick of a clock that coarsens with age.

    Ticks are multiples of a power of two seconds, so a coarser clock has only ticks of the finer
    ones, and no version is dropped that would be wanted later. One that stood long is kept long.
    """
    versions = sorted(created)
    kept = set(versions[-KEPT_NEWEST:])
    for version, successor in pairwise(versions):
        until = created[successor]
        if (age := now - until) < HORIZON_SECONDS:
            tick = 2 ** math.floor(math.log2(max(1.0, age / _PER_DOUBLING)))
            if created[version] // tick < until // tick:
                kept.add(version)
    return kept


def thin(store: Store, checkpoints: Checkpoints, now: float) -> list[VersionInfo]:
    """Delete what is no longer needed. Returns the versions that remain."""
    # Listed first, so that a version published meanwhile still protects its files.
    files = store.objects.names("checkpoints")
    numbers, infos = store.version_numbers(), store.versions()
    created = {info.version: datetime.fromisoformat(info.created).timestamp() for info in infos}
    # The highest number stays even if its file is damaged: the next version counts on from it.
    kept = versions_to_keep(created, now) | {store.head().pinned, *numbers[-1:]}
    store.drop([number for number in numbers if number not in kept])
    remaining = [info for info in infos if info.version in kept]
    checkpoints.prune(files, {file for info in remaining for file in info.manifest.checkpoints})
    return remaining


def forget_departed_workers(store: Store, now: float) -> None:
    beats = store.heartbeats()
    store.forget_workers([b.worker for b in beats if now - b.time > _FORGET_WORKER_SECONDS])
