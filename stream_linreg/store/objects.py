"""Named blobs in a folder or a bucket: all that the store asks of the place where it lives."""

import os
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Protocol

from stream_linreg.errors import StreamLinregError

_ABANDONED_SECONDS = 600


class StoreUnavailableError(StreamLinregError):
    """The store is full, unreachable or refuses access. The same call may succeed later."""


class Objects(Protocol):
    """Keys are `folder/name`. A reader sees an object whole or not at all."""

    is_local: bool

    def get(self, key: str, limit: int | None = None) -> bytes | None:
        """The content, or its first `limit` bytes. None if there is no such object."""

    def get_all(self, keys: Sequence[str], limit: int | None = None) -> list[bytes | None]: ...

    def create(self, key: str, data: bytes) -> bool:
        """Write durably unless the key is taken. Says whether the key now holds `data`."""

    def replace(self, key: str, data: bytes) -> None:
        """Write over what is there. A power cut may lose it."""

    def names(self, folder: str) -> list[str]:
        """The names in a folder, sorted."""

    def delete(self, keys: Sequence[str]) -> None: ...


def open_objects(where: str | Path) -> Objects:
    if "://" not in str(where):
        return Folder(Path(where))
    from stream_linreg.store.bucket import Bucket

    return Bucket(str(where))


class Folder:
    is_local = True

    def __init__(self, root: Path) -> None:
        self._root = root.expanduser()
        self._drafts = self._root / "drafts"
        self._made: set[Path] = set()

    def get(self, key: str, limit: int | None = None) -> bytes | None:
        with self._explaining(), suppress(FileNotFoundError), (self._root / key).open("rb") as file:
            return file.read(limit)
        return None

    def get_all(self, keys: Sequence[str], limit: int | None = None) -> list[bytes | None]:
        return [self.get(key, limit) for key in keys]

    def create(self, key: str, data: bytes) -> bool:
        path = self._root / key
        with self._explaining(), self._draft(path, data, durable=True) as draft:
            try:
                os.link(draft, path)
            except FileExistsError:
                return False
            _sync_folder(path.parent)
        return True

    def replace(self, key: str, data: bytes) -> None:
        path = self._root / key
        with self._explaining(), self._draft(path, data, durable=False) as draft:
            draft.replace(path)

    def names(self, folder: str) -> list[str]:
        with self._explaining(), suppress(FileNotFoundError):
            # Path.iterdir would make an object for each name, at every poll of every reader.
            return sorted(os.listdir(self._root / folder))  # noqa: PTH208
        return []

    def delete(self, keys: Sequence[str]) -> None:
        with self._explaining():
            for key in keys:
                (self._root / key).unlink(missing_ok=True)

    @contextmanager
    def _draft(self, path: Path, data: bytes, durable: bool) -> Iterator[Path]:
        if path.parent not in self._made:
            self._prepare(path.parent)
        draft = self._drafts / uuid.uuid4().hex
        try:
            with draft.open("wb") as file:
                file.write(data)
                if durable:
                    file.flush()
                    os.fsync(file.fileno())
            yield draft
        finally:
            draft.unlink(missing_ok=True)

    def _prepare(self, folder: Path) -> None:
        """Make the folder, and clear away the drafts of writers that were killed."""
        self._drafts.mkdir(parents=True, exist_ok=True)
        folder.mkdir(exist_ok=True)
        _sync_folder(self._root)
        for draft in self._drafts.iterdir():
            with suppress(FileNotFoundError):
                if draft.stat().st_mtime < time.time() - _ABANDONED_SECONDS:
                    draft.unlink()
        self._made.add(folder)

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self._made.clear()
            raise StoreUnavailableError(
                f"the store {self._root} cannot be used ({error.strerror}): "
                "check that it is a folder with free space that you may write to"
            ) from None


def _sync_folder(folder: Path) -> None:
    if os.name == "nt":  # Windows cannot open a folder.
        return
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
