"""Learner and API as real processes, on a real broker."""

import json

import duckdb
import numpy as np
import onnxruntime
import pyarrow as pa
import pytest
import tritonclient.http as triton

from tests.processes import Command, eventually
from tests.service.api.helpers import houses, serving, triton_inputs


def test_rows_sent_over_http_become_versions_metrics_exports_and_inferences(broker, tmp_path):
    topic, store = broker.create_topic(2), tmp_path / "store"
    source = ("--kafka", broker.address, "--topic", topic)

    def learned(rows):
        def status():
            found = api.get("/status").json()
            return found if (found["rows_learned"], found["lag"]) == (rows, 0) else None

        return eventually(status, 120)

    with (
        Command("learn", "--label", "price", "--store", store, *source),
        serving(store, "--workers", 2) as api,
    ):
        learned(0)
        sent = houses(500)
        assert api.post("/rows", json={"rows": sent}).json() == {"accepted": 500, "unlabelled": 0}
        assert [json.loads(record.value) for record in broker.read(topic)] == sent
        first = learned(500)["version"]
        rows = [*houses(5, seed=9), {"area": 70.0, "rooms": None, "city": "Oslo"}]
        before = api.post("/predict", json={"rows": rows}).json()

        broker.produce(
            topic, [b"{bad", json.dumps(houses(1, per_metre=4)[0]).encode()], partition=0
        )
        assert learned(501)["rows_rejected"] == 1
        after = api.post("/predict", json={"rows": rows}).json()
        assert after["predictions"] != before["predictions"]
        assert api.post(f"/predict?version={first}", json={"rows": rows}).json() == before

        metrics = api.get("/metrics").text
        for line in ("rows_learned 501", "rows_rejected_total 1", "rows_accepted_total 500"):
            assert f"stream_linreg_{line}.0\n" in metrics
        for line in ("lag 0", "healthy 1", "predictions_total 18"):
            assert f"stream_linreg_{line}.0\n" in metrics

        table = pa.Table.from_pylist(rows)
        query = api.get("/snapshot?format=sql").text
        scored = duckdb.connect().register("input_rows", table).sql(query).fetchnumpy()
        assert scored["prediction"].tolist() == pytest.approx(after["predictions"], rel=1e-12)

        graph = onnxruntime.InferenceSession(api.get("/snapshot?format=onnx").content)
        feed = {
            one.name: np.array(
                [row[one.name] for row in rows], "O" if "string" in one.type else "d"
            )
            for one in graph.get_inputs()
        }
        (predictions,) = graph.run(["prediction"], feed)
        assert predictions.tolist() == pytest.approx(after["predictions"], rel=1e-12)

        with triton.InferenceServerClient(api.base_url.netloc.decode()) as client:
            inputs = triton_inputs(client.get_model_metadata("stream-linreg"), rows)
            result = client.infer("stream-linreg", inputs)
        assert result.as_numpy("prediction").tolist() == after["predictions"]


def test_flags_name_the_topic_before_any_learner_and_a_wrong_one_is_a_503(broker, tmp_path):
    topic = broker.create_topic(1)
    with serving(tmp_path, "--kafka", broker.address, "--topic", topic) as api:
        assert api.post("/rows", json={"rows": houses(3)}).status_code == 202
    assert len(broker.read(topic)) == 3
    with serving(tmp_path, "--kafka", broker.address, "--topic", f"{topic}-typo") as api:
        reply = api.post("/rows", json={"rows": houses(3)})
    assert reply.status_code == 503
    assert f"{topic}-typo" in reply.json()["detail"]
