"""What a batch fit does with awkward rows, and what it says about them."""

import numpy as np
import pytest

from stream_linreg.errors import StreamLinregError
from stream_linreg.model.model import Model
from stream_linreg.options import DescentOptions, ModelOptions
from stream_linreg.training.batch import shelf
from stream_linreg.training.batch.fitting import fit
from stream_linreg.training.encoding import decode_state
from stream_linreg.training.history import History
from tests.training.batches import coefficients, features, fit_arrays, fit_rows

X, SIGNAL, RANDOM = features()
AMOUNTS = SIGNAL + RANDOM.normal(size=len(X))
BITS = (SIGNAL + RANDOM.logistic(size=len(X)) > 0) * 1.0


def labelled(labels):
    return [{"x": x, "y": y} for x, y in zip(SIGNAL.tolist(), labels, strict=True)]


@pytest.mark.parametrize(
    "classes", [("no", "yes"), (-1, 1), (9, 10), (False, True), (0.5, 1.5), (7, "seven")]
)
def test_two_classes_are_found_whatever_they_are_called(classes):
    plain = fit_rows(labelled(BITS.tolist()), loss="logistic").snapshot
    rows = labelled([classes[int(bit)] for bit in BITS])
    found = fit_rows(rows, loss="logistic").snapshot
    assert found.classes == list(classes)
    assert found.coefficients == pytest.approx(plain.coefficients)
    assert set(Model(found).predict(rows)) == set(classes)


@pytest.mark.parametrize("loss", ["logistic", "softmax"])
def test_classes_that_first_appear_late_change_nothing(loss):
    names = np.array(["b", "c", "a"])[(BITS + (loss == "softmax") * (AMOUNTS > 1)).astype(int)]
    rows = labelled(names.tolist())
    mixed = fit_rows(rows, loss=loss)
    ordered = fit_rows(sorted(rows, key=lambda row: row["y"], reverse=True), loss=loss, chunk=50)
    assert (ordered.snapshot.rows, ordered.rejects.count) == (len(rows), 0)
    assert ordered.snapshot.coefficients == pytest.approx(mixed.snapshot.coefficients)


def test_named_classes_set_the_positive_one_and_reject_the_rest():
    rows = [*labelled(np.where(BITS, "bad", "good").tolist()), {"x": 1, "y": "unsure"}]
    found = fit_rows(rows, loss="logistic", classes=("good", "bad"))
    assert found.snapshot.coefficients["x"] > 0
    assert found.rejects.first == ["row 400: the label 'y' is 'unsure', not one of --classes"]


@pytest.mark.parametrize(
    ("labels", "options", "message"),
    [
        (["a"] * 400, {"loss": "logistic"}, "is always a"),
        (list("abcd") * 100, {"loss": "svm"}, r"has 4 \(a, b, c, d\): use --loss softmax"),
        (list("ab") * 200, {}, "not a number .*--loss logistic"),
        (list("ab") * 200, {"loss": "logistic", "classes": ("a", "z")}, "has the class 'z'"),
        ([None] * 400, {"loss": "logistic"}, "label 'y'"),
        ([-1] * 400, {"loss": "poisson"}, "is negative"),
        ([0] * 400, {"loss": "aft"}, "is not above zero"),
        ([1] * 400, {"weight": "w"}, "no row has the weight 'w': the fields are 'x', 'y'"),
        ([1] * 400, {"features": ("z",)}, "no row has the feature 'z'"),
        ([1] * 400, {"optimizer": "lbfgs", "l1": 1}, "lbfgs cannot minimise --l1"),
        ([1] * 400, {"quantile": 0.9}, "--quantile needs --loss quantile"),
    ],
)
def test_what_cannot_be_fitted_is_refused_by_name(labels, options, message):
    with pytest.raises(StreamLinregError, match=message):
        fit_rows(labelled(labels), **options)


@pytest.mark.parametrize(
    ("optimizer", "descent", "message"),
    [
        ("newton", {"learning_rate": 0.1}, "newton takes no --learning-rate"),
        ("gd", {"batch_size": 5}, "gd takes no --batch-size"),
        ("gd", {"learning_rate": 50}, "diverged at --learning-rate 50"),
        ("sgd", {"learning_rate": 50}, "diverged at --learning-rate 50"),
        ("sgd", {"batch_size": 0}, "--batch-size must be above zero"),
    ],
)
def test_steps_that_cannot_work_are_refused(optimizer, descent, message):
    with pytest.raises(StreamLinregError, match=message):
        fit_arrays(X, AMOUNTS, optimizer=optimizer, descent=descent)


def test_a_fixed_learning_rate_takes_textbook_steps():
    x = X[:, :1]
    descent = {"learning_rate": 0.1, "max_iterations": 5}
    found = fit_arrays(x, AMOUNTS, optimizer="gd", standardize=False, descent=descent, tracing=True)
    design, theta = np.column_stack((np.ones(len(x)), x)), np.zeros(2)
    assert len(found.descent.progress.trace) == 6
    for step in found.descent.progress.trace:
        errors = design @ theta - AMOUNTS
        assert step.theta == pytest.approx(theta)
        assert step.cost == pytest.approx(errors @ errors / 2 / len(x))
        assert step.gradient == pytest.approx(design.T @ errors / len(x))
        theta = theta - 0.1 * step.gradient


@pytest.mark.parametrize("optimizer", ["gd", "sgd", "lbfgs", "owlqn", "newton"])
@pytest.mark.parametrize("loss", ["huber", "quantile"])
def test_a_fit_that_did_not_converge_says_so(optimizer, loss):
    found = fit_arrays(X, AMOUNTS, loss=loss, optimizer=optimizer, descent={"max_iterations": 2})
    assert not found.converged
    assert f"{optimizer} did not converge in 2 iterations" in found.snapshot.report.warnings[0]


@pytest.mark.parametrize("optimizer", ["auto", "lbfgs"])
def test_separable_classes_are_reported(optimizer):
    found = fit_arrays(X, SIGNAL > 0, loss="logistic", optimizer=optimizer)
    assert (found.converged, found.metrics["accuracy"], found.standard_errors) == (False, 1, [])
    assert "perfectly separable" in found.notes()[0]
    assert fit_arrays(X, SIGNAL > 0, loss="logistic", optimizer=optimizer, l2=0.001).converged


def test_a_level_with_only_one_class_is_named():
    rows = [row | {"c": "ab"[at % 2]} for at, row in enumerate(labelled(BITS.tolist()))]
    assert fit_rows(rows, loss="logistic").notes() == []
    found = fit_rows([*rows, *[{"x": 0, "c": "rare", "y": 1}] * 3], loss="logistic")
    assert not found.converged
    assert "separable by 'c=rare'" in found.notes()[0]


def test_a_perceptron_reaches_no_loss_where_it_can_and_says_where_it_cannot():
    separable = fit_arrays(X, SIGNAL > 0, loss="perceptron")
    assert (separable.metrics["mean_loss"], separable.metrics["accuracy"]) == (0, 1)
    assert separable.notes() == []
    noisy = fit_arrays(X, BITS, loss="perceptron")
    assert noisy.metrics["accuracy"] > np.mean((SIGNAL > 0) == BITS) - 0.02
    assert "corner rounded" in noisy.notes()[0]


@pytest.mark.parametrize("loss", ["squared", "huber", "quantile", "svr", "poisson"])
@pytest.mark.parametrize("rows", [1, 400])
def test_a_constant_label_is_predicted(loss, rows):
    found = fit_arrays(X[:rows], np.full(rows, 3.0), loss=loss, chunks=1)
    assert found.converged
    assert Model(found.snapshot).predict([{"x0": 1}]) == pytest.approx([3], abs=1e-3)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("loss", "label"), [("aft", 2.0), ("poisson", 0.0)])
def test_a_likelihood_without_a_maximum_is_reported(loss, label):
    found = fit_arrays(X, np.full(len(X), label), loss=loss)
    assert not found.converged
    assert "did not converge" in found.notes()[0]


@pytest.mark.parametrize("loss", ["huber", "quantile"])
def test_a_perfect_line_is_found(loss):
    found = fit_arrays(X, 2 + 3 * X[:, 0], loss=loss)
    assert found.converged
    assert coefficients(found.snapshot, 4) == pytest.approx([2, 3, 0, 0, 0], abs=1e-7)


@pytest.mark.parametrize("optimizer", ["auto", "lbfgs", "gd", "sgd"])
@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_units_do_not_matter(optimizer, unit):
    expected = coefficients(fit_arrays(X, AMOUNTS).snapshot, 4)
    found = fit_arrays(X * unit, AMOUNTS * unit, optimizer=optimizer)
    assert found.converged
    assert coefficients(found.snapshot, 4) / [unit, 1, 1, 1, 1] == pytest.approx(expected, rel=1e-3)


def test_a_weight_equals_repetition():
    counts = RANDOM.integers(4, size=len(X))
    options = {"loss": "logistic", "l2": 0.05}
    weighted = fit_arrays(X, BITS, extra={"w": counts}, weight="w", **options)
    repeated = fit_arrays(X.repeat(counts, axis=0), BITS.repeat(counts), **options)
    assert weighted.snapshot.coefficients == pytest.approx(repeated.snapshot.coefficients)
    assert weighted.metrics["auc"] == pytest.approx(repeated.metrics["auc"])


@pytest.mark.parametrize("optimizer", ["newton", "sgd"])
def test_rows_that_spill_to_disk_give_the_same_fit(optimizer, monkeypatch):
    in_memory = fit_arrays(X, BITS, loss="logistic", optimizer=optimizer, chunks=9)
    monkeypatch.setattr(shelf, "MEMORY_BYTES", 5000)
    spilled = fit_arrays(X, BITS, loss="logistic", optimizer=optimizer, chunks=9)
    assert spilled.snapshot.coefficients == in_memory.snapshot.coefficients


def test_a_shelf_holds_only_its_budget_in_memory(monkeypatch):
    monkeypatch.setattr(shelf, "MEMORY_BYTES", 20_000)
    items, kept = [np.full(1000, float(at)) for at in range(10)], shelf.Shelf()
    for item in items:
        kept.append(item)
    assert sum(ours is given for ours, given in zip(kept, items, strict=True)) == 3
    assert np.array_equal(list(kept.drain()), items)


@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_the_snapshot_carries_the_history(loss):
    history = decode_state(fit_arrays(X, BITS, loss=loss).snapshot.state, History)
    moments = history.all_rows()
    assert moments.mean + history.layout.shifts == pytest.approx([BITS.mean(), *X.mean(axis=0)])


def test_intervals_hold_their_share_of_new_labels():
    x, signal, random = features(8000)
    y = signal + random.normal(size=len(x))
    snapshot = fit_arrays(x[:4000], y[:4000]).snapshot
    line = coefficients(snapshot, 4)
    errors = np.abs(line[0] + x[4000:] @ line[1:] - y[4000:])
    assert np.mean(errors <= Model(snapshot).margin(0.9)) == pytest.approx(0.9, abs=0.02)


def test_splines_take_their_bounds_from_all_rows_however_sorted():
    rows = sorted(labelled((SIGNAL**3).tolist()), key=lambda row: row["x"])
    found = fit_rows([{"y": 0}] * 100 + rows, formula="bs(x, df=8)", loss="huber", chunk=50)
    assert Model(found.snapshot).predict(rows) == pytest.approx(np.sort(SIGNAL**3), abs=1e-6)


def test_a_misspelt_field_in_the_formula_is_reported():
    rows = [{"x": hour, "t": f"2024-01-01T{hour:02}:00", "y": hour % 5} for hour in range(24)]
    found = fit_rows(rows, formula="log(ex) + x:t.hour + bs(t.hour, df=4)")
    (warning,) = (each for each in found.snapshot.report.warnings if "--formula" in each)
    assert "no row has the field 'ex'" in warning


def test_no_source_at_all_is_refused():
    with pytest.raises(StreamLinregError, match="no rows"):
        fit([], ModelOptions(label="y"), DescentOptions())
