"""The options that settle what a file leaves ambiguous."""

import codecs
from dataclasses import dataclass
from typing import Literal

from stream_linreg.errors import StreamLinregError

DecimalMark = Literal["point", "comma"]
DateOrder = Literal["day-first", "month-first"]


@dataclass(frozen=True, kw_only=True)
class FileSettings:
    """How to read a text file.

    Parameters
    ----------
    delimiter
        The character between fields, or "tab". Detected by default.
    decimal
        The decimal mark, where the numbers do not show it (1,234).
    dates
        The order of day and month, where the dates do not show it (01/02/2024).
    encoding
        The text encoding, such as cp1252 or utf-16.
    header_line
        The line that holds the column names. Detected by default.
    columns
        Names for a file without a header, as a,b. With --header-line, they replace that line's.
    """

    delimiter: str | None = None
    decimal: DecimalMark | None = None
    dates: DateOrder | None = None
    encoding: str = "utf-8"
    header_line: int | None = None
    columns: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.delimiter in ("tab", r"\t"):
            object.__setattr__(self, "delimiter", "\t")
        mark = self.delimiter
        if mark is not None and (len(mark) != 1 or not mark.isascii() or mark in '"\r\n'):
            raise StreamLinregError(f"--delimiter takes one character or 'tab', not {mark!r}")
        if self.header_line is not None and self.header_line < 1:
            raise StreamLinregError(
                f"--header-line counts from 1, so it cannot be {self.header_line}"
            )
        try:
            "".encode(codecs.lookup(self.encoding).name)
        except LookupError:
            raise StreamLinregError(
                f"{self.encoding!r} is not a text encoding: try utf-8, cp1252 or utf-16"
            ) from None
