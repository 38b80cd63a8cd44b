"""Arrow tables become columns, with the names and types that JSON rows would give."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_linreg.errors import StreamLinregError
from stream_linreg.rows.columns import Columns
from stream_linreg.rows.gathering import Gatherer
from stream_linreg.rows.limits import MAX_FIELDS, ContentError, Faults, check_field, check_message
from stream_linreg.rows.selection import Selection
from stream_linreg.rows.values import factorize

_types = pa.types
_FLOAT = pa.float64()


def columns_from_arrow(
    table: Any, *, keep_text: Iterable[str] = (), vector: str | None = None
) -> tuple[Columns, dict[int, str]]:
    """All rows of a table or record batch, and the reason for each that cannot be used."""
    try:
        columns, faults = read_table(
            table, Selection(frozenset(keep_text), vector), is_message=False
        )
    except (ContentError, pa.ArrowException) as error:
        raise StreamLinregError(str(error)) from None
    return columns, {row: str(fault) for row, fault in faults.items()}


def read_table(table: Any, selection: Selection, *, is_message: bool) -> tuple[Columns, Faults]:
    fields: dict[str, Any] = {}
    for outer_name, column in zip(table.schema.names, table.columns, strict=True):
        for name, array in _leaves(outer_name, column, selection, depth=0):
            check_field(name, depth=0, count=len(fields) + 1)
            if name in fields:
                raise ContentError("occurs twice", name)
            fields[name] = array
            if is_message:
                check_message(values=len(fields) * table.num_rows)

    gatherer = Gatherer(table.num_rows, selection)
    plain = [n for n, a in fields.items() if _is_number(a.type) and n not in selection.special]
    block = np.empty((table.num_rows, len(plain)))
    if block.size:
        arrays = (fields[name] for name in plain)
        floats = pa.Table.from_arrays(
            [a if a.type == _FLOAT else _as_floats(a) for a in arrays], plain
        )
        block = floats.to_tensor(null_to_nan=True, row_major=False).to_numpy()
    gatherer.add_numbers(plain, block)
    for name in plain:
        del fields[name]
    for name, array in fields.items():
        array = _whole(array)
        if _is_list(array.type):
            if not _is_number(array.type.value_type):
                raise ContentError("must be a vector string or an array of numbers", name)
            gatherer.add_values(
                name, array.cast(pa.large_list(pa.float64()), safe=False).to_pylist()
            )
        else:
            encoded = array.dictionary_encode()
            codes = _numpy(encoded.indices.cast(pa.int64()), -1)
            # Distinct values may read alike, and a sender's dictionary may repeat itself.
            merged, levels = factorize(_as_scalars(encoded.dictionary, name))
            gatherer.add_levels(name, np.append(merged, -1)[codes], levels)
    return gatherer.columns(), gatherer.faults


def _numpy(array: Any, null: float) -> np.ndarray:
    """By DLPack where that works: `to_numpy` imports pandas, which outlasts reading most files."""
    array = _whole(array)
    if array.null_count:
        return np.asarray(array.fill_null(null).to_numpy())
    return np.from_dlpack(array)


def _leaves(name: str, array: Any, selection: Selection, depth: int) -> Iterator[tuple[str, Any]]:
    """The wanted columns of scalars inside a column. A list in the vector field stays whole."""
    kind = array.type
    if not selection.wants(name) or _types.is_null(kind):
        return
    check_field(name, depth=depth, count=0)
    if _types.is_dictionary(kind):
        array = _whole(array)
        if _types.is_string(kind.value_type) or _types.is_large_string(kind.value_type):
            yield name, array
        else:
            yield from _leaves(name, array.dictionary_decode(), selection, depth)
    elif isinstance(kind, pa.BaseExtensionType):
        yield from _leaves(name, _whole(array).storage, selection, depth)
    elif _types.is_struct(kind):
        for member, values in zip(kind, array.flatten(), strict=True):
            yield from _leaves(f"{name}.{member.name}", values, selection, depth + 1)
    elif _types.is_map(kind):
        array = _whole(array)
        keys = array.keys.unique()
        check_field(name, depth=depth, count=len(keys))
        for key in keys:
            values = pc.map_lookup(array, key, "last")
            yield from _leaves(f"{name}.{key}", values, selection, depth + 1)
    elif _is_list(kind) and name != selection.vector:
        array = _whole(array)
        lengths = pc.list_value_length(array).fill_null(0).to_numpy()
        items, starts = array.flatten(), np.cumsum(lengths) - lengths
        for place in range(min(lengths.max(initial=0), MAX_FIELDS + 1)):
            values = items.take(pa.array(starts + place, mask=lengths <= place))
            yield from _leaves(f"{name}[{place}]", values, selection, depth + 1)
    else:
        yield name, array


def _whole(array: Any) -> Any:
    return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array


def _is_list(kind: Any) -> bool:
    return bool(
        _types.is_list(kind) or _types.is_large_list(kind) or _types.is_fixed_size_list(kind)
    )


def _is_number(kind: Any) -> bool:
    tests = (_types.is_floating, _types.is_integer, _types.is_boolean, _types.is_decimal)
    return any(test(kind) for test in tests)


def _as_floats(array: Any) -> Any:
    # Arrow's direct cast of a decimal can be one bit off the number that its text gives.
    source = array.cast(pa.string()) if _types.is_decimal(array.type) else array
    return source.cast(pa.float64(), safe=False)


def _as_scalars(array: Any, name: str) -> list[Any]:
    kind = array.type
    if _types.is_timestamp(kind) and kind.tz is not None:
        array = pc.local_timestamp(array)
    if _types.is_duration(kind):
        ticks_per_second = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}[kind.unit]
        array = pc.divide(_as_floats(array.cast(pa.int64())), ticks_per_second)
    elif _types.is_temporal(kind) or _types.is_decimal(kind):
        array = array.cast(pa.string())
    values: list[Any] = array.to_pylist()
    if values and isinstance(values[0], bytes):
        return [f"0x{value.hex()}" for value in values]
    if values and not isinstance(values[0], str | int | float):
        raise ContentError(f"has the Arrow type {kind}: give numbers or text", name)
    return values
