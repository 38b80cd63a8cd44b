"""Batch fits against Alink, NIST, scipy, scikit-learn and statsmodels."""

import json

import numpy as np
import pytest
import statsmodels.api as sm
from scipy import sparse
from scipy.optimize import linprog, minimize
from scipy.special import huber, log_softmax
from scipy.stats import weibull_min
from sklearn.linear_model import ElasticNet, LogisticRegression, Ridge
from sklearn.svm import SVR

from stream_linreg.model.model import Model
from stream_linreg.training.batch import survey
from tests.training.batches import (
    ALINK,
    ALINK_CASES,
    coefficients,
    features,
    fit_arrays,
    fit_file,
    fit_rows,
    score_file,
)

X, SIGNAL, RANDOM = features()
Z = np.column_stack((np.ones(len(X)), X))
WEIGHTS = RANDOM.uniform(0.5, 2, len(X))
SEEN = RANDOM.random(len(X)) < 0.7
AMOUNTS = 3 + SIGNAL + RANDOM.standard_t(3, len(X))
BITS = (SIGNAL + RANDOM.logistic(size=len(X)) > 0) * 1.0
LABELS = {
    "squared": AMOUNTS,
    "huber": AMOUNTS,
    "poisson": RANDOM.poisson(np.exp(SIGNAL / 2)) * 1.0,
    "logistic": BITS,
    "svm": BITS,
    "softmax": np.digitize(SIGNAL + RANDOM.logistic(size=len(X)), [-1, 1]),
    "aft": np.exp(SIGNAL) * RANDOM.weibull(2, len(X)),
}
MEANS = np.average(X, 0, WEIGHTS)
SDS = np.sqrt(WEIGHTS @ (X - MEANS) ** 2 / (WEIGHTS.sum() - 1))
STANDARD = (X - MEANS) / SDS


def row_losses(loss, eta, log_scale):
    y, first = LABELS[loss], eta[:, 0]
    margin = first * (2 * y - 1)
    match loss:
        case "squared":
            return (first - y) ** 2 / 2
        case "huber":
            return huber(1.35, first - y)
        case "poisson":
            return np.exp(first) - y * first
        case "logistic":
            return np.logaddexp(0, -margin)
        case "svm":
            return huber(1, np.maximum(1 - margin, 0))
        case "softmax":
            return -log_softmax(np.column_stack((eta, 0 * first)), axis=1)[np.arange(len(y)), y]
    law = {"c": np.exp(-log_scale), "scale": np.exp(first)}
    return -np.where(SEEN, weibull_min.logpdf(y, **law), weibull_min.logsf(y, **law))


_OPTIMA = {}


def scipy_optimum(loss, l1, l2):
    """η at the minimum, with each slope split in two positive parts so that l1 is smooth."""
    outputs = 2 if loss == "softmax" else 1
    size = 4 * outputs

    def linear(v):
        return STANDARD @ (v[:size] - v[size : 2 * size]).reshape(4, outputs) + v[2 * size : -1]

    def cost(v):
        penalty = l1 * v[: 2 * size].sum() + l2 * ((v[:size] - v[size : 2 * size]) ** 2).sum()
        return np.average(row_losses(loss, linear(v), v[-1]), weights=WEIGHTS) + penalty

    if (loss, l1, l2) not in _OPTIMA:
        bounds = [(0, 5)] * (2 * size) + [(-5, 5)] * outputs + [(-1, 1)]
        limits = {"ftol": 0, "gtol": 1e-10}
        found = minimize(cost, np.zeros(len(bounds)), jac="3-point", bounds=bounds, options=limits)
        _OPTIMA[loss, l1, l2] = linear(found.x)
    return _OPTIMA[loss, l1, l2]


@pytest.mark.parametrize("loss", LABELS)
@pytest.mark.parametrize(
    ("optimizer", "l1"),
    [(name, 0.0) for name in ("auto", "newton", "lbfgs", "owlqn", "gd", "sgd")]
    + [(name, 0.02) for name in ("auto", "newton", "owlqn", "gd", "sgd")],
)
def test_each_optimiser_reaches_the_optimum_that_scipy_finds(loss, optimizer, l1):
    extra, censor = ({"seen": SEEN}, "seen") if loss == "aft" else ({}, None)
    options = {"loss": loss, "optimizer": optimizer, "l1": l1, "l2": 0.01, "censor": censor}
    found = fit_arrays(X, LABELS[loss], extra={"w": WEIGHTS} | extra, weight="w", **options)
    outputs = found.snapshot.class_models[:-1] or [found.snapshot]
    eta = Z @ np.column_stack([coefficients(output, 4) for output in outputs])
    assert found.converged
    assert eta == pytest.approx(
        scipy_optimum(loss, l1, 0.01), abs=2e-4 if optimizer == "sgd" else 2e-5
    )


@pytest.mark.parametrize("batch_size", [1, 7, 200, 400, 10_000])
def test_sgd_converges_with_any_batch_size(batch_size):
    found = fit_arrays(X, AMOUNTS, optimizer="sgd", descent={"batch_size": batch_size})
    assert found.converged
    assert Z @ coefficients(found.snapshot, 4) == pytest.approx(
        Z @ np.linalg.lstsq(Z, AMOUNTS)[0], abs=1e-4
    )


@pytest.mark.parametrize("name", ALINK_CASES)
def test_unpenalised_fits_predict_what_alink_did(name):
    case = ALINK_CASES[name]
    given = case["params"]
    losses = {"LogisticRegression": "logistic", "LinearSvm": "svm", "Softmax": "softmax"}
    found = fit_file(
        ALINK / "synth.csv",
        label=given["labelCol"],
        features=tuple(given.get("featureCols", ())),
        vector=given.get("vectorCol"),
        weight=given.get("weightCol"),
        censor=given.get("censorCol"),
        intercept=given.get("withIntercept", True),
        loss=(losses | {"AftSurvivalReg": "aft"}).get(case["op"], "squared"),
    )
    model, linear = score_file(found.snapshot, ALINK / "synth.csv")
    if not found.snapshot.classes:
        assert model.predictions(linear) == pytest.approx(case["pred"], rel=1e-5)
        return
    assert model.predictions(linear) == case["pred"]
    for ours, detail in zip(model.probabilities(linear), case["detail_first5"], strict=False):
        assert ours == pytest.approx([float(p) for p in json.loads(detail).values()], rel=1e-5)


def test_elastic_net_equals_scikit_learn():
    found = fit_arrays(X, AMOUNTS, extra={"w": WEIGHTS}, weight="w", l1=0.1, l2=0.05).snapshot
    peer = ElasticNet(alpha=0.2, l1_ratio=0.5, tol=1e-14).fit(STANDARD, AMOUNTS, WEIGHTS)
    assert coefficients(found, 4)[1:] * SDS == pytest.approx(peer.coef_, abs=1e-9)


@pytest.mark.parametrize("optimizer", ["auto", "lbfgs"])
@pytest.mark.parametrize("intercept", [True, False])
def test_unstandardised_logistic_ridge_equals_scikit_learn(optimizer, intercept):
    options = {"l2": 0.01, "standardize": False, "intercept": intercept, "optimizer": optimizer}
    found = fit_arrays(X, BITS, loss="logistic", **options).snapshot
    peer = LogisticRegression(
        C=1 / (0.02 * len(X)), fit_intercept=intercept, solver="newton-cholesky", tol=1e-12
    ).fit(X, BITS)
    assert Z @ coefficients(found, 4) == pytest.approx(peer.decision_function(X), abs=1e-4)


@pytest.mark.parametrize(
    ("loss", "peer"), [("squared", sm.OLS), ("logistic", sm.Logit), ("poisson", sm.Poisson)]
)
@pytest.mark.parametrize("rehearsed", [False, True])
def test_standard_errors_equal_statsmodels(loss, peer, rehearsed, monkeypatch):
    if rehearsed:
        monkeypatch.setattr(survey, "_SAMPLE_ROWS", 60)
    found = fit_arrays(X, LABELS[loss], loss=loss)
    theirs = peer(LABELS[loss], Z).fit(**({} if loss == "squared" else {"disp": 0}))
    assert coefficients(found.snapshot, 4) == pytest.approx(theirs.params, rel=1e-7)
    assert coefficients(found.standard_errors[0], 4) == pytest.approx(theirs.bse, rel=1e-4)


def test_softmax_standard_errors_equal_statsmodels():
    found = fit_arrays(X, LABELS["softmax"], loss="softmax")
    # statsmodels compares with its first class, and we with our last.
    theirs = sm.MNLogit(2 - LABELS["softmax"], Z).fit(disp=0).bse[:, ::-1]
    ours = np.column_stack([coefficients(errors, 4) for errors in found.standard_errors])
    assert ours == pytest.approx(theirs, rel=1e-4)


def least_hinge_cost(design, y, over, under, epsilon, l1):
    """By linear programming. Slopes are split in two positive parts, and so are errors."""
    rows, width = design.shape
    fit, slack = np.hstack((design, -design)), sparse.eye(rows)
    limits = sparse.bmat([[fit, -slack, None], [-fit, None, -slack]])
    penalty = np.tile([0] + [l1] * (width - 1), 2)
    costs = np.concatenate((penalty, np.full(rows, over / rows), np.full(rows, under / rows)))
    return linprog(costs, A_ub=limits, b_ub=np.concatenate((y, -y)) + epsilon).fun


@pytest.mark.parametrize(
    ("options", "hinges"),
    [
        ({"loss": "quantile", "quantile": 0.9}, (0.1, 0.9, 0)),
        ({"loss": "quantile"}, (0.5, 0.5, 0)),
        ({"loss": "svr", "svr_epsilon": 0.4}, (1, 1, 0.4)),
    ],
)
@pytest.mark.parametrize("l1", [0, 0.03])
@pytest.mark.parametrize(("optimizer", "gap"), [("auto", 1e-8), ("owlqn", 1e-5)])
@pytest.mark.parametrize("unit", [1, 1e6])
def test_losses_with_corners_reach_the_linear_programs_optimum(
    options, hinges, l1, optimizer, gap, unit
):
    y, sds = AMOUNTS * unit, X.std(axis=0, ddof=1)
    found = fit_arrays(X, y, l1=l1, optimizer=optimizer, **options)
    cost = found.metrics["mean_loss"] + l1 * np.abs(coefficients(found.snapshot, 4)[1:]) @ sds
    assert found.converged
    assert cost == pytest.approx(least_hinge_cost(Z / [1, *sds], y, *hinges, l1), rel=gap)


def test_ridge_svr_equals_libsvm():
    found = fit_arrays(X, AMOUNTS, loss="svr", l2=0.05).snapshot
    standard = (X - X.mean(axis=0)) / X.std(axis=0, ddof=1)
    peer = SVR(kernel="linear", C=1 / (0.1 * len(X)), tol=1e-9).fit(standard, AMOUNTS)
    assert Z @ coefficients(found, 4) == pytest.approx(peer.predict(standard), abs=1e-4)


def test_huber_on_labels_far_larger_than_its_bend_has_no_gradient_left():
    y = 1e9 + 1e4 * AMOUNTS
    found = fit_arrays(X, y, loss="huber")
    slopes = np.clip(Z @ coefficients(found.snapshot, 4) - y, -1.35, 1.35)
    assert found.converged
    assert np.abs(slopes @ np.column_stack((Z[:, 0], STANDARD))).max() / len(y) < 1e-6


def messy_rows(labels):
    """With a category and missing numbers, and the design that they stand for."""
    random = np.random.default_rng(1)
    levels, gaps = random.integers(6, size=len(X)), random.random(len(X)) < 0.2
    rows = [
        {"a": None if gap else a, "b": b, "c": "uvwxyz"[level], "y": y}
        for a, b, level, gap, y in zip(X[:, 1], X[:, 0], levels, gaps, labels.tolist(), strict=True)
    ]
    filled = np.where(gaps, X[~gaps, 1].mean(), X[:, 1])
    design = np.column_stack((filled, X[:, 0], gaps, np.eye(6)[levels]))
    return rows, design / design.std(axis=0, ddof=1)


def test_logistic_ridge_with_categories_and_gaps_equals_scikit_learn():
    rows, design = messy_rows(BITS)
    model = Model(fit_rows(rows, loss="logistic", l2=0.01).snapshot)
    peer = LogisticRegression(C=1 / (0.02 * len(X)), solver="newton-cholesky", tol=1e-12)
    ours = model.probabilities(model.score(model.decoder().from_python(rows)).linear)
    assert ours == pytest.approx(peer.fit(design, BITS).predict_proba(design), abs=1e-8)


def test_lasso_with_categories_reaches_the_linear_programs_optimum():
    rows, design = messy_rows(AMOUNTS)
    found = fit_rows(rows, loss="quantile", l1=1e-4)
    cost = found.metrics["mean_loss"] + 1e-4 * np.abs(found.descent.theta[1:]).sum()
    least = least_hinge_cost(np.column_stack((Z[:, 0], design)), AMOUNTS, 0.5, 0.5, 0, 1e-4)
    assert found.converged
    assert cost == pytest.approx(least, rel=1e-8)


def wide_rows(labels):
    """Sparse vectors with no stated size. Only late rows show how long they are."""
    random = np.random.default_rng(2)
    indexes = np.append(np.arange(30), [5000, 70_000, 2**25])
    values = random.normal(size=(len(X), 33)) * (random.random((len(X), 33)) < 0.3)
    values[:, 0], values[:250, 30:] = SIGNAL, 0
    texts = [" ".join(f"{i}:{v}" for i, v in zip(indexes, row, strict=True) if v) for row in values]
    rows = [{"v": text, "y": y} for text, y in zip(texts, labels.tolist(), strict=True)]
    return rows, values / np.abs(values).max(axis=0)


@pytest.mark.parametrize(
    ("penalty", "peer"),
    [
        ({"l2": 0.001}, Ridge(alpha=0.002 * len(X))),
        ({"l1": 0.005}, ElasticNet(alpha=0.005, l1_ratio=1, tol=1e-14)),
    ],
)
def test_a_wide_vector_is_scaled_by_max_abs_and_equals_scikit_learn(penalty, peer):
    rows, scaled = wide_rows(AMOUNTS)
    found = fit_rows(rows, vector="v", **penalty)
    expected = peer.fit(scaled, AMOUNTS).predict(scaled)
    assert found.converged
    assert Model(found.snapshot).predict(rows) == pytest.approx(expected, abs=1e-5)
    assert len(found.snapshot.coefficients) == np.count_nonzero(peer.coef_)


NIST = "Norris Pontius NoInt1 NoInt2 Filip Longley Wampler1 Wampler2 Wampler3 Wampler4 Wampler5"


@pytest.mark.parametrize("name", NIST.split())
@pytest.mark.parametrize(("chunks", "sample"), [(1, 1000), (2, 2)])
def test_nist_coefficients_have_seven_digits(name, chunks, sample, shared_data, monkeypatch):
    # With a small sample, refinement has to read the rows again.
    monkeypatch.setattr(survey, "_SAMPLE_ROWS", sample)
    case = json.loads((shared_data / "nist/certified.json").read_text())["regression"][name]
    table = np.genfromtxt(shared_data / "nist" / case["file"], delimiter=",", names=True)
    terms = [f"{term}^1".split("^") for term in case["terms"] if term != "1"]
    x = np.column_stack([table[term[0]] ** int(term[1]) for term in terms])
    found = fit_arrays(x, table["y"], intercept=case["intercept"], chunks=chunks)
    fitted = slice(not case["intercept"], None)
    assert coefficients(found.snapshot, len(terms))[fitted] == pytest.approx(
        case["coefficients"], rel=10 ** (-5.5 if name == "Wampler5" else -7), abs=0
    )
    if case["residual_sd"]:
        errors = coefficients(found.standard_errors[0], len(terms))[fitted]
        assert errors == pytest.approx(case["standard_errors"], rel=1e-5, abs=0)
    assert not any("ill-conditioned" in note for note in found.notes())


def test_truly_collinear_columns_share_their_effect_after_refinement():
    x = np.column_stack((X, X[:, 0], X[:, 1] + X[:, 3]))
    ours = coefficients(fit_arrays(x, AMOUNTS).snapshot, 6)
    assert ours[0] + x @ ours[1:] == pytest.approx(Z @ np.linalg.lstsq(Z, AMOUNTS)[0], abs=1e-9)
    assert ours[1] == pytest.approx(ours[5])
