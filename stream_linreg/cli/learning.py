"""The `learn` command."""

from dataclasses import dataclass
from typing import Annotated

from cyclopts import Parameter

from stream_linreg.cli.kafka_flags import KafkaFlags
from stream_linreg.cli.model_flags import ModelFlags, Names
from stream_linreg.cli.stopping import catch_stop_signals
from stream_linreg.options import ModelOptions
from stream_linreg.service.worker.settings import LearnSettings
from stream_linreg.transport.settings import KafkaSettings
from stream_linreg.tuning import tune_process

_NO_KAFKA = KafkaFlags()


@Parameter(name="*", group="Stream", negative_bool=())
@dataclass(frozen=True, kw_only=True)
class LearnFlags(LearnSettings):
    topic: Names = ()
    start: Annotated[str | None, Parameter(name="--from")] = None


def learn(*, flags: LearnFlags, model: ModelFlags, kafka: KafkaFlags = _NO_KAFKA) -> None:
    """Learn from a topic or the local log, and publish versions to a store."""
    run_learner(model, kafka, flags)


def run_learner(model: ModelOptions, kafka: KafkaSettings, flags: LearnSettings) -> None:
    """Be a worker until SIGTERM or Ctrl-C, then checkpoint and return.

    For a process's main thread. A fault that the user can mend raises `StreamLinregError`.
    """
    # Before the slow imports, so that an early signal ends the process as cleanly as a late one.
    must_stop = catch_stop_signals()
    tune_process()

    from stream_linreg.service.logs import configure_logs
    from stream_linreg.service.worker.start import work

    configure_logs("learn")
    work(model, kafka, flags, must_stop)
