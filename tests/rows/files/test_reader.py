import csv
import gzip
import io
import json
import subprocess
import sys
from datetime import date, datetime, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from stream_linreg.errors import StreamLinregError
from stream_linreg.rows.decoder import Decoder
from stream_linreg.rows.files import source
from stream_linreg.rows.files.reader import as_csv, read_file
from stream_linreg.rows.joining import join
from stream_linreg.rows.messages import Messages
from tests.rows.files.reading import as_rows, read, write

ROWS = [{"^x.*$": 1.5, "city": 'a, "b"', "y": 1}, {"^x.*$": 0.1, "city": "Łódź", "y": 2}]


def parquet(table):
    out = io.BytesIO()
    pq.write_table(table, out)
    return out.getvalue()


FORMATS = {
    "csv": '^x.*$,city,y\n1.5,"a, ""b""",1\n0.1,Łódź,2\n'.encode(),
    "tsv": '^x.*$\tcity\ty\n1.5\ta, "b"\t1\n0.1\tŁódź\t2\n'.encode(),
    "json lines": "\r\n\r\n".join(map(json.dumps, ROWS)).encode() + b"\r\n",
    "json array": json.dumps(ROWS).encode(),
    "indented array": json.dumps(ROWS, indent=2).encode(),
    "indented objects": "\n".join(json.dumps(row, indent=2) for row in ROWS).encode(),
    "parquet": parquet(pa.Table.from_pandas(pd.DataFrame(ROWS, index=[7, 3]))),
}


@pytest.fixture(params=FORMATS)
def content(request):
    return FORMATS[request.param]


def printed(path, **extra):
    out = io.BytesIO()
    for chunk in read_file(path):
        rows = slice(chunk.first_row, chunk.first_row + len(chunk))
        out.write(as_csv(chunk, {name: values[rows] for name, values in extra.items()}))
    return list(csv.reader(io.StringIO(out.getvalue().decode())))


def test_each_format_is_known_by_its_content_gzipped_or_not(tmp_path, content):
    assert read(tmp_path, content) == read(tmp_path, gzip.compress(content)) == (ROWS, [])


@pytest.mark.parametrize("form", ["csv", "json array", "parquet"])
def test_standard_input(form):
    script = (
        "from stream_linreg.rows.files.reader import read_file\n"
        "print([chunk.columns.number('y').tolist() for chunk in read_file('-')])"
    )
    data = gzip.compress(FORMATS[form])
    assert (
        subprocess.check_output([sys.executable, "-c", script], input=data).strip()
        == b"[[1.0, 2.0]]"
    )


def test_fields_can_be_skipped_or_kept_as_codes(tmp_path, content):
    fields = {"only": ["y", "city"], "skip": ["city"], "keep_text": ["y"]}
    assert read(tmp_path, content, fields=fields)[0] == [{"y": "1"}, {"y": "2"}]


def test_rows_become_messages(tmp_path, content):
    (chunk,) = read_file(write(tmp_path, content))
    assert list(map(json.loads, chunk.messages())) == ROWS


def test_rows_are_printed_with_extra_columns(tmp_path, content):
    assert printed(write(tmp_path, content), p=np.array([0.1, np.nan]), y=["a,b", None]) == [
        ["^x.*$", "city", "input_y", "p", "y"],
        ["1.5", 'a, "b"', "1", "0.1", "a,b"],
        ["0.1", "Łódź", "2", "", ""],
    ]


def test_printed_cells_keep_their_spelling_and_a_rejected_row_gets_no_extras(tmp_path):
    path = write(tmp_path, "id;x\n007;1,50\n8\n9;NA\n")
    assert printed(path, p=[1, 2, 3])[1:] == [["007", "1,50", "1"], ["8", "", ""], ["9", "NA", "3"]]


def test_a_late_json_field_is_in_the_printed_header(tmp_path, monkeypatch):
    monkeypatch.setattr(source, "BLOCK_BYTES", 10)
    path = write(tmp_path, '{"a": 1}\n{"a": 2}\n{"b": {"c": true}}\n')
    assert printed(path, p=[1, 2, 3]) == [
        ["a", "b", "p"],
        ["1", "", "1"],
        ["2", "", "2"],
        ["", '{"c":true}', "3"],
    ]


def test_bad_json_lines_are_rejected_by_line(tmp_path):
    rows, rejected = read(tmp_path, '{"a": 1}\n\n{"a": \n[{"a": 5}]\n7\n{"a": "x"}\n')
    assert rows == [{"a": 1}, {"a": "x"}]
    assert [reason.split(":")[0] for reason in rejected] == ["line 3", "line 4", "line 5"]


def test_vectors_keep_their_rows_around_gaps_and_line_breaks(tmp_path):
    rows = '"0:1\n",1\nNA,2\n"0:1\n2:3",3\n' + "1:2 5:3,4\n" * 50_000
    (chunk,) = read_file(write(tmp_path, f"v,y\n{rows}7,5\n8:,6\n"), vector="v")
    vectors = chunk.columns.entries["v"]
    assert list(chunk.rejected) == [2, 50_004]
    assert np.flatnonzero(vectors.absent).tolist() == [1, 2, 50_004]
    assert vectors.keys.tolist() == [0, *[1, 5] * 50_000, 0]
    assert vectors.values.tolist() == [1, *[2, 3] * 50_000, 7]


@pytest.mark.parametrize("ragged", ["", "1,2,3\n"])
def test_an_empty_vector_cell_is_missing_however_it_is_written(tmp_path, ragged):
    path = write(tmp_path, f'v,y\n0:1,1\n,2\n"",3\n$3$,4\n{ragged}')
    (chunk,) = read_file(path, vector="v")
    assert chunk.columns.entries["v"].absent.tolist()[:4] == [False, True, True, False]
    assert [json.loads(row)["v"] for row in chunk.messages()] == ["0:1", None, None, "$3$"]


def test_a_bad_vector_rejects_its_row_alone(tmp_path):
    (chunk,) = read_file(write(tmp_path, "v,y\n1 200 300,1\n1 x,2\n$3$2:9,3\n"), vector="v")
    assert list(chunk.rejected) == [1]
    assert chunk.columns.entries["v"].values.tolist() == [1, 200, 300, 9]
    assert chunk.columns.entries["v"].absent.tolist() == [False, True, False]


def test_parquet_types_give_the_same_values_as_their_messages(tmp_path):
    table = pa.table(
        {
            "narrow": pa.array([0.1, None], pa.float32()),
            "nan": [np.nan, 1.0],
            "money": [Decimal("1.10"), None],
            "day": [date(2024, 1, 2), None],
            "wait": [timedelta(seconds=1.5), None],
            "raw": [b"\xff", None],
            "flag": [True, False],
            "level": pa.array(["a", "b"]).dictionary_encode(),
            "nested": [{"a": 1.0, "b": [2, 3]}, None],
            "at": [datetime(2024, 1, 2, 3, tzinfo=ZoneInfo("Asia/Tokyo")), None],
        }
    )
    path = write(tmp_path, parquet(table))
    (chunk,) = read_file(path)
    direct, sent = (
        as_rows(chunk.columns),
        as_rows(Decoder().decode(Messages.of(chunk.messages())).columns),
    )
    assert sent[0].pop("at")[:19] == direct[0].pop("at")[:19] == "2024-01-02 03:00:00"
    assert sent == direct
    assert printed(path, p=[1, 2])[1][8] == '{"a":1.0,"b":[2,3]}'


@pytest.mark.parametrize(
    ("content", "told"),
    [
        (b"", "has no rows"),
        (b"a,b\n", "has no rows"),
        (b"[]", "has no rows"),
        (b'[{"a": 1}, {"a"', "not valid JSON"),
        (gzip.compress(FORMATS["csv"], mtime=0)[:-9], "damaged gzip"),
        (FORMATS["parquet"][:-9], "damaged Parquet"),
        (b"PK\x03\x04...", "a workbook"),
        (b"a" * (17 << 20), "line longer than 16 MB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_cannot_be_read_is_named_with_the_cause(tmp_path, content, told):
    with pytest.raises(StreamLinregError, match=f"rows.* {told}"):
        read(tmp_path, content)


def test_progress_ends_at_the_whole_file(tmp_path, content):
    told = []
    list(read_file(write(tmp_path, content), on_progress=lambda *now: told.append(now)))
    assert told == [(2, 1.0)]


def test_the_reference_tables_read_as_pandas_reads_them(shared_data):
    paths = [*shared_data.glob("streams/*.gz"), *shared_data.glob("nist/*.csv")]
    for path in [*paths, shared_data / "alink" / "synth.csv"]:
        table = pd.read_csv(
            path, float_precision="round_trip", keep_default_na=False, na_values="NA"
        )
        chunks = list(read_file(str(path)))
        assert all(chunk.header == tuple(table) and not chunk.rejected for chunk in chunks)
        columns = join([chunk.columns for chunk in chunks])
        assert sorted(columns.field_names()) == sorted(table)
        for name, expected in table.items():
            if pd.api.types.is_numeric_dtype(expected):
                np.testing.assert_array_equal(columns.number(name), expected)
            else:
                text = columns.texts[name]
                assert [text.levels[code] for code in text.codes] == expected.tolist()
