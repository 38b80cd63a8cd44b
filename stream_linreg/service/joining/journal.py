"""Checkpointing a join at a cost that follows what is new, not what is waiting.

Entries are appended to immutable segments under `waiting/`. A checkpoint names its segments, and
holds the few entries that do not yet fill one. A joined id cancels the half before it, and entries
leave oldest first, so nothing that is written ever has to change.
"""

import zlib
from collections.abc import Sequence
from itertools import chain

import msgspec
from msgspec import Struct

from stream_linreg.service.joining.join import Entry, Join, Marks
from stream_linreg.store.checkpoint_file import Checkpoint
from stream_linreg.store.checkpoints import read_files
from stream_linreg.store.objects import Objects
from stream_linreg.store.records import JOIN_POSITION, JoinCounts
from stream_linreg.transport.runs import runs_within

_FOLDER = "waiting"
# Sizes are those in memory, as `Entry.size` counts them.
SMALLEST_SEGMENT = 512 << 10
_LARGEST_SEGMENT = 16 << 20
_MOST_WASTE = 3
"""Once the segments hold this many times what is still needed, that is written afresh."""


class _Segment(Struct, frozen=True, array_like=True):
    name: str
    checksum: int
    last_number: int
    size: int


class _Outline(Struct):
    segments: list[_Segment]


class _State(_Outline):
    marks: Marks
    newest: list[Entry]
    row_fields: dict[str, bool]


class Journal:
    def __init__(self, objects: Objects, join: Join) -> None:
        self._objects = objects
        self._join = join
        self._segments: list[_Segment] = []
        self._written = 0
        self.row_fields: dict[str, bool] = {}
        """The `Splitter`'s, which are checkpointed with the join."""
        self._needs: dict[str, list[str]] = {}
        """The segments that each checkpoint file names."""

    def load(self, state: bytes, counts: JoinCounts) -> bool:
        """Restore the join. False, with nothing changed, if a segment is damaged or gone."""
        saved = msgspec.msgpack.decode(state, type=_State) if state else _State([], Marks(), [], {})
        contents = self._objects.get_all(_keys([segment.name for segment in saved.segments]))
        for segment, data in zip(saved.segments, contents, strict=True):
            if data is None or zlib.crc32(data) != segment.checksum:
                return False
        parts = (msgspec.msgpack.decode(data or b"", type=list[Entry]) for data in contents)
        self._join.restore(chain(chain.from_iterable(parts), saved.newest), saved.marks, counts)
        self._segments = saved.segments
        self.row_fields.update(saved.row_fields)
        return True

    def checkpoint(self, writer: str) -> Checkpoint:
        """Write the segments that are due. `writer` starts their names."""
        join, marks = self._join, self._join.marks
        first = min(marks.first_waiting, marks.first_joined)
        segments = [segment for segment in self._segments if segment.last_number >= first]
        is_wasteful = sum(s.size for s in segments) > _MOST_WASTE * join.size + SMALLEST_SEGMENT
        # An id that is forgotten before it is in a segment could not cancel its half there.
        if segments and (is_wasteful or join.last_forgotten > segments[-1].last_number):
            segments = []
        newest = join.since(segments[-1].last_number + 1 if segments else 0)
        sizes = [entry.size for entry in newest]
        if sum(sizes) >= SMALLEST_SEGMENT:
            for run in runs_within(sizes, _LARGEST_SEGMENT):
                segments.append(self._write(writer, newest[run], sum(sizes[run])))
            newest = []
        self._segments = segments
        position = msgspec.structs.replace(JOIN_POSITION, join=join.counts)
        state = _State(segments, marks, newest, self.row_fields)
        return Checkpoint(position, msgspec.msgpack.encode(state))

    def tidy(self, writer: str) -> bool:
        """Delete the segments that no checkpoint names. False if one of ours has gone missing."""
        names = set(self._objects.names(_FOLDER))
        own = {segment.name for segment in self._segments}
        # A later writer may be between a segment and the checkpoint that will name it.
        spare = {name for name in names - own if name.rpartition(".")[0] <= writer}
        if spare:
            files = self._objects.names("checkpoints")
            self._needs = {f: self._needs[f] if f in self._needs else self._named(f) for f in files}
            self._objects.delete(_keys(sorted(spare.difference(*self._needs.values()))))
        if not own <= names:
            self._segments = []
        return own <= names

    def _named(self, file: str) -> list[str]:
        return [
            segment.name
            for position, state in read_files(self._objects, [file])[file] or ()
            if position.name == JOIN_POSITION.name and state
            for segment in msgspec.msgpack.decode(state, type=_Outline).segments
        ]

    def _write(self, writer: str, entries: list[Entry], size: int) -> _Segment:
        self._written += 1
        name, data = f"{writer}.{self._written}", msgspec.msgpack.encode(entries)
        self._objects.create(_keys([name])[0], data)
        return _Segment(name, zlib.crc32(data), entries[-1].number, size)


def _keys(names: Sequence[str]) -> list[str]:
    return [f"{_FOLDER}/{name}" for name in names]
