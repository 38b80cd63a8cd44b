"""Rows, their batch fit, and workers that run inside the test's process."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import numpy as np

from stream_linreg.options import ModelOptions
from stream_linreg.service.worker.settings import LearnSettings
from stream_linreg.service.worker.start import work
from stream_linreg.store.status import read_status
from stream_linreg.store.store import Store
from stream_linreg.transport.local_log import LocalSink
from stream_linreg.transport.settings import KafkaSettings
from tests.processes import eventually


def make_rows(count, seed=0, slope=3.0):
    values = np.random.default_rng(seed).normal(size=(count, 3)).tolist()
    return [{"a": a, "b": b, "y": slope * a - b + 5 + noise} for a, b, noise in values]


def encoded(rows):
    return [json.dumps(row).encode() if isinstance(row, dict) else row for row in rows]


def send(store, rows):
    with closing(LocalSink(store / "log.sqlite")) as sink:
        sink.send(encoded(rows))


def _work(store, must_stop, model=None, broker=None, **settings):
    kafka = KafkaSettings(kafka=broker and broker.address)
    options = ModelOptions(**{"label": "y"} | (model or {}))
    work(options, kafka, LearnSettings(store=str(store), **settings), must_stop)


def learn(store, **settings):
    """Learn until idle, and return the served snapshot."""
    _work(store, lambda: False, until_idle=True, **settings)
    return served(store)


@contextmanager
def learning(store, **settings):
    """Yields a function that waits for something, and fails if the worker does."""
    stopping = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        worker = pool.submit(_work, store, stopping.is_set, **settings)
        try:
            yield lambda look: eventually(lambda: (worker.done() and worker.result()) or look())
        finally:
            stopping.set()
        worker.result()


def served(store):
    found = Store(store).served()
    return found and json.loads(found[1])


def status(store):
    return read_status(Store(store))


def assert_is_batch_fit(snapshot, rows, features=("a", "b")):
    matrix = np.array([[1.0, *(row[name] for name in features)] for row in rows])
    expected = np.linalg.lstsq(matrix, [row["y"] for row in rows], rcond=None)[0]
    fit = snapshot["all_history"]
    assert snapshot["rows"] == len(rows)
    assert set(fit["coefficients"]) == set(features)
    found = [fit["intercept"], *(fit["coefficients"][name] for name in features)]
    np.testing.assert_allclose(found, expected, rtol=1e-9)
