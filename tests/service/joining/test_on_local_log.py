import io
import time
from contextlib import closing

import numpy as np
import pyarrow as pa
import pytest

from stream_linreg.errors import StreamLinregError
from stream_linreg.store.lineage import rewind
from stream_linreg.store.store import Store
from stream_linreg.transport.local_log import LocalDeadLetters
from tests.service.joining.halves import counts, halves_of
from tests.service.worker.helpers import assert_is_batch_fit, learn, make_rows, send, status


def letters(store):
    with closing(LocalDeadLetters(store / "log.sqlite")) as kept:
        return kept.recent(100)


def test_labels_that_come_early_twice_never_or_after_a_restart_are_learned_once(tmp_path):
    rows = make_rows(100)
    features, labels = halves_of(rows)
    wrong = [label | {"y": 1e3} for label in labels]
    send(tmp_path, labels[:20] + wrong[:5] + features[10:] + features[50:57] + labels[20:40])
    learn(tmp_path, id="id")
    assert counts(tmp_path) == {
        "joined": 30,
        "rows_waiting": 60,
        "labels_waiting": 10,
        "duplicate_rows": 7,
        "duplicate_labels": 5,
    }
    send(tmp_path, features[:15] + labels[40:90] + wrong[:90])
    snapshot = learn(tmp_path, id="id")
    assert_is_batch_fit(snapshot, rows[:90])
    assert "id" in snapshot["inputs"]["unused"]
    assert counts(tmp_path) == {
        "joined": 90,
        "rows_waiting": 10,
        "duplicate_rows": 12,
        "duplicate_labels": 95,
    }
    assert status(tmp_path).rows_rejected == status(tmp_path).tombstones == 0


@pytest.mark.parametrize("repeats", [1, 10], ids=["one by one", "in bulk"])
def test_an_id_is_the_same_however_it_is_spelt_and_keeps_all_its_digits(tmp_path, repeats):
    spellings = [(7, 7.0), (8, "8"), ("9.0", 9), ("007", "007"), ("é", "é")]
    spellings += [(big + n, str(big + n)) for big in (2**53, 2**64) for n in range(3 * repeats)]
    rows = make_rows(len(spellings))
    features, labels = halves_of(rows)
    for row, label, (one, other) in zip(features, labels, spellings, strict=True):
        row["id"], label["id"] = one, other
    for part in (features[:5], features[5:], labels[::-1]):
        send(tmp_path, part)
        snapshot = learn(tmp_path, id="id")
    assert_is_batch_fit(snapshot, rows)


def test_a_whole_row_needs_no_id_and_with_one_counts_once(tmp_path):
    rows = make_rows(30)
    features, _ = halves_of(rows)
    whole = [row | {"id": number} for number, row in enumerate(rows)]
    send(tmp_path, rows[:10] + features[20:] + whole[10:] + whole[10:])
    assert_is_batch_fit(learn(tmp_path, id="id"), rows)
    assert counts(tmp_path) == {"joined": 20, "duplicate_labels": 20}


def test_a_label_with_fields_of_its_own_is_no_whole_row_even_if_it_comes_early(tmp_path):
    rows = make_rows(20)
    features, labels = halves_of(rows)
    noted = [label | {"by": "phone", "minutes": label["id"] % 3} for label in labels]
    for part in (features[:10] + noted[:12], noted[12:], features[10:]):
        send(tmp_path, part)
        snapshot = learn(tmp_path, id="id")
    assert_is_batch_fit(snapshot, rows)


def test_a_stray_message_does_not_make_labels_of_whole_rows(tmp_path):
    rows = make_rows(20)
    whole = [row | {"id": number} for number, row in enumerate(rows)]
    for part in ([{"ping": 1}, *whole[:10]], [{"id": "ping", "ping": 1}, *whole[10:]]):
        send(tmp_path, part)
        snapshot = learn(tmp_path, id="id")
    assert_is_batch_fit(snapshot, rows)


def test_a_bad_half_is_a_dead_letter_and_its_correction_is_no_repeat(tmp_path):
    rows = make_rows(10)
    features, labels = halves_of(rows)
    update = {"op": "u", "before": rows[0] | {"id": 77}, "after": rows[1] | {"id": 77}}
    bad = [{"id": 0, "y": "abc"}, features[1] | {"a": 1e200}, {"y": 1}, {"a": 1}, {"id": 2}, update]
    send(tmp_path, bad + features + labels)
    assert_is_batch_fit(learn(tmp_path, id="id"), rows)
    causes = ["'abc'", "beyond", "has no id", "nor the id", "neither features", "be changed"]
    assert [c in x.reason for c, x in zip(causes, letters(tmp_path), strict=True)] == [True] * 6


def test_an_expired_label_is_a_dead_letter_that_says_where_it_was(tmp_path):
    rows = make_rows(12)
    features, labels = halves_of(rows)
    send(tmp_path, [features[0], labels[1]])
    learn(tmp_path, id="id", label_timeout="50ms")
    time.sleep(0.06)
    send(tmp_path, [labels[0], features[1], *features[2:], *labels[2:]])
    assert_is_batch_fit(learn(tmp_path, id="id", label_timeout="50ms"), rows[2:])
    (letter,) = letters(tmp_path)
    assert letter.offset == 1
    assert "expired: no row with id '1' came within --label-timeout" in letter.reason
    assert str(labels[1]["y"]).encode() in letter.message
    assert counts(tmp_path)["rows_expired"] == counts(tmp_path)["labels_expired"] == 1


@pytest.mark.parametrize(
    "model",
    [
        {"categorical": ("zip",), "weight": "w", "formula": "I(a**2)", "ignore": ("v",)},
        {"vector": "v", "features": ("a", "home")},
    ],
)
@pytest.mark.parametrize("vector", ["$9${}:1.5 8:{}", "{} 0 {} 0"], ids=["sparse", "dense"])
def test_joined_rows_of_any_shape_give_the_model_of_the_whole_rows(tmp_path, model, vector):
    rows = [
        row
        | {"zip": ["0123", 75, 2**60 + 1][n % 3], "w": 1 + n % 2, "v": vector.format(n % 4, n % 7)}
        | {"home": {"city": ["Lyon", None, 'a "b"'][n % 5 % 3], "floors": [n % 6, None]}}
        | {"when": f"2026-05-01T0{n % 2}:00:00Z", "b": row["b"] if n % 9 else None}
        for n, row in enumerate(make_rows(200))
    ]
    features, labels = halves_of(rows)
    for row, label in zip(features, labels, strict=True):
        row["key"], label["key"] = {"id": row.pop("id")}, {"id": label.pop("id")}
        label["w"], row["w"] = row["w"], 99
    for row in features if "weight" not in model else ():
        del row["w"]
    send(tmp_path / "whole", rows)
    send(tmp_path / "apart", features + labels)
    whole = learn(tmp_path / "whole", model=model)["all_history"]
    apart = learn(tmp_path / "apart", model=model, id="key.id")["all_history"]
    assert apart["coefficients"] == pytest.approx(whole["coefficients"], rel=1e-7, abs=1e-9)


def test_halves_may_come_many_to_a_message(tmp_path):
    rows = make_rows(50)
    features, labels = halves_of(rows, 2**60)
    table, stream = pa.Table.from_pylist(features), io.BytesIO()
    with pa.ipc.new_stream(stream, table.schema) as writer:
        writer.write_table(table)
    send(tmp_path, [stream.getvalue(), str(labels).replace("'", '"').encode()])
    assert_is_batch_fit(learn(tmp_path, id="id"), rows)


@pytest.mark.parametrize("damage", [b"", None], ids=["corrupt", "gone"])
def test_waiting_rows_that_the_store_has_lost_are_read_again_from_the_log(tmp_path, damage):
    rows = make_rows(3000)
    features, labels = halves_of(rows)
    send(tmp_path, features + labels[:100])
    learn(tmp_path, id="id")
    (segment,) = (tmp_path / "waiting").iterdir()
    segment.unlink() if damage is None else segment.write_bytes(damage)
    send(tmp_path, labels[100:])
    assert_is_batch_fit(learn(tmp_path, id="id"), rows)


def test_a_rewind_and_a_new_timeout_keep_the_rows_that_were_waiting(tmp_path):
    rows = make_rows(3000)
    features, labels = halves_of(rows)
    send(tmp_path, features + labels[:100])
    good = learn(tmp_path, id="id")["version"]
    send(tmp_path, [label | {"y": np.pi} for label in labels[100:]])
    learn(tmp_path, id="id")
    rewind(Store(tmp_path), good)
    send(tmp_path, labels[100:])
    assert_is_batch_fit(learn(tmp_path, id="id", label_timeout="7d"), rows)
    assert_is_batch_fit(
        learn(tmp_path, id="id", rebuild=True), rows[:100] + [r | {"y": np.pi} for r in rows[100:]]
    )


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({}, "made with --id id, and now there is no --id"),
        ({"id": "key"}, "made with --id id, not --id key"),
        ({"id": "y"}, "only pairs rows with labels"),
        ({"id": "id", "model": {"formula": "log(id)"}}, "only pairs rows with labels"),
        ({"label_timeout": "1h"}, "add --id"),
        ({"id": "id", "label_timeout": "soon"}, "not a duration"),
        ({"id": "id", "label_topic": "labels"}, "needs --kafka"),
    ],
)
def test_options_that_cannot_work_are_refused(tmp_path, settings, cause):
    send(tmp_path, make_rows(5))
    learn(tmp_path, id="id")
    with pytest.raises(StreamLinregError, match=cause):
        learn(tmp_path, **settings)
