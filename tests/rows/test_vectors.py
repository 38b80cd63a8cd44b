import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stream_linreg.rows.columns import Text
from stream_linreg.rows.limits import MAX_VECTOR_SIZE
from stream_linreg.rows.vectors import parse_vectors
from tests.rows.reading import as_rows, decode, entries_at


def parse(strings):
    """Enough text follows the strings for them to be read in bulk."""
    entries, reasons = parse_vectors(Text(np.arange(len(strings) + 1), [*strings, "0" * 999]))
    assert all(entries.absent[row] for row in reasons)
    return [
        "bad" if row in reasons else None if entries.absent[row] else entries_at(entries, row)
        for row in range(len(strings))
    ]


def test_alinks_probes_read_as_in_alink_except_where_listed(shared_data):
    differences = {
        # Alink drops the tokens without a colon.
        **dict.fromkeys(("$3$1 2 3", "0:1 5", "0:1 5 2:3"), "bad"),
        # Not finite, or numbers only to Java.
        **dict.fromkeys(("NaN Infinity -Infinity", "0:NaN", "1d 2f", "0x1p3"), "bad"),
        "0:1 0:2": {0: 3},
        "[1,2]": {0: 1, 1: 2},
        "1 , 2": {0: 1, 1: 2},
        "nan": None,
    }
    probes = json.loads((shared_data / "alink/probes.json").read_text())["vector_parse"]
    for probe, result in zip(probes, parse([probe["input"] for probe in probes]), strict=True):
        if probe["input"] in differences:
            expected = differences[probe["input"]]
        elif "error" in probe:
            expected = "bad"
        elif probe["type"] == "DenseVector":
            expected = dict(enumerate(map(float, probe["str"].split())))
        else:
            pairs = (pair.split(":") for pair in probe["str"].rpartition("$")[2].split())
            expected = pytest.approx({int(key): float(value) for key, value in pairs}, rel=1e-15)
        assert result == expected, probe["input"]


@pytest.mark.parametrize(
    ("strings", "size", "dense"),
    [(["1 2 3", "NA"], 3, True), (["1 2", "7:1"], 8, False), (["$40$0:1"], 40, False)],
)
def test_size_and_form_are_reported(strings, size, dense):
    entries, _ = parse_vectors(Text(np.arange(len(strings)), strings))
    assert (entries.size, entries.dense) == (size, dense)


def test_indexes_reach_the_limit_and_no_further():
    last = MAX_VECTOR_SIZE - 1
    strings = [f"{last}:1", f"{last + 1}:1", f"${last + 2}$", "1e300:1", "0:1e308 0:1e308"]
    assert parse(strings) == [{last: 1}, "bad", "bad", "bad", "bad"]


def test_a_reason_is_given_for_each_row_that_repeats_a_bad_string():
    entries, reasons = parse_vectors(Text(np.array([1, 0, -1, 1]), ["1 2", "0:1 5"]))
    assert list(reasons) == [0, 3]
    assert "'5' should be index:value" in reasons[0]
    assert entries.absent.tolist() == [True, False, True, True]


def test_json_arrays_and_numbers_are_dense_vectors():
    decoded = decode([b'{"v":[1,2.5]}', b'{"v":3}', b'{"v":null}', b'{"v":[1,null]}'], vector="v")
    assert as_rows(decoded.columns) == [{"v": {0: 1, 1: 2.5}}, {"v": {0: 3}}, {}]
    assert [index for index, _ in decoded.rejected] == [3]


def test_many_long_strings_keep_their_rows():
    strings = [" ".join(f"{row + key}:{row}" for key in range(50)) for row in range(1000)]
    strings[700] = "3:"
    expected = [{row + key: row for key in range(50)} for row in range(1000)]
    assert parse(strings) == [*expected[:700], "bad", *expected[701:]]


@given(
    st.dictionaries(st.integers(0, 2**24), st.floats(allow_nan=False, allow_infinity=False)),
    st.sampled_from([" ", ",", ", ", "  "]),
    st.sampled_from(["", f"${2**24 + 1}$"]),
)
def test_sparse_vectors_round_trip_exactly(vector, separator, size):
    assert parse([size + separator.join(f"{k}:{v!r}" for k, v in vector.items())]) == [vector]


@given(st.lists(st.text("0123 :,$.-e\n[]", max_size=8) | st.text(max_size=3), max_size=8))
def test_any_string_reads_the_same_alone_beside_others_and_padded(strings):
    together = parse(strings)
    assert together == [parse([string])[0] for string in strings]
    # A tab sends a string by the slow route.
    assert together == parse([f"\t{string}" for string in strings])


def test_odd_tokens_spoil_only_their_own_row():
    strings = ["1$2$0:1", "0:1-2", "$3$1:.5", "0:1e999", "+1 5. 007", "1 2 ", "$$0:1", "", "2:1e"]
    expected = ["bad", "bad", {1: 0.5}, "bad", {0: 1, 1: 5, 2: 7}, {0: 1, 1: 2}, "bad", {}, "bad"]
    assert parse(strings) == expected


@pytest.mark.parametrize("rows", [1, 100])
@pytest.mark.parametrize("size", ["30", "30.0", "3e1", "+30"])
def test_a_size_is_any_whole_number_in_few_rows_and_in_many(size, rows):
    entries, reasons = parse_vectors(Text(np.zeros(rows, np.int64), [f"${size}$2:5"]))
    assert (reasons, entries.size, entries_at(entries, 0)) == ({}, 30, {2: 5})
