"""The fast route for JSON: rows that share a shape decode straight into typed Structs.

A shape is guessed from a sample of rows, and msgspec checks every row against it.
Rows that do not fit take the general route, so a wrong guess costs only time.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import chain
from operator import attrgetter, itemgetter
from typing import Any, Literal

import msgspec
import numpy as np

from stream_linreg.maths.arrays import Floats
from stream_linreg.rows.bulk import PACKED_FLOAT, VALUES_AT_A_TIME, RowDecoder, decode_in_runs
from stream_linreg.rows.columns import Columns
from stream_linreg.rows.gathering import Gatherer
from stream_linreg.rows.limits import MAX_EMPTY_CELLS, MAX_FIELDS, ContentError, Faults, check_field
from stream_linreg.rows.messages import Messages
from stream_linreg.rows.selection import Selection
from stream_linreg.rows.values import Factorizer, Scalar

_Kind = Literal["number", "scalar", "vector", "unwanted"]
_Fields = tuple[tuple[str | int, "_Kind | _Fields"], ...]
"""An object's keys or an array's positions, each with what it holds."""

_TYPES: dict[_Kind, Any] = {
    "number": float | None,
    "scalar": Scalar,
    "vector": str | list[float] | None,
    "unwanted": Any,
}
_NUMBERS = frozenset((float, int, type(None)))
# msgspec finds a key by searching on from the last one, which for shuffled keys is quadratic.
_MOST_SHUFFLED_FIELDS = 64
_WIDE = 500

_NUMBERS_BY_KEY = msgspec.json.Decoder(dict[str, float | None])


class Shape:
    def __init__(self, fields: _Fields, selection: Selection, *, shuffled: bool) -> None:
        self._selection = selection
        self._row_type = _struct(fields)
        leaves = list(_leaves(fields))
        self._width = len(leaves)
        self._numbers = {name: path for name, path, kind in leaves if kind == "number"}
        self._others = {name: path for name, path, kind in leaves if kind in ("scalar", "vector")}
        self._only_numbers = _only_numbers(fields)
        self._packed_length = len(msgspec.msgpack.encode([0.0] * self._width))
        self._decoder: RowDecoder = msgspec.json.Decoder(self._row_type)
        if shuffled:
            self._decoder = _ShuffledDecoder(self._row_type, list(self._numbers))
        rows = list[self._row_type]  # type: ignore[name-defined]
        self._request = msgspec.json.Decoder(msgspec.defstruct("Request", [("rows", rows)]))

    def suits(self, rows: int, size: int) -> bool:
        """False if rows of `size` bytes in all must be far emptier than the sample was."""
        return rows * self._width <= MAX_EMPTY_CELLS + size

    def read(self, texts: Messages) -> tuple[Columns, Faults, list[int]]:
        """The rows that fit, the bad ones among those, and the positions of the misfits."""
        misfits: list[int] = []
        runs = decode_in_runs(self._decoder, texts, VALUES_AT_A_TIME // self._width + 1, misfits)
        return *self._columns(runs, len(texts)), misfits

    def read_request(self, body: bytes) -> tuple[Columns, Faults]:
        """Raises as msgspec does unless every row fits."""
        if not (self.suits(len(body), len(body)) or self.suits(body.count(b"{"), len(body))):
            raise ValueError("most rows have another shape")
        request: Any = self._request.decode(body)
        return self._columns([request.rows], len(request.rows))

    def _columns(self, chunks: Iterable[list[Any]], most: int) -> tuple[Columns, Faults]:
        # By column, as the learner wants them. Turning a chunk is cheap while it is in the cache.
        order: Literal["C", "F"] = "F" if self._width < _WIDE else "C"
        numbers = np.empty((most, len(self._numbers)), order=order)
        others = {name: Factorizer() for name in self._others if name != self._selection.vector}
        vectors: list[Any] = []
        count = 0
        for rows in filter(None, chunks):
            block = numbers[count : count + len(rows)]
            count += len(rows)
            if self._only_numbers:
                block[:] = self._matrix(rows)
                continue
            for column, path in zip(block.T, self._numbers.values(), strict=True):
                column[:] = np.fromiter(map(attrgetter(path), rows), np.float64, len(rows))
            for name, path in self._others.items():
                others.get(name, vectors).extend(map(attrgetter(path), rows))
        gatherer = Gatherer(count, self._selection)
        gatherer.add_numbers(list(self._numbers), numbers[:count])
        for name in self._others:
            if name in others:
                gatherer.add_levels(name, *others[name].finish())
            else:
                gatherer.add_values(name, vectors)
        return gatherer.columns(), gatherer.faults

    def _matrix(self, rows: list[Any]) -> Floats:
        """Packed as MessagePack, rows of floats have one length, and numpy reads them in place."""
        tuples, length = list(map(msgspec.structs.astuple, rows)), self._packed_length
        packed, shape = msgspec.msgpack.encode(tuples), (len(rows), self._width)
        # A null packs shorter than a float, by more than the list's header takes.
        if len(packed) < len(rows) * length:
            return np.fromiter(chain.from_iterable(tuples), np.float64).reshape(shape)
        first = len(packed) - (len(rows) - 1) * length - self._width * PACKED_FLOAT + 1
        return np.ndarray(shape, ">f8", packed, first, (length, PACKED_FLOAT))


class _ShuffledDecoder:
    def __init__(self, row_type: Any, keys: list[str]) -> None:
        self._row_type, self._width, self._in_order = row_type, len(keys), itemgetter(*keys)

    def decode(self, text: memoryview, /) -> Any:
        return self._as_struct(_NUMBERS_BY_KEY.decode(text))

    def decode_lines(self, text: memoryview, /) -> list[Any]:
        return list(map(self._as_struct, _NUMBERS_BY_KEY.decode_lines(text)))

    def _as_struct(self, row: dict[str, float | None]) -> Any:
        if len(row) == self._width:
            with suppress(KeyError):
                return self._row_type(*self._in_order(row))
        raise ValueError("the row has other keys")


def guess_shape(sample: Sequence[dict[str, Any]], selection: Selection) -> Shape | None:
    """The shape of the sampled rows, unless the general route suits them better."""
    if not sample:
        return None
    try:
        fields = _guess_fields(sample, selection, prefix=None, depth=0)
    except ContentError:
        return None
    shuffled = len(fields) > _MOST_SHUFFLED_FIELDS and _is_shuffled(sample[0], sample[-1])
    return _shape(fields, selection, shuffled)


@lru_cache(maxsize=16)
def _shape(fields: _Fields, selection: Selection, shuffled: bool) -> Shape | None:
    names = [name for name, _, _ in _leaves(fields)]
    if not 0 < len(set(names)) == len(names) <= MAX_FIELDS:
        return None
    if shuffled and not _only_numbers(fields):
        return None
    try:
        return Shape(fields, selection, shuffled=shuffled)
    except ValueError:  # A Struct's keys cannot hold quotes, backslashes or control characters.
        return None


def _guess_fields(
    sample: Sequence[dict[Any, Any]], selection: Selection, prefix: str | None, depth: int
) -> _Fields:
    fullest = max(sample, key=len)
    if prefix is None and all(
        row.keys() == fullest.keys() and _NUMBERS.issuperset(map(type, row.values()))
        for row in sample
    ):
        return _plain_fields(tuple(fullest), selection)
    keys = dict.fromkeys(chain(fullest, *sample))
    fields = []
    for key in keys:
        values = [row[key] for row in sample if key in row]
        # A key seen once is too rare to be worth a column. An array's positions are all needed.
        if len(values) > 1 or len(sample) <= 4 or isinstance(key, int):
            name = _child(prefix, key)
            check_field(name, depth=depth, count=len(keys))
            fields.append((key, _guess_kind(name, values, selection, depth)))
    return tuple(fields)


@lru_cache(maxsize=4)
def _plain_fields(keys: tuple[str, ...], selection: Selection) -> _Fields:
    """The fields of rows that hold only numbers: the usual case, and the widest."""
    for key in keys:
        check_field(key, depth=0, count=len(keys))
    return tuple((key, _guess_kind(key, [], selection, 0)) for key in keys)


def _guess_kind(name: str, values: list[Any], selection: Selection, depth: int) -> _Kind | _Fields:
    if not selection.wants(name):
        return "unwanted"
    if name == selection.vector:
        return "vector"
    types = set(map(type, values))
    if dict in types:
        inner = [value for value in values if type(value) is dict]
    elif list in types:
        inner = [dict(enumerate(value)) for value in values if type(value) is list]
    else:
        return "number" if types <= _NUMBERS and name not in selection.keep_text else "scalar"
    return _guess_fields(inner, selection, name, depth + 1)


def _is_shuffled(one: dict[str, Any], other: dict[str, Any]) -> bool:
    return list(filter(other.__contains__, one)) != list(filter(one.__contains__, other))


def _only_numbers(fields: _Fields) -> bool:
    return all(kind == "number" for _, kind in fields)


def _child(prefix: str | None, key: str | int) -> str:
    if isinstance(key, int):
        return f"{prefix}[{key}]"
    return key if prefix is None else f"{prefix}.{key}"


def _leaves(
    fields: _Fields, prefix: str | None = None, path: str = ""
) -> Iterator[tuple[str, str, _Kind]]:
    """Each field's dotted name, its attribute path in the Struct, and its kind."""
    for place, (key, kind) in enumerate(fields):
        if isinstance(kind, tuple):
            yield from _leaves(kind, _child(prefix, key), f"{path}f{place}.")
        else:
            yield _child(prefix, key), f"{path}f{place}", kind


def _struct(fields: _Fields) -> Any:
    members: list[Any] = []
    for place, (_, kind) in enumerate(fields):
        if isinstance(kind, tuple):
            inner = _struct(kind)
            members.append((f"f{place}", inner, msgspec.field(default_factory=inner)))
        else:
            members.append((f"f{place}", _TYPES[kind], math.nan if kind == "number" else None))
    keys = {f"f{place}": key for place, (key, _) in enumerate(fields) if isinstance(key, str)}
    is_array = len(keys) < len(fields)
    return msgspec.defstruct(
        "Row", members, rename=keys, array_like=is_array, forbid_unknown_fields=True, gc=False
    )
