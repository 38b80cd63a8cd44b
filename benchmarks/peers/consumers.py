"""Hand-built Kafka learners: `consumers.py KIND ADDRESS TOPIC MESSAGES BATCH`.

Each scores a batch before it learns it, as we do. None checkpoints. The River loops print the
CPU time of their loop alone.
"""

import sys
import time
import uuid
from collections.abc import Iterator
from itertools import islice

kind, address, topic, count, size = *sys.argv[1:4], *map(int, sys.argv[4:])


def confluent_batches() -> Iterator[list[bytes]]:
    from confluent_kafka import Consumer

    settings = {
        "bootstrap.servers": address,
        "group.id": uuid.uuid4().hex,
        "auto.offset.reset": "earliest",
        "enable.auto.commit": False,
        # At the default, a full queue idles for a second.
        "fetch.queue.backoff.ms": 10,
    }
    consumer, read = Consumer(settings), 0
    consumer.subscribe([topic])
    while read < count:
        if batch := consumer.consume(min(size, count - read), 1):
            read += len(batch)
            yield [message.value() for message in batch]
    consumer.close()


def kafka_python_batches() -> Iterator[list[bytes]]:
    from kafka import KafkaConsumer

    settings = {"auto_offset_reset": "earliest", "max_poll_records": size}
    with KafkaConsumer(topic, bootstrap_servers=address, **settings) as consumer:
        while True:
            for records in consumer.poll(1000).values():
                yield [record.value for record in records]


def learn_with_scikit_learn() -> None:
    import polars
    import sklearn
    from sklearn.linear_model import SGDRegressor
    from sklearn.preprocessing import StandardScaler

    sklearn.set_config(assume_finite=True, skip_parameter_validation=True)
    scaler, model, schema = StandardScaler(copy=False), SGDRegressor(shuffle=False), None
    for batch in confluent_batches():
        table = polars.read_ndjson(b"\n".join(batch), schema=schema)
        x, y = table.drop("y").to_numpy(order="c", writable=True), table["y"].to_numpy()
        x = scaler.partial_fit(x).transform(x)
        if schema is not None:
            model.predict(x)
        model.partial_fit(x, y)
        schema = table.schema


def learn_with_river(batches: Iterator[list[bytes]]) -> None:
    import orjson
    from river import linear_model, preprocessing

    # Calling the steps directly is faster than a pipeline.
    scaler, model = preprocessing.StandardScaler(), linear_model.LinearRegression()
    started = time.process_time()
    for message in islice((message for batch in batches for message in batch), count):
        row = orjson.loads(message)
        label = row.pop("y")
        scaler.learn_one(row)
        scaled = scaler.transform_one(row)
        model.predict_one(scaled)
        model.learn_one(scaled, label)
    print(time.process_time() - started)


if kind == "scikit-learn":
    learn_with_scikit_learn()
else:
    learn_with_river(confluent_batches() if kind == "confluent-river" else kafka_python_batches())
