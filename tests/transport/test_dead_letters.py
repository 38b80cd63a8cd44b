"""Both kinds of dead letters keep the same promises."""

import numpy as np
import pytest

from stream_linreg.transport.interface import KEPT_LETTERS, LETTER_BYTES, DeadLetter, Partition
from stream_linreg.transport.opening import open_dead_letters
from stream_linreg.transport.settings import KafkaSettings


@pytest.fixture(params=["local", "kafka"])
def letters(request, tmp_path, closing):
    if request.param == "local":
        return closing(open_dead_letters(KafkaSettings(), tmp_path, None))
    topic = request.getfixturevalue("broker").create_topic()
    return closing(open_dead_letters(request.getfixturevalue("settings"), tmp_path, topic))


def letter(offset, reason="is not JSON", message=b"\xff{"):
    return DeadLetter(Partition("rows", 1), offset, reason, message, 1000)


def test_the_newest_come_oldest_first_and_once_each(letters):
    assert letters.recent(5) == []
    kept = [letter(offset) for offset in range(700)]
    for _ in range(2):
        letters.keep(kept)
    letters.keep([])
    assert letters.recent(3) == kept[-3:]
    assert letters.recent(1000) == kept


def test_two_bad_rows_of_one_message_are_two_letters(letters):
    kept = [letter(4, "row 0: no label"), letter(4, "row 2: no label")]
    letters.keep(kept)
    assert letters.recent(5) == kept


def test_long_messages_and_odd_reasons_are_cut_to_fit(letters):
    letters.keep([letter(np.int64(3), "é\ud800" * 9999, bytes(1 << 21))])
    assert letters.recent(1) == [letter(3, "é?" * 250, bytes(LETTER_BYTES))]


def test_a_flood_lists_only_the_newest(letters):
    for first in (0, KEPT_LETTERS):
        letters.keep([letter(first + offset) for offset in range(KEPT_LETTERS)])
    offsets = [each.offset for each in letters.recent(10**9)]
    assert offsets == list(range(KEPT_LETTERS, 2 * KEPT_LETTERS))
