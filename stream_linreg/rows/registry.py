"""Confluent Schema Registry framing: a schema's id, then JSON or Avro."""

import io
from functools import lru_cache
from typing import Any
from uuid import UUID

import msgspec

from stream_linreg.errors import StreamLinregError
from stream_linreg.rows.bulk import JSON_ERRORS
from stream_linreg.rows.limits import ContentError

_FRAME_LENGTHS = {b"\x00": 5, b"\x01": 17}
"""By first byte: a 4-byte id or a 16-byte GUID follows."""
_SCHEMA_NOT_FOUND = 40403


class RegistryUnavailableError(StreamLinregError):
    """The registry gave no answer. The messages are fine: decode them again later."""


def is_framed(message: bytes) -> bool:
    return message[:1] in _FRAME_LENGTHS


class Registry:
    def __init__(self, url: str | None) -> None:
        self._url = url
        # A registered schema never changes.
        self._schema = lru_cache(maxsize=256)(self._fetch)
        self._unknown: set[bytes] = set()

    def forget_unknown(self) -> None:
        """An id that was not found may be registered by the next batch."""
        self._unknown.clear()

    def read(self, message: bytes, header: bytes | None) -> bytes | dict[str, Any]:
        """A framed message's JSON text, or its Avro record."""
        frame = header or message[: _FRAME_LENGTHS[message[:1]]]
        payload = message if header else message[len(frame) :]
        if len(frame) < _FRAME_LENGTHS.get(frame[:1], len(frame) + 1):
            raise ContentError("not JSON, Arrow or a whole Schema Registry frame")
        if self._url is None:
            if payload.lstrip()[:1] not in (b"{", b"["):
                raise ContentError("a binary Schema Registry message: give the registry's URL")
            return payload
        frame = frame[: _FRAME_LENGTHS[frame[:1]]]
        if frame in self._unknown:
            raise _not_found(frame)
        kind, schema = self._schema(frame)
        if kind == "JSON":
            return payload
        if kind != "AVRO":
            raise ContentError(f"{kind} messages are not supported: send JSON, Avro or Arrow")
        return _read_avro(payload, schema)

    def _fetch(self, frame: bytes) -> tuple[str, Any]:
        found = self._get(_path(frame))
        if found is None:
            self._unknown.add(frame)
            raise _not_found(frame)
        kind = found.get("schemaType", "AVRO")
        return kind, self._parse_avro(found, {}) if kind == "AVRO" else None

    def _parse_avro(self, found: dict[str, Any], named: dict[str, Any]) -> Any:
        from urllib.parse import quote

        try:
            import fastavro
        except ImportError:
            raise StreamLinregError(
                "Avro messages need an extra: pip install 'stream-linreg[avro]'"
            ) from None
        for reference in found.get("references") or ():
            path = (
                f"subjects/{quote(reference['subject'], safe='')}/versions/{reference['version']}"
            )
            if reference["name"] not in named and (referenced := self._get(path)):
                self._parse_avro(referenced, named)
        try:
            return fastavro.parse_schema(msgspec.json.decode(found["schema"]), named)
        except Exception as error:
            raise ContentError(f"the message's Avro schema is not valid: {error}") from None

    def _get(self, path: str) -> dict[str, Any] | None:
        """The registry's answer, or None if it has no such schema."""
        import httpx

        # Errors leave out the URL, which may hold a password.
        try:
            response = httpx.get(f"{str(self._url).rstrip('/')}/{path}", timeout=5)
            cause = f"HTTP {response.status_code}"
            answer = msgspec.json.decode(response.content, type=dict[str, Any])
            if response.is_success and "schema" in answer:
                return answer
            # A bare 404 may come from a proxy or a wrong URL, and says nothing about the message.
            if answer.get("error_code") == _SCHEMA_NOT_FOUND:
                return None
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            cause = type(error).__name__
        except JSON_ERRORS:
            cause += ", not JSON"
        raise RegistryUnavailableError(
            f"the schema registry did not answer ({cause}): check that it is up, and its URL"
        )


def _path(frame: bytes) -> str:
    if frame[0] == 0:
        return f"schemas/ids/{int.from_bytes(frame[1:], 'big', signed=True)}"
    return f"schemas/guids/{UUID(bytes=frame[1:])}"


def _not_found(frame: bytes) -> ContentError:
    return ContentError(f"the registry has no schema {_path(frame).rpartition('/')[2]}")


def _read_avro(payload: bytes, schema: Any) -> dict[str, Any]:
    import fastavro

    source = io.BytesIO(payload)
    try:
        record = fastavro.schemaless_reader(source, schema)
    except Exception:  # fastavro has no error type of its own for damaged bytes.
        record = None
    if not isinstance(record, dict) or source.tell() != len(payload):
        raise ContentError("the message is not an Avro record of the schema that it names")
    return record
