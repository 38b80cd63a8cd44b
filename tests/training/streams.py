"""Feeding the learner as the service does, and the batch oracle to hold it against."""

import numpy as np

from stream_linreg.model.model import Model
from stream_linreg.model.snapshot import Snapshot
from stream_linreg.options import ModelOptions
from stream_linreg.rows.columns import Columns
from stream_linreg.rows.decoder import Decoder
from stream_linreg.training.encoding import decode_state, encode_state
from stream_linreg.training.learner import Learner
from stream_linreg.training.state import PartitionState


def learner_for(**options):
    return Learner(ModelOptions(label="y", **options))


def table(features, labels):
    """Columns x0, x1, ... and y."""
    features = np.reshape(features, (len(labels), -1))
    names = (*(f"x{i}" for i in range(features.shape[1])), "y")
    return Columns(names, np.column_stack((features, labels)).astype(float))


def columns_of(rows, **decoding):
    return Decoder(**decoding).from_python(rows)


def feed(learner, columns, size=None, **how):
    """Learn `size` rows a call. Returns each row's prediction from before it was learned."""
    size = size or len(columns)
    parts = (columns.take(slice(start, start + size)) for start in range(0, len(columns), size))
    return np.concatenate([learner.learn(part, **how).predictions for part in parts])


def served(learner):
    """The model as the API would load it."""
    return Model(Snapshot.from_json(learner.snapshot().to_json()))


def predicted(model, columns):
    return model.score(columns).linear[:, 0]


def stored(learner, names=("rows",)):
    """The learner's partitions, after a trip through bytes."""
    states = {name: learner.state(name, adaptive=name == names[0]) for name in names}
    return {
        name: decode_state(encode_state(state), PartitionState) for name, state in states.items()
    }


def least_squares(features, labels, weights=None):
    """Fitted values by numpy, with an intercept."""
    features = np.reshape(features, (len(labels), -1))
    centred = features - features.mean(axis=0)
    design = np.column_stack((np.ones(len(labels)), centred / (centred.std(axis=0) + 1e-300)))
    root = np.ones(len(labels)) if weights is None else np.sqrt(weights)
    return design @ np.linalg.lstsq(design * root[:, None], labels * root, rcond=1e-10)[0]


def rmse(errors):
    return np.sqrt(np.mean(np.square(errors)))


def noisy_plane(rows, width=3, noise=1.0, seed=0):
    random = np.random.default_rng(seed)
    features = random.normal(size=(rows, width))
    features[:, 1:] += 0.7 * features[:, :1]
    return features, 100 + features @ np.arange(2, width + 2) + random.normal(0, noise, rows)
