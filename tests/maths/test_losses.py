import json
from dataclasses import replace

import numpy as np
import pytest

from stream_linreg.maths import losses
from tests.training.batches import ALINK

RANDOM = np.random.default_rng(0)
AMOUNTS, BITS = RANDOM.normal(size=50), RANDOM.integers(2, size=50) * 1.0
CORNERED = [
    (losses.EpsilonInsensitive(0.3), AMOUNTS),
    (losses.Quantile(0.8), AMOUNTS),
    (losses.Absolute(2.0), AMOUNTS),
    (losses.Perceptron(), BITS),
]
ALL = [
    (losses.Squared(), AMOUNTS),
    (losses.Huber(0.7), AMOUNTS),
    (losses.Poisson(), RANDOM.poisson(1, size=50) * 1.0),
    (losses.Logistic(), BITS),
    (losses.SmoothHinge(), BITS),
    (losses.Softmax(2), BITS),
    (losses.Softmax(4), RANDOM.integers(4, size=50) * 1.0),
    (losses.Weibull(), np.exp(AMOUNTS) * (2 * BITS - 1)),
    *CORNERED,
    *((replace(loss, rounding=0.2), y) for loss, y in CORNERED),
]


@pytest.mark.parametrize(("loss", "y"), ALL)
def test_derivatives_match_finite_differences(loss, y):
    shape = (50,) if loss.outputs == 1 else (50, loss.outputs)
    eta = np.random.default_rng(1).normal(size=shape) / 2
    slopes = loss.slope(eta, y).reshape(50, -1)
    curvatures = loss.curvature(eta, y).reshape(50, loss.outputs, -1)
    for output, nudge in enumerate(1e-6 * np.eye(loss.outputs)):
        by_value = (loss.value(eta + nudge, y) - loss.value(eta - nudge, y)) / 2e-6
        by_slope = (loss.slope(eta + nudge, y) - loss.slope(eta - nudge, y)) / 2e-6
        assert slopes[:, output] == pytest.approx(by_value, rel=1e-6, abs=1e-7)
        assert curvatures[:, output] == pytest.approx(by_slope.reshape(50, -1), rel=1e-6, abs=1e-7)


@pytest.mark.parametrize(
    ("name", "loss", "classifies"),
    [
        ("Square", losses.Squared(), False),
        ("Huber", losses.Huber(1.5), False),
        ("Svr", losses.EpsilonInsensitive(0.5), False),
        ("Log", losses.Logistic(), True),
        ("SmoothHinge", losses.SmoothHinge(), True),
        ("Perceptron", losses.Perceptron(), True),
    ],
)
def test_losses_equal_those_of_alink(name, loss, classifies):
    table = np.array(json.loads((ALINK / "losses.json").read_text())[name]["rows"])
    eta, y, value, slope, curvature = table.T
    y = (y > 0) * 1.0 if classifies else y
    assert loss.value(eta, y) == pytest.approx(value, abs=1e-14)
    # On a corner, either side's derivative is right.
    smooth = np.isclose(loss.slope(eta - 1e-9, y), loss.slope(eta + 1e-9, y), atol=1e-6)
    assert loss.slope(eta, y)[smooth] == pytest.approx(slope[smooth], abs=1e-14)
    assert loss.curvature(eta, y) == pytest.approx(curvature, abs=1e-14)


@pytest.mark.parametrize(("loss", "y"), ALL[2:7])
def test_wild_predictors_give_finite_losses(loss, y):
    eta = np.resize([1e4, -1e4, 0.0], (50, loss.outputs)).squeeze()
    with np.errstate(over="raise", invalid="raise"):
        for part in (loss.value, loss.slope, loss.curvature):
            assert np.isfinite(part(eta, y)).all()
