"""Child processes that live and die together."""

import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Mapping
from multiprocessing.connection import wait
from types import TracebackType

from stream_linreg.errors import StreamLinregError

_GRACE_SECONDS = 30.0


class Supervisor:
    """Starts each job in a process of its own. Leaving the context stops them all."""

    def __init__(self, jobs: Mapping[str, Callable[[], None]]) -> None:
        context = multiprocessing.get_context("spawn")
        self._complaints = context.SimpleQueue()
        self._children = [
            context.Process(name=name, target=_child, args=(job, self._complaints.put))
            for name, job in jobs.items()
        ]
        self._signalled = False

    def __enter__(self) -> "Supervisor":
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, self._note_signal)
        for child in self._children:
            child.start()
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        for child in self._children:
            child.terminate()
        deadline = time.monotonic() + _GRACE_SECONDS
        for child in self._children:
            child.join(max(0.0, deadline - time.monotonic()))
            child.kill()
        if kind is None and not self._complaints.empty():
            raise StreamLinregError(self._complaints.get())

    def keeps_running(self, seconds: float, may_finish: str | None = None) -> bool:
        """Wait this long. False once told to stop, or once the job that may finish has done so."""
        wait([child.sentinel for child in self._children], seconds)
        if self._signalled:
            return False
        for child in self._children:
            if (code := child.exitcode) is None:
                continue
            if code == 0 and child.name == may_finish:
                return False
            if not self._complaints.empty():
                raise StreamLinregError(self._complaints.get())
            how = f"was killed by signal {-code}" if code < 0 else f"exited with status {code}"
            raise StreamLinregError(
                f"the {child.name} {how}: run again to carry on from its checkpoints"
            )
        return True

    def _note_signal(self, _number: int, _frame: object) -> None:
        self._signalled = True


def _child(job: Callable[[], None], complain: Callable[[str], None]) -> None:
    # Ctrl-C reaches the whole process group. Until a job handles it, the parent does.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # multiprocessing moved it to a descriptor that uvicorn's workers would reopen but not inherit.
    sys.stdin = None
    threading.Thread(target=end_with_parent, daemon=True).start()
    try:
        job()
    except (StreamLinregError, OSError) as error:
        complain(str(error))
        sys.exit(1)


def end_with_parent() -> None:
    """A parent that was killed outright must not leave a child holding the port or the log."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os.kill(os.getpid(), signal.SIGTERM)
