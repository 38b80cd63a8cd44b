import pytest

from stream_linreg.errors import RowError
from stream_linreg.model.model import ClippedWarning, Model
from stream_linreg.options import ModelOptions
from stream_linreg.rows.decoder import Decoder
from stream_linreg.training.learner import Learner


@pytest.fixture(scope="module")
def model():
    learner = Learner(ModelOptions(label="y", forget="never"))
    rows = [{"x": x, "t": f"2024-01-0{1 + x % 2}T08:00", "y": x} for x in range(1, 11)]
    learner.learn(Decoder().from_python(rows))
    return Model(learner.snapshot())


def test_a_value_that_is_no_timestamp_is_reported_as_missing(model):
    times = ["2024-01-02T08:00", 1704182400, "yesterday", {"weekday": "Tue"}, None]
    rows = [{"x": 1, "t": time} for time in times]
    scores = model.score(model.decoder().from_python(rows))
    assert scores.missing["t"].tolist() == [False, True, True, False, True]
    assert "t" in model.score(model.decoder().from_python(rows[1:2])).missing
    with pytest.raises(RowError, match="none of the model's fields"):
        model.predict([{"t": 1704182400}])


def test_python_predictions_warn_when_they_clip(model, recwarn):
    assert model.predict([{"x": -5}, {"x": 20}]) == pytest.approx([-5, 20])
    assert not recwarn
    with pytest.warns(ClippedWarning, match="'x': far outside"):
        model.predict([{"x": 9831}])


def test_a_number_too_large_for_a_float_is_refused_by_row_and_field(model):
    columns = model.decoder().decode_request(b'{"rows": [{"x": 1}, {"x": 1e999}]}')
    with pytest.raises(RowError, match="row 1: field 'x' is not finite"):
        model.score(columns).raise_first_error()
