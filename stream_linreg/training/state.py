"""What the stream learner keeps for one partition."""

import time
from dataclasses import dataclass, field, replace

from stream_linreg.errors import StreamLinregError
from stream_linreg.maths.moments import Moments
from stream_linreg.model.snapshot import Snapshot
from stream_linreg.options import ModelOptions
from stream_linreg.training.encoding import decode_state
from stream_linreg.training.history import Bucket, History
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
)


@dataclass(frozen=True, slots=True)
class WorkerState:
    """What a worker keeps across its partitions. It depends on where batches began and ended."""

    partitions: tuple[str, ...]
    clock: int
    """The rows that the whole stream had learned, as far as this worker knew."""
    method: bytes
    scoreboard: Scoreboard


@dataclass(frozen=True, slots=True)
class PartitionState:
    history: History = field(default_factory=History)
    marks: Moments = field(default_factory=lambda: Moments.empty(MARKS))
    """The errors of all its rows that were predicted."""
    worker: WorkerState | None = None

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
            if theirs != ours:
                raise StreamLinregError(
                    f"the initial model was fitted with --{name} {theirs!r}, not {ours!r}: give "
                    "the same model options to both"
                )
        history = decode_state(snapshot.state, History)
        if half_life := options.half_life:
            # A file's rows have no times. They count as having arrived all at once, just now.
            now = history.census.rows if half_life.unit == "rows" else time.time()
            buckets: dict[Bucket, Moments] = {**history.buckets, "faded": history.all_rows()}
            history = replace(history, buckets=buckets, clock=now / half_life.length)
        return cls(history)
