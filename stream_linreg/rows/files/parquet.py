"""Parquet files as chunks."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.parquet as pq

from stream_linreg.errors import StreamLinregError
from stream_linreg.maths.arrays import Ints
from stream_linreg.rows.arrow import read_table
from stream_linreg.rows.files.chunk import Chunk, csv_cells, emptied, json_objects, json_values
from stream_linreg.rows.limits import ContentError
from stream_linreg.rows.selection import Selection

if TYPE_CHECKING:
    import polars as pl

_CELLS_PER_CHUNK = 1 << 20
_MAX_ROWS_PER_CHUNK = 1 << 16
_PANDAS_INDEX = "__index_level_0__"


def read_parquet(
    path: Path, name: str, selection: Selection, on_size: Callable[[int], None]
) -> Iterator[Chunk]:
    """`on_size` is told how many rows the file has."""
    try:
        # With a buffer, a row group is read a page at a time rather than whole.
        with pq.ParquetFile(path, buffer_size=1 << 16, pre_buffer=False) as file:
            on_size(file.metadata.num_rows)
            size = min(
                _CELLS_PER_CHUNK // max(file.metadata.num_columns, 1) + 1, _MAX_ROWS_PER_CHUNK
            )
            fields = [field for field in file.schema_arrow.names if field != _PANDAS_INDEX]
            first_row = 0
            for batch in file.iter_batches(size):
                rows = (
                    batch.drop_columns(_PANDAS_INDEX) if len(fields) < batch.num_columns else batch
                )
                columns, faults = read_table(rows, selection, is_message=False)
                rejected = {row: str(faults[row]) for row in sorted(faults)}
                yield Chunk(
                    emptied(columns, rejected),
                    first_row,
                    rejected,
                    name,
                    None,
                    _Original(rows),
                    fields,
                )
                first_row += len(columns)
    except ContentError as error:
        raise StreamLinregError(f"{name}: {error}") from None
    except (pa.ArrowException, OSError) as error:
        reason = " ".join(str(error).split())
        raise StreamLinregError(f"{name} is a damaged Parquet file: {reason}") from None


@dataclass(frozen=True, slots=True)
class _Original:
    batch: Any

    def csv(self) -> tuple[Sequence[str], "pl.DataFrame"]:
        import polars as pl

        cells = []
        for at, column in enumerate(self._columns()):
            if column.dtype.is_nested():
                column = json_values(column).set(column.is_null(), None)
            cells.append(column.alias(str(at)))
        return self.batch.schema.names, csv_cells(pl.DataFrame(cells))

    def messages(self, rows: Ints) -> list[bytes]:
        import polars as pl

        values = {}
        for name, column in zip(self.batch.schema.names, self._columns(), strict=True):
            # The shortest text of a narrow float would be read as another double.
            exact = column.cast(pl.Float64) if column.dtype.is_float() else column
            values[name] = json_values(exact.gather(rows))
        return json_objects(values)

    def _columns(self) -> Iterator["pl.Series"]:
        """Types that CSV and JSON lack are spelled as `rows.arrow` reads them."""
        import polars as pl

        for array in self.batch.columns:
            column = pl.Series(array)
            if column.dtype == pl.Duration:
                column = column.dt.total_seconds(fractional=True)
            elif column.dtype == pl.Binary:
                column = "0x" + column.bin.encode("hex")
            elif column.dtype.is_temporal() or column.dtype in (pl.Categorical, pl.Enum, pl.Null):
                column = column.cast(pl.String)
            yield column
