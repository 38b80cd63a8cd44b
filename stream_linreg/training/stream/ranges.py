"""Under `--forget auto`, keeps rows with wild values away from the gradient learners."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from stream_linreg.maths.arrays import Flags, Floats
from stream_linreg.maths.matrix import Matrix
from stream_linreg.maths.wild import clip_far
from stream_linreg.rows.layout import Layout
from stream_linreg.training.stream.adaptive import _judge
from stream_linreg.training.stream.method import Past, Segment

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
    def spanning(cls, parts: Sequence["Ranges"], past: Past) -> "Ranges":
        """All of these; with none, whatever the history has seen."""
        layout = past.history.layout
        if len(parts) == 1 and parts[0].layout is layout:
            return parts[0]
        whole = cls.blank(layout)
        if not parts:
            seen = past.history.census.summaries_of(tuple(term.name for term in layout.dense))
            whole.low[:], whole.high[:] = (
                seen.low - layout.references,
                seen.high - layout.references,
            )
        for part in parts:
            for column, term in enumerate(part.layout.dense):
                if (home := layout.columns.get(term, len(layout.dense))) < len(layout.dense):
                    move = part.layout.references[column] - layout.references[home]
                    whole.low[home] = min(whole.low[home], part.low[column] + move)
                    whole.high[home] = max(whole.high[home], part.high[column] + move)
                    whole.suspicion[home] = max(whole.suspicion[home], part.suspicion[column])
        return whole

    def screen(self, segment: Segment, past: Past) -> tuple[Matrix, Floats, Flags | None]:
        """The rows with far values clipped, their weights with 0 for those, and which they are."""
        matrix, weights = segment.matrix, segment.examples.weights
        weights = np.ones(len(matrix)) if weights is None else weights
        if past.options.forget != "auto":
            return matrix, weights, None
        if past.options.loss not in _STEEP_LOSSES:
            self.low[0], self.high[0] = -np.inf, np.inf
        wild = _judge(matrix.dense, self, past.history.census.rows)  # type: ignore[arg-type]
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
