"""`partial_fit` on arrays beside River and scikit-learn. Each ends by reading its coefficients."""

import statistics
import time
from collections.abc import Callable, Iterator

import numpy as np
import pandas
from river.linear_model import BayesianLinearRegression
from sklearn.linear_model import SGDRegressor
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

from benchmarks.harness import HEADER, RUNS, Row
from stream_linreg.sklearn import StreamRegressor

# Rows in a batch, features, and batches.
_CASES = (
    (1, 20, 2000),
    (64, 20, 2000),
    (1000, 20, 500),
    (100_000, 20, 10),
    (1000, 3, 500),
    (1000, 200, 100),
    (1000, 1000, 20),
)


def partial_fitting() -> Iterator[Row]:
    for size, width, count in _CASES:
        random = np.random.default_rng(0)
        features = random.normal(size=(count, size, width))
        labels = features @ random.normal(size=width) + random.normal(size=(count, size))
        arrays = list(zip(features, labels, strict=True))
        # River takes only frames. Making them is not charged to it.
        frames = [(pandas.DataFrame(x), pandas.Series(y)) for x, y in arrays]
        runs = [
            [_seconds(_ours, arrays), _seconds(_river, frames), _seconds(_scikit_learn, arrays)]
            for _ in range(RUNS)
        ]
        ours, river, scikit = (
            size * count / statistics.median(own) for own in zip(*runs, strict=True)
        )
        shared = "`partial_fit`", f"batches of {size:,} × {width:,}", "rows/CPU s", ours
        yield Row(*shared, "River `BayesianLinearRegression`", river, 1)
        yield Row(*shared, "scikit-learn scaler + `SGDRegressor`", scikit, 4)


def _seconds(learn: Callable[[list], object], batches: list) -> float:
    with threadpool_limits(1, "blas"):
        started = time.process_time()
        learn(batches)
        return time.process_time() - started


def _ours(batches: list) -> object:
    model = StreamRegressor()
    for x, y in batches:
        model.partial_fit(x, y)
    return model.coef_


def _river(batches: list) -> object:
    model = BayesianLinearRegression()
    for x, y in batches:
        model.learn_many(x, y)
    return model.predict_many(batches[0][0][:1])


def _scikit_learn(batches: list) -> object:
    scaler, model = StandardScaler(), SGDRegressor()
    for x, y in batches:
        model.partial_fit(scaler.partial_fit(x).transform(x), y)
    return model.coef_


if __name__ == "__main__":
    print(HEADER, *partial_fitting(), sep="\n")
