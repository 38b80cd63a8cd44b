"""Ways to work through many small objects without a Python step for each."""

from collections.abc import Callable, Iterable
from typing import TypeVar

import msgspec
import numpy as np

from stream_linreg.maths.arrays import Floats

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

JSON_ERRORS = (msgspec.DecodeError, ValueError, RecursionError)
"""What decoding raises for bad content. Text that is not UTF-8 gives a `ValueError`."""

VALUES_AT_A_TIME = 8192
"""Few enough for their objects to stay in the processor's cache and be reused by the allocator."""

_PACKED = np.dtype([("marker", "u1"), ("value", ">f8")])
PACKED_FLOAT = _PACKED.itemsize
"""The bytes that a float takes in MessagePack."""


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


def as_floats(floats: list[float]) -> Floats:
    """A list that holds only `float` objects. Packing it beats numpy's own conversion."""
    packed = msgspec.msgpack.encode(floats)
    body = np.frombuffer(packed, _PACKED, offset=len(packed) - PACKED_FLOAT * len(floats))
    return body["value"].astype(np.float64)
