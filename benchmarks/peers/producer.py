"""A plain producer loop over a CSV file: `producer.py ADDRESS TOPIC FILE`."""

import csv
import json
import sys
from pathlib import Path

from kafka import KafkaProducer

address, topic, path = sys.argv[1:]
producer = KafkaProducer(bootstrap_servers=address, linger_ms=20, batch_size=1 << 19)
with Path(path).open(newline="") as lines:
    rows = csv.reader(lines)
    names = next(rows)
    for row in rows:
        producer.send(topic, json.dumps(dict(zip(names, map(float, row), strict=True))).encode())
producer.close()
