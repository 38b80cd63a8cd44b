"""The `serve` command."""

from dataclasses import dataclass

from cyclopts import Parameter

from stream_linreg.cli.kafka_flags import KafkaFlags
from stream_linreg.options import ModelOptions
from stream_linreg.service.api.settings import Backend, ServeSettings
from stream_linreg.transport.settings import KafkaSettings


@Parameter(name="*", group="API", negative_bool=())
@dataclass(frozen=True, kw_only=True)
class ServeFlags(ServeSettings):
    pass


def serve(
    *,
    store: str,
    topic: str | None = None,
    api: ServeFlags | None = None,
    kafka: KafkaFlags | None = None,
) -> None:
    """Serve the store's model over HTTP, with its dashboard.

    Parameters
    ----------
    store
        The folder or bucket that `learn` writes to.
    topic
        Where POST /rows sends rows. By default, to where the learner reads them.
    """
    run_api(store, api or ServeFlags(), kafka or KafkaFlags(), topic and topic.split(",")[0])


def run_api(
    store: str,
    api: ServeSettings,
    kafka: KafkaSettings,
    topic: str | None,
    options: ModelOptions | None = None,
) -> None:
    """Serve until SIGTERM or SIGINT. All arguments can be pickled for a child process.

    With `options`, rows are checked even before the learner has started.
    """
    from stream_linreg.service.api.server import run_server

    run_server(Backend(store, kafka, topic, options), api)
