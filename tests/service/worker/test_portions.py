"""Arrow messages that expand greatly are decoded a few at a time."""

import io

import numpy as np
import pyarrow as pa
import pytest

from stream_linreg.rows.decoder import portion_of
from stream_linreg.rows.messages import Messages
from tests.processes import run
from tests.service.worker.helpers import served

ROWS = 400_000


def arrow_message(label):
    table, sink = pa.table({"x": np.zeros(ROWS), "y": np.full(ROWS, label)}), io.BytesIO()
    with pa.ipc.new_stream(
        sink, table.schema, options=pa.ipc.IpcWriteOptions(compression="zstd")
    ) as writer:
        writer.write_table(table)
    return sink.getvalue()


def test_a_portion_ends_with_the_message_that_fills_it():
    assert portion_of(Messages.of([b"{}", None, *[arrow_message(1.0)] * 9])) == 5
    assert portion_of(Messages.of([b"{}"] * 9)) == 9


def test_every_portion_of_a_poll_is_learned_once(broker, tmp_path):
    topic = broker.create_topic(2)
    for partition in range(2):
        messages = [part for label in range(4) for part in (arrow_message(label + 0.0), b"{bad")]
        broker.produce(topic, messages, partition=partition)
    for _ in range(2):
        run(
            "learn",
            "--label",
            "y",
            "--kafka",
            broker.address,
            "--topic",
            topic,
            "--store",
            tmp_path,
            "--until-idle",
        )
    snapshot = served(tmp_path)
    assert snapshot["rows"] == 8 * ROWS
    assert snapshot["summary"]["y"]["mean"] == pytest.approx(1.5)
    assert [position["rejected"] for position in snapshot["manifest"]["positions"]] == [4, 4]
