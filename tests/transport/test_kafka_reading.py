"""What a source reads from a real broker, against kafka-python's plain `poll`."""

import random

import confluent_kafka
import pytest
from kafka import KafkaProducer, TopicPartition

from stream_linreg.transport.batch_format import MAX_BATCH_BYTES
from stream_linreg.transport.interface import POLL_BYTES, OffsetGoneError, Partition
from tests.transport.reading import (
    assigned,
    fetches_to_end,
    items,
    next_values,
    read_to_end,
    records_of,
    start,
    until,
)


def plain(broker, topic):
    return [(r.partition, r.offset, r.timestamp, r.key, r.value) for r in broker.read(topic)]


def varied(count):
    chance = random.Random(count)
    for index in range(count):
        value = chance.choice([None, b"", b"a\nb", b'{"x": %d}' % index * chance.randrange(40)])
        key = chance.choice([b"" if value is None else None, b"key %d" % index])
        yield key, value, chance.randrange(1, 1 << 40)


def librdkafka(broker, **config):
    config = {name.replace("_", "."): value for name, value in config.items()}
    # Without idempotence, a retry on a new topic may reorder batches.
    config |= {"bootstrap.servers": broker.address, "enable.idempotence": True}
    return confluent_kafka.Producer(config)


@pytest.mark.parametrize("codec", [None, "gzip", "snappy", "lz4", "zstd"])
def test_each_codec_from_two_clients_reads_as_plain_poll_does(broker, open_source, closing, codec):
    topic = broker.create_topic(3, retention_ms=-1)
    first = closing(
        KafkaProducer(bootstrap_servers=broker.address, compression_type=codec, batch_size=1 << 17)
    )
    second = librdkafka(broker, compression_type=codec or "none")
    for key, value, timestamp in varied(1500):
        first.send(topic, value, key, timestamp_ms=timestamp)
        second.produce(topic, value, key, timestamp=timestamp, headers={"other": b"x"})
    first.flush()
    second.flush()
    records = read_to_end(start(open_source(broker, topic)))
    assert len(records) == 3000
    assert records == plain(broker, topic)


def test_batches_of_one_record_with_the_brokers_timestamps(broker, open_source):
    topic = broker.create_topic(2, message_timestamp_type="LogAppendTime")
    producer = librdkafka(broker, batch_num_messages=1)
    for key, value, timestamp in varied(400):
        producer.produce(topic, value, key, timestamp=timestamp)
    producer.flush()
    records = read_to_end(start(open_source(broker, topic)))
    assert len(records) == 400
    assert records == plain(broker, topic)


def test_aborted_and_open_transactions_are_not_read_from_any_start(broker, open_source):
    topic = broker.create_topic()
    producers = [librdkafka(broker, transactional_id=f"{topic}-{n}") for n in range(2)]
    for producer in producers:
        producer.init_transactions()
    for outcomes in ["ca", "ac", "aa", "cc", "ao"]:
        for producer in producers:
            producer.begin_transaction()
        for _ in range(2):
            for producer, outcome in zip(producers, outcomes, strict=True):
                producer.produce(topic, outcome)
                producer.produce(topic, outcome)
                producer.flush()
        for producer, outcome in zip(producers, outcomes, strict=True):
            if outcome != "o":
                (producer.commit_transaction if outcome == "c" else producer.abort_transaction)()
    source, partition = open_source(broker, topic), Partition(topic, 0)
    assigned(source)
    until(lambda: source.offsets_at([partition], "latest")[partition] >= 40)
    expected = plain(broker, topic)
    assert [value for *_, value in expected] == [b"c"] * 16
    for offset in range(40):
        source.seek({partition: offset})
        assert read_to_end(source) == [record for record in expected if record[1] >= offset]

    producers[1].commit_transaction()
    assert next_values(source, 4) == [b"o"] * 4
    fetches_to_end(source)
    assert source.lag() == 0


def test_markers_move_the_position_to_the_end(broker, open_source):
    topic = broker.create_topic()
    producer = librdkafka(broker, transactional_id=topic)
    producer.init_transactions()
    producer.begin_transaction()
    producer.produce(topic, b"never")
    producer.flush()
    producer.abort_transaction()
    source = start(open_source(broker, topic))
    fetch = until(lambda: (fetch := source.poll(0.1)).positions and fetch)
    assert (len(fetch.messages), fetch.positions) == (0, {Partition(topic, 0): 2})


def test_a_compacted_topic_has_gaps(broker, open_source):
    topic = broker.create_topic(
        cleanup_policy="compact", segment_ms=50, min_cleanable_dirty_ratio=0.001
    )
    producer = librdkafka(broker)

    def is_compacted():
        for index in range(50):
            producer.produce(topic, b"%d" % index, b"%d" % (index % 7))
        producer.flush()
        return broker.read(topic)[0].offset > 0

    until(is_compacted)
    source = start(open_source(broker, topic))

    def agrees():  # The cleaner may still be at work between the two readings.
        source.seek({Partition(topic, 0): 1})
        return read_to_end(source) == plain(broker, topic)

    until(agrees, 20)


def test_schema_id_headers_stay_with_their_messages(broker, open_source):
    topic = broker.create_topic()
    producer = librdkafka(broker)
    ids = [b"\x00\x00\x00\x00\x07", None, b"\x01" + bytes(range(16))]
    for schema_id in ids:
        headers = [("__value_schema_i", b"no"), ("__value_schema_id2", None)]
        headers += [("__value_schema_id", schema_id)] if schema_id else []
        producer.produce(topic, b"row", headers=headers)
    producer.flush()
    fetches = fetches_to_end(start(open_source(broker, topic)))
    assert [
        each for f in fetches for each in f.messages.schema_ids or [None] * len(f.messages)
    ] == ids


@pytest.mark.parametrize("codec", ["none", "zstd"])
def test_a_backlog_comes_in_bounded_polls_from_all_partitions(broker, open_source, codec):
    topic = broker.create_topic(4)
    producer = librdkafka(broker, compression_type=codec)
    for index in range(4000):
        producer.produce(topic, (b"%d" % index).ljust(10_000), partition=index % 4)
    producer.flush()
    fetches = fetches_to_end(start(open_source(broker, topic)))
    assert POLL_BYTES / 2 < max(len(fetch.messages.data) for fetch in fetches) < 2 * POLL_BYTES
    records = sorted((r for fetch in fetches for r in records_of(fetch)), key=lambda r: r[0])
    assert [r[:2] for r in records] == [(n, offset) for n in range(4) for offset in range(1000)]
    assert [int(r[4]) for r in records] == [i for n in range(4) for i in range(n, 4000, 4)]


def test_a_batch_too_large_once_decompressed_is_reported_and_passed(broker, open_source):
    topic = broker.create_topic()
    producer = librdkafka(broker, compression_type="zstd", message_max_bytes=2 * MAX_BATCH_BYTES)
    for value in (b"before", bytes(MAX_BATCH_BYTES + 1), b"after"):
        producer.produce(topic, value)
        producer.flush()
    fetches = fetches_to_end(start(open_source(broker, topic)))
    assert [value for fetch in fetches for value in items(fetch.messages)] == [b"before", b"after"]
    ((letter, count),) = [rejected for fetch in fetches for rejected in fetch.rejected]
    assert (letter.partition, letter.offset, count) == (Partition(topic, 0), 1, 1)
    assert "32 MB" in letter.reason


@pytest.mark.parametrize("spoiled", [0, 1, 2])
def test_a_batch_spoiled_on_the_brokers_disk_is_reported_and_passed(broker, open_source, spoiled):
    topic = broker.create_topic()
    producer = librdkafka(broker, linger_ms=1000)
    producer.list_topics(topic)
    for batch in range(3):
        for record in range(2):
            producer.produce(topic, b"row %d.%d" % (batch, record), partition=0)
        producer.flush()
    (segment,) = (broker.folder / "data" / f"{topic}-0").glob("*.log")
    with segment.open("r+b") as file:
        file.seek(file.read().index(b"row %d.1" % spoiled))
        file.write(b"X")
    fetches = fetches_to_end(start(open_source(broker, topic)))
    offsets = [offset for fetch in fetches for offset in fetch.offsets]
    assert offsets == [offset for offset in range(6) if offset // 2 != spoiled]
    ((letter, count),) = [rejected for fetch in fetches for rejected in fetch.rejected]
    assert (letter.offset, count) == (2 * spoiled, 2)
    assert "checksum" in letter.reason


@pytest.mark.parametrize("wanted", [1, 9])
def test_an_offset_outside_the_log_is_an_error(broker, open_source, wanted):
    topic = broker.create_topic()
    broker.produce(topic, [b"x"] * 5)
    with broker.admin() as admin:
        admin.delete_records({TopicPartition(topic, 0): 3})
    source = start(open_source(broker, topic), wanted)
    with pytest.raises(OffsetGoneError) as raised:
        fetches_to_end(source)
    assert (raised.value.wanted, raised.value.first, raised.value.end) == (wanted, 3, 5)
    source.seek({Partition(topic, 0): 3})
    assert len(read_to_end(source)) == 2


def test_offsets_by_time(broker, open_source):
    topic = broker.create_topic(retention_ms=-1)
    producer = librdkafka(broker)
    for timestamp in (1000, 2000, 3000):
        producer.produce(topic, b"x", timestamp=timestamp)
    producer.flush()
    source, partition = open_source(broker, topic), Partition(topic, 0)
    whens = ["earliest", 1500, 3000, 3001, "latest"]
    assert [source.offsets_at([partition], when)[partition] for when in whens] == [0, 1, 2, 3, 3]
