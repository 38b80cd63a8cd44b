"""/predict with ids: each such row is written, with its answer, to wait for its label."""

import asyncio
import re
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

import msgspec

from stream_linreg.model.model import Model
from stream_linreg.rows.decoder import Decoder
from stream_linreg.service.api.access import Access, Headers
from stream_linreg.service.api.answers import Extras
from stream_linreg.service.api.predicting import Predictor
from stream_linreg.service.api.writing import RowWriter, row_texts
from stream_linreg.service.joining.halves import ids_of, merged, served_fields


class _Recorded(NamedTuple):
    reply: bytes
    rows: list[bytes]
    ids: list[str | None]


@dataclass(slots=True)
class _Batch:
    rows: list[bytes] = field(default_factory=list)
    ids: list[str | None] = field(default_factory=list)


class Recorder:
    """Requests that arrive during one write share the next, so they share its wait for the disk."""

    def __init__(self, predictor: Predictor, writer: RowWriter) -> None:
        self._predictor = predictor
        self._writer = writer
        self._open: tuple[_Batch, asyncio.Task[None]] | None = None
        self._turn = asyncio.Lock()

    async def reply(
        self,
        model: Model,
        body: bytes,
        extras: Extras,
        id_field: str,
        access: Access,
        headers: Headers,
    ) -> bytes:
        """Returns once the rows that have an id are durable."""
        if not _may_name(body, id_field):
            return await self._predictor.reply(model, body, extras)

        def predict() -> _Recorded:
            columns = self._predictor.decode(model, body)
            texts = row_texts(body)
            ids = ids_of(_id_decoder(id_field).decode_rows(texts), id_field)
            if places := [place for place, key in enumerate(ids) if key is not None]:
                access.check_recording(headers, id_field)
            scored = self._predictor.score(model, columns, extras)
            served = served_fields(model.snapshot, scored.scores.linear)
            rows = [merged(texts[place], served[place]) for place in places]
            reply = msgspec.json.encode(scored.answer())
            return _Recorded(reply, rows, [ids[place] for place in places])

        recorded = await self._predictor.run_sized(len(body), predict)
        if recorded.rows:
            with self._writer.holding(len(body)):
                await self._keep(recorded)
        return recorded.reply

    async def _keep(self, recorded: _Recorded) -> None:
        if self._open is None:
            batch = _Batch()
            self._open = batch, asyncio.create_task(self._write(batch))
        batch, writing = self._open
        batch.rows += recorded.rows
        batch.ids += recorded.ids
        await asyncio.shield(writing)

    async def _write(self, batch: _Batch) -> None:
        async with self._turn:
            self._open = None
            await self._writer.write_checked(batch.rows, batch.ids)


def _may_name(body: bytes, id_field: str) -> bool:
    """Clears most bodies without an id at the cost of a search."""
    name, outermost, escape = _spellings(id_field)
    return name in body or outermost in body or (b"\\" in body and bool(escape.search(body)))


@lru_cache(maxsize=1)
def _spellings(id_field: str) -> tuple[bytes, bytes, re.Pattern[bytes]]:
    """The id's name, that of the object it is in, and the escapes that could hide either."""
    outermost = id_field.partition(".")[0].partition("[")[0]
    escape = rb"\\u00[2-7]" if re.fullmatch(r"[\w .-]+", id_field, re.ASCII) else rb"\\"
    return f'"{id_field}"'.encode(), f'"{outermost}"'.encode(), re.compile(escape)


@lru_cache(maxsize=1)
def _id_decoder(id_field: str) -> Decoder:
    return Decoder(keep_text=[id_field], only=[id_field])
