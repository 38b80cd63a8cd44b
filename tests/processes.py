"""Starting the real command, and waiting for what it does."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


class Command:
    """`stream-linreg ARGUMENTS` in the background. A `with` block kills it at the end."""

    def __init__(self, *arguments, env=None, module="stream_linreg"):
        self._out, self._err = (tempfile.TemporaryFile("a+b") for _ in range(2))  # noqa: SIM115
        clean = {k: v for k, v in os.environ.items() if not k.startswith("STREAM_LINREG_")}
        self.process = subprocess.Popen(
            [sys.executable, "-m", module, *map(str, arguments)],
            stdin=subprocess.DEVNULL,
            stdout=self._out,
            stderr=self._err,
            cwd=ROOT,
            env=clean | (env or {}),
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()

    @property
    def stdout(self):
        return _text(self._out)

    @property
    def stderr(self):
        return _text(self._err)

    @property
    def is_running(self):
        return self.process.poll() is None

    def wait(self, timeout=120):
        """The exit code."""
        try:
            return self.process.wait(timeout)
        except subprocess.TimeoutExpired:
            raise AssertionError(f"{self.process.args} did not end:\n{self.stderr}") from None

    def stop(self):
        """Send SIGTERM, and return the exit code."""
        self.process.send_signal(signal.SIGTERM)
        return self.wait()

    def kill(self):
        self.process.kill()
        self.process.wait()


def run(*arguments, env=None):
    """Run a command that must succeed. Returns its standard output."""
    with Command(*arguments, env=env) as command:
        assert command.wait() == 0, command.stderr
        return command.stdout


def refusal(*arguments, env=None):
    """Run a command that must fail without a traceback. Returns its one line of explanation."""
    with Command(*arguments, env=env) as command:
        assert command.wait() == 1, command.stderr
        assert "Traceback" not in command.stderr, command.stderr
        line = command.stderr.splitlines()[-1]
    assert line.startswith("stream-linreg: "), line
    return line


def eventually(look, timeout=90, watching=()):
    """The first true result of `look`. Fails at once if a command in `watching` ends."""
    deadline = time.monotonic() + timeout
    while not (result := look()):
        logs = "\n".join(command.stderr[-3000:] for command in watching)
        assert all(command.is_running for command in watching), f"a command ended:\n{logs}"
        assert time.monotonic() < deadline, f"still not so after {timeout} s\n{logs}"
        time.sleep(0.05)
    return result


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def _text(file):
    return os.pread(file.fileno(), os.fstat(file.fileno()).st_size, 0).decode(errors="replace")
