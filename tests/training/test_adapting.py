"""What the default, `--forget auto`, owes on steady, shifting and dirty streams."""

import numpy as np
import pytest

from stream_linreg.options import ModelOptions
from stream_linreg.training.learner import Learner
from tests.training.streams import (
    columns_of,
    feed,
    learner_for,
    least_squares,
    noisy_plane,
    predicted,
    rmse,
    served,
    stored,
    table,
)


def errors_of(x, y, size=None, **options):
    learner = learner_for(**options)
    how = {} if size else {"block": 64}
    return feed(learner, table(x, y), size, **how) - y, learner


@pytest.mark.parametrize(("width", "noise"), [(1, 1), (3, 10), (20, 1), (50, 30)])
def test_on_a_steady_stream_it_costs_under_one_percent(width, noise):
    x, y = noisy_plane(8000, width, noise)
    auto, never = (rmse(errors_of(x, y, forget=forget)[0][512:]) for forget in ("auto", "never"))
    assert auto < 1.01 * never


def test_a_perfect_line_is_served_exactly_and_extrapolates():
    x = np.arange(1.0, 11)
    model = served(errors_of(x, 3 * x + 5, size=1)[1])
    assert (model.snapshot.intercept, model.snapshot.coefficients["x0"]) == pytest.approx((5, 3))
    assert model.predict([{"x0": -5}, {"x0": 20}]) == pytest.approx([-10, 65])


def test_two_rows_are_enough_to_interpolate():
    model = served(errors_of([0, 1], np.array([0, 1]), size=1)[1])
    assert model.predict([{"x0": 0.5}]) == pytest.approx([0.5])


def test_early_predictions_are_sane_with_as_many_terms_as_rows():
    x, y = noisy_plane(256, width=60, noise=200)
    assert rmse(errors_of(x, y)[0][64:]) < 0.6 * y.std()


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_units_do_not_matter(unit):
    x, y = noisy_plane(3000)
    y += np.arange(3000) / 500 * x[:, 0]
    plain, scaled = errors_of(x, y)[0], errors_of(x * unit, y * unit)[0]
    np.testing.assert_allclose(scaled[64:] / unit, plain[64:], atol=0.02)


@pytest.mark.parametrize("size", [None, 10])
@pytest.mark.parametrize("noise", [0.1, 1])
def test_a_flipped_slope_is_relearned_and_reported(noise, size):
    random = np.random.default_rng(0)
    x, shocks = random.normal(size=6500), random.normal(0, noise, 6500)
    errors, learner = errors_of(x, np.where(np.arange(6500) < 5000, 2, -2) * x + shocks, size)
    assert rmse(errors[5800:6200]) < 1.1 * rmse(shocks[5800:6200])
    (drift,) = learner.snapshot().report.drifts
    assert abs(drift.row - 5000) < 150


@pytest.mark.parametrize("size", [None, 1])
@pytest.mark.parametrize("row", [0, 3, 700])
@pytest.mark.parametrize("column", [0, 3])
def test_one_wild_value_is_set_aside_but_stays_in_the_all_history_fit(column, row, size):
    x, y = noisy_plane(1500)
    dirty = np.column_stack((x, y))
    dirty[row, column] = 1e12
    errors, learner = errors_of(dirty[:, :3], dirty[:, 3], size)
    assert rmse(errors[900:]) < 1.02 * rmse(errors_of(x, y)[0][900:])
    snapshot = learner.snapshot()
    assert (snapshot.rows, snapshot.report.rows_set_aside) == (1500, 1)
    assert snapshot.report.recent.rmse < 1.5
    fitted = snapshot.all_history.intercept + dirty[:, :3] @ list(
        snapshot.all_history.coefficients.values()
    )
    np.testing.assert_allclose(fitted, least_squares(dirty[:, :3], dirty[:, 3]), rtol=1e-6)


def test_a_value_too_large_to_square_is_rejected():
    x, y = noisy_plane(100)
    x[40, 1] = 1e200
    learner = learner_for()
    assert learner.learn(table(x, y)).rejected == {40: "field 'x1' is beyond ±1e+100"}
    assert learner.snapshot().rows == 99


@pytest.mark.parametrize("jump", [30, 1000, 1e6])
def test_a_lasting_jump_in_level_is_learned(jump):
    x, y = noisy_plane(7000)
    y[4000:] += jump
    assert rmse(errors_of(x, y)[0][6000:]) < 1.2


@pytest.mark.parametrize("flat_from", [0, 500])
def test_a_sensor_that_was_flat_for_long_is_used_once_it_moves(flat_from):
    random = np.random.default_rng(0)
    x = random.normal(size=(102_000, 2))
    x[flat_from:100_000, 1] = 7.0
    errors, _ = errors_of(x, x @ [1, 3] + random.normal(0, 0.1, len(x)))
    assert np.isfinite(errors[64:]).all()
    assert rmse(errors[-1000:]) < 0.12


def test_a_table_sorted_by_its_label_is_followed():
    x, y = noisy_plane(6000, noise=10)
    x, y = x[np.argsort(y)], np.sort(y)
    latest_label = np.repeat(y[63::64], 64)[: len(y) - 64] - y[64:]
    assert rmse(errors_of(x, y)[0][1024:5000]) < 1.2 * rmse(latest_label[960:4936])


def test_a_new_level_starts_at_the_average_and_is_learned_in_a_few_rows():
    random = np.random.default_rng(0)

    def sales(zones, count):
        effects = {"A": 0, "B": 20, "C": 60}
        picks = random.choice(list(zones), count).tolist()
        return [{"zone": zone, "y": effects[zone] + random.normal()} for zone in picks]

    learner = learner_for()
    learner.learn(columns_of(sales("AAAB", 2000)))
    assert served(learner).predict([{"zone": "C"}]) == pytest.approx([5], abs=1)
    feed(learner, columns_of(sales("C", 5)), 1)
    assert served(learner).predict([{"zone": "C"}]) == pytest.approx([60], abs=3)


def test_intervals_cover_their_share_at_either_size_of_noise():
    learner = learner_for()
    for seed, noise in enumerate((100, 0.01)):
        feed(learner, table(*noisy_plane(8000, noise=noise, seed=seed)), 100)
        model, (x, y) = served(learner), noisy_plane(20_000, noise=noise, seed=9)
        inside = np.abs(predicted(model, table(x, y)) - y) <= model.margin(0.9)
        assert 0.88 < inside.mean() < 0.92
    feed(learner, table(*noisy_plane(6000, noise=0.01, seed=5)), 100)
    assert 0.88 < learner.snapshot().report.coverage["0.9"] < 0.92


def test_live_errors_are_those_of_the_predictions_made():
    x, y = noisy_plane(3000)
    errors, learner = errors_of(x, y)
    overall = learner.snapshot().report.overall
    assert overall.rows == 3000 - 64
    assert overall.rmse == pytest.approx(rmse(errors[64:]))
    assert overall.mae == pytest.approx(np.abs(errors[64:]).mean())
    assert overall.r2 == pytest.approx(1 - rmse(errors[64:]) ** 2 / y[64:].var())
    assert overall.mean_baseline_rmse == pytest.approx(y.std(), rel=0.02)
    assert overall.previous_label_baseline_rmse == pytest.approx(rmse(np.diff(y)[63:]), rel=0.01)


def drifting(rows):
    x, y = noisy_plane(rows)
    return x, y + 3 * np.sin(np.arange(rows) / 1500) * x[:, 0] + np.arange(rows) / 1000


@pytest.mark.parametrize(
    "options", [{}, {"forget": "never"}, {"optimizer": "sgd"}, {"forget": "99"}]
)
def test_the_snapshot_predicts_what_the_learner_would(options):
    x, y = drifting(3136)
    _, learner = errors_of(x[:3072], y[:3072], **options)
    model, block = served(learner), table(x[3072:], y[3072:])
    np.testing.assert_allclose(predicted(model, block), feed(learner, block, block=64), rtol=1e-10)


def test_a_block_is_predicted_without_its_own_labels():
    x, y = drifting(2048)
    changed = np.where(np.arange(2048) < 1984, y, y + 5)
    np.testing.assert_allclose(
        errors_of(x, y)[0] + y, errors_of(x, changed)[0] + changed, rtol=1e-12
    )


def test_a_backlog_ends_with_as_good_a_model_as_a_live_stream():
    x, y = drifting(60_200)
    hurried, future = learner_for(), table(x[60_000:], y[60_000:])
    for start in range(0, 60_000, 20_000):
        part = slice(start, start + 20_000)
        hurried.learn(table(x[part], y[part]), backlog=40_000 - start)
    live = errors_of(x[:60_000], y[:60_000])[1]
    found, expected = (rmse(predicted(served(one), future) - y[60_000:]) for one in (hurried, live))
    assert found < 1.02 * expected


def test_a_restart_keeps_the_served_model():
    x, y = drifting(4000)
    learner = errors_of(x, y)[1]
    restarted = Learner(ModelOptions(label="y"), stored(learner))
    assert served(restarted).snapshot.coefficients == pytest.approx(
        served(learner).snapshot.coefficients
    )
    assert restarted.snapshot().report.recent == learner.snapshot().report.recent


def test_workers_together_follow_drift_as_one_does_though_one_falls_idle():
    x, y = drifting(12_200)
    options = ModelOptions(label="y")
    workers = {name: Learner(options, {}, [name]) for name in "abc"}
    for turn, start in enumerate(range(0, 12_000, 50)):
        name = "abc"[turn % (3 if start < 6000 else 2)]
        workers[name].learn(table(x[start : start + 50], y[start : start + 50]))
        for other in workers.values():
            other.observe(stored(workers[name], [name]))
    future, alone = table(x[12_000:], y[12_000:]), errors_of(x[:12_000], y[:12_000])[1]
    together, one = (
        rmse(predicted(served(it), future) - y[12_000:]) for it in (workers["c"], alone)
    )
    assert together < 1.1 * one


def test_the_lasso_stays_sparse_under_the_blend():
    x, y = noisy_plane(5000)
    x = np.column_stack((x, np.random.default_rng(7).normal(size=(5000, 3))))
    snapshot = errors_of(x, y, l1=0.5)[1].snapshot()
    assert snapshot.coefficients == pytest.approx(snapshot.all_history.coefficients, abs=0.2)
    assert list(snapshot.coefficients.values())[3:] == [0, 0, 0]


@pytest.mark.parametrize("size", [1, 7, None])
def test_sgd_alone_comes_close_to_the_batch_fit(size):
    x, y = noisy_plane(4000)
    x = x * [1e-6, 1, 1e6] + [0, 1e9, 0]
    model = served(errors_of(x, y, size, optimizer="sgd", forget="never")[1])
    assert rmse(predicted(model, table(x, y)) - y) < 1.02 * rmse(least_squares(x, y) - y)
    assert model.snapshot.coefficients != model.snapshot.all_history.coefficients


def test_sgd_alone_does_not_diverge_on_heavy_tails():
    random = np.random.default_rng(0)
    x = random.standard_cauchy((5000, 10))
    y = x.sum(axis=1) + random.normal(size=5000)
    model = served(errors_of(x, y, optimizer="sgd")[1])
    assert np.abs(list(model.snapshot.coefficients.values())).max() < 3


def test_sgd_alone_heeds_the_penalties():
    x, y = noisy_plane(20_000)
    snapshot = errors_of(x, y, optimizer="sgd", forget="never", l1=0.5, l2=0.2)[1].snapshot()
    assert snapshot.coefficients == pytest.approx(snapshot.all_history.coefficients, rel=0.1)


def test_gd_alone_gives_sgd_no_weight():
    x, y = drifting(5000)
    blend = errors_of(x, y, optimizer="gd")[1].snapshot().report.blend
    assert blend["sgd"] == 0 < blend["short memory"]
