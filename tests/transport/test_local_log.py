import contextlib
import gzip
import sqlite3
import subprocess
import sys
from pathlib import Path

import pytest

from stream_linreg.errors import StreamLinregError
from stream_linreg.transport.interface import POLL_BYTES, DeadLetter, OffsetGoneError
from stream_linreg.transport.local_log import LOCAL, LocalDeadLetters, LocalSink, LocalSource
from stream_linreg.transport.opening import open_sink
from stream_linreg.transport.settings import KafkaSettings
from tests.transport.reading import fetches_to_end, next_values, read_to_end, start

WRITER = """
import itertools, pathlib, sys
from stream_linreg.transport.local_log import LocalSink
sink = LocalSink(pathlib.Path(sys.argv[1]))
for n in range(0, 3000, 3):
    sink.send([f"{sys.argv[2]} {n + i}".encode() for i in range(3)])
    print(n + 3, flush=True)
"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "store" / "log.sqlite"


def keyed_values(source):
    return [(offset, key, value) for _, offset, _, key, value in read_to_end(source)]


def test_messages_keep_borders_keys_and_offsets_from_any_start(path, closing):
    sink = closing(LocalSink(path))
    sink.send([b"a\nb", b""])
    sink.send([])
    sink.send([b"c", b"d"], [b"k\n", b""])
    expected = [(0, None, b"a\nb"), (1, None, b""), (2, b"k\n", b"c"), (3, b"", b"d")]
    source = closing(LocalSource(path, keys=True))
    assert (source.new_assignment(), source.new_assignment()) == ({LOCAL}, None)
    assert (len(source.poll(0).messages), source.lag()) == (0, None)
    for offset in range(5):
        source.seek({LOCAL: offset})
        assert keyed_values(source) == expected[offset:]
    assert sink.end_offset() == 4
    sink.send([b"live"])
    assert next_values(source, 1) == [b"live"]


def test_offsets_by_name_and_time(path, closing):
    closing(LocalSink(path)).send([b"a", b"b"])
    source = closing(LocalSource(path))
    whens = ["earliest", 1, 1 << 60, "latest"]
    assert [source.offsets_at([LOCAL], when)[LOCAL] for when in whens] == [0, 0, 2, 2]


def test_writer_processes_killed_midway_lose_no_acknowledged_send(path, closing):
    with contextlib.ExitStack() as stack:
        writers = [
            stack.enter_context(
                subprocess.Popen([sys.executable, "-c", WRITER, path, name], stdout=subprocess.PIPE)
            )
            for name in "abc"
        ]
        for writer in writers:
            assert [writer.stdout.readline() for _ in range(20)][-1] == b"60\n"
            writer.kill()
        acknowledged = [int([60, *writer.stdout.readlines()][-1]) for writer in writers]
    stored = [v.split() for *_, v in read_to_end(start(closing(LocalSource(path, keys=True))))]
    for name, count in zip([b"a", b"b", b"c"], acknowledged, strict=True):
        own = [int(number) for writer, number in stored if writer == name]
        assert own in (list(range(count)), list(range(count + 3)))


def test_a_second_reader_is_refused_until_the_first_is_gone(path, closing):
    first = LocalSource(path)
    identity = first.identities()
    with pytest.raises(StreamLinregError, match="another learner"):
        LocalSource(path)
    first.close()
    assert closing(LocalSource(path)).identities() == identity
    assert closing(LocalSource(path.with_name("other.sqlite"))).identities() != identity


def test_polls_are_bounded_and_release_gives_the_disk_back(path, closing):
    with contextlib.closing(LocalSink(path)) as sink:
        sink.send([bytes(10_000)] * 4000)
    source = start(LocalSource(path))
    fetches = fetches_to_end(source)
    assert max(len(fetch.messages.data) for fetch in fetches) < 2 * POLL_BYTES
    assert sum(len(fetch.messages) for fetch in fetches) == 4000
    source.release({LOCAL: 3990})
    source.seek({LOCAL: 3990})
    assert len(next_values(source, 10)) == 10
    for gone in (0, 4001):
        source.seek({LOCAL: gone})
        with pytest.raises(OffsetGoneError):
            source.poll(0)
    source.release({LOCAL: 4000})
    assert source.offsets_at([LOCAL], "earliest") == {LOCAL: 4000}
    source.close()
    assert sum(file.stat().st_size for file in path.parent.iterdir()) < 20e6


def test_a_log_of_format_1_opens(tmp_path, closing):
    sample = Path(__file__).with_name("local-log-format-1.sqlite.gz")
    (path := tmp_path / "log.sqlite").write_bytes(gzip.decompress(sample.read_bytes()))
    closing(LocalSink(path)).send([b"new"])
    assert keyed_values(start(closing(LocalSource(path, keys=True)))) == [
        (1, None, b'{"x": 1, "y": 2}'),
        (2, None, b"{"),
        (3, b"id", b'{"x": 2}'),
        (4, None, b"new"),
    ]
    assert closing(LocalDeadLetters(path)).recent(5) == [DeadLetter(LOCAL, 2, "bad", b"{", 1000)]


def test_files_and_stores_that_cannot_hold_the_log_are_named(path):
    LocalSink(path).close()
    with contextlib.closing(sqlite3.connect(path)) as database:
        database.execute("PRAGMA user_version = 2")
    with pytest.raises(StreamLinregError, match="format 2"):
        LocalSink(path)
    path.write_bytes(b"not a database" * 100)
    with pytest.raises(StreamLinregError, match="cannot use the local log"):
        LocalSource(path)
    with pytest.raises(StreamLinregError, match="add --kafka"):
        open_sink(KafkaSettings(), "s3://bucket/store", None)
