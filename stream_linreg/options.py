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
    optimizer
        How to minimise it.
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
    optimizer: OptimizerName = "auto"
    forget: str = "auto"

    def __post_init__(self) -> None:
        for name, penalty in (("l1", self.l1), ("l2", self.l2)):
            if not 0 <= penalty < math.inf:
                raise StreamLinregError(f"--{name} must be zero or more, not {penalty}")
        if self.label in self.features:
            raise StreamLinregError(f"the label {self.label!r} cannot be one of --features")
        _ = self.half_life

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
