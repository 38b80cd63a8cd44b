"""The fast route for JSON: rows that share a shape decode straight into typed Structs.

A shape is guessed from a sample of the batch in hand, and msgspec checks every row against it.
Rows that do not fit take the general route, so a wrong guess costs only time.
"""

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import chain
from operator import attrgetter
from typing import Any, Literal

import msgspec
import numpy as np

from stream_linreg.maths.arrays import Floats
from stream_linreg.rows.bulk import PACKED_FLOAT
from stream_linreg.rows.columns import Columns
from stream_linreg.rows.gathering import Gatherer
from stream_linreg.rows.limits import MAX_FIELDS, ContentError, Faults, check_field
from stream_linreg.rows.objects import NUMBER_TYPES, gather_fields
from stream_linreg.rows.selection import Selection
from stream_linreg.rows.values import Scalar

_Kind = Literal["number", "scalar", "vector", "unwanted"]
_Fields = tuple[tuple[str, "_Kind | _Fields"], ...]

_TYPES: dict[_Kind, Any] = {
    "number": float | None,
    "scalar": Scalar,
    "vector": str | list[float] | None,
    "unwanted": Any,
}
# msgspec finds a key by searching on from the last one, which for shuffled keys is quadratic.
_MOST_SHUFFLED_FIELDS = 64


class Shape:
    def __init__(self, fields: _Fields, selection: Selection) -> None:
        self._selection = selection
        self._keys = [key for key, _ in fields]
        self._leaves = list(_leaves(fields))
        self._all_numbers = all(kind == "number" for _, kind in fields)
        self._row_type = _struct(fields)
        self.decode_row = msgspec.json.Decoder(self._row_type).decode
        request = msgspec.defstruct("Request", [("rows", list[self._row_type])])  # type: ignore[name-defined]
        self.decode_request = msgspec.json.Decoder(request).decode

    def columns(self, rows: list[Any]) -> tuple[Columns, Faults]:
        if self._all_numbers:
            return Columns(tuple(self._keys), self._matrix(rows)), {}
        gatherer = Gatherer(len(rows), self._selection)
        numbers = {name: path for name, path, kind in self._leaves if kind == "number"}
        block = np.empty((len(numbers), len(rows)))
        for column, path in zip(block, numbers.values(), strict=True):
            column[:] = np.fromiter(map(attrgetter(path), rows), np.float64, len(rows))
        gatherer.add_numbers(list(numbers), block.T)
        others = {
            name: list(map(attrgetter(path), rows))
            for name, path, kind in self._leaves
            if kind in ("scalar", "vector")
        }
        gather_fields(gatherer, others, self._selection)
        return gatherer.columns(), gatherer.faults

    def _matrix(self, rows: list[Any]) -> Floats:
        """Packed as MessagePack, rows of floats have one length, so numpy can read them in place."""
        blank = msgspec.msgpack.encode(self._row_type())
        packed = msgspec.msgpack.encode(rows)
        start = len(packed) - len(rows) * len(blank)
        # A null packs shorter than a float, by more than the list's header takes.
        if start < 0:
            values = chain.from_iterable(map(msgspec.structs.astuple, rows))
            count = len(rows) * len(self._keys)
            return np.fromiter(values, np.float64, count).reshape(len(rows), -1)
        ends = np.cumsum([len(msgspec.msgpack.encode(key)) + PACKED_FLOAT for key in self._keys])
        offsets = ends + (len(blank) - ends[-1] - 8)
        at_every_byte: Floats = np.ndarray(
            (len(rows), len(blank) - 7), ">f8", packed, start, (len(blank), 1)
        )
        return at_every_byte[:, offsets].astype(np.float64)


def guess_shape(sample: Sequence[dict[str, Any]], selection: Selection) -> Shape | None:
    """The shape of the sampled rows, unless the general route suits them better."""
    try:
        fields = _guess_fields(sample, selection, prefix="", depth=0)
    except ContentError:
        return None
    names = [name for name, _, _ in _leaves(fields)]
    if not 0 < len(set(names)) == len(names) <= MAX_FIELDS:
        return None
    return _shape(fields, selection)


@lru_cache(maxsize=16)
def _shape(fields: _Fields, selection: Selection) -> Shape | None:
    try:
        return Shape(fields, selection)
    except ValueError:  # A Struct's keys cannot hold quotes, backslashes or control characters.
        return None


def _guess_fields(
    sample: Sequence[dict[str, Any]], selection: Selection, prefix: str, depth: int
) -> _Fields:
    fullest_first = sorted(sample, key=len, reverse=True)
    keys = list(dict.fromkeys(chain.from_iterable(fullest_first)))
    if len(keys) > _MOST_SHUFFLED_FIELDS and _is_shuffled(fullest_first):
        raise ContentError("keys are shuffled")
    fields: list[tuple[str, _Kind | _Fields]] = []
    for key in keys:
        name = prefix + key
        check_field(name, depth=depth, count=len(keys))
        values = [row[key] for row in sample if key in row]
        types = set(map(type, values))
        if len(values) == 1 and len(sample) > 4:
            continue  # Too rare to be worth a column in every row.
        if not selection.wants(name):
            fields.append((key, "unwanted"))
        elif name == selection.vector:
            fields.append((key, "vector"))
        elif dict in types:
            inner = [value for value in values if type(value) is dict]
            fields.append((key, _guess_fields(inner, selection, f"{name}.", depth + 1)))
        elif list in types:
            raise ContentError("arrays have no fixed fields")
        elif types <= NUMBER_TYPES - {bool} and name not in selection.keep_text:
            fields.append((key, "number"))
        else:
            fields.append((key, "scalar"))
    return tuple(fields)


def _is_shuffled(rows: Sequence[dict[str, Any]]) -> bool:
    places = {key: place for place, key in enumerate(rows[0])}
    order = [places[key] for key in rows[-1] if key in places]
    return order != sorted(order)


def _leaves(fields: _Fields, prefix: str = "", path: str = "") -> Iterator[tuple[str, str, _Kind]]:
    """Each field's dotted name, its attribute path in the Struct, and its kind."""
    for place, (key, kind) in enumerate(fields):
        if isinstance(kind, tuple):
            yield from _leaves(kind, f"{prefix}{key}.", f"{path}f{place}.")
        else:
            yield prefix + key, f"{path}f{place}", kind


def _struct(fields: _Fields) -> Any:
    members: list[Any] = []
    for place, (_, kind) in enumerate(fields):
        if isinstance(kind, tuple):
            inner = _struct(kind)
            members.append((f"f{place}", inner, msgspec.field(default_factory=inner)))
        else:
            members.append((f"f{place}", _TYPES[kind], math.nan if kind == "number" else None))
    keys = {f"f{place}": key for place, (key, _) in enumerate(fields)}
    return msgspec.defstruct("Row", members, rename=keys, forbid_unknown_fields=True, gc=False)
