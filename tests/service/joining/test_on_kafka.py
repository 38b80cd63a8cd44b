import json
import time
from contextlib import closing

import pytest
from kafka import KafkaProducer

from tests.processes import Command, eventually
from tests.service.api.helpers import serving
from tests.service.joining.halves import counts, halves_of
from tests.service.worker.helpers import assert_is_batch_fit, learn, make_rows, served, status


def produce(broker, topic, rows, keyed=False, times=None):
    """As a plain client would: without keys, to any partition."""
    with closing(KafkaProducer(bootstrap_servers=broker.address, linger_ms=20)) as producer:
        for row, when in zip(rows, times or [None] * len(rows), strict=True):
            key = str(row["id"]).encode() if keyed else None
            sent = producer.send(topic, json.dumps(row).encode(), key, timestamp_ms=when)
        producer.flush()
        sent.get()


def test_two_workers_learn_each_pair_once_through_kills_between_the_halves(broker, tmp_path):
    topic, label_topic = broker.create_topic(3), broker.create_topic(2)
    rows = make_rows(2500)
    features, labels = halves_of(rows, 2**53)
    command = ["learn", "--label", "y", "--id", "id", "--store", tmp_path, "--session-timeout", 2]
    command += ["--kafka", broker.address, "--topic", topic, "--label-topic", label_topic]

    def shares():
        return {
            w.worker: len(w.partitions) for w in status(tmp_path).workers if w.state == "running"
        }

    with Command(*command) as one, Command(*command) as other:
        eventually(lambda: sorted(shares().values()) == [0, 5], watching=[one, other])
        produce(broker, label_topic, labels[:200], keyed=True)
        produce(broker, topic, features[100:])
        expected = {"joined": 100, "rows_waiting": 2300, "labels_waiting": 100}
        eventually(lambda: counts(tmp_path) == expected, watching=[one, other])
        if not max(shares(), key=shares().get).endswith(f"-{one.process.pid}"):
            one, other = other, one
        produce(broker, label_topic, labels[200:1000])
        one.kill()
        produce(broker, label_topic, labels[900:1500])
        eventually(lambda: counts(tmp_path)["joined"] == 1400, watching=[other])
        produce(broker, topic, features[:200], keyed=True)
        other.kill()
    produce(broker, label_topic, labels[1500:2400])
    snapshot = learn(tmp_path, broker=broker, topic=(topic,), label_topic=label_topic, id="id")
    assert_is_batch_fit(snapshot, rows[:2400])
    assert counts(tmp_path) == {
        "joined": 2400,
        "rows_waiting": 100,
        "duplicate_rows": 100,
        "duplicate_labels": 100,
    }


def test_in_a_backlog_only_record_time_decides_what_expires(broker, tmp_path):
    """The rows fill several fetches and many times the memory; all labels come in the first."""
    topic, label_topic = broker.create_topic(2), broker.create_topic(1)
    rows, minute = make_rows(4000), 60_000
    features, labels = halves_of(rows)
    times = [int(time.time() * 1000) - (5000 - number) * minute for number in range(4000)]
    produce(broker, topic, [row | {"notes": "x" * 8000} for row in features], times=times)
    delays = [61 * minute if number == 2000 else 59 * minute for number in range(4000)]
    timed = sorted(zip(map(sum, zip(times, delays, strict=True)), range(4000), strict=True))
    produce(broker, label_topic, [labels[n] for _, n in timed], times=[when for when, _ in timed])

    settings = {"label_topic": label_topic, "label_timeout": "1h", "label_memory": 1}
    settings |= {"dead_letter_topic": f"{topic}.rejected", "model": {"ignore": ("notes",)}}
    snapshot = learn(tmp_path, broker=broker, topic=(topic,), id="id", **settings)
    assert_is_batch_fit(snapshot, rows[:2000] + rows[2001:])
    assert counts(tmp_path) == {"joined": 3999, "rows_expired": 1, "labels_expired": 1}
    (letter,) = broker.read(f"{topic}.rejected")
    assert b"expired: no row with id '2000'" in dict(letter.headers)["reason"]


def test_what_one_replica_predicted_is_labelled_through_another(broker, tmp_path):
    topic, label_topic = broker.create_topic(3), broker.create_topic(2)
    first, rows = make_rows(1), make_rows(300, seed=1)
    features, labels = halves_of(rows)
    settings = {"broker": broker, "topic": (topic,), "label_topic": label_topic, "id": "id"}
    produce(broker, topic, first)
    learn(tmp_path, **settings)
    with serving(tmp_path) as one, serving(tmp_path) as other:
        told = one.post("/predict", json={"rows": features}).json()["predictions"]
        one.server.kill()
        assert other.post("/labels", json={"rows": labels}).status_code == 202
    learn(tmp_path, **settings)
    assert_is_batch_fit(served(tmp_path), first + rows)
    errors = [abs(row["y"] - prediction) for row, prediction in zip(rows, told, strict=True)]
    assert served(tmp_path)["report"]["overall"]["mae"] == pytest.approx(sum(errors) / 300)
    for name in (topic, label_topic):
        keys = {record.key for record in broker.read(name)} - {None}
        assert keys == {b"%d" % number for number in range(300)}
