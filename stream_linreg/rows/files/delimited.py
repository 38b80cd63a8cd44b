"""CSV and its relatives as chunks."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
import polars as pl

from stream_linreg.errors import RowError, StreamLinregError
from stream_linreg.maths.arrays import Ints
from stream_linreg.rows.columns import Columns, Text
from stream_linreg.rows.files.cells import CellReader, Cells
from stream_linreg.rows.files.chunk import Chunk, csv_cells, emptied, json_objects, json_values
from stream_linreg.rows.files.layout import find_layout, read_head
from stream_linreg.rows.files.settings import FileSettings
from stream_linreg.rows.files.spelling import Spelling, is_units_row
from stream_linreg.rows.gathering import Gatherer
from stream_linreg.rows.limits import LARGEST_VALUE, ContentError, check_field
from stream_linreg.rows.selection import Selection
from stream_linreg.rows.values import type_text
from stream_linreg.rows.vectors import parse_vector_lines

_JSON_NUMBER = r"^-?(0|[1-9][0-9]{0,17})(\.[0-9]+)?([eE]([-+][0-9]{1,2}|[0-9]))?$"


def read_delimited(
    blocks: Iterator[bytes],
    name: str,
    settings: FileSettings,
    selection: Selection,
    *,
    is_pipe: bool,
) -> Iterator[Chunk]:
    first = read_head(blocks, settings, is_pipe=is_pipe)
    table = _Table(first, name, settings, selection)
    blocks = chain([first.split(b"\n", table.layout.first_data_line)[-1]], blocks)
    del first
    header = tuple(filter(None, table.layout.header))
    first_row = 0
    for cells in table.reader.read(blocks, is_pipe=is_pipe):
        columns, rejected = table.typed(cells)
        yield Chunk(
            columns, first_row, rejected, name, cells.lines, _Original(table, cells), header
        )
        first_row += len(columns)


class _Table:
    """What holds for all rows of one file."""

    def __init__(
        self, head: bytes, name: str, settings: FileSettings, selection: Selection
    ) -> None:
        self._name = name
        self._selection = selection
        self.layout = layout = find_layout(head, name, settings)
        self._fields = _field_names(layout.header, name, selection)
        units = layout.sample[0] if is_units_row(layout.sample) else None
        rows = layout.sample[1:] if units else layout.sample
        sample = {
            field: [row[at] for row in rows]
            for at, field in self._fields.items()
            if field not in selection.special
        }
        self._spelling = Spelling(sample, layout.delimiter, settings)
        plain = [at for at, field in self._fields.items() if field in self._spelling.plain]
        self.reader = CellReader(layout, name, plain, self._spelling.missing_marks, units)

    def typed(self, cells: Cells) -> tuple[Columns, dict[int, str]]:
        gatherer = Gatherer(len(cells.table), self._selection)
        numbers = {}
        for field, column in self.respelled(cells.table, cells).items():
            if isinstance(column.dtype, pl.Float64):
                numbers[field] = column
            elif field == self._selection.vector:
                gatherer.add_vectors(field, *parse_vector_lines(_as_lines(column, cells)))
            elif not self._spelling.has_numbers(field):
                gatherer.add_levels(field, *_factorize(column))
            else:
                found, text = _split_numbers(column)
                if text is None or found.is_not_nan().any():
                    numbers[field] = found
                if text is not None:
                    gatherer.add_levels(field, text.codes, text.levels)
        if numbers:
            block = pl.DataFrame(list(numbers.values())).to_numpy(order="fortran", writable=True)
            gatherer.add_numbers(list(numbers), block)
        rejected = {row: str(fault) for row, fault in gatherer.faults.items()} | cells.rejected
        return emptied(gatherer.columns(), rejected), dict(sorted(rejected.items()))

    def respelled(self, table: pl.DataFrame, cells: Cells) -> dict[str, pl.Series]:
        """The wanted columns by name, with numbers and dates in standard form."""
        columns, given, types = {}, table.get_columns(), cells.table.dtypes
        for at, field in self._fields.items():
            column = given[at]
            if cells.rejected:
                column = column.clone().scatter(list(cells.rejected), None)
            if (
                not self.layout.header[at]
                and column.cast(pl.String).str.strip_chars().str.len_bytes().sum() == 0
            ):
                continue
            is_plain = isinstance(types[at], pl.Float64)
            try:
                columns[field] = column if is_plain else self._spelling.respell(field, column)
            except RowError as error:
                raise StreamLinregError(
                    f"{self._name} line {cells.lines[error.row]}: {error.cause}"
                ) from None
        return columns


@dataclass(frozen=True, slots=True)
class _Original:
    table: _Table
    cells: Cells

    def csv(self) -> tuple[Sequence[str], pl.DataFrame]:
        layout = self.table.layout
        if self.cells.block is not None and layout.delimiter == ",":
            return layout.header, pl.read_lines(self.cells.block)
        return layout.header, csv_cells(self.table.reader.as_text(self.cells))

    def messages(self, rows: Ints) -> list[bytes]:
        texts = self.table.respelled(self.table.reader.as_text(self.cells), self.cells)
        objects = json_objects({name: _as_json(text) for name, text in texts.items()})
        return objects if len(rows) == len(objects) else [objects[row] for row in rows.tolist()]


def _field_names(header: Sequence[str], file: str, selection: Selection) -> dict[int, str]:
    """The wanted columns by position. A first one without a name is a data frame's row index."""
    fields = {}
    for at, name in enumerate(header):
        field = name or f"column_{at + 1}"
        if (name or at) and selection.wants(field):
            fields[at] = field
            try:
                check_field(field, depth=0, count=len(fields))
            except ContentError as error:
                raise StreamLinregError(f"{file}: {error}") from None
    return fields


def _as_lines(column: pl.Series, cells: Cells) -> str:
    if cells.block is None:
        column = column.str.replace_all("\n", "\t", literal=True)
    # An empty cell is missing whether or not it is quoted, as it is for `produce`.
    column = column.set(column.str.len_bytes().fill_null(0) == 0, "NA")
    lines: str = pl.concat([column, pl.Series([""])]).str.join("\n").item()
    return lines


def _factorize(column: pl.Series) -> tuple[Ints, list[str]]:
    levels = column.drop_nulls().unique(maintain_order=True)
    codes = column.cast(pl.Enum(levels)).to_physical().cast(pl.Int64).fill_null(-1)
    return codes.to_numpy(), levels.to_list()


def _split_numbers(column: pl.Series) -> tuple[pl.Series, Text | None]:
    """Polars takes the ordinary numbers, so that only the rest is typed value by value."""
    numbers = column.cast(pl.Float64, strict=False)
    is_number = (numbers.abs() <= LARGEST_VALUE).fill_null(False)
    others, text = type_text(Text(*_factorize(column.set(is_number, None))), keep_text=False)
    return numbers.zip_with(is_number, pl.Series([np.nan] if others is None else others)), text


def _as_json(column: pl.Series) -> pl.Series:
    """Numbers keep their digits. What JSON would change or refuse, such as 007, goes as text."""
    is_number = column.str.contains(_JSON_NUMBER)
    if is_number.all() and not column.has_nulls():
        return column
    return column.zip_with(is_number.fill_null(False), json_values(column.set(column == "", None)))
