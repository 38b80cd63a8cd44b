"""The immutable model: a snapshot that predicts."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress, islice
from typing import Any

import numpy as np

from stream_linreg.errors import RowError, StreamLinregError
from stream_linreg.maths.arrays import Flags, Floats
from stream_linreg.model.effects import (
    Coefficients,
    EntryEffects,
    LevelEffects,
    NumberEffects,
    dot_rows,
)
from stream_linreg.model.snapshot import Field, Linear, Snapshot
from stream_linreg.rows.columns import Columns
from stream_linreg.rows.decoder import Decoder
from stream_linreg.rows.features import Features
from stream_linreg.rows.timestamps import PARTS

# exp() of anything larger is not a finite double.
_LARGEST_EXPONENT = 709.0
_LISTED = 10


class ClippedWarning(UserWarning):
    """What `clipped` is in a reply of the API."""


@dataclass(frozen=True, slots=True)
class Scores:
    linear: Floats
    """The linear predictor: one row per input row, one column per output."""
    missing: Mapping[str, Flags]
    """For each field that some row lacked, which rows. Fields are named as users send them."""
    clipped: Mapping[str, Flags]
    """The same for numbers far outside the range that was learned."""
    unseen: Mapping[str, Flags]
    """The same for levels that the model has not learned."""
    errors: Mapping[int, RowError]
    """Rows that cannot be predicted. Their `linear` means nothing."""

    def raise_first_error(self) -> None:
        if self.errors:
            raise self.errors[min(self.errors)]


class Model:
    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        inputs, fields = snapshot.inputs, snapshot.fields
        self._features = Features(inputs.categorical, inputs.formula)
        outputs = snapshot.class_models or [Linear(snapshot.intercept, snapshot.coefficients)]
        coefficients = Coefficients(outputs, fields)
        self._intercepts = np.array([output.intercept for output in outputs])
        self._numbers = NumberEffects(
            [f for f in fields if f.kind in ("number", "mixed")], coefficients
        )
        self._others = [
            EntryEffects(field, coefficients, vector=field.name == inputs.vector)
            if field.kind == "entries"
            else LevelEffects(field, coefficients)
            for field in fields
            if field.kind != "number"
        ]
        self.sources = {field.name: self._sources_of(field) for field in fields}
        """For each field of the snapshot, the fields of a raw row that it is made from."""
        self.needed = tuple(dict.fromkeys(s for names in self.sources.values() for s in names))
        """The fields of a raw row that the model reads."""
        self._only_numbers = frozenset(field.name for field in fields if field.kind == "number")
        self._expected = {*self.needed, snapshot.label, *inputs.unused}
        self._decoder = Decoder(keep_text=inputs.categorical, vector=inputs.vector)

    @cached_property
    def importances(self) -> dict[str, float]:
        """For each of `needed`, the largest importance among the fields made from it."""
        found = dict.fromkeys(self.needed, 0.0)
        for field in self.snapshot.fields:
            for source in self.sources[field.name]:
                found[source] = max(found[source], field.importance)
        return found

    def decoder(self) -> Decoder:
        """A decoder that types rows as they were typed in training."""
        return self._decoder

    def predict(self, rows: Sequence[Mapping[str, Any]]) -> list[Any]:
        """One prediction per row: a number, or a class. Warns if a number was clipped."""
        scores = self.score(self.decoder().from_python(rows))
        scores.raise_first_error()
        if scores.clipped:
            warnings.warn(
                f"{_listed(list(scores.clipped))}: far outside the range learned, "
                "so the snapshot's bound was used",
                ClippedWarning,
                stacklevel=2,
            )
        return self.predictions(scores.linear)

    def score(self, columns: Columns) -> Scores:
        """A row's score is the same to the last bit, whichever rows it is scored with."""
        fields = self._features.derive(columns)
        numbers = self._numbers
        values = numbers.gather(fields)
        used = numbers.clip(values)
        missing: dict[str, Flags] = {}
        clipped: dict[str, Flags] = {}
        unseen: dict[str, Flags] = {}
        errors: dict[int, RowError] = {}
        # NaN differs from itself, so one comparison clears the usual row of both faults.
        if usual := (used == values).all():
            linear = dot_rows(used, numbers.slopes) + self._intercepts
        else:
            gaps = np.isnan(values)
            linear = dot_rows(numbers.fill(used), numbers.slopes) + self._intercepts
            linear += dot_rows(gaps, numbers.when_missing)
            clipped = _by_name(numbers.names, (used != values) & ~gaps)
            for row, column in np.argwhere(np.isinf(values)).tolist():
                errors.setdefault(row, RowError(row, numbers.names[column], "is not finite"))
        for effects in self._others:
            linear += effects.at(fields)
            if isinstance(effects, LevelEffects) and (rows := effects.unseen(fields)) is not None:
                unseen[effects.name] = rows
        if self._others or not usual:
            missing = self._find_missing(columns, fields, errors)
            self._find_stray_text(fields, errors)
        if not np.isfinite(linear).all():
            for row in np.flatnonzero(~np.isfinite(linear).all(axis=1)).tolist():
                errors.setdefault(
                    row, RowError(row, None, "its values are too large to predict from")
                )
        return Scores(linear, missing, clipped, unseen, errors)

    def unknown_fields(self, columns: Columns) -> list[str]:
        """Fields of these rows that training never saw, which are often misspellings."""
        if all(
            map(self._expected.issuperset, (columns.number_names, columns.texts, columns.entries))
        ):
            return []
        unknown = [name for name in columns.field_names() if name not in self._expected]
        return [name for name in unknown if _timestamp_of(name) not in self._timestamps]

    def unknown_by_row(self, columns: Columns) -> dict[str, Flags]:
        """For each unknown field, the rows that have a value for it."""
        names = self.unknown_fields(columns)
        return _by_name(names, ~_absent(columns, names)) if names else {}

    def values(self, linear: Floats) -> Floats:
        """For regression, each row's prediction."""
        if self.snapshot.link == "log":
            return np.exp(np.minimum(linear[:, 0], _LARGEST_EXPONENT))
        return linear[:, 0]

    def probabilities(self, linear: Floats) -> Floats:
        """For classification, one column per item of `snapshot.classes`."""
        if self.snapshot.link == "logit":
            linear = np.column_stack((np.zeros(len(linear)), linear))
        odds = np.exp(linear - linear.max(axis=1, keepdims=True))
        probabilities: Floats = odds / odds.sum(axis=1, keepdims=True)
        return probabilities

    def predictions(self, linear: Floats) -> list[Any]:
        """Each row's number or class."""
        snapshot = self.snapshot
        if snapshot.task == "regression":
            return list(self.values(linear).tolist())
        picks = linear[:, 0] >= 0 if snapshot.link == "logit" else linear.argmax(axis=1)
        return [snapshot.classes[pick] for pick in picks.tolist()]

    def margin(self, level: float) -> float | None:
        """Half the width of an interval that holds this share of labels; None if not yet known."""
        if not 0 < level < 1:
            raise StreamLinregError(
                f"an interval's level is between 0 and 1, such as 0.9, not {level}"
            )
        quantiles = self.snapshot.error_quantiles
        return (
            None
            if quantiles is None
            else float(np.interp(level, quantiles.levels, quantiles.errors))
        )

    def contributions(self, columns: Columns) -> dict[str, Floats]:
        """What each field adds, shaped like `Scores.linear`. With the intercept they sum to it."""
        fields = self._features.derive(columns)
        numbers = self._numbers
        values = numbers.gather(fields)
        used, gaps = numbers.fill(numbers.clip(values)), np.isnan(values)
        found = {
            name: np.outer(used[:, i], numbers.slopes[i])
            + np.outer(gaps[:, i], numbers.when_missing[i])
            for i, name in enumerate(numbers.names)
        }
        for effects in self._others:
            found[effects.name] = effects.at(fields) + found.get(effects.name, 0.0)
        return found

    @cached_property
    def _timestamps(self) -> set[str]:
        """Sources whose parts the model reads. A row may hold the parts as a nested object."""
        formula = self.snapshot.inputs.formula or ""
        return {
            source
            for source in self.needed
            for part in PARTS
            if (name := f"{source}.{part}") in self.sources or name in formula
        }

    @cached_property
    def _only_timestamps(self) -> set[str]:
        """Sources in which any other value, such as seconds since 1970, is as good as none."""
        return self._timestamps - self.sources.keys()

    def _sources_of(self, field: Field) -> tuple[str, ...]:
        sources = self._features.sources(field.name)
        # A timestamp's parts are text, so a number called `pickup.hour` came as it is.
        is_nested = field.kind == "number" and sources == (_timestamp_of(field.name),)
        return (field.name,) if is_nested else sources

    def _find_missing(
        self, columns: Columns, fields: Columns, errors: dict[int, RowError]
    ) -> dict[str, Flags]:
        complete = _complete_fields(columns) - self._only_timestamps
        doubtful = [name for name in self.needed if name not in complete]
        if not doubtful:
            return {}
        absent = _absent(columns, doubtful)
        for name in self._timestamps.intersection(doubtful):
            partless = _absent(fields, [f"{name}.{part}" for part in PARTS]).all(axis=1)
            rows = absent[:, doubtful.index(name)]
            rows[:] = partless if name in self._only_timestamps else rows & partless
        if len(doubtful) == len(self.needed) and (empty := absent.all(axis=1)).any():
            unknown = self.unknown_by_row(columns)
            for row in np.flatnonzero(empty).tolist():
                own = [name for name in islice(unknown, _LISTED) if unknown[name][row]]
                errors.setdefault(row, RowError(row, None, self._no_known_field(own)))
        return _by_name(doubtful, absent)

    def _no_known_field(self, unknown: Sequence[str]) -> str:
        reason = f"it has a value for none of the model's fields ({_listed(self.needed)})"
        return f"{reason}; unknown fields: {_listed(unknown)}" if unknown else reason

    def _find_stray_text(self, fields: Columns, errors: dict[int, RowError]) -> None:
        for name in self._only_numbers.intersection(fields.texts):
            text = fields.texts[name]
            for row in np.flatnonzero(text.codes >= 0).tolist():
                found = text.levels[text.codes[row]][:40]
                errors[row] = RowError(row, name, f"is {found!r}, not a number")


def _timestamp_of(name: str) -> str | None:
    owner, _, part = name.rpartition(".")
    return owner if part in PARTS else None


def _complete_fields(columns: Columns) -> set[str]:
    """Fields in which all rows have a number, or all have text."""
    gapless = (~np.isnan(columns.numbers).any(axis=0)).ravel().tolist()
    complete = set(compress(columns.number_names, gapless))
    if columns.texts:
        codes = np.array([text.codes for text in columns.texts.values()])
        complete.update(compress(columns.texts, (codes.min(axis=1, initial=0) == 0).tolist()))
    return complete


def _absent(columns: Columns, names: Sequence[str]) -> Flags:
    """Which rows have no value of any kind, with one column per name."""
    absent = np.ones((len(names), len(columns)), np.bool_)
    places = {name: place for place, name in enumerate(columns.number_names)}
    for rows, name in zip(absent, names, strict=True):
        if name in places:
            np.isnan(columns.numbers[:, places[name]], out=rows)
        if name in columns.texts:
            rows &= columns.texts[name].codes < 0
        if name in columns.entries:
            rows &= columns.entries[name].absent
    return absent.T


def _by_name(names: Sequence[str], flags: Flags) -> dict[str, Flags]:
    return {
        names[column]: flags[:, column] for column in np.flatnonzero(flags.any(axis=0)).tolist()
    }


def _listed(names: Sequence[str]) -> str:
    return ", ".join(map(repr, names[:_LISTED])) + (", ..." if len(names) > _LISTED else "")
