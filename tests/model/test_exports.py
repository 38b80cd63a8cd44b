import math
import random
from datetime import datetime, timedelta

import duckdb
import msgspec
import numpy as np
import onnx
import onnxruntime
import pyarrow as pa
import pytest

from stream_linreg.errors import StreamLinregError
from stream_linreg.model.exports.onnx import to_onnx
from stream_linreg.model.exports.sql import to_sql
from stream_linreg.model.model import Model
from stream_linreg.model.snapshot import Field, Inputs, Linear, Snapshot
from stream_linreg.rows.decoder import Decoder
from stream_linreg.rows.features import Features

# Many rows here lie past the bounds on purpose.
pytestmark = pytest.mark.filterwarnings("ignore::stream_linreg.model.model.ClippedWarning")


def run_sql(snapshot, rows):
    table = pa.Table.from_pylist(rows)
    with duckdb.connect() as database:
        database.register("input_rows", table)
        result = database.sql(to_sql(snapshot)).to_arrow_table()
    assert result.column_names[: table.num_columns] == table.column_names
    return result.drop_columns(table.column_names).to_pydict()


def run_onnx(snapshot, rows):
    exported = to_onnx(snapshot)
    onnx.checker.check_model(exported, full_check=True)
    session = onnxruntime.InferenceSession(exported)
    feeds = {}
    for wanted in session.get_inputs():
        values = [row[wanted.name] for row in rows]
        if wanted.type == "tensor(string)":
            feeds[wanted.name] = np.array(["" if v is None else str(v) for v in values], object)
        else:
            gap = np.full(np.shape(values[0]), np.nan)
            feeds[wanted.name] = np.array([gap if v is None else v for v in values], float)
    names = [output.name for output in session.get_outputs()]
    return {name: v.tolist() for name, v in zip(names, session.run(names, feeds), strict=True)}


@pytest.fixture(params=[run_sql, run_onnx])
def run(request):
    return request.param


def model_for(rows, *, classes=(), link="identity", **inputs):
    """A snapshot with a random coefficient for every term that the rows give."""
    inputs = Inputs(**inputs)
    columns = Decoder(keep_text=inputs.categorical, vector=inputs.vector).from_python(rows)
    columns = Features(inputs.categorical, inputs.formula).derive(columns)
    fields, terms = [], []
    for name in columns.field_names():
        terms.append(f"{name} is missing")
        if name in columns.texts:
            terms += [f"{name} is other", *(f"{name}={v}" for v in columns.texts[name].levels)]
        if name in columns.entries:
            entries = columns.entries[name]
            terms += [f"{name}[{key}]" for key in entries.names or range(entries.size)]
            fields.append(Field(name, "entries"))
        elif name in columns.number_names:
            low, fill, high = np.nanquantile(columns.number(name), [0.05, 0.5, 0.95]).tolist()
            fields.append(
                Field(name, "mixed" if name in columns.texts else "number", fill, low, high)
            )
            terms.append(name)
        else:
            fields.append(Field(name, "category"))
    draw = random.Random(1).gauss
    models = [Linear(draw(), {term: draw() for term in terms}) for _ in classes or [0]]
    return Snapshot(
        rows=len(rows),
        label="y",
        loss={"logit": "logistic", "softmax": "softmax", "log": "poisson"}.get(link, "squared"),
        task="classification" if classes else "regression",
        link=link,
        classes=list(classes),
        intercept=models[0].intercept,
        coefficients=models[0].coefficients,
        class_models=models if link == "softmax" else [],
        fields=fields,
        inputs=inputs,
    )


def draw_rows(count=200, **choices):
    """`x` is always there; other fields are missing at times."""
    rng = random.Random(len(choices) + count)
    return [
        {"x": rng.gauss(0, 2)} | {name: rng.choice([*v, None]) for name, v in choices.items()}
        for _ in range(count)
    ]


def assert_same(run, snapshot, rows):
    expected = Model(snapshot).predict(rows)
    assert len(set(expected)) > 1
    assert run(snapshot, rows)["prediction"] == pytest.approx(expected, rel=1e-11, abs=1e-11)


@pytest.mark.parametrize("link", ["identity", "log"])
def test_numbers_and_categories_with_gaps_unseen_levels_and_clipping(run, link):
    seen = draw_rows(n=[1.5, -2.0, 0.25], flag=[True, False], city=["Oslo", "Rome", "None"])
    rows = draw_rows(
        n=[1e9, -1e9, math.nan, 0.5],
        flag=[True, False],
        city=["Oslo", "None", "Bern", "NA", "", "12"],
    )
    assert_same(run, model_for(seen, link=link), rows)


@pytest.mark.parametrize(
    "codes",
    [
        [7, 8, 1],
        [7.0, 1.5, 9.25],
        [True, False],
        ["007", "7.0", "1.50", "A", "true", "9007199254740993"],
    ],
)
def test_codes_match_however_the_column_is_typed(run, codes):
    seen = draw_rows(code=["7", "007", "1.5", "1", "A", "9007199254740993", "9007199254740992"])
    assert_same(run, model_for(seen, categorical=("code",)), draw_rows(code=codes))


def test_a_field_of_numbers_and_text(run):
    snapshot = model_for(draw_rows(size=["1", "5.5", "big"]))
    assert_same(run, snapshot, draw_rows(size=["2", "1e3", "big", "huge", "n/a"]))


def test_names_and_levels_stay_text(run):
    names = ['a"; DROP TABLE input_rows; --', "it's {0}", "a\nb", "größe*", "a=b", "select", "name"]
    levels = ["'); DROP TABLE input_rows; --", "back\\", "{1}", "a\0b", "?", "$1", "日本", "a\nb"]
    rows = draw_rows(**dict.fromkeys(names[:5], levels), **{name: [1.0, 2.0] for name in names[5:]})
    assert_same(run, model_for(rows), rows)


def test_timestamps_in_each_iso_spelling(run):
    times = [datetime(1899, 12, 25) + timedelta(hours=7919 * i) for i in range(150)]
    spellings = ["%Y-%m-%d %H:%M:%S", "%Y-%m-%dT%H:%M:%S.5+02:00", "%Y%m%dT%H%M%S", "%Y-%m-%d"]
    values = [time.strftime(spelling) for time in times for spelling in spellings]
    values += ["2024-02-29", "2000-02-29T23:00Z", "2023-02-29", "2024-13-01", "soon"] * 10
    rows = draw_rows(1000, at=values)
    assert_same(
        run, model_for(rows, formula="at.hour:x + at.weekday:at.month + sin(at.hour)"), rows
    )


def test_sql_takes_typed_timestamps_and_padded_text():
    times = [datetime(2024, 1, 1) + timedelta(hours=31 * i) for i in range(40)]
    rows = draw_rows(at=times, city=[" Oslo ", "Rome"], n=["1.5", "NA", " 2", "true"])
    as_text = [row | {"at": row["at"] and row["at"].isoformat()} for row in rows]
    snapshot = model_for(as_text)
    assert run_sql(snapshot, rows)["prediction"] == pytest.approx(Model(snapshot).predict(as_text))


@pytest.mark.parametrize(
    "formula",
    [
        "x:n + poly(n, 3) + I(x / n) + I(-x + 2 * n) + I(n**x) + I(1 / (1 / n) - -1)",
        "log(n) + log2(x) + log10(n) + log1p(n) + sqrt(x) + exp(log(n)) + abs(x) + cos(1 / n)",
        "city:x + city:code + C(n) + C(n):city + code:n:x + log(code)",
        "bs(x, df=6, lower_bound=-3, upper_bound=3):city",
        "bs(n, knots=[0], degree=2, lower_bound=-1, upper_bound=2)",
        "bs(x, df=3, degree=1, lower_bound=-3, upper_bound=3)"
        ":bs(n, df=3, lower_bound=-1, upper_bound=2)",
    ],
)
def test_formula_terms(run, formula):
    seen = draw_rows(n=[-1.0, 0.0, 0.5, 2.0], city=["Oslo", "a:b"], code=[1, 2])
    rows = draw_rows(
        n=[-4.0, -1.0, 0.0, 1e-20, 0.5, 2.0, 3.0], city=["Oslo", "a:b", "new"], code=[1, 2, 3]
    )
    assert_same(run, model_for(seen, formula=formula, categorical=("code",)), rows)


def test_interactions_of_fields_that_the_model_does_not_use_alone(run):
    rows = draw_rows(size=["1", "2.5", "big"], city=["Oslo", "Rome"], n=[1, 2])
    whole = model_for(rows, formula="size:x + size:city + n:city")
    fields = [field for field in whole.fields if ":" in field.name or field.name == "x"]
    assert_same(run, msgspec.structs.replace(whole, fields=fields), rows)


def test_a_vector_field(run):
    rows = [{"x": 1.0, "v": v} for v in ([1.0, 2.0, 3.0], None, [0.0, -1.0, 0.5])]
    assert_same(run, model_for(rows, vector="v"), rows)


@pytest.mark.parametrize(
    ("link", "classes"),
    [
        ("logit", [False, True]),
        ("logit", [0, 1]),
        ("softmax", ["a'", 'b"', "c"]),
        ("softmax", [1, 2.5, 3]),
    ],
)
def test_classifiers_give_the_class_and_its_probabilities(run, link, classes):
    rows = draw_rows(city=["Oslo", "Rome"])
    snapshot = model_for(rows, link=link, classes=classes)
    model, found = Model(snapshot), run(snapshot, rows)
    assert found.pop("prediction") == model.predict(rows)
    assert list(found) == ["probability", *(f"probability_{name}" for name in classes)]
    expected = model.probabilities(model.score(model.decoder().from_python(rows)).linear)
    np.testing.assert_allclose(found.pop("probability"), expected.max(axis=1), rtol=1e-11)
    np.testing.assert_allclose(np.transpose(list(found.values())), expected, rtol=1e-11)


def test_a_wide_model(run):
    rows = draw_rows(20, **{f"f{i}": [1.0, 2.0, 3.0] for i in range(1100)})
    assert_same(run, model_for(rows), rows)


def test_sql_fails_on_text_in_a_field_of_numbers():
    with pytest.raises(duckdb.ConversionException):
        run_sql(model_for(draw_rows()), [{"x": "about 3"}])


@pytest.mark.parametrize(
    ("export", "choices", "named"),
    [
        (to_sql, {"X": [1.0]}, "'x' and 'X'"),
        (to_onnx, {"prediction": [1.0]}, "'prediction'"),
    ],
)
def test_what_a_format_cannot_express_is_refused_by_name(export, choices, named):
    with pytest.raises(StreamLinregError, match=named):
        export(model_for(draw_rows(**choices)))
