"""The kept versions as series, for charts."""

from collections.abc import Sequence

from msgspec import Struct

from stream_linreg.model.snapshot import Errors, Snapshot
from stream_linreg.service.api.status import StatusReader
from stream_linreg.store.store import VersionInfo

_COEFFICIENTS = 24
_PAIRS = 500


class Series(Struct):
    name: str
    values: list[float | None]
    standard_errors: list[float | None]
    """Those of the all-history fit."""


class History(Struct):
    """Lists have one item per kept version, oldest first, except `pairs` and `coefficients`."""

    versions: list[int]
    created: list[str]
    rows: list[int]
    errors: list[Errors]
    coefficients: list[Series]
    """Those of the most important fields first."""
    pairs: list[tuple[float, float]]
    """The latest (label, prediction) pairs."""


def history_of(kept: Sequence[VersionInfo], reader: StatusReader) -> History:
    newest = reader.newest(kept[-1].version) if kept else None
    names = _leading(newest, kept[-1]) if newest else []
    return History(
        [info.version for info in kept],
        [info.created for info in kept],
        [info.rows for info in kept],
        [info.recent for info in kept],
        [
            Series(
                name,
                [info.coefficients.get(name) for info in kept],
                [info.standard_errors.get(name) for info in kept],
            )
            for name in names
        ],
        newest.report.recent_pairs[-_PAIRS:] if newest else [],
    )


def _leading(snapshot: Snapshot, info: VersionInfo) -> list[str]:
    """Numbers by importance; then levels and entries, whose coefficients share a unit, by size."""
    importances = {field.name: field.importance for field in snapshot.fields}

    def rank(name: str) -> tuple[bool, float]:
        return name in importances, importances.get(name, abs(info.coefficients[name]))

    return sorted(info.coefficients, key=rank, reverse=True)[:_COEFFICIENTS]
