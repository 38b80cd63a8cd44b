"""Summaries of every column of some rows, which need no label."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import replace

import msgspec
import numpy as np

from stream_linreg.model.snapshot import ColumnSummary
from stream_linreg.rows.columns import Columns
from stream_linreg.rows.examples import Examples, reject_huge
from stream_linreg.rows.growth import MAX_LEVELS, Growth, is_wide
from stream_linreg.training.batch.sources import Piece, Rejects
from stream_linreg.training.batch.survey import block_rows, in_blocks
from stream_linreg.training.census import Census
from stream_linreg.training.column_summaries import summary_of
from stream_linreg.training.history import History

# The census counts its rows by a label, so it gets one that no field can be called.
_NO_LABEL = "\0"


class Summariser:
    def __init__(self) -> None:
        self._rejects = Rejects()
        self._growth = Growth(_NO_LABEL, shifted=False)
        self._census = Census()
        self.fields: dict[str, None] = {}
        self._counts: Counter[str] = Counter()
        """Rows with text or with a vector."""
        self._wide: set[str] = set()
        self._levels: dict[str, Counter[str]] = defaultdict(Counter)

    def notes(self) -> list[str]:
        no_room = (f"left out {name!r}: too many columns" for name in sorted(self._growth.refused))
        return [*self._rejects.lines("not summarised"), *no_room]

    def summarise(self, pieces: Iterable[Piece]) -> dict[str, ColumnSummary]:
        for piece in pieces:
            self._take(piece)
        rows, layout = self._census.rows, self._growth.layout
        numbers = summary_of(History(layout, census=self._census))
        # A vector's first rows may have been short enough to be summarised.
        parts = (term.name for term in layout.terms if term.field in self._wide)
        for name in (_NO_LABEL, *parts):
            numbers.pop(name, None)
        narrow = layout.keys.keys() - self._wide
        names = [name for name in self.fields if name in numbers or name not in narrow]
        found = dict.fromkeys(names, ColumnSummary(0, rows)) | numbers
        for name, count in self._counts.items():
            if name not in found:
                continue
            levels = self._levels.get(name, Counter())
            found[name] = msgspec.structs.replace(
                found[name],
                count=found[name].count + count,
                missing=found[name].missing - count,
                levels=dict(levels.most_common()) if 0 < len(levels) <= MAX_LEVELS else None,
            )
        return {name: column for name, column in found.items() if name not in self._growth.refused}

    def _take(self, piece: Piece) -> None:
        columns, rejected = piece.columns, dict(piece.rejected)
        self.fields |= piece.field_names()
        reject_huge(columns, rejected)
        self._rejects.add(piece, rejected)
        if rejected:
            columns = columns.take(np.delete(np.arange(len(columns)), list(rejected)))
        if not len(columns):
            return
        self._count_text(columns)
        narrow = {name: held for name, held in columns.entries.items() if name not in self._wide}
        examples = Examples(
            replace(columns, texts={}, entries=narrow), np.zeros(len(columns)), None
        )
        layout = self._growth.cover(examples, dict)
        for block in in_blocks(examples, block_rows(len(layout.dense))):
            self._census = self._census.merge(Census.of(block, layout))

    def _count_text(self, columns: Columns) -> None:
        for name, text in columns.texts.items():
            counts = np.bincount(text.codes + 1, minlength=len(text.levels) + 1)[1:]
            self._counts[name] += int(counts.sum())
            if len(levels := self._levels[name]) <= MAX_LEVELS:
                used = np.flatnonzero(counts)[: MAX_LEVELS + 1].tolist()
                levels.update({text.levels[code]: int(counts[code]) for code in used})
        for name, entries in columns.entries.items():
            self._counts[name] += int(np.count_nonzero(~entries.absent))
            if is_wide(entries):
                self._wide.add(name)
