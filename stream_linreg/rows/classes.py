"""Labels that are classes. A class is known by its typed value, so 1, 1.0, "1" and true are one."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from stream_linreg.errors import StreamLinregError
from stream_linreg.maths.arrays import Floats
from stream_linreg.rows.columns import Columns
from stream_linreg.rows.values import type_value

Class = bool | int | float | str

MAX_CLASSES = 1000


def class_values(names: Sequence[str]) -> list[Class]:
    """The classes that `--classes` names, as a snapshot lists them. With no names, 0 and 1."""
    typed = [type_value(name) for name in names or ("0", "1")]
    if len(set(typed)) < len(typed) or not all(map(_is_class, typed)):
        raise StreamLinregError(f"--classes must be distinct values, not {','.join(names)}")
    return [
        bool(value) if name.strip().lower() in ("true", "false") else _plain(value)
        for name, value in zip(names or ("0", "1"), typed, strict=True)
    ]


def class_indexes(columns: Columns, label: str, names: Sequence[str]) -> Floats:
    """Each row's place among the named classes, or NaN. With no names, -1 counts as 0."""
    classes, numbers = class_values(names), columns.number(label)
    indexes = np.full(len(columns), np.nan) if names else np.where(numbers == -1, 0.0, np.nan)
    for index, value in enumerate(classes):
        if not isinstance(value, str):
            indexes = np.where(numbers == value, float(index), indexes)
    if text := columns.texts.get(label):
        places = {value: float(index) for index, value in enumerate(classes)}
        by_code = np.array([*(places.get(level, np.nan) for level in text.levels), np.nan])
        indexes = np.where(text.codes >= 0, by_code[text.codes], indexes)
    return indexes


def classes_in(columns: Columns, label: str) -> set[float | str]:
    """The label's distinct values; past `MAX_CLASSES`, only some."""
    numbers = np.unique(columns.number(label))
    found: set[float | str] = set(numbers[np.isfinite(numbers)][: MAX_CLASSES + 1].tolist())
    if text := columns.texts.get(label):
        codes = np.unique(text.codes[text.codes >= 0])[: MAX_CLASSES + 1]
        found.update(text.levels[code] for code in codes.tolist())
    return found


def class_names(found: Iterable[float | str]) -> tuple[str, ...]:
    """Values as `--classes` would name them: numbers ascending, then text."""
    ordered = sorted(found, key=lambda value: (isinstance(value, str), value))
    return tuple(str(_plain(value)) for value in ordered)


def _is_class(value: float | str) -> bool:
    return isinstance(value, str) or math.isfinite(value)


def _plain(value: float | str) -> Class:
    is_whole = isinstance(value, float) and value.is_integer() and abs(value) < 2**53
    return int(value) if is_whole else value
