"""Messages in, and out one JSON object per row with its prediction added.

A message that is a plain row keeps its bytes, so no number is parsed and written again.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np

from stream_linreg.maths.arrays import Bytes, Flags, Floats, Ints
from stream_linreg.maths.compiled import compiled
from stream_linreg.model.model import Model
from stream_linreg.rows.decoder import ARROW_STREAM
from stream_linreg.rows.envelopes import may_be_envelope, unwrap
from stream_linreg.rows.json_text import parse, split_rows
from stream_linreg.rows.limits import MAX_MESSAGE_BYTES, MAX_MESSAGE_VALUES, ContentError
from stream_linreg.rows.messages import Messages
from stream_linreg.rows.registry import Registry, is_framed
from stream_linreg.transport.ropes import Ropes

_BLOCK_BYTES = 4096
_encode = msgspec.json.Encoder(enc_hook=str, decimal_format="number").encode


@dataclass(frozen=True, slots=True)
class ScoredRows:
    values: Ropes
    """A null passes a tombstone on."""
    origins: Ints
    """The message of each value, ascending."""
    rejected: dict[int, str]
    """Each message that is bad or holds a bad row, with the first reason."""


class RowScorer:
    def __init__(self, model: Model, registry: Registry) -> None:
        self._model = model
        self._registry = registry
        self._decoder = model.decoder()
        self._is_regression = model.snapshot.task == "regression"
        self._added = ["prediction", "version", *([] if self._is_regression else ["probability"])]

    def score(self, messages: Messages) -> ScoredRows:
        rejected: dict[int, str] = {}
        rows, origins, written = self._one_row_each(messages, rejected)
        decoded = self._decoder.decode(rows)
        scores = self._model.score(decoded.columns)
        faults = dict(decoded.rejected)
        faults |= {int(decoded.message_indexes[i]): e.cause for i, e in scores.errors.items()}
        for row in sorted(faults):
            first, stop = np.searchsorted(origins, [origins[row], origins[row] + 1])
            place = f"row {row - first}: " if stop - first > 1 else ""
            rejected.setdefault(int(origins[row]), place + faults[row])

        linear = np.zeros((len(rows), scores.linear.shape[1]))
        linear[decoded.message_indexes] = scores.linear
        values = self._opened(written) + b'"prediction":' + self._answers(linear)
        values += b',"version":%d}' % self._model.snapshot.version
        if faults:
            is_good = np.ones(len(rows), np.bool_)
            is_good[list(faults)] = False
            values, origins = values[is_good], origins[is_good]
        return ScoredRows(values, origins, rejected)

    def _opened(self, rows: Messages) -> Ropes:
        """Each row with a comma in place of its closing brace."""
        sizes = np.diff(rows.starts) - 2
        heads = Ropes.within(rows.data, rows.starts[:-1], sizes)  # A tombstone's size is -1.
        if self._model.needed:
            return heads + b","
        # Only a model without features accepts an empty row, after which no comma may come.
        return Ropes.of(
            [head and (head + b"," if head[1:].strip() else b"{") for head in heads.tolist()]
        )

    def _answers(self, linear: Floats) -> Ropes:
        model = self._model
        if self._is_regression:
            return _numbers_as_json(model.values(linear))
        classes = Ropes.of([*map(_encode, model.predictions(linear))])
        chances = _numbers_as_json(model.probabilities(linear).max(axis=1))
        return classes + b',"probability":' + chances

    def _one_row_each(
        self, messages: Messages, rejected: dict[int, str]
    ) -> tuple[Messages, Ints, Messages]:
        """One-line JSON objects and tombstones, the message that each came from, and the same as
        they are written. The model must still read a field of an added name under that name.
        """
        messages, were_ended = _without_line_ends(messages)
        irregular = self._irregular(messages, were_ended)
        if not len(irregular):
            return messages, np.arange(len(messages)), messages
        self._registry.forget_unknown()
        lines: list[bytes | None] = []
        renamed: dict[int, bytes] = {}
        counts = np.ones(len(messages), np.int64)
        texts, done = Ropes.of_messages(messages).tolist(), 0
        for index in irregular.tolist():
            lines += texts[done:index]
            header = messages.schema_ids[index] if messages.schema_ids else None
            own, reason = self._lines_of(texts[index] or b"", header)
            for line, written in own:
                if written is not line:
                    renamed[len(lines)] = written
                lines.append(line)
            if reason is not None:
                rejected[index] = reason
            counts[index], done = len(own), index + 1
        lines += texts[done:]
        rows, origins = Messages.of(lines), np.repeat(np.arange(len(messages)), counts)
        if not renamed:
            return rows, origins, rows
        return rows, origins, Messages.of([renamed.get(*line) for line in enumerate(lines)])

    def _irregular(self, messages: Messages, were_ended: Flags) -> Ints:
        """Messages that may be anything but one plain row on one line. Tombstones are regular."""
        view, starts = np.frombuffer(messages.data, np.uint8), messages.starts
        flags = (view[starts[:-1]] != ord("{")) | (view[starts[1:] - 2] != ord("}"))
        flags |= np.diff(starts) > MAX_MESSAGE_VALUES
        if messages.schema_ids is not None:
            flags |= np.array([bool(each) for each in messages.schema_ids])
        flags |= _holding(messages, b'"__', *map(_encode, self._added))
        for suspects, signs in (
            (_holding(messages, b'"payload"'), (b'"schema"',)),
            (_holding(messages, b'"op"'), (b'"before"', b'"after"')),
            # As in all JSON Lines, these are written as null.
            (were_ended, (b"NaN", b"Infinity")),
        ):
            if suspects.any():
                flags |= suspects & _holding(messages, *signs)
        if np.count_nonzero(newlines := view == ord("\n")) > len(messages):
            newlines[starts[1:] - 1] = False
            flags |= np.logical_or.reduceat(newlines, starts[:-1])
        return np.flatnonzero(flags & ~messages.tombstones)

    def _lines_of(
        self, message: bytes, header: bytes | None
    ) -> tuple[list[tuple[bytes, bytes]], str | None]:
        """The good rows, and the first fault."""
        try:
            rows = self._rows_of(message, header)
        except ContentError as error:
            return [], str(error)
        lines: list[tuple[bytes, bytes]] = []
        reason = None
        for place, row in enumerate(rows):
            try:
                lines += map(self._as_lines, _current_rows(row))
            except (ContentError, RecursionError) as error:
                reason = reason or (f"row {place}: " if len(rows) > 1 else "") + str(error)
        return lines, reason

    def _rows_of(self, message: bytes, header: bytes | None) -> Sequence[Any]:
        is_arrow = not header and message.startswith(ARROW_STREAM)
        if is_arrow or len(message) > MAX_MESSAGE_BYTES:
            # The decoder refuses what is too large, or would be unsafe for Arrow to read.
            checked = self._decoder.decode(Messages.of([message]))
            if checked.rejected and not len(checked.columns):
                raise ContentError(checked.rejected[0][1])
        if is_arrow:
            import pyarrow as pa

            try:
                return list(pa.ipc.open_stream(message).read_all().to_pylist())
            except (ValueError, OverflowError, pa.ArrowException) as error:
                raise ContentError(f"an Arrow value cannot be written as JSON: {error}") from None
        content = self._registry.read(message, header) if header or is_framed(message) else message
        return split_rows(content) if isinstance(content, bytes) else [content]

    def _as_lines(self, row: Any) -> tuple[bytes, bytes]:
        """The row as it is scored, and as it is written."""
        if not isinstance(row, dict):
            raise ContentError("the row is not a JSON object")
        try:
            line = _encode(row)
        except (TypeError, ValueError) as error:
            raise ContentError(f"the row cannot be written as JSON: {error}") from None
        taken = [name for name in self._added if name in row]
        for name in taken:
            kept = f"input_{name}"
            while kept in row:
                kept = f"input_{kept}"
            row[kept] = row.pop(name)
        return line, _encode(row) if taken else line


def _current_rows(row: Any) -> list[Any]:
    """Out of any envelope. An update is its new row, and a delete has none."""
    value = parse(row) if isinstance(row, bytes | msgspec.Raw) else row
    is_wrapped = isinstance(value, dict) and value.keys() == {"schema", "payload"}
    event = value["payload"] if is_wrapped else value
    if isinstance(event, dict) and may_be_envelope(event):
        has_images = any(isinstance(event.get(image), dict) for image in ("before", "after"))
        name = "op" if has_images else "__op"
        if event.get(name) == "d" or event.get("__deleted") in ("true", True):
            return []
        if event.get(name) == "u":
            event[name] = "c"  # Unlike learning, scoring has no use for the old row.
    return [current for current, _ in unwrap(value, None)]


def _without_line_ends(messages: Messages) -> tuple[Messages, Flags]:
    """Many producers end each object with a line end, which need not cost it the plain route."""
    view, starts = np.frombuffer(messages.data, np.uint8), messages.starts
    sizes = np.diff(starts) - 1
    are_ended = (view[starts[:-1]] == ord("{")) & (view[starts[1:] - 2] == ord("\n"))
    if messages.schema_ids is not None or not are_ended.any():
        return messages, np.zeros_like(are_ended)
    sizes[are_ended] -= 1 + (view[starts[1:][are_ended] - 3] == ord("\r"))
    data = (Ropes.within(view, starts[:-1], sizes) + b"\n").joined().tobytes()
    starts = np.cumulative_sum(sizes + 1, include_initial=True)
    return Messages(data, starts, messages.tombstones), are_ended


def _holding(messages: Messages, *signs: bytes) -> Flags:
    view, flags = np.frombuffer(messages.data, np.uint8), np.zeros(len(messages), np.bool_)
    for sign in signs:
        _flag_holders(view, messages.starts, np.frombuffer(sign, np.uint8), flags)
    return flags


def _numbers_as_json(numbers: Floats) -> Ropes:
    text = _encode(numbers.tolist())
    commas = np.flatnonzero(np.frombuffer(text, np.uint8) == ord(","))
    borders = np.concatenate(([0], commas, [len(text) - 1]))[: len(numbers) + 1]
    return Ropes.within(text, borders[:-1] + 1, np.diff(borders) - 1)


@compiled
def _flag_holders(text: Bytes, starts: Ints, sign: Bytes, flags: Flags) -> None:
    """Flag the messages in which `sign` occurs. Several times as fast as `bytes.find`."""
    last, message = len(sign) - 1, 0
    for begin in range(0, len(text) - last, _BLOCK_BYTES):
        count = min(_BLOCK_BYTES, len(text) - last - begin)
        block, ends = text[begin:], text[begin + last - 1 :]
        # Without a branch, this compiles to vector instructions. Few blocks need a closer look.
        is_likely = False
        for at in range(count):
            opens = (block[at] == sign[0]) & (block[at + 1] == sign[1])
            is_likely |= opens & (ends[at] == sign[last - 1]) & (ends[at + 1] == sign[last])
        for at in range(count if is_likely else 0):
            same = 0
            while same <= last and block[at + same] == sign[same]:
                same += 1
            if same > last:
                while starts[message + 1] <= begin + at:
                    message += 1
                flags[message] = True
