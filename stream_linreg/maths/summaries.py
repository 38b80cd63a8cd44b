"""Running summaries of single columns, in which NaN means missing."""

from dataclasses import dataclass, fields

import numpy as np

from stream_linreg.maths.arrays import Floats, Ints

FAR_RANGES = 5.0
"""A value is far when it lies this many times the range beyond all values seen."""


@dataclass(frozen=True, slots=True)
class Summaries:
    """One item per column. `count` and `non_zeros` count rows; the sums are weighted."""

    count: Floats
    weight: Floats
    origin: Floats
    """A value near the mean. The mean is kept as a gap from it, so 1e9 + 0.1 keeps its digits."""
    gap: Floats
    squares: Floats
    """The weighted sum of squared distances from the mean."""
    low: Floats
    high: Floats
    l1_norm: Floats
    non_zeros: Floats

    @classmethod
    def empty(cls, width: int) -> "Summaries":
        zeros, unbounded = np.zeros(width), np.full(width, np.inf)
        return cls(zeros, zeros, zeros, zeros, zeros, unbounded, -unbounded, zeros, zeros)

    @classmethod
    def of(
        cls, values: Floats, weights: Floats | None = None, *, scratch: bool = False
    ) -> "Summaries":
        """With `scratch`, `values` may be overwritten."""
        rows, width = values.shape
        if rows == 0:
            return cls.empty(width)
        # Reductions along contiguous columns are several times faster than across rows.
        values = np.array(values, order="F", copy=None if scratch else True)
        ones = np.ones(rows)
        each = ones if weights is None else weights
        count, weight = np.full(width, float(rows)), np.full(width, each.sum())
        low, high = values.min(axis=0), values.max(axis=0)
        present = None
        if np.isnan(low).any():
            low = np.fmin.reduce(values, axis=0, initial=np.inf)
            high = np.fmax.reduce(values, axis=0, initial=-np.inf)
            gaps = np.isnan(values)
            np.copyto(values, 0.0, where=gaps)
            present = 1.0 - gaps
            count, weight = ones @ present, each @ present
        non_zeros = (values != 0).sum(axis=0, dtype=np.int32).astype(np.float64)
        l1_norm = each @ np.abs(values)
        origin = _share(each @ values, weight)
        values -= origin
        if present is not None:
            values *= present
        gap = _share(each @ values, weight)
        weighted = values if weights is None else values * weights[:, None]
        squares = np.vecdot(weighted.T, values.T) - weight * gap**2
        return cls(count, weight, origin, gap, squares, low, high, l1_norm, non_zeros)

    @property
    def mean(self) -> Floats:
        return self.origin + self.gap

    def merge(self, other: "Summaries") -> "Summaries":
        weight = self.weight + other.weight
        distance = (other.origin - self.origin) + (other.gap - self.gap)
        share = _share(other.weight, weight)
        heavier = np.abs(self.weight) >= np.abs(other.weight)
        return Summaries(
            self.count + other.count,
            weight,
            np.where(heavier, self.origin, other.origin),
            np.where(heavier, self.gap + distance * share, other.gap - distance * (1 - share)),
            self.squares + other.squares + distance**2 * self.weight * share,
            np.minimum(self.low, other.low),
            np.maximum(self.high, other.high),
            self.l1_norm + other.l1_norm,
            self.non_zeros + other.non_zeros,
        )

    def negated(self) -> "Summaries":
        """What takes these rows out of a merge. Minimum and maximum cannot be taken back."""
        unbounded = np.full(len(self.count), np.inf)
        return Summaries(
            -self.count,
            -self.weight,
            self.origin,
            self.gap,
            -self.squares,
            unbounded,
            -unbounded,
            -self.l1_norm,
            -self.non_zeros,
        )

    def take(self, columns: Ints) -> "Summaries":
        """These columns' summaries; -1 gives that of a column with no values."""
        blank = Summaries.empty(1)
        names = (field.name for field in fields(self))
        return Summaries(
            *(np.append(getattr(self, name), getattr(blank, name))[columns] for name in names)
        )


def _share(part: Floats, whole: Floats) -> Floats:
    return part / np.where(whole == 0, np.inf, whole)


def degrees_of_freedom(weight: float) -> float:
    """The divisor of a sample variance in which a weight equals repetition.

    Weights that add up to less than two rows cannot be counts, so they get no correction.
    """
    return weight - 1 if weight >= 2 else weight
