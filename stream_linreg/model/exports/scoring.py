"""A snapshot's prediction as expressions over its input columns: `Model.predict` without rows."""

import math
from collections.abc import Sequence
from functools import reduce
from itertools import pairwise, product
from typing import Any, NamedTuple

from stream_linreg.model.effects import Coefficients
from stream_linreg.model.exports.expression import Expression, Operand, apply, finite, where
from stream_linreg.model.exports.inputs import Inputs
from stream_linreg.model.snapshot import Field, Linear, Snapshot
from stream_linreg.rows import factors, formula
from stream_linreg.rows.terms import Term

_LARGEST_EXPONENT = 709.0


def outputs_of(snapshot: Snapshot) -> dict[str, Expression]:
    """`prediction`, and for a classifier its `probability` and each `probability_<class>`."""
    fields = _Fields(snapshot)
    models = snapshot.class_models or [Linear(snapshot.intercept, snapshot.coefficients)]
    linear = [fields.linear(model) for model in models]
    if snapshot.task == "regression":
        if snapshot.link == "log":
            return {"prediction": apply("exp", apply("least", linear[0], _LARGEST_EXPONENT))}
        return {"prediction": linear[0]}

    scores: list[Operand] = [0.0, *linear] if snapshot.link == "logit" else [*linear]
    best = apply("greatest", *scores)
    if snapshot.link == "logit":
        index = where(linear[0] < 0, 0, 1)
    else:
        index = apply(
            "least", *(where(s.equals(best), at, len(linear) - 1) for at, s in enumerate(linear))
        )
    classes: Sequence[Any] = snapshot.classes
    kinds = set(map(type, classes))
    if len(kinds) > 1:
        classes = list(map(float if kinds == {int, float} else str, classes))
    odds = [apply("exp", apply("subtract", score, best)) for score in scores]
    total = apply("sum", *odds)
    return {
        "prediction": Expression("pick", (index,), classes),
        "probability": apply("divide", 1, total),
        **{
            f"probability_{name}": one / total
            for name, one in zip(snapshot.classes, odds, strict=True)
        },
    }


class _Product(NamedTuple):
    """A formula's term, as `rows.features` multiplies it out."""

    numbers: dict[str, Expression]
    """By suffix: one number, or one for each spline. Missing where a factor is."""
    level: Expression | None
    """The joined text of the factors that have any."""
    has_number: Expression | None
    """Whether a factor is a number; None if one always is."""


class _Fields:
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        text = (snapshot.inputs.formula or "").strip()
        terms = formula.parse_formula(text)[0] if text else {}
        terms = {name: term for name, term in terms.items() if term != (factors.Field(name),)}
        with_text = [
            factor.name
            for field in snapshot.fields
            if field.kind != "number"
            for factor in terms.get(field.name, ())
            if isinstance(factor, factors.Field)
        ]
        self._inputs = Inputs(snapshot, maybe_text=with_text)
        self._products = {name: self._multiply(term) for name, term in terms.items()}
        self._derived: dict[str, tuple[Expression, Expression | None]] = {}
        for name, (numbers, level, has_number) in self._products.items():
            for end, number in numbers.items():
                if level is None:
                    self._derived[name + end] = number, None
                    continue
                words = None
                if has_number is not None:
                    words = where(has_number | apply("isnan", number), "", level)
                self._derived[name + end] = where(level.equals(""), number, math.nan), words

    def linear(self, model: Linear) -> Expression:
        keys = Coefficients([model], self._snapshot.fields).keys
        effects = [
            self._effect(field, model.coefficients, keys[field.name])
            for field in self._snapshot.fields
        ]
        return apply("sum", model.intercept, *effects)

    def _effect(self, field: Field, coefficients: dict[str, float], keys: list[str]) -> Expression:
        name = field.name
        missing = coefficients.get(Term(name, "missing").name, 0.0)
        if field.kind == "entries":
            weights = {key: coefficients[Term(name, "entry", key).name] for key in keys}
            total = self._entries(name, weights)
            return where(apply("isnan", total), missing, total)

        number, text = self._derived.get(name) or self._raw(name)
        other = coefficients.get(Term(name, "other").name, 0.0)
        levels = {key: coefficients[Term(name, "level", key).name] for key in keys} | {"": missing}
        without_number: Operand = missing if text is None else text.lookup(levels, other)
        if number is None:
            return apply("positive", without_number)
        if field.kind == "category":
            return where(apply("isnan", number), without_number, other)
        slope = coefficients.get(name, 0.0)
        used = number if field.low is None else apply("greatest", number, field.low)
        used = used if field.high is None else apply("least", used, field.high)
        filled = (
            slope * field.fill + missing
            if text is None
            else apply("add", without_number, slope * field.fill)
        )
        return where(apply("isnan", number), filled, used * slope)

    def _raw(self, name: str) -> tuple[Expression | None, Expression | None]:
        number, text = self._inputs.value(name)
        return (None if self._inputs.has_only_levels(name) else number), text

    def _entries(self, name: str, weights: dict[str, float]) -> Expression:
        if name == self._snapshot.inputs.vector:
            return Expression(
                "dot", (), (name, {int(key): w for key, w in weights.items()} or {0: 0.0})
            )
        numbers, level, has_number = self._products[name]
        assert level is not None
        parts = []
        for end, number in numbers.items():
            slopes = {key.removesuffix(end): w for key, w in weights.items() if key.endswith(end)}
            parts.append(level.lookup(slopes | {"": math.nan}, 0.0) * number)
        total = apply("sum", *parts)
        return total if has_number is None else where(has_number, total, math.nan)

    def _multiply(self, term: formula.Term) -> _Product:
        blocks: list[dict[str, Expression]] = []
        levels: list[Expression] = []
        for factor in term:
            if isinstance(factor, factors.Spline):
                basis = _spline_basis(factor, self._compute(factor.of))
                blocks.append({f"[{at}]": column for at, column in enumerate(basis)})
                continue
            number: Expression | None
            text: Expression | None
            if isinstance(factor, factors.Arithmetic):
                number, text = self._compute(factor), None
            elif isinstance(factor, factors.Category):
                number, text = None, self._inputs.level(factor.fields[0])
            else:
                number, text = self._raw(factor.name)
            if text is not None:
                levels.append(text)
                number = where(text.equals(""), number or math.nan, 1)
            assert number is not None
            blocks.append({"": number})
        numbers = {}
        for picks in product(*(block.items() for block in blocks)):
            ends, columns = zip(*picks, strict=True)
            numbers["".join(ends)] = finite(reduce(Expression.__mul__, columns))
        has_number = None
        if len(levels) == len(term):
            has_number = reduce(Expression.__or__, (level.equals("") for level in levels))
        return _Product(numbers, reduce(_join_levels, levels) if levels else None, has_number)

    def _compute(self, factor: factors.Arithmetic) -> Expression:
        compute: Any = factor.compute
        return finite(compute(lambda name: self._inputs.value(name).number))


def _join_levels(left: Expression, right: Expression) -> Expression:
    joined = apply("join", apply("join", left, ":"), right)
    return where(left.equals(""), right, where(right.equals(""), left, joined))


def _spline_basis(spline: factors.Spline, number: Expression) -> list[Expression]:
    """The recursion of Cox and de Boor. None stands for a function that is zero everywhere."""
    knots: list[float] = spline._basis.t.tolist()
    x = apply("least", apply("greatest", number, knots[0]), knots[-1])
    basis: list[Expression | None] = [
        where(~(x < left) if right == knots[-1] else ~(x < left) & (x < right), 1, 0)
        if left < right
        else None
        for left, right in pairwise(knots)
    ]
    for degree in range(1, spline.degree + 1):
        raised: list[Expression | None] = []
        for at, (rising, falling) in enumerate(pairwise(basis)):
            start, end = knots[at], knots[at + degree + 1]
            parts = []
            if rising is not None:
                parts.append((x - start) / (knots[at + degree] - start) * rising)
            if falling is not None:
                parts.append((x - end) / (knots[at + 1] - end) * falling)
            raised.append(apply("sum", *parts) if parts else None)
        basis = raised
    is_missing = apply("isnan", number)
    return [where(is_missing, math.nan, column or 0.0) for column in basis[1:]]
