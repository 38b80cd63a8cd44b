import shutil

import pytest

from stream_linreg.errors import StreamLinregError
from stream_linreg.model.model import Model
from stream_linreg.model.snapshot import Snapshot
from stream_linreg.store.store import Store
from tests.service.worker.helpers import learn, send, status
from tests.store.samples import CURRENT, FOLDER, JOINING, MODELS, WAITING, halves, rows


def test_the_current_formats_have_a_sample():
    assert {sample.name for sample in (FOLDER / CURRENT).iterdir()} == {*MODELS, WAITING}


@pytest.mark.parametrize(
    "sample",
    sorted(path for name in MODELS for path in FOLDER.glob(f"*/{name}")),
    ids=lambda path: f"{path.parent.name}-{path.name}",
)
def test_a_stored_sample_is_served_and_learned_on_from(sample, tmp_path, caplog):
    store = shutil.copytree(sample, tmp_path / "store")
    model = Model(Snapshot.from_json(Store(store).served()[1]))
    assert model.predict([{"a": 10, "zone": "B"}])[0] == pytest.approx(35.8, abs=0.3)

    send(store, rows(200, 300))
    snapshot = learn(store, model=MODELS[sample.name])
    assert (snapshot["rows"], status(store).rows_rejected) == (300, 1)
    assert snapshot["coefficients"]["a"] == pytest.approx(3, abs=0.05)
    # Learning the log again would also end here, but it would warn of damage and of the bad row.
    assert not [record for record in caplog.records if record.levelname == "WARNING"]


@pytest.mark.parametrize("sample", sorted(FOLDER.glob(f"*/{WAITING}")), ids=lambda p: p.parent.name)
def test_stored_rows_still_wait_for_their_labels(sample, tmp_path, caplog):
    store = shutil.copytree(sample, tmp_path / "store")
    assert list((store / "waiting").iterdir())
    send(store, halves(["y"]))
    snapshot = learn(store, **JOINING)
    assert snapshot["rows"] == 1800
    assert snapshot["coefficients"]["a"] == pytest.approx(3, abs=0.05)
    assert not [record for record in caplog.records if record.levelname == "WARNING"]


def test_a_store_of_a_later_format_is_refused(tmp_path):
    (tmp_path / "store.json").write_text('{"format": 2, "id": "x"}')
    with pytest.raises(StreamLinregError, match=r"format 2.*upgrade"):
        learn(tmp_path)
