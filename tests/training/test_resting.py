"""A replay lets the blend rest on steady rows, and must still tell what a live stream would do."""

import numpy as np
import pytest

from stream_linreg.options import ModelOptions
from stream_linreg.rows.columns import Columns, Text
from stream_linreg.training.learner import Learner
from stream_linreg.training.stream.choice import Purpose
from tests.training.streams import feed, noisy_plane, rmse, table

ROWS, CHANGE = 60_000, 30_100
AFTER = np.arange(ROWS) >= CHANGE


def learned(columns, purpose, block=64):
    learner = Learner(ModelOptions(label="y"), purpose=purpose)
    predictions = feed(learner, columns, 6400, block=block)
    return predictions, any(learner.snapshot().report.blend.values())


@pytest.mark.parametrize("messy", [False, True])
def test_only_a_replay_rests_on_steady_rows_and_it_loses_nothing(messy):
    x, y = noisy_plane(ROWS)
    columns = table(x, y)
    if messy:
        codes = np.random.default_rng(1).integers(20, size=ROWS)
        x[::50, 2] = np.nan
        plain, y = table(x, y + codes), y + codes
        texts = {"city": Text(codes, [f"c{code}" for code in range(20)])}
        columns = Columns(plain.number_names, plain.numbers, texts)
    live, live_blends = learned(columns, Purpose.SERVING)
    replayed, replay_blends = learned(columns, Purpose.REPLAYING)
    assert (live_blends, replay_blends) == (True, False)
    assert rmse((replayed - y)[512:]) < 1.001 * rmse((live - y)[512:])


@pytest.mark.parametrize(
    "change",
    [
        pytest.param(lambda x: -20 * x[:, 0], id="flip"),
        pytest.param(lambda x: 0.4, id="small step"),
        pytest.param(lambda x: 0.5 * x[:, 0], id="new slope"),
        pytest.param(lambda x: np.linspace(-1, 1, ROWS) * x[:, 0], id="creeping slope"),
        pytest.param(lambda x: np.sin(np.arange(ROWS) / 200), id="wandering level"),
    ],
)
def test_a_change_ends_the_rest(change):
    x, y = noisy_plane(ROWS)
    y += AFTER * change(x)
    live, _ = learned(table(x, y), Purpose.SERVING)
    replayed, blends = learned(table(x, y), Purpose.REPLAYING)
    assert blends
    assert rmse((replayed - y)[AFTER]) < 1.01 * rmse((live - y)[AFTER])


@pytest.mark.parametrize(("block", "weight"), [(800, None), (64, "x2")])
def test_large_blocks_and_weighted_rows_are_replayed_as_they_are_streamed(block, weight):
    x, y = noisy_plane(ROWS)
    x[:, 2] **= 2
    options = ModelOptions(label="y", weight=weight)
    live, replayed = (
        feed(Learner(options, purpose=purpose), table(x, y), block=block)
        for purpose in (Purpose.SERVING, Purpose.REPLAYING)
    )
    np.testing.assert_allclose(replayed, live, rtol=1e-9)


@pytest.mark.parametrize("block", [5, 64, 200])
def test_the_block_that_ends_a_rest_is_predicted_without_its_labels(block):
    x, y = noisy_plane(ROWS)
    steady, _ = learned(table(x, y), Purpose.REPLAYING, block)
    changed, _ = learned(table(x, y + 20 * AFTER), Purpose.REPLAYING, block)
    end = (CHANGE // block + 1) * block
    np.testing.assert_allclose(changed[:end], steady[:end], rtol=1e-12)
    assert (changed - steady)[end + 800 : end + 1600].mean() > 5
