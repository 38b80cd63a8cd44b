import gzip
import random
import re
import unicodedata

import pytest

from stream_linreg.errors import StreamLinregError
from stream_linreg.rows.decoder import Decoder
from stream_linreg.rows.files import layout, source
from stream_linreg.rows.files.reader import read_file
from tests.rows.files.reading import as_rows, read

CLEAN = "city,größe,price\nOslo,1.5,1200\nSão Paulo,2.25,-53\nRome,30.5,7\n"
ROWS = [
    {"city": "Oslo", "größe": 1.5, "price": 1200},
    {"city": "São Paulo", "größe": 2.25, "price": -53},
    {"city": "Rome", "größe": 30.5, "price": 7},
]
SAVED_AS = {
    "clean": CLEAN,
    "gzip": gzip.compress(CLEAN.encode()),
    "byte order mark": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.rstrip(),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "padding": CLEAN.replace(",", " , "),
    "quotes": re.sub(r"[^,\n]+", r'"\g<0>"', CLEAN),
    "quotes after spaces": re.sub(r"[^,\n]+", r' "\g<0>"', CLEAN),
    "title": "Sales 2024,,\n,,\n" + CLEAN,
    "comments": "# Exported: 2024-01-02\n# By: a, b\n\n" + CLEAN,
    "blank rows": CLEAN.replace("\nRome", "\n\n  \n,,\nRome") + ",,\n\n",
    "empty last column": CLEAN.replace("\n", ",\n"),
    "separator after values": CLEAN.replace("\n", ",\n").replace("price,", "price"),
    "row index": "".join(f"{i or ''},{line}\n" for i, line in enumerate(CLEAN.splitlines())),
    "decomposed names": CLEAN.replace("größe", unicodedata.normalize("NFD", "größe")),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_file_as_people_save_it_gives_the_clean_rows(tmp_path, form):
    assert read(tmp_path, SAVED_AS[form]) == (ROWS, [])


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (CLEAN + "Total,34.25,1154\n\n", "line 5: is a row of totals"),
        (CLEAN.replace("Oslo", ",m²,EUR\nOslo"), "line 2: is a row of units"),
        (CLEAN.replace("Rome", "city,größe,price\nRome"), "line 4: repeats the header"),
        (CLEAN.replace("Rome", "Bern,1.5\nRome"), "line 4: has 2 fields, not 3"),
        (CLEAN.replace("Rome", "Bern,1,5,3\nRome"), "line 4: has 4 fields, not 3"),
        (CLEAN + "Source: the shop\n", "line 5: has 1 fields, not 3"),
    ],
)
def test_a_row_that_is_not_data_is_rejected_by_line(tmp_path, content, reason):
    assert read(tmp_path, content) == (ROWS, [reason])


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        (["$1,200.50", "-$3", "(4)"], [1200.5, -3, -4]),
        (["1.234,5 €", "1.234", "7-"], [1234.5, 1234, -7]),
        (["1\u202f234,5", "−2", "1,5E+03"], [1234.5, -2, 1500]),
        (["1,234,567", "1,234", "12,34,567"], [1234567, 1234, 1234567]),
        (["1'234.5", "１２", "#DIV/0!"], [1234.5, 12, None]),
        (["1.1%", "50 %", "NA"], [0.011, 0.5, None]),
        (["12 kg", "1.5 kg", ""], [12, 1.5, None]),
        (["2WD", "4WD", "2WD"], ["2WD", "4WD", "2WD"]),
        (["tea", "milk", "5%"], ["tea", "milk", "5%"]),
        (["01/02/2024", "31/01/24", "soon"], ["2024-02-01", "2024-01-31", "soon"]),
        (["1/2/2024 3:04 PM", "1/31/2024 13:00:05"],
         ["2024-01-02 15:04:00", "2024-01-31 13:00:05"]),
        (["01.02.2024", "2024/3/4", "5 Jun 2024", "07-Aug-24", "March 9, 2024"],
         ["2024-02-01", "2024-03-04", "2024-06-05", "2024-08-07", "2024-03-09"]),
    ],
)  # fmt: skip
def test_local_spellings_are_read_as_meant(tmp_path, written, meant):
    rows, _ = read(tmp_path, "v,n\n" + "".join(f'"{value}",1\n' for value in written))
    assert [row.get("v") for row in rows] == meant


@pytest.mark.parametrize(
    ("content", "told", "way_out", "first"),
    [
        ('v,n\n"1,234",1\n', "line 2: field 'v' is '1,234'.*--decimal", {"decimal": "point"}, 1234),
        ("v;n\n1.234;1\n", "line 2: field 'v' is '1.234'.*--decimal", {"decimal": "comma"}, 1234),
        ('v,n\n1.5,1\n"2,5",1\n', "line 3.*'2,5'", {"fields": {"keep_text": ["v"]}}, "1.5"),
        ("v,n\n01/02/2024,1\n", "line 2.*--dates", {"dates": "month-first"}, "2024-01-02"),
        ("v,n\n13/01/2024,1\n01/13/2024,1\n", "line 3.*'01/13", {"fields": {"skip": ["v"]}}, None),
        ("1.5,2\n3.5,4\n", "line 1 looks like data.*--columns", {"columns": ("v", "n")}, 1.5),
        ("0,1\n3,4\n", "--header-line 1", {"header_line": 1, "columns": ("v", "n")}, 3),
        ("v,v\n3,4\n", "two columns named 'v'", {"header_line": 1, "columns": ("v", "n")}, 3),
        ("v,n\né,1\n".encode("cp1252"), "--encoding", {"encoding": "cp1252"}, "é"),
        ("v\tn\né\t1\n".encode("utf-16"), "--encoding", {"encoding": "utf-16"}, "é"),
        ("v n\n1.5 2\n", None, {"delimiter": " "}, 1.5),
    ],
)  # fmt: skip
def test_what_is_ambiguous_is_asked_not_guessed(tmp_path, content, told, way_out, first):
    if told:
        with pytest.raises(StreamLinregError, match=told):
            read(tmp_path, content)
    assert read(tmp_path, content, **way_out)[0][0].get("v") == first


@pytest.mark.parametrize(
    ("content", "told"),
    [
        ('a,b\n1,2\n"3,4\n5,6\n', "line 3 opens a quote"),
        ('a,b\nx,2\n"y,4\nz,6\n"w",8\n', "line 3 opens a quote"),
        ("a,b\n1,2,3\n4,5,6\n", "line 2 has 3 fields for 2 column names"),
        ("a,b\n" + "1 kg,1\n2 kg,1\n" * 6000 + "500 g,1\n", "line 12002.*'500 g'.*in kg"),
    ],
    ids=["open quote", "quote closed by another row", "short header", "another unit"],
)
def test_a_broken_file_is_refused_by_line(tmp_path, content, told):
    with pytest.raises(StreamLinregError, match=told):
        read(tmp_path, content)


def test_names_may_be_numbers_where_the_sniffer_can_tell(tmp_path):
    assert read(tmp_path, "y,2023,2024\n1.5,2,3\n4.5,5,6\n")[0][1] == {
        "y": 4.5,
        "2023": 5,
        "2024": 6,
    }


def test_a_first_row_of_placeholders_is_no_row_of_units(tmp_path):
    assert read(tmp_path, "a,b,c\n?,NA,x\n1,2,y\n4,5,z\n")[1] == []


def test_total_is_an_ordinary_level_above_the_last_row(tmp_path, monkeypatch):
    monkeypatch.setattr(source, "BLOCK_BYTES", 8)
    monkeypatch.setattr(layout, "_SAMPLE_BYTES", 10)
    rows, rejected = read(tmp_path, "brand,y\nShell,1\nTotal,2\nTotal,3\nEsso,4\n")
    assert ([row["brand"] for row in rows], rejected) == (["Shell", "Total", "Total", "Esso"], [])


def test_floats_are_correctly_rounded(tmp_path):
    rng = random.Random(0)
    texts = [f"{rng.getrandbits(80)}e{rng.randint(-340, 280)}" for _ in range(2000)]
    texts += ["9007199254740993", "2.2250738585072011e-308", "1.00000000000000011102230246251566"]
    rows, _ = read(tmp_path, "x\n" + "\n".join(texts))
    assert [row["x"] for row in rows] == list(map(float, texts))


@pytest.mark.parametrize("block_bytes", [97, 1000, 1 << 20])
def test_values_are_typed_as_in_messages_wherever_blocks_end(tmp_path, monkeypatch, block_bytes):
    monkeypatch.setattr(source, "BLOCK_BYTES", block_bytes)
    monkeypatch.setattr(layout, "_SAMPLE_BYTES", 50)
    rng = random.Random(1)
    odd = ["", "NA", "nan", "inf", "true", " 2 ", "+.5", "007", "1e999", "0x10", "1_0", "None"]
    odd += ["big", "a,b", 'say "hi"', '5" pipe', "two\nlines", "é"]
    lines, expected, ragged = ["a,b,code"], [], []
    for at in range(600):
        if at > 100 and rng.random() < 0.02:
            ragged.append(sum(line.count("\n") + 1 for line in lines) + 1)
            lines.append(rng.choice(["1,2", "1,2,3,4"]))
        cells = [
            rng.choice(odd) if at > 100 and rng.random() < 0.1 else repr(rng.random())
            for _ in "abc"
        ]
        expected.append(dict(zip(("a", "b", "code"), cells, strict=True)))
        quoted = [
            '"' + c.replace('"', '""') + '"' if re.search('[,\n]|"$', c) else c for c in cells
        ]
        lines.append(",".join(quoted))
    rows, rejected = read(tmp_path, "\r\n".join(lines), fields={"keep_text": ["code"]})
    assert rows == as_rows(Decoder(keep_text=["code"]).from_python(expected))
    assert [int(re.search(r"\d+", reason)[0]) for reason in rejected] == ragged


def test_hex_ids_that_read_as_huge_numbers_stay_text(tmp_path):
    ids = ["12345678", "123456e99", "12e34567", "87654321", "11111111", "00ab12cd"]
    path = tmp_path / "ids.csv"
    path.write_text("id,y\n" + "".join(f"{each},1\n" for each in ids))
    (chunk,) = read_file(str(path))
    for columns in (chunk.columns, Decoder().decode_rows(chunk.messages())):
        assert columns.texts["id"].levels == ["123456e99", "12e34567", "00ab12cd"]
