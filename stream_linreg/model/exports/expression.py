"""Expressions over columns, which each export format renders in its own way.

A missing number is NaN, or NULL in SQL, and missing text is empty. Besides numpy's functions,
which go by their own names, the operations are:

| Operation                      | Gives                                                 |
|--------------------------------|-------------------------------------------------------|
| `number`, `text`               | the input column named by `detail`                    |
| `constant`                     | `detail`                                              |
| `dot`                          | a vector input times weights: (name, {index: weight}) |
| `sum`, `least`, `greatest`     | that of any number of operands                        |
| `where(test, then, otherwise)` | a choice                                              |
| `lookup(key)`                  | from `detail` = (table, default)                      |
| `pick(index)`                  | that item of `detail`                                 |
| `join(left, right)`            | the texts end to end                                  |
| `matches(text)`                | whether all of the text fits the RE2 pattern `detail` |
| `parse(text)`                  | the number that the text is known to be               |
| `digits(text)`                 | the number in `detail` = (pattern before it, digits)  |
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

Operand: TypeAlias = "Expression | float | str"


@dataclass(frozen=True, eq=False)
class Expression:
    operation: str
    operands: tuple["Expression", ...] = ()
    detail: Any = None

    def __array_ufunc__(self, function: np.ufunc, _method: str, *operands: Operand) -> "Expression":
        """Lets a formula's own arithmetic build an expression instead of computing."""
        if function is np.log1p:
            return _log1p(self)
        return apply(function.__name__, *operands)

    def __add__(self, other: Operand) -> "Expression":
        return apply("add", self, other)

    def __sub__(self, other: Operand) -> "Expression":
        return apply("subtract", self, other)

    def __mul__(self, other: Operand) -> "Expression":
        return apply("multiply", self, other)

    def __truediv__(self, other: Operand) -> "Expression":
        return apply("divide", self, other)

    def __lt__(self, other: Operand) -> "Expression":
        return apply("less", self, other)

    def __and__(self, other: Operand) -> "Expression":
        return apply("logical_and", self, other)

    def __or__(self, other: Operand) -> "Expression":
        return apply("logical_or", self, other)

    def __invert__(self) -> "Expression":
        return apply("logical_not", self)

    def equals(self, other: Operand) -> "Expression":
        return apply("equal", self, other)

    def matches(self, pattern: str) -> "Expression":
        return Expression("matches", (self,), pattern)

    def lookup(self, table: Mapping[Any, float | str], default: float | str) -> "Expression":
        return Expression("lookup", (self,), (table, default))


def apply(operation: str, *operands: Operand) -> Expression:
    return Expression(operation, tuple(map(_as_expression, operands)))


def where(test: Expression, then: Operand, otherwise: Operand) -> Expression:
    return apply("where", test, then, otherwise)


def finite(number: Expression) -> Expression:
    """Missing where the number is infinite or undefined."""
    return where(apply("absolute", number) < np.inf, number, np.nan)


def in_order(results: Iterable[Expression]) -> list[Expression]:
    """All that the results are made of, each once and after its operands."""
    done: dict[Expression, None] = {}
    stack = [(result, False) for result in results][::-1]
    while stack:
        expression, is_ready = stack.pop()
        if is_ready:
            done[expression] = None
        elif expression not in done:
            stack.append((expression, True))
            stack += [(operand, False) for operand in reversed(expression.operands)]
    return list(done)


def _log1p(number: Expression) -> Expression:
    """Neither format has it. The ratio makes up for what adding 1 rounds away."""
    rounded = number + 1
    return where(rounded.equals(1), number, apply("log", rounded) * (number / (rounded - 1)))


def _as_expression(operand: Operand) -> Expression:
    if isinstance(operand, Expression):
        return operand
    return Expression("constant", (), operand if isinstance(operand, str) else float(operand))
