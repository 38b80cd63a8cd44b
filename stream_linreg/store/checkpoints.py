"""Writing a generation's checkpoints, and finding each partition's best.

Within a generation, a partition's exact state is a function of its offset. So every checkpoint is
right, whoever wrote it and however late, and the one with the highest offset wins. No writer needs
to be fenced off.

Files are named `generation.writer.sequence`. A writer lasts for one assignment and writes all of
its partitions each time, so only its newest undamaged file matters.

Where labels are joined, a partition's state depends on the others too. One worker then writes them
all, and the file that has come furthest wins whole.
"""

import logging
import time
import uuid
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from stream_linreg.store.checkpoint_file import INDEX_BYTES, Checkpoint, pack, peek, unpack
from stream_linreg.store.objects import Objects
from stream_linreg.store.records import Generation, Position

_log = logging.getLogger(__name__)

_SEED = "0"
"""The writer of a generation's first file, which is kept as the last fallback."""
_KEPT_PER_WRITER = 3

_Rank = tuple[int, int, str]


class Saved(NamedTuple):
    position: Position
    state: bytes
    file: str
    rank: _Rank


def write_seed(objects: Objects, generation: Generation, seed: Sequence[Checkpoint]) -> list[Saved]:
    return _write(objects, generation, f"{generation.id}.{_SEED}.0", seed)


def read_files(objects: Objects, files: Sequence[str]) -> dict[str, list[Checkpoint] | None]:
    """None for each file that is gone or damaged."""
    return dict(zip(files, map(unpack, objects.get_all(_keys(files))), strict=True))


class Checkpoints:
    def __init__(
        self, objects: Objects, generation: Generation, unusable: Iterable[str] = ()
    ) -> None:
        self._objects = objects
        self._generation = generation
        # Of two checkpoints at one offset, the later writer's has the fresher short memories.
        self.writer = f"{generation.id}.{time.time_ns() // 1_000_000:014}-{uuid.uuid4().hex[:8]}"
        self._sequence = 0
        self._seen: set[str] = set()
        self._unusable = set(unusable)
        self.best: dict[str, Saved] = {}
        """By partition name, as of the last `write` or `refresh`."""

    def write(self, checkpoints: Sequence[Checkpoint]) -> list[Saved]:
        self._sequence += 1
        file = f"{self.writer}.{self._sequence:012}"
        saved = _write(self._objects, self._generation, file, checkpoints)
        self._seen = {seen for seen in self._seen if self.writer not in seen} | {file}
        self._adopt(saved)
        return saved

    def refresh(self) -> None:
        while not self._try_refresh():
            pass

    def prune(self, files: Iterable[str], referenced: set[str]) -> None:
        """Delete those of `files` that neither a kept version nor recovery needs."""
        needed = referenced | {saved.file for saved in self.best.values()}
        leading = {_writer_of(saved.file) for saved in self.best.values()}
        spare = []
        for writer, own in _by_writer(files).items():
            if not writer.startswith(self._generation.id):
                # A later generation's seed is written before that generation begins.
                spare += own if writer[:6] <= f"{self._generation.number:06}" else []
            elif writer in leading or own[-1] not in self._seen | self._unusable:
                spare += own[:-_KEPT_PER_WRITER]
            elif not writer.endswith(f".{_SEED}"):
                spare += own
        self._objects.delete(_keys([file for file in spare if file not in needed]))

    def _try_refresh(self) -> bool:
        """False if a file proved unusable, so that an older one must take its place."""
        prefix = f"{self._generation.id}."
        files = [file for file in self._objects.names("checkpoints") if file.startswith(prefix)]
        self._unusable.intersection_update(files)
        newest = {own[-1] for own in _by_writer(set(files) - self._unusable).values()}
        unseen = sorted(newest - self._seen)
        starts = dict(zip(unseen, self._objects.get_all(_keys(unseen), INDEX_BYTES), strict=True))

        # Most files are those of past writers, kept for rewinding. Their indexes suffice.
        leaders = {name: saved.rank for name, saved in self.best.items()}
        for file, start in starts.items():
            if (positions := peek(start)) is None:
                return self._give_up(file, start)
            for position, rank in zip(
                positions, _ranks(self._generation, file, positions), strict=True
            ):
                leaders[position.name] = max(leaders.get(position.name, rank), rank)
        wanted = {file: starts[file] for *_, file in leaders.values() if file in starts}
        long = [file for file, start in wanted.items() if len(start or b"") >= INDEX_BYTES]
        wanted.update(zip(long, self._objects.get_all(_keys(long)), strict=True))
        for file, data in wanted.items():
            if (checkpoints := unpack(data)) is None:
                return self._give_up(file, data)
            self._adopt(_as_saved(self._generation, file, checkpoints))
        self._seen = newest
        return True

    def _give_up(self, file: str, data: bytes | None) -> bool:
        if data is not None:
            _log.warning("a checkpoint is damaged; using an older one", extra={"file": file})
        self._unusable.add(file)
        return False

    def _adopt(self, candidates: Iterable[Saved]) -> None:
        for saved in candidates:
            held = self.best.get(saved.position.name)
            if held is None or saved.rank > held.rank:
                self.best[saved.position.name] = saved


def _write(
    objects: Objects, generation: Generation, file: str, checkpoints: Sequence[Checkpoint]
) -> list[Saved]:
    objects.create(_keys([file])[0], pack(checkpoints))
    return _as_saved(generation, file, checkpoints)


def _as_saved(generation: Generation, file: str, checkpoints: Sequence[Checkpoint]) -> list[Saved]:
    ranks = _ranks(generation, file, [checkpoint.position for checkpoint in checkpoints])
    return [Saved(*each, file, rank) for each, rank in zip(checkpoints, ranks, strict=True)]


def _ranks(generation: Generation, file: str, positions: Sequence[Position]) -> list[_Rank]:
    if generation.origin.join is None:
        return [(0, position.offset, file) for position in positions]
    offsets = [p.offset for p in positions if generation.identities.get(p.topic) == p.identity]
    # Partitions are only ever added, so the file with the most has all that any other has.
    return [(len(offsets), sum(offsets), file)] * len(positions)


def _keys(files: Iterable[str]) -> list[str]:
    return [f"checkpoints/{file}" for file in files]


def _writer_of(file: str) -> str:
    return file.rpartition(".")[0]


def _by_writer(files: Iterable[str]) -> dict[str, list[str]]:
    """Each writer's files, oldest first."""
    grouped = defaultdict(list)
    for file in sorted(files):
        grouped[_writer_of(file)].append(file)
    return grouped
