"""What a formula's terms are made of. Arithmetic is interpreted, never run as code."""

import ast
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from stream_linreg.errors import StreamLinregError
from stream_linreg.maths.arrays import Floats

FUNCTIONS: dict[str, Callable[..., Any]] = {
    "I": np.positive,
    "abs": np.abs,
    "cos": np.cos,
    "exp": np.exp,
    "log": np.log,
    "log10": np.log10,
    "log1p": np.log1p,
    "log2": np.log2,
    "sin": np.sin,
    "sqrt": np.sqrt,
}
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Pow: np.power,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
}

NumberOf = Callable[[str], Floats]
"""Gives a field's numbers by its name."""


@dataclass(frozen=True)
class Field:
    """A field as it is: a number in some rows, and perhaps text in others."""

    name: str

    @property
    def fields(self) -> tuple[str, ...]:
        return (self.name,)


@dataclass(frozen=True)
class Category:
    """`C(x)`: a field whose numbers are codes."""

    name: str
    fields: tuple[str]


@dataclass(frozen=True)
class Arithmetic:
    name: str
    fields: tuple[str, ...]
    compute: Callable[[NumberOf], Floats]

    def values(self, number_of: NumberOf) -> Floats:
        with np.errstate(all="ignore"):
            values = self.compute(number_of)
        return np.where(np.isfinite(values), values, np.nan)


@dataclass(frozen=True)
class Spline:
    """B-splines without the first, which the intercept stands for. Knots are evenly spaced
    unless given."""

    name: str
    of: Arithmetic
    degree: int
    width: int
    knots: tuple[float, ...] | None
    lower: float | None
    upper: float | None
    closing: int
    """Where the call's last bracket stands in the formula."""

    @property
    def fields(self) -> tuple[str, ...]:
        return self.of.fields

    def values(self, number_of: NumberOf) -> Floats:
        """Shape (rows, width)."""
        values: Floats = self._basis(np.clip(self.of.values(number_of), self.lower, self.upper))
        return values

    @cached_property
    def _basis(self) -> Any:
        from scipy.interpolate import BSpline

        assert self.lower is not None and self.upper is not None
        even = np.linspace(self.lower, self.upper, self.width - self.degree + 2)[1:-1]
        inner = even if self.knots is None else self.knots
        ends = np.ones(self.degree + 1)
        knots = np.concatenate((self.lower * ends, inner, self.upper * ends))
        return BSpline(knots, np.eye(self.width + 1)[:, 1:], self.degree)


Factor = Field | Category | Arithmetic | Spline


def arithmetic(node: ast.expr) -> Arithmetic:
    fields: list[str] = []
    compute = _interpret(node, fields)
    if not fields:
        raise StreamLinregError(f"--formula: {ast.unparse(node)} uses no field")
    return Arithmetic(
        ast.unparse(node).replace(" ** ", "**"), tuple(dict.fromkeys(fields)), compute
    )


def _interpret(node: ast.expr, fields: list[str]) -> Callable[[NumberOf], Any]:
    match node:
        case ast.Name(id=name):
            fields.append(name)
            return lambda number_of: number_of(name)
        case ast.Constant(value=int() | float() as number):
            constant = float(number)
            return lambda _: constant
        case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
            function, operands = _OPERATORS[type(op)], [left, right]
        case ast.UnaryOp(op=sign, operand=operand) if type(sign) in _OPERATORS:
            function, operands = _OPERATORS[type(sign)], [operand]
        case ast.Call(func=ast.Name(id=name), args=[operand], keywords=[]) if name in FUNCTIONS:
            function, operands = FUNCTIONS[name], [operand]
        case _:
            raise StreamLinregError(
                f"--formula cannot compute {ast.unparse(node)}: it knows + - * / **, "
                f"{', '.join(FUNCTIONS)}, and as terms C, poly and bs"
            )
    parts = [_interpret(operand, fields) for operand in operands]
    return lambda number_of: function(*(part(number_of) for part in parts))
