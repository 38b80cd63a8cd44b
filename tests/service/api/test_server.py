"""The real process, over real sockets."""

import socket
import subprocess
import sys
import threading
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import psutil

from stream_linreg.model.model import Model
from tests.processes import eventually, refusal
from tests.service.api.helpers import HOUSE, houses, serving


def test_it_listens_on_loopback_only_and_ends_cleanly(shelf):
    with serving(shelf.path) as api:
        sockets = psutil.Process(api.server.process.pid).net_connections()
        assert {one.laddr.ip for one in sockets if one.status == "LISTEN"} == {"127.0.0.1"}
        assert "another --port" in refusal(
            "serve", "--store", shelf.path, "--port", api.base_url.port
        )
    assert api.server.process.returncode == 0


def test_it_refuses_to_face_the_network_without_a_token(shelf):
    assert "--no-auth" in refusal("serve", "--store", shelf.path, "--host", "0.0.0.0")


def test_the_app_imports_no_heavy_library():
    heavy = {"numba", "scipy", "polars", "pyarrow", "duckdb", "kafka", "onnx"}
    code = "import sys, stream_linreg.service.api.app; print(*sys.modules)"
    assert heavy.isdisjoint(
        subprocess.check_output([sys.executable, "-c", code], text=True).split()
    )


def test_an_oversized_body_is_refused_before_it_is_sent(shelf):
    with (
        serving(shelf.path) as api,
        socket.create_connection(("127.0.0.1", api.base_url.port)) as s,
    ):
        s.settimeout(30)
        s.sendall(b"POST /rows HTTP/1.1\r\nHost: localhost\r\nContent-Length: 99000000\r\n\r\n")
        assert s.recv(100).startswith(b"HTTP/1.1 413")


def test_two_workers_answer_alike_never_go_back_and_count_together(shelf, trained):
    expected = {1: Model(trained).predict([HOUSE])}
    with serving(shelf.path, "--workers", 2) as api:
        parent = psutil.Process(api.server.process.pid)
        clients = clients_of_each_worker(api, parent)
        stop = threading.Event()

        def ask_each_in_turn():
            replies = []
            while not stop.is_set():
                replies += [one.post("/predict", json={"rows": [HOUSE]}).json() for one in clients]
            return replies

        with ThreadPoolExecutor(1) as pool:
            asking = pool.submit(ask_each_in_turn)
            for seed in range(30):
                snapshot = shelf.learn(houses(50, seed, per_metre=3 + seed))
                expected[snapshot.version] = Model(snapshot).predict([HOUSE])
                stop.wait(0.02)
            stop.set()
        versions = [reply["version"] for reply in asking.result()]
        assert versions == sorted(versions)
        assert len(set(versions)) > 2
        assert all(reply["predictions"] == expected[reply["version"]] for reply in asking.result())
        for client in clients:
            assert f"predictions_total {len(versions)}.0\n" in client.get("/metrics").text
            client.close()

        children = parent.children()
        parent.kill()
        eventually(lambda: not any(map(is_alive, children)))


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def clients_of_each_worker(api, parent):
    """Either worker may accept a connection, so connect until both have."""
    found = defaultdict(list)

    def connect():
        client = httpx.Client(base_url=api.base_url, trust_env=False, verify=False, timeout=60)
        port = client.get("/livez").extensions["network_stream"].get_extra_info("client_addr")[1]
        for child in parent.children():
            if any(one.raddr and one.raddr.port == port for one in child.net_connections()):
                found[child.pid].append(client)
        return len(found) == 2

    eventually(connect)
    for clients in found.values():
        for spare in clients[1:]:
            spare.close()
    return [clients[0] for clients in found.values()]


def test_generated_requests_never_cause_a_500_and_replies_fit_the_spec(shelf, trained, tmp_path):
    checks = "not_a_server_error,status_code_conformance,response_schema_conformance"
    with serving(shelf.path) as api:
        done = subprocess.run(
            [
                Path(sys.executable).with_name("schemathesis"),
                *("run", str(api.base_url.join("/openapi.json")), "--checks", checks),
                *("--phases", "examples,coverage,fuzzing", "--max-examples", "15", "--seed", "1"),
            ],
            cwd=tmp_path,
            capture_output=True,
            text=True,
        )
        metrics = api.get("/metrics").text
    assert done.returncode == 0, done.stdout[-5000:]
    assert 'route="/v2/models/{name}/infer",status="200"' in metrics
    assert 'status="500"' not in metrics
