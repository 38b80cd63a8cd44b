"""Rewrites a file's local spellings of numbers and dates as a message would hold them.

Left alone, `1,5` or `$1,200` would become levels of a category. The file's first rows show which
columns hold numbers or dates; text in the other columns is never touched.
"""

import re
from collections.abc import Callable, Mapping, Sequence

import polars as pl

from stream_linreg.errors import RowError
from stream_linreg.rows.files.dates import LOCAL_DATE, iso_dates
from stream_linreg.rows.files.numbers import (
    looks_like_number,
    plain_number,
    shared_unit,
    shown_mark,
    unit_of,
)
from stream_linreg.rows.files.settings import DateOrder, FileSettings
from stream_linreg.rows.values import MISSING_WORDS

_SPREADSHEET_ERRORS = {"#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!"}
_ABSENT = MISSING_WORDS | _SPREADSHEET_ERRORS
_PLAIN = re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?", re.ASCII)
_MAYBE_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}\.\d{3}")
_OR_TEXT = ", or name the field in --categorical"


class Spelling:
    def __init__(
        self, sample: Mapping[str, Sequence[str]], delimiter: str, settings: FileSettings
    ) -> None:
        present = {
            name: [value for value in map(str.strip, values) if value not in _ABSENT]
            for name, values in sample.items()
        }
        bare = {name for name, values in present.items() if all(map(_PLAIN.fullmatch, values))}
        self._dates = {
            name for name in present.keys() - bare if _mostly(LOCAL_DATE.match, present[name])
        }
        self._units = {name: shared_unit(values) for name, values in present.items()}
        self._numbers = {
            name
            for name, values in present.items()
            if name in bare or self._units[name] or _mostly(_is_number, values)
        }
        numbers = [
            value.removesuffix(self._units[name])
            for name in self._numbers
            for value in present[name]
        ]
        self._mark = settings.decimal or shown_mark(numbers)
        # Semicolons separate fields mostly where the comma is the decimal mark.
        self._trusts_points = self._mark == "point" or (
            self._mark is None
            and not (delimiter == ";" and any(map(_MAYBE_THOUSANDS.fullmatch, numbers)))
        )
        self._orders: dict[str, DateOrder] = {}
        if settings.dates:
            self._orders = dict.fromkeys(self._dates, settings.dates)

        self.plain = bare if self._trusts_points else set()
        """Columns whose sampled numbers need no rewriting."""
        self.missing_marks = sorted(
            {
                value
                for name in self.plain
                for value in set(sample[name])
                if value and value in MISSING_WORDS
            }
        )

    def has_numbers(self, name: str) -> bool:
        return name in self._numbers

    def respell(self, name: str, cells: pl.Series) -> pl.Series:
        """A column's text with its numbers or dates in standard form."""
        if name in self._dates:
            return self._respell_dates(name, cells.str.strip_chars())
        if name in self._numbers:
            return self._respell_numbers(name, cells.str.strip_chars())
        return cells

    def _respell_numbers(self, name: str, cells: pl.Series) -> pl.Series:
        if self._trusts_points:
            is_plain, plain = cells.cast(pl.Float64, strict=False).is_not_null(), cells
        elif self._mark == "comma":
            is_plain = cells.str.contains(r"^-?[0-9]+(,[0-9]+)?$")
            plain = cells.str.replace(",", ".", literal=True)
        else:
            is_plain, plain = cells.str.contains(r"^-?[0-9]+$"), cells
        odd = cells.filter(~is_plain).drop_nulls().unique(maintain_order=True).to_list()
        if not odd:
            return plain
        respelled = {}
        for value in odd:
            try:
                respelled[value] = self._respell_number(value, self._units[name])
            except ValueError as error:
                raise RowError(int((cells == value).arg_true()[0]), name, str(error)) from None
        return plain.zip_with(is_plain.fill_null(True), cells.replace(respelled))

    def _respell_number(self, value: str, unit: str) -> str:
        if value in _SPREADSHEET_ERRORS:
            return ""
        if unit and unit_of(value) not in ("", unit) and not _is_number(value):
            raise ValueError(
                f"is {value!r}, while the first rows are in {unit}: use one unit{_OR_TEXT}"
            )
        bare = value.removesuffix(unit)
        if self._mark is not None and (number := plain_number(bare, self._mark)):
            return number
        with_point, with_comma = plain_number(bare, "point"), plain_number(bare, "comma")
        if with_point == with_comma:
            return with_point or value
        if with_point and not with_comma and self._mark is None:
            return with_point
        if with_point and with_comma:
            raise ValueError(
                f"is {value!r}, which is {with_point} with --decimal point "
                f"and {with_comma} with --decimal comma: pass one{_OR_TEXT}"
            )
        mark = "point" if with_point else "comma"
        raise ValueError(
            f"is {value!r}, but the file is not read with a decimal {mark}: "
            f"mend it, or pass --decimal {mark}{_OR_TEXT}"
        )

    def _respell_dates(self, name: str, cells: pl.Series) -> pl.Series:
        is_date = cells.str.contains(LOCAL_DATE.pattern).fill_null(False)
        if name not in self._orders:
            self._orders[name] = _shown_order(name, cells)
        dates = iso_dates(cells, self._orders[name])
        for row in (is_date & dates.is_null()).arg_true().head(1):
            raise RowError(
                row,
                name,
                f"is {cells[row]!r}, which is no {self._orders[name]} date: mend it or set --dates",
            )
        return dates.zip_with(is_date, cells)


def _shown_order(name: str, cells: pl.Series) -> DateOrder:
    day_first, month_first = iso_dates(cells, "day-first"), iso_dates(cells, "month-first")
    if day_first.null_count() > month_first.null_count():
        return "month-first"
    if day_first.null_count() == month_first.null_count():
        for row in (day_first != month_first).arg_true().head(1):
            raise RowError(
                row,
                name,
                f"is {cells[row]!r}, which is {day_first[row]} with --dates day-first "
                f"and {month_first[row]} with --dates month-first: pass one",
            )
    return "day-first"


def is_units_row(sample: Sequence[Sequence[str]]) -> bool:
    """Whether the first row has no number at all, and text over a column of numbers."""
    if len(sample) < 3 or any(map(_is_number, sample[0])):
        return False
    over_numbers = [
        first.strip() for first, *below in zip(*sample, strict=True) if _mostly(_is_number, below)
    ]
    # With a single column of numbers, a word there may as well be one odd value.
    return len(over_numbers) > 1 and not all(c in _ABSENT or c in "?-." for c in over_numbers)


def _is_number(value: str) -> bool:
    return _PLAIN.fullmatch(value) is not None or looks_like_number(value)


def _mostly(test: Callable[[str], object], values: Sequence[str]) -> bool:
    return 2 * sum(1 for value in values if test(value)) > len(values)
