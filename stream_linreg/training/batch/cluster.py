"""Shares of the rows on the workers of a Dask cluster."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from stream_linreg.errors import StreamLinregError
from stream_linreg.training.batch.shares import Share
from stream_linreg.training.batch.sources import Files

_CONNECT_SECONDS = 10


@dataclass(frozen=True, slots=True)
class ClusterShares:
    """Each is an actor, so that its rows stay on its worker between passes."""

    actors: list[Any]

    def call(self, method: str, *arguments: object) -> list[Any]:
        try:
            calls = [getattr(actor, method)(*arguments) for actor in self.actors]
            return [call.result() for call in calls]
        except (OSError, RuntimeError) as error:
            raise StreamLinregError(f"a Dask worker failed ({error}): run fit again") from None


@contextmanager
def cluster_shares(address: str, files: Files) -> Iterator[ClusterShares]:
    try:
        from distributed import Client
    except ImportError:
        raise StreamLinregError("--dask needs Dask: pip install 'stream-linreg[dask]'") from None
    if "-" in files.paths:
        raise StreamLinregError("--dask cannot read standard input: give files that workers see")
    try:
        client: Any = Client(address, timeout=_CONNECT_SECONDS)  # type: ignore[no-untyped-call]
    except (OSError, ValueError):
        raise StreamLinregError(
            f"no Dask scheduler answers at {address}: check that it runs, and its address"
        ) from None
    with client:
        if not (workers := sorted(client.nthreads())):
            raise StreamLinregError(f"the Dask cluster at {address} has no workers: start some")
        paths = [str(Path(path).absolute()) for path in files.paths]
        starts = [
            client.submit(
                Share,
                replace(files, paths=paths[index :: len(workers)], on_progress=None),
                actor=True,
                workers=[worker],
            )
            for index, worker in enumerate(workers[: len(paths)])
        ]
        yield ClusterShares(client.gather(starts))
