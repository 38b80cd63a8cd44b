"""The model being served, and older versions on request."""

import asyncio
import logging
import threading
import time
from ctypes import c_int64
from functools import lru_cache
from typing import NamedTuple

from stream_linreg.errors import StreamLinregError
from stream_linreg.model.model import Model
from stream_linreg.model.snapshot import Snapshot
from stream_linreg.service.api.replies import HttpError
from stream_linreg.store.objects import StoreUnavailableError
from stream_linreg.store.store import Head, Store

_OLDER_IN_MEMORY = 4
# After loading a large model it rests, to leave most of the interpreter's time to requests.
_REST_PER_WORK = 4
_LIGHT_WORK_SECONDS = 0.02
_GENERATION_SECONDS = 1.0

_log = logging.getLogger(__name__)


class Loaded(NamedTuple):
    model: Model
    json: bytes


class Models:
    """Follows the store in a thread, and swaps in a whole model at a time.

    `swaps` is shared by the workers of one server, and changes whenever one of them swaps. The
    others then catch up before they answer, so no client sees a version and later an older one.
    """

    def __init__(self, store: Store, swaps: c_int64 | None = None) -> None:
        self.head = Head(None, None)
        self.loaded: Loaded | None = None
        self.problem: str | None = None
        """Why the store's served version is not the loaded one."""
        self.id_field: str | None = None
        """The learner's `--id`."""
        self._generation: int | None = None
        self._generation_expires = 0.0
        self._store = store
        self._swaps = swaps
        self._swaps_seen = 0
        self._rested_at = 0.0
        self._looking = threading.Lock()
        self._catching_up: asyncio.Future[None] | None = None
        self._older = lru_cache(_OLDER_IN_MEMORY)(self._load)

    def follow(self, stop: threading.Event) -> None:
        while not stop.wait(self._store.poll_seconds):
            self.refresh_if_rested()

    def refresh_if_rested(self) -> None:
        if time.monotonic() >= self._rested_at:
            self.refresh()

    def refresh(self) -> None:
        """Look at the store now. Whatever is wrong with it, the loaded model stays."""
        with self._looking:
            started = time.thread_time()
            swaps = 0 if self._swaps is None else self._swaps.value
            try:
                self._look()
                self.problem = None
            except StreamLinregError as error:
                if self.problem != str(error):
                    _log.warning("cannot load the newest model: %s", error)
                self.problem = str(error)
            self._swaps_seen = swaps
            if (work := time.thread_time() - started) > _LIGHT_WORK_SECONDS:
                self._rested_at = time.monotonic() + _REST_PER_WORK * work

    async def get(self, version: int | None = None) -> Loaded:
        """The served version, or the one named."""
        swaps = self._swaps
        if self.loaded is None or (swaps is not None and swaps.value != self._swaps_seen):
            await self._catch_up()
        loaded = self.loaded
        if loaded is not None and version in (None, loaded.model.snapshot.version):
            return loaded
        if version is not None:
            return await asyncio.to_thread(self._older, version)
        raise HttpError(503, self.problem or "not ready: no model yet; send rows with labels")

    async def is_ready(self) -> bool:
        if self.loaded is None:
            await self._catch_up()
        return self.loaded is not None

    async def _catch_up(self) -> None:
        """Refresh, sharing one look among the requests that arrive together."""
        if self._catching_up is not None:
            # That look may have begun before the news that this request needs.
            await asyncio.shield(self._catching_up)
        if self._catching_up is None or self._catching_up.done():
            self._catching_up = asyncio.get_running_loop().run_in_executor(None, self.refresh)
        await asyncio.shield(self._catching_up)

    def _look(self) -> None:
        head = self._store.head()
        if self.loaded is None or time.monotonic() > self._generation_expires:
            self._look_at_generation()
        if head.served is not None and (self.loaded is None or head.served != self.head.served):
            try:
                loaded = self._load(head.served)
            except StreamLinregError:
                self.loaded = self.loaded or self._newest_readable()
                raise
            if self._swaps is not None:
                self._swaps.value = time.monotonic_ns()
            self.loaded = loaded
        self.head = head

    def _look_at_generation(self) -> None:
        if (number := self._store.generation_number()) != self._generation:
            generation = self._store.generation(number)
            rules = generation.origin.join if generation else None
            self._generation, self.id_field = number, rules.id if rules else None
        self._generation_expires = time.monotonic() + _GENERATION_SECONDS

    def _newest_readable(self) -> Loaded | None:
        info = self._store.latest()
        return None if info is None else self._load(info.version)

    def _load(self, version: int) -> Loaded:
        try:
            data = self._store.require(version)
            return Loaded(Model(Snapshot.from_json(data)), data)
        except StoreUnavailableError:
            raise
        except StreamLinregError as error:
            raise HttpError(404, f"version {version} cannot be served: {error}") from None
