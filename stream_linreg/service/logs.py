"""Logs on standard error: readable lines on a terminal, one JSON object a line otherwise."""

import logging
import sys
from datetime import UTC, datetime
from typing import Any

import msgspec

_STANDARD = {*vars(logging.makeLogRecord({})), "message", "asctime", "color_message"}


def configure_logs(process: str) -> None:
    """Call once in each process. Give a record's own fields as `extra={"version": 12}`."""
    handler = logging.StreamHandler()
    handler.setFormatter(_Lines(process) if sys.stderr.isatty() else _Json(process))
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("stream_linreg").setLevel(logging.INFO)
    # The client logs every attempt to reconnect. What needs saying, we say once.
    logging.getLogger("kafka").setLevel(logging.CRITICAL)


class _Json(logging.Formatter):
    def __init__(self, process: str) -> None:
        super().__init__()
        self._process = process

    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC),
            "level": record.levelname.lower(),
            "process": self._process,
            "message": record.getMessage().encode(errors="replace").decode(),
            **_fields(record),
        }
        if record.exc_info:
            entry["traceback"] = self.formatException(record.exc_info)
        return msgspec.json.encode(entry, enc_hook=str).decode()


class _Lines(logging.Formatter):
    def __init__(self, process: str) -> None:
        super().__init__(f"%(asctime)s {process}: %(message)s", "%H:%M:%S")

    def formatMessage(self, record: logging.LogRecord) -> str:  # noqa: N802
        fields = "".join(f" {name}={value}" for name, value in _fields(record).items())
        line = super().formatMessage(record) + fields
        # Text from rows must not steer the terminal.
        return "".join(sign if sign.isprintable() else repr(sign)[1:-1] for sign in line)


def _fields(record: logging.LogRecord) -> dict[str, Any]:
    return {name: value for name, value in vars(record).items() if name not in _STANDARD}
