"""The `replay` command."""

import sys
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, BinaryIO

from cyclopts import Parameter

from stream_linreg.cli.batch import check_outputs
from stream_linreg.cli.file_flags import FileFlags
from stream_linreg.cli.model_flags import ModelFlags
from stream_linreg.cli.progress import progress_bar

if TYPE_CHECKING:
    from stream_linreg.maths.arrays import Floats
    from stream_linreg.model.snapshot import Snapshot

_DETECT = FileFlags()


def replay(
    path: Annotated[str, Parameter(name="FILE")],
    /,
    *,
    model: ModelFlags,
    block: int = 64,
    predictions: Path | None = None,
    output: Annotated[Path | None, Parameter(name=("--output", "-o"))] = None,
    time: str | None = None,
    file: FileFlags = _DETECT,
) -> None:
    """Run the stream learner over a file, predicting each block before learning it.

    Parameters
    ----------
    path
        A CSV, TSV, JSON Lines or Parquet file; - is standard input.
    block
        Rows that are predicted together, then learned.
    predictions
        Where to save a CSV of label,prediction with a line for each labelled row.
    output
        Where to save the final model.
    time
        For --forget with a duration: the field with each row's time.
    """
    from stream_linreg.training.batch.sources import Files
    from stream_linreg.training.replay import Replay

    check_outputs([path], [predictions, output])
    # The time is read even where it is no feature.
    read = replace(
        model,
        features=(*model.features, time) if model.features and time else model.features,
        ignore=tuple(name for name in model.ignore if name != time),
    )
    with ExitStack() as stack:
        on_progress = stack.enter_context(progress_bar(path))
        pieces = Files([path], file, read, on_progress).once()
        run = Replay(pieces, model, block, time, keeps_model=output is not None)
        out = None if predictions is None else stack.enter_context(predictions.open("wb"))
        for labels, predicted in run.run():
            if out is not None:
                _write_pairs(labels, predicted, model, out, header=run.rows == len(labels) > 0)
    snapshot = run.snapshot()
    if output is not None:
        output.write_bytes(snapshot.to_json())
    print(_outcome(snapshot), flush=True)
    report = snapshot.report
    left_out = [f"left out {name!r}: {reason}" for name, reason in report.left_out.items()]
    for note in (*run.rejects.lines("not learned"), *left_out, *report.warnings):
        print(note, file=sys.stderr)


def _write_pairs(
    labels: "Floats", predicted: "Floats", model: ModelFlags, out: BinaryIO, *, header: bool
) -> None:
    """Classes go by their names. Of two, the prediction is the chance of the second."""
    import polars

    pairs = polars.DataFrame({"label": labels, "prediction": predicted})
    if model.classifies:
        names = polars.Series(model.classes or ("0", "1"))
        indexes = pairs.columns if model.link == "softmax" else ["label"]
        pairs = pairs.with_columns(names.gather(pairs[c].cast(int)).alias(c) for c in indexes)
    pairs.write_csv(out, include_header=header)


def _outcome(snapshot: "Snapshot") -> str:
    import msgspec

    report = snapshot.report
    lines = [
        f"rows learned {snapshot.rows:,}, of which set aside as wild {report.rows_set_aside:,}"
    ]
    lines.append(f"{'':30}{'overall':>14}{'recent':>14}")
    recent = msgspec.structs.asdict(report.recent)
    for name, overall in msgspec.structs.asdict(report.overall).items():
        if name != "rows" and overall is not None and recent[name] is not None:
            lines.append(f"{name:30}{overall:14.6g}{recent[name]:14.6g}")
    return "\n".join(lines)
