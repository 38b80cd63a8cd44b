"""The commands that work on files: fit, predict, evaluate, summary and import-alink."""

import os
import sys
from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from stream_linreg.cli.file_flags import FileFlags
from stream_linreg.cli.model_flags import ModelFlags, Names
from stream_linreg.cli.progress import progress_bar
from stream_linreg.errors import StreamLinregError
from stream_linreg.options import DescentOptions
from stream_linreg.service.api.settings import PREDICT_TOKEN_VARIABLE

if TYPE_CHECKING:
    from stream_linreg.model.model import Model
    from stream_linreg.training.batch.results import Fit

_Paths = Annotated[list[str], Parameter(name="FILE")]
_Output = Annotated[Path | None, Parameter(name=("--output", "-o"))]
_Json = Annotated[bool, Parameter(negative=())]


@Parameter(name="*", group="Descent")
@dataclass(frozen=True, kw_only=True)
class DescentFlags(DescentOptions):
    pass


_DETECT, _AUTOMATIC = FileFlags(), DescentFlags()


def fit(
    files: _Paths,
    /,
    *,
    model: ModelFlags,
    output: _Output = None,
    report: Path | None = None,
    trace: Path | None = None,
    dask: str | None = None,
    descent: DescentFlags = _AUTOMATIC,
    file: FileFlags = _DETECT,
) -> None:
    """Fit a model to files, and print its coefficients and metrics.

    Parameters
    ----------
    files
        CSV, TSV, JSON Lines or Parquet files; - is standard input.
    output
        Where to save the model.
    report
        Where to save an HTML page of pictures of the fit and the descent.
    trace
        Where to save a CSV of the coefficients, gradient and cost at each iteration.
    dask
        The address of a Dask scheduler whose workers share out the files.
    """
    from stream_linreg.training.batch import fitting
    from stream_linreg.training.batch.cluster import cluster_shares
    from stream_linreg.training.batch.report import require_matplotlib
    from stream_linreg.training.batch.sources import Files
    from stream_linreg.training.batch.tables import aligned

    check_outputs(files, [output, report, trace])
    if report is not None:
        require_matplotlib()
    tracing = report is not None or trace is not None
    with progress_bar("reading") as on_progress:
        source = Files(files, file, model, on_progress, rereads=not fitting.is_one_pass(model))
        if dask is None:
            result = fitting.fit(source, model, descent, tracing=tracing)
        else:
            with cluster_shares(dask, source) as shares:
                result = fitting.fit_shares(shares, model, descent, tracing=tracing)
    _save(result, output, report, trace)
    print("\n\n".join(map(aligned, result.tables())), flush=True)
    _tell(result.notes())


def predict(
    model: str, path: str, /, *, interval: float | None = None, file: FileFlags = _DETECT
) -> None:
    """Print a file's rows as CSV, each with its prediction.

    Parameters
    ----------
    model
        A model's file, or the URL of a running service.
    path
        A CSV, TSV, JSON Lines or Parquet file; - is standard input.
    interval
        Add the bounds that hold this share of labels, such as 0.9.
    """
    from stream_linreg.training.batch.applying import Scorer, predicted_csv

    scorer = Scorer(loaded := named_model(model))
    margin = None if interval is None else loaded.margin(interval)
    if interval is not None and margin is None:
        raise StreamLinregError("this model has no intervals: leave out --interval")
    with closing(predicted_csv(scorer, path, file, margin)) as texts:
        sys.stdout.buffer.writelines(texts)
    _tell(scorer.notes("predicted"))


def evaluate(
    model: str, files: _Paths, /, *, json: _Json = False, file: FileFlags = _DETECT
) -> None:
    """Print a model's metrics on labelled rows.

    Parameters
    ----------
    model
        A model's file, or the URL of a running service.
    files
        CSV, TSV, JSON Lines or Parquet files; - is standard input.
    json
        Print JSON instead of a table.
    """
    from stream_linreg.training.batch import applying
    from stream_linreg.training.batch.tables import aligned, metric_table

    scorer = applying.Scorer(named_model(model))
    metrics = applying.evaluate(scorer, files, file)
    print(_as_json(metrics) if json else aligned(metric_table(metrics)), flush=True)
    _tell(scorer.notes("evaluated"))


def summary(
    files: _Paths,
    /,
    *,
    ignore: Names = (),
    categorical: Names = (),
    vector: str | None = None,
    json: _Json = False,
    file: FileFlags = _DETECT,
) -> None:
    """Print the count, mean, spread and range of every column.

    Parameters
    ----------
    files
        CSV, TSV, JSON Lines or Parquet files; - is standard input.
    ignore
        Fields to leave out.
    categorical
        Fields whose numbers are codes, not amounts.
    vector
        The field with a vector string, whose components are summarised.
    json
        Print JSON instead of a table.
    """
    from functools import partial

    from stream_linreg.rows.files.reader import read_file
    from stream_linreg.training.batch.sources import Piece, absent_field_error
    from stream_linreg.training.batch.summarising import Summariser
    from stream_linreg.training.batch.tables import aligned, summary_table
    from stream_linreg.training.roles import misspelt_names

    summariser = Summariser()
    read = partial(read_file, settings=file, keep_text=categorical, vector=vector, skip=ignore)
    with progress_bar("reading") as on_progress:
        chunks = (chunk for path in files for chunk in read(path, on_progress=on_progress))
        found = summariser.summarise(Piece.of(chunk, ignore) for chunk in chunks)
    if vector is not None and vector not in summariser.fields:
        raise absent_field_error("vector", vector, summariser.fields)
    found = {name: column for name, column in found.items() if name not in ignore}
    print(_as_json(found) if json else aligned(summary_table(found)), flush=True)
    misspelt = misspelt_names(summariser.fields, ignore=ignore, categorical=categorical)
    _tell([*summariser.notes(), *(f"warning: {warning}" for warning in misspelt)])


def import_alink(table: Path, /, *, output: _Output = None) -> None:
    """Turn an Alink model table into a model that this program serves.

    Parameters
    ----------
    table
        The model as Alink's CsvSinkBatchOp saved it.
    output
        Where to save the model. The default is standard output.
    """
    from stream_linreg.model.alink import read_alink

    check_outputs([str(table)], [output])
    with table.open(encoding="utf-8-sig", newline="") as lines:
        snapshot = read_alink(lines)
    if output is None:
        sys.stdout.buffer.write(snapshot.to_json() + b"\n")
    else:
        output.write_bytes(snapshot.to_json())


def named_model(where: str) -> "Model":
    """From a file, or from a service that may ask for its predict token."""
    from stream_linreg.model.loading import read_model

    token = os.environ.get(PREDICT_TOKEN_VARIABLE, "").strip()
    # The HTTP client's own complaint would print the token.
    if not (token.isascii() and token.isprintable()):
        raise StreamLinregError(f"{PREDICT_TOKEN_VARIABLE} must be one line of ASCII")
    return read_model(where, token)


def check_outputs(inputs: Iterable[str], outputs: Iterable[Path | None]) -> None:
    """Before the work rather than after it."""
    taken = {Path(path).resolve() for path in inputs}
    for path in filter(None, outputs):
        if path.resolve() in taken:
            raise StreamLinregError(f"{path} would be overwritten: save under another name")
        if path.is_dir() or not path.parent.is_dir():
            raise StreamLinregError(f"cannot write {path}: name a file in a folder that exists")
        taken.add(path.resolve())


def _save(result: "Fit", output: Path | None, report: Path | None, trace: Path | None) -> None:
    from stream_linreg.training.batch.report import report_of, write_trace

    if output is not None:
        output.write_bytes(result.snapshot.to_json())
    if trace is not None and result.descent is not None:
        with trace.open("w", encoding="utf-8", newline="") as out:
            write_trace(result.descent, out)
    if report is not None and result.descent is not None:
        report.write_text(report_of(result, result.descent), encoding="utf-8")


def _as_json(value: object) -> str:
    import msgspec

    return msgspec.json.format(msgspec.json.encode(value)).decode()


def _tell(notes: Iterable[str]) -> None:
    for note in notes:
        print(note, file=sys.stderr)
