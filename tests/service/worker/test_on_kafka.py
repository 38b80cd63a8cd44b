"""Workers on a real broker."""

import csv
import gzip
import json
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest
from kafka import KafkaProducer, TopicPartition

from stream_linreg.errors import StreamLinregError
from stream_linreg.store.status import SILENT_SECONDS, read_status
from stream_linreg.store.store import Store
from tests.processes import Command, eventually, free_port, refusal, run
from tests.service.worker.helpers import (
    assert_is_batch_fit,
    encoded,
    learn,
    learning,
    make_rows,
    send,
    served,
    status,
)

FIRST, SECOND, THIRD = (make_rows(200, seed) for seed in range(3))


def learn_command(broker, topic, store, label="y"):
    return [
        "learn",
        "--label",
        label,
        "--kafka",
        broker.address,
        "--topic",
        topic,
        "--store",
        store,
    ]


def rows_served(store):
    return (served(store) or {}).get("rows")


def expire(broker, topic, before):
    with broker.admin() as admin:
        admin.delete_records({TopicPartition(topic, 0): before})


def recreate(broker, topic):
    with broker.admin() as admin:
        admin.delete_topics([topic])
        eventually(lambda: topic not in admin.list_topics())
        settings = {"num_partitions": 1, "replication_factor": 1}
        admin.create_topics({topic: settings}, wait_for_metadata=True)


def test_rejects_and_tombstones_are_counted_once_and_the_group_shows_progress(broker, tmp_path):
    topic = broker.create_topic(2)
    broker.produce(topic, encoded(FIRST), partition=0)
    broker.produce(topic, encoded([SECOND[0], b"{bad", {"y": "abc"}, *SECOND[1:]]), partition=1)
    with closing(KafkaProducer(bootstrap_servers=broker.address)) as producer:
        producer.send(topic, None, key=b"deleted", partition=0).get(30)
    for _ in range(2):
        assert_is_batch_fit(learn(tmp_path, broker=broker, topic=(topic,)), FIRST + SECOND)
        assert (status(tmp_path).rows_rejected, status(tmp_path).tombstones) == (2, 1)

    listed = [json.loads(line) for line in run("rejected", "--store", tmp_path).splitlines()]
    assert [(e["topic"], e["partition"], e["offset"]) for e in listed] == [
        (topic, 1, 1),
        (topic, 1, 2),
    ]
    with broker.admin() as admin:
        (offsets,) = admin.list_group_offsets(Store(tmp_path).generation().origin.group).values()
    assert {at.partition: one.offset for at, one in offsets.items()} == {0: 201, 1: 202}


def test_partitions_and_topics_may_be_added(broker, tmp_path):
    topic, other = broker.create_topic(), broker.create_topic(2)
    broker.produce(topic, encoded(FIRST))
    broker.produce(other, encoded(THIRD))
    with learning(tmp_path, broker=broker, topic=(topic,)) as wait_for:
        wait_for(lambda: served(tmp_path))
        with broker.admin() as admin:
            admin.create_partitions({topic: 3})
        broker.produce(topic, encoded(SECOND), partition=2)
        wait_for(lambda: rows_served(tmp_path) == 400)
    assert_is_batch_fit(
        learn(tmp_path, broker=broker, topic=(topic, other)), FIRST + SECOND + THIRD
    )
    with pytest.raises(StreamLinregError, match=r"the store learns from --topic .*--rebuild"):
        learn(tmp_path, broker=broker, topic=(other,))


def test_two_stores_each_learn_all_of_one_topic(broker, tmp_path):
    topic = broker.create_topic(4)
    with learning(tmp_path / "a", broker=broker, topic=(topic,)) as wait_for:
        wait_for(lambda: status(tmp_path / "a").lag == 0)
        for partition in range(4):
            broker.produce(topic, encoded(FIRST[partition::4]), partition=partition)
        assert_is_batch_fit(learn(tmp_path / "b", broker=broker, topic=(topic,)), FIRST)
        wait_for(lambda: rows_served(tmp_path / "a") == 200)


def test_expired_records_are_reported_and_passed_only_on_request(broker, tmp_path):
    topic = broker.create_topic()
    source = {"broker": broker, "topic": (topic,)}
    broker.produce(topic, encoded(FIRST))
    learn(tmp_path, **source)
    broker.produce(topic, encoded(SECOND + THIRD))
    expire(broker, topic, before=400)

    with pytest.raises(StreamLinregError, match=r"400 to 600, not 200: .*--accept-gap"):
        learn(tmp_path, **source)
    assert status(tmp_path).stalled and "--accept-gap" in status(tmp_path).problem
    assert_is_batch_fit(learn(tmp_path, accept_gap=True, **source), FIRST + THIRD)
    assert (status(tmp_path).offsets_skipped, status(tmp_path).problem) == (200, None)
    with pytest.raises(StreamLinregError, match="a rebuild would miss rows"):
        learn(tmp_path, rebuild=True, **source)
    assert_is_batch_fit(learn(tmp_path, rebuild=True, start="earliest", **source), THIRD)


def test_a_recreated_topic_is_never_taken_for_the_old_one(broker, tmp_path):
    topic = broker.create_topic()
    source = {"broker": broker, "topic": (topic,)}
    broker.produce(topic, encoded(FIRST))
    with (
        pytest.raises(StreamLinregError, match=r"was deleted.*--accept-gap"),
        learning(tmp_path, **source) as wait_for,
    ):
        wait_for(lambda: rows_served(tmp_path) == 200)
        recreate(broker, topic)
        broker.produce(topic, encoded(SECOND + THIRD))
        wait_for(lambda: False)

    with pytest.raises(StreamLinregError, match=r"deleted and created again.*--accept-gap"):
        learn(tmp_path, **source)
    assert_is_batch_fit(learn(tmp_path, accept_gap=True, **source), FIRST + SECOND + THIRD)
    assert_is_batch_fit(learn(tmp_path, rebuild=True, **source), SECOND + THIRD)


def test_each_wrong_start_gets_one_line_with_the_way_out(broker, tmp_path):
    nowhere = ["--kafka", f"127.0.0.1:{free_port()}", "--topic", "sales"]
    assert "cannot reach Kafka" in refusal("learn", "--label", "y", "--store", tmp_path, *nowhere)
    assert "'slaes' does not exist" in refusal(*learn_command(broker, "slaes", tmp_path))
    with pytest.raises(StreamLinregError, match="add --kafka"):
        learn(tmp_path, topic=("sales",))
    send(tmp_path, FIRST)
    learn(tmp_path)
    with pytest.raises(StreamLinregError, match="the store learns from its local log"):
        learn(tmp_path, broker=broker, topic=(broker.create_topic(),))


def test_a_spare_worker_stands_by_and_takes_over(broker, tmp_path):
    topic = broker.create_topic()
    source = {"broker": broker, "topic": (topic,)}
    broker.produce(topic, encoded(FIRST))
    with Command(*learn_command(broker, topic, tmp_path)) as first:
        eventually(lambda: served(tmp_path), watching=[first])
        with learning(tmp_path, **source) as wait_for:
            wait_for(lambda: sorted(len(w.partitions) for w in status(tmp_path).workers) == [0, 1])
            wait_for(lambda: len({beat.generation for beat in Store(tmp_path).heartbeats()}) == 1)
            assert first.stop() == 0
            broker.produce(topic, encoded(SECOND))
            wait_for(lambda: rows_served(tmp_path) == 400)
    assert_is_batch_fit(served(tmp_path), FIRST + SECOND)


def test_a_rebuild_ends_the_workers_that_have_the_old_options(broker, tmp_path):
    topic = broker.create_topic(2)
    broker.produce(topic, encoded(FIRST))
    with Command(*learn_command(broker, topic, tmp_path)) as old:
        eventually(lambda: rows_served(tmp_path) == 200, watching=[old])
        model = {"ignore": ("b",)}
        rebuilt = learn(tmp_path, broker=broker, topic=(topic,), model=model, rebuild=True)
        assert old.wait() == 1 and "moved on to other options" in old.stderr
    assert_is_batch_fit(rebuilt, FIRST, features=("a",))
    assert (status(tmp_path).stalled, status(tmp_path).problem) == (False, None)


def test_rejected_follows_a_change_of_dead_letter_topic(broker, tmp_path):
    topic, letters = broker.create_topic(), broker.create_topic()
    broker.produce(topic, encoded(FIRST))
    learn(tmp_path, broker=broker, topic=(topic,))
    broker.produce(topic, [b"{bad"])
    snapshot = learn(tmp_path, broker=broker, topic=(topic,), dead_letter_topic=letters)
    assert_is_batch_fit(snapshot, FIRST)
    assert [record.value for record in broker.read(letters)] == [b"{bad"]
    assert json.loads(run("rejected", "--store", tmp_path))["offset"] == 200


def test_two_workers_until_idle_both_end_with_everything_published(broker, tmp_path):
    topic = broker.create_topic(4)
    for partition in range(4):
        broker.produce(topic, encoded(FIRST[partition::4]), partition=partition)
    command = [*learn_command(broker, topic, tmp_path), "--until-idle"]
    with Command(*command) as one, Command(*command) as other:
        assert (one.wait(), other.wait()) == (0, 0), one.stderr + other.stderr
    assert_is_batch_fit(served(tmp_path), FIRST)


def test_a_frozen_worker_shows_as_a_stall_and_sigterm_ends_it_cleanly(broker, tmp_path):
    topic = broker.create_topic()
    broker.produce(topic, encoded(FIRST))
    with Command(*learn_command(broker, topic, tmp_path)) as worker:
        eventually(lambda: status(tmp_path).lag == 0, watching=[worker])
        assert not status(tmp_path).stalled
        worker.process.send_signal(signal.SIGSTOP)
        assert read_status(Store(tmp_path), now=time.time() + SILENT_SECONDS + 1).stalled
        worker.process.send_signal(signal.SIGCONT)
        assert worker.stop() == 0
        assert {json.loads(line)["level"] for line in worker.stderr.splitlines()} == {"info"}
    assert [worker.state for worker in status(tmp_path).workers] == ["stopped"]


def test_house_sales_through_a_kill_match_least_squares(broker, tmp_path, shared_data):
    with gzip.open(shared_data / "streams" / "kc_house_sales.csv.gz", "rt") as file:
        rows = [
            {name: float(text) for name, text in row.items() if name not in ("id", "date")}
            for row in csv.DictReader(file)
        ]
    topic = broker.create_topic(3)
    command = [*learn_command(broker, topic, tmp_path, "price"), "--forget", "never"]
    broker.produce(topic, encoded(rows[:5000]))
    with Command(*command) as worker, ThreadPoolExecutor(1) as pool:
        eventually(lambda: served(tmp_path), watching=[worker])
        pool.submit(broker.produce, topic, encoded(rows[5000:]))
        eventually(lambda: rows_served(tmp_path) > 5000, watching=[worker])
        worker.kill()
    run(*command, "--until-idle")

    snapshot, names = served(tmp_path), [name for name in rows[0] if name != "price"]
    matrix, prices = np.array([[row[n] for n in names] for row in rows]), [r["price"] for r in rows]
    design = np.column_stack([np.ones(len(rows)), (matrix - matrix.mean(0)) / matrix.std(0)])
    expected = design @ np.linalg.lstsq(design, prices, rcond=1e-10)[0]
    found = snapshot["intercept"] + matrix @ [snapshot["coefficients"][name] for name in names]
    assert snapshot["rows"] == len(rows)
    np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-9 * np.mean(prices))
