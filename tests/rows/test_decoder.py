import json
import math
import random
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stream_linreg.rows import limits
from stream_linreg.rows.decoder import Decoder
from stream_linreg.rows.messages import Messages
from tests.rows.reading import as_rows, decode

GOOD = b'{"x":1,"y":2}'
both_routes = pytest.mark.parametrize("copies", [1, 40])


def encode(rows):
    return [json.dumps(row).encode() for row in rows]


@both_routes
@pytest.mark.parametrize(
    ("message", "reason"),
    [
        (b"{bad", "not valid JSON"),
        (b"\xff\xfe", "not valid JSON"),
        (b'{"x":"\xff"}', "not valid JSON"),
        (b'{"x":"\\ud800","y":NaN}', "not valid JSON"),
        (GOOD + GOOD, "trailing"),
        (b'{\n "rows": [\n  {"x":1}\n', "not valid JSON"),
        (b"[]", "no rows"),
        (b"", "no rows"),
        (b"7", "must be an object"),
        (b"\x00\x00", "frame"),
        (b'{"a":{"b":1},"a.b":2}', "occurs twice"),
        (b'{"a":' * 20 + b"1" + b"}" * 20, "nested more than"),
        pytest.param(b"[" * 100_000, "nested more than", id="deep"),
        pytest.param(b'{"%b":1}' % (b"n" * 513), "name of over", id="name"),
        pytest.param(b'{"x":"%b"}' % (b"t" * 65_537), "text of over", id="text"),
        pytest.param(b'{"x":[%b1]}' % (b"1," * 5000), "more than 5000 fields", id="wide"),
    ],
)
def test_a_bad_message_costs_its_neighbours_nothing(copies, message, reason):
    decoded = decode([GOOD] * copies + [message] + [GOOD] * copies)
    assert as_rows(decoded.columns) == [{"x": 1, "y": 2}] * 2 * copies
    assert decoded.columns.field_names() == ["x", "y"]
    assert copies not in decoded.message_indexes
    [(index, given_reason)] = decoded.rejected
    assert index == copies
    assert reason in given_reason


def test_an_oversized_message_is_refused():
    decoded = decode([GOOD] * 10 + [GOOD + b" " * limits.MAX_MESSAGE_BYTES])
    assert decoded.rejected == [(10, "the message is over 32 MiB")]
    decoded = decode([b"[%b1]" % (b"1," * 2 * limits.MAX_MESSAGE_VALUES)])
    assert "values: split it" in decoded.rejected[0][1]


@both_routes
def test_two_halves_of_a_row_do_not_join(copies):
    decoded = decode([GOOD] * copies + [b'{"x":1,', b'"y":2}'])
    assert len(decoded.columns) == copies
    assert [index for index, _ in decoded.rejected] == [copies, copies + 1]


@pytest.mark.parametrize(
    "halves",
    [(b'{"x":1,"y":2,"t":', b'{"u":1}}'), (b'{"t":{"u":1}', b',"x":1}'), (b'{"t":"}', b'{"}')],
)
def test_two_halves_and_a_double_row_do_not_pass_for_three_rows(halves):
    good = [b'{"x":1,"y":2,"t":3}'] * 20
    decoded = decode([*good, *halves, GOOD + GOOD, *good], skip=["t"])
    assert [index for index, _ in decoded.rejected] == [20, 21, 22]
    assert len(decoded.columns) == 40


@both_routes
def test_a_null_value_is_a_tombstone_not_an_error(copies):
    decoded = decode([None, GOOD] * copies)
    assert (decoded.tombstones, decoded.rejected, len(decoded.columns)) == (copies, [], copies)


@both_routes
def test_each_row_stays_tied_to_its_message(copies):
    forms = [
        b'{"x":0}',
        b'[{"x":1},{"x":2}]',
        b'{\n  "x": 3\n}\n',
        b'{"x":4}\r\n\r\n{"x":5}\r\n',
        b'\xef\xbb\xbf{"x":6}',
    ]
    decoded = decode(forms * copies)
    assert decoded.columns.number("x").tolist() == list(range(7)) * copies
    expected = [5 * copy + index for copy in range(copies) for index in (0, 1, 1, 2, 3, 3, 4)]
    assert decoded.message_indexes.tolist() == expected


@pytest.mark.parametrize("message", [b'[{"x":1},7,{"x":2},null]', b'{"x":1}\n{"x":\n{"x":2}\nnull'])
def test_a_bad_row_costs_only_itself(message):
    decoded = decode([message])
    assert decoded.columns.number("x").tolist() == [1, 2]
    [(_, reason)] = decoded.rejected
    assert reason.startswith("row 1: ")
    assert reason.endswith("(2 bad rows in all)")
    assert decoded.bad_rows == [2]


def test_missing_is_missing_and_numeric_text_is_a_number():
    values = [None] * 500 + [math.nan, "NA", "", "12.5", True, "abc", math.inf]
    decoded = decode(encode({"x": value, "y": 1} for value in values))
    found = [row.get("x") for row in as_rows(decoded.columns)]
    assert found == [None] * 503 + [12.5, 1, "abc", math.inf]


@both_routes
def test_bare_nan_is_missing_but_text_that_resembles_it_is_kept(copies):
    row = {"x": math.nan, "a": ": NaN, b", "b": 'c": NaN'}
    assert as_rows(decode(encode([row] * copies)).columns)[0] == {"a": row["a"], "b": row["b"]}


@both_routes
def test_nested_values_get_dotted_names(copies):
    row = {"a": {"b": 1, "c": {"d": "e"}}, "f": [2, None, 3], 'odd"key': 4}
    expected = {"a.b": 1, "a.c.d": "e", "f[0]": 2, "f[2]": 3, 'odd"key': 4}
    assert as_rows(decode(encode([row] * copies)).columns) == [expected] * copies


@both_routes
def test_codes_keep_their_identity(copies):
    rows = [{"c": code} for code in (2**53 + 1, 2**53, 8, 8.0, "8")] * copies
    found = [row["c"] for row in as_rows(decode(encode(rows), keep_text=["c"]).columns)]
    assert found == [str(2**53 + 1), str(2**53), "8", "8", "8"] * copies


@both_routes
def test_skip_and_only_reach_into_objects(copies):
    messages = encode([{"a": {"b": 1, "c": 2}, "d": [3], "e": "t" * 70_000, "y": 4}] * copies)
    assert decode(messages, skip=["a.c", "d", "e"]).columns.field_names() == ["a.b", "y"]
    assert decode(messages, only=["a.c", "d"], label="y").columns.field_names() == [
        "a.c",
        "d[0]",
        "y",
    ]


@pytest.mark.parametrize("width", [3, 200, 2000])
@pytest.mark.parametrize("shuffled", [False, True])
def test_numbers_arrive_exactly_in_any_order_and_width(width, shuffled):
    chance = random.Random(0)
    rows = []
    for _ in range(30):
        items = [(f"field_{key}", chance.gauss(0, 1e6)) for key in range(width)]
        rows.append(dict(chance.sample(items, width) if shuffled else items))
    rows[7]["field_1"] = None
    rows[9]["other"] = rows[9].pop("field_2")
    expected = [{key: value for key, value in row.items() if value is not None} for row in rows]
    assert as_rows(decode(encode(rows)).columns) == expected


def test_keys_unique_to_each_message_take_bounded_memory():
    messages = Messages.of(encode({"x": 1, "y": 2, f"key{row}": 3} for row in range(10_000)))
    tracemalloc.start()
    decoded = Decoder(label="y").decode(messages)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 200e6  # All 10,002 columns would take 800 MB.
    assert (decoded.columns.number("x") == 1).all()
    assert len(decoded.dropped_fields) + len(decoded.columns.number_names) == 10_002


scalars = st.none() | st.booleans() | st.integers() | st.floats() | st.text("1.:$ aNA", max_size=3)
keys = st.sampled_from(["a", "b", "c", "v", "a.b", "op", "after", "payload", "schema", "__op"])
values = st.recursive(
    scalars,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(keys, inner, max_size=3),
    max_leaves=5,
)
objects = st.dictionaries(keys, values, max_size=4).map(lambda row: json.dumps(row).encode())
damaged = st.builds(
    lambda text, at, junk: text[:at] + junk + text[at + 1 :],
    objects,
    st.integers(0, 20),
    st.binary(max_size=2),
)
messages = (
    objects
    | damaged
    | st.binary(max_size=8)
    | st.none()
    | st.lists(objects, max_size=3).map(b"\n".join)
)


@settings(max_examples=150, deadline=None)
@given(objects, st.lists(messages, max_size=6))
def test_a_message_decodes_the_same_in_any_batch_as_alone(common, others):
    batch = [common] * 4 + others + [common] * 4
    decoder = Decoder(keep_text=["c"], vector="v", label="b")
    together = decoder.decode(Messages.of(batch))
    alone = [decode([message], keep_text=["c"], vector="v", label="b") for message in batch]
    assert as_rows(together.columns) == [row for one in alone for row in as_rows(one.columns)]
    assert together.message_indexes.tolist() == [
        index for index, one in enumerate(alone) for _ in range(len(one.columns))
    ]
    assert [index for index, _ in together.rejected] == [
        index for index, one in enumerate(alone) if one.rejected
    ]
    assert together.tombstones == sum(one.tombstones for one in alone)
    assert all(len(one.columns) or one.rejected or one.tombstones for one in alone)


def test_arrays_inside_one_another_count_as_values():
    message = b'{"y":1,"a":[' + b"[[[[[[[[[[]]]]]]]]]]," * 410_000 + b"1]}"
    decoded = decode([message, GOOD])
    assert "values: split it" in decoded.rejected[0][1]
    assert len(decoded.columns) == 1


def test_the_names_of_array_items_take_bounded_memory(monkeypatch):
    monkeypatch.setattr("stream_linreg.rows.objects._MOST_NESTED_NAMES", 1000)
    rows = [{"n" * 490 + str(index): [1] * 500, "x": 2} for index in range(60)]
    rows.append({"late": {"y": 3}, "x": 2})
    tracemalloc.start()
    decoded = decode(encode(rows), label="late.y")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 60 * 500 * 490
    assert decoded.dropped_fields
    assert decoded.columns.number("x").tolist() == [2] * 61
    assert decoded.columns.number("late.y")[-1] == 3
