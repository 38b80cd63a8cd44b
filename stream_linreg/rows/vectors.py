"""Alink's vector strings: dense `1 7 9` and sparse `$3$0:1 2:9`.

A string becomes a form and a flat list of numbers, and numpy does the rest. Strings in the usual
spelling are rewritten as JSON arrays, all at once, for msgspec to read.
"""

import re
from collections.abc import Sequence
from enum import IntEnum

import msgspec
import numpy as np

from stream_linreg.maths.arrays import Floats, Ints
from stream_linreg.rows.bulk import chain_floats, decode_each
from stream_linreg.rows.columns import Entries, Text
from stream_linreg.rows.limits import MAX_VECTOR_SIZE, ContentError
from stream_linreg.rows.values import MISSING_WORDS, type_value


class _Form(IntEnum):
    DENSE = 0
    SPARSE = 1
    """Index, value, index, value."""
    SIZED = 2
    """The size, then as SPARSE."""
    ABSENT = 3


_USUAL = re.compile(rb"( *+|,*+)|(:(?: :)*+|:(?:,:)*+)|(#\$:(?: :)*+|#\$:(?:,:)*+)")
"""What is left of a usual string without its numbers, by form. # is a leading $."""
_NUMBER_BYTES = b"0123456789+-.eE"
_TO_COMMAS = bytes.maketrans(b" :$", b",,,")
_SIZE = re.compile(r"\$ *(-1|[0-9]+) *\$")
_decode_numbers = msgspec.json.Decoder(list[float]).decode


def parse_vectors(text: Text) -> tuple[Entries, dict[int, str]]:
    """A field's vectors, and the reason for each row whose string is bad. Those count as absent."""
    # A row whose code is -1 takes the last string.
    strings = list(map([*text.levels, "NA"].__getitem__, text.codes.tolist()))
    if not strings:
        return Entries(np.zeros(1, np.int64), text.codes, np.zeros(0), np.zeros(0, np.bool_)), {}
    forms, lists, reasons = _read_all(strings)
    rows, indexes, values, sizes = _split_pairs(forms, lists)
    reasons |= _index_faults(rows, indexes, sizes)
    if reasons:
        indexes = np.clip(indexes, 0, MAX_VECTOR_SIZE - 1)
    rows, keys, values = _sum_repeats(rows, indexes.astype(np.int64), values)
    reasons |= dict.fromkeys(rows[np.isinf(values)].tolist(), "has a value that is too large")
    if reasons:
        forms[list(reasons)] = _Form.ABSENT
        good = forms[rows] != _Form.ABSENT
        rows, keys, values = rows[good], keys[good], values[good]

    starts = np.searchsorted(rows, np.arange(len(strings) + 1))
    present = forms != _Form.ABSENT
    size = int(max(sizes[present].max(initial=0), keys.max(initial=-1) + 1))
    dense = bool(((forms == _Form.DENSE) & (starts[1:] > starts[:-1]))[present].all())
    return Entries(starts, keys, np.ascontiguousarray(values), ~present, None, size, dense), reasons


def _read_all(strings: Sequence[str]) -> tuple[Ints, list[list[float]], dict[int, str]]:
    joined = "\n".join(["", *strings])
    if joined.count("\n") > len(strings) or "#" in joined:
        # These would pass for our own marks. A tab sends the string to `_read_one`.
        joined = "\n".join(["", *("\t" if "\n" in one or "#" in one else one for one in strings)])
    data = joined.encode("ascii", "replace").replace(b"\n$", b"\n#")[1:]

    outlines = data.translate(None, _NUMBER_BYTES).split(b"\n")
    form_of = {outline: _usual_form(outline) for outline in set(outlines)}
    forms = list(map(form_of.__getitem__, outlines))
    arrays = b"[%b]" % data.translate(_TO_COMMAS, b"#").replace(b"\n", b"]\n[")
    decoded, failed = decode_each(_decode_numbers, arrays.split(b"\n"))
    if failed:
        results, gaps = iter(decoded), set(failed)
        decoded = [[] if index in gaps else next(results) for index in range(len(strings))]

    reasons = {}
    unusual = {index for index, form in enumerate(forms) if form < 0}
    for index in unusual.union(failed):
        try:
            forms[index], decoded[index] = _read_one(strings[index])
        except ContentError as error:
            forms[index], decoded[index], reasons[index] = _Form.ABSENT, [], error.reason
    return np.array(forms), decoded, reasons


def _usual_form(outline: bytes) -> int:
    match = _USUAL.fullmatch(outline)
    return match.lastindex - 1 if match and match.lastindex else -1


def _read_one(string: str) -> tuple[_Form, list[float]]:
    text = string.strip()
    if not text:
        return _Form.SPARSE, []
    if text in MISSING_WORDS:
        return _Form.ABSENT, []
    if text[0] == "[" and text[-1] == "]":
        return _Form.DENSE, [_number(token) for token in _tokens(text[1:-1])]
    if ":" not in text and "$" not in text:
        return _Form.DENSE, [_number(token) for token in _tokens(text)]

    numbers = []
    size = _SIZE.match(text)
    if size:
        text = text[size.end() :]
        numbers.append(float(size[1]))
    for token in _tokens(":".join(part.strip(" ") for part in text.split(":"))):
        pair = token.split(":")
        if len(pair) != 2:
            raise ContentError(f"is not a vector: {token[:40]!r} should be index:value")
        numbers.extend(map(_number, pair))
    return _Form.SIZED if size else _Form.SPARSE, numbers


def _tokens(text: str) -> list[str]:
    if "," in text:
        return text.removesuffix(",").split(",")
    return [token for token in text.split(" ") if token]


def _number(token: str) -> float:
    number = type_value(token)
    if isinstance(number, str) or not np.isfinite(number):
        raise ContentError(f"is not a vector: {token[:40]!r} should be a finite number")
    return number


def _split_pairs(forms: Ints, lists: list[list[float]]) -> tuple[Ints, Floats, Floats, Floats]:
    """Each entry's row, index and value, and each row's declared size (-1 for none)."""
    sizes = np.full(len(lists), -1.0)
    sized = np.flatnonzero(forms == _Form.SIZED).tolist()
    sizes[sized] = [lists[row].pop(0) for row in sized]
    numbers = chain_floats(lists)
    lengths = np.fromiter(map(len, lists), np.int64, len(lists))
    dense = forms == _Form.DENSE
    counts = np.where(dense, lengths, lengths // 2)
    rows = np.repeat(np.arange(len(lists)), counts)
    if not lengths[dense].any():
        return rows, numbers[::2], numbers[1::2], sizes
    places = np.arange(len(rows)) - (np.cumsum(counts) - counts)[rows]
    in_dense = dense[rows]
    at = (np.cumsum(lengths) - lengths)[rows] + np.where(in_dense, places, 2 * places + 1)
    return rows, np.where(in_dense, places, numbers[at - 1]), numbers[at], sizes


def _index_faults(rows: Ints, indexes: Floats, sizes: Floats) -> dict[int, str]:
    ends = np.where(sizes > 0, sizes, MAX_VECTOR_SIZE)
    stray = (indexes < 0) | (indexes >= ends[rows]) | (indexes != np.floor(indexes))
    reasons = {
        row: f"has the index {index:.12g}: it must be a whole number from 0 to {ends[row] - 1:.0f}"
        for row, index in zip(rows[stray].tolist(), indexes[stray].tolist(), strict=True)
    }
    for row in np.flatnonzero((sizes > MAX_VECTOR_SIZE) | (sizes < -1) | (sizes % 1 > 0)).tolist():
        reasons[row] = f"has the size {sizes[row]:.12g}: the most is {MAX_VECTOR_SIZE}"
    return reasons


def _sum_repeats(rows: Ints, keys: Ints, values: Floats) -> tuple[Ints, Ints, Floats]:
    """Add the values of a repeated index, as a dot product does. Hashed features collide so."""
    cells = rows * MAX_VECTOR_SIZE + keys
    if (cells[1:] > cells[:-1]).all():
        return rows, keys, values
    ordered = np.sort(cells)
    repeats = np.isin(rows, ordered[1:][ordered[1:] == ordered[:-1]] // MAX_VECTOR_SIZE)
    if not repeats.any():
        return rows, keys, values
    at = np.flatnonzero(repeats)
    _, first, groups = np.unique(cells[at], return_index=True, return_inverse=True)
    values, kept = values.copy(), ~repeats
    values[at[first]] = np.bincount(groups, values[at])
    kept[at[first]] = True
    return rows[kept], keys[kept], values[kept]
