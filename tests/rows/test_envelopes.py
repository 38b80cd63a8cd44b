import json

import pytest

from tests.rows.reading import as_rows, decode

OLD = {"id": 1, "x": 2, "y": 3}
NEW = {"id": 1, "x": 2, "y": 4}
KEY_ONLY = {"id": 1, "x": None, "y": None}
DECIMAL = {"name": "org.apache.kafka.connect.data.Decimal", "parameters": {"scale": "4"}}


def read(*events, label="y"):
    decoded = decode([json.dumps(event).encode() for event in events], label=label)
    retracted = decoded.columns.retracted
    signs = [
        -1 if retracted is not None and retracted[row] else 1 for row in range(len(decoded.columns))
    ]
    return list(zip(signs, as_rows(decoded.columns), strict=True)), decoded


def change(op, before, after):
    return {"before": before, "after": after, "op": op, "source": {"connector": "postgresql"}}


@pytest.mark.parametrize(
    "wrap", [lambda event: event, lambda event: {"schema": None, "payload": event}]
)
@pytest.mark.parametrize("copies", [1, 10])
def test_changes_add_new_rows_and_take_back_old_ones(wrap, copies):
    events = [
        change("r", None, OLD),
        change("u", OLD, NEW),
        change("d", NEW, None),
        change("c", None, OLD),
    ]
    rows, decoded = read(*map(wrap, events * copies))
    assert rows == [(1, OLD), (-1, OLD), (1, NEW), (-1, NEW), (1, OLD)] * copies
    assert decoded.message_indexes[:5].tolist() == [0, 1, 1, 2, 3]


@pytest.mark.parametrize(
    "event",
    [
        change("u", None, NEW),
        change("u", {"id": 1}, NEW),
        change("u", KEY_ONLY, NEW),
        change("d", None, None),
        change("d", KEY_ONLY, None),
        change("d", {"id": 1, "x": 0, "y": 0}, None),
        KEY_ONLY | {"__deleted": "true"},
    ],
)
def test_a_change_without_its_whole_old_row_is_refused_with_the_fix(event):
    rows, decoded = read(event)
    assert rows == []
    assert "REPLICA IDENTITY FULL" in decoded.rejected[0][1]


def test_an_update_that_fills_in_the_label_takes_nothing_back():
    assert read(change("u", OLD | {"y": None}, NEW))[0] == [(1, NEW)]


def test_flattened_changes_never_count_twice():
    rows, decoded = read(
        OLD | {"__deleted": "false", "__op": "c", "__lsn": 9},
        NEW | {"__op": "u"},
        OLD | {"__deleted": "true"},
    )
    assert rows == [(1, OLD), (-1, OLD)]
    assert "ExtractNewRecordState" in decoded.rejected[0][1]


def test_a_truncation_is_reported():
    assert "truncated" in read(change("t", None, None))[1].rejected[0][1]


def test_connect_logical_types_are_read_by_their_schema():
    fields = [
        {"field": "y", **DECIMAL},
        {"field": "debt", **DECIMAL},
        {"field": "any", "name": "io.debezium.data.VariableScaleDecimal"},
        {"field": "at", "name": "io.debezium.time.MicroTimestamp"},
        {"field": "on", "name": "io.debezium.time.Date"},
    ]
    row = {"y": "CSo=", "debt": "/w==", "any": {"scale": 1, "value": "CSo="}, "at": 36e8, "on": 1}
    schema = {"type": "struct", "fields": [{"field": "after", "fields": fields}]}
    [(_, found)], _ = read({"schema": schema, "payload": change("c", None, row)})
    assert found == {
        "y": 0.2346,
        "debt": -0.0001,
        "any": 234.6,
        "at": "1970-01-01T01:00:00",
        "on": "1970-01-02",
    }


def test_a_payload_at_odds_with_its_schema_is_refused():
    schema = {"fields": [{"field": "y", **DECIMAL}]}
    assert "does not match" in read({"schema": schema, "payload": {"y": "?"}})[1].rejected[0][1]


def test_a_wrapped_null_is_a_tombstone():
    _, decoded = read({"schema": None, "payload": None})
    assert (decoded.tombstones, decoded.rejected) == (1, [])


def test_a_row_that_only_resembles_an_envelope_is_a_row():
    row = {"op": "c", "before": 1, "after": 2}
    assert read(row, label="after")[0] == read(row, label=None)[0] == [(1, row)]
