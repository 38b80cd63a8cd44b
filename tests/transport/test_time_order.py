import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from stream_linreg.rows.messages import Messages
from stream_linreg.transport.interface import DeadLetter, Fetch, Partition, RejectedBatch
from stream_linreg.transport.time_order import TimeOrder, in_time_order

PARTITIONS = [Partition("rows", 0), Partition("rows", 1), Partition("labels", 0)]
NOW = 1000


def fetched(partition, offsets, times, end, rejected=()):
    values = [None if offset == 3 else b"%d" % offset for offset in offsets]
    arrays = (np.array(each, np.int64) for each in ([0] * len(offsets), offsets, times))
    return Fetch(Messages.of(values), [partition], *arrays, {partition: end}, rejected=rejected)


@given(st.lists(st.lists(st.integers(0, 50)).map(sorted), min_size=3, max_size=3), st.randoms())
@settings(max_examples=150, deadline=None)
def test_however_partitions_are_read_each_record_comes_once_and_in_time(logs, random):
    logs, read = dict(zip(PARTITIONS, logs, strict=True)), dict.fromkeys(PARTITIONS, 0)
    order, times, seen = TimeOrder(read), [], {partition: [] for partition in PARTITIONS}
    unfinished = set(PARTITIONS)
    while unfinished:
        partition = random.choice(sorted(unfinished - order.ahead))
        start = read[partition]
        stop = read[partition] = min(len(logs[partition]), start + random.randint(1, 9))
        order.add(fetched(partition, range(start, stop), logs[partition][start:stop], stop), NOW)
        if stop == len(logs[partition]):
            order.has_read(partition, NOW)
            unfinished.remove(partition)
        fetch = order.release()
        for index in in_time_order(fetch.timestamps, fetch.partition_indexes):
            offset = fetch.offsets[index]
            assert fetch.messages[index] == (b"" if offset == 3 else b"%d" % offset)
            assert fetch.messages.tombstones[index] == (offset == 3)
            seen[fetch.partitions[fetch.partition_indexes[index]]].append(offset)
            times.append(fetch.timestamps[index])
        assert all(len(seen[own]) == position for own, position in fetch.positions.items())
        assert order.held == sum(read.values()) - len(times)
    assert times == sorted(time for log in logs.values() for time in log)
    assert seen == {partition: list(range(len(log))) for partition, log in logs.items()}


def test_a_rejected_batch_is_told_when_the_position_passes_it():
    rows, _, labels = PARTITIONS
    damage = [RejectedBatch(DeadLetter(rows, at, "damaged", b"", 0), 1) for at in (1, 5)]
    order = TimeOrder({rows: 0, labels: 0})
    order.add(fetched(rows, [0, 2, 4], [10, 20, 30], 6, damage), NOW)
    order.has_read(labels, 20)
    first = order.release()
    order.has_read(labels, 30)
    second = order.release()
    assert (first.positions, first.rejected) == ({rows: 4}, damage[:1])
    assert (second.positions, second.rejected) == ({rows: 6}, damage[1:])


def test_a_record_from_the_future_does_not_wait_for_its_time():
    rows, _, labels = PARTITIONS
    order = TimeOrder({rows: 0, labels: 0})
    order.add(fetched(rows, [0], [NOW * 1000], 1), NOW)
    order.has_read(labels, NOW)
    assert order.release().positions == {rows: 1}
