"""The commands that start learner and API together: `run` and `demo`."""

import tempfile
from contextlib import ExitStack, closing
from functools import partial
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from stream_linreg.cli.kafka_flags import KafkaFlags
from stream_linreg.cli.learning import LearnFlags, run_learner
from stream_linreg.cli.model_flags import ModelFlags
from stream_linreg.cli.serving import ServeFlags, run_api
from stream_linreg.cli.stopping import catch_stop_signals
from stream_linreg.errors import StreamLinregError

if TYPE_CHECKING:
    from stream_linreg.service.supervisor import Supervisor

_NO_KAFKA, _LOOPBACK = KafkaFlags(), ServeFlags()
_LEARNER = "learner"
_DEMO_PARTITIONS = 2


def run(
    *,
    flags: LearnFlags,
    model: ModelFlags,
    api: ServeFlags = _LOOPBACK,
    kafka: KafkaFlags = _NO_KAFKA,
) -> None:
    """Learn and serve, as two supervised processes."""
    with _service(flags, model, api, kafka) as service:
        while service.keeps_running(0.2, may_finish=_LEARNER if flags.until_idle else None):
            pass


def demo(
    *,
    seconds: float | None = None,
    rate: float = 500,
    store: str | None = None,
    topic: str = "house-sales",
    produce_only: Annotated[bool, Parameter(negative=())] = False,
    api: ServeFlags = _LOOPBACK,
    kafka: KafkaFlags = _NO_KAFKA,
) -> None:
    """Learn and serve made-up house sales whose prices drift.

    Parameters
    ----------
    seconds
        Stop this long after the first model. By default, run until Ctrl-C.
    rate
        Sales per second, after a slow start.
    store
        Where to keep the model. By default, a temporary folder.
    topic
        With --kafka: the topic, which is created if need be.
    produce_only
        With --kafka: only send the sales, to a learner that runs elsewhere.
    """
    from stream_linreg.service import house_sales
    from stream_linreg.service.demo import Narrator, sell
    from stream_linreg.transport.opening import open_sink

    if kafka.kafka:
        from stream_linreg.transport.topics import create_topic

        create_topic(kafka, topic, _DEMO_PARTITIONS)
    elif produce_only:
        raise StreamLinregError("--produce-only needs a broker: add --kafka HOST:PORT")
    with ExitStack() as stack:
        store = store or stack.enter_context(tempfile.TemporaryDirectory(prefix="stream-linreg-"))
        sink = stack.enter_context(closing(open_sink(kafka, store, topic)))
        if produce_only:
            must_stop = catch_stop_signals()
            sell(sink, rate, seconds, lambda: not must_stop())
            return
        flags = LearnFlags(store=store, topic=(topic,) if kafka.kafka else ())
        service = stack.enter_context(
            _service(flags, ModelFlags(label=house_sales.LABEL), api, kafka)
        )
        narrator = Narrator(store, f"http://{api.host}:{api.port}")
        narrator.introduce()
        sell(sink, rate, seconds, partial(service.keeps_running, 0), narrator.tell)


def _service(
    flags: LearnFlags, model: ModelFlags, api: ServeFlags, kafka: KafkaFlags
) -> "Supervisor":
    from stream_linreg.service.supervisor import Supervisor

    topic = flags.topic[0] if flags.topic else None
    return Supervisor(
        {
            _LEARNER: partial(run_learner, model, kafka, flags),
            "API": partial(run_api, flags.store, api, kafka, topic, model),
        }
    )
