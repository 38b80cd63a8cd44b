from contextlib import suppress

import numpy as np
import patsy
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stream_linreg.errors import StreamLinregError
from stream_linreg.options import ModelOptions
from stream_linreg.rows.decoder import Decoder
from stream_linreg.rows.examples import Selector
from stream_linreg.rows.features import Features, bind_formula
from tests.rows.reading import as_rows


def derive(rows, formula=None, categorical=()):
    return as_rows(Features(categorical, formula).derive(Decoder().from_python(rows)))


def added(row, formula, categorical=()):
    return {k: v for k, v in derive([row], formula, categorical)[0].items() if k not in row}


def test_columns_with_nothing_to_derive_are_passed_through():
    columns = Decoder().from_python([{"x": 1, "city": "Oslo"}])
    assert Features(["other"]).derive(columns) is columns


def test_numbers_of_a_categorical_field_become_levels():
    rows = [{"c": 8}, {"c": "x"}, {"c": 1.5}, {"c": None}]
    assert derive(rows, categorical=["c"]) == [{"c": "8"}, {"c": "x"}, {"c": "1.5"}, {}]


def test_timestamps_are_typed_per_value_in_the_time_as_written():
    values = [
        "2014-05-02T23:30:00-08:00",
        "20140503T000000",
        "2014-12-07",
        "2014-05-02 07:00:00 UTC",
    ]
    others = ["soon", "2014-13-45", "20140502-1234"]
    assert derive([{"t": value} for value in values + others]) == [
        {"t.hour": "23", "t.weekday": "Fri", "t.month": "5"},
        {"t.hour": "0", "t.weekday": "Sat", "t.month": "5"},
        {"t.weekday": "Sun", "t.month": "12"},
        {"t.hour": "7", "t.weekday": "Fri", "t.month": "5"},
        *({"t": value} for value in others),
    ]


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("a + b", {}),
        ("a:b + b:a", {"a:b": 6}),
        ("a*b:c", {"b:c": 12, "a:b:c": 24}),
        ("(a+b):c", {"a:c": 8, "b:c": 12}),
        ("(a+b+c)^2", {"a:b": 6, "a:c": 8, "b:c": 12}),
        ("a^2 + b**2:c + I(a**2)", {"I(a**2)": 4, "I(b**2):c": 36}),
        ("I(a/c) + I(-a*b+1)", {"I(a / c)": 0.5, "I(-a * b + 1)": -5}),
        ("poly(a, 3)", {"I(a**2)": 4, "I(a**3)": 8}),
        (
            "sqrt(c) + np.log(a) + log1p(a)",
            {"sqrt(c)": 2, "log(a)": np.log(2), "log1p(a)": np.log1p(2)},
        ),
        ("log(a - 2) + I(a / 0) + sqrt(-a) + log(city) + a:unknown", {}),
        ("`größe (m²)`:class", {"größe (m²):class": 35}),
        ("C(a):city", {"C(a):city": "2:Oslo"}),
        ("city:a", {"city:a": {"Oslo": 2}}),
    ],
)
def test_terms_expand_as_in_r(formula, expected):
    row = {"a": 2, "b": 3, "c": 4, "city": "Oslo", "größe (m²)": 5, "class": 7}
    assert added(row, formula) == expected


def test_formulas_read_time_parts_and_name_their_sources():
    formula = "date.hour:date.weekday + I(date.hour * x) + z"
    found = added({"date": "2024-01-02T08:00", "x": 2}, formula)
    assert (found["date.hour:date.weekday"], found["I(date.hour * x)"]) == ("8:Tue", 16)
    features = Features(formula=formula)
    assert features.formula_sources == ("date", "x", "z", "date.hour", "date.weekday")
    assert features.sources("I(date.hour * x)") == ("date", "x")
    assert (features.sources("date.month"), features.sources("x")) == (("date",), ("x",))


@pytest.mark.parametrize("settings", ["df=6", "knots=[-1, 4], degree=2", "df=1, degree=1"])
def test_splines_match_patsy_and_clamp_outside_their_bounds(settings):
    formula = f"bs(x, {settings}, lower_bound=-3, upper_bound=9)"
    x = np.linspace(-3, 9, 25)
    expected = np.asarray(patsy.dmatrix(f"{formula} - 1", {"x": x}))
    rows = [{"x": value} for value in (*x, -50, 50, None)]
    found = Features(formula=formula).derive(Decoder().from_python(rows)).numbers[:, 1:]
    np.testing.assert_allclose(found[:-1], [*expected, expected[0], expected[-1]], atol=1e-14)
    assert np.isnan(found[-1]).all()


def test_each_level_gets_a_spline_of_its_own():
    formula = "c:bs(x, df=2, degree=1, lower_bound=0, upper_bound=4)"
    rows = [{"c": "a", "x": 3}, {"c": "b", "x": 0}, {"c": "a"}, {"x": 1}]
    found = [row.get("c:bs(x)") for row in derive(rows, formula)]
    assert found == [{"a[0]": 0.5, "a[1]": 0.5}, {}, None, None]


def test_missing_bounds_come_from_a_sample():
    sample = Decoder().from_python(
        [{"é": 1, "t": "2024-01-02T03:00"}, {"é": 5, "t": "2024-01-02T20:00"}, {}]
    )
    bound = bind_formula("bs(é, df=4,):a + bs(t.hour, lower_bound=0)", sample)
    assert bound == (
        "bs(é, df=4, lower_bound=1.0, upper_bound=5.0):a "
        "+ bs(t.hour, lower_bound=0, upper_bound=20.0)"
    )
    assert bind_formula(bound, None) == bound


def test_a_spline_without_bounds_is_refused_with_the_way_out():
    constant = Decoder().from_python([{"x": 1}])
    for attempt in (
        lambda: Features(formula="bs(x)"),
        lambda: bind_formula("bs(x)", None),
        lambda: bind_formula("bs(x)", constant),
    ):
        with pytest.raises(StreamLinregError, match="lower_bound=0, upper_bound="):
            attempt()


@pytest.mark.parametrize(
    ("formula", "cause"),
    [
        ("y ~ a", "--label"),
        ("a - 1", "--no-intercept"),
        ("a +", "cannot be read"),
        ("1", "uses no field"),
        ("eval(a)", "cannot compute"),
        ("I(__import__('os'))", "not expected"),
        ("poly(a, 99)", "from 1 to 10"),
        ("bs(a, spread=2)", "takes a field"),
        ("bs(a, lower_bound=2, upper_bound=1)", "lower_bound < knots"),
        ("bs(a, df=4) + bs(a, df=5):b", "occurs twice"),
        ("*".join("abcdefghijklmnopqrst"), "more than 1000 terms"),
        pytest.param("(" * 3000 + "a" + ")" * 3000, "cannot be read", id="deep"),
    ],
)
def test_a_bad_formula_is_refused_with_its_cause(formula, cause):
    with pytest.raises(StreamLinregError, match=cause):
        Features(formula=formula)


TOKENS = ["a", "b", "I(", "log(", "C(", "poly(", "bs(", "df=", "2", "1e999", "**", *"()+-*/:^,[]`"]


@settings(max_examples=300)
@given(st.lists(st.sampled_from(TOKENS), max_size=8).map("".join) | st.text(max_size=8))
def test_any_formula_works_or_is_refused(formula):
    sample = Decoder().from_python([{"a": 1, "b": "c"}, {"a": 2, "b": 3}])
    with suppress(StreamLinregError):
        derived = Features(formula=bind_formula(formula, sample)).derive(sample)
        assert not np.isinf(derived.numbers).any()


values = st.sampled_from([None, 0, 2.5, "a", "b", "2024-01-02T03:00", "2024-02-03"])


@settings(deadline=None)
@given(st.lists(st.fixed_dictionaries({"a": values, "b": values, "c": values}), max_size=6))
def test_a_row_derives_the_same_in_any_batch_as_alone(rows):
    formula = "a*b*c + a.hour:b + C(a):log(b) + c:bs(b, lower_bound=0, upper_bound=3)"
    assert derive(rows, formula, ["c"]) == [derive([row], formula, ["c"])[0] for row in rows]


@pytest.mark.parametrize("formula", ["log(y)", "a:y", "I(a / y)"])
def test_a_formula_that_uses_the_label_is_refused(formula):
    with pytest.raises(StreamLinregError, match="uses the label 'y'"):
        Selector(ModelOptions(label="y", formula=formula))
