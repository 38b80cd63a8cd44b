"""The one place where a value is typed, so that files, messages and requests agree."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from contextlib import suppress
from decimal import Decimal
from itertools import count
from operator import is_
from typing import Any, TypeVar

import numpy as np

from stream_linreg.maths.arrays import Floats, Ints
from stream_linreg.rows.columns import Text
from stream_linreg.rows.limits import LARGEST_VALUE

Scalar = str | float | int | bool | None
_Key = TypeVar("_Key", bound=Hashable)

MISSING_WORDS = frozenset(
    ("", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NAN", "null", "Null", "NULL")
)
_WORDS = {
    **dict.fromkeys(MISSING_WORDS, math.nan),
    **dict.fromkeys(("true", "True", "TRUE"), 1.0),
    **dict.fromkeys(("false", "False", "FALSE"), 0.0),
    **dict.fromkeys(("inf", "Inf", "INF", "infinity", "Infinity"), math.inf),
}
_NUMBER_STARTS = frozenset("0123456789+-.")


def type_value(value: Scalar) -> float | str:
    """A number, NaN for a missing value, or text without its padding."""
    if isinstance(value, str):
        text = value.strip()
        if text in _WORDS:
            return _WORDS[text]
        if text[0] in _NUMBER_STARTS and _has_plain_digits(text):
            try:
                number = float(text)
            except ValueError:
                return text
            return text if number > LARGEST_VALUE and _may_be_hex_id(text) else number
        return text
    if value is None:
        return math.nan
    try:
        return float(value)
    except OverflowError:
        return math.inf if value > 0 else -math.inf


def type_code(value: Scalar) -> float | str:
    """The level that a value of a categorical field names, or NaN if it is missing."""
    typed = type_value(value)
    if isinstance(typed, str) or math.isnan(typed):
        return typed
    if isinstance(value, int):
        return str(int(value))
    if isinstance(value, str) and value.strip() not in _WORDS:
        text = value.strip()
        # A postcode's leading zero is part of it, and an id such as 12e999 is no number.
        if math.isinf(typed) or (text[0] == "0" and text[1:2].isdigit()):
            return text
        # A float has rounded a code this large, so take its digits from the text.
        if abs(typed) >= 2**53:
            return str(int(Decimal(text)))
    return str(int(typed)) if typed.is_integer() else repr(typed)


def type_text(text: Text, *, keep_text: bool) -> tuple[Floats | None, Text | None]:
    """Split a field's raw text into its numbers and its real text; None where it has none.

    With `keep_text` numbers are codes, and become levels.
    """
    return type_levels(text.codes, text.levels, keep_text=keep_text)


def type_levels(
    codes: Ints, levels: Sequence[Scalar], *, keep_text: bool
) -> tuple[Floats | None, Text | None]:
    """`type_text` for distinct levels of any scalar type."""
    if not keep_text and (numbers := plain_numbers(levels)) is not None:
        return _spread(numbers, codes), None
    typed = list(map(type_code if keep_text else type_value, levels))
    if typed and all(map(is_, typed, levels)) and set(map(type, typed)) == {str}:
        return None, Text(codes, levels)  # type: ignore[arg-type]
    numbers = [math.nan if isinstance(value, str) else value for value in typed]
    words = [value if isinstance(value, str) else None for value in typed]
    return _spread(numbers, codes), relabel(codes, words)


def relabel(codes: Ints, labels: Sequence[str | None]) -> Text | None:
    """Text in which code i reads `labels[i]`. Equal labels merge, and None is no text."""
    # None goes first to take the code 0, and last for the rows whose code is already -1.
    new_codes, levels = factorize([None, *labels, None])
    if len(levels) == 1:
        return None
    return Text((new_codes[1:] - 1)[codes], levels[1:])  # type: ignore[arg-type]


def code_numbers(numbers: Floats) -> Text | None:
    """Numbers as the levels of a category."""
    distinct, codes = np.unique(numbers, return_inverse=True)
    return type_levels(codes, distinct.tolist(), keep_text=True)[1]


class Factorizer:
    """Codes values a few at a time, so that each is hashed while it is still in the cache."""

    def __init__(self) -> None:
        self._known: defaultdict[Any, int] = defaultdict(count().__next__)
        self._codes = [np.zeros(0, np.int64)]

    def extend(self, values: Iterable[Any]) -> None:
        self._codes.append(np.fromiter(map(self._known.__getitem__, values), np.int64))

    def finish(self) -> tuple[Ints, list[Any]]:
        """Each value's code, and the distinct values in order of first appearance."""
        return np.concatenate(self._codes), list(self._known)


def factorize(values: Iterable[_Key]) -> tuple[Ints, list[_Key]]:
    factorizer = Factorizer()
    factorizer.extend(values)
    return factorizer.finish()


def _may_be_hex_id(text: str) -> bool:
    """One short id in a hundred reads as a number, such as 12e34567. A written 1e200 is shorter."""
    return text.isalnum() and len(text) > len("1e200")


def _has_plain_digits(text: str) -> bool:
    """`float` also reads 1_000 and the digits of other scripts, which are codes in practice."""
    return text.isascii() and "_" not in text


def plain_numbers(levels: Sequence[Scalar]) -> list[float] | None:
    """The levels as numbers, at C speed, if all of them are numeric text."""
    with suppress(TypeError, ValueError):
        joined = "".join(levels)  # type: ignore[arg-type]
        # Which spellings of nan and inf count is for `type_value` to say.
        if _has_plain_digits(joined) and "n" not in joined and "N" not in joined:
            numbers = list(map(float, levels))  # type: ignore[arg-type]
            if ("e" not in joined and "E" not in joined) or max(numbers) <= LARGEST_VALUE:
                return numbers
    return None


def _spread(numbers: list[float], codes: Ints) -> Floats | None:
    by_code = np.array([*numbers, math.nan])
    return None if np.isnan(by_code).all() else by_code[codes]
