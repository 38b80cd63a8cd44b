"""compose.yaml, as far as it can be checked without a container engine."""

import json
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import httpx
import pytest

from tests.processes import ROOT, Command, eventually, free_port
from tests.tools import require


@pytest.fixture(scope="module")
def services():
    compose = require("docker-compose", "checking compose.yaml")
    resolved = subprocess.run(
        [compose, "config", "--format", "json"], cwd=ROOT, capture_output=True, check=True
    )
    return json.loads(resolved.stdout)["services"]


def test_ports_are_published_on_loopback_only(services):
    ports = [port for service in services.values() for port in service.get("ports", [])]
    assert [port["host_ip"] for port in ports] == ["127.0.0.1"] * 2


def test_the_image_does_not_run_as_root(services):
    build = services["api"]["build"]
    users = [
        line
        for line in Path(build["context"], build["dockerfile"]).read_text().splitlines()
        if line.startswith("USER")
    ]
    assert users == ["USER 10001"]


def test_its_commands_and_health_checks_work_on_a_real_broker(services, broker, tmp_path):
    """Only the addresses and the volume's path are replaced."""
    port = free_port()
    local = {"kafka:19092": broker.address, "/store": str(tmp_path), "0.0.0.0": "127.0.0.1"}

    def start(name, words):
        environment = {
            key: local.get(value, value) for key, value in services[name]["environment"].items()
        }
        environment["STREAM_LINREG_TOPIC"] += "-composed"
        return Command(*words, env=environment | {"STREAM_LINREG_PORT": str(port)})

    def learner_is_healthy():
        with start("learner", services["learner"]["healthcheck"]["test"][2:]) as check:
            return check.wait() == 0

    def api_is_healthy():
        *_, code = services["api"]["healthcheck"]["test"]
        check = subprocess.run(
            [sys.executable, "-c", code.replace("8000", str(port))], capture_output=True
        )
        return check.returncode == 0

    with ExitStack() as stack:
        assert stack.enter_context(start("topic", services["topic"]["command"])).wait() == 0
        assert not learner_is_healthy()
        started = [
            stack.enter_context(start(name, services[name]["command"]))
            for name in ("learner", "api", "producer")
        ]
        eventually(learner_is_healthy, watching=started)
        eventually(api_is_healthy, watching=started)
        client = stack.enter_context(
            httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False)
        )
        eventually(lambda: client.get("/status").json()["rows_learned"] > 100, watching=started)
        house = {"area": 2000, "rooms": 4, "age": 10, "district": "hills"}
        assert client.post("/predict", json={"rows": [house]}).json()[
            "predictions"
        ] == pytest.approx([376_000], rel=0.05)
        assert client.post("/rows", json={"rows": [house | {"price": 376_000}]}).status_code == 202
        assert [command.stop() for command in started] == [0, 0, 0]
