"""The regressor and the classifier. Unlike a served model, they never clip a far value."""

import warnings
from typing import Any, Self

import numpy as np
from scipy.sparse import issparse
from scipy.special import log_softmax
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.multiclass import check_classification_targets, unique_labels
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from stream_linreg.errors import StreamLinregError
from stream_linreg.maths.arrays import Floats
from stream_linreg.options import LossName, ModelOptions
from stream_linreg.sklearn.learning import LABEL, VECTOR, WEIGHT, Learning, Rows, check_size
from stream_linreg.training.batch.fitting import fit
from stream_linreg.training.stream.marking import predictions_of

_LOSS_PARAMETERS = {"quantile": "quantile", "huber": "huber_delta", "svr": "svr_epsilon"}


class _Linear(BaseEstimator):  # type: ignore[misc]
    _losses: tuple[LossName, ...]
    loss: LossName
    l1: float
    l2: float
    fit_intercept: bool
    standardize: bool
    forget: str | int

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return "_learning" in vars(self)

    def _fit(self, rows: Rows, **particular: Any) -> Self:
        options = self._options(rows, particular)
        if not len(rows.labels):
            raise ValueError("every sample weight is zero")
        try:
            found = fit([rows.columns()], options)
        except StreamLinregError as error:
            raise ValueError(str(error)) from None
        if not found.converged:
            warnings.warn("; ".join(found.snapshot.report.warnings), ConvergenceWarning, 3)
        self._learning = Learning(options, self.n_features_in_, found.snapshot)
        return self

    def _add(self, rows: Rows, **particular: Any) -> Self:
        if not self.__sklearn_is_fitted__():
            self._learning = Learning(self._options(rows, particular), self.n_features_in_)
        if len(rows.labels):
            self._learning.add(rows)
        return self

    def _options(self, rows: Rows, particular: dict[str, Any]) -> ModelOptions:
        if self.loss not in self._losses:
            raise ValueError(f"loss is one of {', '.join(self._losses)}, not {self.loss!r}")
        particular.setdefault("loss", self.loss)
        if name := _LOSS_PARAMETERS.get(self.loss):
            particular[name] = float(getattr(self, name))
        try:
            return ModelOptions(
                label=LABEL,
                weight=WEIGHT,
                vector=VECTOR if issparse(rows.features) else None,
                intercept=bool(self.fit_intercept),
                standardize=bool(self.standardize),
                l1=float(self.l1),
                l2=float(self.l2),
                forget=str(self.forget),
                **particular,
            )
        except StreamLinregError as error:
            raise ValueError(str(error).replace("--", "")) from None

    def _checked(self, X: Any, y: Any, sample_weight: Any, *, reset: bool) -> Rows:
        """Less the rows of no weight. scikit-learn's checks cost more than a small batch does.

        The values of a plain `X` are left for `Learning` to check as it reads them.
        """
        if reset or not self._is_plain(X, y):
            X, y = validate_data(self, X, y, reset=reset, accept_sparse="csr", dtype=np.float64)
            check_size(X.data if issparse(X) else X, "X")
        if sample_weight is None:
            return Rows(X, y, None)
        weights = np.full(len(y), sample_weight) if np.isscalar(sample_weight) else sample_weight
        weights = check_array(
            weights, ensure_2d=False, dtype=np.float64, input_name="sample_weight"
        )
        if weights.shape != y.shape or weights.min() < 0:
            raise ValueError("sample_weight must hold a weight of zero or more for each row")
        check_size(weights, "sample_weight")
        kept = np.flatnonzero(weights)
        if len(kept) == len(y):
            return Rows(X, y, weights)
        if not issparse(X):
            check_size(X[weights == 0], "X")  # `Learning` never reads these.
        return Rows(X[kept], y[kept], weights[kept])

    def _is_plain(self, X: Any, y: Any) -> bool:
        return (
            type(X) is type(y) is np.ndarray
            and X.dtype == np.float64
            and y.dtype.kind in "bif"
            and X.shape == (*y.shape, self.n_features_in_)
            and y.ndim == 1 <= len(y)
            and "feature_names_in_" not in vars(self)
        )

    def _table(self) -> Floats:
        # Raising `NotFittedError`, an `AttributeError`, also hides `coef_` until there is one.
        check_is_fitted(self)
        return self._learning.table()

    def _linear(self, X: Any) -> Floats:
        table = self._table()
        X = validate_data(self, X, reset=False, accept_sparse="csr", dtype=np.float64)
        return np.asarray(X @ table[:, 1:].T + table[:, 0])


class StreamRegressor(RegressorMixin, _Linear):  # type: ignore[misc]
    """Linear regression with any of the losses for amounts.

    Parameters are the command's model options. With the squared loss and `forget="never"`, any
    sequence of `partial_fit` calls gives what `fit` does on all their rows.
    """

    _losses = ("squared", "huber", "quantile", "svr", "poisson")

    def __init__(
        self,
        loss: LossName = "squared",
        *,
        l1: float = 0.0,
        l2: float = 0.0,
        fit_intercept: bool = True,
        standardize: bool = True,
        forget: str | int = "never",
        quantile: float = ModelOptions.quantile,
        huber_delta: float = ModelOptions.huber_delta,
        svr_epsilon: float = ModelOptions.svr_epsilon,
    ) -> None:
        self.loss, self.l1, self.l2 = loss, l1, l2
        self.fit_intercept, self.standardize, self.forget = fit_intercept, standardize, forget
        self.quantile, self.huber_delta, self.svr_epsilon = quantile, huber_delta, svr_epsilon

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = self.loss == "poisson"
        return tags

    @property
    def coef_(self) -> Floats:
        return self._table()[0, 1:]

    @property
    def intercept_(self) -> float:
        return float(self._table()[0, 0])

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Start afresh, and find the best model for these rows."""
        return self._fit(self._amounts(self._checked(X, y, sample_weight, reset=True)))

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn these rows on top of all earlier ones, those of a `fit` included."""
        rows = self._checked(X, y, sample_weight, reset=not self.__sklearn_is_fitted__())
        return self._add(self._amounts(rows))

    def predict(self, X: Any) -> Floats:
        return predictions_of(self._linear(X)[:, 0], self._learning.options)

    def _amounts(self, rows: Rows) -> Rows:
        labels = np.asarray(rows.labels, np.float64)
        check_size(labels, "y")
        if self.loss == "poisson" and (labels < 0).any():
            raise ValueError("the poisson loss takes counts, and y has a negative value")
        return Rows(rows.features, labels, rows.weights)


class StreamClassifier(ClassifierMixin, _Linear):  # type: ignore[misc]
    """Linear classification. With more than two classes, the logistic loss becomes softmax.

    Parameters are the command's model options, but `l2` is not 0: separable rows need it.
    """

    _losses = ("logistic", "svm", "perceptron")

    def __init__(
        self,
        loss: LossName = "logistic",
        *,
        l1: float = 0.0,
        l2: float = 1e-5,
        fit_intercept: bool = True,
        standardize: bool = True,
        forget: str | int = "never",
    ) -> None:
        self.loss, self.l1, self.l2 = loss, l1, l2
        self.fit_intercept, self.standardize, self.forget = fit_intercept, standardize, forget

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = self.loss == "logistic"
        return tags

    @property
    def coef_(self) -> Floats:
        return self._table()[:, 1:]

    @property
    def intercept_(self) -> Floats:
        return self._table()[:, 0]

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Start afresh, and find the best model for these rows."""
        rows = self._checked(X, y, sample_weight, reset=True)
        if not len(rows.labels):
            raise ValueError("every sample weight is zero")
        check_classification_targets(rows.labels)
        particular = self._set_classes(rows.labels)
        return self._fit(self._indexed(rows), **particular)

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Learn these rows on top of all earlier ones. The first call must name all `classes`."""
        is_first, particular = not self.__sklearn_is_fitted__(), {}
        rows = self._checked(X, y, sample_weight, reset=is_first)
        if is_first and classes is None:
            raise ValueError("classes must be passed on the first call to partial_fit")
        if is_first:
            particular = self._set_classes(classes)
        elif classes is not None and not np.array_equal(np.unique(classes), self.classes_):
            raise ValueError(f"classes={classes!r} is not the same as before: {self.classes_!r}")
        return self._add(self._indexed(rows), **particular)

    def decision_function(self, X: Any) -> Floats:
        linear = self._linear(X)
        return linear[:, 0] if len(self.classes_) == 2 else linear

    def predict(self, X: Any) -> Any:
        scores = self.decision_function(X)
        return self.classes_[scores.argmax(axis=1) if scores.ndim == 2 else (scores > 0) * 1]

    def predict_log_proba(self, X: Any) -> Floats:
        scores = self.decision_function(X)
        logits = scores if scores.ndim == 2 else np.column_stack((np.zeros(len(scores)), scores))
        return np.asarray(log_softmax(logits, axis=1))

    def predict_proba(self, X: Any) -> Floats:
        return np.exp(self.predict_log_proba(X))

    def _table(self) -> Floats:
        """With more than two classes, the last has a row of zeros."""
        table = super()._table()
        return table if len(table) == 1 else np.vstack((table, np.zeros(table.shape[1])))

    def _set_classes(self, labels: Any) -> dict[str, Any]:
        """Returns the options that follow from them."""
        classes = unique_labels(labels)
        if len(classes) < 2:
            raise ValueError("a classifier needs two or more classes, and there is only one class")
        if len(classes) > 2 and self.loss != "logistic":
            raise ValueError("Only binary classification is supported. Try loss='logistic'.")
        self.classes_ = classes
        names = tuple(map(str, range(len(classes))))
        return {"classes": names, "loss": "softmax" if len(classes) > 2 else self.loss}

    def _indexed(self, rows: Rows) -> Rows:
        indexes = np.searchsorted(self.classes_, rows.labels).clip(max=len(self.classes_) - 1)
        if (strangers := self.classes_[indexes] != rows.labels).any():
            raise ValueError(
                f"y has {rows.labels[strangers][0]!r}, which is not one of the classes"
            )
        return Rows(rows.features, indexes.astype(np.float64), rows.weights)
