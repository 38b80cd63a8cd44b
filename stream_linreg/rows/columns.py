"""A batch of rows, held by column. Every reader produces this, and every learner consumes it.

Values are typed one by one, not by column: a field may have a number in one row and text in the
next, and then appears in both `numbers` and `texts`. So no result depends on which rows a worker
saw first.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from stream_linreg.maths.arrays import Flags, Floats, Ints


@dataclass(frozen=True, slots=True)
class Text:
    """A field's text values: row i holds `levels[codes[i]]`, or no text where the code is -1.

    Levels are distinct. Some may be unused.
    """

    codes: Ints
    levels: Sequence[str]

    def take(self, rows: Ints | slice) -> "Text":
        return Text(self.codes[rows], self.levels)


@dataclass(frozen=True, slots=True)
class Entries:
    """A sparse field in CSR form: a vector, or a number crossed with a category.

    Row i holds `values[starts[i]:starts[i + 1]]` at the matching `keys`, and 0 elsewhere. A key
    occurs at most once in a row, and values are finite.
    """

    starts: Ints
    keys: Ints
    values: Floats
    absent: Flags
    """Rows that lack the field, as opposed to holding an all-zero vector."""
    names: Sequence[str] | None = None
    """What each key is called. None for a vector, whose keys are its indexes."""
    size: int = 0
    """For a vector: the largest length declared or implied."""
    dense: bool = False
    """For a vector: whether every row was written in dense form."""

    def rows(self) -> Ints:
        """The row of each entry."""
        return np.repeat(np.arange(len(self.absent)), np.diff(self.starts))

    def take(self, rows: Ints | slice) -> "Entries":
        first = self.starts[:-1][rows]
        counts = self.starts[1:][rows] - first
        starts = np.concatenate(([0], np.cumsum(counts)))
        picked: Ints | slice
        if isinstance(rows, slice) and rows.step is None and len(first):
            picked = slice(first[0], first[0] + starts[-1])
        else:
            picked = np.repeat(first - starts[:-1], counts) + np.arange(starts[-1])
        keys, values, absent = self.keys[picked], self.values[picked], self.absent[rows]
        return Entries(starts, keys, values, absent, self.names, self.size, self.dense)


@dataclass(frozen=True, slots=True)
class Columns:
    number_names: tuple[str, ...]
    numbers: Floats
    """Shape (rows, len(number_names)), in either memory order. NaN where a row has no number."""
    texts: Mapping[str, Text] = field(default_factory=dict)
    entries: Mapping[str, Entries] = field(default_factory=dict)
    retracted: Flags | None = None
    """Rows that a change-data-capture event takes back: the old row of an update or delete."""

    def __len__(self) -> int:
        return len(self.numbers)

    def field_names(self) -> list[str]:
        return list(dict.fromkeys((*self.number_names, *self.texts, *self.entries)))

    def number(self, name: str) -> Floats:
        """One field's numbers; all NaN if it has none."""
        if name not in self.number_names:
            return np.full(len(self), np.nan)
        return self.numbers[:, self.number_names.index(name)]

    def take(self, rows: Ints | slice) -> "Columns":
        return Columns(
            self.number_names,
            self.numbers[rows],
            {name: text.take(rows) for name, text in self.texts.items()},
            {name: entries.take(rows) for name, entries in self.entries.items()},
            None if self.retracted is None else self.retracted[rows],
        )
