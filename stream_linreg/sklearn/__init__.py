"""scikit-learn estimators: `fit` is the batch fit, and `partial_fit` the stream learner."""

from importlib.util import find_spec

if find_spec("sklearn") is None:
    raise ImportError("the estimators need scikit-learn: pip install 'stream-linreg[sklearn]'")

from stream_linreg.sklearn.estimators import StreamClassifier, StreamRegressor

__all__ = ["StreamClassifier", "StreamRegressor"]
