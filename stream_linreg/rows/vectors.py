"""Alink's vector strings: dense `1 7 9` and sparse `$3$0:1 2:9`."""

import numpy as np

from stream_linreg.maths.arrays import Floats, Ints
from stream_linreg.rows.columns import Columns, Entries, Text
from stream_linreg.rows.joining import join
from stream_linreg.rows.limits import MAX_VECTOR_SIZE
from stream_linreg.rows.vector_text import ABSENT, DENSE, SIZED, read_numbers

# The arrays that are made from this much text stay in the processor's cache.
_CHARACTERS_AT_A_TIME = 1 << 18


def parse_vectors(text: Text) -> tuple[Entries, dict[int, str]]:
    """A field's vectors, and the reason for each row whose string is bad. Those count as absent."""
    levels = [*(level.replace("\n", "\t") + "\n" for level in text.levels), "NA\n"]
    return parse_vector_lines("".join(map(levels.__getitem__, text.codes.tolist())))


def parse_vector_lines(lines: str) -> tuple[Entries, dict[int, str]]:
    """The same for strings that each end with their only newline."""
    parts: list[Columns] = []
    reasons: dict[int, str] = {}
    start = rows = 0
    while start < len(lines) or not parts:
        end = lines.find("\n", start + _CHARACTERS_AT_A_TIME) + 1 or len(lines)
        entries, faults = _parse(lines[start:end])
        parts.append(Columns((), np.empty((len(entries.absent), 0)), entries={"": entries}))
        reasons |= {rows + row: reason for row, reason in faults.items()}
        start, rows = end, rows + len(entries.absent)
    return join(parts).entries[""], reasons


def _parse(lines: str) -> tuple[Entries, dict[int, str]]:
    forms, counts, numbers, reasons = read_numbers(lines)
    rows, indexes, values, sizes = _split_pairs(forms, counts, numbers)
    reasons |= _index_faults(rows, indexes, sizes)
    if reasons:
        indexes = np.clip(indexes, 0, MAX_VECTOR_SIZE - 1)
    rows, keys, values = _sum_repeats(rows, indexes.astype(np.int64), values)
    reasons |= dict.fromkeys(rows[np.isinf(values)].tolist(), "has a value that is too large")
    if reasons:
        forms[list(reasons)] = ABSENT
        good = forms[rows] != ABSENT
        rows, keys, values = rows[good], keys[good], values[good]

    starts = np.searchsorted(rows, np.arange(len(forms) + 1))
    present = forms != ABSENT
    size = int(max(sizes[present].max(initial=0), keys.max(initial=-1) + 1))
    dense = bool(((forms == DENSE) & (starts[1:] > starts[:-1]))[present].all())
    return Entries(starts, keys, values, ~present, None, size, dense), reasons


def _split_pairs(forms: Ints, counts: Ints, numbers: Floats) -> tuple[Ints, Floats, Floats, Floats]:
    """Each entry's row, index and value, and each row's declared size (-1 for none)."""
    sizes = np.full(len(forms), -1.0)
    sized, dense = forms == SIZED, forms == DENSE
    if sized.any():
        at = (counts.cumsum() - counts)[sized]
        sizes[sized] = numbers[at]
        numbers, counts = np.delete(numbers, at), counts - sized
    entries = np.where(dense, counts, counts // 2)
    rows = np.arange(len(forms)).repeat(entries)
    if not dense.any():
        return rows, numbers[::2].copy(), numbers[1::2].copy(), sizes
    places = np.arange(len(rows)) - (entries.cumsum() - entries)[rows]
    if len(rows) == len(numbers):
        return rows, places.astype(np.float64), numbers, sizes
    in_dense = dense[rows]
    at = (counts.cumsum() - counts)[rows] + np.where(in_dense, places, 2 * places + 1)
    return rows, np.where(in_dense, places, numbers[at - 1]), numbers[at], sizes


def _index_faults(rows: Ints, indexes: Floats, sizes: Floats) -> dict[int, str]:
    ends = np.where(sizes > 0, sizes, MAX_VECTOR_SIZE)
    limits = ends[rows] if (sizes > 0).any() else MAX_VECTOR_SIZE
    stray = ((indexes < 0) | (indexes >= limits) | (indexes != np.floor(indexes))).nonzero()
    reasons = {
        row: f"has the index {index:.12g}: it must be a whole number from 0 to {ends[row] - 1:.0f}"
        for row, index in zip(rows[stray].tolist(), indexes[stray].tolist(), strict=True)
    }
    for row in ((sizes > MAX_VECTOR_SIZE) | (sizes < -1) | (sizes % 1 > 0)).nonzero()[0].tolist():
        reasons[row] = f"has the size {sizes[row]:.12g}: it must be whole, up to {MAX_VECTOR_SIZE}"
    return reasons


def _sum_repeats(rows: Ints, keys: Ints, values: Floats) -> tuple[Ints, Ints, Floats]:
    """Add the values of a repeated index, as a dot product does. Hashed features collide so."""
    cells = rows * MAX_VECTOR_SIZE + keys
    if (cells[1:] > cells[:-1]).all():
        return rows, keys, values
    ordered = np.sort(cells)
    repeats = np.isin(rows, ordered[1:][ordered[1:] == ordered[:-1]] // MAX_VECTOR_SIZE)
    if not repeats.any():
        return rows, keys, values
    at = np.flatnonzero(repeats)
    _, first, groups = np.unique(cells[at], return_index=True, return_inverse=True)
    values, kept = values.copy(), ~repeats
    values[at[first]] = np.bincount(groups, values[at])
    kept[at[first]] = True
    return rows[kept], keys[kept], values[kept]
