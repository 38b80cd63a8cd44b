"""Fixtures for tests on a real Kafka broker."""

import contextlib
import shutil
import time
import uuid

import pytest
from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, TopicPartition

from services.kafka.broker import Broker, missing_tools
from tests.tools import require


class BrokerForTests(Broker):
    """Its helpers use the plain kafka-python clients, so they share no code with the product."""

    def admin(self):
        return contextlib.closing(KafkaAdminClient(bootstrap_servers=self.address))

    def create_topic(self, partitions=1, **config):
        """A new topic's name. Write `cleanup_policy` for `cleanup.policy`."""
        name = f"topic-{uuid.uuid4().hex[:12]}"
        configs = {key.replace("_", "."): str(value) for key, value in config.items()}
        topic = {"num_partitions": partitions, "replication_factor": 1, "configs": configs}
        with self.admin() as admin:
            admin.create_topics({name: topic}, wait_for_metadata=True)
        return name

    def produce(self, topic, values, *, partition=None, **config):
        with contextlib.closing(
            KafkaProducer(bootstrap_servers=self.address, **config)
        ) as producer:
            futures = [producer.send(topic, value, partition=partition) for value in values]
            for future in futures:
                future.get(60)

    def read(self, topic):
        """Every committed record, by partition and then by offset."""
        consumer = KafkaConsumer(
            bootstrap_servers=self.address,
            isolation_level="read_committed",
            auto_offset_reset="earliest",
            max_poll_records=100_000,
        )
        with consumer:
            partitions = [TopicPartition(topic, n) for n in consumer.partitions_for_topic(topic)]
            consumer.assign(partitions)
            ends = consumer.end_offsets(partitions)
            records = []
            deadline = time.monotonic() + 60
            while any(consumer.position(partition) < end for partition, end in ends.items()):
                assert time.monotonic() < deadline, f"could not read {topic} to its end"
                for polled in consumer.poll(100).values():
                    records += polled
        return sorted(records, key=lambda record: (record.partition, record.offset))


@contextlib.contextmanager
def _running(tmp_path_factory, secure=False):
    for program in missing_tools() + (["openssl"] if secure else []):
        require(program, "a real Kafka broker")
    folder = tmp_path_factory.mktemp("kafka")
    with BrokerForTests(folder, secure=secure) as running:
        yield running
    shutil.rmtree(folder / "data")


@pytest.fixture(scope="session")
def broker(tmp_path_factory):
    """Shared by all tests of a worker: use new topics and groups, and never stop it."""
    with _running(tmp_path_factory) as running:
        yield running


@pytest.fixture
def private_broker(tmp_path_factory):
    """A broker that the test may `stop`, `kill`, `start` and `restart`."""
    with _running(tmp_path_factory) as running:
        yield running


@pytest.fixture(scope="module")
def secure_broker(tmp_path_factory):
    """A broker with TLS and SASL listeners beside the plain one."""
    with _running(tmp_path_factory, secure=True) as running:
        yield running
