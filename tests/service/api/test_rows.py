import json
from contextlib import closing

import pytest

from stream_linreg.options import ModelOptions
from stream_linreg.store.records import Origin
from stream_linreg.transport.local_log import LOCAL, LocalSource
from stream_linreg.transport.opening import local_log_path
from tests.service.api.helpers import HOUSE, houses

SOLD = HOUSE | {"price": 300}


def logged(shelf):
    with closing(LocalSource(local_log_path(shelf.path))) as source:
        source.seek({LOCAL: 0})
        messages = source.poll(0).messages
    return [messages[index] for index in range(len(messages))]


def test_each_row_is_in_the_log_as_it_was_written_once_the_reply_is_202(api, shelf):
    shelf.begin()
    rows = [b'{"id": 12345678901234567890123, "price": 0.10}', b'{\n "area": 1,\n "price": 2\n}']
    reply = api.post("/rows", content=b'{"rows": [%b]}' % b" , ".join(rows))
    assert (reply.status_code, reply.json()) == (202, {"accepted": 2, "unlabelled": 0})
    assert logged(shelf) == rows
    assert api.get("/status").json()["lag"] == 2


def test_rows_that_merely_lack_the_label_are_accepted_and_counted(api, shelf):
    shelf.begin()
    rows = [SOLD, HOUSE, HOUSE | {"price": "NA"}, HOUSE | {"price": float("nan")}]
    reply = api.post("/rows", content=json.dumps({"rows": rows}))
    assert (reply.status_code, reply.json()) == (202, {"accepted": 4, "unlabelled": 3})
    assert len(logged(shelf)) == 4


@pytest.mark.parametrize(
    ("row", "field"),
    [
        (SOLD | {"price": "abc"}, "price"),
        (SOLD | {"area": 1e200}, "area"),
        (SOLD | {"area": float("inf")}, "area"),
        (SOLD | {"w": -1}, "w"),
        (SOLD | {"v": "1 two"}, "v"),
        ([SOLD], None),
        (None, None),
    ],
)
def test_a_row_that_could_never_be_learned_is_named_and_nothing_is_written(api, shelf, row, field):
    shelf.begin(weight="w", vector="v", features=("area",))
    base = {"w": 1, "v": "1 2"}
    rows = [SOLD | base] * 30 + [base | row if field else row, SOLD | base]
    reply = api.post("/rows", content=json.dumps({"rows": rows}))
    assert reply.status_code == 422
    assert reply.json()["row"] == 30
    assert reply.json().get("field") == field
    assert (repr(field) if field else "must be an object") in reply.json()["detail"]
    assert reply.json()["detail"].startswith("row 30: ")
    assert logged(shelf) == []


def test_a_classifier_takes_its_classes_and_no_others(api, shelf):
    shelf.begin("y", loss="logistic", classes=("no", "yes"))
    assert api.post("/rows", json={"rows": [{"x": 1, "y": "yes"}]}).json()["unlabelled"] == 0
    assert "'maybe'" in api.post("/rows", json={"rows": [{"x": 1, "y": "maybe"}]}).json()["detail"]


def test_rows_sent_before_any_learner_wait_in_the_local_log(api, shelf):
    assert api.post("/rows", json={"rows": houses(3)}).json() == {"accepted": 3, "unlabelled": None}
    assert len(logged(shelf)) == 3
    assert api.get("/status").json()["warnings"] == []
    shelf.begin(origin=Origin("127.0.0.1:9092", ("houses",)))
    assert "3 rows were sent to the local log" in api.get("/status").json()["warnings"][0]


def test_a_log_that_cannot_be_written_is_a_503(api, shelf):
    shelf.begin()
    local_log_path(shelf.path).mkdir()
    reply = api.post("/rows", json={"rows": [SOLD]})
    assert reply.status_code == 503
    assert "not confirmed" in reply.json()["detail"]


def test_options_given_at_the_start_check_rows_before_the_learner_has_begun(connect):
    api = connect(options=ModelOptions(label="price", ignore=("notes",)))
    assert api.post("/rows", json={"rows": [{"price": "abc"}]}).status_code == 422
    ignored = SOLD | {"notes": "too long to be a value " * 9000}
    assert api.post("/rows", json={"rows": [ignored]}).json() == {"accepted": 1, "unlabelled": 0}
