"""Stores with real models in them, and servers on those."""

import contextlib

import httpx
import msgspec
import numpy as np

from stream_linreg.options import ModelOptions
from stream_linreg.rows.decoder import Decoder
from stream_linreg.store.records import Generation, Origin
from stream_linreg.store.store import Store
from stream_linreg.training.batch.fitting import fit
from stream_linreg.training.learner import Learner
from tests.processes import Command, eventually, free_port

CITIES = {"Paris": 90.0, "Lyon": 30.0, "Lille": 0.0}
HOUSE = {"area": 80, "rooms": 3, "city": "Lyon"}


def houses(count, seed=0, per_metre=3.0):
    random = np.random.default_rng(seed)
    rows = []
    for _ in range(count):
        area, rooms = float(random.uniform(20, 150)), int(random.integers(1, 7))
        city = str(random.choice(list(CITIES)))
        price = per_metre * area + 8 * rooms + CITIES[city] + float(random.normal(0, 5))
        rows.append({"area": area, "rooms": rooms, "city": city, "price": price})
    return rows


def fitted(rows, **options):
    columns = Decoder(
        keep_text=options.get("categorical", ()), vector=options.get("vector")
    ).from_python(rows)
    return fit([columns], ModelOptions(**options)).snapshot


class Shelf:
    """A store, filled as a learner would fill it."""

    def __init__(self, path):
        self.path = path
        self.store = Store(path)

    def begin(self, label="price", origin=None, **options):
        self.options = ModelOptions(label=label, **options)
        self.store.begin(
            Generation(
                number=1,
                id="first",
                reason="start",
                options=self.options.state_defining(),
                origin=origin or Origin(),
                identities={},
                starts={},
            )
        )
        return self

    def learn(self, rows, block=50):
        if not hasattr(self, "learner"):
            self.learner = Learner(self.options)
        decoder = Decoder(keep_text=self.options.categorical, vector=self.options.vector)
        for start in range(0, len(rows), block):
            self.learner.learn(decoder.from_python(rows[start : start + block]))
        return self.publish(self.learner.snapshot())

    def publish(self, snapshot):
        snapshot = msgspec.structs.replace(
            snapshot,
            version=(self.store.head().latest or 0) + 1,
            manifest={"generation": 1, "positions": [], "checkpoints": []},
        )
        assert self.store.publish(snapshot)
        return snapshot


@contextlib.contextmanager
def serving(store, *arguments, env=None):
    """A client of a real server, whose process is `client.server.process`."""
    port = free_port()
    with (
        Command("serve", "--store", store, "--port", port, *arguments, env=env) as server,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=60) as client,
    ):

        def is_up():
            with contextlib.suppress(httpx.TransportError):
                return client.get("/livez").is_success

        eventually(is_up, watching=[server])
        client.server = server
        yield client
        server.stop()


def triton_inputs(metadata, rows, binary=True):
    """One tensor for each input that the model's metadata lists."""
    from tritonclient.http import InferInput

    return [
        InferInput(one["name"], [len(rows)], one["datatype"]).set_data_from_numpy(
            np.array(
                [row[one["name"]] for row in rows], "O" if one["datatype"] == "BYTES" else "d"
            ),
            binary_data=binary,
        )
        for one in metadata["inputs"]
    ]
