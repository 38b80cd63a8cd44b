"""The model as one SQL query, in DuckDB's dialect."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from stream_linreg.errors import StreamLinregError
from stream_linreg.model.exports.expression import Expression, in_order
from stream_linreg.model.exports.scoring import outputs_of
from stream_linreg.model.snapshot import Snapshot
from stream_linreg.rows.values import MISSING_WORDS

TABLE = "input_rows"

_STEP = "_linreg_"
_TERMS_PER_BRACKET = 50
_MINUS_INFINITY = "CAST('-inf' AS DOUBLE)"
_NAN = "CAST('nan' AS DOUBLE)"
_TEXT = r"coalesce(regexp_replace(CAST({0} AS VARCHAR), '^[\s\pZ]+|[\s\pZ]+$', '', 'g'), '')"
# The cast to a boolean reads true and false, and fails on other text as a prediction would.
_NUMBER = (
    "nullif(coalesce(TRY_CAST({0} AS DOUBLE), CASE WHEN trim(CAST({0} AS VARCHAR)) NOT IN ({1}) "
    f"THEN CAST(CAST({{0}} AS BOOLEAN) AS DOUBLE) END), {_NAN})"
)
_DOT = (
    "list_dot_product(list_transform(list_select(CAST({0} AS DOUBLE[]), {1}), "
    "lambda item: coalesce(item, 0)), {2})"
)


def _logarithm(function: str) -> str:
    return f"CASE WHEN {{0}} > 0 THEN {function}({{0}}) WHEN {{0}} = 0 THEN {_MINUS_INFINITY} END"


# Outside their domains SQL's functions raise errors, where a formula's value is just missing.
_TEMPLATES = {
    "absolute": "abs({0})",
    "add": "({0} + {1})",
    "cos": "CASE WHEN isfinite({0}) THEN cos({0}) END",
    "divide": "CASE WHEN {1} = 0 THEN {0} * pow({1}, -1) ELSE {0} / {1} END",
    "equal": "({0} = {1})",
    "exp": "exp({0})",
    "floor": "floor({0})",
    "isnan": "({0} IS NULL)",
    "join": "({0} || {1})",
    "less": "coalesce({0} < {1}, false)",
    "log": _logarithm("ln"),
    "log10": _logarithm("log10"),
    "log2": _logarithm("log2"),
    "logical_and": "({0} AND {1})",
    "logical_not": "(NOT {0})",
    "logical_or": "({0} OR {1})",
    "multiply": "({0} * {1})",
    "negative": "(- {0})",
    "parse": "CAST({0} AS DOUBLE)",
    "positive": "{0}",
    "power": f"pow(coalesce({{0}}, {_NAN}), coalesce({{1}}, {_NAN}))",
    "sin": "CASE WHEN isfinite({0}) THEN sin({0}) END",
    "sqrt": "CASE WHEN {0} >= 0 THEN sqrt({0}) END",
    "subtract": "({0} - {1})",
    "where": "CASE WHEN {0} THEN {1} ELSE {2} END",
}


def to_sql(snapshot: Snapshot) -> str:
    """A query that gives the columns of `input_rows`, plus the model's outputs."""
    outputs = outputs_of(snapshot)
    expressions = in_order(outputs.values())
    _check_names(expressions)
    uses: Counter[Expression] = Counter(outputs.values())
    for expression in expressions:
        template = _TEMPLATES.get(expression.operation, "")
        for at, operand in enumerate(expression.operands):
            repeats = template.count(f"{{{at}}}")
            uses[operand] += max(repeats, 1)

    # What is used twice becomes a column, in the first step at which its operands exist.
    texts: dict[Expression, str] = {}
    depths: dict[Expression, int] = {}
    steps: dict[int, list[str]] = defaultdict(list)
    helpers: list[str] = []
    for expression in expressions:
        text = _render(expression, [texts[operand] for operand in expression.operands])
        depth = max((depths[operand] for operand in expression.operands), default=0)
        if uses[expression] > 1 and expression.operation != "constant":
            depth += 1
            helpers.append(f"{_STEP}{len(helpers) + 1}")
            steps[depth].append(f"{text} AS {helpers[-1]}")
            text = helpers[-1]
        texts[expression], depths[expression] = text, depth

    table, clauses = TABLE, []
    for depth in sorted(steps):
        clauses.append(f"step_{depth} AS (\n{_select('*', steps[depth], table)}\n)")
        table = f"step_{depth}"
    results = [f"{texts[output]} AS {_name(name)}" for name, output in outputs.items()]
    inputs = f"COLUMNS(lambda name: NOT starts_with(name, '{_STEP}'))" if helpers else "*"
    return (
        f"-- stream-linreg model, version {snapshot.version}, for a table or view {TABLE}.\n"
        + (f"WITH {', '.join(clauses)}\n" if clauses else "")
        + f"{_select(inputs, results, table)}\n"
    )


def _select(first: str, columns: Sequence[str], table: str) -> str:
    return ",\n  ".join((f"SELECT {first}", *columns)) + f"\nFROM {table}"


def _check_names(expressions: Iterable[Expression]) -> None:
    known: dict[str, str] = {}
    for expression in expressions:
        if expression.operation in ("number", "text", "dot"):
            name = expression.detail[0] if expression.operation == "dot" else expression.detail
            if known.setdefault(name.lower(), name) != name:
                raise StreamLinregError(
                    f"SQL cannot tell the fields {known[name.lower()]!r} and {name!r} apart: "
                    "rename one, or export to ONNX"
                )


def _render(expression: Expression, operands: list[str]) -> str:
    detail = expression.detail
    match expression.operation:
        case "constant":
            return _literal(detail)
        case "text":
            return _TEXT.format(_name(detail))
        case "number":
            return _NUMBER.format(_name(detail), ", ".join(map(_literal, sorted(MISSING_WORDS))))
        case "dot":
            name, weights = detail
            return _DOT.format(_name(name), [key + 1 for key in weights], _list(weights.values()))
        case "sum":
            # The parser limits how deep an expression is, and a chain of sums counts in full.
            while len(operands) > 1:
                starts = range(0, len(operands), _TERMS_PER_BRACKET)
                operands = [
                    "(" + "\n    + ".join(operands[at : at + _TERMS_PER_BRACKET]) + ")"
                    for at in starts
                ]
            return operands[0]
        case "least" | "greatest":
            return f"{expression.operation}({', '.join(operands)})"
        case "lookup":
            table, default = detail
            if not table:
                return _literal(default)
            place = f"list_position({_list(table)}, {operands[0]})"
            return f"{_list([default, *table.values()])}[coalesce({place}, 0) + 1]"
        case "pick":
            return f"{_list(detail)}[CAST({operands[0]} AS INTEGER) + 1]"
        case "matches":
            return f"regexp_full_match({operands[0]}, {_literal(detail)})"
        case "digits":
            pattern = _literal(f"^{detail[0]}(\\d{{{detail[1]}}})")
            return f"TRY_CAST(regexp_extract({operands[0]}, {pattern}, 1) AS DOUBLE)"
    return _TEMPLATES[expression.operation].format(*operands)


def _name(name: str) -> str:
    if not name or "\0" in name or name.lower().startswith(_STEP):
        raise StreamLinregError(f"the query cannot have a column named {name!r}: rename the field")
    return '"' + name.replace('"', '""') + '"'


def _list(values: Iterable[float | str]) -> str:
    return f"[{', '.join(map(_literal, values))}]"


def _literal(value: float | str) -> str:
    if isinstance(value, str):
        quoted = "'" + value.replace("'", "''") + "'"
        return "(" + quoted.replace("\0", "' || chr(0) || '") + ")" if "\0" in value else quoted
    if isinstance(value, int):
        return str(value)
    if not math.isfinite(value):
        return "CAST(NULL AS DOUBLE)" if math.isnan(value) else f"CAST('{value}' AS DOUBLE)"
    # Without an exponent it would be a decimal.
    return repr(value) if "e" in repr(value) else f"{value!r}e0"
