"""Telling rows from labels, and keeping each as JSON until its other half comes."""

from collections.abc import Collection
from typing import Any, NamedTuple

import msgspec
import numpy as np

from stream_linreg.maths.arrays import Flags, Floats, Ints
from stream_linreg.model.snapshot import Snapshot
from stream_linreg.options import ModelOptions
from stream_linreg.rows.columns import Columns, Entries
from stream_linreg.rows.examples import Selector, reject_huge
from stream_linreg.rows.joining import without_empty_fields
from stream_linreg.service.decoding import SERVED

_MOST_ROW_FIELDS = 1000

_encode = msgspec.json.Encoder().encode


class Halves(NamedTuple):
    """One item for each decoded row. It may hold both halves, and a rejected one holds neither."""

    ids: list[str | None]
    rows: list[bytes | None]
    labels: list[bytes | None]
    rejected: dict[int, str]


class Splitter:
    def __init__(self, options: ModelOptions, id_field: str, row_fields: dict[str, bool]) -> None:
        """`row_fields` is kept up to date: rows' fields, and whether each has ever waited."""
        self._row_fields = row_fields
        self._id = id_field
        self._label = options.label
        # What is only known with the label may come with it.
        self._of_label = {id_field, options.label, options.weight, options.censor}
        self._labels = Selector(
            ModelOptions(label=options.label, loss=options.loss, classes=options.classes)
        )

    def split(self, columns: Columns, only_labels: Flags) -> Halves:
        """`only_labels` marks the rows that came where labels are sent."""
        names = columns.field_names()
        served = [name for name in names if name.startswith(f"{SERVED}.")]
        of_row = [name for name in names if name not in (self._id, self._label)]
        features = _only(columns, [name for name in of_row if name not in self._of_label])
        has_row = _has_any(features, names) & ~only_labels
        # A label that was sent to /predict is not yet the truth.
        has_label = only_labels | (_has_any(columns, [self._label]) & ~_has_any(columns, served))
        has_id = _has_any(columns, [self._id])
        has_row &= ~self._labels_with_notes(features, has_row, has_label, has_id)
        rejected = self._faults(columns, has_row, has_label, ~has_id)
        has_row[list(rejected)] = has_label[list(rejected)] = False
        return Halves(
            ids_of(columns, self._id),
            _as_json(_only(columns, of_row), has_row),
            _as_json(_only(columns, [name for name in names if name in self._of_label]), has_label),
            rejected,
        )

    def _labels_with_notes(
        self, features: Columns, has_row: Flags, has_label: Flags, has_id: Flags
    ) -> Flags:
        """A label with only fields that no row has, such as who gave it, is no whole row."""
        known, notes = self._row_fields, np.zeros(len(features), np.bool_)

        def names_in(rows: Flags) -> list[str]:
            return without_empty_fields(features.take(np.flatnonzero(rows))).field_names()

        if len(known) < _MOST_ROW_FIELDS:
            known |= dict.fromkeys(names_in(has_row & has_id & ~has_label), True)
        if len(known) < _MOST_ROW_FIELDS:
            if any(known.values()):
                notes = has_label & has_id & ~_has_any(features, known)
            for name in names_in(has_row & has_label & ~notes):
                known.setdefault(name, False)
        return notes

    def _faults(
        self, columns: Columns, has_row: Flags, has_label: Flags, no_id: Flags
    ) -> dict[int, str]:
        """A bad half is refused as it comes, so that a corrected one is not taken for a repeat."""
        labelled = np.flatnonzero(has_label)
        refused = self._labels.select(_only(columns, [self._label]).take(labelled)).rejected
        rejected = {int(labelled[place]): reason for place, reason in refused.items()}
        reject_huge(columns, rejected)
        faults = {
            f"it has neither features nor the label {self._label!r}": ~has_row & ~has_label,
            f"it has neither the label {self._label!r} nor the id {self._id!r}": no_id & ~has_label,
            f"the label has no id {self._id!r} to find its row by": no_id & ~has_row,
        }
        if (retracted := columns.retracted) is not None:
            reason = "with --id a labelled row cannot be changed or deleted, so it stays learned"
            faults = {reason: retracted} | faults
        for reason, rows in faults.items():
            for row in np.flatnonzero(rows).tolist():
                rejected.setdefault(row, reason)
        return rejected


def ids_of(columns: Columns, id_field: str) -> list[str | None]:
    """Decoded as a category, so 7, 7.0 and "7" are one id, and a long number keeps its digits."""
    if (text := columns.texts.get(id_field)) is None:
        return [None] * len(columns)
    levels = [*text.levels, None]
    return [levels[code] for code in text.codes.tolist()]


def merged(first: bytes, second: bytes) -> bytes:
    """Two JSON objects, neither empty, as one. Of a field in both, readers take the second's."""
    return b"%b,%b" % (first[:-1], second[1:])


def served_fields(snapshot: Snapshot, linear: Floats) -> list[bytes]:
    """For each predicted row, the JSON object that records what it was told."""
    if snapshot.link == "softmax":
        linear = linear[:, :-1] - linear[:, -1:]
    names = _served_names(snapshot.link, snapshot.label, linear.shape[1])
    return [_encode(dict(zip(names, row, strict=True))) for row in linear.tolist()]


def take_served(columns: Columns, options: ModelOptions) -> tuple[Columns, Floats | None]:
    """The rows without those records, and the linear predictors in them; NaN where none is."""
    fields = columns.field_names()
    others = [name for name in fields if not name.startswith(f"{SERVED}.")]
    if len(others) == len(fields):
        return columns, None
    outputs = max(1, len(options.classes) - 1)
    names = _served_names(options.link, options.label, outputs)
    served = np.column_stack([columns.number(name) for name in names])
    served[np.isnan(served).any(axis=1)] = np.nan
    return _only(columns, others), served


def _served_names(link: str, label: str, outputs: int) -> list[str]:
    """After a rebuild for another label or link, old predictions no longer match by name."""
    return [f"{SERVED}.{label}.{link}.{output}" for output in range(outputs)]


def _only(columns: Columns, names: Collection[str]) -> Columns:
    wanted = set(names)
    places = [place for place, name in enumerate(columns.number_names) if name in wanted]
    return Columns(
        tuple(columns.number_names[place] for place in places),
        columns.numbers[:, places],
        {name: text for name, text in columns.texts.items() if name in wanted},
        {name: entries for name, entries in columns.entries.items() if name in wanted},
    )


def _has_any(columns: Columns, names: Collection[str]) -> Flags:
    chosen = _only(columns, names)
    found = np.asarray(~np.isnan(chosen.numbers).all(axis=1))
    for text in chosen.texts.values():
        found |= text.codes >= 0
    for entries in chosen.entries.values():
        found |= ~entries.absent
    return found


def _as_json(columns: Columns, wanted: Flags) -> list[bytes | None]:
    places = np.flatnonzero(wanted)
    columns = without_empty_fields(columns.take(places))
    names = columns.number_names
    rows: list[dict[str, Any]]
    if np.isnan(columns.numbers).any():
        pairs = (zip(names, values, strict=True) for values in columns.numbers.tolist())
        rows = [{name: value for name, value in own if value == value} for own in pairs]
    else:
        rows = [dict(zip(names, values, strict=True)) for values in columns.numbers.tolist()]
    for name, text in columns.texts.items():
        for row, code in zip(rows, text.codes.tolist(), strict=True):
            if code >= 0:
                row[name] = text.levels[code]
    for name, entries in columns.entries.items():
        for place in np.flatnonzero(~entries.absent).tolist():
            rows[place][name] = _vector(entries, place)
    bodies: list[bytes | None] = [None] * len(wanted)
    for place, row in zip(places.tolist(), rows, strict=True):
        bodies[place] = _encode(row)
    return bodies


def _vector(entries: Entries, row: int) -> str | list[float]:
    own = slice(entries.starts[row], entries.starts[row + 1])
    keys: Ints = entries.keys[own]
    if entries.dense:
        return list(np.bincount(keys, entries.values[own], entries.size).tolist())
    pairs = zip(keys.tolist(), entries.values[own].tolist(), strict=True)
    return f"${entries.size}$" + " ".join(f"{key}:{value!r}" for key, value in pairs)
