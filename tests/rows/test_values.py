import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stream_linreg.rows.columns import Text
from stream_linreg.rows.values import type_code, type_text, type_value


def typed(levels, keep_text=False):
    numbers, text = type_text(Text(np.arange(len(levels)), levels), keep_text=keep_text)
    values = [None] * len(levels)
    for row in range(len(levels)):
        if text is not None and text.codes[row] >= 0:
            values[row] = text.levels[text.codes[row]]
        elif numbers is not None and not math.isnan(numbers[row]):
            values[row] = numbers[row]
    return values


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("12.5", 12.5),
        (" -3e2\t", -300),
        ("true", 1),
        ("FALSE", 0),
        ("-inf", -math.inf),
        ("1e999", math.inf),
        *((word, None) for word in ("", "  ", "NA", "NaN", "null", "N/A")),
        *((word, word) for word in ("None", "1_000", "١٢", "1,5", "Nan", "2014-05-02", "-")),
        (" Paris ", "Paris"),
        *((word, word) for word in ("12e345", "1E234567")),
        ("1e200", 1e200),
        ("1.5e+200", 1.5e200),
        ("100000e3", 1e8),
    ],
)
def test_text_is_typed_alike_whatever_its_neighbours(text, value):
    assert typed([text]) == [value]
    assert typed(["7", text]) == [7, value]
    assert typed(["word", text]) == ["word", value]


def test_a_code_has_one_level_however_it_is_written():
    assert {type_code(code) for code in (8, 8.0, "8", " 8 ", "8.0")} == {"8"}


def test_codes_keep_their_identity():
    codes = ["9007199254740993", "9007199254740992", "02134", "2134", "12e999", "1.5"]
    assert typed(codes, keep_text=True) == codes
    assert type_code(2**53 + 1) == "9007199254740993"


def test_padded_levels_merge_and_absent_rows_stay_absent():
    numbers, text = type_text(Text(np.array([0, -1, 1]), ["a", "a "]), keep_text=False)
    assert numbers is None
    assert (text.codes.tolist(), list(text.levels)) == ([0, -1, 0], ["a"])


@given(st.text() | st.text("0123456789+-.eEnaifNAI_ \x1c", max_size=6))
def test_the_bulk_route_agrees_with_typing_one_value(text):
    value = type_value(text)
    assert typed([text]) == [None if value != value else value]


@given(st.floats(allow_nan=False, allow_infinity=False))
def test_a_number_and_its_level_name_the_same_level(number):
    assert type_code(type_code(number)) == type_code(number)
