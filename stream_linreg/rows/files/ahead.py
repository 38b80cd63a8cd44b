"""Overlapping the stages of reading a file."""

from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

_Item = TypeVar("_Item")


def ahead(items: Iterator[_Item], *, is_pipe: bool) -> Generator[_Item, None, None]:
    """Make the next item while the caller works on this one."""
    # A thread that waits on a pipe could not be stopped.
    if is_pipe:
        yield from items
        return
    with ThreadPoolExecutor(1, "reader") as thread:
        coming = thread.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = thread.submit(next, items, None)
            yield item
