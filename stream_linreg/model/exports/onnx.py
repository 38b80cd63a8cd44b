"""The model as an ONNX graph in double precision, with one input for each field."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from stream_linreg.errors import StreamLinregError
from stream_linreg.model.exports.expression import Expression, in_order
from stream_linreg.model.exports.scoring import outputs_of
from stream_linreg.model.snapshot import Snapshot

_STEP = "_linreg_"
_OPSETS = {"": 20, "ai.onnx.ml": 4}
_IR_VERSION = 9
_OPERATORS = {
    "absolute": "Abs",
    "add": "Add",
    "cos": "Cos",
    "divide": "Div",
    "equal": "Equal",
    "exp": "Exp",
    "floor": "Floor",
    "greatest": "Max",
    "isnan": "IsNaN",
    "join": "StringConcat",
    "least": "Min",
    "less": "Less",
    "log": "Log",
    "logical_and": "And",
    "logical_not": "Not",
    "logical_or": "Or",
    "multiply": "Mul",
    "negative": "Neg",
    "positive": "Identity",
    "power": "Pow",
    "sin": "Sin",
    "sqrt": "Sqrt",
    "subtract": "Sub",
    "sum": "Sum",
    "where": "Where",
}
_BASES = {"log2": 2, "log10": 10}
# ONNX cannot cut a string, so a digit is put together from its bits: those digits that have each.
_DIGITS_BY_BIT = {1: "13579", 2: "2367", 4: "4567", 8: "89"}


def to_onnx(snapshot: Snapshot) -> bytes:
    try:
        import onnx
    except ImportError:
        raise StreamLinregError(
            "the ONNX export needs an extra: pip install 'stream-linreg[onnx]'"
        ) from None

    outputs = outputs_of(snapshot)
    graph = _Graph(onnx)
    tensors: dict[Expression, str] = {}
    for expression in in_order(outputs.values()):
        tensors[expression] = graph.render(expression, [tensors[o] for o in expression.operands])
    if not graph.inputs:
        raise StreamLinregError("the model uses no field yet, so an ONNX graph would have no input")
    for name in graph.inputs:
        if not name or name in outputs or name.startswith(_STEP):
            raise StreamLinregError(
                f"the graph cannot have an input named {name!r}: rename the field"
            )

    results = []
    for name, output in outputs.items():
        graph.nodes.append(onnx.helper.make_node("Identity", [tensors[output]], [name]))
        kind = (
            graph.tensor(output.detail).data_type
            if output.operation == "pick"
            else onnx.TensorProto.DOUBLE
        )
        results.append(onnx.helper.make_tensor_value_info(name, kind, ["rows"]))
    model = onnx.helper.make_model(
        onnx.helper.make_graph(graph.nodes, "stream-linreg", list(graph.inputs.values()), results),
        opset_imports=[onnx.helper.make_opsetid(*opset) for opset in _OPSETS.items()],
        ir_version=_IR_VERSION,
        producer_name="stream-linreg",
        model_version=snapshot.version,
    )
    return bytes(model.SerializeToString())


class _Graph:
    def __init__(self, onnx: Any) -> None:
        self._onnx = onnx
        self._types = onnx.TensorProto
        self.nodes: list[Any] = []
        self.inputs: dict[str, Any] = {}

    def render(self, expression: Expression, operands: list[str]) -> str:
        """Add the nodes that compute an expression, and give the name of the result."""
        detail = expression.detail
        match expression.operation:
            case "constant":
                return self._constant(detail)
            case "number":
                return self._input(detail, self._types.DOUBLE, ["rows"])
            case "text":
                return self._input(detail, self._types.STRING, ["rows"])
            case "dot":
                name, weights = detail
                vectors = self._input(name, self._types.DOUBLE, ["rows", "width"])
                items = self._node("Gather", vectors, self._constant(list(weights)), axis=1)
                return self._node("MatMul", items, self._constant(list(weights.values())))
            case "lookup":
                return self._lookup(operands[0], *detail)
            case "pick":
                index = self._node("Cast", *operands, to=self._types.INT64)
                return self._node("Gather", self._constant(detail), index)
            case "matches":
                return self._node("RegexFullMatch", *operands, pattern=detail)
            case "parse":
                return self._node("Cast", *operands, to=self._types.DOUBLE)
            case "digits":
                return self._digits(operands[0], *detail)
            case "log2" | "log10":
                base = self._constant(math.log(_BASES[expression.operation]))
                return self._node("Div", self._node("Log", *operands), base)
        return self._node(_OPERATORS[expression.operation], *operands)

    def tensor(self, values: Any) -> Any:
        is_text = isinstance(values[0] if isinstance(values, list) else values, str)
        return self._onnx.numpy_helper.from_array(np.array(values, object if is_text else None))

    def _node(self, operator: str, *operands: str, **attributes: Any) -> str:
        name = f"{_STEP}{len(self.nodes)}"
        self.nodes.append(self._onnx.helper.make_node(operator, operands, [name], **attributes))
        return name

    def _constant(self, values: float | str | Sequence[Any]) -> str:
        return self._node("Constant", value=self.tensor(values))

    def _input(self, name: str, kind: int, shape: list[str]) -> str:
        wanted = self._onnx.helper.make_tensor_value_info(name, kind, shape)
        if self.inputs.setdefault(name, wanted) != wanted:
            raise StreamLinregError(f"the field {name!r} would need two ONNX types: export to SQL")
        return name

    def _lookup(self, key: str, table: dict[Any, float | str], default: float | str) -> str:
        # The operator needs an entry, and only a table of codes can be empty.
        table = table or {0.0: default}
        return self._node(
            "LabelEncoder",
            key,
            domain="ai.onnx.ml",
            keys_tensor=self.tensor(list(table)),
            values_tensor=self.tensor(list(table.values())),
            default_tensor=self.tensor([default]),
        )

    def _digits(self, text: str, before: str, count: int) -> str:
        zero = self._constant(0.0)
        parts = []
        for place in range(count):
            for bit, digits in _DIGITS_BY_BIT.items():
                pattern = f"{before}\\d{{{place}}}[{digits}].*"
                is_set = self._node("RegexFullMatch", text, pattern=pattern)
                worth = self._constant(float(bit * 10 ** (count - 1 - place)))
                parts.append(self._node("Where", is_set, worth, zero))
        return self._node("Sum", *parts)
