"""The parts that one worker's routes share."""

from ctypes import c_int64
from typing import Annotated

from fastapi import Depends, Request

from stream_linreg.service.api.metrics import Metrics
from stream_linreg.service.api.models import Models
from stream_linreg.service.api.predicting import Predictor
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
        self.status = StatusReader(self.store, backend.store, self.models, self.metrics)


async def _of_app(request: Request) -> State:
    state: State = request.app.state.parts
    return state


Shared = Annotated[State, Depends(_of_app)]
