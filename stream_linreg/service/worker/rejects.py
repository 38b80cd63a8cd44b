"""Rejected messages on their way to the dead letters, and what is said about them."""

import logging
import math
import time
from collections.abc import Callable, Sequence

from stream_linreg.store.records import RejectedRow
from stream_linreg.store.status import RECENT_REJECTED, newest_rejected
from stream_linreg.transport.interface import DeadLetter, DeadLetters

_log = logging.getLogger(__name__)

_MOST_WAITING = 2000
_LOG_SECONDS = 10.0
_SHOWN_BYTES = 200


class Rejects:
    def __init__(self, open_letters: Callable[[], DeadLetters], recent: list[RejectedRow]) -> None:
        # On first use, so that a clean stream needs neither the topic nor the right to create it.
        self._open_letters = open_letters
        self._letters: DeadLetters | None = None
        self._waiting: list[DeadLetter] = []
        self._logged = -math.inf
        self._unlogged = 0
        self.recent = recent

    @property
    def is_full(self) -> bool:
        return len(self._waiting) >= _MOST_WAITING

    def add(self, letters: Sequence[DeadLetter]) -> None:
        if not letters:
            return
        self._waiting += letters
        rows = [_shown(letter) for letter in letters[-RECENT_REJECTED:]]
        self.recent = newest_rejected([*self.recent, *rows])
        self._unlogged += len(letters)
        if time.monotonic() - self._logged > _LOG_SECONDS:
            first = letters[0]
            where = {"topic": first.partition.topic, "partition": first.partition.number}
            counts = {"offset": first.offset, "messages": self._unlogged}
            _log.warning("rejected: %s", first.reason, extra=where | counts)
            self._logged, self._unlogged = time.monotonic(), 0

    def keep(self) -> None:
        """Make the waiting letters durable. No checkpoint may pass them before that."""
        if self._waiting:
            self._letters = self._letters or self._open_letters()
            self._letters.keep(self._waiting)
            self._waiting = []

    def close(self) -> None:
        if self._letters is not None:
            self._letters.close()


def _shown(letter: DeadLetter) -> RejectedRow:
    message = letter.message[:_SHOWN_BYTES].decode(errors="backslashreplace")
    return RejectedRow(*letter.partition, letter.offset, letter.reason, message, time.time())
