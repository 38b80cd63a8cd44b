"""Three workers and an API on one store, under traffic."""

import json
from contextlib import ExitStack

import httpx

from stream_linreg.store.store import Store
from tests.chaos.oracle import Oracle
from tests.chaos.traffic import Predictions, Production
from tests.processes import Command, eventually, free_port

WORKERS, PARTITIONS = 3, 6
SESSION_SECONDS = 2


class Deployment(ExitStack):
    def __init__(self, broker, folder, seed, broken_offsets=False):
        super().__init__()
        self.broker, self._seed = broker, seed
        self.files, self.orders = folder / "store", folder / "orders"
        self.files.mkdir()
        self.orders.mkdir()
        self.link = folder / "link"
        """The workers and the API reach the store through this link, so it can be cut."""
        self.link.symlink_to(self.files)
        self._env = {"SABOTAGE_ORDERS": str(self.orders), "SABOTAGE_OFFSETS": "1" * broken_offsets}
        self.workers = []
        self.version = self.rows = 0

    def start(self):
        self.topic = self.broker.create_topic(PARTITIONS, cleanup_policy="compact")
        self._letters = self.broker.create_topic()
        self.oracle = Oracle(self.broker.address, self.topic, self._letters, PARTITIONS)
        self._production = Production(self.broker.address, self.topic, PARTITIONS, self._seed)
        self.callback(self._production.stop)
        self.callback(lambda: [worker.kill() for worker in self.workers])
        for _ in range(WORKERS):
            self.add_worker()
        port = free_port()
        self._api = self.enter_context(Command("serve", "--store", self.link, "--port", port))
        self._url = f"http://127.0.0.1:{port}"
        self.wait_for(lambda: self._status().get("rows_learned", 0) > 500)
        self.predictions = Predictions(self._url)
        self.callback(self.predictions.stop)

    def add_worker(self):
        arguments = ["learn", "--label", "y", "--store", self.link, "--topic", self.topic]
        arguments += ["--kafka", self.broker.address, "--session-timeout", SESSION_SECONDS]
        arguments += ["--dead-letter-topic", self._letters]
        self.workers.append(Command(*arguments, env=self._env, module="tests.chaos.saboteur"))
        return self.workers[-1]

    def replace(self, worker):
        worker.kill()
        self.workers.remove(worker)
        self.add_worker()

    def wait_for(self, look):
        return eventually(look, timeout=120, watching=[*self.workers, self._api])

    def wait_until_learned(self):
        """A version that holds, in each partition, a record produced after this call."""
        ends = self.oracle.catch_up()
        beyond = self._production.is_running

        def look():
            snapshot = json.loads(Store(self.files).served()[1])
            positions = snapshot["manifest"]["positions"]
            return all(p["offset"] >= ends[p["partition"]] + beyond for p in positions) and snapshot

        return self.wait_for(look)

    def check(self):
        """All workers are back at work, and the model is exact."""
        self.wait_for(lambda: all('"learning"' in worker.stderr for worker in self.workers))
        snapshot = self.wait_until_learned()
        assert snapshot["version"] >= self.version and snapshot["rows"] >= self.rows
        self.version, self.rows = snapshot["version"], self.oracle.check(snapshot)
        self._production.check()
        self.wait_for(lambda: self.predictions.check() or self.predictions.version >= self.version)

    def check_at_rest(self):
        self._production.stop()
        self.check()
        self.wait_for(lambda: self._status().get("lag") == 0)
        assert self._status()["rows_learned"] == self.rows
        assert [worker.stop() for worker in self.workers] == [0] * WORKERS

    def _status(self):
        try:
            return httpx.get(f"{self._url}/status", trust_env=False, timeout=30).json()
        except httpx.ConnectError:
            return {}
