import pytest

from stream_linreg.store.checkpoints import Checkpoints
from stream_linreg.store.records import Heartbeat
from stream_linreg.store.status import read_status
from stream_linreg.store.store import Store
from tests.store.building import at, begin_next, snapshot_of

NOW = 1000.0


@pytest.fixture
def store(tmp_path):
    """Version 1 holds 10 offsets of each of two partitions, and version 2 holds 20."""
    store = Store(tmp_path)
    checkpoints = Checkpoints(store.objects, begin_next(store))
    for n in (1, 2):
        saved = checkpoints.write([at(0, 10 * n, rejected=n), at(1, 10 * n, tombstones=3)])
        store.publish(snapshot_of(n, saved))
    return store


def beat(store, worker, partitions, offset=20, ago=0, **fields):
    positions = [at(partition, offset).position for partition in partitions]
    usual = {"time": NOW - ago, "last_progress": NOW - ago, "generation": 1, "unread": 0}
    store.beat(Heartbeat(worker=worker, positions=positions, all_partitions=2, **usual | fields))


def test_counts_and_lag_are_those_of_the_version_that_the_reader_has(store):
    beat(store, "a", [0, 1], offset=25, unread=100)
    behind, current = read_status(store, 1, NOW), read_status(store, None, NOW)
    assert (behind.rows_learned, behind.rows_rejected, behind.lag) == (20, 1, 130)
    assert (current.rows_learned, current.rows_rejected, current.lag) == (40, 2, 110)
    assert current.tombstones == 3


def test_lag_is_unknown_until_every_partition_is_reported(store):
    beat(store, "a", [0])
    assert read_status(store, now=NOW).lag is None
    beat(store, "b", [1], unread=None)
    assert read_status(store, now=NOW).lag is None
    beat(store, "b", [1])
    assert read_status(store, now=NOW).lag == 0


def test_a_silent_worker_is_a_stall_until_another_takes_over(store):
    beat(store, "a", [0])
    beat(store, "b", [1], ago=11, rows_per_second=50.0)
    status = read_status(store, now=NOW)
    assert (status.stalled, status.lag, status.rows_per_second) == (True, None, 0)
    assert "worker b has gone silent" in status.problem

    beat(store, "a", [0, 1])
    status = read_status(store, now=NOW)
    assert (status.stalled, status.lag, status.problem) == (False, 0, None)
    assert [(w.state, len(w.partitions)) for w in status.workers] == [
        ("running", 2),
        ("stalled", 0),
    ]


def test_a_worker_that_beats_but_does_not_move_is_a_stall(store):
    beat(store, "a", [0, 1], unread=5, last_progress=NOW - 31, problem="the registry is down")
    status = read_status(store, now=NOW)
    assert (status.stalled, status.lag, status.problem) == (True, 5, "the registry is down")


def test_a_failure_is_shown_until_a_new_worker_runs_and_a_clean_stop_is_none(store):
    beat(store, "a", [0, 1], ago=100, state="failed", problem="offsets expired")
    status = read_status(store, now=NOW)
    assert (status.stalled, status.problem) == (True, "offsets expired")
    beat(store, "b", [0, 1], ago=50, state="stopped")
    status = read_status(store, now=NOW)
    assert (status.stalled, status.problem) == (False, None)


def test_a_rebuild_shows_its_own_lag_beside_the_served_counts(store):
    begin_next(store)
    beat(store, "a", [0, 1], offset=5, generation=2, unread=30, unpublished=10)
    status = read_status(store, now=NOW)
    assert (status.rebuilding, status.rows_learned, status.lag) == (True, 40, 40)
