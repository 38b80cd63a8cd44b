"""Rows split into label, weight and features. The rules that reject one need no history."""

from dataclasses import dataclass

import numpy as np

from stream_linreg.errors import StreamLinregError
from stream_linreg.maths.arrays import Flags, Floats, Ints
from stream_linreg.options import ModelOptions
from stream_linreg.rows.classes import class_indexes, class_names
from stream_linreg.rows.columns import Columns
from stream_linreg.rows.features import Features
from stream_linreg.rows.limits import LARGEST_VALUE as LARGEST_VALUE
from stream_linreg.rows.selection import lineage_of
from stream_linreg.rows.timestamps import PARTS


@dataclass(frozen=True, slots=True)
class Examples:
    features: Columns
    labels: Floats
    """For a classifier, the index of each row's class."""
    weights: Floats | None
    censored: Flags | None = None
    """For survival: the rows whose event had not come by their time."""

    @property
    def targets(self) -> Floats:
        """The labels as losses take them."""
        if self.censored is None:
            return self.labels
        return np.where(self.censored, -self.labels, self.labels)

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, rows: Ints | slice) -> "Examples":
        weights = None if self.weights is None else self.weights[rows]
        censored = None if self.censored is None else self.censored[rows]
        return Examples(self.features.take(rows), self.labels[rows], weights, censored)


@dataclass(frozen=True, slots=True)
class Selection:
    examples: Examples
    kept: Ints
    """The input row of each example."""
    rejected: dict[int, str]
    """Input row to reason."""


class Selector:
    def __init__(self, options: ModelOptions) -> None:
        self._options = options
        self._features = Features(options.categorical, options.formula)
        if options.label in self._features.formula_sources:
            raise StreamLinregError(
                f"--formula uses the label {options.label!r}, which is not known when predicting: "
                "build terms from other fields"
            )
        self._never_features = {options.label, options.weight, options.censor, *options.ignore}
        # Naming a vector alone means that it holds all the features.
        named = options.features or ((options.vector,) if options.vector else ())
        self._named = {*named, options.vector} if named else None
        self._latest: tuple[list[str], set[str]] = [], set()

    def select(self, columns: Columns) -> Selection:
        options = self._options
        rejected: dict[int, str] = {}
        labels = self._labels(columns, rejected)
        weights = censored = None
        if options.weight is not None:
            weights = _required_number(columns, options.weight, "weight", rejected)
            _reject(weights < 0, f"the weight {options.weight!r} is negative", rejected)
        if options.censor is not None:
            seen = _required_number(columns, options.censor, "censor field", rejected)
            censored = seen == 0
            reason = f"the censor field {options.censor!r} is neither 0 nor 1"
            _reject(~censored & (seen != 1), reason, rejected)
        features = self.features(columns)
        reject_huge(features, rejected)

        examples, kept = Examples(features, labels, weights, censored), np.arange(len(columns))
        if rejected:
            kept = np.delete(kept, list(rejected))
            examples = examples.take(kept)
        return Selection(examples, kept, rejected)

    def features(self, columns: Columns) -> Columns:
        """The fields to learn from, derived ones included."""
        unwanted = self._unwanted(columns.field_names())
        needed = unwanted.intersection(self._features.formula_sources)
        derived = self._features.derive(_without(columns, unwanted - needed))
        if not needed and not self._options.ignore:
            return derived
        # Parts of a timestamp go with it, unless the formula made them.
        spare = {
            name
            for name in derived.field_names()
            if name in self._options.ignore
            or any(name == source or _is_time_part(name, source) for source in needed)
        }
        return _without(derived, spare)

    def _labels(self, columns: Columns, rejected: dict[int, str]) -> Floats:
        label, loss = self._options.label, self._options.loss
        if self._options.classifies:
            return _required_class(columns, label, self._options.classes, rejected)
        labels = _required_number(columns, label, "label", rejected)
        if loss == "poisson":
            _reject(labels < 0, f"the label {label!r} is negative, so it is no count", rejected)
        if loss == "aft":
            _reject(labels <= 0, f"the time {label!r} is not above zero", rejected)
        return labels

    def _unwanted(self, names: list[str]) -> set[str]:
        """Batch after batch has the same fields, so the latest answer is kept."""
        if (latest := self._latest)[0] != names:
            latest = self._latest = names, {name for name in names if not self._is_feature(name)}
        return latest[1]

    def _is_feature(self, name: str) -> bool:
        """Naming an object or an array names all that is inside it."""
        owners = set(lineage_of(name))
        if not owners.isdisjoint(self._never_features):
            return False
        return self._named is None or not owners.isdisjoint(self._named)


def _is_time_part(name: str, source: str) -> bool:
    return any(name == f"{source}.{part}" for part in PARTS)


def _without(columns: Columns, names: set[str]) -> Columns:
    keep = [index for index, name in enumerate(columns.number_names) if name not in names]
    # The label is usually the first or last field, and then no copy is needed.
    contiguous = keep and keep[-1] - keep[0] == len(keep) - 1
    return Columns(
        tuple(columns.number_names[index] for index in keep),
        columns.numbers[:, keep[0] : keep[-1] + 1] if contiguous else columns.numbers[:, keep],
        {name: text for name, text in columns.texts.items() if name not in names},
        {name: entries for name, entries in columns.entries.items() if name not in names},
        columns.retracted,
    )


def _reject(rows: Flags, reason: str, rejected: dict[int, str]) -> None:
    for row in np.flatnonzero(rows).tolist():
        rejected.setdefault(row, reason)


def _required_number(columns: Columns, name: str, role: str, rejected: dict[int, str]) -> Floats:
    values = np.ascontiguousarray(columns.number(name))
    if (np.abs(values) <= LARGEST_VALUE).all():
        return values
    if text := columns.texts.get(name):
        for row in np.flatnonzero(text.codes >= 0).tolist():
            found = text.levels[text.codes[row]][:40]
            rejected.setdefault(row, f"the {role} {name!r} is {found!r}, not a number")
    _reject(np.isnan(values), f"the {role} {name!r} is missing", rejected)
    _reject(np.abs(values) > LARGEST_VALUE, _too_large(name), rejected)
    return values


def _required_class(
    columns: Columns, name: str, classes: tuple[str, ...], rejected: dict[int, str]
) -> Floats:
    indexes = class_indexes(columns, name, classes)
    numbers, text = columns.number(name), columns.texts.get(name)
    expected = "one of --classes" if classes else "0 or 1: name the labels with --classes"
    for row in np.flatnonzero(np.isnan(indexes)).tolist():
        if text and text.codes[row] >= 0:
            found = f"{text.levels[text.codes[row]][:40]!r}, not {expected}"
        elif np.isnan(numbers[row]):
            found = "missing"
        else:
            found = f"{class_names([float(numbers[row])])[0]}, not {expected}"
        rejected.setdefault(row, f"the label {name!r} is {found}")
    return indexes


def reject_huge(features: Columns, rejected: dict[int, str]) -> None:
    numbers = features.numbers
    low, high = np.fmin.reduce(numbers, None, initial=0), np.fmax.reduce(numbers, None, initial=0)
    if max(-low, high) > LARGEST_VALUE:
        for row, column in np.argwhere(np.abs(numbers) > LARGEST_VALUE).tolist():
            rejected.setdefault(row, _too_large(features.number_names[column]))
    for name, entries in features.entries.items():
        huge = np.abs(entries.values) > LARGEST_VALUE
        if huge.any():
            for row in entries.rows()[huge].tolist():
                rejected.setdefault(row, _too_large(name))


def _too_large(name: str) -> str:
    return f"field {name!r} is beyond ±{LARGEST_VALUE:g}"
