"""A store's versions, generations and heartbeats. Light enough for the API to import."""

import uuid
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple, TypeVar

import msgspec
from msgspec import Struct

from stream_linreg.errors import StreamLinregError
from stream_linreg.model.snapshot import Errors, Snapshot
from stream_linreg.store.objects import open_objects
from stream_linreg.store.records import FORMAT, Generation, Heartbeat, Manifest

LISTED_COEFFICIENTS = 200

_Record = TypeVar("_Record")


class Head(NamedTuple):
    latest: int | None
    pinned: int | None

    @property
    def served(self) -> int | None:
        return self.pinned or self.latest


class VersionInfo(Struct, frozen=True):
    """A kept version in brief, with at most its first `LISTED_COEFFICIENTS` coefficients."""

    version: int
    created: str
    rows: int
    recent: Errors
    intercept: float
    coefficients: dict[str, float]
    standard_errors: dict[str, float | None]
    """Those of the all-history fit."""
    manifest: Manifest


class _Label(Struct):
    format: int
    id: str


class Store:
    """Opening one touches nothing. Any method may raise `StoreUnavailableError`."""

    def __init__(self, where: str | Path) -> None:
        self.objects = open_objects(where)
        self.poll_seconds = 0.02 if self.objects.is_local else 0.5
        """How often a reader can afford to ask for `head`."""
        self._infos: dict[int, VersionInfo] = {}

    def claim(self) -> str:
        """The store's id, made up on first use."""
        if (label := self._label()) is None:
            label = _Label(FORMAT, uuid.uuid4().hex[:12])
            if not self.objects.create("store.json", msgspec.json.encode(label)):
                return self.claim()
        return label.id

    def exists(self) -> bool:
        return self._label() is not None

    def head(self) -> Head:
        """The latest and the pinned version, from one listing."""
        names = self.objects.names("versions")
        return Head(_last(names, ".json"), _last(names, ".pinned"))

    def snapshot_bytes(self, version: int) -> bytes | None:
        """A version's JSON, which never changes. None if it was thinned away or never was."""
        if not 0 < version < 10**12:
            return None
        return self.objects.get(_key(version)) or self.objects.get(_key(version, ".pinned"))

    def served(self) -> tuple[int, bytes] | None:
        """The version to serve, pinned or else latest, and its JSON."""
        missed = None
        while (version := self.head().served) not in (None, missed):
            if version and (data := self.snapshot_bytes(version)):
                return version, data
            missed = version
        return None

    def version_numbers(self) -> list[int]:
        names = self.objects.names("versions")
        return sorted({*_numbers(names, ".json"), *_numbers(names, ".pinned")})

    def versions(self) -> list[VersionInfo]:
        """The kept versions, oldest first. Each is read once."""
        infos = [info for number in self.version_numbers() if (info := self.info(number))]
        self._infos = {info.version: info for info in infos}
        return infos

    def info(self, version: int) -> VersionInfo | None:
        """None if the version is gone or damaged."""
        if (info := self._infos.get(version)) or not (data := self.snapshot_bytes(version)):
            return info
        try:
            return self._remember(Snapshot.from_json(data))
        except (StreamLinregError, msgspec.ValidationError):
            return None

    def latest(self) -> VersionInfo | None:
        """The newest version that can be read."""
        return next(filter(None, map(self.info, reversed(self.version_numbers()))), None)

    def publish(self, snapshot: Snapshot) -> bool:
        """False if another writer has taken or passed the snapshot's version number."""
        if not self.objects.create(_key(snapshot.version), snapshot.to_json()):
            return False
        if self.head().latest != snapshot.version:
            # Thinning frees old numbers, and a writer that slept may have taken one.
            self.drop([snapshot.version])
            return False
        self._remember(snapshot)
        return True

    def drop(self, versions: list[int]) -> None:
        self.objects.delete([_key(version) for version in versions])

    def require(self, version: int) -> bytes:
        """A version's JSON, or an error that names the kept versions around it."""
        if data := self.snapshot_bytes(version):
            return data
        if not (kept := self.version_numbers()):
            raise StreamLinregError("the store has no model yet: check --store, or run `learn`")
        nearest = sorted(sorted(kept, key=lambda number: abs(number - version))[:6])
        raise StreamLinregError(
            f"the store does not keep version {version}: "
            f"the nearest are {', '.join(map(str, nearest))}"
        )

    def pin(self, version: int) -> None:
        # A copy, so that no thinning already under way can take the served model.
        data = self.require(version)
        Snapshot.from_json(data)
        self.objects.create(_key(version, ".pinned"), data)
        self.unpin(but=version)

    def unpin(self, but: int | None = None) -> None:
        pins = _numbers(self.objects.names("versions"), ".pinned")
        self.objects.delete([_key(pin, ".pinned") for pin in pins if pin != but])

    def generation_number(self) -> int | None:
        return _last(self.objects.names("generations"), ".json")

    def generation(self, number: int | None = None) -> Generation | None:
        """By default the current one, which says what options and source the store has."""
        number = number or self.generation_number()
        return self._read(f"generations/{number:06}.json", Generation) if number else None

    def begin(self, generation: Generation) -> bool:
        """False if another writer has begun a generation of this number."""
        key = f"generations/{generation.number:06}.json"
        return self.objects.create(key, msgspec.json.encode(generation))

    def heartbeats(self) -> list[Heartbeat]:
        found = []
        for data in self.objects.get_all([f"workers/{n}" for n in self.objects.names("workers")]):
            # It may just have been removed, or cut short by a power cut.
            with suppress(msgspec.DecodeError):
                found.append(msgspec.json.decode(data or b"", type=Heartbeat))
        return found

    def beat(self, heartbeat: Heartbeat) -> None:
        self.objects.replace(f"workers/{heartbeat.worker}.json", msgspec.json.encode(heartbeat))

    def forget_workers(self, workers: list[str]) -> None:
        self.objects.delete([f"workers/{worker}.json" for worker in workers])

    def _label(self) -> _Label | None:
        label = self._read("store.json", _Label)
        if label and label.format > FORMAT:
            raise StreamLinregError(
                f"the store has format {label.format}, and this release reads up to {FORMAT}: "
                "upgrade stream-linreg"
            )
        return label

    def _read(self, key: str, kind: type[_Record]) -> _Record | None:
        if (data := self.objects.get(key)) is None:
            return None
        try:
            return msgspec.json.decode(data, type=kind)
        except msgspec.DecodeError as error:
            raise StreamLinregError(
                f"{key} in the store is damaged ({error}): restore it, or use another --store"
            ) from None

    def _remember(self, snapshot: Snapshot) -> VersionInfo:
        coefficients = dict(islice(snapshot.coefficients.items(), LISTED_COEFFICIENTS))
        errors = snapshot.all_history.standard_errors if snapshot.all_history else {}
        info = VersionInfo(
            snapshot.version,
            snapshot.created or "",
            snapshot.rows,
            snapshot.report.recent,
            snapshot.intercept,
            coefficients,
            {name: errors[name] for name in coefficients if name in errors},
            msgspec.convert(snapshot.manifest, Manifest),
        )
        # A reader that only follows the latest version never calls `versions`, which tidies.
        if len(self._infos) > 1000:
            self._infos = {}
        self._infos[info.version] = info
        return info


def _key(version: int, suffix: str = ".json") -> str:
    return f"versions/{version:012}{suffix}"


def _numbers(names: list[str], suffix: str) -> list[int]:
    stems = (name.removesuffix(suffix) for name in names if name.endswith(suffix))
    return [int(stem) for stem in stems if stem.isdecimal()]


def _last(names: list[str], suffix: str) -> int | None:
    for name in reversed(names):
        if name.endswith(suffix) and (stem := name.removesuffix(suffix)).isdecimal():
            return int(stem)
    return None
