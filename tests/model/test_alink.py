import csv
import io
import json

import numpy as np
import pytest

from stream_linreg.errors import StreamLinregError
from stream_linreg.model.alink import read_alink
from stream_linreg.model.snapshot import Snapshot
from tests.training.batches import ALINK, ALINK_CASES, score_file


def as_lines(rows):
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue().splitlines()


def assert_predicts_as_alink(snapshot, case):
    model, linear = score_file(Snapshot.from_json(snapshot.to_json()), ALINK / "synth.csv")
    if snapshot.task == "regression":
        assert model.predictions(linear) == pytest.approx(case["pred"], rel=1e-12, abs=0)
        return
    assert model.predictions(linear) == case["pred"]
    for ours, detail in zip(
        model.probabilities(linear), case.get("detail_first5", ()), strict=False
    ):
        theirs = [float(json.loads(detail)[str(name)]) for name in snapshot.classes]
        assert ours == pytest.approx(theirs, rel=1e-12)


@pytest.mark.parametrize("name", ALINK_CASES)
def test_an_imported_model_predicts_what_alink_did(name):
    case = ALINK_CASES[name]
    assert_predicts_as_alink(read_alink(as_lines(reversed(case["model_rows"]))), case)


def test_every_exported_table_predicts_what_alink_did(shared_data):
    cases = json.loads((shared_data / "alink" / "results.json").read_text())["cases"]
    assert len(cases) == 56
    for name, case in cases.items():
        table = (shared_data / "alink" / "models" / f"{name}.csv").read_text()
        assert_predicts_as_alink(read_alink(table.splitlines()), case)


def test_a_model_cut_into_slices_is_joined(shared_data):
    snapshot = read_alink((shared_data / "alink/models/wide_2000.csv").read_text().splitlines())
    assert len(snapshot.coefficients) == 2000


def test_a_survival_model_keeps_its_scale():
    case = ALINK_CASES["aft_plain"]
    assert read_alink(as_lines(case["model_rows"])).scale == np.exp(case["coef"][-1])


ROWS = ALINK_CASES["logistic_plain"]["model_rows"]


@pytest.mark.parametrize(
    "rows",
    [
        [],
        [["a", "b"], ["1", "2"]],
        [["x", "y", "z"]],
        ROWS[:1],
        ROWS[:2],
        [ROWS[0], [ROWS[1][0], ROWS[1][1].replace('"f0",', ""), ""], *ROWS[2:]],
        [[ROWS[0][0], ROWS[0][1].replace("LR", "Forest"), ""], *ROWS[1:]],
    ],
)
def test_other_tables_are_refused(rows):
    with pytest.raises(StreamLinregError, match="not an Alink linear model table"):
        read_alink(as_lines(rows))
