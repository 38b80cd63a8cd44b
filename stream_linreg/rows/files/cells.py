"""Blocks of delimited text as tables of cells.

Polars reads a block whose every line is one well-formed row. Any other block goes to the csv
module, which is slower but tells on which line each row starts and what is wrong with it.
"""

import csv
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from stream_linreg.errors import StreamLinregError
from stream_linreg.maths.arrays import Ints
from stream_linreg.rows.files.layout import Layout, fitted, split_records
from stream_linreg.rows.files.source import MAX_LINE_BYTES

_TOTALS = re.compile(
    rb'[\s",;|]*(?:grand )?(?:totals?|sum|summe|gesamt)[ :"]*[,;|\t]', re.IGNORECASE
)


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
        self._plain = {str(index) for index in plain_columns}
        self._missing_marks = list(missing_marks)
        self._units = units
        self._columns = [str(index) for index in range(len(layout.header))]
        self._header = [name.strip() for name in layout.header]
        self._line = layout.first_data_line + 1

    def read(self, blocks: Iterator[bytes]) -> Iterator[Cells]:
        """Cells of blocks of whole lines, the first of which starts below the header."""
        rest = b""
        for block in blocks:
            block, held = _hold_totals(rest + block)
            cells, rest = self._read_block(block)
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
        return cells.table if cells.block is None else self._parse(cells.block, set())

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

    def _read_block(self, block: bytes) -> tuple[Cells, bytes]:
        table = self._read_regular(block) if block and self._units is None else None
        if table is None:
            return self._read_irregular(block)
        lines = np.arange(self._line, self._line + len(table))
        self._line += len(table)
        return Cells(table, lines, block=block), b""

    def _parse(self, block: bytes, plain: set[str]) -> pl.DataFrame:
        return pl.read_csv(
            block,
            has_header=False,
            separator=self._layout.delimiter,
            schema={name: pl.Float64 if name in plain else pl.String for name in self._columns},
            null_values=self._missing_marks if plain and self._missing_marks else None,
        )

    def _read_regular(self, block: bytes) -> pl.DataFrame | None:
        delimiter = self._layout.delimiter
        has_quotes = b'"' in block
        if delimiter == " " or (has_quotes and not _is_simply_quoted(block, delimiter)):
            return None
        try:
            table = self._parse(block, self._plain)
        except pl.exceptions.PolarsError:
            try:
                table = self._parse(block, set())
            except pl.exceptions.PolarsError:
                return None
            self._plain = {name for name in self._plain if _is_plain(table[name])}

        texts = table.select(pl.col(pl.String))
        if any((text == self._header[int(text.name)]).any() for text in texts):
            return None
        # Polars pads blank and short lines without a word, which leaves their last cell empty.
        if _blank(table.to_series(-1)).any():
            separators = block.count(delimiter.encode())
            if has_quotes:
                separators -= sum(
                    int(t.str.count_matches(delimiter, literal=True).sum()) for t in texts
                )
            is_blank = pl.select(pl.all_horizontal(_blank(column) for column in table)).to_series()
            if separators != len(table) * (table.width - 1) or is_blank.any():
                return None
        return table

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
