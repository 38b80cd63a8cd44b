"""A store in S3, Google Cloud Storage or Azure. Credentials come from the environment."""

import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import timedelta
from urllib.parse import urlsplit

from obstore.exceptions import AlreadyExistsError, BaseError
from obstore.store import from_url

from stream_linreg.errors import StreamLinregError
from stream_linreg.store.objects import StoreUnavailableError

_SCHEMES = ("s3", "gs", "az")
_PARALLEL_REQUESTS = 16


class Bucket:
    is_local = False

    def __init__(self, url: str) -> None:
        parts = urlsplit(url)
        if parts.scheme not in _SCHEMES or not parts.netloc or "@" in parts.netloc or parts.query:
            # Not echoed: a URL may hold a password.
            raise StreamLinregError(
                "--store must be a folder, or s3://, gs:// or az:// with a bucket and a path; "
                "credentials go in the environment"
            )
        self._url = url
        self._pool = ThreadPoolExecutor(_PARALLEL_REQUESTS, thread_name_prefix="store")
        with self._explaining():
            # Callers wait out an outage themselves, and report it meanwhile.
            retries = {"max_retries": 2, "retry_timeout": timedelta(seconds=10)}
            self._store = from_url(url, retry_config=retries)  # type: ignore[call-overload]

    def get(self, key: str, limit: int | None = None) -> bytes | None:
        with self._explaining():
            try:
                if limit is None:
                    return bytes(self._store.get(key).bytes())
                return bytes(self._store.get_range(key, start=0, length=limit))
            except FileNotFoundError:
                return None
            except BaseError:
                if limit is None:
                    raise
        # No range of an empty object can be asked for.
        return self.get(key)

    def get_all(self, keys: Sequence[str], limit: int | None = None) -> list[bytes | None]:
        return list(self._pool.map(lambda key: self.get(key, limit), keys))

    def create(self, key: str, data: bytes) -> bool:
        with self._explaining(), suppress(AlreadyExistsError):
            self._store.put(key, data, mode="create")
            return True
        # A retry after a lost reply meets our own first attempt.
        return self.get(key) == data

    def replace(self, key: str, data: bytes) -> None:
        with self._explaining():
            self._store.put(key, data)

    def names(self, folder: str) -> list[str]:
        with self._explaining():
            listed = self._store.list(folder).collect()
        return sorted(item["path"].rpartition("/")[2] for item in listed)

    def delete(self, keys: Sequence[str]) -> None:
        def delete_one(key: str) -> None:
            with self._explaining(), suppress(FileNotFoundError):
                self._store.delete(key)

        list(self._pool.map(delete_one, keys))

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except (BaseError, OSError) as error:
            raise StoreUnavailableError(
                f"the store {self._url} cannot be used ({_cause(error)}): "
                "check the bucket, and the endpoint and credentials in the environment"
            ) from None


def _cause(error: Exception) -> str:
    """Only the kind of failure: the full text can hold signed URLs and key ids."""
    found = re.search(
        r"<Code>(\w+)</Code>|status code: (\d{3})|(Connection refused|timed out|BadScheme)",
        str(error),
    )
    if found is None:
        return type(error).__name__
    if found[3] == "BadScheme":
        return "plain HTTP needs AWS_ALLOW_HTTP=true"
    return found[1] or found[3] or f"HTTP {found[2]}"
