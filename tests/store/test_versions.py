import subprocess
import sys
import time
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stream_linreg.errors import StreamLinregError
from stream_linreg.store.checkpoints import Checkpoints
from stream_linreg.store.store import Store
from stream_linreg.store.thinning import HORIZON_SECONDS, KEPT_NEWEST, thin, versions_to_keep
from tests.store.building import at, begin_next, snapshot_of


def test_an_empty_store_serves_nothing_and_is_left_untouched(tmp_path):
    store = Store(tmp_path / "none")
    assert (store.head().served, store.served(), store.versions()) == (None, None, [])
    assert store.generation() is None and not (tmp_path / "none").exists()


def test_a_number_is_published_once_even_after_it_was_thinned(where):
    store, sleeper = Store(where), Store(where)
    assert all(store.publish(snapshot_of(version)) for version in (1, 2, 3))
    store.drop([2])
    assert not sleeper.publish(snapshot_of(3, generation=2))
    assert not sleeper.publish(snapshot_of(2))
    assert [(i.version, i.manifest.generation) for i in sleeper.versions()] == [(1, 1), (3, 1)]


def test_a_pinned_version_is_served_until_it_is_unpinned(where):
    store = Store(where)
    for version in (1, 2, 3):
        store.publish(snapshot_of(version))
    for version in (2, 1):
        store.pin(version)
        assert store.head() == (3, version)
    data = store.snapshot_bytes(1)
    store.drop([1])
    assert store.served() == (1, data)
    store.unpin()
    assert store.served()[0] == 3
    with pytest.raises(StreamLinregError, match="does not keep version 1: the nearest are 2, 3"):
        store.pin(1)


def test_a_damaged_version_is_passed_over(tmp_path):
    store = Store(tmp_path)
    store.publish(snapshot_of(1))
    store.objects.create("versions/000000000002.json", b'{"format": 1, "vers')
    assert Store(tmp_path).latest().version == 1


def test_thinning_keeps_each_remaining_version_rewindable(tmp_path):
    store = Store(tmp_path)
    checkpoints = Checkpoints(store.objects, begin_next(store))
    for version in range(1, 101):
        store.publish(snapshot_of(version, checkpoints.write([at(0, version)])))
    store.pin(7)
    kept = thin(store, checkpoints, time.time() + HORIZON_SECONDS)
    assert [info.version for info in kept] == [7, *range(101 - KEPT_NEWEST, 101)]
    assert store.version_numbers() == [info.version for info in kept]
    files = {file for file in store.objects.names("checkpoints") if not file.endswith(".0.0")}
    assert files == {file for info in kept for file in info.manifest.checkpoints}


@pytest.mark.parametrize("pause", [0.1, 7.0, 600.0])
def test_history_stays_small_and_evenly_spread(pause):
    created, now = {}, 1.8e9
    for version in range(1, 10_001):
        now += pause
        created[version] = now
        if version % 20 == 0:
            created = {kept: created[kept] for kept in versions_to_keep(created, now)}
            assert len(created) < 120
    ages = sorted(now - at for at in created.values())
    assert ages[-1] > min(10_000 * pause, HORIZON_SECONDS) / 2
    assert all(older < 2 * age for age, older in pairwise(ages[9:]))


@given(st.lists(st.floats(0.1, 5000), min_size=KEPT_NEWEST + 1, max_size=90))
def test_the_version_before_a_long_silence_outlives_a_burst(pauses):
    times = [1.8e9, 1.8e9 + sum(pauses)]
    for pause in pauses:
        times.append(times[-1] + pause)
    assert 0 in versions_to_keep(dict(enumerate(times)), times[-1])


def test_reading_the_store_loads_no_learner():
    code = "import sys, stream_linreg.store.status; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "stream_linreg.store.store" in loaded
    assert not {"numba", "stream_linreg.training", "obstore"}.intersection(loaded)
