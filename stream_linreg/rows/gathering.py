"""Collects typed fields into `Columns`, the same way for every format."""

from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np

from stream_linreg.maths.arrays import Floats, Ints
from stream_linreg.rows.columns import Columns, Entries, Text
from stream_linreg.rows.limits import MAX_TEXT_LENGTH, ContentError, Faults
from stream_linreg.rows.selection import Selection
from stream_linreg.rows.values import Scalar, factorize, plain_numbers, type_levels
from stream_linreg.rows.vectors import parse_vectors

LONG_TEXT = f"has text of over {MAX_TEXT_LENGTH} characters: leave it out with --ignore"


class Gatherer:
    def __init__(self, rows: int, selection: Selection) -> None:
        self.faults: Faults = {}
        self._rows = rows
        self._selection = selection
        self._names: list[str] = []
        self._blocks: list[Floats] = []
        self._texts: dict[str, Text] = {}
        self._entries: dict[str, Entries] = {}

    def add_numbers(self, names: Sequence[str], block: Floats) -> None:
        """Add fields of plain numbers, given as a matrix with a column for each."""
        self._names.extend(names)
        self._blocks.append(block)

    def add_values(self, name: str, values: Sequence[Any], rows: list[int] | None = None) -> None:
        """Add a field from its scalars: one for each row, or for each of `rows`."""
        if name == self._selection.vector:
            codes, levels = np.arange(len(values)), values
        elif rows is None and (numbers := self._as_numbers(name, values)) is not None:
            self.add_numbers([name], np.array(numbers, np.float64)[:, None])
            return
        else:
            codes, levels = factorize(values)
        if rows is not None:
            codes, given = np.full(self._rows, -1), codes
            codes[rows] = given
        self.add_levels(name, codes, levels)

    def add_levels(self, name: str, codes: Ints, levels: Sequence[Scalar]) -> None:
        """Add a field in which row i holds `levels[codes[i]]`, or nothing where the code is -1."""
        if name == self._selection.vector:
            strings = [level if type(level) is str else _vector_text(level) for level in levels]
            self.add_vectors(name, *parse_vectors(Text(codes, strings)))
            return
        numbers, text = type_levels(codes, levels, keep_text=name in self._selection.keep_text)
        if numbers is not None:
            self.add_numbers([name], numbers[:, None])
        if text is not None:
            self._texts[name] = text
            if max(map(len, text.levels)) > MAX_TEXT_LENGTH:
                long = np.array([*(len(level) > MAX_TEXT_LENGTH for level in text.levels), False])
                rows = np.flatnonzero(long[text.codes]).tolist()
                self.faults |= dict.fromkeys(rows, ContentError(LONG_TEXT, name))

    def add_vectors(self, name: str, entries: Entries, reasons: dict[int, str]) -> None:
        self._entries[name] = entries
        self.faults |= {row: ContentError(reason, name) for row, reason in reasons.items()}

    def _as_numbers(self, name: str, values: Sequence[Scalar]) -> list[float] | None:
        """Numeric text is mostly distinct, so looking for repeats would only cost time."""
        if name in self._selection.keep_text or plain_numbers(values[:1]) is None:
            return None
        return plain_numbers(values)

    def columns(self) -> Columns:
        if len(self._blocks) == 1:
            numbers = self._blocks[0]
        else:
            by_field = [np.empty((0, self._rows)), *(block.T for block in self._blocks)]
            numbers = np.concatenate(by_field).T
        return Columns(tuple(self._names), numbers, self._texts, self._entries)


def _vector_text(value: object) -> str:
    """A JSON value in the vector field, as a vector string."""
    text = msgspec.json.encode(value).decode()
    return text[1:-1] if text[0] == "[" and text != "[null]" else text
