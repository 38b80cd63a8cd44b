"""Input columns as expressions: typed as `rows.values` does, with the parts of timestamps."""

import math
from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

from stream_linreg.model.exports.expression import Expression, apply, where
from stream_linreg.model.snapshot import Snapshot
from stream_linreg.rows.timestamps import PARTS
from stream_linreg.rows.values import MISSING_WORDS, type_code, type_value

# Longer ones may not fit a double, which ONNX Runtime answers with an error.
_NUMBER = r"[-+]?(\d{1,99}\.?\d{0,99}|\.\d{1,99})([eE][-+]?0*\d{1,2})?"
_BOOLEANS = {word: type_value(word) for word in ("true", "True", "TRUE", "false", "False", "FALSE")}
_LEAP_YEAR = r"(\d\d(0[48]|[2468][048]|[13579][26])|([02468][048]|[13579][26])00)"
_DAY = r"((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)"
_TIME = r"([01]\d|2[0-3])(:?[0-5]\d(:?[0-5]\d([.,]\d+)?)?)?( ?(Z|[-+]\d\d(:?\d\d)?))?( UTC)?"
_TIMESTAMP = (
    rf"(\d{{4}}-{_DAY}|{_LEAP_YEAR}-02-29)([T ]{_TIME})?"
    rf"|(\d{{4}}{_DAY.replace(')-', ')')}|{_LEAP_YEAR}0229)T{_TIME}"
)
_WEEKDAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")
_UNSEEN_CODE = "\N{REPLACEMENT CHARACTER}"


class Value(NamedTuple):
    number: Expression
    text: Expression | None
    """Without what is a number. None for a column of numbers."""


class Inputs:
    """Each field is one column: of numbers if training saw no text in it, else of text."""

    def __init__(self, snapshot: Snapshot, maybe_text: Iterable[str]) -> None:
        """`maybe_text` names fields to take as text if the snapshot does not describe them."""
        self._categorical = frozenset(snapshot.inputs.categorical)
        self._kinds = {
            name: ("mixed" if summary.mean is not None else "category")
            if summary.levels
            else "number"
            for name, summary in snapshot.summary.items()
        } | {field.name: field.kind for field in snapshot.fields}
        self._kinds = dict.fromkeys(maybe_text, "category") | self._kinds
        self._kinds |= dict.fromkeys(self._categorical, "category")
        self._names = list(snapshot.coefficients)
        self._names += [name for model in snapshot.class_models for name in model.coefficients]
        self.value = cache(self._value)
        self._column = cache(self._read_text)
        self._is_timestamp = cache(lambda name: self._column(name).matches(_TIMESTAMP))

    def has_only_levels(self, name: str) -> bool:
        """Whether the field's numbers, if any, are in its text too."""
        return name in self._categorical or self._is_part(name)

    def level(self, name: str) -> Expression:
        """The field as a category, in which a number is a code."""
        number, text = self.value(name)
        if text is not None and self.has_only_levels(name):
            return text
        return where(apply("isnan", number), "" if text is None else text, self._code(name, number))

    def _is_part(self, name: str) -> bool:
        timestamp, _, part = name.rpartition(".")
        is_own = name in self._categorical or self._kinds.get(name) in ("number", "mixed")
        return bool(timestamp) and part in PARTS and not is_own

    def _value(self, name: str) -> Value:
        if self._is_part(name):
            return self._part(*name.rsplit(".", 1))
        has_parts = any(
            self._is_part(f"{name}.{part}") and f"{name}.{part}" in self._kinds for part in PARTS
        )
        if self._kinds.get(name, "number") == "number" and not has_parts:
            return Value(Expression("number", (), name), None)
        text = self._column(name)
        is_number = text.matches(_NUMBER)
        parsed = apply("parse", where(is_number, text, "0"))
        number = where(is_number, parsed, text.lookup(_BOOLEANS, math.nan))
        if name in self._categorical:
            is_code = (apply("absolute", number) < 2.0**53) & ~text.matches(r"0\d.*")
            return Value(number, where(is_code, self._code(name, number), text))
        is_word = apply("isnan", number)
        if has_parts:
            is_word &= ~self._is_timestamp(name)
        return Value(number, where(is_word, text, ""))

    def _read_text(self, name: str) -> Expression:
        text = Expression("text", (), name)
        return where(text.matches("|".join(sorted(MISSING_WORDS))), "", text)

    def _code(self, name: str, number: Expression) -> Expression:
        """The level that a number names. Only those in a coefficient's name need telling apart."""
        pieces = {
            piece.rstrip("]")
            for coefficient in self._names
            if name in coefficient
            for piece in coefficient.replace("=", ":").replace("[", ":").split(":")
        }
        numbers = sorted(
            {n for n in map(type_value, pieces) if isinstance(n, float) and math.isfinite(n)}
        )
        return number.lookup({code: type_code(code) for code in numbers}, _UNSEEN_CODE)

    def _part(self, name: str, part: str) -> Value:
        text, is_known = self._column(name), self._is_timestamp(name)

        def digits(before: str, count: int) -> Expression:
            return Expression("digits", (text,), (before, count))

        if part == "hour":
            number, levels = digits(r"\d{4}-?\d\d-?\d\d[T ]", 2), {n: str(n) for n in range(24)}
            is_known &= text.matches(".{11,}")
        elif part == "month":
            number, levels = digits(r"\d{4}-?", 2), {n: str(n) for n in range(1, 13)}
        else:
            number = _weekday(digits("", 4), digits(r"\d{4}-?", 2), digits(r"\d{4}-?\d\d-?", 2))
            levels = dict(enumerate(_WEEKDAYS))
        level = where(is_known, number.lookup({float(n): v for n, v in levels.items()}, ""), "")
        return Value(where(is_known, math.nan if part == "weekday" else number, math.nan), level)


def _weekday(year: Expression, month: Expression, day: Expression) -> Expression:
    """Zeller's congruence, with Monday as 0. Its years start in March."""
    is_early = month < 3
    year, month = where(is_early, year - 1, year), where(is_early, month + 12, month)

    def floor(number: Expression) -> Expression:
        return apply("floor", number)

    leap_days = floor(year / 4) - floor(year / 100) + floor(year / 400)
    days = day + floor((month + 1) * 13 / 5) + year + leap_days + 5
    return days - floor(days / 7) * 7
