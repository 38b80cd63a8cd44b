import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import numpy as np
import pytest

from stream_linreg.service.api.access import PREDICT_TOKEN_VARIABLE, WRITE_TOKEN_VARIABLE
from tests.processes import Command, eventually, free_port
from tests.service.api.test_rows import logged
from tests.service.joining.halves import counts, halves_of
from tests.service.worker.helpers import assert_is_batch_fit, learn, make_rows, send, served

ROW = {"a": 1, "b": 2}


@pytest.fixture
def store(shelf):
    send(shelf.path, make_rows(20))
    learn(shelf.path, id="id")
    return shelf.path


@pytest.fixture
def api(store, connect):
    api = connect()
    assert api.get("/readyz").is_success
    return api


@pytest.fixture
def written(shelf):
    return lambda: [json.loads(message) for message in logged(shelf)[20:]]


def test_run_scores_and_calibrates_on_what_it_served_not_on_what_it_knew_later(tmp_path):
    first, rows, port = make_rows(100), make_rows(1000, seed=1, slope=9), free_port()
    features, labels = halves_of(rows)
    with (
        Command(
            "run", "--label", "y", "--id", "id", "--store", tmp_path, "--port", port
        ) as service,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=60) as api,
    ):

        def has_learned(count):
            with suppress(httpx.TransportError):
                return api.get("/status").json()["rows_learned"] == count

        def predict(some):
            reply = api.post("/predict", json={"rows": some}).json()
            assert "id" not in reply.get("unknown", {})
            return reply["predictions"]

        eventually(lambda: has_learned(0), watching=[service])
        api.post("/rows", json={"rows": first})
        eventually(lambda: has_learned(100), watching=[service])
        before = api.get("/status").json()["overall"]
        with ThreadPoolExecutor(8) as pool:
            told = np.ravel(list(pool.map(predict, np.reshape(features, (-1, 5)).tolist())))
        assert api.post("/labels", json={"rows": labels + labels[:3]}).json()["accepted"] == 1003
        eventually(lambda: has_learned(1100), watching=[service])
        status, metrics = api.get("/status").json(), api.get("/metrics").text
        bounds = api.post("/predict?interval=0.9", json={"rows": [ROW]}).json()
        assert service.stop() == 0
    assert_is_batch_fit(served(tmp_path), first + rows)
    errors = np.abs(np.array([row["y"] for row in rows]) - told)
    after = status["overall"]
    added = after["mae"] * after["rows"] - (before["mae"] or 0) * before["rows"]
    assert added == pytest.approx(errors.sum())
    margin = bounds["upper"][0] - bounds["predictions"][0]
    assert margin == pytest.approx(np.quantile(errors, 0.9), rel=0.1)
    assert (status["late_labels"]["joined"], status["late_labels"]["rows_waiting"]) == (1000, 0)
    assert 'stream_linreg_halves_duplicate_total{half="label"} 3.0' in metrics


@pytest.mark.parametrize("classes", [("no", "yes"), ("low", "mid", "high")])
def test_a_classifier_is_scored_on_the_probabilities_that_it_served(shelf, connect, classes):
    model = {"loss": "logistic" if len(classes) == 2 else "softmax", "classes": classes}
    rows = [row | {"y": classes[int(row["y"] / 3) % len(classes)]} for row in make_rows(400)]
    features, labels = halves_of(rows[300:])
    send(shelf.path, rows[:300])
    before = learn(shelf.path, id="id", model=model)["report"]["overall"]
    api = connect()
    told = api.post("/predict", json={"rows": features}).json()["probabilities"]
    assert api.post("/labels", json={"rows": labels}).status_code == 202
    after = learn(shelf.path, id="id", model=model)["report"]["overall"]
    losses = [-np.log(own[classes.index(x["y"])]) for own, x in zip(told, labels, strict=True)]
    added = after["log_loss"] * after["rows"] - before["log_loss"] * before["rows"]
    assert added == pytest.approx(sum(losses))


def test_only_rows_with_an_id_are_kept_and_before_the_answer(api, written):
    plain = api.post("/predict", json={"rows": [ROW, ROW | {"id": None}]}).json()
    assert written() == []
    body = b'{"rows": [{"a": 1, "b": 2}, {"a": 1, "b": 2, "\\u0069d": 9007199254740993}]}'
    assert api.post("/predict", content=body).json() == plain
    assert written() == [ROW | {"id": 2**53 + 1, "_served.y.identity.0": plain["predictions"][1]}]


def test_a_refused_prediction_keeps_nothing(api, written):
    rows = [ROW | {"id": 1}, {"a": "text", "id": 2}]
    assert api.post("/predict", json={"rows": rows}).status_code == 422
    assert written() == []


def test_a_prediction_that_cannot_be_kept_is_not_given(api, store):
    (store / "log.sqlite").rename(store / "away")
    (store / "log.sqlite").mkdir()
    assert api.post("/predict", json={"rows": [ROW | {"id": 1}]}).status_code == 503
    assert api.post("/predict", json={"rows": [ROW]}).status_code == 200


def test_a_label_sent_to_predict_is_not_learned_and_extras_sent_to_labels_are_no_row(api, store):
    api.post("/predict", json={"rows": [ROW | {"id": 1, "y": 5}]})
    api.post("/labels", json={"rows": [{"id": 2, "y": 5, "by": "phone"}]})
    assert learn(store, id="id")["rows"] == 20
    assert counts(store) == {"rows_waiting": 1, "labels_waiting": 1}
    assert "no label has met its row" in api.get("/status").json()["warnings"][-1]


def test_rows_takes_either_half(api, store):
    features, labels = halves_of(rows := make_rows(10, seed=1))
    reply = api.post("/rows", json={"rows": labels[:5] + features + labels[5:]})
    assert reply.json() == {"accepted": 20, "unlabelled": 10}
    assert_is_batch_fit(learn(store, id="id"), make_rows(20) + rows)


@pytest.mark.parametrize(
    ("route", "bad", "cause"),
    [
        ("/labels", {"y": 1}, "has no id 'id'"),
        ("/labels", {"id": 1}, "'y' is missing"),
        ("/labels", {"id": 1, "y": "abc"}, "not a number"),
        ("/rows", ROW, "nor the id 'id'"),
    ],
)
def test_a_half_that_could_never_be_joined_is_refused(api, written, route, bad, cause):
    reply = api.post(route, json={"rows": [{"id": 0, "y": 1}, bad]})
    assert (reply.status_code, reply.json()["row"]) == (422, 1)
    assert cause in reply.json()["detail"]
    assert written() == []


def test_labels_need_a_learner_that_joins(shelf, connect):
    api, body = connect(), {"rows": [{"id": 1, "price": 2}]}
    assert api.post("/labels", json=body).status_code == 503
    shelf.begin()
    assert api.post("/labels", json=body).status_code == 409


def test_the_predict_token_cannot_plant_a_row_or_a_label(store, connect, written, monkeypatch):
    monkeypatch.setenv(PREDICT_TOKEN_VARIABLE, "may-read")
    monkeypatch.setenv(WRITE_TOKEN_VARIABLE, "may-write")
    api = connect()
    api.get("/readyz")

    def statuses(token):
        asked = [("/predict", ROW), ("/predict", ROW | {"id": 1}), ("/labels", {"id": 1, "y": 2})]
        headers = {"authorization": f"Bearer {token}"}
        return [api.post(to, json={"rows": [x]}, headers=headers).status_code for to, x in asked]

    assert statuses("may-read") == [200, 403, 401]
    assert statuses("neither") == [401, 401, 401]
    assert written() == []
    assert statuses("may-write") == [200, 200, 202]
    assert api.get("/snapshot", headers={"authorization": "Bearer may-write"}).status_code == 401
