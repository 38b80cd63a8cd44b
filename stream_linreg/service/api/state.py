"""The parts that one worker's routes share."""

from ctypes import c_int64
from typing import Annotated

from fastapi import Depends, Request

from stream_linreg.service.api.metrics import Metrics
from stream_linreg.service.api.models import Models
from stream_linreg.service.api.predicting import Predictor
from stream_linreg.service.api.status import StatusReader
from stream_linreg.service.api.writing import RowWriter
from stream_linreg.store.store import Store
from stream_linreg.transport.settings import KafkaSettings


class State:
    def __init__(
        self, where: str, kafka: KafkaSettings, topic: str | None, swaps: c_int64 | None = None
    ) -> None:
        self.store = Store(where)
        self.metrics = Metrics()
        self.models = Models(self.store, swaps)
        self.predictor = Predictor(self.metrics)
        self.writer = RowWriter(self.store, where, kafka, topic)
        self.status = StatusReader(self.store, where, self.models, self.metrics)


async def _of_app(request: Request) -> State:
    state: State = request.app.state.parts
    return state


Shared = Annotated[State, Depends(_of_app)]
