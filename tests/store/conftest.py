"""A real S3 server with conditional writes: SeaweedFS, on loopback."""

import json
import os
import secrets
import subprocess
import uuid

import pytest
from obstore.exceptions import BaseError
from obstore.store import from_url

from tests.processes import eventually, free_port
from tests.tools import require


def _command(folder, port):
    settings = {
        "dir": folder,
        "ip": "127.0.0.1",
        "ip.bind": "127.0.0.1",
        "master.telemetry": "false",
        "master.peers": "none",
        "master.volumeSizeLimitMB": 64,
        "volume.minFreeSpace": 0,
        "s3.config": folder / "identities.json",
        "s3.port": port,
        "s3.port.iceberg": 0,
    }
    settings |= {f"{part}.port": free_port() for part in ("master", "volume", "filer")}
    settings |= {f"{part}.port.grpc": free_port() for part in ("master", "volume", "filer", "s3")}
    return ["weed", "server", "-s3", *(f"-{name}={value}" for name, value in settings.items())]


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    """The environment that leads to it. With endpoint and keys given, nothing else is asked."""
    require("weed", "a real S3 server, SeaweedFS,")
    folder, port, secret = tmp_path_factory.mktemp("s3"), free_port(), secrets.token_hex(16)
    credentials = [{"accessKey": "tests", "secretKey": secret}]
    identity = {"name": "tests", "credentials": credentials, "actions": ["Admin"]}
    (folder / "identities.json").write_text(json.dumps({"identities": [identity]}))
    environment = {
        "AWS_ENDPOINT": f"http://127.0.0.1:{port}",
        "AWS_ACCESS_KEY_ID": "tests",
        "AWS_SECRET_ACCESS_KEY": secret,
        "AWS_REGION": "us-east-1",
        "AWS_ALLOW_HTTP": "true",
    }

    def takes_writes():
        config = {name.lower(): v for name, v in environment.items() if name != "AWS_ALLOW_HTTP"}
        bucket = from_url("s3://models", config=config, client_options={"allow_http": True})
        try:
            # SeaweedFS makes the bucket at an admin's first write.
            return bucket.put("ready", b"yes")
        except (BaseError, OSError):
            return False

    with (folder / "log").open("wb") as log:
        server = subprocess.Popen(_command(folder, port), stdout=log, stderr=log, cwd=folder)
    try:
        eventually(takes_writes)
        yield environment
    finally:
        server.kill()
        server.wait()


@pytest.fixture
def bucket_url(s3_server, monkeypatch):
    """A new store's URL, with the environment set for this process and its children."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in s3_server.items():
        monkeypatch.setenv(name, value)
    return f"s3://models/{uuid.uuid4().hex}"


@pytest.fixture(params=["folder", "bucket"])
def where(request, tmp_path):
    return (
        request.getfixturevalue("bucket_url") if request.param == "bucket" else tmp_path / "store"
    )
