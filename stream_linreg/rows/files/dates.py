"""Dates as people write them, rewritten as ISO 8601."""

import re

import polars as pl

from stream_linreg.rows.files.settings import DateOrder

_TIME = r"(?: \d{1,2}:\d\d(?::\d\d(?:\.\d+)?)?(?: [AaPp][Mm])?)?"
_TIME_FORMATS = (" %H:%M", " %H:%M:%S%.f", " %I:%M %p", " %I:%M:%S%.f %p")
# In a format, {} is the day and the month, in either order. Slashes stand for dashes too.
_FORMATS = {
    r"\d{1,2}[/-]\d{1,2}[/-]\d{4}": "{}/%Y",
    r"\d{1,2}/\d{1,2}/\d\d": "{}/%y",
    r"\d{1,2}\.\d{1,2}\.\d{4}": "%d.%m.%Y",
    r"\d\d\.\d\d\.\d\d": "%d.%m.%y",
    r"\d{4}/\d{1,2}/\d{1,2}": "%Y/%m/%d",
    r"\d{4}\.\d{1,2}\.\d{1,2}": "%Y.%m.%d",
    r"\d{1,2} [A-Za-z]{3,9} \d{4}": "%d %B %Y",
    r"\d{1,2}-[A-Za-z]{3}-\d{4}": "%d/%B/%Y",
    r"\d{1,2}-[A-Za-z]{3}-\d\d": "%d/%B/%y",
    r"[A-Za-z]{3,9} \d{1,2}, \d{4}": "%B %d, %Y",
}
LOCAL_DATE = re.compile(f"^(?:{'|'.join(_FORMATS)}){_TIME}$")


def iso_dates(values: pl.Series, order: DateOrder) -> pl.Series:
    """Null where a value is no date in this order."""
    text = values.str.replace_all("-", "/", literal=True)
    found = [pl.Series([None] * len(values), dtype=pl.String)]
    for shape, template in _FORMATS.items():
        has_shape = values.str.contains(f"^{shape}{_TIME}$")
        if not has_shape.any():
            continue
        date_format = template.format("%d/%m" if order == "day-first" else "%m/%d")
        dates = text.set(~has_shape.fill_null(False), None)
        found.append(dates.str.to_date(date_format, strict=False).dt.to_string("%Y-%m-%d"))
        if dates.str.contains(":", literal=True).any():
            for time_format in _TIME_FORMATS:
                times = dates.str.to_datetime(date_format + time_format, strict=False)
                found.append(times.dt.to_string("%Y-%m-%d %H:%M:%S%.f"))
    return pl.select(pl.coalesce(found)).to_series().alias(values.name)
