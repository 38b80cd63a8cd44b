"""The join against a plain model of it, and its checkpoints against the join."""

import tempfile
from collections import Counter
from unittest import mock

import msgspec
from hypothesis import given, settings
from hypothesis import strategies as st

from stream_linreg.service.joining import journal
from stream_linreg.service.joining.join import ENTRY_BYTES, Join
from stream_linreg.service.joining.journal import Journal
from stream_linreg.store.checkpoint_file import pack
from stream_linreg.store.objects import open_objects

TIMEOUT, PLENTY = 10, 1 << 30

# Each is a step in time, which may go back, an id, and the halves that the message holds.
steps = st.tuples(
    st.integers(-2, 5), st.sampled_from("abcdef"), st.sampled_from(["row", "label", "row label"])
)


def messages(script):
    time = 100
    for number, (step, key, kinds, *rest) in enumerate(script):
        time += step
        yield time, key, {kind: f"{kind} {number}".encode() for kind in kinds.split()}, *rest


def take(join, time, key, halves):
    join.advance(time)
    return join.add(key, halves.get("row"), halves.get("label"))


def modelled(script):
    clock, known, pairs, lost, counts = 0, {}, [], [], Counter()
    for time, key, halves in messages(script):
        clock = max(clock, time)
        for old in [old for old, (since, _) in known.items() if clock - since > TIMEOUT]:
            if len(held := known.pop(old)[1]) == 1:
                counts[f"{next(iter(held))}s_expired"] += 1
                lost += [held["label"]] if "label" in held else []
        held = known.get(key, (None, {}))[1]
        if halves.keys() <= held.keys():
            counts["duplicate_labels" if "label" in halves else "duplicate_rows"] += 1
            continue
        known[key] = clock, (both := halves | held)
        if len(both) == 2:
            pairs.append((both["row"], both["label"]))
    counts.update(f"{next(iter(held))}s_waiting" for _, held in known.values() if len(held) == 1)
    return pairs, lost, +(counts + Counter(joined=len(pairs)))


@given(st.lists(steps, max_size=60))
@settings(max_examples=300, deadline=None)
def test_pairs_lost_labels_and_counts_are_those_of_a_plain_model(script):
    join = Join(TIMEOUT, PLENTY)
    pairs = [pair for message in messages(script) if (pair := take(join, *message))]
    lost = [entry.body for entry, _ in join.lost_labels]
    assert (pairs, lost, +Counter(msgspec.structs.asdict(join.counts))) == modelled(script)


@given(
    st.lists(st.tuples(steps, st.sampled_from(["", "save", "restart"])), min_size=20, max_size=60),
    st.sampled_from([2, 4, 1000]),
    st.sampled_from([1, 2, 4]),
    st.sampled_from([TIMEOUT, 1000]),
)
@settings(max_examples=200, deadline=None)
def test_a_join_that_is_restored_goes_on_as_an_unbroken_one(script, room, per_segment, timeout):
    memory = room * (ENTRY_BYTES + 10)
    unbroken, join = Join(timeout, memory), Join(timeout, memory)
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.object(journal, "SMALLEST_SEGMENT", per_segment * ENTRY_BYTES),
        mock.patch("os.fsync"),
    ):
        objects = open_objects(folder)
        kept = Journal(objects, join)
        for number, (*message, then) in enumerate(messages((*s, then) for s, then in script)):
            assert take(join, *message) == take(unbroken, *message)
            assert join.size <= memory
            if then:
                position, state = kept.checkpoint(f"{number:03}")
                assert kept.tidy(f"{number:03}")
            if then == "restart":
                join = Join(timeout, memory)
                kept = Journal(objects, join)
                assert kept.load(state, position.join)
            assert (join.since(0), join.counts) == (unbroken.since(0), unbroken.counts)


def test_finished_ids_make_room_before_any_half_that_waits():
    join = Join(TIMEOUT, 100 * ENTRY_BYTES)
    join.add("patient", b"row", None)
    for number in range(1000):
        join.add(str(number), b"row", b"label")
    assert join.add("patient", None, b"label") == (b"row", b"label")


def test_past_its_memory_the_oldest_halves_go_and_are_counted():
    join = Join(TIMEOUT, 10 * (ENTRY_BYTES + 2))
    for key in "abcdefghijklm":
        join.add(key, *((None, b"l") if key == "b" else (b"r", None)))
    counts = join.counts
    assert (counts.rows_waiting, counts.rows_evicted, counts.labels_evicted) == (10, 2, 1)
    assert [(entry.id, fate) for entry, fate in join.lost_labels] == [("b", "evicted")]


def test_checkpoints_write_what_is_new_however_much_is_waiting(tmp_path):
    join = Join(PLENTY, PLENTY)
    kept = Journal(open_objects(tmp_path), join)

    def stored():
        return sum(file.stat().st_size for file in (tmp_path / "waiting").iterdir())

    for number in range(200_000):
        join.add(str(number), b"x" * 100, None)
    kept.checkpoint("writer")
    before, largest = stored(), 0
    for turn in range(100):
        for number in range(turn * 50, turn * 50 + 50):
            join.add(str(number * 37), None, b"y")
        largest = max(largest, len(kept.checkpoint("writer").state))
    assert before > 20_000_000
    assert stored() - before < 200_000
    assert largest < 50_000


def test_a_segment_stays_while_any_checkpoint_names_it(tmp_path):
    objects, join = open_objects(tmp_path), Join(TIMEOUT, PLENTY)
    kept = Journal(objects, join)
    for number in range(5000):
        join.add(str(number), b"row", None)
    objects.create("checkpoints/old", pack([kept.checkpoint("1")]))
    objects.create("waiting/2.1", b"of a later writer, whose checkpoint is still to come")
    join.advance(TIMEOUT + 1)
    kept.checkpoint("1")
    kept.tidy("1")
    assert objects.names("waiting") == ["1.1", "2.1"]
    objects.delete(["checkpoints/old"])
    kept.tidy("1")
    assert objects.names("waiting") == ["2.1"]
