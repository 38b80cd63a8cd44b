"""Rows given as Python objects become columns. Any row can take this route."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import date, time, timedelta
from decimal import Decimal
from itertools import chain, groupby, repeat
from operator import itemgetter
from typing import Any
from uuid import UUID

import numpy as np

from stream_linreg.rows.columns import Columns, Text
from stream_linreg.rows.gathering import LONG_TEXT, Gatherer
from stream_linreg.rows.limits import (
    MAX_FIELDS,
    MAX_NAME_LENGTH,
    MAX_TEXT_LENGTH,
    ContentError,
    Faults,
    check_field,
)
from stream_linreg.rows.selection import Selection
from stream_linreg.rows.values import type_code, type_value

NUMBER_TYPES = frozenset((float, int, bool, type(None)))
SCALAR_TYPES = NUMBER_TYPES | {str}

_RARE = 0.05
_MOST_NESTED_NAMES = 20 * MAX_FIELDS
_FIRST_LEVEL = np.zeros(1, np.int64)
_FIRST_LEVEL.flags.writeable = False


def columns_from_objects(
    rows: Sequence[Any], selection: Selection
) -> tuple[Columns, Faults, list[str]]:
    """The rows as columns, the bad rows among them, and the fields there was no room for."""
    faults: Faults = {}
    flat = []
    nested = _NestedNames(selection)
    for index, row in enumerate(rows):
        try:
            flat.append(_wanted(row, selection) if _is_flat(row) else nested.flatten(row))
        except ContentError as error:
            faults[index] = error.with_traceback(None)
            flat.append({})

    gatherer = Gatherer(len(flat), selection)
    surplus: list[str] = []
    fields = _same_fields(flat)
    if fields is not None:
        _add_common(gatherer, fields, selection)
    else:
        filled = Counter(chain.from_iterable(flat))
        surplus = selection.surplus(filled, len(flat))
        for name in surplus:
            del filled[name]
        rare = [name for name, count in filled.items() if count < _RARE * len(flat)]
        for name in rare:
            del filled[name]
        fields = {name: list(map(dict.get, flat, repeat(name))) for name in filled}
        _add_common(gatherer, fields, selection)
        _add_rare(gatherer, flat, rare)
    return gatherer.columns(), gatherer.faults | faults, [*surplus, *nested.dropped]


class _NestedNames:
    """Flattens a batch's rows onto one copy of each name, and a bounded number of names.

    An array's item takes two bytes in a message, and its name may take hundreds.
    """

    def __init__(self, selection: Selection) -> None:
        self.dropped: list[str] = []
        """Some of the names that found no room."""
        self._selection = selection
        self._known: dict[str, str] = {}

    def flatten(self, row: Any) -> dict[str, Any]:
        flat, known = _flatten(row, self._selection), self._known
        if len(known) > _MOST_NESTED_NAMES:
            for name in flat.keys() - known.keys() - self._selection.needed:
                del flat[name]
                if len(self.dropped) < MAX_FIELDS:
                    self.dropped.append(name)
        return dict(zip(map(known.setdefault, flat, flat), flat.values(), strict=True))


def _add_common(
    gatherer: Gatherer, fields: Mapping[str, Sequence[Any]], selection: Selection
) -> None:
    """Add fields with a value for each row. Neighbours with only numbers convert together."""

    def is_plain(name: str) -> bool:
        return name not in selection.special and NUMBER_TYPES.issuperset(map(type, fields[name]))

    for plain, run in groupby(fields, is_plain):
        names = list(run)
        with suppress(OverflowError):
            if plain:
                gatherer.add_numbers(names, np.array([fields[n] for n in names], np.float64).T)
                continue
        for name in names:
            gatherer.add_values(name, fields[name])


def _add_rare(gatherer: Gatherer, rows: list[dict[str, Any]], names: list[str]) -> None:
    """Add fields that few rows have, without asking every row for every one."""
    holders: dict[str, list[int]] = {name: [] for name in names}
    for index, row in enumerate(rows if names else ()):
        for name in filter(holders.__contains__, row):
            holders[name].append(index)
    for name, indexes in holders.items():
        gatherer.add_values(name, [rows[index][name] for index in indexes], indexes)


def columns_from_one(row: Any, selection: Selection) -> Columns:
    """One row with no vector, at a cost per field far below that of a numpy call."""
    numbers, texts = {}, {}
    flat = _wanted(row, selection) if _is_flat(row) else _flatten(row, selection)
    for name, value in flat.items():
        if name in selection.keep_text:
            value = type_code(value)
        elif type(value) is not float:
            value = type_value(value)
        if type(value) is str:
            if len(value) > MAX_TEXT_LENGTH:
                raise ContentError(LONG_TEXT, name)
            texts[name] = Text(_FIRST_LEVEL, [value])
        elif value == value:
            numbers[name] = value
    return Columns(tuple(numbers), np.array([[*numbers.values()]]), texts)


def _wanted(row: dict[str, Any], selection: Selection) -> dict[str, Any]:
    if not selection.filters:
        return row
    return {name: value for name, value in row.items() if selection.wants(name)}


def _flatten(row: Any, selection: Selection) -> dict[str, Any]:
    """The wanted fields of a row as scalars under dotted names. The vector field stays whole."""
    if not isinstance(row, Mapping):
        raise ContentError('a row must be an object, such as {"area": 2104}')
    flat: dict[str, Any] = {}
    for name, value in row.items():
        _add(flat, str(name), value, selection, depth=0)
    return flat


def _is_flat(row: Any) -> bool:
    if type(row) is not dict or len(row) > MAX_FIELDS:
        return False
    try:
        names = "".join(row)
    except TypeError:
        return False
    return SCALAR_TYPES.issuperset(map(type, row.values())) and (
        len(names) <= MAX_NAME_LENGTH or max(map(len, row)) <= MAX_NAME_LENGTH
    )


def _add(flat: dict[str, Any], name: str, value: Any, selection: Selection, depth: int) -> None:
    if not selection.wants(name):
        return
    check_field(name, depth=depth, count=len(flat) + 1)
    if type(value) not in SCALAR_TYPES:
        value = _as_json(value, name)
        if name == selection.vector:
            value = _as_vector(value, name)
        elif isinstance(value, Mapping):
            for key, item in value.items():
                _add(flat, f"{name}.{key}", item, selection, depth + 1)
            return
        elif isinstance(value, list):
            for index, item in enumerate(value):
                _add(flat, f"{name}[{index}]", item, selection, depth + 1)
            return
    if name in flat:
        raise ContentError("occurs twice, once nested and once under its dotted name", name)
    flat[name] = value


def _as_vector(value: Any, name: str) -> Any:
    if type(value) in SCALAR_TYPES:
        return value
    if isinstance(value, list):
        if not NUMBER_TYPES.issuperset(map(type, value)):
            value = [_as_json(item, name) for item in value]
        if NUMBER_TYPES.issuperset(map(type, value)):
            return value
    raise ContentError("must be a vector string or an array of numbers", name)


def _as_json(value: Any, name: str) -> Any:
    """A value from Avro, numpy or a caller's own code, as JSON would have given it."""
    if isinstance(value, dict | list | Mapping) or type(value) in SCALAR_TYPES:
        return value
    if isinstance(value, np.datetime64):
        return None if np.isnat(value) else str(value)
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, tuple):
        return list(value)
    if isinstance(value, Decimal):
        return int(value) if value.is_finite() and value == value.to_integral() else float(value)
    if isinstance(value, date | time):
        # pandas' NaT is a date that differs from itself.
        return value.isoformat() if value == value else None
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, UUID):
        return str(value)
    if isinstance(value, bytes):
        return f"0x{value.hex()}"
    if isinstance(value, str):
        return "".join(value)
    if isinstance(value, int | float):
        return value + 0
    if type(value).__name__ == "NAType":  # pandas.NA
        return None
    raise ContentError(f"holds a {type(value).__name__}: give a number or text", name)


def _same_fields(rows: list[dict[str, Any]]) -> Mapping[str, Sequence[Any]] | None:
    """The values by field, if every row has the same fields."""
    names = rows[0] if rows else {}
    if len(names) > 1 and sum(map(len, rows)) == len(rows) * len(names):
        with suppress(KeyError):
            by_field = zip(*map(itemgetter(*names), rows), strict=True)
            return dict(zip(names, by_field, strict=True))
    return None
