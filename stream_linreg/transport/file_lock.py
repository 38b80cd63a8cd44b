"""A lock that ends with its process, however that dies."""

import sqlite3
from pathlib import Path


def try_lock(path: Path, wait: float = 0.0) -> sqlite3.Connection | None:
    """Hold `path` until the result is closed; None if another holds it.

    SQLite's locks, unlike `fcntl`, work alike on every platform.
    """
    holder = sqlite3.connect(path, timeout=wait, isolation_level=None, check_same_thread=False)
    try:
        holder.execute("PRAGMA journal_mode = OFF")
        holder.execute("BEGIN EXCLUSIVE")
    except sqlite3.OperationalError as error:
        holder.close()
        if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
            return None
        raise
    return holder
