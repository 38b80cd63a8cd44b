"""Constant production, and constant requests for predictions."""

import itertools
import json
import random
import threading

import httpx
from confluent_kafka import Producer

ZONES = "ABCDEF"
_BURST, _PAUSE = 20, 0.05


class Background:
    """Repeats `step` in a thread. An error in it is raised by `check`."""

    def __init__(self):
        self._stopping = threading.Event()
        self._error = None
        self._thread = threading.Thread(target=self._repeat, daemon=True)
        self._thread.start()

    @property
    def is_running(self):
        return self._thread.is_alive()

    def check(self):
        if self._error:
            raise self._error

    def stop(self):
        self._stopping.set()
        self._thread.join()

    def _repeat(self):
        try:
            while not self._stopping.wait(_PAUSE):
                self.step()
        except Exception as error:
            self._error = error


def producer(address, **config):
    common = {"enable.idempotence": True, "linger.ms": 2, "reconnect.backoff.max.ms": 500}
    return Producer({"bootstrap.servers": address, "log_level": 0} | common | config)


def good_row(chance, partition):
    """Each partition has its own favourite zones and field order, so workers meet them apart."""
    zone = (partition + min(5, int(chance.expovariate(0.7)))) % len(ZONES)
    a, b, c = chance.gauss(0, 1), chance.gauss(1000, 50), chance.random()
    label = 3 * a - 0.2 * b + 5 * c + 7 * zone + chance.gauss(0, 2)
    fields = [("a", a), ("b", b), ("c", c), ("zone", ZONES[zone]), ("y", label)]
    return json.dumps(dict(fields[partition % 5 :] + fields[: partition % 5])).encode()


class Production(Background):
    """400 messages a second, each with a key of its own. Some are bad, and some are tombstones."""

    def __init__(self, address, topic, partitions, seed):
        self._producer = producer(address)
        self._topic, self._partitions = topic, partitions
        self._chance = random.Random(seed)
        self._keys = itertools.count()
        super().__init__()

    def step(self):
        for _ in range(_BURST):
            partition, luck = self._chance.randrange(self._partitions), self._chance.random()
            value = good_row(self._chance, partition)
            if luck < 0.04:
                value = self._chance.choice([b"{bad", b"\xff\xfe", b'{"a": 1, "y": "abc"}', None])
            self._producer.produce(self._topic, value, str(next(self._keys)), partition)
        self._producer.poll(0)

    def stop(self):
        super().stop()
        assert self._producer.flush(60) == 0


class Predictions(Background):
    """Every request must be answered, and never from an older version than the one before."""

    def __init__(self, url):
        self._client = httpx.Client(base_url=url, timeout=30, trust_env=False)
        self.answered = self.version = 0
        super().__init__()

    def step(self):
        row = {"a": 0, "b": 1000, "c": 0, "zone": "A"}
        reply = self._client.post("/predict", json={"rows": [row]})
        assert reply.status_code == 200, reply.text
        (prediction,), version = reply.json()["predictions"], reply.json()["version"]
        assert abs(prediction + 200) < 50, f"version {version} predicts {prediction}"
        assert version >= self.version, f"version {version} came after {self.version}"
        self.answered, self.version = self.answered + 1, version
