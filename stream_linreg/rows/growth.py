"""How a layout takes up new fields and levels, within bounded memory."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from stream_linreg.maths.arrays import Floats
from stream_linreg.rows.columns import Columns, Entries, Text
from stream_linreg.rows.examples import Examples
from stream_linreg.rows.layout import Layout, entry_names
from stream_linreg.rows.terms import Term

MAX_LEVELS = 512
"""In one field. Rarer ones share a bucket."""
MAX_ALL_LEVELS = 1500
MAX_TERMS = 2500
"""Fields that arrive when there are this many terms are left out."""
MAX_VECTOR_SIZE = 2000
"""A longer vector gets no terms: its co-moments would not fit."""

# In a crowded field, a level must recur before it gets a term. So ids never do.
_RECURRENCES = 3
_WAITING_LEVELS = 8192
_CONTEST_EVERY = 4096
_REFERENCE_SAMPLE = 65
_NAMED_REFUSALS = 20

RowCounts = Callable[[], Mapping[Term, float]]


class Growth:
    """Keeps a layout that covers all the examples shown to it."""

    def __init__(self, label: str, *, shifted: bool, layout: Layout | None = None) -> None:
        self.layout = layout or Layout()
        self.refused: set[str] = set()
        """Some of the fields that found no room."""
        self._label = label
        self._shifted = shifted
        self._waiting: dict[str, Counter[str]] = defaultdict(Counter)
        self._since_contest: Counter[str] = Counter()

    def cover(self, examples: Examples, row_counts: RowCounts) -> Layout:
        """Grow for these examples. `row_counts` is only called when levels compete for room."""
        draft = _Draft(self.layout)
        if not self.layout.dense:
            draft.dense[Term(self._label)] = self._reference(examples.labels)
        self._cover_numbers(examples.features, draft)
        for name, entries in examples.features.entries.items():
            self._cover_entries(name, entries, draft)
        for name in self.layout.keys.keys() - examples.features.entries.keys():
            if name not in self.layout.numbers and self.layout.measures(name):
                draft.add(Term(name, "missing"))
        for name, text in examples.features.texts.items():
            self._cover_levels(name, text, draft, row_counts)
        self.layout = draft.finish()
        return self.layout

    def _reference(self, values: Floats) -> float:
        """A middling value that was really seen, so that a constant column becomes exactly 0."""
        sample = np.sort(values[~np.isnan(values)][:_REFERENCE_SAMPLE])
        return float(sample[(len(sample) - 1) // 2]) if self._shifted and len(sample) else 0.0

    def _has_room(self, name: str, draft: "_Draft") -> bool:
        if name in self.layout.fields or len(draft) < MAX_TERMS:
            return True
        if len(self.refused) < _NAMED_REFUSALS:
            self.refused.add(name)
        return False

    def _cover_numbers(self, features: Columns, draft: "_Draft") -> None:
        known, names = self.layout.numbers, features.number_names
        missing = np.isnan(features.numbers)
        gaps = np.zeros(len(names), np.bool_)
        if missing.any():
            gaps |= missing.any(axis=0)
        for index, name in enumerate(names):
            if name not in known:
                if missing[:, index].all() or not self._has_room(name, draft):
                    continue
                draft.dense[Term(name)] = self._reference(features.numbers[:, index])
                # Earlier rows lacked it.
                gaps[index] |= bool(self.layout.dense)
            if gaps[index]:
                draft.add(Term(name, "missing"))
        for name in known.keys() - names:
            draft.add(Term(name, "missing"))

    def _cover_entries(self, name: str, entries: Entries, draft: "_Draft") -> None:
        if is_wide(entries) or not len(entries.keys) or not self._has_room(name, draft):
            return
        names, known = entry_names(entries), self.layout.keys.get(name, {})
        for key in np.flatnonzero(np.bincount(entries.keys)).tolist():
            if names[key] in known:
                continue
            if entries.names is not None and len(draft) >= MAX_TERMS:
                self.refused.add(name)
                break
            term = Term(name, "entry", names[key])
            if entries.dense:
                head = entries.take(slice(_REFERENCE_SAMPLE))
                draft.dense[term] = self._reference(head.values[head.keys == key])
            else:
                draft.add(term)
        if entries.absent.any() or (not known and self.layout.dense):
            draft.add(Term(name, "missing"))

    def _cover_levels(self, name: str, text: Text, draft: "_Draft", row_counts: RowCounts) -> None:
        known = self.layout.keys.get(name, {})
        if all(map(known.__contains__, text.levels)) or not self._has_room(name, draft):
            return
        counts = np.bincount(text.codes + 1, minlength=len(text.levels) + 1)[1:]
        frequent = np.argsort(-counts, kind="stable")[
            : min(np.count_nonzero(counts), 4 * MAX_LEVELS)
        ]
        seen = {text.levels[code]: int(counts[code]) for code in frequent.tolist()}
        new = {level: count for level, count in seen.items() if level not in known}
        if not new:
            return
        room = min(MAX_LEVELS - len(known), MAX_ALL_LEVELS - draft.levels())
        crowded = Term(name, "other") in self.layout.columns
        if not crowded and len(new) <= room:
            for level in new:
                draft.add(Term(name, "level", level))
            return

        draft.add(Term(name, "other"))
        waiting = self._waiting[name]
        waiting.update(new)
        self._since_contest[name] += len(text.codes)
        if not crowded or self._since_contest[name] >= _CONTEST_EVERY:
            self._since_contest[name] = 0
            past = row_counts()
            held = {
                level: past.get(Term(name, "level", level), 0) + seen.get(level, 0)
                for level in known
            }
            self._contest(name, held, len(known) + room, draft)

    def _contest(self, name: str, held: Mapping[str, float], places: int, draft: "_Draft") -> None:
        """Give the field's terms to its most frequent levels."""
        waiting = self._waiting[name]
        # A newcomer must be twice as frequent, or equals would trade places forever.
        claims = Counter(
            {level: count for level, count in waiting.items() if count >= _RECURRENCES}
        )
        claims.update({level: round(2 * count) for level, count in held.items() if count > 1.5})
        winners = dict(claims.most_common(places))
        for level in held.keys() - winners.keys():
            draft.remove(Term(name, "level", level))
        for level in winners:
            draft.add(Term(name, "level", level))
            waiting.pop(level, None)
        if len(waiting) > _WAITING_LEVELS:
            self._waiting[name] = Counter(dict(waiting.most_common(_WAITING_LEVELS // 2)))


def is_wide(entries: Entries) -> bool:
    return entries.names is None and entries.size > MAX_VECTOR_SIZE


def common_layout(layouts: Sequence[Layout], row_counts: RowCounts) -> Layout:
    """A layout that each of these maps onto. The first one's references win."""
    distinct = [layout for layout in dict.fromkeys(layouts) if layout.dense]
    if len(distinct) <= 1:
        return distinct[0] if distinct else Layout()
    draft = _Draft(distinct[0])
    for layout in distinct[1:]:
        for term, reference in zip(layout.dense, layout.references, strict=True):
            if term not in draft:
                draft.dense[term] = reference
        for term in layout.sparse:
            draft.add(term)
    union = draft.finish()
    draft = _Draft(union)
    for name in union.fields:
        if union.measures(name) and not all(layout.measures(name) for layout in distinct):
            draft.add(Term(name, "missing"))
    crowded = {term.field for term in union.sparse if term.kind == "other"}
    crowded.update(name for name, keys in union.keys.items() if len(keys) > MAX_LEVELS)
    counts = row_counts() if crowded else {}
    for name in crowded:
        levels = [term for term in union.sparse if term.field == name and term.kind == "level"]
        levels.sort(key=lambda term: -counts.get(term, 0))
        for rank, term in enumerate(levels):
            if rank >= MAX_LEVELS or counts.get(term, 0) < 1.5:
                draft.remove(term)
                draft.add(Term(name, "other"))
    return draft.finish()


class _Draft:
    """Changes to a layout. With none, the layout stays the same object."""

    def __init__(self, base: Layout) -> None:
        self.dense: dict[Term, float] = {}
        self._base = base
        self._sparse: dict[Term, None] = {}
        self._removed: set[Term] = set()

    def __len__(self) -> int:
        return len(self._base.terms) + len(self.dense) + len(self._sparse) - len(self._removed)

    def __contains__(self, term: Term) -> bool:
        return term in self._base.columns or term in self.dense or term in self._sparse

    def add(self, term: Term) -> None:
        if term not in self:
            self._sparse[term] = None

    def remove(self, term: Term) -> None:
        self._removed.add(term)

    def levels(self) -> int:
        terms = (*self._base.sparse, *self._sparse)
        return sum(term.kind == "level" for term in terms) - len(self._removed)

    def finish(self) -> Layout:
        base = self._base
        if not (self.dense or self._sparse or self._removed):
            return base
        return Layout(
            (*base.dense, *self.dense),
            (*base.references, *self.dense.values()),
            tuple(term for term in (*base.sparse, *self._sparse) if term not in self._removed),
        )
