"""Vectors too long for moments, learned by FTRL."""

from dataclasses import replace

import numpy as np
import pytest

from stream_linreg.maths import ftrl
from stream_linreg.maths.losses import loss_of
from stream_linreg.rows.joining import join
from stream_linreg.training.learner import Learner
from tests.training.losses import (
    LOSSES,
    batch_fit,
    carrying_on,
    cost,
    excess,
    linear,
    options_for,
    relabelled,
    sparse_rows,
)
from tests.training.streams import columns_of, feed, served, stored


def wide(loss, **more):
    return options_for(loss, vector="v", features=("n",), **more)


def streamed(columns, options):
    learner = Learner(options)
    feed(learner, columns, 2000)
    return learner


@pytest.mark.parametrize(("l1", "l2"), [(0.0, 0.0), (0.5, 2.0)])
def test_every_prediction_equals_that_of_vowpal_wabbit(l1, l2):
    wabbit = pytest.importorskip("vowpalwabbit")
    rows, expected = sparse_rows("logistic", 2000, stride=1), []
    vector, labels, ones = rows.entries["v"], rows.number("y").copy(), np.ones(2000)
    oracle = wabbit.Workspace(
        f"--ftrl --ftrl_alpha 0.3 --ftrl_beta 0.7 --l1 {l1} --l2 {l2} --loss_function logistic "
        "--noconstant --quiet"
    )
    for label, keys in zip(labels, vector.keys.reshape(-1, 5), strict=True):
        line = f"{2 * label - 1} | {' '.join(map(str, keys))}"
        expected.append(oracle.predict(line))
        oracle.learn(line)
    found = np.empty((2000, 1))
    ftrl.predict_and_learn(
        (vector.starts.astype(np.uint32), vector.keys.astype(np.uint32), np.ones(10_000)),
        labels,
        (ones, ones, ones),
        1,
        ftrl.Rule(ftrl.LOSSES.index("logistic"), 0.0, 0.3, 0.7, 1.0),
        ftrl.Penalty(l1, l2 / 2, np.zeros(0), True),
        np.zeros((200, 5)),
        found,
    )
    assert np.std(expected) > 0.3
    np.testing.assert_allclose(found[:, 0], expected, atol=1e-4)


@pytest.mark.parametrize("loss", ftrl.LOSSES[:-1])
def test_the_compiled_slopes_are_those_of_the_losses(loss):
    options, eta = options_for(loss), np.linspace(-3, 3, 25)
    parameter = {"huber": options.huber_delta, "svr": options.svr_epsilon}.get(loss, 0.9)
    for y in (0.0, 1.0):
        found = [ftrl.slope_of(ftrl.LOSSES.index(loss), parameter, one, y) for one in eta]
        np.testing.assert_allclose(found, loss_of(options).slope(eta, np.full(25, y)), atol=1e-12)


@pytest.mark.parametrize("loss", ["squared", *LOSSES])
def test_every_loss_predicts_new_rows_about_as_well_as_the_batch_fit(loss):
    rows, unseen, options = sparse_rows(loss, 30_000), sparse_rows(loss, 5000, seed=1), wide(loss)
    snapshot = streamed(rows, options).snapshot()
    # The same rows with the indexes side by side, which the batch fit solves by Newton's method.
    fitted = batch_fit(sparse_rows(loss, 30_000, stride=1), options)
    best = cost(fitted, sparse_rows(loss, 5000, stride=1, seed=1), options)
    assert cost(snapshot, unseen, options) < 1.1 * best
    assert not snapshot.report.exact
    assert "'v' is longer than 2,000, so FTRL" in snapshot.report.warnings[0]


@pytest.mark.parametrize("loss", ["squared", "quantile"])
@pytest.mark.parametrize(("unit", "level"), [(1e6, 0), (1e-6, 0), (1, 1e6)])
def test_units_of_labels_and_values_change_nothing(loss, unit, level):
    rows = sparse_rows(loss, 3000)
    other = relabelled(rows, lambda y: level + unit * y)
    vector = rows.entries["v"]
    other = replace(other, entries={"v": replace(vector, values=vector.values / unit**2)})
    plain, scaled = (feed(Learner(wide(loss)), one)[64:] for one in (rows, other))
    np.testing.assert_allclose((scaled - level) / unit, plain, atol=1e-5)


def test_penalties_approach_the_batch_fit_and_zeros_are_left_out():
    rows, options = sparse_rows("logistic", 30_000), wide("logistic", l1=0.001, l2=0.001)
    ours, theirs = streamed(rows, options).snapshot(), batch_fit(rows, options)
    assert np.abs(linear(ours, rows) - linear(theirs, rows)).mean() < 0.08
    assert len(ours.coefficients) == pytest.approx(len(theirs.coefficients), abs=20)
    assert len(ours.coefficients) < 150


def test_state_and_snapshot_follow_the_indexes_in_use():
    learner = streamed(sparse_rows("logistic", 2000, stride=2**26 // 200), wide("logistic"))
    assert len(learner.state("rows", adaptive=True).worker.method) < 15_000
    assert len(learner.snapshot().coefficients) == 201


@pytest.mark.parametrize(("forget", "follows"), [("300", True), ("300s", True), ("never", False)])
def test_a_half_life_keeps_the_steps_large(forget, follows):
    options = wide("logistic", forget=forget)
    learner, after = Learner(options), sparse_rows("logistic", 6000, sign=-1, seed=1)
    learner.learn(sparse_rows("logistic", 40_000), timestamps=1000 * np.arange(40_000))
    learner.learn(after, timestamps=1000 * np.arange(40_000, 46_000))
    assert (cost(learner.snapshot(), after, options) < 0.55) == follows


@pytest.mark.parametrize("forget", ["auto", "50"])
def test_a_restart_changes_nothing(forget):
    rows, options = sparse_rows("logistic", 6000), wide("logistic", l1=1e-4, forget=forget)
    learner = streamed(rows.take(slice(4000)), options)
    learner.snapshot()
    restarted = Learner(options, stored(learner))
    later = rows.take(slice(4000, None))
    np.testing.assert_allclose(feed(restarted, later), feed(learner, later), atol=1e-9)


def test_workers_together_beat_each_alone():
    options, unseen = wide("logistic"), sparse_rows("logistic", 5000, seed=7)
    workers, states = [Learner(options, owned=[name]) for name in "abc"], {}
    for seed, (worker, name) in enumerate(zip(workers, "abc", strict=True)):
        feed(worker, sparse_rows("logistic", 4000, seed=seed))
        states |= stored(worker, [name])
    alone = min(cost(worker.snapshot(), unseen, options) for worker in workers)
    workers[0].observe(states)
    together = workers[0].snapshot()
    assert cost(together, unseen, options) < alone
    assert any("3 workers" in warning for warning in together.report.warnings)
    survivor = Learner(options, states, ["a", "b", "c"]).snapshot()
    np.testing.assert_allclose(linear(survivor, unseen), linear(together, unseen), atol=1e-9)


@pytest.mark.parametrize(
    ("loss", "forget"), [("squared", "never"), ("squared", "auto"), ("softmax", "500")]
)
def test_a_vector_that_grows_wide_keeps_what_was_learned(loss, forget):
    options, short = wide(loss, forget=forget), sparse_rows(loss, 4000, stride=10)
    learner = streamed(short, options)
    before, idle = linear(learner.snapshot(), short), stored(learner)
    learner.learn(columns_of([{"v": "777777:1", "n": 1000, "y": 1}], vector="v"))
    learner.learn(short.take(slice(5)))
    assert np.abs(linear(learner.snapshot(), short) - before).mean() < 0.05
    peer = Learner(options, idle, ["other"])
    peer.observe(stored(learner))
    for one in (learner, Learner(options, stored(learner)), peer):
        assert one.snapshot().coefficients["v[777777]"] != 0
        assert [field.name for field in one.snapshot().fields] == ["n", "v"]


@pytest.mark.parametrize("loss", ["squared", "logistic", "softmax"])
def test_the_first_updates_do_not_lose_a_batch_fit(loss):
    rows, options = sparse_rows(loss, 6000), wide(loss, l1=1e-4, l2=1e-4)
    fitted = batch_fit(rows.take(slice(5000)), options)
    learner, states = carrying_on(fitted, options)
    np.testing.assert_allclose(linear(learner.snapshot(), rows), linear(fitted, rows), atol=1e-8)
    learner.learn(rows.take(slice(5000, 5300)))
    learner = Learner(options, states | stored(learner))
    learner.learn(rows.take(slice(5300, None)))
    unseen = sparse_rows(loss, 5000, seed=1)
    assert cost(learner.snapshot(), unseen, options) < 1.03 * cost(fitted, unseen, options)
    assert learner.snapshot().rows == 6000


def test_other_fields_weights_and_rows_without_the_vector_are_learned():
    options = options_for("squared", vector="v", features=("city",), weight="w")
    rows = [
        {"v": "5:1 900000:2", "city": "Oslo", "w": 1, "y": 30},
        {"v": "5:1", "city": "Oslo", "w": 1, "y": 10},
        {"v": "5:1", "city": "Rome", "w": 2, "y": 15},
        {"city": "Rome", "w": 1, "y": 12},
        {"v": "5:1", "city": "Oslo", "w": 0, "y": 1e9},
    ]
    learner = streamed(columns_of(rows * 300, vector="v"), options)
    assert served(learner).predict(rows[:4]) == pytest.approx([30, 10, 15, 12], abs=0.01)


def test_one_wild_label_or_value_does_not_spoil_the_rest():
    rows, options = sparse_rows("squared", 12_000), wide("squared")
    spoiled = join([rows.take(slice(6000)), rows.take(slice(6000, None))])
    spoiled.numbers[3000, -1] = spoiled.entries["v"].values[20_000] = 1e12
    snapshot = streamed(spoiled, options).snapshot()
    assert excess(snapshot, rows, options) < 0.2
