"""How the API is reached, and by whom. Light enough for `--help` to import."""

from dataclasses import dataclass, field
from pathlib import Path

from stream_linreg.errors import StreamLinregError
from stream_linreg.options import ModelOptions
from stream_linreg.transport.settings import KafkaSettings

PREDICT_TOKEN_VARIABLE = "STREAM_LINREG_PREDICT_TOKEN"
WRITE_TOKEN_VARIABLE = "STREAM_LINREG_WRITE_TOKEN"


@dataclass(frozen=True)
class Backend:
    """What stands behind the API. A broker or topic named here wins over the store's."""

    store: str
    kafka: KafkaSettings = field(default_factory=KafkaSettings)
    topic: str | None = None
    options: ModelOptions | None = None
    """To check rows by, until a learner has recorded its own in the store."""


@dataclass(frozen=True, kw_only=True)
class ServeSettings:
    """Holds no secret, so it may be printed, logged and passed to a child process.

    Parameters
    ----------
    host
        The address to listen on. Any but a loopback address needs a token, or --no-auth.
    port
        The port to listen on.
    workers
        Processes that answer requests.
    predict_token_file
        A file with the token for predicting and reading. Or set STREAM_LINREG_PREDICT_TOKEN.
    write_token_file
        A file with the token for sending rows. Or set STREAM_LINREG_WRITE_TOKEN.
    no_auth
        Listen on a network address without tokens, because something else guards it.
    allowed_hosts
        Domain names that requests without a token may use for this server, as a,b; or *.
    """

    host: str = "127.0.0.1"
    port: int = 8000
    workers: int = 1
    predict_token_file: Path | None = None
    write_token_file: Path | None = None
    no_auth: bool = False
    allowed_hosts: str = ""

    def __post_init__(self) -> None:
        if not 0 <= self.port <= 65535:
            raise StreamLinregError(f"--port must be from 0 to 65535, not {self.port}")
        if self.workers < 1:
            raise StreamLinregError(f"--workers must be 1 or more, not {self.workers}")
