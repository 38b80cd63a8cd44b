"""Prometheus metrics: the API's own, summed over its workers, and the learner's, from the store."""

import os
from collections.abc import Iterable, Iterator
from functools import cache
from typing import TYPE_CHECKING

import numpy as np
from prometheus_client import CollectorRegistry, Counter, Histogram, Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.multiprocess import MultiProcessCollector
from prometheus_client.registry import Collector

from stream_linreg.model.model import Model, Scores
from stream_linreg.store.records import JoinCounts

if TYPE_CHECKING:
    from stream_linreg.service.api.status import ServiceStatus

FOLDER_VARIABLE = "PROMETHEUS_MULTIPROC_DIR"

_PREFIX = "stream_linreg_"
_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.5, 2.5, 10)
_LEANS_ON = 0.2
"""The least `Field.importance` at which a field's absence from requests is counted."""
_FEWEST_PREDICTIONS = 20
_RARELY = 0.5


class Metrics:
    def __init__(self) -> None:
        self._registry = registry = CollectorRegistry()
        seconds = Histogram(
            f"{_PREFIX}request_seconds",
            "Time to answer a request.",
            ("route", "status"),
            registry=registry,
            buckets=_SECONDS,
        )
        self.request_seconds = cache(seconds.labels)
        self.rows_accepted = Counter(
            f"{_PREFIX}rows_accepted", "Rows that POST /rows made durable.", registry=registry
        )
        self.labels_accepted = Counter(
            f"{_PREFIX}labels_accepted", "Labels that POST /labels made durable.", registry=registry
        )
        self._predictions = Counter(f"{_PREFIX}predictions", "Rows predicted.", registry=registry)
        self._lacking = Counter(
            f"{_PREFIX}predictions_lacking",
            "Rows predicted without a field that the model leans on.",
            ("field",),
            registry=registry,
        )

    def count_predictions(self, model: Model, scores: Scores) -> None:
        self._predictions.inc(len(scores.linear))
        for name in scores.missing:
            if model.importances[name] >= _LEANS_ON:
                self._lacking.labels(name).inc(int(np.count_nonzero(scores.missing[name])))

    def leak_hints(self, model: Model) -> list[str]:
        """Fields that the model leans on and requests rarely have, although training rows do."""
        samples = [sample for family in self._own() for sample in family.samples]
        total = sum(one.value for one in samples if one.name == f"{_PREFIX}predictions_total")
        hints = []
        for sample in samples:
            if sample.name != f"{_PREFIX}predictions_lacking_total" or total < _FEWEST_PREDICTIONS:
                continue
            name, share = sample.labels["field"], sample.value / total
            seen = model.snapshot.summary.get(name)
            usual = seen.missing / max(seen.count + seen.missing, 1) if seen else 0.0
            if model.importances.get(name, 0.0) >= _LEANS_ON and 1 - share < _RARELY * (1 - usual):
                hints.append(
                    f"likely leak: the model leans on {name!r}, which {share:.0%} of the rows sent "
                    "to /predict lack; if it is only known with the label, --ignore it"
                )
        return hints

    def exposition(self, status: "ServiceStatus | None") -> bytes:
        """Without a status, because the store is out of reach, only the API's own are given."""
        readable = GaugeMetricFamily(
            f"{_PREFIX}store_readable", "1 if the store can be read.", status is not None
        )
        learner = _of_learner(status) if status else ()
        return generate_latest(_Families([*self._own(), readable, *learner]))

    def _own(self) -> Iterable[Metric]:
        if FOLDER_VARIABLE not in os.environ:
            return self._registry.collect()
        registry = CollectorRegistry()
        MultiProcessCollector(registry)  # type: ignore[no-untyped-call]
        return registry.collect()


class _Families(Collector):
    def __init__(self, families: list[Metric]) -> None:
        self._families = families

    def collect(self) -> list[Metric]:
        return self._families


def _of_learner(status: "ServiceStatus") -> Iterator[Metric]:
    yield CounterMetricFamily(f"{_PREFIX}rows_rejected", "Rows rejected.", status.rows_rejected)
    gauges = {
        # Not a counter: a delete or a rewind takes rows back.
        "rows_learned": ("Rows in the newest model.", status.rows_learned),
        "rows_per_second": ("How fast the workers learn.", status.rows_per_second),
        "lag": ("Offsets not yet in the newest model.", status.lag),
        "healthy": ("0 when /healthz is bad.", status.healthy),
        "version": ("The version served.", status.version),
        "latest_version": ("The newest version.", status.latest_version),
        "rmse": ("Recent error, before learning.", status.rmse),
        "mae": ("Recent absolute error.", status.mae),
        "r2": ("Recent R squared.", status.r2),
        "log_loss": ("Recent log loss.", status.log_loss),
        "accuracy": ("Recent accuracy.", status.accuracy),
        "mean_baseline_rmse": ("Recent error of the running mean.", status.mean_baseline_rmse),
        "previous_label_baseline_rmse": (
            "Recent error of the previous label.",
            status.previous_label_baseline_rmse,
        ),
    }
    for name, (meaning, value) in gauges.items():
        if value is not None:
            yield GaugeMetricFamily(_PREFIX + name, meaning, value)
    coverage = GaugeMetricFamily(
        f"{_PREFIX}interval_coverage", "Share of recent labels in the interval.", labels=["level"]
    )
    for level, share in status.coverage.items():
        if share is not None:
            coverage.add_metric([level], share)
    yield coverage
    if status.late_labels:
        yield from _of_join(status.late_labels)


def _of_join(counts: JoinCounts) -> Iterator[Metric]:
    yield CounterMetricFamily(f"{_PREFIX}pairs_joined", "Rows that met their label.", counts.joined)
    waiting = counts.rows_waiting, counts.labels_waiting
    duplicate = counts.duplicate_rows, counts.duplicate_labels
    expired = counts.rows_expired, counts.labels_expired
    evicted = counts.rows_evicted, counts.labels_evicted
    for kind, name, meaning, (rows, labels) in (
        (GaugeMetricFamily, "waiting", "Waiting for their other half.", waiting),
        (CounterMetricFamily, "duplicate", "Dropped as repeats of an id.", duplicate),
        (CounterMetricFamily, "expired", "Given up after --label-timeout.", expired),
        (CounterMetricFamily, "evicted", "Given up to stay within --label-memory.", evicted),
    ):
        family = kind(f"{_PREFIX}halves_{name}", meaning, labels=["half"])
        family.add_metric(["row"], rows)
        family.add_metric(["label"], labels)
        yield family
