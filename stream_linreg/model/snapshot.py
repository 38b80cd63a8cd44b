"""The snapshot: a model and what is known about it, as plain JSON."""

from typing import Any, Literal

import msgspec
from msgspec import Struct

from stream_linreg.errors import StreamLinregError

FORMAT = 1

Task = Literal["regression", "classification"]
Link = Literal["identity", "log", "logit", "softmax"]
Class = bool | int | float | str


class Field(Struct, frozen=True, omit_defaults=True):
    """One input of the linear model, after derived features are computed.

    With `c = coefficients` (an absent name counts as 0), a field adds to the prediction:

    | Value         | Adds                                                   |
    |---------------|--------------------------------------------------------|
    | a number x    | `c[name] * clip(x, low, high)`                         |
    | text          | `c[name] * fill + c["name=text"]`, else `c["name is other"]` |
    | entries       | the sum of `c["name[key]"] * value`                    |
    | none          | `c[name] * fill + c["name is missing"]`                |

    `rows.terms.Term.name` spells these names.
    """

    name: str
    kind: Literal["number", "category", "mixed", "entries"]
    fill: float = 0.0
    low: float | None = None
    high: float | None = None
    importance: float = 0.0
    """Standard deviation of the field's contribution, over that of the label."""


class Inputs(Struct, frozen=True):
    """How a raw row becomes fields."""

    categorical: tuple[str, ...] = ()
    formula: str | None = None
    vector: str | None = None
    unused: tuple[str, ...] = ()
    """Fields that training saw or was told of but does not use. They are not misspellings."""


class Linear(Struct, frozen=True):
    intercept: float
    coefficients: dict[str, float]


class ExactFit(Struct, frozen=True):
    """The least-squares fit on all rows, whatever the served model forgets."""

    intercept: float
    coefficients: dict[str, float]
    intercept_standard_error: float | None
    standard_errors: dict[str, float | None]
    residual_sd: float | None
    r2: float | None
    condition_number: float | None


class ErrorQuantiles(Struct, frozen=True):
    """`errors[i]` is the absolute error that a share `levels[i]` of recent rows stayed within."""

    levels: list[float]
    errors: list[float]


class ColumnSummary(Struct, frozen=True):
    count: int
    missing: int
    mean: float | None = None
    variance: float | None = None
    min: float | None = None
    max: float | None = None
    sum: float | None = None
    l1_norm: float | None = None
    non_zeros: int | None = None
    levels: dict[str, float] | None = None
    """For text: the weight of rows at each level."""


class Errors(Struct, frozen=True):
    """Errors of predictions made before their rows were learned. None where undefined."""

    rows: int = 0
    rmse: float | None = None
    mae: float | None = None
    r2: float | None = None
    mean_baseline_rmse: float | None = None
    previous_label_baseline_rmse: float | None = None
    log_loss: float | None = None
    accuracy: float | None = None


class Drift(Struct, frozen=True):
    row: int
    rmse_before: float
    rmse_after: float


class Report(Struct, frozen=True):
    """How learning is going."""

    recent: Errors = Errors()
    overall: Errors = Errors()
    coverage: dict[str, float | None] = {}
    """For interval levels such as "0.9": the share of recent labels that fell inside."""
    recent_pairs: list[tuple[float, float]] = []
    """The latest (label, prediction) pairs."""
    drifts: list[Drift] = []
    blend: dict[str, float] = {}
    rows_set_aside: int = 0
    rows_retracted: int = 0
    left_out: dict[str, str] = {}
    """Field name to reason."""
    warnings: list[str] = []
    exact: bool = True


class Snapshot(Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    version: int = 0
    created: str | None = None
    rows: int
    label: str
    loss: str = "squared"
    task: Task = "regression"
    link: Link = "identity"
    classes: list[Class] = []
    """With the logit link: the negative class, then the positive one."""
    intercept: float
    coefficients: dict[str, float]
    class_models: list[Linear] = []
    """With the softmax link: one per class. `intercept` and `coefficients` repeat the first."""
    scale: float | None = None
    """The Weibull scale of a survival model."""
    fields: list[Field]
    inputs: Inputs = Inputs()
    error_quantiles: ErrorQuantiles | None = None
    all_history: ExactFit | None = None
    summary: dict[str, ColumnSummary] = {}
    report: Report = Report()
    options: dict[str, Any] = {}
    manifest: dict[str, Any] | None = None
    """For a published version: the checkpoints that it was made from."""
    state: bytes | None = None
    """From a batch fit: what a stream needs to carry on from it. Base64 in JSON."""

    def to_json(self) -> bytes:
        return msgspec.json.encode(self)

    @staticmethod
    def from_json(data: bytes) -> "Snapshot":
        try:
            found = msgspec.json.decode(data, type=_Header).format
            if found > FORMAT:
                raise StreamLinregError(
                    f"the snapshot has format {found}, and this release reads up to {FORMAT}: "
                    "upgrade stream-linreg"
                )
            return msgspec.json.decode(data, type=Snapshot)
        except msgspec.DecodeError as error:
            raise StreamLinregError(f"not a stream-linreg snapshot: {error}") from None


class _Header(Struct):
    format: int
