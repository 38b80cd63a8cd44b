"""The options that define a model, the same for files, streams and Python."""

import math
import re
from dataclasses import asdict, dataclass
from typing import Any, Literal, NamedTuple

from stream_linreg.errors import StreamLinregError

LossName = Literal[
    "squared",
    "svr",
    "huber",
    "quantile",
    "poisson",
    "logistic",
    "svm",
    "perceptron",
    "softmax",
    "aft",
]
OptimizerName = Literal["auto", "gd", "sgd", "lbfgs", "owlqn", "newton"]
Link = Literal["identity", "log", "logit", "softmax"]

_LINKS: dict[LossName, Link] = {
    "poisson": "log",
    "aft": "log",
    "logistic": "logit",
    "svm": "logit",
    "perceptron": "logit",
    "softmax": "softmax",
}
_PARAMETER_OWNERS = {
    "svr_epsilon": "svr",
    "huber_delta": "huber",
    "quantile": "quantile",
    "censor": "aft",
}
_SECONDS_PER_UNIT = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_SOLVE_ONLY = ("l1", "l2")


def parse_duration(text: str) -> float:
    """Seconds in a duration such as `90s`, `15m`, `2h` or `7d`."""
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?(ms|s|m|h|d|w)", text.strip())
    if match is None or float(match[1]) == 0:
        raise StreamLinregError(f"{text!r} is not a duration: write it like 90s, 15m, 2h or 7d")
    return float(match[1]) * _SECONDS_PER_UNIT[match[2]]


class HalfLife(NamedTuple):
    length: float
    unit: Literal["rows", "seconds"]


@dataclass(frozen=True, kw_only=True)
class ModelOptions:
    """What to learn, and how.

    Parameters
    ----------
    label
        The field to predict.
    features
        Fields to learn from, as a,b. The default is all other fields.
    ignore
        Fields to leave out, such as numeric ids.
    categorical
        Fields whose numbers are codes, not amounts.
    formula
        Derived features to add, such as "hr:workingday + log(area) + I(age**2)".
    weight
        The field with each row's weight. A weight of 2 equals the row twice.
    vector
        The field with a dense ("1 7 9") or sparse ("$3$0:1 2:9") vector string.
    intercept
        Fit an intercept.
    standardize
        Penalise coefficients of standardised features, not of raw ones.
    l1
        Lasso penalty.
    l2
        Ridge penalty.
    loss
        The loss to minimise.
    classes
        A classifier's labels, as no,yes: of two, the second is positive. `fit` finds them itself.
    svr_epsilon
        For svr: errors up to this size cost nothing.
    huber_delta
        For huber: errors past this size cost linearly.
    quantile
        For quantile: the share of labels to lie below the prediction.
    censor
        For aft: the field that is 1 where the event was seen, and 0 where the time is censored.
    optimizer
        How to minimise the loss.
    forget
        For streams: auto, never, or a half-life in rows (5000) or in time (2h).
    """

    label: str
    features: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    formula: str | None = None
    weight: str | None = None
    vector: str | None = None
    intercept: bool = True
    standardize: bool = True
    l1: float = 0.0
    l2: float = 0.0
    loss: LossName = "squared"
    classes: tuple[str, ...] = ()
    svr_epsilon: float = 0.1
    huber_delta: float = 1.35
    quantile: float = 0.5
    censor: str | None = None
    optimizer: OptimizerName = "auto"
    forget: str = "auto"

    def __post_init__(self) -> None:
        for name, size in (("l1", self.l1), ("l2", self.l2), ("svr-epsilon", self.svr_epsilon)):
            if not 0 <= size < math.inf:
                raise StreamLinregError(f"--{name} must be zero or more, not {size}")
        _require_positive("huber-delta", self.huber_delta)
        if not 0 < self.quantile < 1:
            raise StreamLinregError(f"--quantile is between 0 and 1, not {self.quantile}")
        if self.label in self.features:
            raise StreamLinregError(f"the label {self.label!r} cannot be one of --features")
        if self.label == self.vector:
            raise StreamLinregError(f"the label {self.label!r} cannot be the --vector too")
        _ = self.half_life
        self._check_loss_parameters()

    @property
    def link(self) -> Link:
        return _LINKS.get(self.loss, "identity")

    @property
    def classifies(self) -> bool:
        return self.link in ("logit", "softmax")

    @property
    def half_life(self) -> HalfLife | None:
        """The half-life that `forget` names, or None for `auto` and `never`."""
        if self.forget in ("auto", "never"):
            return None
        if re.fullmatch(r"[1-9]\d*", self.forget):
            return HalfLife(float(self.forget), "rows")
        try:
            return HalfLife(parse_duration(self.forget), "seconds")
        except StreamLinregError:
            raise StreamLinregError(
                "--forget takes auto, never, a number of rows or a duration such as 2h, "
                f"not {self.forget!r}"
            ) from None

    def state_defining(self) -> dict[str, Any]:
        """The options that learned state depends on. Changing one needs a rebuild."""
        return {name: value for name, value in asdict(self).items() if name not in _SOLVE_ONLY}

    def _check_loss_parameters(self) -> None:
        for name, loss in _PARAMETER_OWNERS.items():
            if self.loss != loss and getattr(self, name) != getattr(ModelOptions, name):
                raise StreamLinregError(f"--{name.replace('_', '-')} needs --loss {loss}")
        if self.classes and not self.classifies:
            raise StreamLinregError("--classes needs --loss logistic, svm, perceptron or softmax")
        if len(self.classes) == 1:
            raise StreamLinregError("--classes must name at least two, as in no,yes")
        if len(self.classes) > 2 and self.loss != "softmax":
            raise StreamLinregError(f"--loss {self.loss} takes two --classes: use --loss softmax")


@dataclass(frozen=True, kw_only=True)
class DescentOptions:
    """How a batch fit iterates.

    Parameters
    ----------
    learning_rate
        For gd and sgd: a fixed step size. By default the step is found from the data.
    batch_size
        For sgd: the rows in each update, from 1 to all of them. The default is 32.
    max_iterations
        Stop after this many iterations; for sgd, passes over the rows.
    """

    learning_rate: float | None = None
    batch_size: int | None = None
    max_iterations: int = 1000

    def __post_init__(self) -> None:
        for name, size in asdict(self).items():
            if size is not None:
                _require_positive(name.replace("_", "-"), size)


def _require_positive(flag: str, size: float) -> None:
    if not 0 < size < math.inf:
        raise StreamLinregError(f"--{flag} must be above zero, not {size}")
