import pytest

import stream_linreg


def test_a_file_that_is_no_model_is_named(tmp_path):
    rows = tmp_path / "sales.csv"
    rows.write_text("area,price\n50,155\n")
    with pytest.raises(stream_linreg.StreamLinregError, match=r"sales\.csv: not a stream-linreg"):
        stream_linreg.load(rows)
