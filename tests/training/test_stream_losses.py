"""The losses other than the squared one, on rows narrow enough for a curvature."""

import csv
from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import log_loss

from stream_linreg.cli.model_flags import ModelFlags
from stream_linreg.cli.replaying import replay
from stream_linreg.errors import StreamLinregError
from stream_linreg.options import ModelOptions
from stream_linreg.rows.files.reader import read_file
from stream_linreg.rows.joining import join
from stream_linreg.training.learner import Learner
from stream_linreg.training.stream import evidence
from tests.training.losses import (
    LOSSES,
    batch_fit,
    carrying_on,
    cost,
    dense_rows,
    excess,
    labels_for,
    linear,
    options_for,
    relabelled,
)
from tests.training.streams import columns_of, feed, served, stored, table


def streamed(columns, options, size=1000, **how):
    learner = Learner(options)
    feed(learner, columns, size, **how)
    return learner.snapshot()


@pytest.fixture
def small_reservoir(monkeypatch):
    """So that a short stream is mostly held as curvature, as a long one is."""
    monkeypatch.setattr(evidence, "RESERVOIR_ROWS", 512)


@pytest.fixture(scope="module")
def occupancy(shared_data):
    return join(
        [chunk.columns for chunk in read_file(str(shared_data / "streams/occupancy.csv.gz"))]
    )


@pytest.mark.parametrize("forget", ["auto", "never"])
@pytest.mark.parametrize("ignore", [(), ("row",), ("row", "date")])
@pytest.mark.parametrize("how", [{"block": 64}, {"backlog": 10**6}], ids=["live", "backlog"])
def test_occupancy_ends_within_a_hundredth_of_the_batch_log_loss(occupancy, forget, ignore, how):
    options = ModelOptions(label="Occupancy", loss="logistic", forget=forget, ignore=ignore)
    assert excess(streamed(occupancy, options, 5000, **how), occupancy, options) < 0.01


def test_occupancy_does_not_need_a_reservoir_that_holds_much_of_it(occupancy, small_reservoir):
    options = ModelOptions(
        label="Occupancy", loss="logistic", forget="never", ignore=("row", "date")
    )
    assert excess(streamed(occupancy, options), occupancy, options) < 0.01


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize(
    ("optimizer", "forget", "margin"),
    [("auto", "auto", 5e-4), ("gd", "never", 5e-4), ("sgd", "auto", 0.03)],
)
def test_a_stationary_stream_ends_near_the_optimum(
    loss, optimizer, forget, margin, small_reservoir
):
    rows, options = dense_rows(loss, 12_000), options_for(loss, optimizer=optimizer, forget=forget)
    snapshot = streamed(rows, options)
    assert excess(snapshot, rows, options) < margin
    assert not snapshot.report.exact
    assert "batch fit" in snapshot.report.warnings[0]


@pytest.mark.parametrize("loss", ["huber", "quantile", "svr"])
@pytest.mark.parametrize(("unit", "level"), [(1e6, 0), (1e-6, 0), (1, 1e9)])
def test_the_unit_of_the_label_does_not_matter(loss, unit, level, small_reservoir):
    rows = relabelled(dense_rows(loss, 6000), lambda y: level + unit * y)
    options = options_for(loss, **({"svr_epsilon": unit / 10} if loss == "svr" else {}))
    assert excess(streamed(rows, options), rows, options) < 1e-3


@pytest.mark.parametrize("more", [{"l1": 0.02}, {"l2": 0.05}, {"l1": 0.02, "intercept": False}])
@pytest.mark.parametrize("loss", ["logistic", "softmax", "huber"])
def test_penalties_give_the_batch_coefficients(loss, more, small_reservoir):
    rows, options = dense_rows(loss, 5000), options_for(loss, ignore=("x3",), **more)
    ours, theirs = streamed(rows, options), batch_fit(rows, options)
    assert ours.coefficients == pytest.approx(theirs.coefficients, rel=0.02)


def test_weights_count(small_reservoir):
    rows = join([dense_rows("logistic", 3000), dense_rows("logistic", 3000, sign=-1)])
    weights = np.repeat([0, 5e6, 1e6], [100, 2900, 3000])
    rows = replace(
        rows,
        number_names=("w", *rows.number_names),
        numbers=np.column_stack((weights, rows.numbers)),
    )
    options = options_for("logistic", weight="w", forget="never")
    assert excess(streamed(rows, options), rows, options) < 0.01


@pytest.mark.parametrize("loss", ["logistic", "svm", "perceptron", "softmax", "poisson"])
@pytest.mark.parametrize("optimizer", ["auto", "sgd"])
def test_separable_rows_after_a_run_of_one_label_stay_finite(loss, optimizer):
    x = np.random.default_rng(0).normal(size=4000)
    x[:300] = -np.abs(x[:300])
    learner = Learner(options_for(loss, optimizer=optimizer))
    predictions = np.append(
        feed(learner, table(x[:40], x[:40] > 0), 1), feed(learner, table(x[40:], x[40:] > 0), 200)
    )
    assert np.isfinite(predictions[1:]).all()
    assert np.abs(linear(learner.snapshot(), table(x, x > 0))).max() < 1000
    low, high = served(learner).predict([{"x0": -1}, {"x0": 1}])
    assert low < 0.3 < 0.6 < high


def test_levels_fields_and_gaps_that_come_midway_are_learned(small_reservoir):
    random = np.random.default_rng(0)
    count, effects = 6000, np.array([0.0, 2, -2])
    late = np.arange(count) >= 2000
    city, x, z = random.integers(0, 2 + late), *random.normal(size=(2, count))
    has_x = ~late | (random.random(count) > 0.2)
    y = labels_for("logistic", effects[city] + x * has_x + z * late, random)
    rows = [
        {"city": "abc"[city[i]], "y": int(y[i])}
        | ({"x": 50 + x[i]} if has_x[i] else {})
        | ({"z": 1e4 + z[i]} if late[i] else {})
        for i in range(count)
    ]
    options = options_for("logistic", l2=1e-4)
    learner = Learner(options)
    for start in range(0, count, 500):
        learner.learn(columns_of(rows[start : start + 500]))
    fitted = batch_fit(everything := columns_of(rows), options)
    assert abs(excess(learner.snapshot(), everything, options)) < 1e-3
    for optimizer in ("auto", "sgd"):
        resumed = carrying_on(fitted, replace(options, optimizer=optimizer))[0].snapshot()
        np.testing.assert_allclose(
            linear(resumed, everything), linear(fitted, everything), atol=1e-6
        )


@pytest.mark.parametrize("loss", ["logistic", "huber", "poisson"])
@pytest.mark.parametrize(
    ("forget", "follows"), [("auto", 1), ("200", 1), ("200s", 1), ("never", 0)]
)
def test_a_change_is_followed_unless_nothing_is_forgotten(loss, forget, follows):
    options = options_for(loss, forget=forget)
    learner, after = Learner(options), dense_rows(loss, 3000, sign=-1, seed=1)
    learner.learn(dense_rows(loss, 6000), timestamps=1000 * np.arange(6000))
    learner.learn(after, timestamps=1000 * np.arange(6000, 9000))
    assert (excess(learner.snapshot(), after, options) < 0.15) == follows


def test_a_half_life_gives_the_exponentially_weighted_fit():
    rows = join([dense_rows("logistic", 3000), dense_rows("logistic", 1000, sign=-1)])
    numbers = np.column_stack((2 ** (np.arange(4000) / 1000), rows.numbers))
    weighted = replace(rows, number_names=("w", *rows.number_names), numbers=numbers)
    ours = streamed(rows, options_for("logistic", forget="1000"))
    assert excess(ours, weighted, options_for("logistic", weight="w")) < 1e-6


@pytest.mark.parametrize(("loss", "column"), [("logistic", 0), ("poisson", 0), ("poisson", -1)])
def test_a_wild_value_is_set_aside(loss, column):
    rows, options = dense_rows(loss, 4000), options_for(loss)
    spoiled = replace(rows, numbers=rows.numbers.copy())
    spoiled.numbers[2000, column] = 1e12
    snapshot = streamed(spoiled, options)
    assert snapshot.report.rows_set_aside == 1
    assert excess(snapshot, rows, options) < 1e-3


def test_workers_that_each_see_one_class_train_one_model_across_restarts(small_reservoir):
    rows, options = dense_rows("logistic", 8000), options_for("logistic", forget="never")
    workers = {name: Learner(options, owned=[name]) for name in "01"}
    states = {}
    for start in range(0, 8000, 250):
        part = rows.take(slice(start, start + 250))
        for name in "01":
            if start in (3000, 6000):
                workers[name] = Learner(options, states, [name])
            workers[name].observe(states)
            workers[name].learn(part.take(np.flatnonzero(part.number("y") == int(name))))
        for name, worker in workers.items():
            states |= stored(worker, [name])
    workers["0"].observe(states)
    snapshot = workers["0"].snapshot()
    assert excess(snapshot, rows, options) < 2e-3
    assert any("2 workers" in warning for warning in snapshot.report.warnings)
    assert excess(Learner(options, states, ["0", "1"]).snapshot(), rows, options) < 2e-3


@pytest.mark.parametrize("loss", LOSSES)
def test_a_batch_fit_is_served_as_it_is_and_keeps_its_weight(loss):
    rows, options = dense_rows(loss, 6000), options_for(loss, l2=0.01, forget="never")
    fitted = batch_fit(rows.take(slice(5000)), options)
    learner, states = carrying_on(fitted, options)
    np.testing.assert_allclose(linear(learner.snapshot(), rows), linear(fitted, rows), atol=1e-5)
    learner.learn(rows.take(slice(5000, 5500)))
    learner = Learner(options, states | stored(learner))
    learner.learn(rows.take(slice(5500, None)))
    whole = linear(batch_fit(rows, options), rows)
    before, after = (np.abs(linear(s, rows) - whole).mean() for s in (fitted, learner.snapshot()))
    assert after < before * (0.75 if loss in ("quantile", "svr") else 0.1)


def test_a_batch_fit_too_large_for_its_sample_carries_on_as_well():
    rows, options = dense_rows("logistic", 120_000), options_for("logistic")
    fitted = batch_fit(rows.take(slice(90_000)), options)
    learner = carrying_on(fitted, options)[0]
    np.testing.assert_allclose(linear(learner.snapshot(), rows), linear(fitted, rows), atol=1e-6)
    learner.learn(rows.take(slice(90_000, None)))
    assert excess(learner.snapshot(), rows, options) < 0.05 * excess(fitted, rows, options)


@pytest.mark.parametrize("loss", ["logistic", "softmax"])
def test_replay_writes_classes_by_name(loss, tmp_path):
    rows, out = tmp_path / "rows.csv", tmp_path / "out.csv"
    rows.write_text("x,y\n" + "1,yes\n-1,no\n" * 100)
    replay(
        str(rows), model=ModelFlags(label="y", loss=loss, classes=("no", "yes")), predictions=out
    )
    *_, (first, high), (second, low) = csv.reader(out.read_text().splitlines())
    assert (first, second) == ("yes", "no")
    assert (high, low) == ("yes", "no") if loss == "softmax" else float(low) < 0.1 < float(high)


@pytest.mark.parametrize("loss", ["squared", "poisson", "softmax"])
def test_warming_up_learns_nothing(loss):
    learner = Learner(options_for(loss, vector="v"))
    learner.warm_up()
    assert learner.snapshot() is None


def test_text_classes_are_served_and_scored():
    random = np.random.default_rng(0)
    x = random.normal(size=3000)
    names = np.array(["cat", "dog", "eel"])[labels_for("softmax", 3 * x, random)]
    learner = Learner(options_for("softmax", classes=("cat", "dog", "eel")))
    rows = [{"x": value, "y": name} for value, name in zip(x.tolist(), names.tolist(), strict=True)]
    learned = learner.learn(columns_of([*rows, {"x": 0, "y": "fox"}]))
    assert list(learned.rejected) == [3000]
    assert served(learner).predict([{"x": 2}, {"x": -2}]) == ["cat", "dog"]
    right = (learned.labels == learned.predictions)[64:3000]
    assert learner.snapshot().report.overall.accuracy == pytest.approx(right.mean())


def test_the_report_scores_chances_and_counts_as_they_were_predicted():
    learner = Learner(options_for("logistic"))
    learned = learner.learn(dense_rows("logistic", 2000))
    snapshot, labels, chances = learner.snapshot(), learned.labels[64:], learned.predictions[64:]
    assert snapshot.report.overall.log_loss == pytest.approx(log_loss(labels, chances))
    assert snapshot.report.overall.accuracy == pytest.approx(((chances >= 0.5) == labels).mean())
    assert snapshot.error_quantiles is None

    learner = Learner(options_for("poisson"))
    learned = learner.learn(dense_rows("poisson", 2000))
    errors = (learned.labels - learned.predictions)[64:]
    assert learner.snapshot().report.overall.mae == pytest.approx(np.abs(errors).mean())
    assert abs(errors.mean()) < 0.2


def test_rows_are_scored_on_the_prediction_they_were_served():
    rows, options = dense_rows("softmax", 1000), options_for("softmax")
    answers = np.where(rows.number("y")[:, None] == [0, 1], 30.0, -30.0)
    learner = Learner(options)
    learner.learn(rows, served=answers)
    assert learner.snapshot().report.overall.accuracy == 1
    assert learner.snapshot().coefficients == streamed(rows, options).coefficients


def test_a_model_that_outgrows_the_curvature_carries_on_by_ftrl():
    random = np.random.default_rng(0)
    options = options_for("softmax", classes=tuple("0123456789"))
    x = random.normal(size=4000)
    y = labels_for("softmax", 2 * x, random)
    learner = Learner(options)
    learner.learn(columns_of([{"x": x[i], "y": int(y[i])} for i in range(3000)]))
    later = columns_of(
        [{"x": x[i], "y": int(y[i]), "shop": f"s{i % 250}"} for i in range(3000, 4000)]
    )
    before = cost(learner.snapshot(), later, options)
    learner.learn(later)
    snapshot = Learner(options, stored(learner)).snapshot()
    assert "FTRL" in snapshot.report.warnings[0]
    assert cost(snapshot, later, options) < before


def test_the_state_stays_bounded():
    learner, sizes = Learner(options_for("logistic")), []
    for seed in range(2):
        learner.learn(dense_rows("logistic", 100_000, seed=seed), backlog=10**6)
        learner.snapshot()
        sizes.append(len(learner.state("rows", adaptive=True).worker.method))
    assert max(sizes) < 600_000


def test_what_a_stream_cannot_learn_is_refused_by_name():
    with pytest.raises(StreamLinregError, match="--loss aft"):
        Learner(ModelOptions(label="y", loss="aft"))
    fitted = batch_fit(dense_rows("quantile", 200), options_for("quantile"))
    with pytest.raises(StreamLinregError, match="--quantile"):
        carrying_on(fitted, options_for("quantile", quantile=0.5))
