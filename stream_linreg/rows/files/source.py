"""The bytes of a file or pipe: unzipped, as UTF-8, in blocks of whole lines."""

import codecs
import gzip
import io
import os
import select
import stat
import sys
import tempfile
import time
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from stream_linreg.errors import StreamLinregError

BLOCK_BYTES = 8 << 20
MAX_LINE_BYTES = 16 << 20
_GZIP = b"\x1f\x8b"
# How long a pipe's rows wait for company. The first ones wait longer: the layout is read off them.
_FIRST_WAIT_SECONDS = 0.25
_WAIT_SECONDS = 0.02


class Source(io.RawIOBase):
    """A file, or standard input for `-`, that can be peeked at and knows how much was read."""

    def __init__(self, path: str) -> None:
        self.name = "standard input" if path == "-" else path
        try:
            self._file = io.FileIO(sys.stdin.fileno() if path == "-" else path, closefd=path != "-")
        except OSError as error:
            raise StreamLinregError(f"cannot read {self.name}: {error.strerror}") from None
        status = os.fstat(self._file.fileno())
        self._size = status.st_size if stat.S_ISREG(status.st_mode) else None
        self.is_pipe = self._size is None
        self.path = None if path == "-" or self.is_pipe else Path(path)
        """Set where the file can be opened again."""
        self._position = 0
        self._expected_rows = 0
        self._unread = self._file.read(1) + self._file.read(1)
        self.is_zipped = self._unread.startswith(_GZIP)

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1, /) -> bytes:
        if self._unread:
            data, self._unread = self._unread[:size], self._unread[size:]
        else:
            if self.is_pipe and sys.platform != "win32":
                # Once polars is loaded, Ctrl-C no longer interrupts a read, but it does this wait.
                select.select([self._file], [], [])
            data = self._file.read(size)
        self._position += len(data)
        return data

    def close(self) -> None:
        if hasattr(self, "_file"):
            self._file.close()

    def expect_rows(self, rows: int) -> None:
        self._expected_rows = rows

    def share_read(self, rows: int) -> float | None:
        """Progress, by rows where the format tells how many it has, else by bytes."""
        if self._expected_rows:
            return rows / self._expected_rows
        return self._position / self._size if self._size else None

    def pieces(self) -> Iterator[bytes]:
        """The unzipped content. A pipe gives what it has without waiting for a full block."""
        if self.is_zipped:
            try:
                with gzip.GzipFile(fileobj=self) as unzipped:
                    yield from iter(lambda: unzipped.read(BLOCK_BYTES), b"")
            except (EOFError, zlib.error, gzip.BadGzipFile) as error:
                raise StreamLinregError(f"{self.name} is a damaged gzip file: {error}") from None
            return
        wait = _FIRST_WAIT_SECONDS
        while piece := self._gather(wait):
            yield piece
            wait = _WAIT_SECONDS

    def _gather(self, wait: float) -> bytes:
        parts = [self.read(BLOCK_BYTES)]
        room = BLOCK_BYTES - len(parts[0])
        deadline = time.monotonic() + wait
        while parts[-1] and room > 0 and self._has_more(deadline):
            parts.append(self.read(room))
            room -= len(parts[-1])
        return b"".join(parts)

    def _has_more(self, deadline: float) -> bool:
        # Windows cannot ask a pipe whether it is ready, so there a block is always filled.
        if not self.is_pipe or sys.platform == "win32":
            return True
        left = deadline - time.monotonic()
        return left > 0 and bool(select.select([self._file], [], [], left)[0])


def line_blocks(pieces: Iterator[bytes], name: str) -> Iterator[bytes]:
    """UTF-8 text in blocks that end with a line, every line end being one newline byte."""
    rest = b""
    after_return = False
    for piece in pieces:
        if after_return:
            piece = piece.removeprefix(b"\n")
        after_return = piece.endswith(b"\r")
        if b"\r" in piece:
            piece = piece.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        end = piece.rfind(b"\n") + 1
        if len(rest) + (piece.find(b"\n") if end else len(piece)) > MAX_LINE_BYTES:
            raise StreamLinregError(
                f"{name} has a line longer than {MAX_LINE_BYTES >> 20} MB: write one row a line"
            )
        if end:
            yield b"".join((rest, memoryview(piece)[:end]))
            rest = b""
        rest += piece[end:]
    if rest:
        yield rest + b"\n"


def as_utf8(pieces: Iterator[bytes], name: str, encoding: str) -> Iterator[bytes]:
    is_utf8 = codecs.lookup(encoding).name == "utf-8"
    decoder = codecs.getincrementaldecoder("utf-8-sig" if is_utf8 else encoding)()
    try:
        for piece in pieces:
            is_plain = is_utf8 and decoder.getstate() == (b"", 0) and piece.isascii()
            if text := piece if is_plain else decoder.decode(piece).encode():
                yield text
        yield decoder.decode(b"", final=True).encode()
    except UnicodeError as error:
        raise StreamLinregError(
            f"{name} is not {encoding} text ({error}): save it as UTF-8, "
            "or name its encoding, as in --encoding cp1252 or --encoding utf-16"
        ) from None


@contextmanager
def spooled(pieces: Iterable[bytes]) -> Iterator[Path]:
    """A temporary copy, for libraries that need to seek."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "rows")
        with path.open("wb") as file:
            file.writelines(pieces)
        yield path
