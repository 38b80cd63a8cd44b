"""Messages that are Arrow IPC streams."""

import struct
from collections.abc import Iterator
from itertools import groupby
from typing import Any

import numpy as np
import pyarrow as pa

from stream_linreg.rows.arrow import read_table
from stream_linreg.rows.batch import Batch
from stream_linreg.rows.limits import MAX_MESSAGE_BYTES, ContentError, check_message
from stream_linreg.rows.selection import Selection

_ERRORS = (ContentError, pa.ArrowException, OSError, ValueError, struct.error)
_OPTIONS = pa.ipc.IpcReadOptions(use_threads=False)


def add_arrow_streams(batch: Batch, streams: dict[int, memoryview], selection: Selection) -> None:
    """Add the streams, which are keyed by their message's address."""
    tables = {}
    for address, stream in streams.items():
        try:
            tables[address] = _read_stream(pa.py_buffer(stream))
        except _ERRORS as error:
            batch.faults[address] = _fault(error)
    for _, run in groupby(tables.items(), key=lambda item: item[1].schema):
        _add_tables(batch, dict(run), selection)


def decoded_size(stream: memoryview) -> int:
    """About the bytes that a stream takes as columns; 0 for one that will be rejected."""
    try:
        sizes = map(_sizes, pa.ipc.MessageReader.open_stream(pa.py_buffer(stream)))
        # A boolean takes a bit in Arrow, and a float here.
        return sum(max(size, 8 * values) for size, values in sizes)
    except _ERRORS:
        return 0


def _add_tables(batch: Batch, tables: dict[int, Any], selection: Selection) -> None:
    """Convert tables of one schema together, since the cost is mostly per column."""
    try:
        columns, faults = read_table(pa.concat_tables(tables.values()), selection, is_message=True)
    except _ERRORS as error:
        for address, table in tables.items():
            if len(tables) == 1:
                batch.faults[address] = _fault(error)
            else:
                _add_tables(batch, {address: table}, selection)
        return
    addresses = [address + 1 + np.arange(table.num_rows) for address, table in tables.items()]
    batch.add_columns(columns, np.concatenate(addresses), faults)


def _fault(error: Exception) -> ContentError:
    if isinstance(error, ContentError):
        return error.with_traceback(None)
    return ContentError(f"not a usable Arrow stream: {' '.join(str(error).split())[:200]}")


def _read_stream(stream: Any) -> Any:
    parts = pa.ipc.MessageReader.open_stream(stream)
    if sum(size for size, _ in map(_sizes, parts)) > MAX_MESSAGE_BYTES:
        raise ContentError(f"the message is over {MAX_MESSAGE_BYTES >> 20} MiB once decompressed")
    table = pa.ipc.open_stream(stream, options=_OPTIONS).read_all()
    if table.num_rows <= 0:
        raise ContentError("the message holds no rows")
    check_message(rows=table.num_rows)
    # Arrow trusts offsets and lengths, and would read out of bounds on damaged ones.
    table.validate(full=True)
    return table


def _sizes(part: Any) -> tuple[int, int]:
    """The bytes and values that reading one IPC message will give. pyarrow cannot be asked.

    Its metadata is a flatbuffer that pyarrow has verified; slots are from Arrow's Message.fbs.
    A compressed buffer starts with its full length.
    """
    if part.type == "schema":
        return 0, 0
    metadata = part.metadata.to_pybytes()
    header = _follow(metadata, struct.unpack_from("<I", metadata)[0], slot=2)
    if part.type == "dictionary":
        header = _follow(metadata, header, slot=1)
    values = sum(max(0, length) for length, _nulls in _pairs(metadata, header, slot=1))
    if not _follow(metadata, header, slot=3):
        return int(part.body.size), values
    body, spans = memoryview(part.body), _pairs(metadata, header, slot=2)
    sizes = (max(struct.unpack_from("<q", body, at)[0], size) for at, size in spans if size)
    return sum(sizes), values


def _pairs(flatbuffer: bytes, table: int, slot: int) -> Iterator[tuple[int, ...]]:
    """The items of the vector in a slot, which are pairs of integers."""
    start = _follow(flatbuffer, table, slot)
    count = struct.unpack_from("<I", flatbuffer, start)[0] if start else 0
    return struct.iter_unpack("<qq", flatbuffer[start + 4 : start + 4 + 16 * count])


def _follow(flatbuffer: bytes, table: int, slot: int) -> int:
    """Where the reference in a slot of a table points, or 0 if it is not set."""
    slots = table - struct.unpack_from("<i", flatbuffer, table)[0]
    entry = 4 + 2 * slot
    if entry >= struct.unpack_from("<H", flatbuffer, slots)[0]:
        return 0
    offset = struct.unpack_from("<H", flatbuffer, slots + entry)[0]
    return int(offset and table + offset + struct.unpack_from("<I", flatbuffer, table + offset)[0])
