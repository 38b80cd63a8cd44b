"""The immutable model: a snapshot that predicts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from stream_linreg.errors import RowError, StreamLinregError
from stream_linreg.maths.arrays import Flags, Floats
from stream_linreg.model.effects import Coefficients, EntryEffects, LevelEffects, NumberEffects
from stream_linreg.model.snapshot import Linear, Snapshot
from stream_linreg.rows.columns import Columns
from stream_linreg.rows.decoder import Decoder
from stream_linreg.rows.features import Features

# exp() of anything larger is not a finite double.
_LARGEST_EXPONENT = 709.0


@dataclass(frozen=True, slots=True)
class Scores:
    linear: Floats
    """The linear predictor: one row per input row, one column per output."""
    missing: Mapping[str, Flags]
    """For each field that some row lacked, which rows. Fields are named as users send them."""
    clipped: Mapping[str, Flags]
    """The same for numbers far outside the range that was learned."""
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
        self.sources = {field.name: self._features.sources(field.name) for field in fields}
        """For each field of the snapshot, the fields of a raw row that it is made from."""
        self.needed = tuple(dict.fromkeys(s for names in self.sources.values() for s in names))
        """The fields of a raw row that the model reads."""
        self._only_numbers = frozenset(field.name for field in fields if field.kind == "number")
        self._expected = {*self.needed, snapshot.label, *inputs.unused}

    def decoder(self) -> Decoder:
        """A decoder that types rows as they were typed in training."""
        inputs = self.snapshot.inputs
        return Decoder(keep_text=inputs.categorical, vector=inputs.vector)

    def predict(self, rows: Sequence[Mapping[str, Any]]) -> list[Any]:
        """One prediction per row: a number, or a class."""
        scores = self.score(self.decoder().from_python(rows))
        scores.raise_first_error()
        return self.predictions(scores.linear)

    def score(self, columns: Columns) -> Scores:
        fields = self._features.derive(columns)
        numbers = self._numbers
        values = numbers.gather(fields)
        used = numbers.clip(values)
        missing: dict[str, Flags] = {}
        clipped: dict[str, Flags] = {}
        errors: dict[int, RowError] = {}
        # NaN differs from itself, so one comparison clears the usual row of both faults.
        if usual := (used == values).all():
            linear = used @ numbers.slopes + self._intercepts
        else:
            gaps = np.isnan(values)
            linear = (
                numbers.fill(used) @ numbers.slopes + gaps @ numbers.when_missing + self._intercepts
            )
            clipped = _by_name(numbers.names, (used != values) & ~gaps)
            for row, column in np.argwhere(np.isinf(values)).tolist():
                errors.setdefault(row, RowError(row, numbers.names[column], "is not finite"))
        for effects in self._others:
            linear += effects.at(fields)
        if self._others or not usual:
            missing = self._find_missing(columns, errors)
            self._find_stray_text(fields, errors)
        if not np.isfinite(linear).all():
            for row in np.flatnonzero(~np.isfinite(linear).all(axis=1)).tolist():
                errors.setdefault(
                    row, RowError(row, None, "its values are too large to predict from")
                )
        return Scores(linear, missing, clipped, errors)

    def unknown_fields(self, columns: Columns) -> list[str]:
        """Fields of these rows that training never saw, which are often misspellings."""
        return [name for name in columns.field_names() if name not in self._expected]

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

    def _find_missing(self, columns: Columns, errors: dict[int, RowError]) -> dict[str, Flags]:
        absent = np.ones((len(self.needed), len(columns)), np.bool_)
        gaps = dict(zip(columns.number_names, np.isnan(columns.numbers.T), strict=True))
        for rows, name in zip(absent, self.needed, strict=True):
            if name in gaps:
                rows &= gaps[name]
            if name in columns.texts:
                rows &= columns.texts[name].codes < 0
            if name in columns.entries:
                rows &= columns.entries[name].absent
        if self.needed:
            for row in np.flatnonzero(absent.all(axis=0)).tolist():
                errors.setdefault(row, RowError(row, None, self._no_known_field(columns)))
        return _by_name(self.needed, absent.T)

    def _no_known_field(self, columns: Columns) -> str:
        wanted, unknown = self.needed, self.unknown_fields(columns)
        reason = f"it has a value for none of the model's fields ({_listed(wanted)})"
        return f"{reason}; unknown fields: {_listed(unknown)}" if unknown else reason

    def _find_stray_text(self, fields: Columns, errors: dict[int, RowError]) -> None:
        for name in self._only_numbers.intersection(fields.texts):
            text = fields.texts[name]
            for row in np.flatnonzero(text.codes >= 0).tolist():
                found = text.levels[text.codes[row]][:40]
                errors[row] = RowError(row, name, f"is {found!r}, not a number")


def _by_name(names: Sequence[str], flags: Flags) -> dict[str, Flags]:
    return {names[column]: flags[:, column] for column in np.flatnonzero(flags.any(axis=0))}


def _listed(names: Sequence[str]) -> str:
    return ", ".join(map(repr, names[:10])) + (", ..." if len(names) > 10 else "")
