"""The embedded stand-in for a Kafka topic: one partition in a SQLite file."""

import sqlite3
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from stream_linreg.errors import StreamLinregError
from stream_linreg.rows.messages import Messages
from stream_linreg.transport.file_lock import try_lock
from stream_linreg.transport.interface import (
    KEPT_LETTERS,
    POLL_BYTES,
    POLL_MESSAGES,
    DeadLetter,
    Fetch,
    OffsetGoneError,
    Partition,
)
from stream_linreg.transport.local_database import LocalDatabase
from stream_linreg.transport.runs import runs_within

LOCAL = Partition("local", 0)

_CHUNK_BYTES = 1 << 20
_MESSAGE_OVERHEAD = _CHUNK_BYTES // POLL_MESSAGES
_SPARE_BYTES = 16 << 20
_LOOK_SECONDS = 0.005
_SIZE = np.dtype("<i4")


class LocalSink:
    """Any number of processes may write at once."""

    def __init__(self, path: Path) -> None:
        self._database = LocalDatabase(path)

    def send(self, values: Sequence[bytes], keys: Sequence[bytes] | None = None) -> None:
        if keys is not None and len(keys) != len(values):
            raise ValueError("there must be one key for each value")
        chunks = [
            (run, _packed(values[run]), (None, None) if keys is None else _packed(keys[run]))
            for run in runs_within(
                [len(value) + _MESSAGE_OVERHEAD for value in values], _CHUNK_BYTES
            )
        ]
        with self._database.writing() as database:
            end, now = _end(database), time.time_ns() // 1_000_000
            database.executemany(
                "INSERT INTO chunks (start, end, timestamp, body_sizes, bodies, key_sizes, keys) "
                "VALUES (?, ?, ?, ?, ?, ?, ?)",
                ((end + run.start, end + run.stop, now, *a, *b) for run, a, b in chunks),
            )
            database.execute("UPDATE log SET end = ?", (end + len(values),))

    def end_offset(self) -> int:
        """The offset that the next message will get."""
        with self._database.reading() as database:
            return _end(database)

    def close(self) -> None:
        self._database.close()


class LocalSource:
    """The log's only reader: it trims the log, so a second one is refused."""

    def __init__(self, path: Path, keys: bool = False) -> None:
        self._database = LocalDatabase(path)
        with self._database.explaining_errors():
            # A learner that was just killed may take a moment to let go.
            lock = try_lock(path.with_suffix(".reader"), wait=1.0)
        if lock is None:
            self._database.close()
            raise StreamLinregError(
                f"another learner is reading {path}; stop it, or use another --store"
            )
        self._lock = lock
        self._with_keys = keys
        self._announced = False
        self._position: int | None = None
        self._lag: int | None = None

    def poll(self, timeout: float) -> Fetch:
        deadline = time.monotonic() + timeout
        while (fetch := self._read()) is None:
            if (remaining := deadline - time.monotonic()) <= 0:
                return Fetch.empty(self._with_keys)
            time.sleep(min(remaining, _LOOK_SECONDS))
        return fetch

    def new_assignment(self) -> frozenset[Partition] | None:
        announced, self._announced = self._announced, True
        return None if announced else frozenset([LOCAL])

    def seek(self, offsets: Mapping[Partition, int]) -> None:
        if LOCAL in offsets:
            self._position, self._lag = int(offsets[LOCAL]), None

    def partitions(self) -> list[Partition]:
        return [LOCAL]

    def identities(self) -> dict[str, str]:
        with self._database.reading() as database:
            return {LOCAL.topic: database.execute("SELECT identity FROM log").fetchone()[0]}

    def offsets_at(self, partitions: Sequence[Partition], when: str | int) -> dict[Partition, int]:
        with self._database.reading() as database:
            if when == "latest":
                offset = _end(database)
            else:
                offset = _first(database, since=0 if when == "earliest" else int(when))
        return dict.fromkeys(partitions, offset)

    def lag(self) -> int | None:
        return self._lag

    def report(self, offsets: Mapping[Partition, int]) -> None:
        """No other tool watches the local log."""

    def release(self, offsets: Mapping[Partition, int]) -> None:
        if LOCAL in offsets:
            with self._database.writing() as database:
                database.execute("DELETE FROM chunks WHERE end <= ?", (int(offsets[LOCAL]),))
            self._database.shrink(_SPARE_BYTES)

    def close(self) -> None:
        self._database.close()
        self._lock.close()

    def _read(self) -> Fetch | None:
        if (position := self._position) is None:
            return None
        chunks, size = [], 0
        with self._database.reading() as database:
            end = _end(database)
            if position == end:
                self._lag = 0
                return None
            if not (first := _first(database)) <= position < end:
                raise OffsetGoneError(LOCAL, position, first, end)
            cursor = database.execute(
                "SELECT start, end, timestamp, body_sizes, bodies, key_sizes, keys FROM chunks "
                "WHERE end > ? ORDER BY end",
                (position,),
            )
            while size < POLL_BYTES and (chunk := cursor.fetchone()):
                chunks.append(chunk)
                size += len(chunk[4]) + len(chunk[6] or b"")
                if chunk[1] - position >= POLL_MESSAGES:
                    break
            cursor.close()
        starts, ends, timestamps, body_sizes, bodies, key_sizes, keys = zip(*chunks, strict=True)
        counts, skip = np.subtract(ends, starts), position - starts[0]
        self._position, self._lag = ends[-1], end - ends[-1]
        return Fetch(
            messages=_unpacked(body_sizes, bodies, counts.tolist(), skip),
            partitions=[LOCAL],
            partition_indexes=np.zeros(ends[-1] - position, np.int64),
            offsets=np.arange(position, ends[-1]),
            timestamps=np.repeat(timestamps, counts)[skip:],
            positions={LOCAL: ends[-1]},
            keys=_unpacked(key_sizes, keys, counts.tolist(), skip) if self._with_keys else None,
        )


class LocalDeadLetters:
    def __init__(self, path: Path) -> None:
        self._database = LocalDatabase(path)

    def keep(self, letters: Sequence[DeadLetter]) -> None:
        rows = [
            (*letter.partition, letter.offset, letter.timestamp, letter.reason, letter.message)
            for letter in map(DeadLetter.shortened, letters[-KEPT_LETTERS:])
        ]
        with self._database.writing() as database:
            database.executemany(
                "INSERT OR IGNORE INTO dead_letters VALUES (NULL, ?, ?, ?, ?, ?, ?)", rows
            )
            database.execute(
                "DELETE FROM dead_letters WHERE id <= (SELECT max(id) FROM dead_letters) - ?",
                (KEPT_LETTERS,),
            )

    def recent(self, limit: int) -> list[DeadLetter]:
        with self._database.reading() as database:
            rows = database.execute(
                "SELECT topic, partition, offset, reason, message, timestamp FROM dead_letters "
                "ORDER BY id DESC LIMIT ?",
                (max(0, min(limit, KEPT_LETTERS)),),
            ).fetchall()
        return [DeadLetter(Partition(topic, number), *rest) for topic, number, *rest in rows[::-1]]

    def close(self) -> None:
        self._database.close()


def _end(database: sqlite3.Connection) -> int:
    return int(database.execute("SELECT end FROM log").fetchone()[0])


def _first(database: sqlite3.Connection, since: int = 0) -> int:
    query = "SELECT start FROM chunks WHERE timestamp >= ? ORDER BY end LIMIT 1"
    found = database.execute(query, (since,)).fetchone()
    return int(found[0]) if found else _end(database)


def _packed(items: Sequence[bytes]) -> tuple[bytes, bytes]:
    sizes = np.fromiter(map(len, items), _SIZE, len(items)) + 1
    return sizes.astype(_SIZE).tobytes(), b"\n".join([*items, b""])


def _unpacked(
    sizes: Sequence[bytes | None], blobs: Sequence[bytes | None], counts: Sequence[int], skip: int
) -> Messages:
    """The items of some chunks, less the first `skip`. A chunk without a blob has null items."""
    null_size = np.ones(1, _SIZE).tobytes()
    all_sizes = b"".join(own or null_size * n for own, n in zip(sizes, counts, strict=True))
    data = b"".join(own or b"\n" * n for own, n in zip(blobs, counts, strict=True))
    starts = np.append(0, np.frombuffer(all_sizes, _SIZE).cumsum(dtype=np.int64))[skip:]
    nulls = np.repeat([blob is None for blob in blobs], counts)[skip:]
    return Messages(data[starts[0] :], starts - starts[0], nulls)
