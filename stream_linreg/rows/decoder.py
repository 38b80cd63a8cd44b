"""Messages and requests become columns. No result depends on an earlier call."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import msgspec
import numpy as np

from stream_linreg.errors import RowError, StreamLinregError
from stream_linreg.maths.arrays import Flags, Ints
from stream_linreg.rows.batch import FEWEST_FOR_SHAPE, STRIDE, Batch
from stream_linreg.rows.bulk import JSON_ERRORS
from stream_linreg.rows.columns import Columns
from stream_linreg.rows.json_text import RowText, parse, split_rows, with_nan_as_null
from stream_linreg.rows.limits import MAX_MESSAGE_BYTES, MAX_MESSAGE_VALUES, ContentError, Faults
from stream_linreg.rows.messages import Messages
from stream_linreg.rows.objects import columns_from_objects, columns_from_one
from stream_linreg.rows.registry import Registry, RegistryUnavailableError, is_framed
from stream_linreg.rows.selection import Selection
from stream_linreg.rows.shapes import Shape, guess_shape

__all__ = ["ARROW_STREAM", "Decoded", "Decoder", "RegistryUnavailableError", "portion_of"]

ARROW_STREAM = b"\xff\xff\xff\xff"
_SAMPLE_BYTES = 1024
_REQUESTS_PER_GUESS = 64
_PORTION_BYTES = 16 << 20


@dataclass(frozen=True, slots=True)
class Decoded:
    columns: Columns
    message_indexes: Ints
    """The message of each row, ascending."""
    rejected: list[tuple[int, str]]
    """Each message that is bad or holds a bad row, once, with the reason. Ascending."""
    tombstones: int
    dropped_fields: tuple[str, ...] = ()
    """Rare fields that were left out because the batch had too many."""
    bad_rows: list[int] = field(default_factory=list)
    """How many rows each entry of `rejected` stands for: 1 for an unreadable message."""


class _Request(msgspec.Struct):
    rows: list[msgspec.Raw]


_split_request = msgspec.json.Decoder(_Request).decode


class Decoder:
    """`skip` and `only` name fields that need no decoding; the label and vector always do."""

    def __init__(
        self,
        *,
        keep_text: Iterable[str] = (),
        vector: str | None = None,
        skip: Iterable[str] = (),
        only: Iterable[str] | None = None,
        registry_url: str | None = None,
        label: str | None = None,
    ) -> None:
        wanted = None if only is None else frozenset(only)
        self._selection = Selection(frozenset(keep_text), vector, frozenset(skip), wanted, label)
        self._registry = Registry(registry_url)
        self._requests = 0
        self._latest_request: tuple[bytes, Shape] | None = None
        """A body up to its first value, and its shape. Guessing costs more than one wide row."""

    def decode(self, messages: Messages) -> Decoded:
        """Bad content is reported, not raised. An outage raises `RegistryUnavailableError`."""
        batch = Batch(self._selection, envelopes=True)
        self._registry.forget_unknown()
        self._add_one_by_one(batch, messages, self._add_plain_rows(batch, messages))
        columns, addresses = batch.finish()
        rejected, bad_rows = _by_message(batch.faults)
        return Decoded(
            columns,
            addresses // STRIDE,
            rejected,
            int(np.count_nonzero(messages.tombstones)) + batch.tombstones,
            tuple(dict.fromkeys(batch.dropped_fields)),
            bad_rows,
        )

    def decode_request(self, body: bytes) -> Columns:
        """The rows of `{"rows": [...]}`. Raises `RowError` for the first bad one."""
        if len(body) > 2 * _SAMPLE_BYTES:
            with suppress(*JSON_ERRORS):
                return self._decode_shaped_request(body)
            with suppress(*JSON_ERRORS):
                return self.decode_rows(_split_request(body).rows)
        return self.from_python(_request_rows(body))

    def decode_rows(self, rows: Sequence[RowText]) -> Columns:
        """Rows given as one JSON text each. Raises `RowError` for the first bad one."""
        if len(rows) == 1:
            with suppress(ContentError):
                return self.from_python([parse(rows[0])])
        batch = Batch(self._selection, envelopes=False)
        batch.add_texts(rows, np.arange(len(rows)))
        return _all_or_error(batch)

    def from_python(self, rows: Sequence[Mapping[str, Any]]) -> Columns:
        """Rows given as mappings. Raises `RowError` for the first bad one."""
        if len(rows) == 1 and self._selection.vector is None:
            try:
                return columns_from_one(rows[0], self._selection)
            except ContentError as error:
                raise RowError(0, error.field, error.reason) from None
        batch = Batch(self._selection, envelopes=False)
        columns, faults, batch.dropped_fields = columns_from_objects(rows, self._selection)
        batch.add_columns(columns, np.arange(len(rows)), faults)
        return _all_or_error(batch)

    def _decode_shaped_request(self, body: bytes) -> Columns:
        """Read the body in one pass. Raises as msgspec does unless all rows fit one shape."""
        read = None
        # A shape that is looser than today's rows need would fit them, slowly, forever.
        self._requests += 1
        is_stale = self._requests % _REQUESTS_PER_GUESS == 0
        if (latest := self._latest_request) and body.startswith(latest[0]) and not is_stale:
            with suppress(*JSON_ERRORS):
                read = latest[1].read_request(body)
        columns, faults = read or self._guess_request(body).read_request(body)
        batch = Batch(self._selection, envelopes=False)
        batch.add_columns(columns, np.arange(len(columns)), faults)
        return _all_or_error(batch)

    def _guess_request(self, body: bytes) -> Shape:
        opening = body[: body.index(b"}", _SAMPLE_BYTES) + 1] + b"]}"
        sample = msgspec.json.decode(opening, type=dict[str, list[dict[str, Any]]]).get("rows", [])
        shape = guess_shape(sample, self._selection)
        if shape is None:
            raise ValueError("the rows share no shape")
        self._latest_request = body[: body.index(b":", body.index(b"["))], shape
        return shape

    def _add_plain_rows(self, batch: Batch, messages: Messages) -> Iterable[int]:
        """Add the messages that are one JSON row of a shared shape. Returns the others."""
        count = len(messages)
        if count < FEWEST_FOR_SHAPE or messages.schema_ids is not None:
            return range(count)
        if _may_be_arrow(messages).all():
            return range(count)
        lengths = np.diff(messages.starts)
        if lengths.max() > MAX_MESSAGE_VALUES:  # Long enough to need checking against limits.
            return range(count)
        texts = replace(messages, data=with_nan_as_null(messages.data))
        return batch.add_shaped(texts, np.arange(count) * STRIDE)

    def _add_one_by_one(self, batch: Batch, messages: Messages, indexes: Iterable[int]) -> None:
        texts: list[RowText] = []
        addresses: list[int] = []
        arrow_streams: dict[int, memoryview] = {}
        for index in indexes:
            if messages.tombstones[index]:
                continue
            view, address = messages.view(index), index * STRIDE
            header = messages.schema_ids[index] if messages.schema_ids else None
            try:
                if len(view) > MAX_MESSAGE_BYTES:
                    raise ContentError(f"the message is over {MAX_MESSAGE_BYTES >> 20} MiB")
                if not header and view[: len(ARROW_STREAM)] == ARROW_STREAM:
                    arrow_streams[address] = view
                    continue
                message = bytes(view)
                framed = header or is_framed(message)
                content = self._registry.read(message, header) if framed else message
                rows: Sequence[Any]
                rows = split_rows(content) if isinstance(content, bytes) else [content]
            except ContentError as error:
                batch.faults[address] = error.with_traceback(None)
                continue
            first = address + (len(rows) > 1)
            if isinstance(rows[0], bytes | msgspec.Raw):
                texts += rows
                addresses += range(first, first + len(rows))
            else:
                for place, row in enumerate(rows):
                    batch.add_row(row, first + place)
        if texts:
            batch.add_texts(texts, np.array(addresses))
        if arrow_streams:
            from stream_linreg.rows.arrow_messages import add_arrow_streams

            add_arrow_streams(batch, arrow_streams, self._selection)


def portion_of(messages: Messages) -> int:
    """How many of the first messages to decode at once: Arrow may expand a thousandfold."""
    size = 0
    for index in np.flatnonzero(_may_be_arrow(messages)).tolist():
        from stream_linreg.rows.arrow_messages import decoded_size

        size += decoded_size(messages.view(index))
        if size > _PORTION_BYTES:
            return index + 1
    return len(messages)


def _may_be_arrow(messages: Messages) -> Flags:
    may: Flags = np.frombuffer(messages.data, np.uint8)[messages.starts[:-1]] == ARROW_STREAM[0]
    return may


def _request_rows(body: bytes) -> list[Any]:
    try:
        request = parse(body)
    except ContentError as error:
        raise StreamLinregError(f"the body cannot be read: {error}") from None
    rows = request.get("rows") if type(request) is dict else None
    if type(rows) is not list:
        raise StreamLinregError('the body has no list of rows: send {"rows": [{"area": 2104}]}')
    return rows


def _all_or_error(batch: Batch) -> Columns:
    columns, _ = batch.finish()
    if batch.faults:
        row, fault = min(batch.faults.items())
        raise RowError(row, fault.field, fault.reason)
    if batch.dropped_fields:
        raise StreamLinregError("the rows have too many different fields: send fewer at a time")
    return columns


def _by_message(faults: Faults) -> tuple[list[tuple[int, str]], list[int]]:
    """Each faulty message with its reason, and its count of bad rows."""
    by_message = defaultdict(list)
    for address in sorted(faults):
        by_message[address // STRIDE].append(address)
    reasons = []
    for message, (first, *others) in by_message.items():
        place = f"row {first % STRIDE - 1}: " if first % STRIDE else ""
        more = f" ({len(others) + 1} bad rows in all)" if others else ""
        reasons.append((message, f"{place}{faults[first]}{more}"))
    return reasons, [len(addresses) for addresses in by_message.values()]
