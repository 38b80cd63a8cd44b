"""Columns as plain rows, which are easier to compare."""

import math

from stream_linreg.rows.decoder import Decoder
from stream_linreg.rows.messages import Messages


def as_rows(columns):
    rows = [{} for _ in range(len(columns))]
    for index, row in enumerate(rows):
        for name, number in zip(columns.number_names, columns.numbers[index], strict=True):
            if not math.isnan(number):
                row[name] = float(number)
        for name, text in columns.texts.items():
            if text.codes[index] >= 0:
                assert name not in row
                assert len(set(text.levels)) == len(text.levels)
                row[name] = text.levels[text.codes[index]]
        for name, entries in columns.entries.items():
            if not entries.absent[index]:
                row[name] = entries_at(entries, index)
    return rows


def entries_at(entries, index):
    span = slice(entries.starts[index], entries.starts[index + 1])
    keys = [entries.names[key] if entries.names else int(key) for key in entries.keys[span]]
    assert len(set(keys)) == len(keys)
    return dict(zip(keys, entries.values[span].tolist(), strict=True))


def decode(values, **settings):
    return Decoder(**settings).decode(Messages.of(values))
