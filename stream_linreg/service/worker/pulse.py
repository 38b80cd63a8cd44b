"""What a worker tells the world about itself, in heartbeats and in its log."""

import logging
import os
import re
import socket
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from typing import Literal

from stream_linreg.service.worker.assignment import Assignment
from stream_linreg.store.objects import StoreUnavailableError
from stream_linreg.store.records import Heartbeat, RejectedRow
from stream_linreg.store.store import Store

_log = logging.getLogger(__name__)

_IDLE_SECONDS = 2.0
_BEHIND_SECONDS = 0.25
_RATE_SECONDS = 3.0
_PROGRESS_LOG_SECONDS = 60.0
_MOST_DROPPED_FIELDS = 50


class Pulse:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._worker = re.sub(r"[^\w.-]", "_", f"{socket.gethostname()}-{os.getpid()}")
        self._problems: dict[str, str] = {}
        self._dropped_fields: list[str] = []
        self._last_progress = time.time()
        self._rows = self._logged_rows = 0
        self._logged = time.monotonic()
        self._counts = deque([(time.monotonic(), 0)])
        self._sent = 0.0
        self._said: object = None

    @property
    def problem(self) -> str | None:
        return next(iter(self._problems.values()), None)

    def set_problem(self, kind: str, line: str | None) -> None:
        """A problem is logged when it comes and when it goes, however long it lasts."""
        if line is not None:
            if kind not in self._problems:
                _log.error(line)
            self._problems[kind] = line
        elif self._problems.pop(kind, None):
            _log.info("the problem has passed", extra={"problem": kind})

    def fail(self, line: str) -> None:
        """The worker's last word, which the command prints itself."""
        self._problems = {"failure": line}

    def progress(self, rows: int = 0, dropped_fields: Sequence[str] = ()) -> None:
        self._last_progress = time.time()
        self._rows += rows
        if dropped_fields:
            names = dict.fromkeys([*self._dropped_fields, *dropped_fields])
            self._dropped_fields = list(names)[:_MOST_DROPPED_FIELDS]

    def beat(
        self,
        assignment: Assignment | None,
        partitions: int,
        unread: int | None,
        rejected: list[RejectedRow],
        state: Literal["running", "stopped", "failed"] = "running",
    ) -> None:
        """Write a heartbeat if there is news, or if none was written for a while."""
        now = time.monotonic()
        news = (assignment and assignment.offsets, id(assignment), unread, self.problem)
        pause = _IDLE_SECONDS if news == self._said else 2 * self._store.poll_seconds
        pause = max(pause, _BEHIND_SECONDS if unread else 0.0)
        if state == "running" and now - self._sent < pause:
            return
        self._sent, self._said = now, news
        positions = assignment.positions() if assignment else []
        starts = assignment.generation.starts if assignment else {}
        read = sum(position.offset - starts.get(position.name, 0) for position in positions)
        heartbeat = Heartbeat(
            worker=self._worker,
            state=state,
            time=time.time(),
            last_progress=self._last_progress,
            generation=assignment.generation.number if assignment else 0,
            positions=positions,
            all_partitions=partitions,
            unread=unread,
            unpublished=read if assignment and assignment.has_rows else 0,
            rows_per_second=self._rate(now),
            problem=self.problem,
            dropped_fields=self._dropped_fields,
            recent_rejected=rejected,
            join=assignment.join_counts if assignment else None,
        )
        # If the store is down, readers notice the silence, and the checkpoint says why in the log.
        with suppress(StoreUnavailableError):
            self._store.beat(heartbeat)
        if now - self._logged > _PROGRESS_LOG_SECONDS and self._rows > self._logged_rows:
            _log.info("learning", extra={"rows": self._rows - self._logged_rows, "lag": unread})
            self._logged, self._logged_rows = now, self._rows

    def _rate(self, now: float) -> float:
        self._counts.append((now, self._rows))
        while len(self._counts) > 2 and now - self._counts[1][0] >= _RATE_SECONDS:
            self._counts.popleft()
        since, rows = self._counts[0]
        return (self._rows - rows) / max(now - since, 1.0)
