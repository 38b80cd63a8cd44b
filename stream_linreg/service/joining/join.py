"""The join itself: halves go in, in the order of their time, and pairs come out."""

from collections import OrderedDict
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import takewhile
from operator import attrgetter
from typing import Literal, NamedTuple

from msgspec import Struct
from msgspec.structs import asdict

from stream_linreg.store.records import JoinCounts

ENTRY_BYTES = 350
"""What Python spends on an entry, besides its id and its body."""
_JOINED_SHARE = 0.25
"""When memory is short, the ids of finished pairs give way first, down to this share of it."""

Address = tuple[str, int, int, int]
"""A message's topic, partition, offset and timestamp."""
Fate = Literal["expired", "evicted"]


class Entry(Struct, array_like=True, gc=False):
    """A half that waits, or an id that was joined and is remembered to tell repeats."""

    number: int
    """Counts up from entry to entry."""
    id: str
    time: int
    kind: Literal["row", "label", "joined"]
    body: bytes = b""
    address: Address | None = None
    """Of a label, for its dead letter."""

    @property
    def size(self) -> int:
        return ENTRY_BYTES + len(self.id) + len(self.body)


class Marks(NamedTuple):
    """With the entries, all that a join is. Times are milliseconds since the epoch."""

    clock: int = 0
    next_number: int = 0
    first_waiting: int = 0
    first_joined: int = 0


@dataclass(slots=True)
class _Queue:
    """Entries by id, oldest first."""

    entries: OrderedDict[str, Entry] = field(default_factory=OrderedDict)
    size: int = 0

    def push(self, entry: Entry) -> None:
        self.entries[entry.id] = entry
        self.size += entry.size

    def pop(self, key: str) -> None:
        if (entry := self.entries.pop(key, None)) is not None:
            self.size -= entry.size

    def oldest(self) -> Entry | None:
        return next(iter(self.entries.values()), None)


class Join:
    """The clock is the latest time of any record. An entry lasts for `timeout` ms on it."""

    def __init__(self, timeout: int, memory: int) -> None:
        self._timeout = timeout
        self._memory = memory
        self._waiting, self._joined = _Queue(), _Queue()
        self._counts: dict[str, int] = asdict(JoinCounts())
        self._clock = self._next_number = 0
        self._next_expiry = 0
        self.last_forgotten = -1
        """The number of the newest joined id that is no longer remembered."""
        self.lost_labels: list[tuple[Entry, Fate]] = []
        """For the caller to take."""

    @property
    def counts(self) -> JoinCounts:
        return JoinCounts(**self._counts)

    @property
    def size(self) -> int:
        return self._waiting.size + self._joined.size

    @property
    def marks(self) -> Marks:
        firsts = (self._waiting.oldest(), self._joined.oldest())
        numbers = (self._next_number if first is None else first.number for first in firsts)
        return Marks(self._clock, self._next_number, *numbers)

    def add(
        self, key: str, row: bytes | None, label: bytes | None, address: Address | None = None
    ) -> tuple[bytes, bytes] | None:
        """Take one half or both. Returns the row and the label if they are now complete.

        Of two rows or two labels with one id, the first counts.
        """
        held = self._waiting.entries.get(key)
        brings_nothing = held is not None and (label if held.kind == "row" else row) is None
        if brings_nothing or key in self._joined.entries:
            self._counts["duplicate_rows" if label is None else "duplicate_labels"] += 1
            return None
        if held is not None:
            self._waiting.pop(key)
            self._counts[f"{held.kind}s_waiting"] -= 1
            row, label = (held.body, label) if held.kind == "row" else (row, held.body)
        number, self._next_number = self._next_number, self._next_number + 1
        pair = None
        if row is not None and label is not None:
            pair = row, label
            self._joined.push(Entry(number, key, self._clock, "joined"))
            self._counts["joined"] += 1
        elif row is not None:
            self._waiting.push(Entry(number, key, self._clock, "row", row))
            self._counts["rows_waiting"] += 1
        elif label is not None:
            self._waiting.push(Entry(number, key, self._clock, "label", label, address))
            self._counts["labels_waiting"] += 1
        while self._waiting.size + self._joined.size > self._memory:
            has_spare = self._joined.size > _JOINED_SHARE * self._memory
            self._drop_oldest(self._joined if has_spare else self._waiting, "evicted")
        return pair

    def advance(self, time: int) -> None:
        """Move the clock on, never back, and let go of what has waited too long."""
        self._clock = max(self._clock, time)
        if self._clock <= self._next_expiry:
            return
        earliest = self._clock
        for queue in (self._waiting, self._joined):
            while (entry := queue.oldest()) and entry.time + self._timeout < self._clock:
                self._drop_oldest(queue, "expired")
            earliest = min(earliest, entry.time) if entry else earliest
        self._next_expiry = earliest + self._timeout

    def since(self, number: int) -> list[Entry]:
        """The entries from this number on, in order."""
        found = [
            entry
            for queue in (self._waiting, self._joined)
            for entry in takewhile(lambda e: e.number >= number, reversed(queue.entries.values()))
        ]
        return sorted(found, key=attrgetter("number"))

    def restore(self, entries: Iterable[Entry], marks: Marks, counts: JoinCounts) -> None:
        """From entries in order, among which may be some that were later joined or let go."""
        self._clock, self._next_number = marks.clock, marks.next_number
        for entry in entries:
            self._waiting.pop(entry.id)
            if entry.kind != "joined" and entry.number >= marks.first_waiting:
                self._waiting.push(entry)
            elif entry.kind == "joined" and entry.number >= marks.first_joined:
                self._joined.push(entry)
        rows = sum(entry.kind == "row" for entry in self._waiting.entries.values())
        labels = len(self._waiting.entries) - rows
        self._counts = asdict(counts) | {"rows_waiting": rows, "labels_waiting": labels}

    def _drop_oldest(self, queue: _Queue, fate: Fate) -> None:
        _, entry = queue.entries.popitem(last=False)
        queue.size -= entry.size
        if entry.kind == "joined":
            self.last_forgotten = entry.number
            return
        self._counts[f"{entry.kind}s_waiting"] -= 1
        self._counts[f"{entry.kind}s_{fate}"] += 1
        if entry.kind == "label":
            self.lost_labels.append((entry, fate))
