import json

import numpy as np
import pytest

import stream_linreg
from benchmarks.accuracy import BIKE_FORMULA, flags_of, replayed_rmse
from stream_linreg.options import ModelOptions
from stream_linreg.training.batch.sources import pieces_of
from stream_linreg.training.replay import Replay
from tests.processes import refusal, run
from tests.training.streams import noisy_plane, table


@pytest.fixture(scope="module")
def streams(shared_data):
    """Each public stream's path, its task, and the error of its best tuned peer."""
    folder = shared_data / "streams"
    peers = json.loads((folder / "peers.json").read_text())["rmse"]
    tasks = json.loads((folder / "tasks.json").read_text())
    return {
        name: (folder / task["file"], task, peers[name]["best_tuned"])
        for name, task in tasks.items()
    }


def test_the_defaults_beat_peers_that_were_tuned_for_each_stream(streams):
    ratios = [replayed_rmse(path, flags_of(task)) / best for path, task, best in streams.values()]
    assert max(ratios) <= 1.01
    assert np.exp(np.log(ratios).mean()) <= 0.96


def test_declared_interactions_and_splines_cut_the_error_on_bike_hire(streams):
    path, task, best = streams["bike_hour"]
    assert replayed_rmse(path, [*flags_of(task), "--formula", BIKE_FORMULA]) <= 0.65 * best


def test_each_block_is_predicted_by_the_fit_on_the_rows_before_it(tmp_path):
    x, y = noisy_plane(100, width=1)
    lines = [f"{a!r},{b!r}" for a, b in zip(x[:, 0].tolist(), y.tolist(), strict=True)]
    path, out, model = tmp_path / "rows.csv", tmp_path / "out.csv", tmp_path / "model.json"
    path.write_text("\n".join(["x,y", *lines[:5], "1.5,NA", *lines[5:]]))
    run(
        "replay",
        path,
        "--label",
        "y",
        "--forget",
        "never",
        "--block",
        10,
        "--predictions",
        out,
        "-o",
        model,
    )
    assert out.read_text().startswith("label,prediction\n")
    labels, predictions = np.loadtxt(out, delimiter=",", skiprows=1).T
    assert labels.tolist() == y.tolist()
    expected = [
        np.polyval(np.polyfit(x[:end, 0], y[:end], 1), x[end : end + 10, 0])
        for end in range(10, 100, 10)
    ]
    assert predictions[10:] == pytest.approx(np.concatenate(expected))
    assert stream_linreg.load(model).predict([{"x": 1}]) == pytest.approx(
        [np.polyfit(x[:, 0], y, 1).sum()]
    )


def test_blocks_do_not_depend_on_how_the_file_is_read():
    columns = table(*noisy_plane(500))

    def predictions(size):
        pieces = pieces_of([columns.take(slice(at, at + size)) for at in range(0, 500, size)])
        replay = Replay(pieces, ModelOptions(label="y", forget="never"), 64, None)
        return np.concatenate([predicted for _, predicted in replay.run()])

    for size in (13, 100):
        assert predictions(size) == pytest.approx(predictions(500))


def test_a_half_life_in_time_runs_on_the_named_field(tmp_path):
    path, model = tmp_path / "rows.csv", tmp_path / "model.json"
    path.write_text("at,y\n2024-01-01T00:00:00,0\n2024-01-01T01:00:00,3\n")
    flags = ("--label", "y", "--forget", "1h", "--ignore", "at")
    assert "--time" in refusal("replay", path, *flags)
    run("replay", path, *flags, "--time", "at", "-o", model)
    assert json.loads(model.read_text())["intercept"] == pytest.approx(2)


def test_a_label_that_no_row_has_is_named_beside_the_fields(tmp_path):
    (path := tmp_path / "rows.csv").write_text("area,price\n1,2\n")
    assert "'area', 'price'" in refusal("replay", path, "--label", "Price")
