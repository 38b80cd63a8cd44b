"""One worker on the local log."""

import json
import logging
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from stream_linreg.errors import StreamLinregError
from stream_linreg.service.worker.pacing import Chore
from stream_linreg.service.worker.settings import LearnSettings
from stream_linreg.store.objects import Folder, StoreUnavailableError
from stream_linreg.store.store import Store
from stream_linreg.transport.local_log import LocalDeadLetters
from tests.processes import run
from tests.service.worker.helpers import (
    assert_is_batch_fit,
    encoded,
    learn,
    learning,
    make_rows,
    send,
    served,
    status,
)

ROWS = make_rows(300)


def test_restarts_leave_the_batch_fit_and_versions_that_only_grow(tmp_path):
    versions = []
    for start, stop in ((0, 7), (7, 8), (8, 300)):
        send(tmp_path, ROWS[start:stop])
        versions.append(learn(tmp_path)["version"])
    assert versions == sorted(set(versions))
    assert_is_batch_fit(served(tmp_path), ROWS)
    assert (status(tmp_path).lag, status(tmp_path).stalled) == (0, False)


def test_a_restart_without_new_rows_publishes_nothing(tmp_path):
    send(tmp_path, ROWS)
    assert learn(tmp_path) == learn(tmp_path)


def test_an_empty_log_is_no_error(tmp_path):
    assert learn(tmp_path) is None
    assert (status(tmp_path).rows_learned, status(tmp_path).lag) == (0, 0)


def test_bad_messages_are_kept_and_cost_their_neighbours_nothing(tmp_path):
    mixed = json.dumps([ROWS[2], {"a": 1}, 7, {"y": "x"}, ROWS[3]]).encode()
    send(tmp_path, [ROWS[0], b"{bad", b"\xff\xfe", b"[]", {"y": "abc"}, ROWS[1], mixed, *ROWS[4:]])
    assert_is_batch_fit(learn(tmp_path), ROWS)

    listed = [json.loads(line) for line in run("rejected", "--store", tmp_path).splitlines()]
    assert [(e["partition"], e["offset"]) for e in listed] == [(0, n) for n in (1, 2, 3, 4, 6)]
    assert listed[1]["message"] == r"\xff\xfe" and "'abc', not a number" in listed[3]["reason"]
    learn(tmp_path)
    assert status(tmp_path).rows_rejected == 4 + 3
    assert [row.offset for row in status(tmp_path).recent_rejected] == [6, 4, 3, 2, 1]


def test_a_flood_of_bad_rows_is_counted_in_full_and_logged_once(tmp_path, caplog):
    send(tmp_path, [b"{bad"] * 25_000 + ROWS)
    with caplog.at_level(logging.WARNING):
        assert_is_batch_fit(learn(tmp_path), ROWS)
    assert status(tmp_path).rows_rejected == 25_000
    assert 1 <= len(caplog.records) <= 3


def test_no_checkpoint_passes_a_rejected_row_that_is_not_yet_kept(tmp_path, monkeypatch):
    def refuse(*_):
        raise StreamLinregError("no room for letters")

    send(tmp_path, [*ROWS, b"{bad"])
    monkeypatch.setattr(LocalDeadLetters, "keep", refuse)
    with learning(tmp_path) as wait_for:
        wait_for(lambda: status(tmp_path).problem == "no room for letters")
        assert len(list((tmp_path / "checkpoints").iterdir())) == 1 and served(tmp_path) is None
        monkeypatch.undo()
        wait_for(lambda: status(tmp_path).rows_rejected == 1 and served(tmp_path))


def test_a_full_store_is_reported_and_waited_out(tmp_path, monkeypatch):
    def refuse(*_):
        raise StoreUnavailableError("the store is full")

    with learning(tmp_path) as wait_for:
        wait_for(lambda: status(tmp_path).lag == 0)
        monkeypatch.setattr(Folder, "create", refuse)
        send(tmp_path, ROWS)
        wait_for(lambda: status(tmp_path).problem == "the store is full")
        monkeypatch.undo()
        wait_for(lambda: status(tmp_path).problem is None and served(tmp_path))
    assert_is_batch_fit(served(tmp_path), ROWS)


def test_a_registry_outage_is_waited_out_and_rejects_nothing(tmp_path):
    class Registry(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(server.code)
            self.end_headers()
            self.wfile.write(b'{"schema": "{}", "schemaType": "JSON"}')

    send(tmp_path, [b"\0\0\0\0\1" + row for row in encoded(ROWS)])
    with HTTPServer(("127.0.0.1", 0), Registry) as server:
        server.code = 503
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        with learning(tmp_path, schema_registry=f"http://127.0.0.1:{server.server_port}") as wait:
            wait(lambda: "registry did not answer" in (status(tmp_path).problem or ""))
            assert status(tmp_path).lag == len(ROWS)
            server.code = 200
            wait(lambda: served(tmp_path))
        server.shutdown()
    assert_is_batch_fit(served(tmp_path), ROWS)
    assert (status(tmp_path).rows_rejected, status(tmp_path).problem) == (0, None)


def test_a_label_that_no_row_has_is_named_and_can_simply_be_put_right(tmp_path):
    send(tmp_path, ROWS)
    with pytest.raises(StreamLinregError, match="no row has the label 'Y'; they have a, b, y"):
        learn(tmp_path, model={"label": "Y"})
    assert "no row has the label" in status(tmp_path).problem
    with pytest.raises(StreamLinregError, match="all 300 rows were rejected"):
        learn(tmp_path, model={"label": "Y"})
    assert_is_batch_fit(learn(tmp_path), ROWS)
    assert (status(tmp_path).rows_rejected, status(tmp_path).problem) == (0, None)


def test_first_rows_without_the_label_do_not_stop_the_stream(tmp_path):
    with learning(tmp_path) as wait_for:
        send(tmp_path, [{"a": 1}])
        wait_for(lambda: "no row has the label" in (status(tmp_path).problem or ""))
        send(tmp_path, ROWS)
        wait_for(lambda: status(tmp_path).problem is None and served(tmp_path))


def test_fields_that_are_left_out_can_still_feed_a_formula_or_a_weight(tmp_path):
    send(tmp_path, [row | {"w": 1, "other": n} for n, row in enumerate(ROWS)])
    model = {"features": ("a",), "weight": "w", "formula": "I(b**2)"}
    assert len(learn(tmp_path, model=model)["coefficients"]) == 2
    model = {"ignore": ("b", "other"), "weight": "w", "formula": "I(b**2)"}
    assert len(learn(tmp_path, model=model, rebuild=True)["coefficients"]) == 2


def test_a_second_learner_on_one_local_log_is_refused(tmp_path):
    send(tmp_path, ROWS)
    with learning(tmp_path) as wait_for:
        wait_for(lambda: served(tmp_path))
        with pytest.raises(StreamLinregError, match="another learner is reading"):
            learn(tmp_path, model={"forget": "never"}, rebuild=True)
    assert Store(tmp_path).generation_number() == 1


def test_a_spline_without_bounds_is_refused_before_anything_is_written(tmp_path):
    with pytest.raises(StreamLinregError, match="bounds"):
        learn(tmp_path, model={"formula": "bs(a, df=5)"})
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("start", ["2026-05-01T12:00Z", "2026-05-01 14:00+02:00", "2026-05-01 12"])
def test_a_start_time_without_a_zone_is_in_utc(start):
    assert LearnSettings(store="s", start=start).start_point() == 1_777_636_800_000


def test_a_dear_chore_rests_in_proportion_to_its_cost(monkeypatch):
    now = [0.0]
    monkeypatch.setattr("stream_linreg.service.worker.pacing.time.monotonic", lambda: now[0])
    chore, waits = Chore(), []
    for cost in (30.0, 2.0, 9.0):
        with chore.timed():
            now[0] += cost
        waits.append(chore.wait(0.5, share=0.1))
    assert waits == [0.5, 18.0, 18.0]
