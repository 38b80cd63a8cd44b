"""Models from files and from a running service."""

from pathlib import Path

from stream_linreg.errors import StreamLinregError
from stream_linreg.model.model import Model
from stream_linreg.model.snapshot import Snapshot


def read_model(where: str, token: str | None = None) -> Model:
    if where.startswith(("http://", "https://")):
        return Model(Snapshot.from_json(_download(where, token)))
    try:
        return Model(Snapshot.from_json(Path(where).read_bytes()))
    except StreamLinregError as error:
        raise StreamLinregError(f"{where}: {error}") from None


def _download(address: str, token: str | None) -> bytes:
    import httpx

    try:
        url = httpx.URL(address)
    except httpx.InvalidURL as error:
        raise StreamLinregError(f"the model's URL is not valid: {error}") from None
    if url.path == "/":
        url = url.join("snapshot")
    try:
        reply = httpx.get(url, headers={"Authorization": f"Bearer {token}"} if token else {})
    except httpx.HTTPError as error:
        raise StreamLinregError(f"cannot download a snapshot from {url.host}: {error}") from None
    if not reply.is_success:
        raise StreamLinregError(f"{url.host} answered {reply.status_code}: {reply.text[:200]}")
    return reply.content
