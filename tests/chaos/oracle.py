"""What must have been learned, worked out with another Kafka client and numpy."""

import json
from bisect import bisect_left

import numpy as np
from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition

from tests.chaos.traffic import ZONES
from tests.processes import eventually

_TERMS = ["a", "b", "c", *(f"zone={zone}" for zone in ZONES)]


class Reader:
    """Follows the committed records of a topic, but only when asked to."""

    def __init__(self, address, topic, partitions):
        self._address, self._topic = address, topic
        self.ends = dict.fromkeys(range(partitions), 0)

    def read_on(self):
        """The records since the last call. A new client each time holds nothing from before."""
        records = []
        consumer = Consumer(
            {
                "bootstrap.servers": self._address,
                "group.id": "oracle",
                "enable.auto.commit": False,
                "enable.partition.eof": True,
                "isolation.level": "read_committed",
                "fetch.wait.max.ms": 10,
                "log_level": 0,
            }
        )
        consumer.assign([TopicPartition(self._topic, n, at) for n, at in self.ends.items()])
        behind = set(self.ends)

        def has_caught_up():
            while behind and (record := consumer.poll(0.2)) is not None:
                if record.partition() not in behind:
                    continue
                if (error := record.error()) is None:
                    records.append(record)
                elif error.code() == KafkaError._PARTITION_EOF:
                    self.ends[record.partition()] = record.offset()
                    behind.remove(record.partition())
                elif error.fatal():
                    raise KafkaException(error)
            return not behind

        try:
            eventually(has_caught_up)
        finally:
            consumer.close()
        return records


class Oracle:
    def __init__(self, address, topic, letter_topic, partitions):
        self._topic = Reader(address, topic, partitions)
        self._letter_topic = Reader(address, letter_topic, 1)
        self._letters = set()
        self._offsets = [{"rows": [], "rejected": [], "tombstones": []} for _ in range(partitions)]
        self._rows = [[] for _ in range(partitions)]

    def catch_up(self):
        """The end of each partition."""
        for record in self._topic.read_on():
            kind = "tombstones"
            if (value := record.value()) is not None:
                kind = "rows" if b'"zone"' in value else "rejected"
            self._offsets[record.partition()][kind].append(record.offset())
            if kind == "rows":
                row = json.loads(value)
                zones = [row["zone"] == zone for zone in ZONES]
                self._rows[record.partition()].append(
                    [row["a"], row["b"], row["c"], *zones, row["y"]]
                )
        return dict(self._topic.ends)

    def check(self, snapshot):
        """The version must hold each record before its offsets once, and no other."""
        self.catch_up()
        for record in self._letter_topic.read_on():
            headers = dict(record.headers())
            self._letters.add((int(headers["partition"]), int(headers["offset"])))
        rows = []
        for position in snapshot["manifest"]["positions"]:
            partition = position["partition"]
            due = {
                kind: offsets[: bisect_left(offsets, position["offset"])]
                for kind, offsets in self._offsets[partition].items()
            }
            for kind in ("rejected", "tombstones"):
                assert position[kind] == len(due[kind]), (
                    f"wrong count: {position}, not {len(due[kind])}"
                )
            lost = {(partition, offset) for offset in due["rejected"]} - self._letters
            assert not lost, f"rejected messages are not among the dead letters: {lost}"
            rows += self._rows[partition][: len(due["rows"])]
        assert snapshot["rows"] == len(rows), (
            f"wrong count: {snapshot['rows']} rows, not {len(rows)}"
        )

        table = np.array(rows, dtype=float)
        features, labels = table[:, :-1], table[:, -1]
        expected = features @ np.linalg.lstsq(features, labels, rcond=None)[0]
        fit = snapshot["all_history"]
        found = fit["intercept"] + features @ [fit["coefficients"].get(t, 0.0) for t in _TERMS]
        np.testing.assert_allclose(
            found, expected, rtol=1e-9, err_msg="the fit is not least squares"
        )
        return len(rows)
