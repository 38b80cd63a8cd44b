"""The Kafka settings as command-line flags."""

from dataclasses import dataclass

from cyclopts import Parameter

from stream_linreg.transport.settings import KafkaSettings


@Parameter(name="*", group="Kafka")
@dataclass(frozen=True, kw_only=True)
class KafkaFlags(KafkaSettings):
    pass
