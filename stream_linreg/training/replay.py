"""The stream learner over a file, in blocks of an exact size."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime
from itertools import chain

import numpy as np

from stream_linreg.errors import StreamLinregError
from stream_linreg.maths.arrays import Floats, Ints
from stream_linreg.model.snapshot import Snapshot
from stream_linreg.options import ModelOptions
from stream_linreg.rows.examples import Selector
from stream_linreg.rows.features import bind_formula
from stream_linreg.training.batch.sources import Piece, Rejects, absent_field_error
from stream_linreg.training.learner import Learner
from stream_linreg.training.stream.arrivals import Arrivals
from stream_linreg.training.stream.choice import Purpose
from stream_linreg.training.stream.marking import predictions_of


class Replay:
    def __init__(
        self,
        pieces: Iterator[Piece],
        options: ModelOptions,
        block: int,
        time: str | None,
        *,
        keeps_model: bool = True,
    ) -> None:
        """`time` is the field that stands in for record timestamps.

        Without `keeps_model`, only the report of the snapshot can be relied on.
        """
        if block < 1:
            raise StreamLinregError(f"--block must be 1 or more, not {block}")
        if options.half_life and options.half_life.unit == "seconds" and time is None:
            raise StreamLinregError(
                "--forget with a duration needs each row's time: add --time FIELD"
            )
        first = next(pieces)
        if options.formula:
            options = replace(options, formula=bind_formula(options.formula, first.columns))
        self.rows = 0
        self.rejects = Rejects()
        self._pieces = chain([first], pieces)
        self._fields = first.field_names()
        self._options, self._block, self._time = options, block, time
        self._learner = Learner(
            options, purpose=Purpose.REPLAYING if keeps_model else Purpose.JUDGING
        )

    def run(self) -> Iterator[tuple[Floats, Floats]]:
        """Learn the rows, giving labels with their predictions. Before any model, η is 0."""
        selector, held = Selector(self._options), None
        for piece in self._pieces:
            selection = selector.select(piece.columns)
            self.rejects.add(piece, selection.rejected)
            times = None if self._time is None else _times(piece, self._time, selection.kept)
            arrivals = Arrivals.of(selection, None, times)
            # A block may span the border between two pieces.
            if held is not None:
                lacking = self._block - len(held)
                held = Arrivals.joined([held, arrivals.take(slice(lacking))])
                arrivals = arrivals.take(slice(lacking, None))
                if len(held) < self._block:
                    continue
                yield self._learn(held)
            whole = len(arrivals) - len(arrivals) % self._block
            held = arrivals.take(slice(whole, None)) if whole < len(arrivals) else None
            yield self._learn(arrivals.take(slice(whole)))
        if held is not None:
            yield self._learn(held)

    def snapshot(self) -> Snapshot:
        if (snapshot := self._learner.snapshot()) is not None:
            return snapshot
        if self._options.label not in self._fields:
            raise absent_field_error("label", self._options.label, self._fields)
        raise StreamLinregError(f"no row could be learned: {self.rejects.first[0]}")

    def _learn(self, arrivals: Arrivals) -> tuple[Floats, Floats]:
        predictions = self._learner.learn_selected(arrivals, block=self._block)
        self.rows += len(arrivals)
        untaught = predictions_of(np.zeros(1), self._options)[0]
        return arrivals.examples.labels, np.nan_to_num(predictions, nan=untaught)


def _times(piece: Piece, field: str, rows: Ints) -> Ints:
    """Each row's time in milliseconds, from ISO text or seconds since the epoch."""
    columns = piece.columns
    seconds = columns.number(field)
    if text := columns.texts.get(field):
        parsed = np.array([*map(_seconds, text.levels), np.nan])[text.codes]
        seconds = np.where(text.codes >= 0, parsed, seconds)
    if len(untimed := rows[~np.isfinite(seconds[rows])]):
        raise StreamLinregError(
            f"{piece.place} {piece.numbers[untimed[0]]}: --time field {field!r} is neither an "
            "ISO timestamp nor seconds since 1970"
        )
    return np.round(np.nan_to_num(seconds) * 1000).astype(np.int64)


def _seconds(text: str) -> float:
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        return np.nan
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
