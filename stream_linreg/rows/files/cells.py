"""Blocks of delimited text as tables of cells.

Polars reads a block whose every line is one well-formed row. Any other block goes to the csv
module, which is slower but tells on which line each row starts and what is wrong with it.
"""

import csv
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from stream_linreg.errors import StreamLinregError
from stream_linreg.maths.arrays import Ints
from stream_linreg.rows.files.ahead import ahead
from stream_linreg.rows.files.layout import Layout, fitted, split_records
from stream_linreg.rows.files.source import MAX_LINE_BYTES

_TOTALS = re.compile(
    rb'[\s",;|]*(?:grand )?(?:totals?|sum|summe|gesamt)[ :"]*[,;|\t]', re.IGNORECASE
)

_Attempt = tuple[pl.DataFrame | None, frozenset[str]]
"""The table if the block is regular, and the columns that are still plain numbers after it."""


@dataclass(frozen=True, slots=True)
class Cells:
    table: pl.DataFrame
    """Columns are named by position. Plain numbers may be parsed already; the rest is text."""
    lines: Ints
    rejected: dict[int, str] = field(default_factory=dict)
    block: bytes | None = None
    """The text, if each of its lines is one row."""


class CellReader:
    def __init__(
        self,
        layout: Layout,
        name: str,
        plain_columns: Sequence[int],
        missing_marks: Sequence[str],
        units: Sequence[str] | None,
    ) -> None:
        """
        Parameters
        ----------
        plain_columns
            Columns to parse as numbers straight away, for as long as that works.
        missing_marks
            What those columns hold in place of a missing number.
        units
            The first row, if it holds units rather than values.
        """
        self._layout = layout
        self._name = name
        self._plain = frozenset(map(str, plain_columns))
        self._missing_marks = list(missing_marks)
        self._units = units
        self._columns = [str(index) for index in range(len(layout.header))]
        self._header = [name.strip() for name in layout.header]
        self._line = layout.first_data_line + 1

    def read(self, blocks: Iterator[bytes], *, is_pipe: bool) -> Iterator[Cells]:
        """Cells of blocks of whole lines, the first of which starts below the header."""
        rest = b""
        for given, plain, attempt in self._attempts(blocks, is_pipe):
            block, held = _hold_totals(rest + given)
            is_as_foreseen = not rest and not held and plain == self._plain
            cells, rest = self._read_block(block, attempt if is_as_foreseen else None)
            rest += held
            if len(cells.table):
                yield cells
            if len(rest) > MAX_LINE_BYTES:
                raise self._open_quote(self._line)
        if rest:
            cells, unclosed = self._read_irregular(rest)
            if unclosed:
                raise self._open_quote(self._line)
            yield replace(cells, rejected={0: "is a row of totals"})

    def as_text(self, cells: Cells) -> pl.DataFrame:
        return cells.table if cells.block is None else self._parse(cells.block, frozenset())

    def _open_quote(self, line: int) -> StreamLinregError:
        return StreamLinregError(
            f"{self._name} line {line} opens a quote that is never closed: "
            'close it, or write the " twice inside a quoted field'
        )

    def _closes_properly(self, lines: list[str]) -> bool:
        """A quote left open is ended by the next one, and would swallow the rows between."""
        try:
            list(
                csv.reader(
                    lines, delimiter=self._layout.delimiter, skipinitialspace=True, strict=True
                )
            )
        except csv.Error:
            return False
        return True

    def _attempts(
        self, blocks: Iterator[bytes], is_pipe: bool
    ) -> Iterator[tuple[bytes, frozenset[str], _Attempt]]:
        """Each block is begun before the last is done: one call of polars leaves cores idle."""
        with ThreadPoolExecutor(2, "parser") as pool:
            begun = (
                (block, plain, pool.submit(self._read_regular, block, plain))
                for block in blocks
                for plain in [self._plain]
            )
            with closing(ahead(begun, is_pipe=is_pipe)) as coming:
                for block, plain, attempt in coming:
                    yield block, plain, attempt.result()

    def _read_block(self, block: bytes, attempt: _Attempt | None) -> tuple[Cells, bytes]:
        table = None
        if self._units is None:
            table, self._plain = attempt or self._read_regular(block, self._plain)
        if table is None:
            return self._read_irregular(block)
        lines = np.arange(self._line, self._line + len(table))
        self._line += len(table)
        return Cells(table, lines, block=block), b""

    def _parse(self, block: bytes, plain: frozenset[str]) -> pl.DataFrame:
        return pl.read_csv(
            block,
            has_header=False,
            separator=self._layout.delimiter,
            schema={name: pl.Float64 if name in plain else pl.String for name in self._columns},
            null_values=self._missing_marks if plain and self._missing_marks else None,
        )

    def _read_regular(self, block: bytes, plain: frozenset[str]) -> _Attempt:
        delimiter = self._layout.delimiter
        if (
            not block
            or delimiter == " "
            or (b'"' in block and not _is_simply_quoted(block, delimiter))
        ):
            return None, plain
        try:
            table = self._parse(block, plain)
        except pl.exceptions.PolarsError:
            try:
                table = self._parse(block, frozenset())
            except pl.exceptions.PolarsError:
                return None, plain
            plain = frozenset(name for name in plain if _is_plain(table[name]))
        return table if self._has_only_rows(table, block, plain) else None, plain

    def _has_only_rows(self, table: pl.DataFrame, block: bytes, plain: frozenset[str]) -> bool:
        """Polars takes a repeated header, and pads blank and short lines, without a word."""
        texts = table.select(pl.col(pl.String))
        if any((text == self._header[int(text.name)]).any() for text in texts):
            return False
        if table.to_series(-1).has_nulls():
            delimiter = self._layout.delimiter
            separators = np.count_nonzero(np.frombuffer(block, np.uint8) == ord(delimiter))
            if b'"' in block:
                separators -= sum(
                    int(text.str.count_matches(delimiter, literal=True).sum()) for text in texts
                )
            if separators != len(table) * (table.width - 1):
                return False
        # One full column rules blank rows out, and numbers are the quickest to check.
        if not all(_blank(table[name]).any() for name in (*plain, *self._columns)):
            return True
        return not pl.select(pl.all_horizontal(map(_blank, table))).to_series().any()

    def _read_irregular(self, block: bytes) -> tuple[Cells, bytes]:
        """Also gives the last lines, if their quotes are still open."""
        rows: list[list[str]] = []
        lines = []
        rejected = {}
        width = len(self._header)
        end_line = 0
        text_lines = block.decode().split("\n")
        for first_line, end_line, found in split_records(text_lines, self._layout.delimiter):
            if not any(map(str.strip, found)):
                continue
            if end_line > first_line + 1 and not self._closes_properly(
                text_lines[first_line:end_line]
            ):
                raise self._open_quote(self._line + first_line)
            cells = fitted(found, self._header)
            if cells is None:
                rejected[len(rows)] = f"has {len(found)} fields, not {width}"
                cells = (found + [""] * width)[:width]
            elif cells == self._units:
                rejected[len(rows)] = "is a row of units"
                self._units = None
            elif (
                cells[-1].strip() == self._header[-1] and [c.strip() for c in cells] == self._header
            ):
                rejected[len(rows)] = "repeats the header"
            rows.append(cells)
            lines.append(self._line + first_line)
        self._line += end_line
        table = pl.DataFrame(rows, schema=dict.fromkeys(self._columns, pl.String), orient="row")
        rest = "\n".join(text_lines[end_line:]).encode()
        return Cells(table, np.array(lines, dtype=np.int64), rejected), rest


def _hold_totals(block: bytes) -> tuple[bytes, bytes]:
    """Split off a last row that says Total. It is an ordinary row only if another follows."""
    end = len(block)
    while end and block[end - 1] in b"\n\t ,;|":
        end -= 1
    start = block.rfind(b"\n", 0, end) + 1
    if _TOTALS.match(block, start) and block.count(b'"', start) % 2 == 0:
        return block[:start], block[start:]
    return block, b""


def _is_simply_quoted(block: bytes, delimiter: str) -> bool:
    """Whether quotes only enclose whole fields within one line. Parsers differ on all else."""
    mark = f"\\x{ord(delimiter):02x}"
    cell = f'(?:[^"{mark}]*|"(?:[^"]|"")*")'
    return pl.read_lines(block).to_series().str.contains(f"^{cell}(?:{mark}{cell})*$").all()


def _blank(column: pl.Series) -> pl.Series:
    if column.dtype == pl.String:
        return (column.str.strip_chars() == "").fill_null(True)
    return column.is_null()


def _is_plain(text: pl.Series) -> bool:
    return text.cast(pl.Float64, strict=False).null_count() == text.null_count()
