import pickle

import numpy as np
import pandas
import pytest
from scipy import sparse
from sklearn.linear_model import LinearRegression, LogisticRegression, PoissonRegressor
from sklearn.metrics import log_loss
from sklearn.utils.estimator_checks import check_estimator

from stream_linreg.sklearn import StreamClassifier, StreamRegressor
from tests.training.streams import least_squares, noisy_plane


def in_batches(model, x, y, size, weights=None, **more):
    for start in range(0, len(y), size):
        rows = slice(start, start + size)
        own = None if weights is None else weights[rows]
        model.partial_fit(x[rows], y[rows], sample_weight=own, **more)
    return model


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "estimator",
    [
        StreamRegressor(),
        StreamRegressor(forget="auto"),
        StreamRegressor("poisson", l2=1e-3),
        StreamClassifier(),
        StreamClassifier("svm", l2=1e-3),
    ],
    ids=repr,
)
def test_passes_the_checks_of_scikit_learn(estimator):
    results = check_estimator(estimator, on_fail=None)
    assert len(results) > 50
    assert [(r["check_name"], r["exception"]) for r in results if r["status"] == "failed"] == []


@pytest.mark.parametrize("size", [1, 37, 50_000])
@pytest.mark.parametrize("intercept", [True, False])
def test_partial_fit_equals_least_squares_on_all_rows(size, intercept):
    x, y = noisy_plane(1000 if size == 1 else 40_000)
    weights = np.random.default_rng(1).integers(0, 4, len(y))
    model = in_batches(StreamRegressor(fit_intercept=intercept), x, y, size, weights)
    oracle = LinearRegression(fit_intercept=intercept).fit(x, y, weights)
    np.testing.assert_allclose(model.coef_, oracle.coef_, rtol=1e-9)
    assert model.intercept_ == pytest.approx(oracle.intercept_, rel=1e-9)


@pytest.mark.parametrize("level", [0, 5, 1e9])
def test_a_large_batch_keeps_its_digits_wherever_it_lies(level):
    x, y = noisy_plane(90_000)
    x += level
    oracle = LinearRegression().fit(x - level, y)
    np.testing.assert_allclose(StreamRegressor().partial_fit(x, y).coef_, oracle.coef_, rtol=1e-10)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_partial_fit_carries_on_from_fit_and_from_a_pickle(form):
    x, y = noisy_plane(900)
    model = StreamRegressor(l1=0.1).fit(form(x[:300]), y[:300]).partial_fit(x[300:600], y[300:600])
    model = pickle.loads(pickle.dumps(model)).partial_fit(sparse.coo_array(x[600:]), y[600:])
    np.testing.assert_allclose(model.coef_, StreamRegressor(l1=0.1).fit(form(x), y).coef_, 1e-8)


@pytest.mark.parametrize("forget", ["never", "auto", 500])
def test_far_values_are_not_clipped(forget):
    x = np.linspace(0, 1, 200)[:, None]
    model = StreamRegressor(forget=forget).partial_fit(x, 3 * x[:, 0] + 1)
    assert model.predict([[1e6]])[0] == pytest.approx(3e6 + 1)


def test_a_stream_learner_survives_a_pickle():
    x, y = noisy_plane(20_000)
    model = StreamRegressor(forget="auto").partial_fit(x, y)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).coef_, model.coef_)


def test_large_batches_that_move_far_from_zero_keep_their_digits():
    x, y = noisy_plane(20_000)
    x[10_000:, 0] += 1e7
    model = in_batches(StreamRegressor(), x, y, 5000)
    np.testing.assert_allclose(model.predict(x), least_squares(x, y), atol=1e-6)


def test_a_bad_value_is_refused_in_a_row_of_no_weight_too():
    x, y = noisy_plane(100)
    model = StreamRegressor().partial_fit(x, y)
    x[0, 1] = np.nan
    with pytest.raises(ValueError, match="NaN"):
        model.partial_fit(x, y, sample_weight=np.arange(100))


def test_frames_are_matched_by_their_column_names():
    x, y = noisy_plane(100)
    frame = pandas.DataFrame(x, columns=["a", "b", "c"])
    model = StreamRegressor().partial_fit(frame, pandas.Series(y))
    np.testing.assert_allclose(model.predict(frame), LinearRegression().fit(x, y).predict(x))
    with pytest.raises(ValueError, match="same order"):
        model.partial_fit(frame[["b", "a", "c"]], y)


@pytest.mark.parametrize("forget", ["never", 1000])
@pytest.mark.parametrize("size", [1, 9000])
def test_a_bad_batch_or_a_reused_array_leaves_the_model_alone(forget, size):
    x, y = noisy_plane(100)
    expected = StreamRegressor(forget=forget).partial_fit(x, y).coef_
    model = StreamRegressor(forget=forget).partial_fit(x, y)
    for bad in (np.nan, np.inf, 1e200):
        features, labels = noisy_plane(size)
        features[-1, 1] = bad
        with pytest.raises(ValueError, match=r"NaN|infinity"):
            model.partial_fit(features, labels)
        with pytest.raises(ValueError, match=r"NaN|infinity"):
            model.partial_fit(np.ones((1, 3)), np.full(1, bad))
    x[:], y[:] = 0, 0
    np.testing.assert_array_equal(model.coef_, expected)


@pytest.mark.parametrize("names", [["no", "yes"], ["cat", "dog", "eel"]])
def test_the_classifier_matches_scikit_learn_by_fit_and_by_partial_fit(names):
    random = np.random.default_rng(0)
    x = random.normal(size=(20_000, 3))
    y = np.array(names)[(x + random.gumbel(size=x.shape))[:, : len(names)].argmax(axis=1)]
    oracle = LogisticRegression(C=np.inf, tol=1e-10).fit(x, y).predict_proba(x)
    streamed = in_batches(StreamClassifier(l2=0), x, y, 100, classes=names)
    np.testing.assert_allclose(StreamClassifier(l2=0).fit(x, y).predict_proba(x), oracle, atol=1e-5)
    np.testing.assert_allclose(streamed.predict_proba(x), oracle, atol=2e-3)
    with pytest.raises(ValueError, match="'fox'"):
        streamed.partial_fit(x[:1], ["fox"])


def test_poisson_predicts_counts():
    random = np.random.default_rng(0)
    x = random.normal(size=(5000, 2))
    y = random.poisson(np.exp(1 + x @ [0.5, -0.2]))
    oracle = PoissonRegressor(alpha=0, tol=1e-10).fit(x, y).predict(x)
    np.testing.assert_allclose(
        in_batches(StreamRegressor("poisson"), x, y, 64).predict(x), oracle, 1e-3
    )


def test_a_wide_sparse_matrix_is_learned():
    random = np.random.default_rng(0)
    keys = random.integers(0, 200, (8000, 5)) * 5000
    x = sparse.csr_array(
        (np.ones(keys.size), keys.ravel(), np.arange(0, keys.size + 1, 5)), (8000, 2**20)
    )
    eta = x @ random.normal(size=2**20)
    y = eta + random.logistic(size=8000) > 0
    model = in_batches(StreamClassifier(), x, y, 1000, classes=[False, True])
    assert np.count_nonzero(model.coef_) == 200
    assert log_loss(y, model.predict_proba(x)) < 1.06 * log_loss(y, 1 / (1 + np.exp(-eta)))
