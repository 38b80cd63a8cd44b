"""A snapshot's prediction as expressions over its input columns: `Model.predict` without rows."""

import math
from collections.abc import Sequence
from functools import reduce
from itertools import pairwise, product
from typing import Any, NamedTuple

from stream_linreg.errors import StreamLinregError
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
    """A formula's term. Where a factor is missing, so are its numbers and its level."""

    numbers: dict[str, Expression]
    """By suffix: one number, or one for each spline. Empty if all factors are categories."""
    level: Expression | None


class _Fields:
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._inputs = Inputs(snapshot)
        text = (snapshot.inputs.formula or "").strip()
        terms = formula.parse_formula(text)[0] if text else {}
        self._numbers: dict[str, Expression] = {}
        self._products: dict[str, _Product] = {}
        for name, term in terms.items():
            if term != (factors.Field(name),):
                found = self._products[name] = self._multiply(name, term)
                if found.level is None:
                    self._numbers |= {name + end: number for end, number in found.numbers.items()}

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

        number, text = self._value(field)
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

    def _value(self, field: Field) -> tuple[Expression | None, Expression | None]:
        name = field.name
        if field.kind == "number" and name in self._numbers:
            return self._numbers[name], None
        if name in self._products:
            found = self._products[name]
            if field.kind != "category" or found.level is None or found.numbers:
                raise _unclear(name)
            return None, found.level
        if any(name.startswith(f"{term}[") for term in self._products):
            raise _unclear(name)
        number, text = self._inputs.value(name)
        return (None if self._inputs.has_only_levels(name) else number), text

    def _entries(self, name: str, weights: dict[str, float]) -> Expression:
        if name == self._snapshot.inputs.vector:
            return Expression(
                "dot", (), (name, {int(key): w for key, w in weights.items()} or {0: 0.0})
            )
        found = self._products.get(name)
        if found is None or found.level is None or not found.numbers:
            raise _unclear(name)
        parts = []
        for end, number in found.numbers.items():
            slopes = {key.removesuffix(end): w for key, w in weights.items() if key.endswith(end)}
            parts.append(found.level.lookup(slopes | {"": math.nan}, 0.0) * number)
        return apply("sum", *parts)

    def _multiply(self, name: str, term: formula.Term) -> _Product:
        blocks: list[dict[str, Expression]] = []
        levels: list[Expression] = []
        for factor in term:
            if isinstance(factor, factors.Spline):
                basis = _spline_basis(factor, self._compute(factor.of))
                blocks.append({f"[{at}]": column for at, column in enumerate(basis)})
            elif isinstance(factor, factors.Arithmetic):
                blocks.append({"": self._compute(factor)})
            elif isinstance(factor, factors.Category):
                levels.append(self._inputs.level(factor.fields[0]))
            elif self._inputs.kinds.get(factor.name) == "mixed":
                raise _unclear(name)
            else:
                number, text = self._inputs.value(factor.name)
                if text is None:
                    blocks.append({"": number})
                else:
                    levels.append(text)
        numbers = {
            "".join(end for end, _ in picks): finite(
                reduce(Expression.__mul__, (n for _, n in picks))
            )
            for picks in product(*(block.items() for block in blocks))
            if picks
        }
        return _Product(numbers, reduce(_join_levels, levels) if levels else None)

    def _compute(self, factor: factors.Arithmetic) -> Expression:
        compute: Any = factor.compute
        return finite(compute(lambda name: self._inputs.value(name).number))


def _join_levels(left: Expression, right: Expression) -> Expression:
    joined = apply("join", apply("join", left, ":"), right)
    return where(left.equals("") | right.equals(""), "", joined)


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


def _unclear(name: str) -> StreamLinregError:
    return StreamLinregError(
        f"the term {name!r} cannot be exported, since a field of it holds both numbers and text "
        "or is not described in the snapshot: name that field in --categorical, "
        "or use the JSON snapshot"
    )
