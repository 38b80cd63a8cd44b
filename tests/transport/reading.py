"""Driving a source as a worker does, and turning fetches into plain values."""

import time


def until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return result


def items(messages):
    return [None if messages.tombstones[i] else messages[i] for i in range(len(messages))]


def records_of(fetch):
    """Each as (partition number, offset, timestamp, key, value)."""
    numbers = [fetch.partitions[index].number for index in fetch.partition_indexes]
    columns = fetch.offsets.tolist(), fetch.timestamps.tolist(), items(fetch.keys)
    return list(zip(numbers, *columns, items(fetch.messages), strict=True))


def assigned(source):
    def poll():
        assert len(source.poll(0.1).messages) == 0
        owned = source.new_assignment()
        return None if owned is None else [owned]

    return until(poll)[0]


def start(source, offset=None):
    owned = sorted(assigned(source))
    earliest = source.offsets_at(owned, "earliest")
    source.seek(earliest if offset is None else dict.fromkeys(owned, offset))
    return source


def fetches_to_end(source):
    fetches = []
    until(lambda: fetches.append(source.poll(0.1)) or source.lag() == 0)
    return fetches


def read_to_end(source):
    records = [record for fetch in fetches_to_end(source) for record in records_of(fetch)]
    return sorted(records, key=lambda record: record[0])


def next_values(source, count):
    values = []
    until(lambda: values.extend(items(source.poll(0.1).messages)) or len(values) >= count)
    return values
