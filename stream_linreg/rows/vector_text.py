"""Vector strings become a form and a run of numbers each.

Strings in the usual spelling are cut at their marks, and Arrow reads all the numbers at once. Any
other string is read on its own, and so are a few short ones.
"""

import math
import re

import numpy as np

from stream_linreg.maths.arrays import Flags, Floats, Ints
from stream_linreg.rows.limits import LARGEST_VALUE, ContentError
from stream_linreg.rows.values import MISSING_WORDS, type_value

DENSE = 1
SPARSE = 2
"""Index, value, index, value."""
SIZED = 3
"""The size, then as SPARSE."""
ABSENT = 4
_UNUSUAL = 0

_PAIRS = rb":(?: :)*+|:(?:,:)*+"
_USUAL = re.compile(rb"( *+|,*+)|(%b)|(\$\$(?:%b))" % (_PAIRS, _PAIRS))
"""The outline of a usual string, which is what is left without its numbers. A group per form."""
_MARKS = bytes(range(256)).translate(None, b"0123456789+-.eE")
_IS_MARK = bytes(byte in _MARKS for byte in range(256))
_NUMBER = r"^[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?$"
_SIZE = re.compile(r"\$ *([-+.0-9eE]+) *\$")
_WORTH_BULK = 256
"""In characters. Less is read about as soon as the bulk steps are set up, without loading Arrow."""


def read_numbers(lines: str) -> tuple[Ints, Ints, Floats, dict[int, str]]:
    """Each line's form and count of numbers, all the numbers, and why the bad ones are bad."""
    if len(lines) < _WORTH_BULK:
        forms = np.full(lines.count("\n"), _UNUSUAL)
        counts, numbers = np.zeros_like(forms), np.zeros(0)
    else:
        forms, counts, numbers = _read_usual(lines.encode("ascii", "replace"))
    reasons: dict[int, str] = {}
    if not forms.all():
        rows, strings = np.flatnonzero(forms == _UNUSUAL), lines.split("\n")
        places, others = counts.cumsum()[rows], []
        for row in rows.tolist():
            try:
                forms[row], own = _read_one(strings[row])
            except ContentError as error:
                forms[row], own, reasons[row] = ABSENT, [], error.reason
            counts[row] = len(own)
            others += own
        numbers = np.insert(numbers, places.repeat(counts[rows]), others)
    return forms, counts, numbers, reasons


def _read_usual(text: bytes) -> tuple[Ints, Ints, Floats]:
    """An unusual string gets no numbers here."""
    # Each mark ends a token, which may be empty.
    ends = np.frombuffer(text.translate(_IS_MARK), np.bool_).nonzero()[0]
    outlines = np.frombuffer(text, np.uint8).take(ends).tobytes().split(b"\n")[:-1]
    form_of = {outline: _usual_form(outline) for outline in set(outlines)}
    forms = np.fromiter(map(form_of.__getitem__, outlines), np.int64, len(outlines))
    counts = np.fromiter(map(len, outlines), np.int64, len(outlines)) + 1
    firsts = counts.cumsum() - counts

    bounds = np.zeros(len(ends) + 1, np.int64)
    np.subtract(ends, np.arange(len(ends)), out=bounds[1:])
    # Nothing may stand before the $ that opens a size, and something must in every other place.
    wanted = bounds[1:] > bounds[:-1]
    odd = ~wanted
    odd[firsts] ^= forms == SIZED
    if not forms.all():
        wanted &= (forms != _UNUSUAL).repeat(counts)
    numbers = _as_numbers(text.translate(None, _MARKS), bounds, wanted)
    odd |= wanted & ~(np.abs(numbers) <= LARGEST_VALUE)
    if odd.any():
        forms[np.logical_or.reduceat(odd, firsts)] = _UNUSUAL
        wanted &= (forms != _UNUSUAL).repeat(counts)
    if wanted.all():
        return forms, counts, numbers
    return forms, (counts - (forms == SIZED)) * (forms != _UNUSUAL), numbers[wanted]


def _usual_form(outline: bytes) -> int:
    match = _USUAL.fullmatch(outline)
    return (match and match.lastindex) or _UNUSUAL


def _as_numbers(text: bytes, bounds: Ints, wanted: Flags) -> Floats:
    """The number between each two bounds, NaN if it is none. Any value where it is not wanted."""
    import pyarrow as pa
    import pyarrow.compute as pc

    buffers = np.packbits(wanted, bitorder="little"), bounds, text
    tokens = pa.Array.from_buffers(pa.large_string(), len(wanted), [*map(pa.py_buffer, buffers)])
    try:
        numbers = tokens.cast(pa.float64())
    except pa.ArrowInvalid:
        is_number = pc.match_substring_regex(tokens, _NUMBER)
        numbers = pc.if_else(is_number, tokens, "nan").cast(pa.float64())
    return np.frombuffer(numbers.buffers()[1], np.float64, len(wanted))


def _read_one(string: str) -> tuple[int, list[float]]:
    text = string.strip()
    if not text:
        return SPARSE, []
    if text in MISSING_WORDS:
        return ABSENT, []
    if text[0] == "[" and text[-1] == "]":
        return DENSE, [_number(token) for token in _tokens(text[1:-1])]
    if ":" not in text and "$" not in text:
        return DENSE, [_number(token) for token in _tokens(text)]

    numbers = []
    size = _SIZE.match(text)
    if size:
        text = text[size.end() :]
        numbers.append(_number(size[1]))
    for token in _tokens(":".join(part.strip(" ") for part in text.split(":"))):
        pair = token.split(":")
        if len(pair) != 2:
            raise ContentError(f"is not a vector: {token[:40]!r} should be index:value")
        numbers.extend(map(_number, pair))
    return SIZED if size else SPARSE, numbers


def _tokens(text: str) -> list[str]:
    if "," in text:
        return text.removesuffix(",").split(",")
    return [token for token in text.split(" ") if token]


def _number(token: str) -> float:
    number = type_value(token)
    if isinstance(number, str) or not math.isfinite(number):
        raise ContentError(f"is not a vector: {token[:40]!r} should be a finite number")
    return number
