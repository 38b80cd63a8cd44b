"""The all-history fit equals the batch fit, however the rows arrive."""

import csv
import json
from dataclasses import replace

import numpy as np
import pytest
import statsmodels.api as sm
from sklearn.linear_model import ElasticNet, Ridge

from stream_linreg.options import ModelOptions
from stream_linreg.rows.columns import Columns, Text
from stream_linreg.training.learner import Learner
from tests.training.streams import (
    columns_of,
    feed,
    learner_for,
    least_squares,
    noisy_plane,
    predicted,
    served,
    stored,
    table,
)


def exact_model(columns, size=None, **options):
    learner = learner_for(forget="never", **options)
    feed(learner, columns, size)
    return served(learner)


@pytest.mark.parametrize("size", [1, 7, 1000])
@pytest.mark.parametrize("forget", ["never", "auto", "100"])
def test_batch_sizes_and_forgetting_leave_one_all_history_fit(size, forget):
    x, y = noisy_plane(1000)
    learner = learner_for(forget=forget)
    feed(learner, table(x, y), size)
    fit = learner.snapshot().all_history
    found = fit.intercept + x @ list(fit.coefficients.values())
    np.testing.assert_allclose(found, least_squares(x, y), rtol=1e-11)


@pytest.mark.parametrize("seed", range(4))
def test_partitions_workers_and_restarts_give_the_batch_fit(seed):
    """Workers meet columns and levels in different orders, and some never meet them."""
    random = np.random.default_rng(seed)
    rows, design = [], []
    for i in range(900):
        row = {
            "big": 1e6 + random.normal(),
            "zone": str(random.choice(list("ABC" if i % 3 else "CD"))),
        }
        if i % 3 == 1 and i > 300 and random.random() < 0.8:
            row["late"] = 50 + random.normal()
        if random.random() < 0.1:
            del row["zone"]
        row["w"] = int(random.integers(1, 4))
        row["y"] = (
            20 + row["big"] - 1e6 + row.get("late", 40) + (row.get("zone") == "D") + random.normal()
        )
        rows.append(row)
        zones = [row.get("zone") == zone for zone in "ABCD"]
        design.append([row["big"], row.get("late", 0), "late" in row, *zones])
    options, states = ModelOptions(label="y", weight="w", forget="never"), {}
    queues = {name: rows[i::3] for i, name in enumerate("abc")}
    while waiting := [name for name, queue in queues.items() if queue]:
        name, size = random.choice(waiting), random.integers(1, 80)
        known = states if random.random() < 0.5 else {name: states[name]} if name in states else {}
        learner = Learner(options, known, [name])
        learner.learn(columns_of(queues[name][:size]))
        states, queues[name] = states | stored(learner, [name]), queues[name][size:]

    model = served(Learner(options, states, ["a"]))
    labels, weights = (np.array([row[name] for row in rows]) for name in "yw")
    expected = least_squares(np.array(design, float), labels, weights)
    np.testing.assert_allclose(model.predict(rows), expected, rtol=1e-9)
    assert model.snapshot.rows == 900


def test_wide_weighted_rows_in_small_batches_give_the_batch_fit_as_levels_appear():
    x, y = noisy_plane(3000, width=80)
    random = np.random.default_rng(1)
    weights, codes = random.uniform(1, 3, 3000), random.integers(1 + np.arange(3000) // 700)
    names = (*(f"x{i}" for i in range(80)), "w", "y")
    texts = {"c": Text(codes, list("abcde"))}
    columns = Columns(names, np.column_stack((x, weights, y + codes)), texts)
    options = ModelOptions(label="y", weight="w", forget="never")
    learner = Learner(options, owned=["a", "b", "c"])
    for start in range(0, 3000, 30):
        part = columns.take(slice(start, start + 30))
        learner.learn(part, partitions=random.integers(3, size=30), backlog=10**6)
    restarted = Learner(options, stored(learner, "abc"), ["a", "b", "c"])
    expected = least_squares(np.column_stack((x, np.eye(5)[codes])), y + codes, weights)
    np.testing.assert_allclose(predicted(served(restarted), columns), expected, atol=1e-7)


def test_a_timestamp_beside_a_flag_keeps_its_digits():
    random = np.random.default_rng(1)
    x = np.column_stack((1.7e9 + np.arange(3000), random.integers(0, 2, 3000)))
    y = 500 + 0.01 * (x[:, 0] - 1.7e9) + 4 * x[:, 1] + random.normal(size=3000)
    model = exact_model(table(x, y), 50)
    np.testing.assert_allclose(predicted(model, table(x, y)), least_squares(x, y), rtol=1e-9)


def test_constant_tiny_and_twin_columns():
    random = np.random.default_rng(2)
    tiny, twin = random.normal(size=(2, 500))
    x = np.column_stack((np.full(500, 0.1), tiny * 1e-12, twin, twin))
    coefficients = exact_model(table(x, 2 * tiny + 6 * twin), 7).snapshot.coefficients
    assert coefficients["x0"] == 0
    assert list(coefficients.values())[1:] == pytest.approx([2e12, 3, 3])


def test_without_an_intercept_the_line_goes_through_the_origin():
    x, y = noisy_plane(300)
    snapshot = exact_model(table(x + 5, y), 30, intercept=False).snapshot
    assert snapshot.intercept == 0
    assert list(snapshot.coefficients.values()) == pytest.approx(np.linalg.lstsq(x + 5, y)[0])


def test_standard_errors_match_statsmodels():
    x, y = noisy_plane(200)
    fit, oracle = (
        exact_model(table(x + 30, y), 16).snapshot.all_history,
        sm.OLS(y, sm.add_constant(x + 30)).fit(),
    )
    assert [fit.intercept_standard_error, *fit.standard_errors.values()] == pytest.approx(
        oracle.bse
    )
    assert fit.r2 == pytest.approx(oracle.rsquared)


@pytest.mark.parametrize(("l1", "l2"), [(0, 0.3), (1.5, 0), (0.5, 0.2)])
@pytest.mark.parametrize("standardize", [True, False])
def test_penalised_fits_match_scikit_learn(l1, l2, standardize):
    x, y = noisy_plane(400, width=6)
    x = np.column_stack((x * [1, 10, 0.1, 1, 1, 3], np.random.default_rng(5).normal(size=400)))
    scale = x.std(axis=0, ddof=1) if standardize else 1
    oracle = ElasticNet(l1 + 2 * l2, l1_ratio=l1 / (l1 + 2 * l2), tol=1e-14, max_iter=10**5)
    oracle = oracle if l1 else Ridge(2 * l2 * len(y))
    oracle.fit(x / scale, y)
    snapshot = exact_model(table(x, y), 64, l1=l1, l2=l2, standardize=standardize).snapshot
    assert list(snapshot.coefficients.values()) == pytest.approx(oracle.coef_ / scale, abs=1e-7)
    assert snapshot.intercept == pytest.approx(oracle.intercept_)


@pytest.mark.parametrize("size", [13, 2000])
def test_a_half_life_in_rows_gives_the_exponentially_weighted_fit(size):
    x, y = noisy_plane(2000)
    y += np.arange(2000) / 100 * x[:, 0]
    learner = learner_for(forget="150")
    feed(learner, table(x, y), size)
    expected = least_squares(x, y, 0.5 ** (np.arange(2000)[::-1] / 150))
    np.testing.assert_allclose(predicted(served(learner), table(x, y)), expected, rtol=1e-9)


def test_a_half_life_in_time_is_exact_across_workers_and_an_idle_partition():
    x, y = noisy_plane(1200)
    y += np.arange(1200) / 100 * x[:, 0]
    times = 1_700_000_000_000 + np.sort(np.random.default_rng(3).integers(0, 3_600_000, 1200))
    goes_idle = (np.arange(1200) % 2 == 0) & (np.arange(1200) < 600)
    options, states = ModelOptions(label="y", forget="10m"), {}
    for name, rows in (("busy", np.flatnonzero(~goes_idle)), ("idle", np.flatnonzero(goes_idle))):
        learner = Learner(options, {}, [name])
        learner.learn(table(x[rows], y[rows]), timestamps=times[rows])
        states |= stored(learner, [name])
    expected = least_squares(x, y, 0.5 ** ((times[-1] - times) / 600_000))
    model = served(Learner(options, states, ["idle"]))
    np.testing.assert_allclose(predicted(model, table(x, y)), expected, rtol=1e-9)


def retract(learner, columns):
    learner.learn(replace(columns, retracted=np.ones(len(columns), bool)))


@pytest.mark.parametrize("forget", ["never", "auto"])
def test_retracted_rows_leave_the_fit_of_the_others(forget):
    x, y = noisy_plane(500)
    learner = learner_for(forget=forget)
    feed(learner, table(x, y), 100)
    retract(learner, table(x[:120], y[:120]))
    snapshot = learner.snapshot()
    found = snapshot.all_history.intercept + x[120:] @ list(
        snapshot.all_history.coefficients.values()
    )
    np.testing.assert_allclose(found, least_squares(x[120:], y[120:]), rtol=1e-10)
    assert (snapshot.rows, snapshot.report.rows_retracted, snapshot.report.exact) == (
        380,
        120,
        True,
    )
    assert snapshot.summary["y"].variance == pytest.approx(y[120:].var(ddof=1))


@pytest.mark.parametrize("intercept", [False, True])
def test_a_level_whose_rows_are_all_retracted_leaves_the_fit_of_the_others(intercept):
    for seed in range(20):
        random = np.random.default_rng(seed)
        x, codes = random.normal(size=200), random.integers(3, size=200)
        y, kept = x + codes + random.normal(size=200), codes < 2
        rows = Columns(("x", "y"), np.column_stack((x, y)), {"c": Text(codes, ["a", "b", "c"])})
        learner = learner_for(forget="never", intercept=intercept)
        learner.learn(rows)
        retract(learner, rows.take(np.flatnonzero(~kept)))
        design = np.column_stack((x, codes == 0, codes == 1))[kept]
        found = predicted(served(learner), rows.take(np.flatnonzero(kept)))
        np.testing.assert_allclose(found, sm.OLS(y[kept], design).fit().fittedvalues, atol=1e-9)


@pytest.mark.parametrize(("forget", "recovers"), [("never", False), ("auto", True)])
def test_retracting_a_huge_row_is_exact_or_asks_for_a_rebuild(forget, recovers):
    x, y = noisy_plane(500)
    learner, huge = learner_for(forget=forget), table(x[:1], [1e12])
    feed(learner, table(x, y))
    learner.learn(huge)
    retract(learner, huge)
    snapshot = learner.snapshot()
    assert snapshot.report.exact == recovers
    assert any("--rebuild" in line for line in snapshot.report.warnings) != recovers
    assert snapshot.summary["y"].variance is None
    if recovers:
        found = snapshot.all_history.intercept + x @ list(
            snapshot.all_history.coefficients.values()
        )
        np.testing.assert_allclose(found, least_squares(x, y), rtol=1e-10)


def test_dense_and_sparse_vector_strings_are_the_same_features():
    x, y = noisy_plane(200)
    x[::3, 1] = 0
    dense = [" ".join(map(repr, row)) for row in x.tolist()]
    sparse = ["$3$" + " ".join(f"{i}:{v!r}" for i, v in enumerate(row) if v) for row in x.tolist()]
    for vectors in (dense, sparse, dense[:90] + sparse[90:], sparse[:90] + dense[90:]):
        rows = [
            {"v": vector, "y": label} for vector, label in zip(vectors, y.tolist(), strict=True)
        ]
        learner = learner_for(vector="v", forget="never")
        for start in range(0, 200, 30):
            learner.learn(columns_of(rows[start : start + 30], vector="v"))
        model = served(learner)
        np.testing.assert_allclose(model.predict(rows), least_squares(x, y), rtol=1e-10)
        assert model.snapshot.summary["v[1]"].variance == pytest.approx(x[:, 1].var(ddof=1))


def streamed_nist(shared_data, name, size):
    case = json.loads((shared_data / "nist/certified.json").read_text())["regression"][name]
    with (shared_data / "nist" / case["file"]).open() as lines:
        rows = list(csv.DictReader(lines))
    powers = [f"{term}^1".split("^")[:2] for term in case["terms"] if term != "1"]
    x = [[float(row[field]) ** int(power) for field, power in powers] for row in rows]
    columns = table(x, [float(row["y"]) for row in rows])
    return exact_model(columns, size, intercept=case["intercept"]).snapshot, case


@pytest.mark.parametrize("size", [1, 5, 100])
@pytest.mark.parametrize(
    "name",
    ["Norris", "Pontius", "NoInt1", "NoInt2", "Longley", *(f"Wampler{i}" for i in range(1, 6))],
)
def test_the_stream_reaches_nist_certified_digits(shared_data, name, size):
    snapshot, case = streamed_nist(shared_data, name, size)
    found = [snapshot.intercept] * case["intercept"] + list(snapshot.coefficients.values())
    assert found == pytest.approx(
        case["coefficients"], rel=10 ** (-5.5 if name == "Wampler5" else -6), abs=0
    )
    assert not any("ill-conditioned" in line for line in snapshot.report.warnings)


def test_the_stream_says_that_filip_is_ill_conditioned(shared_data):
    snapshot, _ = streamed_nist(shared_data, "Filip", 10)
    assert any("ill-conditioned" in line for line in snapshot.report.warnings)


@pytest.mark.parametrize("name", ["NumAcc1", "NumAcc2", "NumAcc3", "NumAcc4"])
def test_streamed_standard_deviations_have_eight_digits(shared_data, name):
    values = np.loadtxt(shared_data / f"nist/{name}.csv", skiprows=1)
    summary = exact_model(table(np.arange(len(values)), values), 3).snapshot.summary["y"]
    assert summary.variance**0.5 == pytest.approx(1 if name == "NumAcc1" else 0.1, rel=1e-8)
