"""Serve the exact fit: of all rows, or of rows that fade with a given half-life."""

from collections.abc import Sequence

from stream_linreg.model.snapshot import Snapshot
from stream_linreg.training.stream.method import Outcome, Past, Remembered, Segment


class Exact:
    """The history holds all that this needs, so it keeps nothing itself."""

    stale_share = 0.0

    def learn(self, segment: Segment, past: Past) -> Outcome:
        return Outcome(past.fit.plane.at(segment.matrix))

    def retract(self, segment: Segment) -> None:
        return None

    def age(self, rows: int) -> None:
        return None

    def state(self) -> bytes:
        return b""

    def resume(self, remembered: Sequence[Remembered], share: float, past: Past) -> None:
        return None

    def snapshot(self, others: Sequence[Remembered], past: Past) -> Snapshot:
        return past.snapshot(past.fit.plane)
