from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stream_linreg.rows.arrow import columns_from_arrow
from tests.rows.reading import as_rows, decode


def stream(table, compression=None):
    sink = pa.BufferOutputStream()
    options = pa.ipc.IpcWriteOptions(compression=compression)
    with pa.ipc.new_stream(sink, table.schema, options=options) as writer:
        writer.write(table)
    return sink.getvalue().to_pybytes()


@pytest.mark.parametrize(
    ("value", "kind", "expected"),
    [
        (3, pa.uint8(), {"a": 3}),
        (2**60 + 1, pa.int64(), {"a": 2**60}),
        (True, pa.bool_(), {"a": 1}),
        (Decimal("0.2346"), pa.decimal128(9, 4), {"a": 0.2346}),
        (" 12.5", pa.string(), {"a": 12.5}),
        ("b", pa.string_view(), {"a": "b"}),
        ("b", pa.dictionary(pa.int8(), pa.string()), {"a": "b"}),
        (b"\x01", pa.binary(), {"a": "0x01"}),
        (date(2024, 1, 2), pa.date32(), {"a": "2024-01-02"}),
        (
            datetime(2024, 1, 2, 3, tzinfo=UTC),
            pa.timestamp("s", "+02:00"),
            {"a": "2024-01-02 05:00:00"},
        ),
        (timedelta(minutes=1), pa.duration("ms"), {"a": 60}),
        ({"b": {"c": 1}}, None, {"a.b.c": 1}),
        ([1, None, 2], None, {"a[0]": 1, "a[2]": 2}),
        ([1, 2], pa.list_(pa.float32(), 2), {"a[0]": 1, "a[1]": 2}),
        ([("k", 1)], pa.map_(pa.string(), pa.int8()), {"a.k": 1}),
        (None, pa.null(), {}),
    ],
)
@pytest.mark.parametrize("container", [pa.table, pa.record_batch])
def test_arrow_types_read_as_json_would(value, kind, expected, container):
    table = container({"a": pa.array([value, None, value], kind)})
    columns, reasons = columns_from_arrow(table.slice(1), keep_text=(), vector=None)
    assert (as_rows(columns), reasons) == ([{}, expected], {})
    assert len(columns_from_arrow(table.slice(0, 0))[0]) == 0


def test_codes_and_vectors():
    table = pa.table({"c": [2**53 + 1, 8, None], "v": [[1, 2], None, [1, None]]})
    columns, reasons = columns_from_arrow(table, keep_text=["c"], vector="v")
    assert as_rows(columns)[:2] == [{"c": str(2**53 + 1), "v": {0: 1, 1: 2}}, {"c": "8"}]
    assert list(reasons) == [2]


@pytest.mark.parametrize("compression", [None, "lz4", "zstd"])
def test_arrow_and_json_messages_mix_in_order(compression):
    def arrow(*cities):
        table = pa.table({"city": pa.array(cities).dictionary_encode()})
        return stream(table, compression)

    decoded = decode([arrow("a", "b"), b'{"city":"c"}', arrow("d", "a"), arrow("e")[:-30]])
    assert [row["city"] for row in as_rows(decoded.columns)] == list("abcda")
    assert decoded.message_indexes.tolist() == [0, 0, 1, 2, 2]
    assert [index for index, _ in decoded.rejected] == [3]


def test_a_bad_row_costs_only_itself():
    decoded = decode([stream(pa.table({"v": ["1 2", "0:", "3 4"]}))], vector="v")
    assert len(decoded.columns) == 2
    assert decoded.rejected[0][1].startswith("row 1: field 'v'")


def test_small_messages_that_would_grow_huge_are_refused():
    compressed = stream(pa.table({"a": pa.repeat("t" * 100, 700_000)}), "zstd")
    ragged = stream(pa.table({"a": [[1] * 4000] + [[]] * 100_000}), "zstd")
    endless = stream(pa.table({"a": pa.nulls(2_000_000)}))
    reasons = [reason for _, reason in decode([compressed, ragged, endless]).rejected]
    assert ["decompressed" in reasons[0], "values" in reasons[1], "rows" in reasons[2]] == [
        True
    ] * 3


SAMPLE = pa.table({"x": [1.0, None], "s": ["a", "b"], "l": [[1], [2, 3]], "o": [{"a": 1}, None]})


@settings(max_examples=300, deadline=None)
@given(
    st.sampled_from([None, "zstd"]),
    st.lists(st.tuples(st.integers(4, 1200), st.integers(0, 255)), max_size=3),
)
def test_a_damaged_stream_never_harms_its_neighbour(compression, changes):
    good = stream(SAMPLE, compression)
    damaged = bytearray(good)
    for at, byte in changes:
        damaged[at % len(damaged)] = byte
    decoded = decode([bytes(damaged), good])
    assert as_rows(decoded.columns)[-2:] == as_rows(columns_from_arrow(SAMPLE)[0])
