"""Some consecutive rows of a file: typed for learning, and on request as they were written."""

import io
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

import msgspec
import numpy as np
from numpy.typing import NDArray

from stream_linreg.maths.arrays import Ints
from stream_linreg.rows.columns import Columns
from stream_linreg.rows.joining import join

if TYPE_CHECKING:
    import polars as pl


class Original(Protocol):
    """The rows before typing. Both forms are made only when asked for."""

    def csv(self) -> tuple[Sequence[str], "pl.DataFrame"]:
        """The column names, and the rows as ready CSV text: columns to be joined by commas."""

    def messages(self, rows: Ints) -> list[bytes]: ...


@dataclass(frozen=True, slots=True)
class Chunk:
    columns: Columns
    first_row: int
    """How many rows of the file came before, rejected ones included."""
    rejected: dict[int, str]
    """Why a row cannot be used, by its index in `columns`. Such a row holds no values."""
    source: str
    lines: Ints | None
    """The line on which each row starts. None for formats without lines."""
    original: Original
    header: Sequence[str] = ()
    """The file's column names, whether they were read or not. JSON has none."""

    def __len__(self) -> int:
        return len(self.columns)

    def where(self, row: int) -> str:
        """The address of one of this chunk's rows, such as `sales.csv line 12`."""
        if self.lines is None:
            return f"{self.source} row {self.first_row + row + 1}"
        return f"{self.source} line {self.lines[row]}"

    def messages(self) -> list[bytes]:
        """One JSON object for each row that is not rejected."""
        return self.original.messages(np.delete(np.arange(len(self)), list(self.rejected)))


def with_gaps(usable: Columns, rejected: Collection[int]) -> Columns:
    """The usable rows, with an empty row put in at each index in `rejected`."""
    if not rejected:
        return usable
    order = np.full(len(usable) + len(rejected), len(usable))
    order[np.delete(np.arange(len(order)), list(rejected))] = np.arange(len(usable))
    return join([usable, Columns((), np.empty((1, 0)))]).take(order)


def emptied(columns: Columns, rejected: Collection[int]) -> Columns:
    if not rejected:
        return columns
    return with_gaps(columns.take(np.delete(np.arange(len(columns)), list(rejected))), rejected)


def as_csv(chunk: Chunk, extra_columns: Mapping[str, NDArray[Any] | Sequence[Any]]) -> memoryview:
    """Every row as it came, plus the extra columns, and the header with the first chunk.

    NaN and None leave a cell empty, as does every extra cell of a rejected row.
    """
    import polars as pl

    names, rows = chunk.original.csv()
    text = io.BytesIO()
    if chunk.first_row == 0:
        header = [f"input_{name}" if name in extra_columns else name for name in names]
        cells = csv_cells(pl.DataFrame({"name": [*header, *extra_columns]}))
        text.write(",".join(cells["name"]).encode() + b"\n")
    extra = pl.DataFrame(
        [
            pl.Series(f"extra {at}", values, strict=False)
            for at, values in enumerate(extra_columns.values())
        ]
    ).fill_nan(None)
    if chunk.rejected:
        is_usable = ~pl.int_range(pl.len()).is_in(list(chunk.rejected))
        extra = extra.select(pl.when(is_usable).then(pl.all()))
    rows.hstack(csv_cells(extra)).write_csv(text, include_header=False, quote_style="never")
    return text.getbuffer()


def csv_cells(table: "pl.DataFrame") -> "pl.DataFrame":
    """The table with its text quoted where CSV needs it."""
    import polars as pl

    text = pl.col(pl.String)
    quoted = '"' + text.str.replace_all('"', '""', literal=True) + '"'
    return table.with_columns(
        pl.when(text.str.contains_any([",", '"', "\n", "\r"]))
        .then(quoted)
        .otherwise(text)
        .name.keep()
    )


def json_objects(values: Mapping[str, "pl.Series"]) -> list[bytes]:
    """One object a row, from columns of JSON text."""
    import polars as pl

    parts: list[pl.Expr] = []
    for name, column in values.items():
        key = ("," if parts else "{") + msgspec.json.encode(name).decode() + ":"
        parts += [pl.lit(key), pl.lit(column)]
    return pl.select(pl.concat_str(*parts, pl.lit("}")).cast(pl.Binary)).to_series().to_list()


def json_values(column: "pl.Series") -> "pl.Series":
    """Each value as JSON text."""
    objects = column.alias("v").to_frame().to_struct().struct.json_encode()
    return objects.str.strip_prefix('{"v":').str.strip_suffix("}")
