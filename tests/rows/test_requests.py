import json
import math
import subprocess
import sys
from datetime import datetime
from decimal import Decimal

import numpy as np
import pytest

from stream_linreg.errors import RowError, StreamLinregError
from stream_linreg.rows.decoder import Decoder
from tests.rows.reading import as_rows

ROW = {"x": 1.5, "n": "7", "city": " Paris", "zip": 75001, "a": {"b": [True]}, "gap": None}
TYPED = {"x": 1.5, "n": 7, "city": "Paris", "zip": "75001", "a.b[0]": 1}

ways = pytest.mark.parametrize(
    "read",
    [
        lambda decoder, rows: decoder.decode_request(json.dumps({"rows": rows}).encode()),
        lambda decoder, rows: decoder.decode_rows([json.dumps(row).encode() for row in rows]),
        lambda decoder, rows: decoder.from_python(rows),
    ],
    ids=["request", "texts", "python"],
)


@ways
@pytest.mark.parametrize("count", [0, 1, 2, 300])
@pytest.mark.parametrize("flat", [True, False])
def test_every_way_in_types_rows_alike(read, count, flat):
    row, typed = ({"x": 1, "y": 2.5},) * 2 if flat else (ROW, TYPED)
    assert as_rows(read(Decoder(keep_text=["zip"]), [row] * count)) == [typed] * count


@ways
def test_a_late_row_may_differ_from_the_rest(read):
    rows = [{"x": 1}] * 500 + [{"x": "two", "y": math.nan, "z": 3}]
    assert as_rows(read(Decoder(), rows))[499:] == [{"x": 1}, {"x": "two", "z": 3}]


@ways
@pytest.mark.parametrize("place", [0, 400])
def test_the_first_bad_row_is_named_with_its_field(read, place):
    rows = [{"v": "0:1"}] * place + [{"v": "0:1 5"}, 7]
    with pytest.raises(RowError) as caught:
        read(Decoder(vector="v"), rows)
    assert (caught.value.row, caught.value.field) == (place, "v")


@pytest.mark.parametrize("body", [b"", b"{", b"[]", b'{"x": 1}', b'{"rows": 1}', b"[" * 9999])
def test_a_body_without_rows_is_refused(body):
    with pytest.raises(StreamLinregError, match="the body"):
        Decoder().decode_request(body)


@pytest.mark.parametrize("count", [1, 2])
def test_python_values_read_as_their_json_would(count):
    row = {
        "a": np.float64(0.5),
        "b": np.arange(2),
        "c": Decimal("0.25"),
        "d": datetime(2024, 1, 2, 3),
        "e": np.str_("f"),
        "g": 10**400,
        7: (np.bool_(True),),
    }
    expected = {"a": 0.5, "b[0]": 0, "b[1]": 1, "c": 0.25, "d": "2024-01-02T03:00:00", "e": "f"}
    expected |= {"g": math.inf, "7[0]": 1}
    assert as_rows(Decoder().from_python([row] * count)) == [expected] * count
    with pytest.raises(RowError, match="field 'a' holds a set"):
        Decoder().from_python([{"a": {1}}] * count)


def test_serving_imports_no_heavy_library():
    script = """
import sys
from stream_linreg.rows.decoder import Decoder
from stream_linreg.rows.features import Features
columns = Decoder(vector="v").decode_request(b'{"rows": [{"v": "0:1", "t": "2024-01-02", "x": 1}]}')
Features(formula="t.month:log(x)").derive(columns)
print(*{"numba", "polars", "pyarrow", "scipy", "httpx"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", script]).strip() == b""


@pytest.mark.parametrize(
    "later",
    [
        {"x0": 1.5},
        {"x0": 1.5, "x1": "text", "x2": None},
        {"x0": 1.5, "other": 2.0},
        {"x0": "7", "x1": {"inner": 2}},
    ],
)
def test_a_request_reads_the_same_after_one_of_another_shape(later):
    def body(row):
        return json.dumps({"rows": [row] * 300}).encode()

    decoder = Decoder()
    decoder.decode_request(body({f"x{i}": 1.0 for i in range(5)}))
    found, alone = decoder.decode_request(body(later)), Decoder().decode_request(body(later))
    assert found.field_names() == alone.field_names()
    assert as_rows(found) == as_rows(alone)
