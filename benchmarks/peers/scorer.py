"""A transactional scoring loop: `scorer.py ADDRESS TOPIC OUTPUT_TOPIC MESSAGES MODEL`."""

import sys
import uuid
from operator import itemgetter
from pathlib import Path

import numpy as np
import orjson
from confluent_kafka import Consumer, Producer

address, topic, output, count, path = sys.argv[1:]
model, name = orjson.loads(Path(path).read_bytes()), uuid.uuid4().hex
slopes, pick = np.array(list(model["coefficients"].values())), itemgetter(*model["coefficients"])
reading = {"group.id": name, "auto.offset.reset": "earliest", "enable.auto.commit": False}
consumer = Consumer({"bootstrap.servers": address, "fetch.queue.backoff.ms": 10, **reading})
writing = {"transactional.id": name, "linger.ms": 20, "delivery.report.only.error": True}
producer = Producer({"bootstrap.servers": address, **writing})
producer.init_transactions()
consumer.subscribe([topic])
left = int(count)
while left:
    if not (batch := consumer.consume(min(20_000, left), 1)):
        continue
    left -= len(batch)
    rows = [orjson.loads(message.value()) for message in batch]
    predictions = np.array(list(map(pick, rows))) @ slopes + model["intercept"]
    producer.begin_transaction()
    for message, row, prediction in zip(batch, rows, predictions.tolist(), strict=True):
        row["prediction"], row["version"] = prediction, model["version"]
        producer.produce(output, orjson.dumps(row), message.key(), message.partition())
    positions = consumer.position(consumer.assignment())
    producer.send_offsets_to_transaction(positions, consumer.consumer_group_metadata())
    producer.commit_transaction()
consumer.close()
