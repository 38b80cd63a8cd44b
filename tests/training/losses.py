"""Rows for each loss, and the cost by which a streamed model is held against the batch fit."""

from dataclasses import replace

import numpy as np

from stream_linreg.maths.losses import Perceptron, loss_of
from stream_linreg.model.model import Model
from stream_linreg.options import ModelOptions
from stream_linreg.rows.columns import Columns, Entries
from stream_linreg.training.batch.fitting import fit
from stream_linreg.training.batch.iterative import PERCEPTRON_ROUNDING
from stream_linreg.training.encoding import decode_state, encode_state
from stream_linreg.training.learner import Learner
from stream_linreg.training.state import PartitionState
from tests.training.streams import table

LOSSES = ("huber", "quantile", "svr", "poisson", "logistic", "svm", "perceptron", "softmax")


def options_for(loss, **more):
    particular = {"quantile": {"quantile": 0.9}, "softmax": {"classes": ("0", "1", "2")}}
    return ModelOptions(label="y", loss=loss, **particular.get(loss, {}) | more)


def labels_for(loss, eta, random):
    if loss == "softmax":
        logits = np.column_stack((eta, -eta, np.zeros(len(eta))))
        return (logits + random.gumbel(size=logits.shape)).argmax(axis=1)
    if loss == "poisson":
        return random.poisson(np.exp(1 + eta / 2))
    if options_for(loss).classifies:
        return eta + random.logistic(size=len(eta)) > 0
    return eta + random.standard_t(4, len(eta)) / 2


def dense_rows(loss, count, sign=1, seed=0):
    """Features of very different sizes. `sign` turns their effects around."""
    random = np.random.default_rng(seed)
    x = random.normal(size=(count, 4))
    eta = sign * (x @ [1.5, -1, 0.5, 0])
    return table(x * [1, 1e-4, 1e4, 1] + [0, 0, 0, 1e6], labels_for(loss, eta, random))


def sparse_rows(loss, count, sign=1, stride=5000, seed=0):
    """Five of 200 indexes that lie `stride` apart, and a number."""
    random = np.random.default_rng(seed)
    keys = random.integers(0, 40, (count, 5)) + 40 * np.arange(5)
    values, number = random.uniform(0.5, 1.5, keys.shape), random.normal(size=count)
    eta = (np.random.default_rng(9).normal(size=200)[keys] * values).sum(axis=1) * 0.7 + number
    numbers = np.column_stack((1000 + 10 * number, labels_for(loss, sign * eta, random)))
    starts, absent = np.arange(0, keys.size + 1, 5), np.zeros(count, bool)
    vector = Entries(starts, keys.ravel() * stride, values.ravel(), absent, size=200 * stride)
    return Columns(("n", "y"), numbers, entries={"v": vector})


def relabelled(columns, change):
    numbers = columns.numbers.copy()
    numbers[:, -1] = change(numbers[:, -1])
    return replace(columns, numbers=numbers)


def linear(snapshot, columns):
    scores = Model(snapshot).score(columns).linear
    return scores[:, :-1] if snapshot.link == "softmax" else scores[:, 0]


def cost(snapshot, columns, options):
    loss = loss_of(options)
    if isinstance(loss, Perceptron):
        loss = Perceptron(rounding=PERCEPTRON_ROUNDING)
    weights = columns.number(options.weight) if options.weight else None
    losses = loss.value(linear(snapshot, columns), columns.number(options.label))
    return np.average(losses, weights=weights)


def batch_fit(columns, options):
    return fit([columns], replace(options, optimizer="auto")).snapshot


def excess(snapshot, columns, options):
    """The share by which the mean loss exceeds the batch fit's."""
    return (
        cost(snapshot, columns, options) / cost(batch_fit(columns, options), columns, options) - 1
    )


def carrying_on(fitted, options):
    state = encode_state(PartitionState.from_snapshot(fitted, options))
    states = {"init": decode_state(state, PartitionState)}
    return Learner(options, states), states
