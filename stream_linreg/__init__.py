"""Online linear models on Kafka: equal to the batch fit, with nothing to tune."""

import os
from typing import TYPE_CHECKING

from stream_linreg.errors import StreamLinregError

if TYPE_CHECKING:
    from stream_linreg.model.model import Model

__all__ = ["StreamLinregError", "load"]


def load(source: str | os.PathLike[str], *, token: str | None = None) -> "Model":
    """The model in a snapshot file, or the one that a service at this URL serves now."""
    # Imported here so that the command starts without numpy.
    from stream_linreg.model.loading import read_model

    return read_model(os.fspath(source), token)
