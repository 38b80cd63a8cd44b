import shutil
import time

import msgspec
import pytest
from prometheus_client.parser import text_string_to_metric_families

from stream_linreg.model.model import Model
from stream_linreg.model.snapshot import Snapshot
from stream_linreg.store.records import Heartbeat, Position
from tests.service.api.helpers import HOUSE, houses


def beat(shelf, age=0.0, **values):
    then = time.time() - age
    position = Position("local", "log", 0, 0)
    shelf.store.beat(
        Heartbeat(
            worker="w", time=then, last_progress=then, generation=1, positions=[position], **values
        )
    )


def probes(api):
    return tuple(api.get(path).status_code for path in ("/livez", "/readyz", "/healthz"))


def refuse_constant(name):
    raise AssertionError(f"{name} is not JSON")


@pytest.mark.parametrize(
    "rows",
    [[], [{"x": 1, "y": 2}], [{"x": x, "y": 7} for x in range(100)]],
    ids=["no rows", "one row", "constant label"],
)
def test_every_route_answers_however_little_was_learned(api, shelf, rows):
    shelf.begin("y")
    if rows:
        shelf.learn(rows)
    spec = api.get("/openapi.json").json()["paths"]
    paths = [path.format(name="stream-linreg", version=1) for path in spec if "get" in spec[path]]
    replies = {path: api.get(path) for path in [*paths, "/", "/docs"]}
    for form in ("onnx", "sql"):
        assert api.get(f"/snapshot?format={form}").status_code in ((200, 422) if rows else (503,))
    replies["predict"] = api.post("/predict?interval=0.9&explain=true", json={"rows": [{"x": 1}]})
    for path, reply in replies.items():
        assert reply.status_code in ((200,) if rows else (200, 404, 503)), path
        if "json" in reply.headers["content-type"]:
            reply.json(parse_constant=refuse_constant)
    status = replies["/status"].json()
    assert (status["rows_learned"], status["rows_rejected"]) == (len(rows), 0)
    assert status["version"] == (1 if rows else None)
    assert status["r2"] is None
    assert replies["/summary"].json()["rows"] == len(rows)


def test_status_gives_the_error_beside_its_baselines(api, trained):
    status = api.get("/status").json()
    assert status["rmse"] < status["mean_baseline_rmse"] < status["previous_label_baseline_rmse"]
    assert status["coverage"]["0.9"] == pytest.approx(0.9, abs=0.1)
    assert (status["label"], status["warnings"], status["drifts"]) == ("price", [], [])


def test_summary_has_each_column(api, trained):
    areas = [row["area"] for row in houses(600)]
    area = api.get("/summary").json()["columns"]["area"]
    assert (area["count"], area["missing"], area["min"]) == (600, 0, min(areas))
    assert area["sum"] == pytest.approx(sum(areas))


def test_a_field_that_matters_and_requests_lack_is_a_likely_leak(api, shelf):
    shelf.begin().learn([row | {"noise": n % 5} for n, row in enumerate(houses(600))])
    api.post("/predict", json={"rows": [HOUSE] * 30 + [{"rooms": 2}] * 5})
    assert api.get("/status").json()["warnings"] == []
    api.post("/predict", json={"rows": [{"rooms": 2, "city": "Lyon"}] * 165})
    (warning,) = api.get("/status").json()["warnings"]
    assert "leak" in warning
    assert "'area', which 85%" in warning


def test_a_stalled_learner_spoils_health_only_with_lag_and_never_readiness(api, shelf, trained):
    beat(shelf)
    api.post("/rows", json={"rows": houses(5)})
    assert probes(api) == (200, 200, 200)
    for stalled in ({"age": 100}, {"state": "stopped"}, {"state": "failed"}):
        beat(shelf, **stalled)
        assert probes(api) == (200, 200, 503)
        assert api.get("/status").json()["problem"]
        assert "stream_linreg_healthy 0.0" in api.get("/metrics").text
    manifest = {"generation": 1, "positions": [Position("local", "log", 0, 5)], "checkpoints": []}
    shelf.store.publish(msgspec.structs.replace(trained, version=2, manifest=manifest))
    beat(shelf, state="stopped")
    assert probes(api) == (200, 200, 200)


def test_a_replica_is_ready_once_it_has_a_model(api, shelf):
    assert probes(api) == (200, 503, 200)
    shelf.begin().learn(houses(10))
    assert probes(api) == (200, 200, 200)


def test_the_model_outlives_its_store(api, shelf, trained):
    before = api.post("/predict", json={"rows": [HOUSE]}).json()
    shutil.rmtree(shelf.path)
    shelf.path.write_text("not a folder")
    assert probes(api) == (200, 200, 503)
    assert api.post("/predict", json={"rows": [HOUSE]}).json() == before
    assert "stream_linreg_store_readable 0.0" in api.get("/metrics").text


def test_a_damaged_newest_version_is_reported_and_the_last_good_one_served(connect, shelf, trained):
    shelf.store.objects.create("versions/000000000002.json", b'{"format": 1, "ro')
    api = connect()
    assert api.post("/predict", json={"rows": [HOUSE]}).json()["version"] == 1
    assert "version 2" in api.get("/status").json()["problem"]
    shelf.learn(houses(10))
    assert api.get("/status").json()["problem"] is None


def test_metrics_count_by_route_pattern_not_by_path(api, trained):
    for number in range(3):
        api.post("/predict", json={"rows": [HOUSE] * 2})
        api.get(f"/snapshots/{number + 7}")
        api.get(f"/nothing/{number}")
    samples = {
        (sample.name.removeprefix("stream_linreg_"), *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(api.get("/metrics").text)
        for sample in family.samples
    }
    counts = {key[1:]: count for key, count in samples.items() if key[0].endswith("seconds_count")}
    assert counts == {
        ("/predict", "200"): 3,
        ("/snapshots/{version}", "404"): 3,
        ("other", "404"): 3,
    }
    assert (samples["predictions_total",], samples["rows_learned",]) == (6, 600)


def test_the_downloaded_snapshot_reproduces_predict_and_has_an_etag(api, shelf, trained):
    reply = api.get("/snapshot")
    assert reply.headers["content-disposition"] == 'attachment; filename="model-1.json"'
    served = api.post("/predict", json={"rows": [HOUSE]}).json()["predictions"]
    assert Model(Snapshot.from_json(reply.content)).predict([HOUSE]) == served
    unchanged = {"If-None-Match": reply.headers["etag"]}
    assert api.get("/snapshot", headers=unchanged).status_code == 304
    assert api.get("/snapshot?format=sql", headers=unchanged).status_code == 200
    shelf.learn(houses(10))
    assert [kept["rows"] for kept in api.get("/snapshots").json()["snapshots"]] == [600, 610]
    assert api.get("/status").json()["version"] == 2
    assert api.get("/snapshot", headers=unchanged).status_code == 200
    assert api.get("/snapshots/1").content == reply.content
