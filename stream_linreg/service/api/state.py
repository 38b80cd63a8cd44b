"""The parts that one worker's routes share."""

from ctypes import c_int64
from typing import Annotated

from fastapi import Depends, Request

from stream_linreg.service.api.access import Access, Headers
from stream_linreg.service.api.metrics import Metrics
from stream_linreg.service.api.models import Models
from stream_linreg.service.api.predicting import Asked, Predictor
from stream_linreg.service.api.recording import Recorder
from stream_linreg.service.api.settings import Backend
from stream_linreg.service.api.status import StatusReader
from stream_linreg.service.api.writing import RowWriter
from stream_linreg.store.store import Store


class State:
    def __init__(self, backend: Backend, swaps: c_int64 | None = None) -> None:
        self.store = Store(backend.store)
        self.metrics = Metrics()
        self.models = Models(self.store, swaps)
        self.predictor = Predictor(self.metrics)
        self.writer = RowWriter(self.store, backend)
        self.recorder = Recorder(self.predictor, self.writer)
        self.status = StatusReader(self.store, backend.store, self.models, self.metrics)

    async def predict(self, body: bytes, asked: Asked, access: Access, headers: Headers) -> bytes:
        model = (await self.models.get(asked.version)).model
        if (id_field := self.models.id_field) is None:
            return await self.predictor.reply(model, body, asked.extras)
        return await self.recorder.reply(model, body, asked.extras, id_field, access, headers)


async def _of_app(request: Request) -> State:
    state: State = request.app.state.parts
    return state


Shared = Annotated[State, Depends(_of_app)]
