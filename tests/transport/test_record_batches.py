"""The batch reader on bytes from kafka-python's own writer, whole, cut and spoiled."""

import numpy as np
import pytest
import zstandard
from crc32c import crc32c
from hypothesis import given, settings
from hypothesis import strategies as st
from kafka.record import MemoryRecords
from kafka.record.default_records import DefaultRecordBatchBuilder
from kafka.record.legacy_records import LegacyRecordBatchBuilder

from stream_linreg.transport import batch_loops
from stream_linreg.transport.batch_format import (
    CRC_FROM,
    HEADER,
    MAX_BATCH_RECORDS,
    Records,
    encode_batches,
)
from stream_linreg.transport.decompression import Decompressor
from stream_linreg.transport.fetch_builder import FetchBuilder
from stream_linreg.transport.fetched_batches import Damage, read_batches
from stream_linreg.transport.interface import POLL_MESSAGES, Partition
from tests.transport.reading import records_of

PARTITION = Partition("rows", 0)
thorough = settings(max_examples=300, deadline=None)

fields = st.none() | st.binary(max_size=20) | st.just(b"long " * 60)
headers = st.lists(st.tuples(st.sampled_from(["", "a", "__value_schema_id"]), fields), max_size=2)
records = st.tuples(st.integers(1, 3), st.integers(0, 1 << 45), fields, fields, headers)


@st.composite
def logs(draw):
    """Batches with gaps in their offsets, each with its records as `records_of` gives them."""
    log, base = [], 0
    for codec in draw(st.lists(st.integers(0, 4), min_size=1, max_size=4)):
        builder = DefaultRecordBatchBuilder(2, codec, False, -1, -1, -1, 1 << 20)
        delta, expected = -1, []
        for step, timestamp, key, value, own in draw(st.lists(records, min_size=1, max_size=4)):
            delta += step
            builder.append(delta, timestamp, key, value, own)
            expected.append((0, base + delta, timestamp, key, value))
        batch = builder.build()
        batch[:8] = base.to_bytes(8, "big")
        log.append((batch, expected))
        base += delta + 1
    return log


def read(data, position=0):
    batches = read_batches(np.frombuffer(bytearray(data), np.uint8), position, [])
    if batches is None or isinstance(batches, Damage):
        return batches
    builder, fetches = FetchBuilder(keys=True), []
    while not fetches or len(batches.codecs):
        position = builder.add(PARTITION, position, batches)
        fetches.append(builder.build())
    found = [record for fetch in fetches for record in records_of(fetch)]
    return found, position, [rejected for fetch in fetches for rejected in fetch.rejected]


def written(values, keys=None):
    (batch,) = encode_batches(Records.of(values, keys), [len(values)])
    return batch.with_header(7, 1, 0, False)


def joined(log):
    return b"".join(batch for batch, _ in log), [r for _, expected in log for r in expected]


@thorough
@given(logs(), st.integers(0, 12))
def test_records_from_the_position_on_are_read(log, position):
    data, expected = joined(log)
    end = max(position, expected[-1][1] + 1)
    assert read(data, position) == ([r for r in expected if r[1] >= position], end, [])


@thorough
@given(logs(), st.data())
def test_a_cut_last_batch_is_left_for_the_next_fetch(log, draw):
    data, expected = joined(log[:-1])
    cut = log[-1][0][: draw.draw(st.integers(0, len(log[-1][0]) - 1))]
    assert read(data + cut) == ((expected, expected[-1][1] + 1, []) if expected else None)


@thorough
@given(logs(), st.data())
def test_any_changed_byte_under_the_checksum_stops_the_fetch_there(log, draw):
    index = draw.draw(st.integers(0, len(log) - 1))
    batch = log[index][0]
    batch[draw.draw(st.integers(CRC_FROM - 4, len(batch) - 1))] ^= draw.draw(st.integers(1, 255))
    result, (_, before) = read(joined(log)[0]), joined(log[:index])
    if before:
        assert result == (before, before[-1][1] + 1, [])
    else:
        assert "checksum" in result.reason
        assert len(log) == 1 or result.next_offset == log[0][1][-1][1] + 1


@thorough
@given(logs(), st.data())
def test_a_malformed_batch_with_a_good_checksum_costs_its_neighbours_nothing(log, draw):
    index = draw.draw(st.integers(0, len(log) - 1))
    batch, own = log[index]
    places = st.integers(HEADER.itemsize - 4, len(batch) - 1) | st.just(CRC_FROM + 1)
    for place in draw.draw(st.lists(places, min_size=1, max_size=3)):
        batch[place] = draw.draw(st.integers(0, 7 if place == CRC_FROM + 1 else 255))
    batch[CRC_FROM - 4 : CRC_FROM] = crc32c(batch[CRC_FROM:]).to_bytes(4, "big")
    data, expected = joined(log)
    found, position, rejected = read(data)
    inside = range(int.from_bytes(batch[:8], "big"), own[-1][1] + 1)
    assert [r for r in found if r[1] not in inside] == [r for r in expected if r not in own]
    assert position == expected[-1][1] + 1
    survivors = sum(record[1] in inside for record in found)
    assert (survivors, len(rejected)) in [(len(own), 0), (0, 1)]


@thorough
@given(st.binary(max_size=120), st.integers(-5, 130), st.integers(0, 3))
def test_arbitrary_bytes_never_crash(tail, length, magic):
    data = bytes(8) + length.to_bytes(4, "big", signed=True) + bytes(4) + bytes([magic]) + tail
    result = read(data)
    assert result is None or isinstance(result, Damage)


@thorough
@given(st.binary(max_size=60), st.integers(-1, 9))
def test_arbitrary_records_stay_inside_their_batch(body, count):
    batch = bytearray(written([b""] * 9)[: HEADER.itemsize] + body)
    header = np.frombuffer(batch, HEADER, 1)
    header["length"], header["count"] = len(batch) - 12, count
    header["crc"] = crc32c(batch[CRC_FROM:])
    found, position, rejected = read(batch)
    assert position == 9
    assert len(found) == count or len(rejected) == 1
    assert all((value or b"") in body for *_, value in found)


def test_tiny_messages_come_in_bounded_polls_and_a_crowded_batch_is_rejected():
    data, base = bytearray(), 0
    for count in [POLL_MESSAGES // 2] * 3 + [MAX_BATCH_RECORDS + 1, 1]:
        data += base.to_bytes(8, "big") + written([b""] * count)[8:]
        base += count
    batches, builder = read_batches(np.frombuffer(data, np.uint8), 0, []), FetchBuilder(keys=False)
    position, polls = 0, []
    while position < base:
        position = builder.add(PARTITION, position, batches)
        fetch = builder.build()
        polls.append((len(fetch.messages), [batch.records for batch in fetch.rejected]))
    assert polls == [(POLL_MESSAGES, []), (POLL_MESSAGES // 2, [MAX_BATCH_RECORDS + 1]), (1, [])]


def test_the_loops_check_their_bounds():
    with pytest.raises(IndexError):
        batch_loops.find_batches(np.zeros(1, np.uint8), np.empty(0, np.int64))


def test_messages_in_an_old_format_are_reported_together():
    old = LegacyRecordBatchBuilder(1, 0, 1 << 20)
    for offset in range(3):
        old.append(offset, 0, None, b"old")
    assert read(old.build()) == Damage("has a format other than that of Kafka 0.11 on", 3)


@thorough
@given(st.lists(st.tuples(fields, fields), min_size=1, max_size=70))
def test_kafka_python_reads_the_batches_that_we_write(pairs):
    keys, values = zip(*pairs, strict=True)
    batch = MemoryRecords(written(values, keys)).next_batch()
    assert batch.validate_crc()
    assert [(record.key, record.value) for record in batch] == pairs


def test_sizes_and_offsets_are_written_at_every_width_of_varint():
    sizes = [(1 << bits) + step for bits in (6, 13, 20) for step in range(-9, 2)]
    values = [b"v" * size for size in sizes] + [b""] * 9000
    batch = MemoryRecords(written(values)).next_batch()
    assert [(record.offset, record.value) for record in batch] == list(enumerate(values))


def test_zstd_goes_on_after_frames_that_are_cut_spoiled_or_too_large():
    frame, room, decompressor = zstandard.compress(b"row" * 100), bytearray(600), Decompressor()

    def unpacked(data):
        size = decompressor.read_into(4, memoryview(data), memoryview(room))
        return size and room[:size]

    for bad in (frame[:-3], frame[::-1], frame * 3):
        assert not unpacked(bad)
        assert unpacked(frame * 2) == b"row" * 200
