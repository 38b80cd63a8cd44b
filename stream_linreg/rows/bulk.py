"""Ways to work through many small objects without a Python step for each."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Protocol

import msgspec
import numpy as np

from stream_linreg.maths.arrays import Flags
from stream_linreg.rows.messages import Messages

JSON_ERRORS = (msgspec.DecodeError, ValueError, RecursionError)
"""What decoding raises for bad content. Text that is not UTF-8 gives a `ValueError`."""

VALUES_AT_A_TIME = 8192
"""Few enough for their objects to stay in the processor's cache and be reused by the allocator."""

PACKED_FLOAT = 9
"""The bytes that a float takes in MessagePack."""


class RowDecoder(Protocol):
    def decode(self, text: memoryview, /) -> Any: ...

    def decode_lines(self, text: memoryview, /) -> list[Any]: ...


def decode_in_runs(
    decoder: RowDecoder, texts: Messages, step: int, failed: list[int]
) -> Iterator[list[Any]]:
    """The rows of `step` texts at a time. The positions of those that fail go into `failed`."""
    data, is_enclosed, is_clean = memoryview(texts.data), _is_enclosed(texts), True
    for first in range(0, len(texts), step):
        starts = texts.starts[first : first + step + 1]
        rows, count = [], len(starts) - 1
        if is_clean and is_enclosed[first : first + step].all():
            with suppress(*JSON_ERRORS):
                rows = decoder.decode_lines(data[starts[0] : starts[-1]])
        if len(rows) != count:
            spans = map(slice, starts[:-1].tolist(), starts[1:].tolist())
            rows = _results(map(decoder.decode, map(data.__getitem__, spans)), first, failed)
        # Where failures are common, trying the run as a whole would decode most rows twice.
        is_clean = len(rows) == count
        yield rows


def _is_enclosed(texts: Messages) -> Flags:
    """Which texts are in braces. No JSON value holds `}`, a newline and `{` in a row.

    So none of these can run on into the next, and as many rows as texts means one in each.
    """
    data, last = np.frombuffer(texts.data, np.uint8), texts.starts[1:] - 2
    last = np.maximum(last - (data[last] == ord("\n")), 0)
    is_enclosed: Flags = (data[texts.starts[:-1]] == ord("{")) & (data[last] == ord("}"))
    return is_enclosed


def _results(pending: Iterator[Any], first: int, failed: list[int]) -> list[Any]:
    """`list.extend` keeps what it had when an error stops it, and `map` resumes after that item."""
    results: list[Any] = []
    while True:
        try:
            results.extend(pending)
        except JSON_ERRORS:
            failed.append(first + len(results))
            first += 1
        else:
            return results
