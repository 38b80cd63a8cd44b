import contextlib
import json
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pytest
from kafka import KafkaProducer
from kafka.partitioner import murmur2

from stream_linreg.model.model import Model
from stream_linreg.model.snapshot import Field, Snapshot
from stream_linreg.rows.messages import Messages
from stream_linreg.rows.registry import Registry
from stream_linreg.service.scored_rows import RowScorer
from stream_linreg.service.scoring import ServedModel, StreamScorer
from stream_linreg.store.store import Store
from stream_linreg.transport.kafka_dead_letters import KafkaDeadLetters
from stream_linreg.transport.settings import KafkaSettings
from stream_linreg.transport.transactions import Transactions
from tests.transport.reading import until

# The command, killed by SIGKILL after its first call of one step of a transaction.
DYING = """
import os, signal, sys
from stream_linreg.cli.app import main
from stream_linreg.transport.transactions import Transactions
name = sys.argv.pop(1)
step = getattr(Transactions, name)
def fatal(*arguments):
    step(*arguments)
    os.kill(os.getpid(), signal.SIGKILL)
setattr(Transactions, name, fatal)
main()
"""


def snapshot(version=1, **changes):
    """Predicts 2x + version."""
    settings = {"coefficients": {"x": 2.0}, "fields": [Field("x", "number")]} | changes
    settings["manifest"] = {"generation": 1, "positions": [], "checkpoints": []}
    return Snapshot(version=version, rows=1, label="y", intercept=float(version), **settings)


def scored(*messages, **changes):
    result = RowScorer(Model(snapshot(**changes)), Registry(None)).score(Messages.of(messages))
    rows = [value and json.loads(value) for value in result.values.tolist()]
    return list(zip(result.origins.tolist(), rows, strict=True)), result.rejected


def answer(x, **others):
    return {"x": x, **others, "prediction": 2 * x + 1, "version": 1}


def arrow(table):
    stream = pa.BufferOutputStream()
    with pa.ipc.new_stream(stream, table.schema) as writer:
        writer.write_table(table)
    return stream.getvalue().to_pybytes()


def rows(numbers):
    return [b'{"x": %d}' % number for number in numbers]


def output(broker, topic):
    return [json.loads(record.value) for record in broker.read(topic)]


@contextlib.contextmanager
def scoring(broker, topic, output_topic, current_model=None, **settings):
    """A scorer at work in a thread."""
    model, stop = Model(snapshot()), threading.Event()
    settings = KafkaSettings(kafka=broker.address, **settings)
    scorer = StreamScorer(settings, topic, output_topic, current_model or (lambda: model))
    with contextlib.closing(scorer), ThreadPoolExecutor() as pool:
        running = pool.submit(scorer.run, stop)
        try:
            yield scorer
        finally:
            stop.set()
            running.result()


def test_a_plain_row_keeps_its_bytes():
    row = b'{"x": 1.50, "id": 123456789012345678901234567890, "note": "100%"}'
    result = RowScorer(Model(snapshot()), Registry(None)).score(Messages.of([row] * 10))
    assert result.values.tolist() == [row[:-1] + b',"prediction":4.0,"version":1}'] * 10


def test_a_line_end_or_a_field_named_as_in_an_envelope_changes_no_byte():
    row = b'{"x": 1.50, "op": "buy", "payload": 1}'
    messages = Messages.of([row, row + b"\n", None, row + b"\r\n", b'{"x": 1.5, "z": NaN}\n'])
    result = RowScorer(Model(snapshot()), Registry(None)).score(messages)
    added = b',"prediction":4.0,"version":1}'
    kept = row[:-1] + added
    assert result.values.tolist() == [kept, kept, None, kept, b'{"x":1.5,"z":null' + added]


def test_every_form_of_message_becomes_one_object_a_row():
    found, rejected = scored(
        b'{"x": 0}',
        b'[{"x": 1}, {"x": 2}]',
        b'{"x": 3}\n{"x": 4}',
        b'{\n "x": 5\n}\n',
        None,
        arrow(pa.table({"x": [6, 7], "city": ["a", None]})),
        b'{"schema": null, "payload": {"x": 8}}',
        b'{"op": "u", "before": null, "after": {"x": 9}}',
        b'{"op": "d", "before": {"id": 1}, "after": null}',
        b'\x00\x00\x00\x00\x01{"x": 10}',
        b'{"x": 11, "op": "d"}',
    )
    assert rejected == {}
    assert found == [
        (0, answer(0)),
        (1, answer(1)),
        (1, answer(2)),
        (2, answer(3)),
        (2, answer(4)),
        (3, answer(5)),
        (4, None),
        (5, answer(6, city="a")),
        (5, answer(7, city=None)),
        (6, answer(8)),
        (7, answer(9)),
        (9, answer(10)),
        (10, answer(11, op="d")),
    ]


def test_a_rows_own_version_is_kept_under_another_name():
    found, _ = scored(b'{"x": 1, "version": "v2", "input_version": 0}')
    assert found == [(0, answer(1, input_version=0, input_input_version="v2"))]


def test_a_rows_own_version_is_found_wherever_it_lies_in_a_poll():
    for size in range(4060, 4090):
        found, _ = scored(b'{"x":0,"a":"%b"}' % (b"a" * size), b'{"version":7,"x":1}')
        assert found[1] == (1, answer(1, input_version=7))


def test_bad_messages_and_rows_cost_their_neighbours_nothing():
    bad = [b"", b"{bad}", b"7", b'{"x": "many"}', b"{}", b'{"x": 1}{"x": 2}', b"\xff" * 9]
    found, rejected = scored(*rows(range(8)), *bad, b'[{"x": "many"}, {"x": 8}]', *rows([9]))
    assert [row for _, row in found] == [answer(x) for x in range(10)]
    assert sorted(rejected) == list(range(8, 16))
    assert rejected[15] == "row 0: field 'x' is 'many', not a number"
    assert scored(b"{bad}")[0] == scored(b"bad")[0] == scored()[0] == []


def test_a_classifier_adds_its_class_and_probability():
    classifier = {"task": "classification", "link": "logit", "classes": ["no, never", "yes"]}
    ((_, row),), _ = scored(b'{"x": -1}', **classifier)
    assert (row["prediction"], row["probability"]) == ("no, never", pytest.approx(0.7310586))


def test_a_model_without_features_scores_an_empty_row():
    assert scored(b"{ }", coefficients={}, fields=[])[0] == [(0, {"prediction": 1, "version": 1})]


@pytest.mark.parametrize("width", [3, 2])
def test_keys_and_order_are_kept_and_bad_messages_set_aside(broker, width):
    topic, out = broker.create_topic(3), broker.create_topic(width, max_message_bytes=2000)
    with contextlib.closing(KafkaProducer(bootstrap_servers=broker.address)) as producer:
        producer.send(topic, b"not json", partition=1)
        producer.send(topic, b'{"x": 0, "text": "%b"}' % (b"a" * 3000), partition=1)
        for x, row in enumerate(rows(range(300))):
            producer.send(topic, row, b"key %d" % (x % 10))
    with scoring(broker, topic, out) as scorer:
        until(lambda: scorer.totals.written == 300)
    until(lambda: len(broker.read(out)) == 300)
    records = broker.read(out)
    for number in range(10):
        key = b"key %d" % number
        own = [record for record in records if record.key == key]
        assert [json.loads(r.value) for r in own] == [answer(x) for x in range(number, 300, 10)]
        assert {record.partition for record in own} == {(murmur2(key) & 0x7FFFFFFF) % width}
    letters = KafkaDeadLetters(KafkaSettings(kafka=broker.address), f"{out}.rejected")
    with contextlib.closing(letters):
        first, second = letters.recent(5)
    assert (first.partition.number, first.offset, first.message) == (1, 0, b"not json")
    assert (second.offset, "too large" in second.reason) == (1, True)


def test_the_served_model_is_awaited_and_followed(broker, tmp_path):
    topic, out, store = broker.create_topic(), broker.create_topic(), Store(tmp_path)
    store.claim()
    store.poll_seconds = 0
    served = ServedModel(store)
    broker.produce(topic, rows([0]))
    with scoring(broker, topic, out, served) as scorer:
        store.publish(snapshot(1))
        until(lambda: scorer.totals.written == 1)
        store.publish(snapshot(2))
        broker.produce(topic, rows([0]))
        until(lambda: scorer.totals.written == 2)
        store.pin(1)
        broker.produce(topic, rows([0]))
        until(lambda: len(broker.read(out)) == 3)
    assert [(r["prediction"], r["version"]) for r in output(broker, out)] == [
        (1, 1),
        (2, 2),
        (1, 1),
    ]


def test_each_row_comes_out_once_through_kill_9_at_each_step(broker, tmp_path):
    topic, out = broker.create_topic(), broker.create_topic()
    (model := tmp_path / "model.json").write_bytes(snapshot().to_json())
    flags = ["score", "--kafka", broker.address, "--topic", topic, "--output-topic", out]
    flags += ["--model", model, "--until-idle"]
    for turn, step in enumerate(["_add_partitions", "_add_offsets", "commit"]):
        broker.produce(topic, rows(range(100 * turn, 100 * turn + 100)))
        died = subprocess.run([sys.executable, "-c", DYING, step, *flags])
        assert died.returncode == -signal.SIGKILL
    broker.produce(topic, rows(range(300, 400)))
    last = subprocess.run([sys.executable, "-m", "stream_linreg", *flags], capture_output=True)
    assert (last.returncode, last.stderr) == (0, b"wrote 100 rows, rejected 0 messages\n")
    until(lambda: len(broker.read(out)) >= 400)
    assert output(broker, out) == [answer(x) for x in range(400)]
    assert broker.read(out)[0].offset >= 200, "the aborted rows were never written"


def test_a_scorer_that_stalls_in_a_transaction_is_overtaken(broker, monkeypatch):
    topic, out = broker.create_topic(), broker.create_topic()
    broker.produce(topic, rows(range(50)))
    stalled, wake = threading.Event(), threading.Event()
    add_offsets = Transactions._add_offsets

    def stall_once(*arguments):
        if not stalled.is_set():
            stalled.set()
            wake.wait(60)
        add_offsets(*arguments)

    monkeypatch.setattr(Transactions, "_add_offsets", stall_once)
    with scoring(broker, topic, out, session_timeout=1) as sleeper:
        assert stalled.wait(60)
        sleeper._source._membership._coordinator._disable_heartbeat()  # As SIGSTOP would.
        with scoring(broker, topic, out) as successor:
            until(lambda: successor.totals.written == 50)
            wake.set()
            broker.produce(topic, rows([50]))
            until(lambda: len(broker.read(out)) >= 51)
    assert output(broker, out) == [answer(x) for x in range(51)]


def test_a_field_with_an_added_name_is_still_read_by_the_model():
    fields = [Field("x", "number"), Field("version", "number")]
    messages = b'{"x": 1}', b'[{"x": 1, "version": 3}, {"version": 4}]', b'{"x": 2, "version": 5}'
    found, rejected = scored(*messages, fields=fields, coefficients={"x": 2.0, "version": 100.0})
    assert [row["prediction"] for _, row in found] == [3, 303, 401, 505]
    assert [row.get("input_version") for _, row in found] == [None, 3, 4, 5]
    assert not rejected
