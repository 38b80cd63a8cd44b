"""JSON Lines, and JSON documents that are arrays or runs of objects, as chunks."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

import msgspec
import numpy as np

from stream_linreg.errors import StreamLinregError
from stream_linreg.maths.arrays import Ints
from stream_linreg.rows.decoder import Decoder
from stream_linreg.rows.files.chunk import Chunk, csv_cells, with_gaps
from stream_linreg.rows.files.source import BLOCK_BYTES, line_blocks, spooled
from stream_linreg.rows.json_text import parse
from stream_linreg.rows.limits import ContentError
from stream_linreg.rows.messages import Messages
from stream_linreg.rows.selection import Selection

if TYPE_CHECKING:
    import polars as pl

_ARRAY = re.compile(rb"\s*\[\s*(?:[{\]]|$)")
_OBJECT = re.compile(rb'\s*\{\s*["}]')
_SPREAD_OBJECT = re.compile(rb"\s*\{(?:[^\r\n]*[,{\[])?[ \t]*[\r\n]+\s*\"")
_ROWS_PER_FETCH = 256


def looks_like_json(head: bytes) -> bool:
    return bool(_ARRAY.match(head) or _OBJECT.match(head))


def is_document(head: bytes) -> bool:
    """Whether the rows are laid out freely, rather than one a line."""
    return bool(_ARRAY.match(head) or _SPREAD_OBJECT.match(head))


def json_lines(pieces: Iterator[bytes], name: str, *, document: bool) -> Iterator[bytes]:
    """Blocks with one row a line."""
    if not document:
        yield from line_blocks(pieces, name)
        return

    import duckdb

    with spooled(pieces) as path, duckdb.connect(config={"threads": 1}) as database:
        # As a literal: binding a parameter would import pandas.
        literal = duckdb.ConstantExpression(str(path))
        block = bytearray()
        try:
            database.execute(f"FROM read_json_objects({literal}, format = 'auto')")
            while rows := database.fetchmany(_ROWS_PER_FETCH):
                for (row,) in rows:
                    block += (row or "null").encode().translate(None, b"\r\n") + b"\n"
                if len(block) >= BLOCK_BYTES:
                    yield bytes(block)
                    block.clear()
        except duckdb.Error as error:
            reason = str(error).splitlines()[0].replace(str(path), name).partition("Error: ")[2]
            raise StreamLinregError(f"{name} is not valid JSON: {reason}") from None
        if block:
            yield bytes(block)


def read_json(
    blocks: Iterator[bytes],
    name: str,
    selection: Selection,
    *,
    document: bool,
    read_again: Callable[[], Iterable[bytes]] | None,
) -> Iterator[Chunk]:
    """`read_again` gives the same blocks once more, where that is possible."""
    decoder = Decoder(
        keep_text=selection.keep_text,
        vector=selection.vector,
        skip=selection.skip,
        only=selection.only,
    )
    header = _Header(name, read_again)
    first_row, first_line = 0, 1
    for block in blocks:
        data = np.frombuffer(block, np.uint8)
        starts = np.concatenate(([0], np.flatnonzero(data == ord("\n")) + 1))
        lines = Messages(block, starts, np.zeros(len(starts) - 1, np.bool_))
        decoded = decoder.decode(lines)
        if decoded.dropped_fields:
            raise StreamLinregError(
                f"{name} has too many different fields, such as {decoded.dropped_fields[0]!r}: "
                "name the useful ones with --features"
            )
        reasons = {line: reason for line, reason in decoded.rejected if lines[line].strip()}
        for line in np.flatnonzero(data[starts[:-1]] != ord("{")).tolist():
            if lines[line].lstrip().startswith(b"["):
                reasons[line] = "is an array: write one object a line"
        usable, owners = decoded.columns, decoded.message_indexes
        rejected = {}
        if reasons:
            kept = np.flatnonzero(~np.isin(owners, list(reasons)))
            usable, owners = usable.take(kept), np.sort(np.append(owners[kept], list(reasons)))
            rejected = {int(owners.searchsorted(line)): reasons[line] for line in sorted(reasons)}
        if len(owners):
            numbers = None if document else owners + first_line
            original = _Original(lines, owners, header)
            yield Chunk(with_gaps(usable, rejected), first_row, rejected, name, numbers, original)
        first_row += len(owners)
        first_line += len(lines)


class _Header:
    """The names of a CSV form of the rows, which must be known before its first row is written."""

    def __init__(self, file: str, read_again: Callable[[], Iterable[bytes]] | None) -> None:
        self._file = file
        self._read_again = read_again
        self._names: list[str] | None = None

    def names(self, rows: Sequence[dict[str, object]]) -> list[str]:
        if self._names is None:
            everything: Iterable[dict[str, object]] = rows
            if self._read_again is not None:
                everything = (
                    _members(line) for block in self._read_again() for line in block.splitlines()
                )
            self._names = list(dict.fromkeys(name for row in everything for name in row))
        for name in set().union(*rows).difference(self._names):
            raise StreamLinregError(
                f"{self._file} has the field {name!r} only after its first rows, too late for "
                "the CSV header: give the rows as a file"
            )
        return self._names


@dataclass(frozen=True, slots=True)
class _Original:
    lines: Messages
    owners: Ints
    """The line of each row. A change event's line has two."""
    header: _Header

    def csv(self) -> tuple[Sequence[str], "pl.DataFrame"]:
        import polars as pl

        rows = [_members(self.lines[line]) for line in self.owners.tolist()]
        names = self.header.names(rows)
        columns = [
            pl.Series(str(at), [_cell(row.get(name)) for row in rows], pl.String)
            for at, name in enumerate(names)
        ]
        return names, csv_cells(pl.DataFrame(columns))

    def messages(self, rows: Ints) -> list[bytes]:
        return [self.lines[line] for line in np.unique(self.owners[rows]).tolist()]


def _members(line: bytes) -> dict[str, object]:
    with suppress(ContentError):
        if isinstance(row := parse(line), dict):
            return row
    return {}


def _cell(value: object) -> str | None:
    return value if value is None or isinstance(value, str) else msgspec.json.encode(value).decode()
