"""Batches of columns become one, matched by field name."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from stream_linreg.rows.columns import Columns, Entries, Text
from stream_linreg.rows.values import relabel


def join(parts: Sequence[Columns], without: Collection[str] = ()) -> Columns:
    """The rows of all parts, end to end."""
    if len(parts) == 1 and not without:
        return parts[0]

    def names_in(groups: list[Collection[str]]) -> list[str]:
        return list(dict.fromkeys(n for names in groups for n in names if n not in without))

    places = {name: at for at, name in enumerate(names_in([part.number_names for part in parts]))}
    numbers = np.full((sum(map(len, parts)), len(places)), np.nan)
    retracted = np.zeros(len(numbers), np.bool_)
    start = 0
    for part in parts:
        rows = slice(start, start + len(part))
        start = rows.stop
        kept = [at for at, name in enumerate(part.number_names) if name in places]
        targets = [places[part.number_names[at]] for at in kept]
        if targets == list(range(len(part.number_names))):
            numbers[rows, : len(targets)] = part.numbers
        else:
            numbers[rows, targets] = part.numbers[:, kept]
        if part.retracted is not None:
            retracted[rows] = part.retracted
    return Columns(
        tuple(places),
        numbers,
        {name: _join_text(parts, name) for name in names_in([part.texts for part in parts])},
        {name: _join_entries(parts, name) for name in names_in([part.entries for part in parts])},
        retracted if retracted.any() else None,
    )


def count_values(parts: Sequence[Columns]) -> Counter[str]:
    """How many rows have a value, for each field."""
    filled: Counter[str] = Counter()
    for part in parts:
        counts = len(part) - np.isnan(part.numbers).sum(axis=0)
        filled.update(dict(zip(part.number_names, counts.tolist(), strict=True)))
        filled.update({name: int((text.codes >= 0).sum()) for name, text in part.texts.items()})
    return filled


def without_empty_fields(columns: Columns) -> Columns:
    """Drop the fields in which no row has a value, so that null and absent are the same."""
    if len(columns) == 0:
        return Columns((), np.empty((0, 0)))
    suspects = np.flatnonzero(np.isnan(columns.numbers[0]))
    if len(suspects):
        kept = np.ones(len(columns.number_names), np.bool_)
        kept[suspects] = ~np.isnan(columns.numbers[:, suspects]).all(axis=0)
        if not kept.all():
            names = tuple(columns.number_names[at] for at in np.flatnonzero(kept))
            columns = replace(columns, number_names=names, numbers=columns.numbers[:, kept])
    if not columns.texts and not columns.entries:
        return columns
    return replace(
        columns,
        texts={name: text for name, text in columns.texts.items() if text.codes.max() >= 0},
        entries={name: one for name, one in columns.entries.items() if not one.absent.all()},
    )


def _join_text(parts: Sequence[Columns], name: str) -> Text:
    codes = []
    levels: list[str] = []
    for part in parts:
        text = part.texts.get(name) or Text(np.full(len(part), -1), [])
        codes.append(np.where(text.codes < 0, -1, text.codes + len(levels)))
        levels.extend(text.levels)
    joined = np.concatenate(codes)
    return relabel(joined, levels) or Text(joined, [])


def _join_entries(parts: Sequence[Columns], name: str) -> Entries:
    pieces = [part.entries.get(name) or _no_vectors(len(part)) for part in parts]
    # A number crossed with a category has named entries, which each part numbers its own way.
    places: dict[str, int] = {}
    keys = []
    for one in pieces:
        own = [places.setdefault(key, len(places)) for key in one.names or ()]
        keys.append(one.keys if one.names is None else np.array(own, np.int64)[one.keys])
    return Entries(
        np.cumsum(np.concatenate([[0], *(np.diff(one.starts) for one in pieces)])),
        np.concatenate(keys),
        np.concatenate([one.values for one in pieces]),
        np.concatenate([one.absent for one in pieces]),
        names=None if all(one.names is None for one in pieces) else list(places),
        size=max(one.size for one in pieces),
        dense=all(one.dense for one in pieces),
    )


def _no_vectors(rows: int) -> Entries:
    starts = np.zeros(rows + 1, np.int64)
    return Entries(starts, starts[:0], np.zeros(0), np.ones(rows, np.bool_), dense=True)
