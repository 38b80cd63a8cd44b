"""Ending a command at a point of its own choosing."""

import signal
from collections.abc import Callable


def catch_stop_signals() -> Callable[[], bool]:
    """Take over SIGTERM and Ctrl-C. The result tells whether either has come."""
    signals: list[int] = []
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda received, _frame: signals.append(received))
    return lambda: bool(signals)
