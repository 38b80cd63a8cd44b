"""A list that holds its first items in memory and the rest in a temporary file."""

import pickle
import tempfile
from collections import deque
from collections.abc import Iterator
from typing import IO, Generic, TypeVar

MEMORY_BYTES = 128 * 2**20

_Item = TypeVar("_Item")


class Shelf(Generic[_Item]):
    def __init__(self) -> None:
        self._room = MEMORY_BYTES
        self._held: deque[_Item] = deque()
        self._file: IO[bytes] | None = None
        self._spilled = 0

    def is_full(self) -> bool:
        """Whether further items go to disk."""
        return self._room <= 0

    def append(self, item: _Item) -> None:
        if not self.is_full():
            self._room -= _size_of(item)
            self._held.append(item)
            return
        # The file has no name, so nobody else can write what is unpickled here.
        self._file = self._file or tempfile.TemporaryFile()  # noqa: SIM115
        pickle.dump(item, self._file, protocol=5)
        self._spilled += 1

    def __iter__(self) -> Iterator[_Item]:
        yield from self._held
        yield from self._from_disk()

    def drain(self) -> Iterator[_Item]:
        """The items for the last time, each let go of as it is given."""
        while self._held:
            yield self._held.popleft()
        yield from self._from_disk()
        self.close()

    def close(self) -> None:
        self._held.clear()
        if self._file is not None:
            self._file.close()

    def _from_disk(self) -> Iterator[_Item]:
        if self._file is not None:
            self._file.seek(0)
            for _ in range(self._spilled):
                yield pickle.load(self._file)


def _size_of(item: object) -> int:
    """Found without copying arrays. Strings take several times their pickled size."""
    arrays: list[pickle.PickleBuffer] = []
    rest = pickle.dumps(item, protocol=5, buffer_callback=arrays.append)
    return 4 * len(rest) + sum(memoryview(array).nbytes for array in arrays)
