"""Sources in a consumer group, through joins, deaths and changes to the broker."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from kafka import TopicPartition

from stream_linreg.transport.interface import Partition, TopicGoneError
from stream_linreg.transport.kafka_sink import KafkaSink
from stream_linreg.transport.settings import KafkaSettings
from tests.transport.reading import assigned, next_values, start, until

# Longer than any test may take, so a test that waits for a session to end fails.
NEVER = 1000

WORKER = f"""
import sys, time
from stream_linreg.transport.kafka_source import KafkaSource
from stream_linreg.transport.settings import KafkaSettings
settings = KafkaSettings(kafka=sys.argv[1], session_timeout={NEVER})
source = KafkaSource(settings, [sys.argv[2]], sys.argv[2])
while source.new_assignment() is None:
    source.poll(0.1)
print("joined", flush=True)
time.sleep(60)
"""


def settled(sources, count):
    """Poll without waiting, as a busy worker does, until all share `count` partitions."""
    shares = {}

    def is_settled():
        for source in sources:
            assert len(source.poll(0).messages) == 0
            if (owned := source.new_assignment()) is not None:
                shares[source] = owned
        return len(shares) == len(sources) and sum(map(len, shares.values())) == count

    until(is_settled)
    return [shares[source] for source in sources]


def add_partitions(broker, topic, total):
    with broker.admin() as admin:
        admin.create_partitions({topic: total})
        until(lambda: len(admin.describe_topics([topic])[0]["partitions"]) == total)


def test_workers_share_partitions_and_take_over_from_one_that_leaves(broker, open_source):
    topic = broker.create_topic(4)
    first = start(open_source(broker, topic, group=topic, session_timeout=NEVER))
    second = open_source(broker, topic, group=topic, session_timeout=NEVER)
    shares = settled([first, second], 4)
    assert shares[0] | shares[1] == set(first.partitions())
    assert len(shares[0]) == 2

    kept = min(shares[0])
    broker.produce(topic, [b"waiting"], partition=kept.number)
    assert (len(first.poll(0.3).messages), first.lag()) == (0, None)
    first.seek({kept: 0})
    assert next_values(first, 1) == [b"waiting"]

    second.close()
    assert len(assigned(first)) == 4


def test_a_spare_worker_has_no_partitions_and_no_lag(broker, open_source):
    topic = broker.create_topic()
    sources = [open_source(broker, topic, group=topic) for _ in range(2)]
    shares = settled(sources, 1)
    assert sources[shares.index(frozenset())].lag() == 0


def test_a_killed_workers_successor_does_not_wait_and_sees_new_partitions(broker, open_source):
    topic = broker.create_topic(2)
    command = [sys.executable, "-c", WORKER, broker.address, topic]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as worker:
        assert worker.stdout.readline() == b"joined\n"
        worker.kill()
    add_partitions(broker, topic, 3)
    source = open_source(broker, topic, group=topic, session_timeout=NEVER)
    assert len(assigned(source)) == 3
    add_partitions(broker, topic, 4)
    assert assigned(source) == {Partition(topic, number) for number in range(4)}
    assert len(source.partitions()) == 4


def test_workers_that_choose_the_same_name_both_get_work(broker, open_source, monkeypatch):
    class FreeLock:  # As in two containers with one host name.
        def close(self):
            pass

    monkeypatch.setattr("stream_linreg.transport.instance_id.try_lock", lambda _: FreeLock())
    topic = broker.create_topic(2)
    first = start(open_source(broker, topic, group=topic))
    second = open_source(broker, topic, group=topic)
    assert [len(share) for share in settled([first, second], 2)] == [1, 1]


def test_several_topics_are_read_and_progress_is_reported(broker, open_source):
    topics = sorted(broker.create_topic() for _ in range(2))
    for topic in topics:
        broker.produce(topic, [topic.encode()])
    source = start(open_source(broker, *topics, group=topics[0]))
    assert sorted(next_values(source, 2)) == [topic.encode() for topic in topics]
    assert len(set(source.identities().values())) == 2
    source.report({Partition(topics[1], 0): 1})
    with broker.admin() as admin:
        reported = until(lambda: admin.list_group_offsets(topics[0])[topics[0]])
    assert {key: at.offset for key, at in reported.items()} == {TopicPartition(topics[1], 0): 1}


def test_a_recreated_topic_is_never_read_as_the_old_one(broker, open_source):
    topic = broker.create_topic()
    broker.produce(topic, [b"old"])
    source = start(open_source(broker, topic))
    assert next_values(source, 1) == [b"old"]
    identity = source.identities()
    with broker.admin() as admin:
        admin.delete_topics([topic])
        admin.create_topics({topic: {"num_partitions": 1}}, wait_for_metadata=True)
    broker.produce(topic, [b"new"] * 3)
    with pytest.raises(TopicGoneError, match="created again"):
        next_values(source, 1)
    assert source.identities() != identity


def test_a_broker_restart_is_waited_out(private_broker, open_source, closing, monkeypatch):
    monkeypatch.setattr("stream_linreg.transport.fetcher._SILENCE_SECONDS", 0.5)
    broker = private_broker
    topic = broker.create_topic()
    sink = closing(KafkaSink(KafkaSettings(kafka=broker.address), topic))
    source = start(open_source(broker, topic, session_timeout=NEVER))
    sink.send([b"before"])
    assert next_values(source, 1) == [b"before"]
    broker.kill()
    until(lambda: len(source.poll(0.1).messages) == 0 and source.lag() is None)
    with ThreadPoolExecutor() as pool:
        sending = pool.submit(sink.send, [b"during"])
        broker.start()
        sending.result()
    sink.send([b"after"])
    assert next_values(source, 2) == [b"during", b"after"]
    assert source.lag() == 0
    assert len(broker.read(topic)) == 3
