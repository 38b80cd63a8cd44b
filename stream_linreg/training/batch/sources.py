"""Where a batch job's rows come from, and the account of those that it could not use."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from stream_linreg.errors import StreamLinregError
from stream_linreg.maths.arrays import Ints
from stream_linreg.options import ModelOptions
from stream_linreg.rows.columns import Columns
from stream_linreg.rows.files.reader import Chunk, read_file
from stream_linreg.rows.files.settings import FileSettings
from stream_linreg.training.batch.shelf import Shelf

_LISTED_ROWS = 10
_LISTED_FIELDS = 30


@dataclass(frozen=True, slots=True)
class Piece:
    """Consecutive rows, and their addresses."""

    columns: Columns
    place: str
    numbers: Ints
    """`f"{place} {numbers[i]}"` is the address of row i."""
    rejected: Mapping[int, str] = field(default_factory=dict)
    header: Sequence[str] = ()
    """The file's column names, some of which `columns` may leave out."""

    def field_names(self) -> dict[str, None]:
        return dict.fromkeys((*filter(None, self.header), *self.columns.field_names()))

    @classmethod
    def of(cls, chunk: Chunk, skipped: Sequence[str] = ()) -> "Piece":
        """JSON has no header, so fields that were `skipped` have to be taken on trust."""
        unit, numbers = "line", chunk.lines
        if numbers is None:
            unit, numbers = "row", chunk.first_row + 1 + np.arange(len(chunk))
        header = chunk.header or skipped
        return cls(chunk.columns, f"{chunk.source} {unit}", numbers, chunk.rejected, header)


Source = Iterable[Columns | Piece]
"""Must give the same rows each time that it is iterated."""


def pieces_of(source: Source) -> Iterator[Piece]:
    rows = 0
    for item in source:
        if isinstance(item, Columns):
            item = Piece(item, "row", rows + np.arange(len(item)))
        rows += len(item.columns)
        yield item


@dataclass
class Rejects:
    count: int = 0
    first: list[str] = field(default_factory=list)
    """The address and reason of the first few."""

    def add(self, piece: Piece, reasons: Mapping[int, str]) -> None:
        """The file's own reason for a row wins: such a row is empty, so it has no label either."""
        reasons = {**reasons, **piece.rejected}
        self.count += len(reasons)
        for row in sorted(reasons)[: _LISTED_ROWS - len(self.first)]:
            self.first.append(f"{piece.place} {piece.numbers[row]}: {reasons[row]}")

    def merge(self, other: "Rejects") -> "Rejects":
        return Rejects(self.count + other.count, (self.first + other.first)[:_LISTED_ROWS])

    def lines(self, fate: str) -> list[str]:
        if not self.count:
            return []
        more = self.count - len(self.first)
        rows = "1 row was" if self.count == 1 else f"{self.count:,} rows were"
        listed = [*self.first, *([f"and {more:,} more"] if more else [])]
        return [f"{rows} {fate}:", *(f"  {line}" for line in listed)]


def label_roles(options: ModelOptions) -> list[tuple[str, str]]:
    """The fields that go with the label, each after what it is called in messages."""
    roles = {"label": options.label, "weight": options.weight, "censor field": options.censor}
    return [(role, name) for role, name in roles.items() if name is not None]


def absent_field_error(role: str, name: str, fields: Iterable[str]) -> StreamLinregError:
    others = [repr(other) for other in fields if other != name]
    listed = ", ".join(others[:_LISTED_FIELDS]) + (", ..." if len(others) > _LISTED_FIELDS else "")
    return StreamLinregError(f"no row has the {role} {name!r}: the fields are {listed or 'none'}")


def is_pipe(path: str) -> bool:
    return path == "-" or not Path(path).is_file()


class RowsGoneError(StreamLinregError):
    """A pipe was asked for rows that were not kept."""


@dataclass
class Files:
    """Files as a source. What comes from a pipe is kept, so that it can be given again."""

    paths: Sequence[str]
    settings: FileSettings
    options: ModelOptions
    on_progress: Callable[[int, float | None], None] | None = None
    rereads: bool = True
    """False where a second reading is a luxury, for which a long pipe should not fill the disk."""
    _pipes: dict[str, Shelf[Piece] | None] = field(default_factory=dict)

    def __iter__(self) -> Iterator[Piece]:
        for path in self.paths:
            if path in self._pipes:
                if (kept := self._pipes[path]) is None:
                    raise RowsGoneError(f"{path} is too long a pipe to read twice: give a file")
                yield from kept
            elif not is_pipe(path):
                yield from self._read(path)
            else:
                yield from self._read_and_keep(path)

    def once(self) -> Iterator[Piece]:
        """The rows, with nothing of a pipe kept."""
        for path in self.paths:
            yield from self._read(path)

    def _read_and_keep(self, path: str) -> Iterator[Piece]:
        kept: Shelf[Piece] | None = Shelf()
        for piece in self._read(path):
            if kept is not None and (self.rereads or not kept.is_full()):
                kept.append(piece)
            else:
                kept = None
            yield piece
        self._pipes[path] = kept

    def _read(self, path: str) -> Iterator[Piece]:
        options = self.options
        roles = [name for _, name in label_roles(options)]
        is_narrowed = (options.features or options.vector) and not options.formula
        only = {*options.features, *roles, options.vector or options.label} if is_narrowed else None
        skip = [n for n in options.ignore if n not in roles and n not in (options.formula or "")]
        for chunk in read_file(
            path,
            settings=self.settings,
            keep_text=[name for name in options.categorical if name != options.label],
            vector=options.vector,
            skip=skip,
            only=only,
            on_progress=self.on_progress,
        ):
            yield Piece.of(chunk, skip)
