"""What /status says: the store's view of the workers, and the newest model's report."""

from contextlib import closing, suppress
from typing import Any

import msgspec

from stream_linreg.errors import StreamLinregError
from stream_linreg.model.snapshot import Drift, Errors, Report, Snapshot, Task
from stream_linreg.service.api.metrics import Metrics
from stream_linreg.service.api.models import Models
from stream_linreg.store.records import Generation, JoinCounts
from stream_linreg.store.status import Status, read_status
from stream_linreg.store.store import Store
from stream_linreg.transport.local_log import LocalSink
from stream_linreg.transport.opening import local_log_path


class ServiceStatus(Status, frozen=True, kw_only=True):
    """Errors at the top level are recent ones, of predictions made before learning."""

    version: int | None
    pinned: bool
    healthy: bool
    label: str | None
    task: Task | None
    fields: list[str]
    rmse: float | None
    mae: float | None
    r2: float | None
    mean_baseline_rmse: float | None
    previous_label_baseline_rmse: float | None
    log_loss: float | None
    accuracy: float | None
    overall: Errors
    coverage: dict[str, float | None]
    drifts: list[Drift]
    blend: dict[str, float]
    rows_set_aside: int
    rows_retracted: int
    exact: bool
    left_out: dict[str, str]
    warnings: list[str]


_LISTED_FIELDS = 200


class StatusReader:
    def __init__(self, store: Store, where: str, models: Models, metrics: Metrics) -> None:
        self._store = store
        self._where = where
        self._models = models
        self._metrics = metrics

    def read(self) -> ServiceStatus:
        """Blocks. Once it has counted a row, /predict uses a model that has learned it."""
        models = self._models
        models.refresh_if_rested()
        loaded, pinned = models.loaded, models.head.pinned is not None
        version = loaded.model.snapshot.version if loaded else None
        learning = read_status(self._store, None if pinned else version)
        newest = self.newest(learning.latest_version)
        report = newest.report if newest else Report()
        warnings = list(report.warnings)
        if loaded is not None:
            warnings += self._metrics.leak_hints(loaded.model)
        if learning.late_labels:
            warnings += _join_warnings(learning.late_labels)
        generation = self._store.generation()
        lag, stranded = self._with_local_log(learning, generation)
        if stranded:
            warnings.append(
                f"{stranded:,} rows were sent to the local log, but the learner reads Kafka: "
                "send them again"
            )
        stopped = bool(learning.workers) and all(w.state == "stopped" for w in learning.workers)
        behind = (learning.stalled and lag != 0) or (stopped and bool(lag))
        problem = models.problem or learning.problem
        if behind and problem is None:
            problem = "rows are waiting, and the learner is not taking them: restart it"
        values: dict[str, Any] = {
            **msgspec.structs.asdict(report.recent),
            **msgspec.structs.asdict(report),
            **msgspec.structs.asdict(learning),
            "lag": lag,
            "problem": problem,
            "version": version,
            "pinned": pinned,
            "healthy": not behind and models.problem is None,
            "label": newest.label if newest else generation and generation.options.get("label"),
            "task": newest.task if newest else None,
            "fields": list(loaded.model.needed[:_LISTED_FIELDS]) if loaded else [],
            "warnings": warnings,
        }
        return ServiceStatus(**{name: values[name] for name in ServiceStatus.__struct_fields__})

    def newest(self, version: int | None) -> Snapshot | None:
        """Under a pin, learning goes on in versions that are not served."""
        loaded = self._models.loaded
        if version is not None and (loaded is None or loaded.model.snapshot.version != version):
            with suppress(StreamLinregError):
                return Snapshot.from_json(self._store.require(version))
        return loaded.model.snapshot if loaded else None

    def _with_local_log(
        self, learning: Status, generation: Generation | None
    ) -> tuple[int | None, int]:
        """The lag, and the rows in a local log that nobody reads.

        A heartbeat is a moment old, and a dead learner has none, but the log's end is at hand.
        """
        if "://" in self._where or not (path := local_log_path(self._where)).exists():
            return learning.lag, 0
        try:
            with closing(LocalSink(path)) as log:
                end = log.end_offset()
        except StreamLinregError:
            return learning.lag, 0
        if generation is not None and generation.origin.kafka:
            return learning.lag, end
        info = self._store.info(learning.latest_version) if learning.latest_version else None
        if info is None or learning.rebuilding:
            read = [p.offset for beat in self._store.heartbeats() for p in beat.positions]
            return max(learning.lag or 0, end - max(read, default=0)), 0
        return max(0, end - sum(info.manifest.offsets.values())), 0


def _join_warnings(counts: JoinCounts) -> list[str]:
    warnings = []
    if evicted := counts.rows_evicted + counts.labels_evicted:
        warnings.append(
            f"{evicted:,} rows and labels were given up for lack of room: "
            "raise --label-memory, or shorten --label-timeout"
        )
    unmatched = counts.rows_waiting and (counts.duplicate_rows or counts.labels_waiting)
    if not counts.joined and (unmatched or counts.labels_expired):
        warnings.append(
            "no label has met its row yet: check that both have the same --id, "
            "that labels have the --label, and that --label-timeout is long enough"
        )
    return warnings
