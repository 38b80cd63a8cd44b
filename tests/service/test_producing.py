import json
import os
import queue
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from stream_linreg.cli.producing import produce
from stream_linreg.errors import StreamLinregError
from stream_linreg.service.producing import ApiSink, Feeder

COMMAND = [sys.executable, "-m", "stream_linreg", "produce"]


class Recorder(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.requests.put((self.path, self.headers, body))
        labels = [row.get("y") for row in json.loads(body)["rows"]]
        if "oops" in labels:
            row = labels.index("oops")
            self.send_response(422)
            self.end_headers()
            self.wfile.write(b'{"detail": "row %d: no number", "row": %d}' % (row, row))
            return
        self.send_response(self.server.statuses.pop(0) if self.server.statuses else 202)
        self.end_headers()
        self.wfile.write(b'{"detail": "the reason"}')

    def log_message(self, *_):
        pass


@pytest.fixture
def api():
    """Records requests, and answers with its `statuses` in turn, then 202."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Recorder) as server:
        server.requests, server.statuses = queue.Queue(), []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def counting_file(tmp_path, rows):
    path = tmp_path / "rows.csv"
    path.write_text("x,y\n" + "".join(f"{i},{2 * i}\n" for i in range(rows)))
    return str(path)


def test_each_row_becomes_one_kafka_message_and_bad_rows_are_named(broker, tmp_path):
    topic = broker.create_topic()
    path = tmp_path / "sales.csv"
    path.write_text('zip;area;note\n01234;1.200,5;"a ""b"""\n7;8\n98133;;x\n')
    command = [*COMMAND, path, "--kafka", broker.address, "--topic", topic]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert [json.loads(record.value) for record in broker.read(topic)] == [
        {"zip": "01234", "area": 1200.5, "note": 'a "b"'},
        {"zip": 98133, "area": None, "note": "x"},
    ]
    assert "line 3: has 2 fields, not 3" in done.stderr
    assert "sent 2 rows, left out 1" in done.stderr


def test_a_slow_pipe_flows_row_by_row(api):
    environment = os.environ | {"STREAM_LINREG_WRITE_TOKEN": "secret"}
    command = [*COMMAND, "-", "--url", api.url]
    with subprocess.Popen(command, stdin=subprocess.PIPE, bufsize=0, env=environment) as process:
        process.stdin.write(b"x,y\n")
        for i in range(3):
            process.stdin.write(b"%d,1.5\n" % i)
            path, headers, body = api.requests.get(timeout=60)
            assert json.loads(body) == {"rows": [{"x": i, "y": 1.5}]}
    assert (process.returncode, path, headers["Authorization"]) == (0, "/rows", "Bearer secret")


def test_requests_stay_within_the_limits_of_the_api(api):
    messages = [b'{"x":1}'] * 25_000 + [b'{"x":"%b"}' % (b"a" * 50_000)] * 200
    sink = ApiSink(api.url + "/rows")
    Feeder(sink).feed(messages)
    sink.close()
    bodies = [body for _, _, body in api.requests.queue]
    counts = [len(json.loads(body)["rows"]) for body in bodies]
    assert sum(counts) == len(messages)
    assert max(counts) <= 10_000
    assert max(map(len, bodies)) <= 8_000_000


@pytest.mark.parametrize(("status", "told"), [(503, "the reason"), (401, "_WRITE_TOKEN")])
def test_a_refusal_says_how_far_sending_came(api, tmp_path, status, told):
    api.statuses += [202, status]
    with pytest.raises(StreamLinregError, match=rf"line 10002 .*{told}.*10,000 rows were sent"):
        produce(counting_file(tmp_path, 10_500), url=api.url)


def test_rows_that_the_api_refuses_are_left_out_and_the_others_sent_once(api, tmp_path, capsys):
    bad, path = {0, 7, 8, 60, 99}, tmp_path / "rows.csv"
    path.write_text("x,y\n" + "".join(f"{i},{'oops' if i in bad else i}\n" for i in range(100)))
    produce(str(path), url=api.url)
    taken = [json.loads(body)["rows"] for _, _, body in api.requests.queue if b"oops" not in body]
    assert [row["x"] for rows in taken for row in rows] == sorted(set(range(100)) - bad)
    said = capsys.readouterr().err
    assert all(f"line {i + 2}: no number" in said for i in bad)
    assert "sent 95 rows, left out 5" in said


def test_a_service_that_is_down_is_named_without_its_password(api, tmp_path):
    api.shutdown()
    api.server_close()
    with pytest.raises(StreamLinregError, match=rf"no answer from {api.url}/rows.*\(0 rows"):
        produce(counting_file(tmp_path, 1), url=api.url.replace("//", "//user:secret@"))


def test_a_destination_is_needed(tmp_path):
    with pytest.raises(StreamLinregError, match=r"--kafka .* or --url"):
        produce(counting_file(tmp_path, 1), topic="rows")


class SimulatedSink:
    """Keeps the time too: each send takes the next of `delays`, then the last."""

    def __init__(self, *delays):
        self.now, self.delays, self.sends = 0.0, list(delays), []

    def send(self, values):
        self.sends.append((self.now, len(values)))
        self.sleep(self.delays.pop(0) if len(self.delays) > 1 else self.delays[0])

    def sleep(self, seconds):
        self.now += seconds

    def feeder(self, rate):
        return Feeder(self, rate, clock=lambda: self.now, sleep=self.sleep)


@pytest.mark.parametrize(("rate", "delay"), [(2, 0.001), (1000, 0.001), (1000, 0.05)])
def test_the_rate_is_kept_smoothly_whatever_a_send_takes(rate, delay):
    sink = SimulatedSink(delay)
    feeder = sink.feeder(rate)
    for _ in range(10):
        feeder.feed([b"{}"] * rate)
    assert sink.sends[-1][0] == pytest.approx(10 - 1 / rate, abs=0.11)
    assert max(count for _, count in sink.sends) <= max(1, rate / 10)


def test_a_stall_is_not_repaid_in_a_burst():
    sink = SimulatedSink(30, 0.001)
    sink.feeder(1000).feed([b"{}"] * 5000)
    assert max(count for _, count in sink.sends) <= 251
