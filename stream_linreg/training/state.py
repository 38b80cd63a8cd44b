"""What the stream learner keeps for one partition."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from stream_linreg.errors import StreamLinregError
from stream_linreg.maths.moments import Moments
from stream_linreg.model.snapshot import Snapshot
from stream_linreg.options import ModelOptions
from stream_linreg.training.encoding import decode_state
from stream_linreg.training.history import Bucket, History
from stream_linreg.training.start import FittedState, Start
from stream_linreg.training.stream.choice import Breadth
from stream_linreg.training.stream.scoreboard import MARKS, Scoreboard

# A batch fit's moments only carry on under the same reading of each row.
_MUST_MATCH = (
    "label",
    "features",
    "ignore",
    "categorical",
    "formula",
    "weight",
    "vector",
    "intercept",
    "loss",
    "classes",
    "svr_epsilon",
    "huber_delta",
    "quantile",
)


@dataclass(frozen=True, slots=True)
class WorkerState:
    """What a worker keeps across its partitions. It depends on where batches began and ended."""

    partitions: tuple[str, ...]
    clock: int
    """The rows that the whole stream had learned, as far as this worker knew."""
    method: bytes
    scoreboard: Scoreboard
    breadth: Breadth = Breadth.NARROW
    """Which method's state it is."""


@dataclass(frozen=True, slots=True)
class PartitionState:
    history: History = field(default_factory=History)
    marks: Moments = field(default_factory=lambda: Moments.empty(MARKS))
    """The errors of all its rows that were predicted."""
    worker: WorkerState | None = None
    start: Start | None = None
    """For the rows of a batch fit that their moments do not sum up."""

    @property
    def rows(self) -> int:
        return self.history.census.rows

    @classmethod
    def from_snapshot(cls, snapshot: Snapshot, options: ModelOptions) -> "PartitionState":
        """The state that the rows of a batch fit would have left."""
        if snapshot.state is None:
            raise StreamLinregError(
                "this model holds no moments to carry on from: --init takes a file written by fit"
            )
        for name in _MUST_MATCH:
            theirs, ours = snapshot.options.get(name), getattr(options, name)
            theirs = tuple(theirs) if isinstance(theirs, list) else theirs
            # A fit names the classes that it found, and a stream takes 0 and 1 unnamed.
            if theirs != ours and (theirs, ours) != (("0", "1"), ()):
                raise StreamLinregError(
                    f"the initial model was fitted with --{name.replace('_', '-')} {theirs!r}, "
                    f"not {ours!r}: give the same model options to both"
                )
        history = decode_state(snapshot.state, History)
        if half_life := options.half_life:
            # A file's rows have no times. They count as having arrived all at once, just now.
            now = history.census.rows if half_life.unit == "rows" else time.time()
            buckets: dict[Bucket, Moments] = {**history.buckets, "faded": history.all_rows()}
            history = replace(history, buckets=buckets, clock=now / half_life.length)
        fitted = decode_state(snapshot.state, FittedState)
        if options.loss == "squared" and fitted.vector is None:
            return cls(history)
        return cls(history, start=Start.of(snapshot, history, fitted))


def latest_workers(
    states: Mapping[str, PartitionState], besides: Sequence[str] = ()
) -> list[WorkerState]:
    """Checkpoints also hold the states of former owners. A newer one of the same partition wins."""
    taken, latest = set(besides), []
    for worker in sorted((s.worker for s in states.values() if s.worker), key=lambda w: -w.clock):
        if taken.isdisjoint(worker.partitions):
            latest.append(worker)
            taken.update(worker.partitions)
    return latest
