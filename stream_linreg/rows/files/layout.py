"""Where the table of a delimited file starts, what separates its fields, and their names."""

import csv
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from stream_linreg.errors import StreamLinregError
from stream_linreg.rows.files.numbers import looks_like_number
from stream_linreg.rows.files.settings import FileSettings
from stream_linreg.rows.files.source import MAX_LINE_BYTES, spooled

_DELIMITERS = ",;\t|"
_SAMPLE_BYTES = 64 << 10
_SAMPLE_LINES = 40
_MAX_TITLE_ROWS = 30
_QUOTED = re.compile(r'"[^"]*"')


class Record(NamedTuple):
    first_line: int
    """Counted from 0."""
    end_line: int
    cells: list[str]


@dataclass(frozen=True, slots=True)
class Layout:
    delimiter: str
    header: Sequence[str]
    """One name for each column, empty where the file gives none."""
    first_data_line: int
    """Counted from 0."""
    sample: Sequence[Sequence[str]]
    """The first rows that have a cell for each column."""


def split_records(lines: Sequence[str], delimiter: str) -> Iterator[Record]:
    """The records in a block split at newlines, up to one whose quotes are open at the end."""
    csv.field_size_limit(max(csv.field_size_limit(), 4 * MAX_LINE_BYTES))
    # The block ends with a newline, so the last item is empty. Only an open quote reads into it.
    reader = csv.reader((f"{line}\n" for line in lines), delimiter=delimiter, skipinitialspace=True)
    start = 0
    for cells in reader:
        if reader.line_num < len(lines):
            yield Record(start, reader.line_num, cells)
        start = reader.line_num


def fitted(cells: list[str], header: Sequence[str]) -> list[str] | None:
    """The cells, one for each column; None unless only empty or unnamed ones are over or short."""
    width = len(header)
    if len(cells) == width:
        return cells
    if _filled(cells[width:]) or any(header[len(cells) :]):
        return None
    return cells[:width] + [""] * (width - len(cells))


def read_head(blocks: Iterator[bytes], settings: FileSettings, *, is_pipe: bool) -> bytes:
    """The first blocks, to read the layout off. A pipe is only waited for until it gives a row."""
    header_lines = settings.header_line or (0 if settings.columns else 1)
    head = b""
    for block in blocks:
        head += block
        if len(head) > _SAMPLE_BYTES or (is_pipe and head.lstrip().count(b"\n") > header_lines):
            break
    return head


def find_layout(block: bytes, name: str, settings: FileSettings) -> Layout:
    end = block.find(b"\n", _SAMPLE_BYTES) + 1 or len(block)
    while end < len(block) and block.count(b"\n", 0, end) < _SAMPLE_LINES + (
        settings.header_line or 0
    ):
        end = block.find(b"\n", 2 * end) + 1 or len(block)
    text = block[:end].decode()
    delimiter = settings.delimiter or _find_delimiter(text)
    records = [
        record for record in split_records(text.split("\n"), delimiter) if _filled(record.cells)
    ]
    if not records:
        cause = (
            "opens a quote in its first row that is never closed" if '"' in text else "has no rows"
        )
        raise StreamLinregError(f"{name} {cause}")
    width = Counter(len(record.cells) for record in reversed(records)).most_common(1)[0][0]

    if settings.columns and settings.header_line is None:
        header, first_data_line = list(settings.columns), 0
    else:
        found = _find_header(records, width, name, settings.header_line)
        header = list(settings.columns) or [
            unicodedata.normalize("NFC", cell.strip()) for cell in found.cells
        ]
        first_data_line = found.end_line
    repeated = [column for column, count in Counter(header).items() if column and count > 1]
    if repeated:
        raise StreamLinregError(
            f"{name} has two columns named {repeated[0]!r}: rename one, "
            f"or name all with --header-line {max(first_data_line, 1)} --columns a,b,..."
        )
    below = [record for record in records if record.first_line >= first_data_line]
    sample = [cells for record in below if (cells := fitted(record.cells, header))]
    if len(below) > 1 and not sample:
        raise StreamLinregError(
            f"{name} line {below[0].first_line + 1} has {len(below[0].cells)} fields for "
            f"{len(header)} column names, and no row after it fits either: "
            "mend the header, or give --delimiter, --header-line or --columns"
        )
    return Layout(delimiter, header, first_data_line, sample)


def _filled(cells: Sequence[str]) -> int:
    return sum(map(bool, map(str.strip, cells)))


def _find_delimiter(text: str) -> str:
    lines = [line for line in _QUOTED.sub("x", text).split("\n") if line.strip()]
    # Titles and notes are few. Where a single mark is on most lines, the sniffer's import is saved.
    common = [mark for mark in _DELIMITERS if 2 * sum(mark in line for line in lines) > len(lines)]
    if len(common) < 2:
        return common[0] if common else ","
    rows = [line for line in lines if any(mark in line for mark in common)]
    sniffed = _sniff("Delimiter", "\n".join(rows), "ignore_errors = true")
    return sniffed if isinstance(sniffed, str) and sniffed in common else common[0]


def _find_header(records: list[Record], width: int, name: str, line: int | None) -> Record:
    if line is not None:
        for record in records:
            if record.first_line + 1 == line:
                return record
        raise StreamLinregError(f"{name} has no names on line {line}: check --header-line")

    # Spreadsheets pad a title, and every row, with empty cells up to the last column ever used.
    used = sum(
        1
        for column in zip(*(r.cells for r in records if len(r.cells) == width), strict=True)
        if _filled(column)
    )
    start = 0
    for index, (_, _, cells) in enumerate(records[:_MAX_TITLE_ROWS]):
        is_title = _filled(cells) < used and (len(cells) < used or 2 * _filled(cells) <= used)
        if not is_title:
            if not any(map(looks_like_number, cells)):
                return records[index]
            # Either the names hold numbers, or this is data and the row above it has few names.
            start = index
            break
    if start and _filled(records[start - 1].cells) > min(1, used - 2):
        above = records[start - 1]
        if not any(map(looks_like_number, above.cells)):
            return above
    first = records[start]
    rows = (
        "\t".join(" ".join(cell.split()) for cell in r.cells) for r in islice(records, start, None)
    )
    if not _sniff("HasHeader", "\n".join(rows), "delim = '\t', quote = '', null_padding = true"):
        raise StreamLinregError(
            f"{name} line {first.first_line + 1} looks like data, not names: name the columns with "
            f"--columns a,b,... or, if it is the header, pass --header-line {first.first_line + 1}"
        )
    return first


def _sniff(finding: str, sample: str, options: str) -> object:
    """One finding of DuckDB's CSV sniffer, or None if it has no answer."""
    import duckdb

    with spooled([sample.encode(), b"\n"]) as path, duckdb.connect() as database:
        # As a literal: binding a parameter would import pandas.
        literal = duckdb.ConstantExpression(str(path))
        try:
            query = f"SELECT {finding} FROM sniff_csv({literal}, {options})"
            return database.execute(query).fetchall()[0][0]
        except duckdb.Error:
            return None
