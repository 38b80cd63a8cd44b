"""Losses of a linear predictor η against a target y, row by row. They know nothing of features.

For two classes y is 0 or 1. Most losses take η of shape (rows,) and answer in that shape. Those
with several `outputs` take (rows, outputs), and their curvature is (rows, outputs, outputs).
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from stream_linreg.maths.arrays import Floats
from stream_linreg.options import ModelOptions

# exp() of this, squared and summed over many rows, is still finite.
_LARGEST_EXPONENT = 300.0


class Loss(ABC):
    @property
    def outputs(self) -> int:
        return 1

    @abstractmethod
    def value(self, eta: Floats, y: Floats) -> Floats: ...

    @abstractmethod
    def slope(self, eta: Floats, y: Floats) -> Floats:
        """The first derivative by η."""

    @abstractmethod
    def curvature(self, eta: Floats, y: Floats) -> Floats:
        """The second derivative by η."""


class Squared(Loss):
    def value(self, eta: Floats, y: Floats) -> Floats:
        return (eta - y) ** 2 / 2

    def slope(self, eta: Floats, y: Floats) -> Floats:
        return eta - y

    def curvature(self, eta: Floats, y: Floats) -> Floats:
        return np.ones_like(eta)


@dataclass(frozen=True)
class Huber(Loss):
    delta: float

    def value(self, eta: Floats, y: Floats) -> Floats:
        slope = self.slope(eta, y)
        return slope * (eta - y - slope / 2)

    def slope(self, eta: Floats, y: Floats) -> Floats:
        return np.clip(eta - y, -self.delta, self.delta)

    def curvature(self, eta: Floats, y: Floats) -> Floats:
        return (np.abs(eta - y) <= self.delta).astype(np.float64)


class Poisson(Loss):
    """Half the deviance, with mean exp(η)."""

    def value(self, eta: Floats, y: Floats) -> Floats:
        log_ratio = eta - np.log(np.where(y > 0, y, 1.0))
        return np.where(y > 0, y * (_exp(log_ratio) - 1 - log_ratio), _exp(eta))

    def slope(self, eta: Floats, y: Floats) -> Floats:
        return _exp(eta) - y

    def curvature(self, eta: Floats, y: Floats) -> Floats:
        return _exp(eta)


class Logistic(Loss):
    def value(self, eta: Floats, y: Floats) -> Floats:
        value: Floats = np.log1p(np.exp(-np.abs(eta))) + np.maximum(eta * (1 - 2 * y), 0)
        return value

    def slope(self, eta: Floats, y: Floats) -> Floats:
        # By the margin rather than as p - y, so that a confident row keeps its digits.
        sign = 2 * y - 1
        return -sign / (1 + _exp(sign * eta))

    def curvature(self, eta: Floats, y: Floats) -> Floats:
        odds: Floats = np.exp(-np.abs(eta))
        return odds / (1 + odds) ** 2


class SmoothHinge(Loss):
    def value(self, eta: Floats, y: Floats) -> Floats:
        shortfall = 1 - eta * (2 * y - 1)
        bend = np.clip(shortfall, 0, 1)
        return bend * (shortfall - bend / 2)

    def slope(self, eta: Floats, y: Floats) -> Floats:
        sign = 2 * y - 1
        return -sign * np.clip(1 - eta * sign, 0, 1)

    def curvature(self, eta: Floats, y: Floats) -> Floats:
        margin = eta * (2 * y - 1)
        return ((margin > 0) & (margin < 1)).astype(np.float64)


@dataclass(frozen=True, kw_only=True)
class Cornered(Loss):
    """A sum of hinges `max(0, x)`, which have no curvature to steer by.

    With `rounding` μ each becomes `(x + √(x² + μ²)) / 2`. At the minimum of the rounded objective,
    the true one is within the difference between the two of its own minimum.
    """

    rounding: float = 0.0

    @abstractmethod
    def hinges(self, eta: Floats, y: Floats) -> list[tuple[Floats, Floats | float, float]]:
        """Of each hinge: x, its derivative by η (1 or -1), and its weight."""

    def value(self, eta: Floats, y: Floats) -> Floats:
        total = np.zeros_like(eta)
        for x, _, weight in self.hinges(eta, y):
            total += weight * self._hinge(x)[0]
        return total

    def slope(self, eta: Floats, y: Floats) -> Floats:
        total = np.zeros_like(eta)
        for x, sign, weight in self.hinges(eta, y):
            if self.rounding:
                total += weight * sign * np.divide(*self._hinge(x))
            else:
                # Counting the corner as wrong lets a perceptron leave θ = 0.
                total += weight * sign * (x >= 0)
        return total

    def curvature(self, eta: Floats, y: Floats) -> Floats:
        total = np.zeros_like(eta)
        for x, _, weight in self.hinges(eta, y) if self.rounding else ():
            square = x * x + self.rounding**2
            total += weight / 2 * self.rounding**2 / square / np.sqrt(square)
        return total

    def _hinge(self, x: Floats) -> tuple[Floats, Floats]:
        """The rounded hinge, and `√(x² + μ²)`."""
        if not self.rounding:
            return np.maximum(x, 0), np.abs(x)
        root = np.sqrt(x * x + self.rounding**2)
        return np.maximum(x, 0) + self.rounding**2 / 2 / (root + np.abs(x)), root


@dataclass(frozen=True)
class EpsilonInsensitive(Cornered):
    epsilon: float

    def hinges(self, eta: Floats, y: Floats) -> list[tuple[Floats, Floats | float, float]]:
        return [(eta - y - self.epsilon, 1.0, 1.0), (y - eta - self.epsilon, -1.0, 1.0)]


@dataclass(frozen=True)
class Quantile(Cornered):
    level: float

    def hinges(self, eta: Floats, y: Floats) -> list[tuple[Floats, Floats | float, float]]:
        return [(eta - y, 1.0, 1 - self.level), (y - eta, -1.0, self.level)]


@dataclass(frozen=True)
class Absolute(Cornered):
    """Huber's loss as seen from afar."""

    steepness: float

    def hinges(self, eta: Floats, y: Floats) -> list[tuple[Floats, Floats | float, float]]:
        return [(eta - y, 1.0, self.steepness), (y - eta, -1.0, self.steepness)]


class Perceptron(Cornered):
    def hinges(self, eta: Floats, y: Floats) -> list[tuple[Floats, Floats | float, float]]:
        sign = 1 - 2 * y
        return [(eta * sign, sign, 1.0)]


@dataclass(frozen=True)
class Softmax(Loss):
    """y is a class's index. The last class has the logit 0, and so no output."""

    classes: int

    @property
    def outputs(self) -> int:
        return self.classes - 1

    def value(self, eta: Floats, y: Floats) -> Floats:
        return -self._log_probabilities(eta)[np.arange(len(y)), y.astype(np.int64)]

    def slope(self, eta: Floats, y: Floats) -> Floats:
        slope: Floats = self._probabilities(eta) - (y[:, None] == np.arange(self.outputs))
        return slope.reshape(eta.shape)

    def curvature(self, eta: Floats, y: Floats) -> Floats:
        chances = self._probabilities(eta)
        curvature = chances[:, :, None] * (np.eye(self.outputs) - chances[:, None, :])
        return curvature.reshape(eta.shape + eta.shape[1:])

    def _probabilities(self, eta: Floats) -> Floats:
        return np.exp(self._log_probabilities(eta)[:, :-1])

    def _log_probabilities(self, eta: Floats) -> Floats:
        # Column by column: numpy is slow to reduce over a short last axis.
        logits = np.zeros((len(eta), self.classes), order="F")
        logits[:, :-1] = eta.reshape(len(eta), self.outputs)
        logits -= logits.max(axis=1, keepdims=True)
        logits -= np.log(np.exp(logits).sum(axis=1, keepdims=True))
        return logits


class Weibull(Loss):
    """Accelerated failure time. The outputs are η and ln σ; y is the time, negated if censored."""

    @property
    def outputs(self) -> int:
        return 2

    def value(self, eta: Floats, y: Floats) -> Floats:
        error, _ = self._error(eta, y)
        return (y > 0) * (eta[:, 1] - error) + _exp(error)

    def slope(self, eta: Floats, y: Floats) -> Floats:
        error, sigma = self._error(eta, y)
        surprise = (y > 0) - _exp(error)
        return np.column_stack((surprise / sigma, (y > 0) + surprise * error))

    def curvature(self, eta: Floats, y: Floats) -> Floats:
        error, sigma = self._error(eta, y)
        hazard = _exp(error)
        mixed = hazard * (error + 1) - (y > 0)
        cells = (hazard / sigma**2, mixed / sigma, mixed / sigma, mixed * error)
        return np.column_stack(cells).reshape(-1, 2, 2)

    def _error(self, eta: Floats, y: Floats) -> tuple[Floats, Floats]:
        sigma = _exp(eta[:, 1])
        return (np.log(np.abs(y)) - eta[:, 0]) / sigma, sigma


def loss_of(options: ModelOptions) -> Loss:
    losses: dict[str, Loss] = {
        "squared": Squared(),
        "svr": EpsilonInsensitive(options.svr_epsilon),
        "huber": Huber(options.huber_delta),
        "quantile": Quantile(options.quantile),
        "poisson": Poisson(),
        "logistic": Logistic(),
        "svm": SmoothHinge(),
        "perceptron": Perceptron(),
        "softmax": Softmax(len(options.classes) or 2),
        "aft": Weibull(),
    }
    return losses[options.loss]


def _exp(exponent: Floats) -> Floats:
    power: Floats = np.exp(np.minimum(exponent, _LARGEST_EXPONENT))
    return power
