import time

import pytest
from msgspec.structs import replace

from stream_linreg.errors import StreamLinregError
from stream_linreg.store import checkpoint_file
from stream_linreg.store.checkpoint_file import INDEX_BYTES, pack, unpack
from stream_linreg.store.checkpoints import Checkpoints
from stream_linreg.store.records import JoinRules, Origin
from stream_linreg.store.store import Store
from tests.store.building import at, begin_next, name


@pytest.fixture
def store(where):
    store = Store(where)
    begin_next(store)
    return store


def writer(store):
    time.sleep(0.002)  # Writers are ordered by the millisecond of their start.
    return Checkpoints(store.objects, store.generation())


def recovered(store):
    reader = writer(store)
    reader.refresh()
    return [reader.best[name(partition)].state for partition in (0, 1)]


def test_any_cut_or_flipped_bit_is_noticed():
    checkpoints = [at(0, 5, rejected=2), at(1, 0, b""), at(2, 7)]
    data = pack(checkpoints)
    assert unpack(data) == checkpoints
    for place in range(len(data)):
        assert unpack(data[:place]) is None
        for bit in range(8):
            flipped = data[:place] + bytes([data[place] ^ 1 << bit]) + data[place + 1 :]
            assert unpack(flipped) is None
    assert unpack(bytes(len(data))) is None


def test_a_later_format_is_refused_and_not_taken_for_damage(monkeypatch):
    with monkeypatch.context() as later:
        later.setattr(checkpoint_file, "FORMAT", 2)
        data = pack([at(0, 1)])
    with pytest.raises(StreamLinregError, match=r"format 2.*upgrade"):
        unpack(data)


def test_the_highest_offset_wins_whoever_wrote_last(store):
    zombie, owner = writer(store), writer(store)
    owner.write([at(0, 20)])
    zombie.write([at(0, 10), at(1, 4)])
    assert recovered(store) == [b"state at 20", b"state at 4"]


def test_at_one_offset_the_later_owner_wins(store):
    former, later = writer(store), writer(store)
    later.write([at(0, 10, b"later")])
    former.write([at(0, 10, b"former")])
    assert recovered(store)[0] == b"later"


def test_where_labels_are_joined_one_file_wins_whole(store):
    joined = replace(store.generation(), origin=Origin(join=JoinRules("id", 60, 1)))
    one, rival, reader = (Checkpoints(store.objects, joined) for _ in range(3))
    one.write([at(0, 30), at(1, 5)])
    rival.write([at(0, 10), at(1, 20)])
    reader.refresh()
    assert [reader.best[name(n)].position.offset for n in (0, 1)] == [30, 5]


def test_damaged_files_give_way_to_older_ones_down_to_the_seed(store):
    owner, long = writer(store), bytes(2 * INDEX_BYTES)
    files = [owner.write([at(0, n), at(1, n, long)])[0].file for n in (1, 2)]
    assert recovered(store) == [b"state at 2", long]
    for file, left in zip(files[::-1], ([b"state at 1", long], [b"", b""]), strict=True):
        key = f"checkpoints/{file}"
        store.objects.replace(key, store.objects.get(key)[:-1])
        assert recovered(store) == left


def test_checkpoints_of_another_generation_are_not_seen(store):
    stale = writer(store)
    begin_next(store)
    stale.write([at(0, 99)])
    assert recovered(store) == [b"", b""]


def test_pruning_spares_fallbacks_rewind_points_and_what_it_has_not_read(store):
    old = [saved.file for saved in writer(store).write([at(0, 50)])]
    begin_next(store)
    seed = [file for file in store.objects.names("checkpoints") if file.startswith("000002")]
    departed, publisher = writer(store), writer(store)
    gone = [departed.write([at(0, n)])[0].file for n in range(1, 4)]
    own = [publisher.write([at(0, n)])[0].file for n in range(4, 10)]
    publisher.refresh()
    unread = writer(store).write([at(1, 1)])[0].file

    publisher.prune(store.objects.names("checkpoints"), referenced={old[0], gone[1]})

    assert set(store.objects.names("checkpoints")) == {*old, *seed, gone[1], *own[-3:], unread}
