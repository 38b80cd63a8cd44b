import numpy as np
import pytest
import tritonclient.http as triton
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from tritonclient.utils import InferenceServerException

from tests.service.api.helpers import fitted, houses, serving, triton_inputs

NAME = "stream-linreg"
INFER = f"/v2/models/{NAME}/infer"


def tensor(name="area", shape=(2,), data=(50, 60), **more):
    return {"name": name, "datatype": "FP64", "shape": shape, "data": data, **more}


def test_tritonclient_discovers_the_model_and_gets_what_predict_gives(shelf):
    with serving(shelf.path) as api:
        client = triton.InferenceServerClient(api.base_url.netloc.decode())
        assert client.is_server_live()
        assert not client.is_server_ready()
        assert not client.is_model_ready(NAME)
        shelf.begin().learn(houses(300))
        shelf.learn(houses(300, seed=1, per_metre=5))
        assert api.get("/status").json()["version"] == 2
        assert client.is_server_ready()
        assert client.is_model_ready(NAME, "1")
        assert not client.is_model_ready(NAME, "9")
        assert client.get_server_metadata()["name"] == NAME
        metadata = client.get_model_metadata(NAME)
        assert metadata["versions"] == ["1", "2"]

        rows = houses(5, seed=2)
        for binary, version in ((True, 1), (False, 2)):
            inputs = triton_inputs(metadata, rows, binary)
            result = client.infer(
                NAME, inputs, str(version), None, "7", parameters={"interval": 0.9}
            )
            reply = api.post(f"/predict?version={version}&interval=0.9", json={"rows": rows}).json()
            assert result.as_numpy("prediction").tolist() == reply["predictions"]
            assert result.as_numpy("upper").tolist() == reply["upper"]
            assert result.get_response()["id"] == "7"
            assert result.get_response()["model_version"] == str(version)
        with pytest.raises(InferenceServerException, match="is called 'stream-linreg'"):
            client.infer("other", inputs)
        client.close()


def test_data_may_be_flat_or_nested_and_gaps_are_named(api, trained):
    flat = api.post(INFER, json={"inputs": [tensor()]}).json()
    assert (
        api.post(INFER, json={"inputs": [tensor(shape=[2, 1], data=[[50], [60]])]}).json() == flat
    )
    assert flat["parameters"] == {"missing": "city,rooms"}


def test_a_matrix_is_a_vector_field_and_a_classifier_has_three_outputs(api, shelf):
    matrix = np.random.default_rng(0).normal(size=(200, 2))
    rows = [{"v": x.tolist(), "y": "yes" if x[0] > 0 else "no"} for x in matrix]
    shelf.publish(fitted(rows, label="y", vector="v", loss="logistic", l2=0.01))
    request = {"inputs": [tensor("v", [2, 2], [2, 0, -2, 0])]}
    label, probability, both = api.post(INFER, json=request).json()["outputs"]
    assert (label["datatype"], label["data"]) == ("BYTES", ["yes", "no"])
    assert both["shape"] == [2, 2]
    assert both["data"][1:3] == probability["data"]
    request["outputs"] = [{"name": "probability"}]
    assert api.post(INFER, json=request).json()["outputs"] == [probability]


@pytest.mark.parametrize(
    ("request_", "words"),
    [
        ({"inputs": [tensor(shape=[3])]}, "do not fill"),
        ({"inputs": [tensor(), tensor("rooms", [1], [1])]}, "first dimension"),
        ({"inputs": [tensor(), tensor()]}, "same name"),
        ({"inputs": [tensor("input-0")]}, "none of the model's fields"),
        ({"inputs": [tensor()], "outputs": [{"name": "y"}]}, "no output 'y'"),
        ({"inputs": [tensor()], "parameters": {"interval": 2.5}}, "between 0 and 1"),
    ],
)
def test_a_bad_request_gets_the_protocols_form_of_error(api, trained, request_, words):
    reply = api.post(INFER, json=request_)
    assert reply.status_code == 400
    assert words in reply.json()["error"]


@settings(deadline=None, max_examples=80, suppress_health_check=list(HealthCheck))
@given(
    datatype=st.sampled_from(["BYTES", "FP16", "FP64", "BOOL", "UINT64", "BF16"]),
    shape=st.lists(st.integers(0, 3), min_size=1, max_size=2),
    size=st.integers(-2, 20),
    data=st.binary(max_size=20),
)
def test_any_binary_data_is_read_or_refused(api, trained, datatype, shape, size, data):
    sent = tensor(shape=shape, data=[], parameters={"binary_data_size": size}) | {
        "datatype": datatype
    }
    head = api.build_request("POST", INFER, json={"inputs": [sent]}).content
    headers = {"Inference-Header-Content-Length": str(len(head))}
    assert api.post(INFER, content=head + data, headers=headers).status_code in (200, 400)
