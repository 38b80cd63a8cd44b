import json
import logging
import sys

import pytest

from stream_linreg.service.logs import configure_logs


@pytest.fixture
def log(monkeypatch):
    monkeypatch.setattr(logging.root, "handlers", [])
    yield logging.getLogger("stream_linreg.test")
    for name in ("stream_linreg", "kafka"):
        logging.getLogger(name).setLevel(logging.NOTSET)


def test_off_a_terminal_each_record_is_one_json_line(log, capsys):
    configure_logs("learn")
    log.info("rejected: %s", "two\nlines", extra={"offset": 7})
    entry = json.loads(capsys.readouterr().err)
    assert entry.pop("time").endswith("Z")
    assert entry == {
        "level": "info",
        "process": "learn",
        "message": "rejected: two\nlines",
        "offset": 7,
    }


def test_on_a_terminal_text_from_rows_cannot_steer_it(log, capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    configure_logs("learn")
    log.warning("rejected: %s", "\x1b[2J\n", extra={"offset": 7})
    assert capsys.readouterr().err[8:] == " learn: rejected: \\x1b[2J\\n offset=7\n"
