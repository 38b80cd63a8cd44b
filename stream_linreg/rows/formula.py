"""Formulas in the syntax of R and patsy, parsed by respelling them for Python's `ast`."""

import ast
import math
import re
from collections.abc import Iterable
from dataclasses import replace
from itertools import pairwise
from typing import Any

from stream_linreg.errors import StreamLinregError
from stream_linreg.rows.factors import Category, Factor, Field, Spline, arithmetic

Term = tuple[Factor, ...]
"""A product of factors."""

MAX_LENGTH = 10_000
MAX_TERMS = 1_000
MAX_DEGREE = 10
MAX_SPLINE_WIDTH = 100
MAX_TERM_WIDTH = 1_000

_TOKEN = re.compile(
    r"(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?)"
    r"|`(?P<quoted>[^`]+)`"
    r"|(?P<name>[^\W\d](?:[\w.]|\[\d+\])*)"
    r"|\*\*|\S"
)
# Outside calls, `:` binds tighter than `*`, and `*` tighter than `+`. These do so in Python.
_BETWEEN_TERMS = {"+": "|", "*": "&", ":": "@", "^": "**", "**": "**", "(": "(", ")": ")"}
_INSIDE_CALLS = {"^": "**"} | {sign: sign for sign in ("**", *"+-*/()[],=")}
_HINTS = {
    "~": "give only the right side, and the label with --label",
    "-": "leave fields out with --ignore or --no-intercept, and subtract with I(a - b)",
    "/": "divide with I(a / b)",
}


def parse_formula(formula: str) -> tuple[dict[str, Term], list[Spline]]:
    """The formula's terms by name, each once, and every call of `bs` in it."""
    if len(formula) > MAX_LENGTH:
        raise _error(f"it is longer than {MAX_LENGTH} characters")
    source, names, closings = _respell(formula)
    expander = _Expander(closings)
    try:
        tree = ast.parse(source, mode="eval").body
        for node in ast.walk(tree):
            if isinstance(node, ast.Name):
                node.id = names[node.id]
            elif isinstance(node, ast.keyword) and node.arg:
                node.arg = names[node.arg]
        terms = expander.expand(tree)
    except (SyntaxError, RecursionError, MemoryError, OverflowError):
        raise _error('it cannot be read; write it like "a:b + log(c) + I(d**2)"') from None
    return {":".join(factor.name for factor in term): term for term in terms}, expander.splines


def _respell(formula: str) -> tuple[str, dict[str, str], dict[int, int]]:
    """Python source, what its names stand for, and where in the formula each token ends."""
    source = ""
    names: dict[str, str] = {}
    closings = {}
    open_calls: list[bool] = []
    after_name = False
    for token in _TOKEN.finditer(formula):
        text, name = token[0], token["quoted"] or token["name"]
        if name:
            text = f"n{len(names)}"
            names[text] = name.removeprefix("np.") if token["name"] else name
        elif not token["number"]:
            spellings = _INSIDE_CALLS if any(open_calls) else _BETWEEN_TERMS
            if text not in spellings:
                hint = _HINTS.get(text, "put a field with an odd name in `backticks`")
                raise _error(f"{text!r} is not expected at character {token.start() + 1}; {hint}")
            if text == "(":
                open_calls.append(after_name)
            elif text == ")" and open_calls:
                open_calls.pop()
            text = spellings[text]
        after_name = bool(name)
        source += f"{text} "
        closings[len(source) - 1] = token.start()
    return source, names, closings


class _Expander:
    def __init__(self, closings: dict[int, int]) -> None:
        self._closings = closings
        self.splines: list[Spline] = []

    def expand(self, node: ast.expr) -> list[Term]:
        match node:
            case ast.BinOp(left=left, op=ast.BitOr(), right=right):
                return _distinct(self.expand(left) + self.expand(right))
            case ast.BinOp(left=left, op=ast.MatMult(), right=right):
                return _cross(self.expand(left), self.expand(right))
            case ast.BinOp(left=left, op=ast.BitAnd(), right=right):
                first, second = self.expand(left), self.expand(right)
                return _distinct(first + second + _cross(first, second))
            case ast.BinOp(left=ast.BinOp() as left, op=ast.Pow(), right=right):
                terms = base = self.expand(left)
                for _ in range(_whole(right, "a power of several terms", MAX_DEGREE) - 1):
                    terms = _distinct(terms + _cross(terms, base))
                return terms
            case ast.BinOp(op=ast.Pow()):
                return [(arithmetic(_call("I", node)),)]
            case ast.Name(id=name):
                return [(Field(name),)]
            case ast.Call(func=ast.Name(id="C" | "factor"), args=[ast.Name(id=name)], keywords=[]):
                return [(Category(f"C({name})", (name,)),)]
            case ast.Call(func=ast.Name(id="poly"), args=[of, *_]):
                return _powers(of, node)
            case ast.Call(func=ast.Name(id="bs"), args=[of, *_]):
                return [(self._spline(of, node),)]
        return [(arithmetic(node),)]

    def _spline(self, of: ast.expr, call: ast.Call) -> Spline:
        given = _arguments(call, ("df", "knots", "degree", "lower_bound", "upper_bound"))
        inner = arithmetic(of)
        name = f"bs({inner.name})"
        degree = _whole(given["degree"], "degree", MAX_DEGREE) if "degree" in given else 3
        width = _whole(given["df"], "df", MAX_SPLINE_WIDTH) if "df" in given else max(5, degree)
        knots = None
        if "knots" in given:
            if not isinstance(given["knots"], ast.List):
                raise _error(f"the knots of {name} must be a list, such as knots=[10, 20]")
            knots = tuple(sorted(map(_number, given["knots"].elts)))
            if "df" in given and width != len(knots) + degree:
                raise _error(f"df and knots of {name} disagree; give one of them")
            width = len(knots) + degree
        if not degree <= width <= MAX_SPLINE_WIDTH:
            raise _error(f"df of {name} must be from its degree, {degree}, to {MAX_SPLINE_WIDTH}")
        lower, upper = (
            _number(given[bound]) if bound in given else None
            for bound in ("lower_bound", "upper_bound")
        )
        points = [point for point in (lower, *(knots or ()), upper) if point is not None]
        if not all(0 < right - left < math.inf for left, right in pairwise(points)):
            raise _error(f"{name} needs lower_bound < knots < upper_bound, all different")

        closing = self._closings[call.end_col_offset or 0]
        spline = Spline(name, inner, degree, width, knots, lower, upper, closing)
        self.splines.append(spline)
        first = next(other for other in self.splines if other.name == name)
        if replace(first, of=inner, closing=closing) != spline:
            raise _error(f"{name} occurs twice with different settings; make them the same")
        return spline


def _powers(of: ast.expr, call: ast.Call) -> list[Term]:
    given = _arguments(call, ("degree", "raw"))
    if "degree" not in given:
        raise _error("poly needs a degree, as in poly(x, 3)")
    degree = _whole(given["degree"], "the degree of poly", MAX_DEGREE)
    first = Field(of.id) if isinstance(of, ast.Name) else arithmetic(_call("I", of))
    powers = (ast.BinOp(of, ast.Pow(), ast.Constant(power)) for power in range(2, degree + 1))
    return [(first,), *((arithmetic(_call("I", power)),) for power in powers)]


def _cross(left: list[Term], right: list[Term]) -> list[Term]:
    return _distinct(
        tuple({factor.name: factor for factor in (*one, *other)}.values())
        for one in left
        for other in right
    )


def _distinct(terms: Iterable[Term]) -> list[Term]:
    """`a:b` and `b:a` are one term."""
    known: dict[frozenset[str], Term] = {}
    for term in terms:
        known.setdefault(frozenset(factor.name for factor in term), term)
        if len(known) > MAX_TERMS:
            raise _error(f"it expands to more than {MAX_TERMS} terms")
        if math.prod(part.width for part in term if isinstance(part, Spline)) > MAX_TERM_WIDTH:
            raise _error(f"a product of splines has more than {MAX_TERM_WIDTH} columns")
    return list(known.values())


def _arguments(call: ast.Call, parameters: tuple[str, ...]) -> dict[Any, ast.expr]:
    """The arguments after the first, by name."""
    given: dict[Any, ast.expr] = dict(zip(parameters, call.args[1:], strict=False))
    given |= {keyword.arg: keyword.value for keyword in call.keywords}
    if len(given) != len(call.args) - 1 + len(call.keywords) or given.keys() - set(parameters):
        raise _error(f"{ast.unparse(call.func)} takes a field, then {', '.join(parameters)}")
    return given


def _number(node: ast.expr) -> float:
    match node:
        case ast.Constant(value=int() | float() as number) if math.isfinite(number):
            return float(number)
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return -_number(operand)
    raise _error(f"{ast.unparse(node)} should be a number")


def _whole(node: ast.expr, what: str, most: int) -> int:
    number = _number(node)
    if not number.is_integer() or not 1 <= number <= most:
        raise _error(f"{what} must be a whole number from 1 to {most}")
    return int(number)


def _call(function: str, argument: ast.expr) -> ast.Call:
    return ast.Call(ast.Name(function), [argument], [])


def _error(cause: str) -> StreamLinregError:
    return StreamLinregError(f"--formula: {cause}")
