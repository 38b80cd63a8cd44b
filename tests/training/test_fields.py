"""Fields that are missing, late, textual or no features at all."""

import json
import re
from dataclasses import replace

import numpy as np
import pytest

from stream_linreg.rows.growth import MAX_LEVELS, MAX_TERMS
from tests.processes import ROOT
from tests.training.streams import columns_of, feed, learner_for, noisy_plane, served, table


def learned(rows, size=250, **options):
    learner = learner_for(**options)
    for start in range(0, len(rows), size):
        learner.learn(columns_of(rows[start : start + size]))
    return learner


def documented_scorer():
    scope = {}
    exec(
        re.findall(r"```python\n(.*?)```", (ROOT / "docs/snapshot.md").read_text(), re.S)[0], scope
    )
    return scope["score"]


@pytest.mark.parametrize("options", [{}, {"l1": 0.05}, {"intercept": False}])
def test_a_scorer_that_reads_only_the_snapshot_equals_the_model(options):
    random = np.random.default_rng(0)
    rows = []
    for i in range(600):
        row = {
            "a": random.normal(),
            "b": random.normal(50),
            "city": str(random.choice(["Paris", "Oslo"])),
        }
        row["y"] = row["a"] + 2 * row["b"] + (row["city"] == "Oslo")
        row["b"] = None if i % 9 == 0 else "broken" if i % 13 == 0 else row["b"]
        rows.append(row)
    model = served(learned(rows, **options))
    asked = [*rows[:30], {"a": 1, "city": "Lima"}, {"b": 51}, {"a": 1e6, "b": "odd", "city": None}]
    snapshot, score = json.loads(model.snapshot.to_json()), documented_scorer()
    assert model.predict(asked) == pytest.approx([score(snapshot, row) for row in asked], rel=1e-12)


def test_a_column_that_is_null_at_first_is_taken_up():
    x, y = noisy_plane(2000, width=2, noise=0.1)
    gaps = [None, float("nan"), "NA", ""]
    rows = [
        {"a": a, "b": gaps[i % 4] if i < 500 else str(b), "y": label}
        for i, ((a, b), label) in enumerate(zip(x.tolist(), y.tolist(), strict=True))
    ]
    model = served(learned(rows))
    assert model.predict([{"a": 1, "b": "2.5"}]) == pytest.approx([109.5], abs=0.3)
    assert (model.snapshot.summary["b"].count, model.snapshot.summary["b"].missing) == (1500, 500)
    assert model.snapshot.summary["b"].levels is None


def test_raw_text_dates_and_a_late_column_need_no_setup():
    random = np.random.default_rng(0)
    rows = []
    for i in range(7000):
        hour, kind, extra = (
            int(random.integers(24)),
            str(random.choice(["van", "bus"])),
            random.normal(),
        )
        row = {"at": f"2024-03-{i % 28 + 1:02}T{hour:02}:10:00", "kind": kind}
        row |= {"extra": extra} if i >= 5000 else {}
        rows.append(row | {"y": 10 * (hour == 8) + 3 * (kind == "bus") + 4 * row.get("extra", 0)})
    asked = {"at": "2024-03-04T08:00:00", "kind": "bus", "extra": 1}
    assert served(learned(rows)).predict([asked]) == pytest.approx([17])


@pytest.mark.parametrize("size", [100, 20_000])
def test_ids_are_left_out_and_many_levels_share_a_bucket(size):
    random = np.random.default_rng(0)
    shops = np.where(random.random(20_000) < 0.1, 0, random.integers(0, 4000, 20_000)).tolist()
    rows = [
        {"id": f"user-{i}", "shop": f"s{shop}", "y": 9.0 * (shop == 0)}
        for i, shop in enumerate(shops)
    ]
    learner = learned(rows, size, forget="never")
    snapshot = learner.snapshot()
    assert list(snapshot.report.left_out) == ["id"]
    assert b"user-" not in snapshot.to_json()
    assert len(learner.state("rows", adaptive=False).history.layout.terms) < MAX_LEVELS + 10
    assert not snapshot.report.exact
    assert "'shop'" in snapshot.report.warnings[0]
    assert served(learner).predict([{"shop": "s0"}, {"shop": "new"}]) == pytest.approx(
        [9, 0], abs=0.1
    )


def test_a_level_that_becomes_frequent_late_wins_a_place():
    rows = [{"shop": f"s{i % 600}", "y": 0.0} for i in range(3000)]
    rows += [{"shop": "hit" if i % 2 else f"s{i % 600}", "y": 5.0 * (i % 2)} for i in range(10_000)]
    assert "shop=hit" in learned(rows, 1000, forget="never").snapshot().coefficients


def test_a_panel_whose_first_rows_all_differ_is_no_id():
    rows = [{"store": f"s{store}", "y": store + 0.0} for _ in range(3) for store in range(400)]
    model = served(learned(rows, forget="never"))
    assert model.predict([{"store": "s0"}, {"store": "s399"}]) == pytest.approx([0, 399], abs=1e-8)
    assert model.snapshot.report.exact


def test_fields_past_the_width_limit_are_named_not_learned():
    x = np.random.default_rng(0).normal(size=(3, MAX_TERMS + 5))
    learner = learner_for(forget="never")
    feed(learner, table(x, [1, 2, 3]))
    report = learner.snapshot().report
    assert f"x{MAX_TERMS + 4}" in report.left_out
    assert not report.exact


def test_a_leaking_label_is_pointed_out():
    x, _ = noisy_plane(500)
    learner = learner_for()
    feed(learner, table(x, x[:, 0] + x[:, 2]))
    (warning,) = learner.snapshot().report.warnings
    assert "'x0'" in warning
    assert "'x2'" in warning
    assert "'x1'" not in warning


@pytest.mark.parametrize(
    "options", [{}, {"forget": "never"}, {"forget": "5"}, {"optimizer": "sgd"}, {"l1": 1}]
)
@pytest.mark.parametrize(
    "rows",
    [
        [{"y": 4}],
        [{"x": 1, "y": 4}],
        [{"x": i, "y": 4} for i in range(200)],
        [{"c": "only", "y": 4}] * 200,
        [{"x": 1, "w": 0, "y": 9}] * 30 + [{"x": 1, "y": 4, "w": 1}],
    ],
)
def test_degenerate_streams_give_a_valid_snapshot(rows, options):
    assert learner_for(**options).snapshot() is None
    model = served(learned(rows, 7, weight="w" if "w" in rows[0] else None, **options))
    if options.get("optimizer") != "sgd":
        assert model.predict(rows[-1:]) == pytest.approx([4])
    assert model.snapshot.report.overall.r2 is None


def test_a_misspelt_name_in_the_options_is_pointed_out():
    rows = [{"area": i, "at": {"x": i % 3}, "y": i % 5} for i in range(20)]
    snapshot = learned(rows, features=("aera", "at"), formula="log(area) + sqrt(nope)").snapshot()
    assert [line.split("'")[1] for line in snapshot.report.warnings] == ["aera", "nope"]


def test_a_category_whose_rows_are_all_retracted_is_still_a_category():
    rows = [{"x": i, "y": i % 7} for i in range(50)]
    extra = columns_of([{"x": 1, "g": "a", "y": 2}, {"x": 2, "g": "b", "y": 3}])
    learner = learned(rows)
    learner.learn(extra)
    learner.learn(replace(extra, retracted=np.ones(2, bool)))
    assert [field.kind for field in learner.snapshot().fields] == ["number", "category"]


def test_many_rare_fields_do_not_wreck_the_early_predictions():
    random = np.random.default_rng(0)
    effects, rows = random.normal(size=200), []
    for _ in range(1024):
        values = {int(k): random.normal(3) for k in random.choice(200, 5, replace=False)}
        label = sum(effects[k] * value for k, value in values.items()) + random.normal()
        rows.append({f"f{k}": value for k, value in values.items()} | {"y": label})
    outcome = learner_for().learn(columns_of(rows), block=64)
    by_block = (outcome.predictions - outcome.labels)[64:].reshape(-1, 64).std(axis=1)
    assert by_block.max() < 1.5 * outcome.labels.std()


def test_an_unseen_level_is_flagged_and_a_refusal_names_only_the_rows_own_fields():
    model = served(learned([{"city": "oslo", "y": 1}, {"city": "rome", "y": 2}]))
    scores = model.score(
        columns_of([{"city": "oslo", "junk": 1}, {"city": "Oslo"}, {"ctiy": "rome"}])
    )
    assert scores.unseen["city"].tolist() == [False, True, False]
    assert scores.errors[2].reason.endswith("unknown fields: 'ctiy'")
