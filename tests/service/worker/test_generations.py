"""Other options, rebuilds, rewinds and batch fits, on the local log."""

import json
import time

import pytest

from stream_linreg.errors import StreamLinregError
from stream_linreg.service.worker import publisher
from stream_linreg.store import thinning
from stream_linreg.store.lineage import rewind
from stream_linreg.store.store import Store
from stream_linreg.transport import local_log
from tests.processes import refusal, run
from tests.service.worker.helpers import (
    assert_is_batch_fit,
    learn,
    learning,
    make_rows,
    send,
    served,
    status,
)

GOOD, BAD, LATER = make_rows(200), make_rows(100, 1, slope=-40), make_rows(150, 2)


def learn_each(store, *stretches, **settings):
    """The version after each stretch of rows."""
    versions = []
    for rows in stretches:
        send(store, rows)
        versions.append(learn(store, **settings)["version"])
    return versions


def test_penalties_may_change_on_a_restart(tmp_path):
    send(tmp_path, GOOD)
    plain = learn(tmp_path, model={"forget": "never"})
    ridge = learn(tmp_path, model={"forget": "never", "l2": 1.0})
    assert (ridge["version"], ridge["rows"]) == (plain["version"] + 1, 200)
    assert ridge["coefficients"]["a"] < 0.5 * plain["coefficients"]["a"]
    assert Store(tmp_path).generation_number() == 1


def test_other_options_need_a_rebuild(tmp_path):
    (old,) = learn_each(tmp_path, GOOD)
    with pytest.raises(StreamLinregError, match=r"no --ignore, not --ignore b: .*--rebuild"):
        learn(tmp_path, model={"ignore": ("b",)})
    rebuilt = learn(tmp_path, model={"ignore": ("b",)}, rebuild=True)
    assert rebuilt["version"] > old
    assert_is_batch_fit(rebuilt, GOOD, features=("a",))
    assert learn(tmp_path, model={"ignore": ("b",)}) == rebuilt


def test_the_old_model_is_served_until_a_rebuild_has_caught_up(tmp_path, monkeypatch):
    learn_each(tmp_path, GOOD, LATER)
    old, read = served(tmp_path), local_log.LocalSource._read
    monkeypatch.setattr(local_log, "POLL_BYTES", 1)
    with monkeypatch.context() as halfway:
        halfway.setattr(local_log.LocalSource, "_read", lambda s: None if s._position else read(s))
        with learning(tmp_path, model={"ignore": ("b",)}, rebuild=True) as wait_for:
            wait_for(lambda: status(tmp_path).rebuilding and status(tmp_path).lag == 350)
            wait_for(lambda: Store(tmp_path).heartbeats()[0].positions[0].offset == 200)
    assert served(tmp_path) == old
    # With the flag still on, as under a supervisor, it goes on from where it was.
    rebuilt = learn(tmp_path, model={"ignore": ("b",)}, rebuild=True)
    assert_is_batch_fit(rebuilt, GOOD + LATER, features=("a",))
    assert rebuilt["manifest"]["generation"] == 2


def test_a_rewind_takes_back_a_mistaken_rebuild(tmp_path):
    (good,) = learn_each(tmp_path, GOOD)
    with pytest.raises(StreamLinregError, match="no row has the label"):
        learn(tmp_path, model={"label": "typo"}, rebuild=True)
    rewind(Store(tmp_path), good)
    learn_each(tmp_path, LATER)
    assert_is_batch_fit(served(tmp_path), GOOD + LATER)


def test_a_rebuild_on_a_trimmed_log_says_what_it_would_miss(tmp_path, monkeypatch):
    monkeypatch.setattr(publisher, "KEPT_MESSAGES", 0)
    monkeypatch.setattr(thinning, "KEPT_NEWEST", 1)
    monkeypatch.setattr(thinning, "HORIZON_SECONDS", 0)
    (first,) = learn_each(tmp_path, GOOD)
    Store(tmp_path).pin(first)
    learn_each(tmp_path, BAD, LATER)
    with pytest.raises(StreamLinregError, match=r"offsets 0 to 199; add --from earliest"):
        learn(tmp_path, rebuild=True)
    Store(tmp_path).unpin()
    assert_is_batch_fit(learn(tmp_path, rebuild=True, start="earliest"), BAD + LATER)


def test_an_old_pin_holds_the_log_back_only_so_far_and_can_still_be_rewound_to(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(publisher, "KEPT_MESSAGES", 0)
    monkeypatch.setattr(publisher, "MOST_MESSAGES", 150)
    monkeypatch.setattr(publisher, "KEPT_NEWEST", 1)
    (first,) = learn_each(tmp_path, GOOD)
    Store(tmp_path).pin(first)
    learn_each(tmp_path, BAD, BAD + BAD[:50])
    with pytest.raises(StreamLinregError, match="offsets 0 to 299"):
        learn(tmp_path, rebuild=True)
    rewind(Store(tmp_path), first)
    Store(tmp_path).unpin()
    learn_each(tmp_path, LATER)
    assert_is_batch_fit(served(tmp_path), GOOD + LATER)


def test_from_counts_for_a_new_store_only_and_a_rebuild_remembers_it(tmp_path):
    send(tmp_path, BAD)
    assert learn(tmp_path, start="latest") is None
    learn_each(tmp_path, GOOD, LATER, start="latest")
    assert_is_batch_fit(served(tmp_path), GOOD + LATER)
    assert_is_batch_fit(learn(tmp_path, rebuild=True), GOOD + LATER)


def test_from_takes_a_time(tmp_path):
    send(tmp_path, BAD)
    time.sleep(0.01)
    start = time.strftime("%FT%T", time.gmtime(now := time.time())) + f"{now % 1:.3f}"[1:]
    time.sleep(0.01)
    send(tmp_path, GOOD)
    assert_is_batch_fit(learn(tmp_path, start=start), GOOD)


def test_a_running_worker_follows_a_rewind_past_a_bad_stretch(tmp_path):
    good, bad = learn_each(tmp_path, GOOD, BAD)
    with learning(tmp_path) as wait_for:
        said = run("rewind", "--store", tmp_path, "--to", good)
        assert said == f"Version {bad + 1} goes on from version {good}, and skips 100 offsets.\n"
        assert_is_batch_fit(served(tmp_path), GOOD)
        send(tmp_path, LATER)
        wait_for(lambda: served(tmp_path)["rows"] > 200)
    assert_is_batch_fit(served(tmp_path), GOOD + LATER)
    assert served(tmp_path)["coefficients"]["a"] == pytest.approx(3, abs=0.5)
    assert status(tmp_path).offsets_skipped == 100


def test_a_rewind_can_skip_a_stretch_in_the_middle(tmp_path):
    good, bad, last = learn_each(tmp_path, GOOD, BAD, LATER)
    with pytest.raises(StreamLinregError, match="learned twice"):
        rewind(Store(tmp_path), bad, resume_at=good)
    rewind(Store(tmp_path), good, resume_at=bad)
    assert_is_batch_fit(learn(tmp_path), GOOD + LATER)
    rewind(Store(tmp_path), last, resume_at=last)
    assert_is_batch_fit(learn(tmp_path), GOOD + BAD + LATER)


def test_damaged_checkpoints_are_relearned_unless_the_log_cannot_restore_them(tmp_path):
    def damage_all():
        for file in (tmp_path / "checkpoints").iterdir():
            file.write_bytes(file.read_bytes()[:-1])

    good, _ = learn_each(tmp_path, GOOD, BAD)
    damage_all()
    with pytest.raises(StreamLinregError, match=f"checkpoint of version {good} is damaged"):
        rewind(Store(tmp_path), good)
    (latest,) = learn_each(tmp_path, LATER)
    assert_is_batch_fit(served(tmp_path), GOOD + BAD + LATER)
    rewind(Store(tmp_path), latest)
    damage_all()
    with pytest.raises(StreamLinregError, match=r"every checkpoint of .* is damaged"):
        learn(tmp_path)


def test_pin_and_unpin_choose_the_served_snapshot(tmp_path):
    good, bad = learn_each(tmp_path, GOOD, BAD)
    run("pin", good, "--store", tmp_path)
    learn_each(tmp_path, LATER)
    assert json.loads(run("snapshot", "--store", tmp_path))["version"] == good
    assert json.loads(run("snapshot", "--store", tmp_path, "--at", bad))["rows"] == 300
    run("unpin", "--store", tmp_path)
    assert served(tmp_path)["version"] > bad
    assert "there is no store at" in refusal("pin", 1, "--store", tmp_path / "typo")


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fit")
    (folder / "rows.jsonl").write_text("\n".join(json.dumps(row | {"id": 1}) for row in GOOD))
    run("fit", folder / "rows.jsonl", "--label", "y", "--ignore", "id", "-o", folder / "model.json")
    return folder / "model.json"


def test_a_batch_fit_plus_the_stream_equals_the_fit_on_all(tmp_path, fitted):
    assert_is_batch_fit(learn(tmp_path, init=fitted), GOOD)
    later = [row | {"id": n} for n, row in enumerate(LATER)]
    learn_each(tmp_path, later[:50], later[50:], init=fitted)
    assert_is_batch_fit(served(tmp_path), GOOD + LATER)


def test_a_batch_fit_that_cannot_be_taken_up_is_refused(tmp_path, fitted):
    with pytest.raises(StreamLinregError, match="fitted with --ignore id, not --ignore b"):
        learn(tmp_path, init=fitted, model={"ignore": ("b",)})
    learn_each(tmp_path, LATER, model={"ignore": ("id",)})
    with pytest.raises(StreamLinregError, match="not made from this --init"):
        learn(tmp_path, init=fitted)
