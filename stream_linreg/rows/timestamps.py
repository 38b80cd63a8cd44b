"""ISO timestamps become the categories hour, weekday and month, in the time as written."""

import re
from datetime import datetime

import numpy as np

from stream_linreg.rows.columns import Text

PARTS = ("hour", "weekday", "month")

_HOURS = tuple(map(str, range(24)))
_WEEKDAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")
_MONTHS = tuple(map(str, range(1, 13)))
_DATE_LENGTH = len("2014-05-02")
# `fromisoformat` takes any character between date and time, so it would read ids as times.
_looks_iso = re.compile(r"\d{4}-\d\d-\d\d(?:$|[T ]\d)|\d{8}T\d").match


def split_timestamps(name: str, text: Text) -> dict[str, Text] | None:
    """The fields that replace this one, or None if it has no timestamp.

    Values that are not timestamps stay under its own name.
    """
    if not any(map(_looks_iso, text.levels)):
        return None
    # The last entry of each table is for the rows whose code is -1.
    times = [*map(_parse, text.levels), None]
    has_hour = np.array([*map(len, text.levels), 0]) > _DATE_LENGTH
    hours = np.where(has_hour, [time.hour if time else -1 for time in times], -1)
    weekdays = np.array([time.weekday() if time else -1 for time in times])[text.codes]
    months = np.array([time.month - 1 if time else -1 for time in times])
    fields = {
        name: Text(np.where(weekdays < 0, text.codes, -1), text.levels),
        f"{name}.hour": Text(hours[text.codes], _HOURS),
        f"{name}.weekday": Text(weekdays, _WEEKDAYS),
        f"{name}.month": Text(months[text.codes], _MONTHS),
    }
    return {key: part for key, part in fields.items() if part.codes.max(initial=-1) >= 0}


def _parse(text: str) -> datetime | None:
    try:
        return datetime.fromisoformat(text.removesuffix(" UTC")) if _looks_iso(text) else None
    except ValueError:
        return None
