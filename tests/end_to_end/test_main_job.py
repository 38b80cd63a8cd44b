"""The real command, from rows on a real broker to answers over HTTP."""

import contextlib
import json
import os
import signal

import httpx
import psutil
import pytest

import stream_linreg
from tests.processes import Command, eventually, free_port, refusal

ALINK_EXAMPLE = [
    {"f0": 1, "f1": 7, "f2": 9, "label": 16.8},
    {"f0": 1, "f1": 3, "f2": 3, "label": 6.7},
    {"f0": 1, "f1": 2, "f2": 4, "label": 6.9},
    {"f0": 1, "f1": 3, "f2": 4, "label": 8.0},
]


def status(client):
    with contextlib.suppress(httpx.TransportError):
        return client.get("/status").json()
    return {}


@contextlib.contextmanager
def running(*arguments, env=None):
    port = free_port()
    with (
        Command("run", "--port", port, *arguments, env=env) as service,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False) as client,
    ):
        eventually(lambda: status(client), watching=[service])
        yield service, client


def has_learned(client, rows):
    return lambda: status(client).get("rows_learned") == rows


def test_alinks_example_from_a_plain_producer_predicts_what_alink_did(broker, tmp_path):
    topic = broker.create_topic(2)
    broker.produce(topic, [json.dumps(row).encode() for row in ALINK_EXAMPLE])
    source = ("--kafka", broker.address, "--topic", topic, "--store", tmp_path)
    with running(*source, "--label", "label", "--forget", "never") as (service, client):
        eventually(has_learned(client, 4), watching=[service])
        predictions = client.post("/predict", json={"rows": ALINK_EXAMPLE}).json()["predictions"]
        assert predictions == pytest.approx([16.8148, 6.7739, 6.9592, 7.8521], abs=1e-4)

        snapshot = client.get("/snapshot").json()
        slopes = snapshot["coefficients"]
        by_hand = [
            snapshot["intercept"] + sum(row[name] * slopes[name] for name in slopes)
            for row in ALINK_EXAMPLE
        ]
        assert by_hand == pytest.approx(predictions, rel=1e-12)
        assert stream_linreg.load(str(client.base_url)).predict(ALINK_EXAMPLE) == predictions
        assert service.stop() == 0


@contextlib.contextmanager
def learning_locally(tmp_path):
    config = tmp_path / "options.toml"
    config.write_text('label = "sale price"\nl2 = 5.0\nforget = "never"\n')
    env = {
        "STREAM_LINREG_STORE": str(tmp_path / "store"),
        "STREAM_LINREG_L2": "0",
        "STREAM_LINREG_IGNORE": "row id",
    }
    with running("--config", config, env=env) as (service, client):
        rows = [{"x": x, "row id": x**2, "sale price": 3 * x + 5} for x in range(10)]
        assert client.post("/rows", json={"rows": rows}).status_code == 202
        eventually(has_learned(client, 10), watching=[service])
        yield service, client


def halves(service):
    children = psutil.Process(service.process.pid).children()
    return [child for child in children if "spawn_main" in " ".join(child.cmdline())]


def are_gone(processes):
    def look():
        with contextlib.suppress(psutil.NoSuchProcess):
            return all(not one.is_running() or one.status() == "zombie" for one in processes)

    return look


def test_options_come_from_the_environment_before_the_config_file(tmp_path):
    with learning_locally(tmp_path) as (_, client):
        assert client.get("/snapshot").json()["coefficients"] == pytest.approx({"x": 3})


def test_a_config_key_that_no_command_has_is_pointed_out(tmp_path):
    (rows := tmp_path / "rows.csv").write_text("x,y\n1,2\n2,4\n3,7\n")
    keys = 'label = "y"\ncategorcal = ["x"]\nport = 1\nlabel_topic = "t"\nfrom = "latest"\n'
    (config := tmp_path / "options.toml").write_text(keys)
    with Command("fit", rows, "--config", config, "-o", tmp_path / "model.json") as command:
        assert command.wait() == 0
        (warning,) = [line for line in command.stderr.splitlines() if "no command" in line]
    assert "'categorcal'" in warning


@pytest.mark.parametrize("half", [0, 1])
def test_when_either_half_dies_run_fails_and_leaves_no_orphan(tmp_path, half):
    with learning_locally(tmp_path) as (service, _):
        both = halves(service)
        os.kill(both[half].pid, signal.SIGKILL)
        assert service.wait() == 1
        assert "was killed by signal 9" in service.stderr.splitlines()[-1]
        eventually(are_gone(both))


def test_killing_run_outright_ends_both_halves(tmp_path):
    with learning_locally(tmp_path) as (service, _):
        both = halves(service)
        assert len(both) == 2
        service.kill()
        eventually(are_gone(both))


def test_run_answers_from_several_api_workers_and_stops_them_all(tmp_path):
    with running("--label", "label", "--store", tmp_path, "--workers", 2) as (service, client):
        assert client.post("/rows", json={"rows": ALINK_EXAMPLE}).status_code == 202
        eventually(has_learned(client, 4), watching=[service])
        everyone = psutil.Process(service.process.pid).children(recursive=True)
        assert service.stop() == 0
        eventually(are_gone(everyone))


def test_run_passes_on_the_one_line_of_a_half_that_cannot_start(broker, tmp_path):
    source = ("--kafka", broker.address, "--topic", "no-such-topic", "--store", tmp_path)
    assert "no-such-topic" in refusal("run", *source, "--label", "y", "--port", free_port())


def test_the_demo_creates_its_topic_and_learns_from_it(broker):
    port = free_port()
    with Command("demo", "--seconds", 6, "--kafka", broker.address, "--port", port) as demo:
        assert demo.wait() == 0, demo.stderr
        assert f"curl http://127.0.0.1:{port}/predict" in demo.stdout
        *_, ours, baseline = demo.stdout.replace(",", "").split()
    assert float(ours) < float(baseline) / 2
