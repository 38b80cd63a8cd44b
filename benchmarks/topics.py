"""Made-up rows in many shapes, and topics full of them."""

import io
import json
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import cycle, islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient, NewTopic

_DISTINCT_VALUES = 2_000_000
ROWS_PER_ARROW_MESSAGE = 1000


class Shape(NamedTuple):
    rows: int = 3_000_000
    numbers: int = 20
    categories: int = 0
    """Each has 60 levels."""
    drifts: bool = False
    """Whether the level and a slope swing to and fro."""
    missing: float = 0.0
    malformed_every: int = 0
    prefix: str = "x"
    shuffled_keys: bool = False
    arrow: bool = False
    partitions: int = 4
    batch_bytes: int = 16_384
    batch_records: int = 100_000
    codec: str = "none"


def make_rows(shape: Shape, count: int) -> list[dict]:
    random = np.random.default_rng(0)
    x = random.normal(size=(count, shape.numbers)).round(6)
    codes = random.integers(60, size=(count, shape.categories))
    y = x @ random.normal(size=shape.numbers) + codes.sum(axis=1) / 60 + random.normal(size=count)
    if shape.drifts:
        y += np.sin(np.arange(count) / 500) * (1 + x[:, 0])
    names = [f"{shape.prefix}{i}" for i in range(shape.numbers)]
    names += [f"c{i}" for i in range(shape.categories)]
    values = np.hstack((x.astype(object), np.char.add("level", codes.astype(str)).astype(object)))
    values[random.random(values.shape) < shape.missing] = None
    rows = [
        dict(zip((*names, "y"), (*row, label), strict=True))
        for row, label in zip(values.tolist(), y.round(6).tolist(), strict=True)
    ]
    if shape.shuffled_keys:
        order = list(rows[0])
        return [{name: row[name] for name in random.permutation(order).tolist()} for row in rows]
    return rows


def compact(value: object) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()


def messages(shape: Shape) -> Iterator[bytes]:
    """Distinct rows, repeated in turn once there are too many to make quickly."""
    rows = make_rows(shape, min(shape.rows, _DISTINCT_VALUES // (shape.numbers + 5) // 1000 * 1000))
    if shape.arrow:
        size = ROWS_PER_ARROW_MESSAGE
        distinct = [_arrow(rows[start : start + size]) for start in range(0, len(rows), size)]
        return islice(cycle(distinct), shape.rows // size)
    distinct = list(map(compact, rows))
    if every := shape.malformed_every:
        distinct[::every] = [message[:-9] for message in distinct[::every]]
    return islice(cycle(distinct), shape.rows)


@contextmanager
def empty_topic(address: str, partitions: int) -> Iterator[str]:
    name, admin = f"bench-{uuid.uuid4().hex[:8]}", AdminClient({"bootstrap.servers": address})
    config = {"max.message.bytes": str(4 << 20), "file.delete.delay.ms": "0"}
    admin.create_topics([NewTopic(name, partitions, config=config)])[name].result()
    try:
        yield name
    finally:
        admin.delete_topics([name])[name].result()


@contextmanager
def full_topic(address: str, shape: Shape) -> Iterator[str]:
    with empty_topic(address, shape.partitions) as name:
        settings = {
            "bootstrap.servers": address,
            "batch.size": shape.batch_bytes,
            "batch.num.messages": shape.batch_records,
            "compression.type": shape.codec,
            "linger.ms": 50,
            "enable.idempotence": True,
            "delivery.report.only.error": True,
            "queue.buffering.max.kbytes": 200_000,
        }
        producer = Producer(settings)
        for count, message in enumerate(messages(shape)):
            while True:
                try:
                    producer.produce(name, message, partition=count % shape.partitions)
                    break
                except BufferError:
                    producer.poll(0.02)
        if producer.flush(300):
            raise RuntimeError("the topic could not be filled")
        yield name


def _arrow(rows: list[dict]) -> bytes:
    table, sink = pa.Table.from_pylist(rows), io.BytesIO()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return sink.getvalue()
