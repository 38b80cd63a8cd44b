import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import confluent_kafka.admin
import pytest

from stream_linreg.errors import StreamLinregError
from stream_linreg.transport import producer
from stream_linreg.transport.interface import DeadLetter, Partition
from stream_linreg.transport.kafka_dead_letters import KafkaDeadLetters
from stream_linreg.transport.kafka_sink import KafkaSink
from stream_linreg.transport.topics import create_topic, partition_count


def values(broker, topic):
    return [record.value for record in broker.read(topic)]


def test_each_value_is_a_message_and_order_holds_across_batches(broker, settings, closing):
    topic = broker.create_topic()
    sent = [b"", b"a\nb", *(b"%d" % n * 100 for n in range(4000))]
    sink = closing(KafkaSink(settings, topic))
    sink.send(sent)
    sink.send([])
    assert [(r.key, r.value) for r in broker.read(topic)] == [(None, value) for value in sent]


def test_unkeyed_sends_from_many_threads_reach_all_partitions_once(broker, settings, closing):
    topic = broker.create_topic(3)
    sink = closing(KafkaSink(settings, topic))
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: sink.send([b"%d" % n, b"%d" % (n + 1)]), range(0, 60, 2)))
    records = broker.read(topic)
    assert sorted(int(record.value) for record in records) == list(range(60))
    assert {record.partition for record in records} == {0, 1, 2}


def test_keys_go_where_javas_partitioner_puts_them(broker, settings, closing):
    topic = broker.create_topic(20)
    keys = [random.Random(size).randbytes(size) for size in range(100)]
    closing(KafkaSink(settings, topic)).send([b"ours"] * len(keys), keys)
    theirs = confluent_kafka.Producer(
        {"bootstrap.servers": broker.address, "partitioner": "murmur2"}
    )
    for key in keys:
        theirs.produce(topic, b"theirs", key)
    theirs.flush()
    placed = {b"ours": {}, b"theirs": {}}
    for record in broker.read(topic):
        placed[record.value][record.key] = record.partition
    assert len(placed[b"ours"]) == len(keys)
    assert placed[b"ours"] == placed[b"theirs"]


def test_a_lost_acknowledgement_repeats_nothing(broker, settings, closing, monkeypatch):
    lost = []

    def lose_every_other(future):
        response = future.result()
        lost.append(len(lost) % 2 == 0)
        if lost[-1]:
            raise TimeoutError
        return response

    monkeypatch.setattr(producer, "answer", lose_every_other)
    topic = broker.create_topic()
    sink = closing(KafkaSink(settings, topic))
    sink.send([b"a", b"b"])
    sink.send([b"c"])
    assert lost.count(True) >= 2
    assert values(broker, topic) == [b"a", b"b", b"c"]


def test_a_topics_size_limit_splits_batches_and_refuses_a_large_message(broker, settings, closing):
    topic = broker.create_topic(max_message_bytes=2000)
    sink = closing(KafkaSink(settings, topic))
    sent = [b"%d" % n * 100 for n in range(100)]
    sink.send(sent)
    with pytest.raises(StreamLinregError, match=r"3,0.. bytes.*max\.message\.bytes"):
        sink.send([bytes(3000)])
    sink.send([b"after"])
    assert values(broker, topic) == [*sent, b"after"]


def test_the_brokers_refusal_is_raised(broker, settings, closing):
    sink = closing(KafkaSink(settings, broker.create_topic(cleanup_policy="compact")))
    with pytest.raises(StreamLinregError, match="INVALID_RECORD"):
        sink.send([b"no key"])


def test_creating_a_topic_twice_keeps_the_first(broker, settings):
    name = f"{broker.create_topic()}-made"
    create_topic(settings, name, 3)
    create_topic(settings, name, 5)
    assert partition_count(settings, name) == 3


def test_the_dead_letter_topic_is_bounded_and_readable_by_any_client(broker, settings, closing):
    topic = f"{broker.create_topic()}-rejected"
    letters = closing(KafkaDeadLetters(settings, topic))
    letters.keep([DeadLetter(Partition("rows", 2), 7, "is not JSON", b"{", 1234)])
    (record,) = broker.read(topic)
    assert record.value == b"{"
    assert dict(record.headers) == {
        "reason": b"is not JSON",
        "topic": b"rows",
        "partition": b"2",
        "offset": b"7",
        "timestamp": b"1234",
    }
    admin = confluent_kafka.admin.AdminClient({"bootstrap.servers": broker.address})
    (config,) = admin.describe_configs(
        [confluent_kafka.admin.ConfigResource("topic", topic)]
    ).values()
    assert config.result()["retention.bytes"].value == str(64 << 20)
    broker.produce(topic, [b"from elsewhere"])
    assert len(letters.recent(10)) == 1


def test_writers_do_not_load_numba():
    modules = "opening", "kafka_sink", "kafka_dead_letters", "topics"
    imports = ", ".join(f"stream_linreg.transport.{name}" for name in modules)
    code = f"import sys, {imports}; sys.exit('numba' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
