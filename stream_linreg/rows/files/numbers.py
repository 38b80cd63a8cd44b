"""Numbers as spreadsheets show them: 1.234,5 and $1,200 and (53) and 12%."""

import re
import unicodedata
from collections.abc import Iterable, Sequence

from stream_linreg.rows.files.settings import DecimalMark

_CURRENCY = r"(?:(?:US|R)?\$|[¢-¥฿₠-⃀])"
_DRESSED = re.compile(
    rf"(?P<bracket>\()?(?P<sign>[-+])? ?{_CURRENCY}? ?(?P<inner_sign>-)?"
    r"(?P<digits>[.,]?\d(?:[\d.,' ]*\d)?\.?)(?P<exponent>[eE][-+]?\d{1,4})?"
    rf" ?(?:(?P<percent>%)|{_CURRENCY})?(?P<last_sign>-)?(?(bracket)\))",
    re.ASCII,
)
_DIGITS: dict[DecimalMark, re.Pattern[str]] = {
    # The second grouping is India's: 12,34,567.
    "point": re.compile(r"(\d*|[1-9]\d{0,2}(?:[,' ]\d{3})+|[1-9]\d?(?:,\d\d)+,\d{3})(?:\.(\d*))?"),
    "comma": re.compile(r"(\d*|[1-9]\d{0,2}(?:[.' ]\d{3})+)(?:,(\d*))?"),
}
_TYPOGRAPHY = str.maketrans("−–’", "--'")
_WITH_UNIT = re.compile(r"([-+−]?[\d.,]*\d)(\s?(?:[^\W\d_]|°)[^\s\d]{0,7}\d?)")


def plain_number(text: str, mark: DecimalMark) -> str | None:
    """The number as a program would write it, or None if with this decimal mark it is none."""
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text).translate(_TYPOGRAPHY)
    dressed = _DRESSED.fullmatch(text.strip())
    digits = dressed and _DIGITS[mark].fullmatch(dressed["digits"])
    if not dressed or not digits:
        return None
    is_negative = dressed["bracket"] or "-" in dressed.group("sign", "inner_sign", "last_sign")
    # Moving the exponent rounds once, where dividing by 100 would round twice.
    exponent = int((dressed["exponent"] or "e0")[1:]) - (2 if dressed["percent"] else 0)
    return "".join(
        (
            "-" if is_negative else "",
            re.sub(r"\D", "", digits[1]) or "0",
            f".{digits[2]}" if digits[2] else "",
            f"e{exponent}" if exponent else "",
        )
    )


def looks_like_number(text: str) -> bool:
    return any(plain_number(text, mark) for mark in _DIGITS)


def shown_mark(values: Iterable[str]) -> DecimalMark | None:
    """The decimal mark that the values prove. With both it is the point, so commas get noticed."""
    shown: DecimalMark | None = None
    for value in values:
        if "." in value or "," in value:
            with_point, with_comma = plain_number(value, "point"), plain_number(value, "comma")
            if with_point and not with_comma:
                return "point"
            if with_comma and not with_point:
                shown = "comma"
    return shown


def shared_unit(values: Sequence[str]) -> str:
    """The unit typed after every one of the values, as in "12 kg"; empty if there is none."""
    unit = unit_of(values[0]) if values else ""
    if not unit or any(unit_of(value) != unit for value in values):
        return ""
    # A few values with no space, such as 2WD and 4WD, are names.
    is_spaced = values[0].removesuffix(unit)[-1].isspace()
    return unit if len(set(values)) > (1 if is_spaced else 10) else ""


def unit_of(value: str) -> str:
    match = _WITH_UNIT.fullmatch(value)
    return match[2].strip() if match else ""
