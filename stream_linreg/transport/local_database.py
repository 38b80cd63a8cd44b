"""The SQLite file that holds the local log and its dead letters."""

import contextlib
import sqlite3
import threading
import uuid
from collections.abc import Iterator
from pathlib import Path

from stream_linreg.errors import StreamLinregError
from stream_linreg.transport.file_lock import try_lock

FORMAT = 1
_BUSY_SECONDS = 30.0

# A chunk holds the messages from `start` to before `end`. `bodies` and `keys` are laid out as in
# `Messages`, and their sizes, each with its newline, are little-endian 32-bit integers.
_SCHEMA = """
PRAGMA page_size = 16384;
PRAGMA auto_vacuum = INCREMENTAL;
PRAGMA journal_mode = WAL;
BEGIN IMMEDIATE;
CREATE TABLE log (identity TEXT NOT NULL, end INTEGER NOT NULL);
CREATE TABLE chunks (
    end INTEGER PRIMARY KEY, start INTEGER NOT NULL, timestamp INTEGER NOT NULL,
    body_sizes BLOB NOT NULL, key_sizes BLOB, keys BLOB, bodies BLOB NOT NULL
);
CREATE TABLE dead_letters (
    id INTEGER PRIMARY KEY, topic TEXT NOT NULL, partition INTEGER NOT NULL,
    offset INTEGER NOT NULL, timestamp INTEGER NOT NULL, reason TEXT NOT NULL,
    message BLOB NOT NULL, UNIQUE (topic, partition, offset, timestamp, reason)
);
INSERT INTO log VALUES ('{identity}', 0);
PRAGMA user_version = {format};
COMMIT;
"""


class LocalDatabase:
    """One connection, which threads take in turn. The file is created on first use."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._turn = threading.Lock()
        path.parent.mkdir(parents=True, exist_ok=True)
        with self.explaining_errors():
            self._connection = sqlite3.connect(
                path, timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False
            )
            self._connection.execute("PRAGMA synchronous = FULL")
            self._connection.execute(f"PRAGMA journal_size_limit = {32 << 20}")
            if self._format() == 0:
                self._create()
            if (found := self._format()) != FORMAT:
                raise StreamLinregError(
                    f"the local log {path} has format {found}, and this release reads {FORMAT}; "
                    "upgrade stream-linreg"
                )

    @contextlib.contextmanager
    def reading(self) -> Iterator[sqlite3.Connection]:
        """All queries inside see the file at one moment."""
        with self._turn, self.explaining_errors(), self._connection:
            self._connection.execute("BEGIN")
            yield self._connection

    @contextlib.contextmanager
    def writing(self) -> Iterator[sqlite3.Connection]:
        """All changes inside are on disk when it ends, or none is."""
        with self._turn, self.explaining_errors(), self._connection:
            self._connection.execute("BEGIN IMMEDIATE")
            yield self._connection

    @contextlib.contextmanager
    def explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            raise StreamLinregError(
                f"cannot use the local log {self.path}: {error}; check the file and its disk"
            ) from error

    def shrink(self, spare_bytes: int) -> None:
        """Give free pages back to the disk, but keep some for the next writes."""
        with self._turn, self.explaining_errors():
            (free,) = self._connection.execute("PRAGMA freelist_count").fetchone()
            (page_size,) = self._connection.execute("PRAGMA page_size").fetchone()
            if (excess := free - spare_bytes // page_size) > 0:
                # `execute` would free one page and stop.
                self._connection.executescript(f"PRAGMA incremental_vacuum({excess})")

    def close(self) -> None:
        with self._turn:
            self._connection.close()

    def _format(self) -> int:
        return int(self._connection.execute("PRAGMA user_version").fetchone()[0])

    def _create(self) -> None:
        # Of two processes that turn on the write-ahead log at once, SQLite fails one.
        lock = try_lock(self.path.with_suffix(".creating"), _BUSY_SECONDS)
        if lock is None:
            raise sqlite3.OperationalError("another process is stuck creating it")
        with contextlib.closing(lock):
            if self._format() == 0:
                self._connection.executescript(_SCHEMA.format(identity=uuid.uuid4(), format=FORMAT))
