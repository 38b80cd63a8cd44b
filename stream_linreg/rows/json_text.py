"""JSON text becomes values, or the texts of its rows."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import msgspec

from stream_linreg.rows.bulk import JSON_ERRORS
from stream_linreg.rows.limits import MAX_MESSAGE_VALUES, MAX_NESTING, ContentError, check_message

RowText = bytes | msgspec.Raw

_decode = msgspec.json.Decoder().decode
_decode_raw = msgspec.json.Decoder(msgspec.Raw).decode
_decode_array = msgspec.json.Decoder(list[msgspec.Raw]).decode
# A quote right after a letter or digit closes a string, so this NaN cannot be inside one.
_BARE_NAN = re.compile(rb': NaN(?<=\w": NaN)')
_PEEK_BYTES = 16_384


def with_nan_as_null(data: bytes | bytearray | memoryview) -> bytes | bytearray | memoryview:
    """Respell `json.dumps`' NaN, in as many bytes, if it is common. This only saves time."""
    return _BARE_NAN.sub(b":null", data) if _BARE_NAN.search(data, 0, _PEEK_BYTES) else data


def parse(text: RowText) -> Any:
    try:
        return _decode(text)
    except RecursionError:
        raise ContentError(f"the JSON is nested more than {MAX_NESTING} deep") from None
    except JSON_ERRORS as error:
        reason = str(error).removeprefix("JSON is malformed: ")
    # Python's json.dumps writes NaN and Infinity bare, and only its own module reads them.
    # It also reads 1e999 as infinity, which is then refused by the name of its field.
    data = bytes(text)
    if b"NaN" in data or b"Infinity" in data or reason.startswith("Number out of range"):
        with suppress(*JSON_ERRORS):
            value = json.loads(data.decode())
            msgspec.json.encode(value)  # Refuses the lone surrogates that json lets through.
            return value
    raise ContentError(f"not valid JSON: {reason}")


def split_rows(message: bytes) -> Sequence[Any]:
    """The rows of a JSON object, array or Lines: each as its text, or as a value."""
    text = message.removeprefix(b"\xef\xbb\xbf").strip()
    if len(text) > MAX_MESSAGE_VALUES:
        check_message(values=text.count(b",") + text.count(b"\n"))
        # Arrays inside one another need no commas.
        check_message(values=text.count(b"[") + text.count(b"{"))
    rows: Sequence[Any] = [text]
    if text.startswith(b"["):
        try:
            rows = _decode_array(text)
        except JSON_ERRORS:
            rows = parse(text)
    elif b"\n" in text and _is_lines(text):
        rows = list(filter(bytes.strip, text.split(b"\n")))
    if not text or not rows:
        raise ContentError("the message holds no rows")
    check_message(rows=len(rows))
    return rows


def _is_lines(text: bytes) -> bool:
    """Tell JSON Lines from one object spread over lines, whether or not either is damaged."""
    with suppress(*JSON_ERRORS):
        _decode_raw(text)
        return False
    first_line = text[: text.index(b"\n")].rstrip()
    return b"\n{" in text and first_line != b"{" and not first_line.endswith(b"[")
