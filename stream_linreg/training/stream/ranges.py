"""Under `--forget auto`, the range of honest values keeps wild rows out of the served model."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from stream_linreg.maths.arrays import Flags, Floats
from stream_linreg.maths.matrix import Matrix
from stream_linreg.maths.wild import SUSPICION_KEPT, clip_far, find_wild, reach_after
from stream_linreg.rows.layout import Layout
from stream_linreg.training.stream.method import FIRST_JUDGED_ROWS, Past, Segment

# A wild label cannot hurt the others: their slope is bounded.
_STEEP_LOSSES = ("squared", "poisson")


@dataclass(frozen=True, slots=True)
class Ranges:
    layout: Layout
    low: Floats
    high: Floats
    """The range of honest values in each dense column, less its reference."""
    suspicion: Floats

    @classmethod
    def blank(cls, layout: Layout) -> "Ranges":
        width = len(layout.dense)
        return cls(layout, np.full(width, np.inf), np.full(width, -np.inf), np.zeros(width))

    @classmethod
    def merged(cls, parts: Sequence["Ranges"], layout: Layout) -> "Ranges":
        if len(parts) == 1 and parts[0].layout is layout:
            return parts[0]
        whole = cls.blank(layout)
        for part in parts:
            for column, term in enumerate(part.layout.dense):
                if (home := layout.columns.get(term, len(layout.dense))) < len(layout.dense):
                    move = part.layout.references[column] - layout.references[home]
                    whole.low[home] = min(whole.low[home], part.low[column] + move)
                    whole.high[home] = max(whole.high[home], part.high[column] + move)
                    whole.suspicion[home] = max(whole.suspicion[home], part.suspicion[column])
        return whole

    @classmethod
    def spanning(cls, parts: Sequence["Ranges"], past: Past) -> "Ranges":
        """All of these; with none, whatever the history has seen."""
        layout = past.history.layout
        if parts:
            return cls.merged(parts, layout)
        seen = past.dense_summaries
        low, high = seen.low - layout.references, seen.high - layout.references
        return cls(layout, low, high, np.zeros(len(low)))

    def moved_to(self, layout: Layout) -> "Ranges":
        return Ranges.merged([self], layout)

    def screen(self, segment: Segment, past: Past) -> tuple[Matrix, Floats, Flags | None]:
        """The rows with far values clipped, their weights with 0 for those, and which they are."""
        matrix, weights = segment.matrix, segment.examples.weights
        weights = np.ones(len(matrix)) if weights is None else weights
        if past.options.forget != "auto":
            return matrix, weights, None
        if past.options.loss not in _STEEP_LOSSES:
            self.low[0], self.high[0] = -np.inf, np.inf
        wild = self._judge(matrix, past)
        if wild.any():
            dense = matrix.dense.copy()
            dense[wild] = clip_far(dense[wild], self.low, self.high)
            matrix, weights = Matrix(dense, matrix.sparse), weights * ~wild
        return matrix, weights, wild

    def honest(self, past: Past) -> tuple[Floats, Floats] | None:
        """In the user's units; None where all values count as honest."""
        references = np.array(self.layout.references)
        is_judged = past.options.forget == "auto"
        return (self.low + references, self.high + references) if is_judged else None

    def excludes(self, dense: Floats) -> Flags:
        """Which rows cannot have been learned as honest, since that would have widened a range."""
        slack = 1e-9 * (self.high - self.low)
        outside = (dense < self.low - slack) | (dense > self.high + slack)
        return np.asarray((outside & (self.high > self.low)).any(axis=1))

    def _judge(self, matrix: Matrix, past: Past) -> Flags:
        """Which rows are wild. The range of honest values widens by the others."""
        dense, (low, high) = matrix.dense, matrix.bounds
        wild = np.zeros(len(dense), np.bool_)
        if past.history.census.rows + len(dense) < FIRST_JUDGED_ROWS:
            self.low[:], self.high[:] = np.minimum(self.low, low), np.maximum(self.high, high)
            return wild
        # A column with no range yet starts from that of these rows, less the extremes.
        if len(dense) >= FIRST_JUDGED_ROWS and (new := self.low > self.high).any():
            sample = np.sort(dense[:64, new], axis=0)
            self.low[new], self.high[new] = sample[1], sample[-2]
        # Only columns that leave their range can be wild, and soon few do.
        leaving = (low < self.low) | (high > self.high)
        ranges = self.low[leaving], self.high[leaving], self.suspicion[leaving]
        self.suspicion[:] *= SUSPICION_KEPT ** len(dense)
        if leaving.any():
            # Numbers among the ids of a field that is left out cannot hurt the model.
            judged = np.append(True, past.scaling.roles.usable[1 : len(low)])
            seen = np.maximum(
                past.dense_summaries.count, 0 if past.history.census.rows else FIRST_JUDGED_ROWS
            )
            reach = np.where(judged, reach_after(seen), np.inf)[leaving]
            find_wild(np.ascontiguousarray(dense[:, leaving]), *ranges, reach, wild)
            self.low[leaving], self.high[leaving], self.suspicion[leaving] = ranges
        return wild
