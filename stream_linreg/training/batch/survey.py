"""The first pass: all that one reading can say about the rows."""

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass, field, replace

import numpy as np

from stream_linreg.maths.arrays import Floats, Ints
from stream_linreg.options import ModelOptions
from stream_linreg.rows.classes import MAX_CLASSES, class_names, classes_in
from stream_linreg.rows.columns import Columns, Entries, Text
from stream_linreg.rows.examples import Examples, Selector
from stream_linreg.rows.growth import Growth, is_wide
from stream_linreg.training.batch.shelf import Shelf
from stream_linreg.training.batch.sources import Piece, Rejects
from stream_linreg.training.history import History, merge_histories

_SAMPLE_ROWS = 40_000
_SAMPLE_CELLS = 2**20
_LEAST_SAMPLE_ROWS = 64
# Moments are summed in blocks that stay in the processor's cache.
_BLOCK_CELLS = 2**17
_LEAST_BLOCK_ROWS = 4096
_MAX_NOTED_FIELDS = 10_000


@dataclass(frozen=True, slots=True)
class Plan:
    """What must be settled before rows can be summed. The first rows suggest it."""

    options: ModelOptions
    finds_classes: bool
    wide: bool
    """Whether the vector is too long for moments."""
    dense_width: int

    @classmethod
    def guess(cls, options: ModelOptions, first: Columns) -> "Plan":
        finds_classes = options.classifies and not options.classes
        vector = vector_of(first, options)
        width = len(first.number_names) + (vector.size if vector and vector.dense else 0)
        plan = cls(options, finds_classes, _wide(first, options), width)
        return plan.with_classes(classes_in(first, options.label)) if finds_classes else plan

    def with_classes(self, found: set[float | str]) -> "Plan":
        """Too few or too many are left for the caller to refuse, once all rows have been seen."""
        most = MAX_CLASSES if self.options.loss == "softmax" else 2
        classes = class_names(found) if 2 <= len(found) <= most else ("0", "1")
        return replace(self, options=replace(self.options, classes=classes))


@dataclass(frozen=True, slots=True)
class WideVector:
    """The indexes in use, ascending, and the largest absolute value at each."""

    keys: Ints = field(default_factory=lambda: np.zeros(0, np.int64))
    largest: Floats = field(default_factory=lambda: np.zeros(0))

    def merge(self, other: "WideVector") -> "WideVector":
        keys, places = np.unique(np.concatenate((self.keys, other.keys)), return_inverse=True)
        largest = np.zeros(len(keys))
        np.maximum.at(largest, places, np.concatenate((self.largest, other.largest)))
        return WideVector(keys[largest > 0], largest[largest > 0])


@dataclass
class Survey:
    history: History = field(default_factory=History)
    rejects: Rejects = field(default_factory=Rejects)
    fields: dict[str, None] = field(default_factory=dict)
    refused: set[str] = field(default_factory=set)
    classes: set[float | str] = field(default_factory=set)
    class_weights: Floats = field(default_factory=lambda: np.zeros(1))
    events: int = 0
    """Rows that are not censored."""
    saw_wide: bool = False
    vector: WideVector = field(default_factory=WideVector)
    sample: list[Examples] = field(default_factory=list)
    sample_rate: float = 1.0

    def has_field(self, name: str) -> bool:
        """An object or an array counts, though only what is inside it has values."""
        inside = (f"{name}.", f"{name}[")
        return name in self.fields or any(seen.startswith(inside) for seen in self.fields)

    def merge(self, other: "Survey") -> "Survey":
        rate = min(self.sample_rate, other.sample_rate)
        random = np.random.default_rng(0)
        sample = [
            _thinned(examples, rate / part.sample_rate, random)
            for part in (self, other)
            for examples in part.sample
        ]
        return Survey(
            merge_histories((self.history, other.history)),
            self.rejects.merge(other.rejects),
            self.fields | other.fields,
            self.refused | other.refused,
            self.classes | other.classes,
            self.class_weights + other.class_weights,
            self.events + other.events,
            self.saw_wide or other.saw_wide,
            self.vector.merge(other.vector),
            sample,
            rate,
        )


class Surveyor:
    def __init__(self, plan: Plan, keep: Shelf[Examples] | None) -> None:
        options = plan.options
        self._plan = plan
        self._keep = keep
        self._selector = Selector(options)
        self._growth = Growth(options.label, shifted=options.intercept)
        self._random = np.random.default_rng(0)
        self.survey = Survey(refused=self._growth.refused)

    def take(self, piece: Piece) -> None:
        survey, options, columns = self.survey, self._plan.options, piece.columns
        if len(survey.fields) < _MAX_NOTED_FIELDS:
            survey.fields |= piece.field_names()
        if self._plan.finds_classes and len(survey.classes) <= MAX_CLASSES:
            survey.classes |= classes_in(columns, options.label)
        survey.saw_wide |= _wide(columns, options)
        selection = self._selector.select(columns)
        survey.rejects.add(piece, selection.rejected)
        if len(examples := selection.examples):
            self._count(examples)
            self._sum(examples)
            self._draw(examples)
            if self._keep is not None:
                # Memory that the reading thread took would not be reused for the encoded rows.
                self._keep.append(examples if self._keep.is_full() else deepcopy(examples))

    def _count(self, examples: Examples) -> None:
        survey, options = self.survey, self._plan.options
        if options.classes:
            indexes = examples.labels.astype(np.int64)
            weights = np.bincount(indexes, examples.weights, len(options.classes))
            survey.class_weights = survey.class_weights + weights
        survey.events += len(examples) - (0 if (c := examples.censored) is None else int(c.sum()))
        if self._plan.wide and (entries := vector_of(examples.features, options)):
            survey.vector = survey.vector.merge(WideVector(entries.keys, np.abs(entries.values)))

    def _sum(self, examples: Examples) -> None:
        survey, options, features = self.survey, self._plan.options, examples.features
        if self._plan.wide or survey.saw_wide:
            # Short rows of a wide vector must get no terms either.
            entries = {n: held for n, held in features.entries.items() if n != options.vector}
            examples = replace(examples, features=replace(features, entries=entries))
        layout = self._growth.cover(examples, survey.history.row_counts)
        # With many levels a merge costs more than a cache miss.
        size = len(examples) if layout.sparse else block_rows(len(layout.dense))
        parts = [History.of(block, layout) for block in in_blocks(examples, size)]
        survey.history = merge_histories((survey.history, *parts), layout)

    def _draw(self, examples: Examples) -> None:
        survey, features = self.survey, examples.features
        entries = sum(len(held.keys) for held in features.entries.values())
        width = 1 + len(features.number_names) + len(features.texts) + entries / len(examples)
        room = min(_SAMPLE_ROWS, max(_LEAST_SAMPLE_ROWS, _SAMPLE_CELLS / width))
        rate = survey.sample_rate
        while survey.history.census.rows * rate > room:
            rate /= 2
        if rate < survey.sample_rate:
            share = rate / survey.sample_rate
            survey.sample = [_thinned(kept, share, self._random) for kept in survey.sample]
        survey.sample_rate = rate
        survey.sample.append(_thinned(examples, rate, self._random))


def block_rows(width: int) -> int:
    return max(_LEAST_BLOCK_ROWS, _BLOCK_CELLS // width)


def in_blocks(examples: Examples, size: int) -> Iterator[Examples]:
    """Equal parts of at most `size` rows."""
    parts = -(-len(examples) // size)
    if parts == 1:
        yield examples
        return
    for part in range(parts):
        yield examples.take(
            slice(part * len(examples) // parts, (part + 1) * len(examples) // parts)
        )


def vector_of(columns: Columns, options: ModelOptions) -> Entries | None:
    return None if options.vector is None else columns.entries.get(options.vector)


def _wide(columns: Columns, options: ModelOptions) -> bool:
    entries = vector_of(columns, options)
    return entries is not None and is_wide(entries)


def _thinned(examples: Examples, share: float, random: np.random.Generator) -> Examples:
    """A random share of the rows, holding on to nothing of the others."""
    kept = examples.take(np.flatnonzero(random.random(len(examples)) < share))
    texts = {}
    for name, text in kept.features.texts.items():
        used, codes = np.unique(np.append(text.codes, -1), return_inverse=True)
        texts[name] = Text(codes[:-1] - 1, [text.levels[code] for code in used[1:].tolist()])
    return replace(kept, features=replace(kept.features, texts=texts))
