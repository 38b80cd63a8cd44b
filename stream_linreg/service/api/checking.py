"""Rows and labels are checked as the learner would check them, before any is written."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from stream_linreg.errors import RowError
from stream_linreg.options import ModelOptions
from stream_linreg.rows.columns import Columns
from stream_linreg.rows.decoder import Decoded, Decoder
from stream_linreg.rows.examples import Selector
from stream_linreg.rows.messages import Messages
from stream_linreg.service.decoding import learning_decoder
from stream_linreg.service.joining.halves import Splitter


class Checked(NamedTuple):
    rows: Sequence[bytes]
    ids: Sequence[str | None]
    """One for each row, or none at all where labels are not joined."""
    unlabelled: int | None


class _UnlearnableError(RowError):
    """Its reason already names the field."""

    @property
    def cause(self) -> str:
        return self.reason


def check_rows(
    rows: Sequence[bytes], options: ModelOptions | None, id_field: str | None
) -> Checked:
    """Raise for the first row that could never be learned."""
    decoder = Decoder() if options is None else learning_decoder(options, id_field=id_field)
    decoded = decoder.decode(Messages.of(rows))
    if options is None:
        _raise_first(rows, decoder, decoded, {})
        return Checked(rows, (), None)
    columns = decoded.columns
    is_whole = ~np.isnan(columns.number(options.label))
    if options.label in columns.texts:
        is_whole |= columns.texts[options.label].codes >= 0
    unlabelled = len(columns) - int(is_whole.sum())
    faults: dict[int, str] = {}
    ids: list[str | None] = []
    if id_field is not None:
        halves = Splitter(options, id_field, {}).split(columns, np.zeros(len(columns), np.bool_))
        is_whole &= np.array([row is not None for row in halves.rows], np.bool_)
        faults, ids = halves.rejected, [None] * len(rows)
        for message, key in zip(decoded.message_indexes.tolist(), halves.ids, strict=True):
            ids[message] = key
    rejected = Selector(options).select(columns).rejected
    faults = {row: reason for row, reason in rejected.items() if is_whole[row]} | faults
    _raise_first(rows, decoder, decoded, faults)
    return Checked(rows, ids, unlabelled)


def check_labels(rows: Sequence[bytes], options: ModelOptions, id_field: str) -> Checked:
    """The same for labels. Their other fields are dropped, so none is taken for a whole row."""
    decoder = learning_decoder(options, id_field=id_field)
    decoded = decoder.decode(Messages.of(rows))
    columns = decoded.columns
    halves = Splitter(options, id_field, {}).split(columns, np.ones(len(columns), np.bool_))
    _raise_first(rows, decoder, decoded, halves.rejected)
    return Checked([label for label in halves.labels if label], halves.ids, 0)


def _raise_first(
    rows: Sequence[bytes], decoder: Decoder, decoded: Decoded, faults: Mapping[int, str]
) -> None:
    """`faults` are by decoded row."""
    by_message = {int(decoded.message_indexes[row]): reason for row, reason in faults.items()}
    unreadable = dict(decoded.rejected)
    if not by_message and not unreadable:
        return
    row, reason = min((by_message | unreadable).items())
    if row not in unreadable:
        raise _UnlearnableError(row, _field_named(reason, decoded.columns), reason)
    try:
        decoder.decode_rows([rows[row]])
    except RowError as error:
        raise RowError(row, error.field, error.reason) from None
    raise RowError(row, None, reason)


def _field_named(reason: str, columns: Columns) -> str | None:
    named = [name for name in columns.field_names() if repr(name) in reason]
    return min(named, key=lambda name: reason.index(repr(name)), default=None)
