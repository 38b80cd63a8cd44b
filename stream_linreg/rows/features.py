"""Fields derived from a row's own values, so that training and serving get the same ones."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from stream_linreg.errors import StreamLinregError
from stream_linreg.maths.arrays import Flags, Floats, Ints
from stream_linreg.rows.columns import Columns, Entries, Text
from stream_linreg.rows.factors import Arithmetic, Category, Factor, Field, Spline
from stream_linreg.rows.formula import Term, parse_formula
from stream_linreg.rows.timestamps import PARTS, split_timestamps
from stream_linreg.rows.values import code_numbers, relabel, type_text


class Features:
    def __init__(self, categorical: Iterable[str] = (), formula: str | None = None) -> None:
        self._categorical = frozenset(categorical)
        terms, splines = parse_formula(formula) if formula and formula.strip() else ({}, [])
        for spline in splines:
            if spline.lower is None or spline.upper is None:
                raise _needs_bounds(spline, "has no bounds")
        factors = [factor for term in terms.values() for factor in term]
        named = (name for factor in factors for name in factor.fields)
        self.formula_sources = tuple(dict.fromkeys((*_raw_fields(factors), *named)))
        """The raw fields that the formula may read. `t.hour` comes from `t`, or is nested in it."""
        # A field named on its own is there already.
        self._terms = {name: term for name, term in terms.items() if term != (Field(name),)}
        self._sources = {
            name + suffix: _raw_fields(term)
            for name, term in self._terms.items()
            for suffix in ("", *_suffixes(term))
        }

    def sources(self, derived_name: str) -> tuple[str, ...]:
        """The raw fields that a field is made from. A raw field is its own source."""
        return self._sources.get(derived_name) or (_raw_field(derived_name),)

    def derive(self, columns: Columns) -> Columns:
        if self._categorical and not self._categorical.isdisjoint(columns.number_names):
            columns = self._with_codes(columns)
        if columns.texts:
            columns = self._with_times(columns)
        return self._with_terms(columns) if self._terms else columns

    def _with_codes(self, columns: Columns) -> Columns:
        texts = dict(columns.texts)
        for name in columns.number_names:
            if name in self._categorical and (text := _as_category(columns, name)):
                texts[name] = text
        return replace(_without_numbers(columns, self._categorical), texts=texts)

    def _with_times(self, columns: Columns) -> Columns:
        texts = dict(columns.texts)
        for name, text in columns.texts.items():
            parts = None if name in self._categorical else split_timestamps(name, text)
            if parts is not None:
                del texts[name]
                texts |= {key: _overlay(part, texts.get(key)) for key, part in parts.items()}
        unchanged = all(texts.get(name) is text for name, text in columns.texts.items())
        return columns if unchanged else replace(columns, texts=texts)

    def _with_terms(self, columns: Columns) -> Columns:
        numbers: dict[str, Floats] = {}
        texts, entries = dict(columns.texts), dict(columns.entries)
        for name, term in self._terms.items():
            suffixes = _suffixes(term)
            values, text, has_number = _multiply(term, columns)
            present = np.isfinite(values).all(axis=1)
            has_text = text.codes >= 0
            if (rows := present & ~has_text).any():
                block = np.where(rows[:, None], values, np.nan)
                numbers |= {name + suffix: block[:, at] for at, suffix in enumerate(suffixes)}
            if (rows := present & has_text & ~has_number).any():
                texts[name] = Text(np.where(rows, text.codes, -1), text.levels)
            if (rows := present & has_text & has_number).any():
                entries[name] = _by_level(values, text, rows, suffixes)
        kept = _without_numbers(columns, numbers.keys())
        matrix = np.vstack([kept.numbers.T, *numbers.values()]).T if numbers else kept.numbers
        return Columns((*kept.number_names, *numbers), matrix, texts, entries, columns.retracted)


def bind_formula(formula: str, sample: Columns | None) -> str:
    """The formula with the bounds that its splines lack set to the range of a sample."""
    if not formula.strip():
        return formula
    _, splines = parse_formula(formula)
    derived = None if sample is None else Features().derive(sample)
    for spline in sorted(splines, key=lambda spline: -spline.closing):
        if spline.lower is not None and spline.upper is not None:
            continue
        if derived is None:
            raise _needs_bounds(spline, "cannot take its bounds from a stream")
        values = spline.of.values(NumberReader(derived).numbers)
        values = values[~np.isnan(values)]
        if len(values) == 0 or values.min() == values.max():
            raise _needs_bounds(spline, "has too few different values")
        before = formula[: spline.closing].rstrip().removesuffix(",")
        lower = f", lower_bound={float(values.min())!r}" if spline.lower is None else ""
        upper = f", upper_bound={float(values.max())!r}" if spline.upper is None else ""
        formula = before + lower + upper + formula[spline.closing :]
    parse_formula(formula)  # A knot may lie outside the sample.
    return formula


class NumberReader:
    def __init__(self, columns: Columns) -> None:
        self._columns = columns

    def numbers(self, name: str) -> Floats:
        """A field's numbers, counting numeric levels, so that `bs(date.hour)` works."""
        numbers = self._columns.number(name)
        text = self._columns.texts.get(name)
        codes = None if text is None else type_text(text, keep_text=False)[0]
        return numbers if codes is None else np.where(np.isnan(numbers), codes, numbers)


def _multiply(term: Term, columns: Columns) -> tuple[Floats, Text, Flags]:
    """By row: the product of the numbers, the joined levels, and whether any factor is a number.

    The product has a column for each of `_suffixes`, and is NaN where a factor is missing.
    """
    count = len(columns)
    product = np.ones((count, 1))
    has_number = np.zeros(count, np.bool_)
    joined: Text | None = None
    for factor in term:
        values, text = _read(factor, columns)
        if text is None:
            has_number[:] = True
        else:
            is_text = text.codes >= 0
            has_number |= ~is_text
            values = np.where(is_text, 1.0, values)
            joined = text if joined is None else _join_levels(joined, text)
        block = values if values.ndim == 2 else values[:, None]
        with np.errstate(all="ignore"):
            crossed = product[:, :, None] * block[:, None, :]
        product = crossed.reshape(count, product.shape[1] * block.shape[1])
    return product, joined or Text(np.full(count, -1), []), has_number


def _read(factor: Factor, columns: Columns) -> tuple[Floats, Text | None]:
    if isinstance(factor, Arithmetic | Spline):
        return factor.values(NumberReader(columns).numbers), None
    if isinstance(factor, Category):
        return np.full(len(columns), np.nan), _as_category(columns, factor.fields[0])
    return columns.number(factor.name), columns.texts.get(factor.name)


def _join_levels(left: Text, right: Text) -> Text:
    width = len(right.levels) + 1
    pairs, codes = np.unique((left.codes + 1) * width + right.codes + 1, return_inverse=True)
    first, second = ["", *left.levels], ["", *right.levels]
    labels = [
        ":".join(filter(None, (first[pair // width], second[pair % width]))) or None
        for pair in pairs.tolist()
    ]
    return relabel(codes, labels) or left


def _by_level(values: Floats, text: Text, rows: Flags, suffixes: Sequence[str]) -> Entries:
    """A category crossed with numbers: each level gets columns of its own."""
    block = values[rows]
    # A spline is zero over most of its range.
    stored = block != 0 if len(suffixes) > 1 else np.ones(block.shape, np.bool_)
    used, codes = np.unique(text.codes[rows], return_inverse=True)
    keys: Ints = codes[:, None] * len(suffixes) + np.arange(len(suffixes))
    counts = np.zeros(len(rows) + 1, np.int64)
    counts[1:][rows] = stored.sum(axis=1)
    names = [text.levels[code] + suffix for code in used.tolist() for suffix in suffixes]
    return Entries(np.cumsum(counts), keys[stored], block[stored], ~rows, names)


def _suffixes(term: Term) -> list[str]:
    """What tells a term's columns apart: nothing, or `[0]`, `[1]`, ... for each spline."""
    suffixes = [""]
    for factor in term:
        if isinstance(factor, Spline):
            suffixes = [f"{start}[{at}]" for start in suffixes for at in range(factor.width)]
    return suffixes


def _as_category(columns: Columns, name: str) -> Text | None:
    codes = code_numbers(columns.number(name)) if name in columns.number_names else None
    text = columns.texts.get(name)
    return text if codes is None else _overlay(codes, text)


def _overlay(top: Text, below: Text | None) -> Text:
    if below is None:
        return top
    shifted = np.where(below.codes < 0, -1, below.codes + len(top.levels))
    codes = np.where(top.codes < 0, shifted, top.codes)
    return relabel(codes, [*top.levels, *below.levels]) or top


def _without_numbers(columns: Columns, names: Iterable[str]) -> Columns:
    unwanted = set(names)
    if unwanted.isdisjoint(columns.number_names):
        return columns
    kept = {name: at for at, name in enumerate(columns.number_names) if name not in unwanted}
    numbers = columns.numbers[:, list(kept.values())]
    return replace(columns, number_names=tuple(kept), numbers=numbers)


def _raw_fields(factors: Iterable[Factor]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(_raw_field(name) for factor in factors for name in factor.fields))


def _raw_field(name: str) -> str:
    timestamp, _, part = name.rpartition(".")
    return timestamp if timestamp and part in PARTS else name


def _needs_bounds(spline: Spline, cause: str) -> StreamLinregError:
    return StreamLinregError(
        f"--formula: {spline.name} {cause}: give the range of {spline.of.name}, "
        f"as in bs({spline.of.name}, df=5, lower_bound=0, upper_bound=100)"
    )
