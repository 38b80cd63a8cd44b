"""Vector strings become a form and a run of numbers each.

Strings in the usual spelling are rewritten as one JSON array for msgspec to read. Any other is
first respelled on its own.
"""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import repeat

import msgspec
import numpy as np

from stream_linreg.maths.arrays import Floats, Ints
from stream_linreg.rows.bulk import JSON_ERRORS, VALUES_AT_A_TIME, as_floats
from stream_linreg.rows.limits import ContentError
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
_NUMBER_BYTES = b"0123456789+-.eE"
_TO_COMMAS = bytes.maketrans(b" :$\n", b",,,,")
_SIZE = re.compile(r"\$ *(-1|[0-9]{1,18}) *\$")
_BYTES_PER_NUMBER = 6
_decode_numbers = msgspec.json.Decoder(list[float]).decode


def read_numbers(strings: Sequence[str]) -> tuple[Ints, Ints, Floats, dict[int, str]]:
    """Each string's form and count of numbers, all the numbers, and why the bad ones are bad."""
    forms: list[int] = []
    counts: list[int] = []
    runs = []
    reasons: dict[int, str] = {}
    step = VALUES_AT_A_TIME * _BYTES_PER_NUMBER * len(strings) // (sum(map(len, strings)) + 1) + 1
    for start in range(0, len(strings), step):
        chunk = _Chunk(strings[start : start + step])
        runs.append(as_floats(chunk.numbers()))
        forms += chunk.forms
        counts += chunk.counts
        reasons |= {start + index: reason for index, reason in chunk.reasons.items()}
    numbers = np.concatenate([np.empty(0), *runs])
    return np.array(forms, np.int64), np.array(counts, np.int64), numbers, reasons


class _Chunk:
    def __init__(self, strings: Sequence[str]) -> None:
        self.reasons: dict[int, str] = {}
        self._strings = strings
        outlines = _outlines(strings)
        if len(outlines) > len(strings):
            outlines = _outlines([string.replace("\n", "\t") for string in strings])
        form_of = {outline: _usual_form(outline) for outline in set(outlines)}
        self.forms = list(map(form_of.__getitem__, outlines))
        self.counts = [
            len(outline) + (form != SIZED)
            for outline, form in zip(outlines, self.forms, strict=True)
        ]
        self._bodies = list(map(str.removeprefix, strings, repeat("$")))
        for index, form in enumerate(self.forms):
            if form == _UNUSUAL or not strings[index]:
                self._respell(index)

    def numbers(self) -> list[float]:
        numbers = _decode(self._bodies, sum(self.counts))
        if numbers is None:
            # A usual outline can still hide numbers that JSON lacks, such as .5, or none at all.
            for index, body in enumerate(self._bodies):
                if _decode([body], self.counts[index]) is None:
                    self._respell(index)
            numbers = _decode(self._bodies, sum(self.counts))
        assert numbers is not None
        return numbers

    def _respell(self, index: int) -> None:
        try:
            self.forms[index], numbers = _read_one(self._strings[index])
        except ContentError as error:
            self.forms[index], numbers, self.reasons[index] = ABSENT, [], error.reason
        self.counts[index] = len(numbers)
        self._bodies[index] = ",".join(map(repr, numbers))


def _outlines(strings: Sequence[str]) -> list[bytes]:
    data = "\n".join(strings).encode("ascii", "replace")
    return data.translate(None, _NUMBER_BYTES).split(b"\n")


def _usual_form(outline: bytes) -> int:
    match = _USUAL.fullmatch(outline)
    return (match and match.lastindex) or _UNUSUAL


def _decode(bodies: list[str], count: int) -> list[float] | None:
    data = "\n".join(filter(None, bodies)).encode().translate(_TO_COMMAS)
    with suppress(*JSON_ERRORS):
        numbers = _decode_numbers(b"[%b]" % data)
        if len(numbers) == count:
            return numbers
    return None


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
        numbers.append(float(size[1]))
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
