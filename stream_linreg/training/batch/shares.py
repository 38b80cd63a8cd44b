"""The rows of a fit, split into shares that are each worked on where they lie."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any, Protocol

import numpy as np

from stream_linreg.errors import StreamLinregError
from stream_linreg.maths.arrays import Floats
from stream_linreg.maths.objective import Block, LocalRows, Result, merged
from stream_linreg.options import ModelOptions
from stream_linreg.rows.columns import Columns
from stream_linreg.rows.examples import Examples, Selector
from stream_linreg.training.batch.design import Design
from stream_linreg.training.batch.shelf import Shelf
from stream_linreg.training.batch.sources import Piece, Source, pieces_of
from stream_linreg.training.batch.spline_bounds import extreme_rows
from stream_linreg.training.batch.survey import Plan, Survey, Surveyor


class Share:
    """One process's rows. A fit calls `guess`, `survey`, and then either `reread`, or `encode`
    and many times `total`. A share may turn out to have no usable row, and then answers None.
    """

    def __init__(self, source: Source) -> None:
        self._source = source
        self._begun: Iterator[Piece] | None = None
        self._examples: Shelf[Examples] = Shelf()
        self.blocks: Shelf[Block] = Shelf()

    def extremes(self, options: ModelOptions) -> list[Columns]:
        return extreme_rows((piece.columns for piece in pieces_of(self._source)), options)

    def guess(self, options: ModelOptions) -> Plan:
        pieces = pieces_of(self._source)
        if (first := next(pieces, None)) is None:
            raise StreamLinregError("there are no rows to learn from")
        self._begun = chain(iter([first]), pieces)
        return Plan.guess(options, first.columns)

    def survey(self, plan: Plan, keep: bool) -> Survey:
        pieces, self._begun = self._begun or pieces_of(self._source), None
        self._examples.close()
        self._examples = Shelf()
        surveyor = Surveyor(plan, self._examples if keep else None)
        for piece in pieces:
            surveyor.take(piece)
        return surveyor.survey

    def reread(self, options: ModelOptions, measure: Callable[[Examples], Result]) -> Result | None:
        selector = Selector(options)
        found = (selector.select(piece.columns).examples for piece in pieces_of(self._source))
        return _merged_or_none(map(measure, filter(len, found)))

    def encode(self, design: Design) -> Floats:
        """Returns each column's weighted sum of squares."""
        squares = np.zeros(design.width)
        for block in design.blocks(self._examples.drain()):
            self.blocks.append(block)
            squares += block.squares()
        return squares

    def total(self, measure: Callable[[Block], Result]) -> Result | None:
        return _merged_or_none(map(measure, self.blocks))

    def close(self) -> None:
        self._examples.close()
        self.blocks.close()


class Shares(Protocol):
    def call(self, method: str, *arguments: object) -> list[Any]:
        """The answer of every share to a method of `Share`."""


@dataclass(frozen=True, slots=True)
class OneShare:
    share: Share

    def call(self, method: str, *arguments: object) -> list[Any]:
        return [getattr(self.share, method)(*arguments)]


@dataclass(frozen=True, slots=True)
class SharedRows:
    shares: Shares

    def total(self, measure: Callable[[Block], Result]) -> Result:
        answers: list[Result | None] = self.shares.call("total", measure)
        return merged(answer for answer in answers if answer is not None)


def rows_of(shares: Shares) -> LocalRows | SharedRows:
    return LocalRows(shares.share.blocks) if isinstance(shares, OneShare) else SharedRows(shares)


def _merged_or_none(parts: Iterator[Result]) -> Result | None:
    first = next(parts, None)
    return None if first is None else merged(chain([first], parts))
