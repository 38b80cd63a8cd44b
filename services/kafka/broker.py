"""A real single-node Apache Kafka on loopback, without Docker. Needs Java 17+ and Maven.

python services/kafka/broker.py [--port 9092] [--data DIR] [--secure]
"""

import argparse
import base64
import contextlib
import hashlib
import os
import random
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from pathlib import Path
from typing import Self

HOST = "127.0.0.1"
USER = "learner"
_POM = Path(__file__).with_name("pom.xml")
_START_SECONDS = 120

# The JVM's parent. Its standard input closes however our process dies, so no broker outlives us.
_GUARD = """
import subprocess, sys, threading
jvm = subprocess.Popen(sys.argv[1:], stdin=subprocess.DEVNULL)
def obey():
    while sys.stdin.buffer.raw.read(1):
        jvm.terminate()
    jvm.kill()
threading.Thread(target=obey, daemon=True).start()
jvm.wait()
"""


def missing_tools() -> list[str]:
    needed = ["java"] if _jar_folder().is_dir() else ["java", "mvn"]
    return [tool for tool in needed if shutil.which(tool) is None]


def _jar_folder() -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return cache / "stream-linreg" / f"kafka-{hashlib.sha256(_POM.read_bytes()).hexdigest()[:12]}"


def _class_path() -> str:
    folder = _jar_folder()
    if not folder.is_dir():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            jars = Path(scratch, "jars")
            # Test workers may download side by side, and Maven's shared repository has no lock.
            repository = f"-Dmaven.repo.local={scratch}/repository"
            goal = ["dependency:copy-dependencies", f"-DoutputDirectory={jars}"]
            _run("mvn", "--batch-mode", "--quiet", "--file", _POM, repository, *goal)
            with contextlib.suppress(OSError):  # Another worker was first.
                jars.rename(folder)
    return str(folder / "*")


def _run(*command: str | Path) -> None:
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if done.returncode:
        raise RuntimeError(f"{command[0]} failed:\n{done.stdout}")


def _free_port() -> int:
    """A port below the range of outgoing connections, which could take it during a restart."""
    while True:
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind((HOST, random.SystemRandom().randrange(15000, 32000)))
            return int(probe.getsockname()[1])


class Broker:
    """Keeps its data in `folder`, so that it can be stopped and started again.

    With `secure` (which needs openssl), `addresses` also has SSL, SASL_PLAINTEXT and SASL_SSL.
    SSL asks clients for `certificate` and `key`. SASL takes `USER` and `password`.
    """

    def __init__(
        self, folder: Path, *, port: int | None = None, secure: bool = False, heap_mb: int = 384
    ) -> None:
        self.folder = folder.resolve()
        self.folder.mkdir(parents=True, exist_ok=True)
        self.log = self.folder / "broker.log"
        self.certificate = self.folder / "certificate.pem"
        self.key = self.folder / "key.pem"
        self.password_file = self.folder / "password"
        self._secure = secure
        self._heap_mb = heap_mb
        self._ports = {"PLAINTEXT": port or _free_port(), "CONTROLLER": _free_port()}
        if secure:
            self._ports |= {name: _free_port() for name in ("SSL", "SASL_PLAINTEXT", "SASL_SSL")}
        self.addresses = {name: f"{HOST}:{number}" for name, number in self._ports.items()}
        self.address = self.addresses["PLAINTEXT"]
        self._guard: subprocess.Popen[bytes] | None = None

    @property
    def password(self) -> str:
        return self.password_file.read_text()

    def start(self) -> None:
        """Return once the broker answers requests."""
        if self._secure and not self.key.exists():
            self._make_secrets()
        properties = self.folder / "server.properties"
        properties.write_text("".join(f"{key}={value}\n" for key, value in self._config().items()))
        java = ["java", f"-Xmx{self._heap_mb}m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"]
        java += ["-cp", _class_path()]
        if not (self.folder / "data" / "meta.properties").exists():
            self._format(java, properties)
        with self.log.open("wb") as log:
            self._guard = subprocess.Popen(
                [sys.executable, "-IS", "-c", _GUARD, *java, "kafka.Kafka", properties],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                bufsize=0,
                start_new_session=True,
            )
        deadline = time.monotonic() + _START_SECONDS
        while b"Kafka Server started" not in self.log.read_bytes():
            if self._guard.poll() is not None or time.monotonic() > deadline:
                self.kill()
                raise RuntimeError(f"Kafka did not start:\n{self.log.read_text()[-3000:]}")
            time.sleep(0.05)

    def stop(self) -> None:
        """Shut down in good order."""
        if self._guard is not None and self._guard.stdin is not None:
            with contextlib.suppress(BrokenPipeError, subprocess.TimeoutExpired):
                self._guard.stdin.write(b"\n")
                self._guard.wait(30)
        self.kill()

    def kill(self) -> None:
        """End the broker as kill -9 does."""
        if self._guard is not None:
            self._guard.communicate()
            self._guard = None

    def restart(self) -> None:
        self.stop()
        self.start()

    def wait(self) -> None:
        if self._guard is not None:
            self._guard.wait()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_error: object) -> None:
        self.kill()

    def _format(self, java: list[str], properties: Path) -> None:
        cluster = base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")
        options = [f"--cluster-id={cluster}", f"--config={properties}"]
        if self._secure:
            user = f"[name={USER},password={self.password}]"
            options += [f"--add-scram=SCRAM-SHA-{bits}={user}" for bits in (256, 512)]
        _run(*java, "kafka.tools.StorageTool", "format", *options)

    def _make_secrets(self) -> None:
        """One self-signed certificate is the authority, the broker's and the client's."""
        self.folder.chmod(0o700)
        self.password_file.write_text(secrets.token_hex(16))
        _run(
            *("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", "3650"),
            *("-subj", "/CN=local-kafka", "-addext", f"subjectAltName=IP:{HOST}"),
            *("-addext", "keyUsage=digitalSignature,keyEncipherment,keyCertSign"),
            *("-keyout", self.key, "-out", self.certificate),
        )
        (self.folder / "keystore.pem").write_text(
            self.key.read_text() + self.certificate.read_text()
        )

    def _config(self) -> dict[str, object]:
        config: dict[str, object] = {
            "node.id": 1,
            "process.roles": "broker,controller",
            "controller.quorum.voters": f"1@{self.addresses['CONTROLLER']}",
            "controller.listener.names": "CONTROLLER",
            "listeners": ",".join(f"{name}://{at}" for name, at in self.addresses.items()),
            "log.dirs": (self.folder / "data").as_posix(),
            "offsets.topic.replication.factor": 1,
            "offsets.topic.num.partitions": 1,
            "transaction.state.log.replication.factor": 1,
            "transaction.state.log.min.isr": 1,
            "transaction.state.log.num.partitions": 1,
            # Short waits, so that rebalances, compaction and restarts can be watched.
            "group.initial.rebalance.delay.ms": 0,
            "group.min.session.timeout.ms": 1000,
            "broker.heartbeat.interval.ms": 500,
            "broker.session.timeout.ms": 3000,
            "log.cleaner.backoff.ms": 500,
            "log.cleaner.dedupe.buffer.size": 8 << 20,
            "log.index.size.max.bytes": 1 << 20,
        }
        return config | self._security() if self._secure else config

    def _security(self) -> dict[str, object]:
        config: dict[str, object] = {
            "listener.security.protocol.map": ",".join(
                f"{name}:{name.replace('CONTROLLER', 'PLAINTEXT')}" for name in self._ports
            ),
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": (self.folder / "keystore.pem").as_posix(),
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": self.certificate.as_posix(),
            "listener.name.ssl.ssl.client.auth": "required",
            "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512",
        }
        modules = "org.apache.kafka.common.security"
        logins = {
            "plain": f'{modules}.plain.PlainLoginModule required user_{USER}="{self.password}";',
            "scram-sha-256": f"{modules}.scram.ScramLoginModule required;",
            "scram-sha-512": f"{modules}.scram.ScramLoginModule required;",
        }
        for listener in ("sasl_plaintext", "sasl_ssl"):
            for mechanism, login in logins.items():
                config[f"listener.name.{listener}.{mechanism}.sasl.jaas.config"] = login
        return config


def main() -> None:
    parser = argparse.ArgumentParser(description="Run Apache Kafka on loopback until Ctrl-C.")
    parser.add_argument("--port", type=int, default=9092)
    parser.add_argument("--data", type=Path, help="keep topics here (default: discard them)")
    parser.add_argument("--secure", action="store_true", help="add TLS and SASL listeners")
    arguments = parser.parse_args()
    if missing := missing_tools():
        sys.exit(f"Kafka needs {' and '.join(missing)} on the PATH: install Java 17+ and Maven")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with tempfile.TemporaryDirectory() as scratch, contextlib.suppress(KeyboardInterrupt):
        broker = Broker(
            arguments.data or Path(scratch), port=arguments.port, secure=arguments.secure
        )
        try:
            broker.start()
            print(f"Kafka is ready at {broker.address}; its log is {broker.log}", flush=True)
            if arguments.secure:
                for name in ("SSL", "SASL_PLAINTEXT", "SASL_SSL"):
                    print(f"{name}: {broker.addresses[name]}")
                print(f"The user is {USER}; its secrets are in {broker.folder}", flush=True)
            broker.wait()
            sys.exit(f"Kafka stopped:\n{broker.log.read_text()[-3000:]}")
        except RuntimeError as error:
            sys.exit(str(error))
        finally:
            broker.stop()


if __name__ == "__main__":
    main()
