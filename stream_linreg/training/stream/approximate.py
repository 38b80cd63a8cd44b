"""The snapshot of a gradient learner, which says that it is not the exact fit."""

from msgspec.structs import replace

from stream_linreg.maths.arrays import Floats
from stream_linreg.model.snapshot import Snapshot
from stream_linreg.training.links import planes_of, serving
from stream_linreg.training.presentation import snapshot_of
from stream_linreg.training.stream.method import Past
from stream_linreg.training.stream.ranges import Ranges
from stream_linreg.training.user_units import linear_of


def snapshot_of_table(
    table: Floats, past: Past, ranges: Ranges, note: str, *, workers: int, blend: dict[str, float]
) -> Snapshot:
    """`note` says why the model is approximate."""
    history, scaling, options = past.history, past.scaling, past.options
    planes = planes_of(table)
    snapshot = snapshot_of(history, scaling, planes[0], options, ranges=ranges.honest(past))
    warnings = [note, *snapshot.report.warnings]
    if workers > 1:
        warnings.append(f"it combines the states of {workers} workers, which is an approximation")
    if history.census.retracted:
        warnings.append(
            "rows that were updated or deleted still count: only the exact fit of --loss squared "
            "can unlearn them"
        )
    report = replace(snapshot.report, warnings=warnings, exact=False, blend=blend)
    outputs = [linear_of(scaling, plane, options) for plane in planes]
    return serving(replace(snapshot, report=report), outputs, options)
