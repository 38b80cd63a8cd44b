"""The listening socket and the worker processes."""

import gc
import ipaddress
import logging
import multiprocessing
import os
import signal
import socket
import sys
import tempfile
import threading
from contextlib import suppress
from ctypes import c_int64
from dataclasses import dataclass, replace

import uvicorn
from starlette.types import ASGIApp
from uvicorn.supervisors import Multiprocess

from stream_linreg.errors import StreamLinregError
from stream_linreg.service.api.access import Access
from stream_linreg.service.api.settings import Backend, ServeSettings
from stream_linreg.service.logs import configure_logs
from stream_linreg.service.supervisor import end_with_parent
from stream_linreg.tuning import tune_process

_SHUTDOWN_SECONDS = 5
_ALLOCATIONS_BETWEEN_COLLECTIONS = 100_000
_SWITCH_SECONDS = 0.001

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Worker:
    """Makes the app, in the process that will run it."""

    backend: Backend
    access: Access
    swaps: c_int64 | None = None

    def __call__(self) -> ASGIApp:
        configure_logs("api")
        tune_process()
        gc.disable()
        from stream_linreg.service.api.app import create_app
        from stream_linreg.service.api.state import State

        app = create_app(State(self.backend, self.swaps), self.access)
        # A full collection that walked the imported modules would hold up every request.
        gc.freeze()
        gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
        gc.enable()
        # So would a thread that loads a model, for as long as it may keep the interpreter.
        sys.setswitchinterval(_SWITCH_SECONDS)
        if self.swaps is not None:
            threading.Thread(target=end_with_parent, daemon=True).start()
        return app


def run_server(backend: Backend, settings: ServeSettings) -> None:
    """Serve until SIGTERM or SIGINT."""
    configure_logs("api")
    listener, access = _listen(settings)
    worker = _Worker(backend, access)
    host, port = listener.getsockname()[:2]
    _log.info("serving on http://%s:%d", f"[{host}]" if ":" in host else host, port)
    with listener:
        if settings.workers == 1:
            # Once it has shut down, uvicorn raises the signal again. It is not a failure.
            signal.signal(signal.SIGTERM, signal.default_int_handler)
            with suppress(KeyboardInterrupt):
                uvicorn.Server(_config(worker, 1)).run([listener])
            return
        with tempfile.TemporaryDirectory(prefix="stream-linreg-metrics-") as folder:
            # Each worker counts in a file there, and any of them can add the files up.
            os.environ["PROMETHEUS_MULTIPROC_DIR"] = folder
            worker = replace(worker, swaps=multiprocessing.get_context("spawn").RawValue(c_int64))
            Multiprocess(_config(worker, settings.workers), [listener]).run()


def _listen(settings: ServeSettings) -> tuple[socket.socket, Access]:
    try:
        found = socket.getaddrinfo(settings.host, settings.port, type=socket.SOCK_STREAM)
        family, *_, address = min(found, key=lambda one: one[0] != socket.AF_INET)
        access = Access(settings, loopback=ipaddress.ip_address(address[0]).is_loopback)
        return socket.create_server(address, family=family, backlog=2048), access
    except (OSError, UnicodeError) as error:
        reason = str(getattr(error, "strerror", error)).partition(" (while")[0]
        raise StreamLinregError(
            f"cannot listen on {settings.host}:{settings.port} ({reason}): "
            "choose another --port or --host"
        ) from None


def _config(worker: _Worker, workers: int) -> uvicorn.Config:
    return uvicorn.Config(
        worker,
        factory=True,
        workers=workers,
        ws="none",
        lifespan="on",
        log_config=None,
        access_log=False,
        server_header=False,
        proxy_headers=False,
        timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
    )
