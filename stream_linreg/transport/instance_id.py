"""A name in a consumer group that a restarted worker gets back.

Under its old name it takes over its partitions at once, instead of waiting for Kafka to give up
on the process that died.
"""

import contextlib
import hashlib
import itertools
import socket
import sqlite3
import tempfile
import uuid
from pathlib import Path

from stream_linreg.transport.file_lock import try_lock


class InstanceId:
    """Made of the host's name and the first slot that no live worker of the group holds there."""

    def __init__(self, cluster_id: str, group: str) -> None:
        self.name = _random_name()
        self._held: tuple[Path, sqlite3.Connection] | None = None
        # Without a folder to write to, a restart is merely slower.
        with contextlib.suppress(OSError, sqlite3.Error):
            folder = Path(tempfile.gettempdir())
            scope = repr((socket.gethostname(), str(folder), cluster_id, group))
            prefix = f"stream-linreg-{hashlib.sha256(scope.encode()).hexdigest()[:16]}"
            for slot in itertools.count():
                path = folder / f"{prefix}-{slot}.lock"
                if lock := try_lock(path):
                    self.name, self._held = path.stem, (path, lock)
                    break

    def give_up(self) -> None:
        """Go on under a name that nobody else can have."""
        self.close()
        self.name = _random_name()

    def close(self) -> None:
        if self._held is not None:
            (path, lock), self._held = self._held, None
            with contextlib.suppress(OSError):
                path.unlink()
            lock.close()


def _random_name() -> str:
    return f"stream-linreg-{uuid.uuid4().hex}"
