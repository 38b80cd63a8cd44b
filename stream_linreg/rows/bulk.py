"""Ways to work through many small objects without a Python step for each."""

from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from typing import TypeVar

import msgspec
import numpy as np

from stream_linreg.maths.arrays import Floats

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

JSON_ERRORS = (msgspec.DecodeError, ValueError, RecursionError)
"""What decoding raises for bad content. Text that is not UTF-8 gives a `ValueError`."""

PACKED_FLOAT = 9
"""MessagePack writes a float as one marker byte and eight big-endian bytes."""


def decode_each(
    decode: Callable[[_Item], _Result], items: Iterable[_Item]
) -> tuple[list[_Result], list[int]]:
    """The results of the items that decode, and the positions of those that do not.

    `list.extend` keeps what it had when an error stops it, and the iterator then resumes after
    the bad item. So nothing is decoded twice.
    """
    results: list[_Result] = []
    failed: list[int] = []
    pending = map(decode, items)
    while True:
        try:
            results.extend(pending)
        except JSON_ERRORS:
            failed.append(len(results) + len(failed))
        else:
            return results, failed


def chain_floats(lists: Iterable[Sequence[float]]) -> Floats:
    """Lists that hold only `float` objects, end to end. Packing beats numpy's own conversion."""
    floats = list(chain.from_iterable(lists))
    packed = msgspec.msgpack.encode(floats)
    body = np.frombuffer(packed, "u1,>f8", offset=len(packed) - PACKED_FLOAT * len(floats))
    return body["f1"].astype(np.float64)
