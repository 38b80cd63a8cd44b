"""Examples, with where and when each arrived."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from stream_linreg.maths.arrays import Ints
from stream_linreg.rows.examples import Examples, Selection
from stream_linreg.rows.joining import join


@dataclass(frozen=True, slots=True)
class Arrivals:
    examples: Examples
    partitions: Ints
    """Indexes into the learner's own partitions."""
    timestamps: Ints
    """Milliseconds since the epoch."""

    @classmethod
    def of(
        cls, selection: Selection, partitions: Ints | None, timestamps: Ints | None
    ) -> "Arrivals":
        """The selected rows, given the partitions and timestamps of all."""
        kept, zeros = selection.kept, np.zeros(len(selection.kept), np.int64)
        return cls(
            selection.examples,
            zeros if partitions is None else partitions[kept],
            zeros if timestamps is None else timestamps[kept],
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
        )

    def __len__(self) -> int:
        return len(self.examples)

    def take(self, rows: Ints | slice) -> "Arrivals":
        return Arrivals(self.examples.take(rows), self.partitions[rows], self.timestamps[rows])
