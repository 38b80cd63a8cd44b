"""Examples, with where and when each arrived."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from stream_linreg.maths.arrays import Floats, Ints
from stream_linreg.rows.examples import Examples, Selection
from stream_linreg.rows.joining import join


@dataclass(frozen=True, slots=True)
class Arrivals:
    examples: Examples
    partitions: Ints
    """Indexes into the learner's own partitions."""
    timestamps: Ints
    """Milliseconds since the epoch."""
    served: Floats | None = None
    """The linear predictor that a row was answered with, or NaN. A column per output."""

    @classmethod
    def of(
        cls,
        selection: Selection,
        partitions: Ints | None,
        timestamps: Ints | None,
        served: Floats | None = None,
    ) -> "Arrivals":
        """The selected rows, given the other arguments for all rows."""
        kept, zeros = selection.kept, np.zeros(len(selection.kept), np.int64)
        return cls(
            selection.examples,
            zeros if partitions is None else partitions[kept],
            zeros if timestamps is None else timestamps[kept],
            None if served is None else served[kept],
        )

    @classmethod
    def joined(cls, parts: Sequence["Arrivals"]) -> "Arrivals":
        examples = [part.examples for part in parts]
        weights = [one.weights for one in examples if one.weights is not None]
        return cls(
            Examples(
                join([one.features for one in examples]),
                np.concatenate([one.labels for one in examples]),
                np.concatenate(weights) if weights else None,
            ),
            np.concatenate([part.partitions for part in parts]),
            np.concatenate([part.timestamps for part in parts]),
            _joined_served(parts),
        )

    def __len__(self) -> int:
        return len(self.examples)

    def take(self, rows: Ints | slice) -> "Arrivals":
        served = None if self.served is None else self.served[rows]
        return Arrivals(
            self.examples.take(rows), self.partitions[rows], self.timestamps[rows], served
        )


def _joined_served(parts: Sequence[Arrivals]) -> Floats | None:
    outputs = max((part.served.shape[1] for part in parts if part.served is not None), default=0)
    if not outputs:
        return None
    return np.concatenate(
        [np.full((len(p), outputs), np.nan) if p.served is None else p.served for p in parts]
    )
