"""A hint to the processor, for compiled loops that jump about in a table larger than its cache."""

from typing import Any

from llvmlite import ir  # type: ignore[import-untyped]
from numba import types
from numba.extending import intrinsic

_TO_READ, _TO_KEEP_CLOSE, _AS_DATA = 0, 3, 1


def _prefetch(_typing: Any, array: Any, _item: Any) -> Any:
    """Start loading an item of a row-major array, counted flat. It changes no result."""

    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        first = context.make_array(array)(context, builder, arguments[0]).data
        address = builder.gep(first, [arguments[1]])
        given = [address, *map(ir.IntType(32), (_TO_READ, _TO_KEEP_CLOSE, _AS_DATA))]
        kind = ir.FunctionType(ir.VoidType(), [value.type for value in given])
        builder.call(builder.module.declare_intrinsic("llvm.prefetch", [address.type], kind), given)

    return types.void(array, types.int64), generate


prefetch: Any = intrinsic(_prefetch)
