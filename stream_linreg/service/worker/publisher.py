"""The duties of the worker that owns the first partition: publishing versions, and tidying."""

import logging
import time
from collections.abc import Mapping

from stream_linreg.options import ModelOptions
from stream_linreg.service.worker.assignment import Assignment
from stream_linreg.service.worker.generations import name_of
from stream_linreg.store.lineage import manifest_of, stamped
from stream_linreg.store.records import Manifest
from stream_linreg.store.store import Store
from stream_linreg.store.thinning import KEPT_NEWEST, forget_departed_workers, thin
from stream_linreg.transport.interface import Source

_log = logging.getLogger(__name__)

KEPT_MESSAGES = 1_000_000
"""The local log keeps this many behind the learner, so that a small stream can be rebuilt."""
MOST_MESSAGES = 5_000_000
"""Only the newest versions hold it back further: a rewind that skips needs no old messages."""


def has_reached(offsets: Mapping[str, int], targets: Mapping[str, int]) -> bool:
    return all(offsets.get(name, 0) >= target for name, target in targets.items())


class Publisher:
    def __init__(
        self, store: Store, source: Source, options: ModelOptions, assignment: Assignment
    ) -> None:
        self._store = store
        self._source = source
        self._options = options
        self._assignment = assignment
        self._released = 0
        self.settled: Manifest | None = None
        """The newest checkpoints that need no further version."""

    @property
    def is_settled(self) -> bool:
        return self._manifest() == self.settled

    def publish(self) -> None:
        """Call when the learner's state is exactly that of its checkpoints."""
        assignment, manifest = self._assignment, self._manifest()
        generation = assignment.generation
        if manifest == self.settled or not has_reached(manifest.offsets, generation.publish_from):
            return
        # The number first: if `previous` turns out newer than it, the number is taken too.
        number = self._store.head().latest or 0
        if (previous := self._store.latest()) is not None:
            if _is_behind(manifest, previous.manifest):
                return
            if previous.version == number and _adds_nothing(manifest, previous.manifest):
                self.settled = manifest
                return
        if self._store.generation_number() != generation.number:
            return
        if (snapshot := assignment.learner.snapshot()) is not None:
            if not self._store.publish(stamped(snapshot, number + 1, manifest)):
                return
            if previous is None or previous.manifest.generation != generation.number:
                _log.info("published", extra={"version": number + 1, "rows": snapshot.rows})
        self.settled = manifest

    def tidy(self) -> None:
        assignment, now = self._assignment, time.time()
        kept = thin(self._store, assignment.checkpoints, now)
        assignment.tidy()
        forget_departed_workers(self._store, now)
        if not kept or kept[-1].manifest.generation != assignment.generation.number:
            return
        needed = [info.manifest.offsets for info in kept]
        behind = {}
        for partition, offset in assignment.offsets.items():
            name = name_of(partition, assignment.generation.identities)
            held = [offsets.get(name, offset) for offsets in needed]
            oldest = max(min(held), offset - MOST_MESSAGES)
            behind[partition] = min(oldest, offset - KEPT_MESSAGES, *held[-KEPT_NEWEST:])
        if (total := sum(behind.values())) > self._released:
            self._source.release(behind)
            self._released = total

    def _manifest(self) -> Manifest:
        assignment, options = self._assignment, self._options
        return manifest_of(assignment.generation.number, assignment.saved, options.l1, options.l2)


def _is_behind(manifest: Manifest, published: Manifest) -> bool:
    if manifest.generation != published.generation:
        return manifest.generation < published.generation
    return not has_reached(manifest.offsets, published.offsets)


def _adds_nothing(manifest: Manifest, published: Manifest) -> bool:
    return (manifest.l1, manifest.l2) == (published.l1, published.l2) and not _is_behind(
        published, manifest
    )
