"""A finished model applied to the rows of files: their predictions, and how good those are."""

from collections import Counter
from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import msgspec
import numpy as np

from stream_linreg.errors import StreamLinregError
from stream_linreg.maths.arrays import Floats
from stream_linreg.model.model import Model, Scores
from stream_linreg.model.snapshot import Snapshot
from stream_linreg.options import ModelOptions
from stream_linreg.rows.examples import Selector
from stream_linreg.rows.files.ahead import ahead
from stream_linreg.rows.files.reader import Chunk, FileSettings, as_csv, read_file
from stream_linreg.training.batch.metrics import Metrics, Tally
from stream_linreg.training.batch.sources import (
    Piece,
    Rejects,
    absent_field_error,
    is_pipe,
    label_roles,
)


@dataclass
class Scorer:
    """Scores pieces, and keeps account of what the user should hear about."""

    model: Model
    rows: int = 0
    rejects: Rejects = field(default_factory=Rejects)
    unweighted: Counter[str] = field(default_factory=Counter)
    """By the weight's name: the rows of files that lack it."""
    _missing: Counter[str] = field(default_factory=Counter)
    _clipped: Counter[str] = field(default_factory=Counter)
    _unseen: Counter[str] = field(default_factory=Counter)

    def read(self, path: str, settings: FileSettings, also: Iterable[str] = ()) -> Iterator[Chunk]:
        """A file's rows, typed as in training."""
        inputs, only = self.model.snapshot.inputs, {*self.model.needed, *also}
        codes = [name for name in inputs.categorical if name != self.model.snapshot.label]
        return read_file(path, settings=settings, keep_text=codes, vector=inputs.vector, only=only)

    def score(self, piece: Piece, rejected: dict[int, str]) -> tuple[Scores, list[int]]:
        """The scores, and the rows that have none: the file's, the model's and the caller's."""
        scores = self.model.score(piece.columns)
        reasons = {row: error.cause for row, error in scores.errors.items()} | rejected
        self.rejects.add(piece, reasons)
        self.rows += len(piece.columns)
        failed = list(reasons.keys() | piece.rejected.keys())
        for counts, flags in (
            (self._missing, scores.missing),
            (self._clipped, scores.clipped),
            (self._unseen, scores.unseen),
        ):
            for name, rows in flags.items():
                counts[name] += int(np.count_nonzero(rows) - np.count_nonzero(rows[failed]))
        return scores, failed

    def notes(self, fate: str) -> list[str]:
        if self.rejects.count == self.rows:
            raise StreamLinregError(f"no row can be {fate}; the first is {self.rejects.first[0]}")
        remarks = (
            (self.unweighted, "was not given, so each had the weight 1"),
            (self._missing, "was missing, and was filled in"),
            (self._clipped, "was far outside the range learned, and was clipped"),
            (self._unseen, "had a level that the model has not learned"),
        )
        return self.rejects.lines(f"not {fate}") + [
            f"in {count:,} of {self.rows:,} rows {name!r} {remark}"
            for counts, remark in remarks
            for name, count in (+counts).most_common(10)
        ]


def predicted_csv(
    scorer: Scorer, path: str, settings: FileSettings, margin: float | None
) -> Generator[memoryview, None, None]:
    """A file's rows with their predictions. The next text is made while the caller writes one."""

    def text_of(chunk: Chunk) -> memoryview:
        scores, failed = scorer.score(Piece.of(chunk), {})
        return as_csv(chunk, _prediction_columns(scorer.model, scores.linear, failed, margin))

    return ahead(map(text_of, scorer.read(path, settings)), is_pipe=is_pipe(path))


def _prediction_columns(
    model: Model, linear: Floats, failed: list[int], margin: float | None
) -> dict[str, Any]:
    """What `predict` adds to each row. The cells of failed rows are empty."""
    linear[failed] = np.nan
    if model.snapshot.task == "regression":
        values = model.values(linear)
        bounds = {} if margin is None else {"lower": values - margin, "upper": values + margin}
        return {"prediction": values, **bounds}
    import polars as pl

    classes, chances = model.snapshot.classes, model.probabilities(linear)
    picks = chances.argmax(axis=1) if len(classes) > 2 else (linear[:, 0] >= 0).astype(np.int64)
    picks[failed] = len(classes)
    names = [str(c).lower() if isinstance(c, bool) else str(c) for c in classes]
    return {
        "prediction": pl.Series([*names, None]).gather(picks),
        "probability": chances.max(axis=1),
        **{f"probability_{name}": own for name, own in zip(names, chances.T, strict=True)},
    }


def _options_of(snapshot: Snapshot) -> ModelOptions:
    """The options that say how to read a model's label and judge its predictions."""
    judging = ("weight", "censor", "svr_epsilon", "huber_delta", "quantile")
    known = {name: snapshot.options[name] for name in judging if name in snapshot.options}
    named = {"label": snapshot.label, "loss": snapshot.loss}
    try:
        options = msgspec.convert(known | named, ModelOptions)
    except msgspec.ValidationError as error:
        raise StreamLinregError(f"the snapshot's options cannot be read: {error}") from None
    classes = tuple(map(str, snapshot.classes))
    # Unnamed, the classes 0 and 1 take -1 too.
    is_usual = options.link == "logit" and classes == ("0", "1")
    return replace(options, classes=() if is_usual else classes)


def evaluate(scorer: Scorer, paths: Iterable[str], settings: FileSettings) -> Metrics:
    snapshot = scorer.model.snapshot
    options = _options_of(snapshot)
    roles = {name: role for role, name in label_roles(options)}
    tally: Tally | None = None
    fields: dict[str, None] = {}
    for piece, selector in _with_selectors(scorer, paths, settings, options):
        fields |= piece.field_names()
        selection = selector.select(piece.columns)
        scores, failed = scorer.score(piece, selection.rejected)
        examples, linear = selection.examples, scores.linear
        if failed:
            examples = examples.take(np.flatnonzero(~np.isin(selection.kept, failed)))
            linear = np.delete(linear, failed, axis=0)
        part = Tally.of(options, _outputs(snapshot, linear), examples.targets, examples.weights)
        tally = part if tally is None else tally.merge(part)
    for name, role in roles.items():
        if name not in fields and name != options.weight:
            raise absent_field_error(role, name, fields)
    scorer.notes("evaluated")
    if tally is None or tally.weight == 0:
        raise StreamLinregError(f"the weight {options.weight!r} is 0 in every row")
    return tally.metrics()


def _with_selectors(
    scorer: Scorer, paths: Iterable[str], settings: FileSettings, options: ModelOptions
) -> Iterator[tuple[Piece, Selector]]:
    """Weights are a matter of training, so a file to test on need not have them."""
    weighted, unweighted = Selector(options), Selector(replace(options, weight=None))
    for path in paths:
        has_weights = options.weight is None
        for chunk in scorer.read(path, settings, (name for _, name in label_roles(options))):
            piece = Piece.of(chunk)
            has_weights = has_weights or options.weight in piece.field_names()
            if not has_weights:
                scorer.unweighted[str(options.weight)] += len(chunk)
            yield piece, weighted if has_weights else unweighted


def _outputs(snapshot: Snapshot, linear: Floats) -> Floats:
    """The linear predictor as the loss takes it."""
    if snapshot.link == "softmax":
        linear = linear[:, :-1] - linear[:, -1:]
    if snapshot.scale is not None:
        return np.column_stack((linear, np.full(len(linear), np.log(snapshot.scale))))
    return linear[:, 0] if linear.shape[1] == 1 else linear
