import asyncio
import json
import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stream_linreg.errors import StreamLinregError
from stream_linreg.model.model import Model
from stream_linreg.service.api.answers import Extras
from stream_linreg.service.api.predicting import Predictor
from tests.processes import eventually
from tests.service.api.helpers import HOUSE, fitted, houses


def predict(api, *rows, **query):
    return api.post("/predict", json={"rows": rows}, params=query)


class Batches(list):
    """In place of the metrics: the size of each batch that was scored."""

    def count_predictions(self, model, scores):
        self.append(len(scores.linear))


def replies(model, bodies, extras, batches=None):
    """The reply or refusal of each request, when all arrive in one turn of the event loop."""
    predictor = Predictor(Batches() if batches is None else batches)

    async def reply(body):
        try:
            return await predictor.reply(model, body.encode(), extras)
        except StreamLinregError as error:
            return str(error)

    async def all_replies():
        return await asyncio.gather(*map(reply, bodies))

    return asyncio.run(all_replies())


def test_a_clean_request_gets_predictions_and_a_version_and_nothing_else(api, trained):
    reply = predict(api, HOUSE, HOUSE | {"city": "Paris"}).json()
    assert reply == {"predictions": pytest.approx([294, 354], abs=3), "version": 1}
    assert predict(api).json() == {"predictions": [], "version": 1}


def test_before_any_model_the_answer_is_not_ready(api):
    reply = predict(api, HOUSE)
    assert reply.status_code == 503
    assert "not ready" in reply.json()["detail"]


def test_two_rows_give_the_line_through_them(api, shelf):
    shelf.begin("y").learn([{"x": 0, "y": 0}, {"x": 1, "y": 1}], block=1)
    assert predict(api, {"x": 0.5}).json()["predictions"] == pytest.approx([0.5], abs=0.05)


def test_ordinary_extrapolation_is_not_clipped(api, shelf):
    shelf.begin("y").learn([{"x": x, "y": x} for x in range(1, 11)])
    reply = predict(api, {"x": -5}, {"x": 20}).json()
    assert reply == {"predictions": pytest.approx([-5, 20], abs=0.01), "version": 1}


def test_a_wild_value_is_flagged_and_the_prediction_stays_sane(api, shelf):
    shelf.begin("y").learn([{"rain": x % 60, "y": 2.0 * (x % 60)} for x in range(300)])
    reply = predict(api, {"rain": 30}, {"rain": 9831}).json()
    assert reply["clipped"] == {"rain": [1]}
    assert reply["predictions"][1] < 1000


def test_extra_missing_and_misspelt_fields_are_named_with_their_rows(api, trained):
    misspelt = {"area": 80, "roooms": 3, "city": "Lyon"}
    reply = predict(api, HOUSE | {"price": 1}, HOUSE | {"garden": True}, misspelt).json()
    assert reply["unknown"] == {"garden": [1], "roooms": [2]}
    assert reply["missing"] == {"rooms": [2]}
    assert reply["predictions"][0] == reply["predictions"][1]


@pytest.mark.parametrize(
    ("row", "field", "words"),
    [
        ({"Area": 80}, None, "unknown fields: 'Area'"),
        ({}, None, "none of the model's fields"),
        (HOUSE | {"area": "big"}, "area", "'big', not a number"),
        (HOUSE | {"area": "inf"}, "area", "not finite"),
        (7, None, "must be an object"),
    ],
)
def test_a_row_that_cannot_be_predicted_is_named(api, trained, row, field, words):
    reply = predict(api, HOUSE, row)
    assert reply.status_code == 422
    assert (reply.json()["row"], reply.json().get("field")) == (1, field)
    assert words in reply.json()["detail"]


def test_a_nested_hour_is_not_taken_for_a_missing_timestamp(api, shelf):
    rows = [{"pickup": {"hour": n % 24, "month": "ab"[n % 2]}, "y": n % 24} for n in range(200)]
    shelf.begin("y").learn(rows)
    reply = predict(api, {"pickup": {"hour": 8, "month": "a"}}).json()
    assert reply == {"predictions": pytest.approx([8], abs=0.1), "version": 1}


def test_predictions_leave_the_snapshot_byte_identical(api, trained):
    before = api.get("/snapshot").content
    for seed in range(20):
        assert predict(api, *houses(20, seed), HOUSE | {"city": f"new{seed}"}).is_success
    assert api.get("/snapshot").content == before


def test_an_interval_holds_about_its_share_of_new_labels(api, trained):
    rows = houses(2000, seed=1)
    reply = predict(api, *rows, interval=0.9).json()
    assert predict(api, *rows, interval=0.9).json() == reply
    prices = np.array([row["price"] for row in rows])
    assert 0.85 < np.mean((reply["lower"] < prices) & (prices < reply["upper"])) < 0.97


@pytest.mark.parametrize("query", ["interval=90", "interval=nan", "explain=why", "version=0"])
def test_a_bad_parameter_is_named(api, trained, query):
    reply = api.post(f"/predict?{query}", json={"rows": [HOUSE]})
    assert reply.status_code == 422
    assert query.split("=")[0] in reply.json()["detail"]


def test_contributions_and_intercept_sum_to_the_prediction(api, trained):
    reply = predict(api, HOUSE, {"area": 1e6, "city": "Oslo"}, explain=True).json()
    for prediction, parts in zip(reply["predictions"], reply["explanations"], strict=True):
        assert parts["contributions"].keys() == HOUSE.keys()
        total = parts["intercept"] + sum(parts["contributions"].values())
        assert total == pytest.approx(prediction, rel=1e-12)


def test_old_versions_answer_on_request_and_a_pin_rolls_back(api, shelf, trained):
    first = predict(api, HOUSE).json()
    shelf.learn(houses(600, seed=1, per_metre=6))
    eventually(lambda: predict(api, HOUSE).json()["version"] == 2)
    assert predict(api, HOUSE).json()["predictions"] != first["predictions"]
    assert [predict(api, HOUSE, version=1).json() for _ in range(2)] == [first, first]
    assert predict(api, HOUSE, version=3).status_code == 404
    shelf.store.pin(1)
    eventually(lambda: predict(api, HOUSE).json() == first)
    status = api.get("/status").json()
    assert (status["version"], status["latest_version"], status["pinned"]) == (1, 2, True)


@pytest.mark.parametrize(("loss", "classes"), [("logistic", "ab"), ("softmax", "abc")])
def test_a_classifier_gives_label_and_probability(api, shelf, loss, classes):
    noise = np.random.default_rng(0).normal(0, 0.4, 300)
    rows = [
        {"x": n % len(classes) + e, "y": classes[n % len(classes)]} for n, e in enumerate(noise)
    ]
    shelf.publish(fitted(rows, label="y", loss=loss))
    reply = predict(api, {"x": -0.5}, {"x": 2.5}, explain=True).json()
    assert reply["predictions"] == ["a", classes[-1]]
    assert reply["classes"] == list(classes)
    assert np.sum(reply["probabilities"], axis=1) == pytest.approx(1)
    assert reply["probability"] == np.max(reply["probabilities"], axis=1).tolist()
    assert min(reply["probability"]) > 0.9
    assert predict(api, {"x": 1}, interval=0.9).status_code == 422


def test_dense_and_sparse_vector_strings_agree(api, shelf):
    matrix = np.random.default_rng(0).normal(size=(50, 3))
    rows = [{"v": " ".join(map(str, x)), "y": x @ [1, 2, 3]} for x in matrix]
    shelf.publish(fitted(rows, label="y", vector="v"))
    reply = predict(api, {"v": "1 0 2"}, {"v": "$3$0:1 2:2"}, {"v": [1, 0, 2]}).json()
    assert reply["predictions"] == pytest.approx([7, 7, 7], abs=1e-4)
    assert predict(api, {"v": "1 x 2"}).json()["field"] == "v"


@pytest.mark.parametrize("extras", [Extras(), Extras(0.8, True)])
def test_requests_scored_together_get_the_bytes_they_would_get_alone(shelf, extras):
    choose = random.Random(0)

    def widened(row):
        return row | {f"x{n}": choose.gauss(0, 1) for n in range(37)}

    model = Model(shelf.begin().learn([widened(row) for row in houses(400)]))
    changes = [{}, {}, {"area": None}, {"area": 1e9}, {"city": "Oslo"}, {"city": 3}, {"z": 1}]
    changes += [{"rooms": "4"}, {"z": None}, {"a": {"b": "c"}}]
    good = [
        json.dumps({"rows": [widened(HOUSE) | choose.choice(changes) for _ in range(n % 4)]})
        for n in range(60)
    ]
    bad = ["{", '{"rows": [{}]}', '{"rows": [{"area": "big"}]}', '{"rows": [{"area": NaN}]}']
    alone = [replies(model, [body], extras)[0] for body in good + bad]
    together, mixed = Batches(), Batches()
    assert replies(model, good, extras, together) == alone[: len(good)]
    assert replies(model, good + bad, extras, mixed) == alone
    assert together == [90]
    assert sum(mixed) == 90


VALUES = st.one_of(
    st.floats(-3, 3),
    st.floats(),
    st.sampled_from([None, True, 7, 10**400, "a", "7", "", "1 2", "$9$8:1", "2024-05-06T07:00"]),
    st.sampled_from([[1, 2], [], {"hour": 3}]),
)
ROWS = st.fixed_dictionaries({"x": st.floats(-3, 3)}, optional=dict.fromkeys("zctvu", VALUES))


@pytest.mark.parametrize(
    "options",
    [
        {"formula": "x:c + log(z) + bs(x, df=4) + t.hour:c"},
        {"loss": "poisson", "categorical": ("z",), "l2": 0.1},
        {"loss": "softmax", "vector": "v", "features": ("x", "c"), "l2": 0.1},
    ],
)
def test_any_values_get_the_same_answer_or_refusal_in_company(options):
    rows = [
        {"x": n % 11 / 5, "z": 1 + n % 7, "c": "ab"[n % 2], "t": f"2024-05-06T0{n % 5}:00"}
        | {"v": [n % 4, n % 6], "y": n % 3}
        for n in range(300)
    ]
    model = Model(fitted(rows, label="y", **options))

    @settings(max_examples=60, deadline=None)
    @given(st.lists(st.lists(ROWS, max_size=2), min_size=2, max_size=3))
    def check(requests):
        bodies, extras = [json.dumps({"rows": one}) for one in requests], Extras(explain=True)
        alone = [replies(model, [body], extras)[0] for body in bodies]
        assert replies(model, bodies, extras) == alone
        assert not any(b"null" in reply for reply in alone if isinstance(reply, bytes))

    check()


def test_a_row_scores_the_same_in_a_request_of_any_size(api, trained):
    rows = houses(8000, seed=2)
    together = predict(api, *rows).json()["predictions"]
    assert predict(api, *rows[:101]).json()["predictions"] == together[:101]
    assert [predict(api, row).json()["predictions"][0] for row in rows[:20]] == together[:20]
