"""Rows that the all-history fit has never seen the like of, and after which it is out of date."""

from dataclasses import replace

import numpy as np

from stream_linreg.maths.summaries import FAR_RANGES
from stream_linreg.training.stream.method import Past, Segment


def up_to_novelty(segment: Segment, past: Past) -> Segment:
    """The segment's blocks before the first with a new level or a far value.

    If that is its very first block, then that block alone, marked as novel.
    """
    count, familiar = len(segment.examples), _familiar_rows(segment, past)
    if familiar == count:
        return segment
    block = segment.block or count
    rows = slice(max(1, familiar // block) * block)
    return replace(
        segment,
        examples=segment.examples.take(rows),
        matrix=segment.matrix.take(rows),
        half_lives=None if segment.half_lives is None else segment.half_lives[rows],
        vector=None if segment.vector is None else segment.vector.take(rows),
        is_novel=familiar < block,
    )


def _familiar_rows(segment: Segment, past: Past) -> int:
    matrix, moments, usable = segment.matrix, past.scaling.moments, past.scaling.roles.usable
    if moments.weight <= 0:
        return len(matrix)
    dense, seen = matrix.dense, past.dense_summaries
    shifts = segment.layout.shifts[: dense.shape[1]]
    # 0 stands for a missing number.
    low, high = np.minimum(seen.low - shifts, 0), np.maximum(seen.high - shifts, 0)
    low, high = low - FAR_RANGES * (high - low), high + FAR_RANGES * (high - low)
    least, greatest = matrix.bounds
    leaving = usable[: len(low)] & ((least < low) | (greatest > high))
    far = dense[:, leaving]
    novel = np.count_nonzero((far < low[leaving]) | (far > high[leaving]), axis=1)
    unseen = (usable & (moments.mean == 0) & (moments.variance == 0))[len(low) :]
    if matrix.sparse is not None and unseen.any():
        novel += matrix.sparse @ unseen.astype(np.float64) != 0
    return int(np.flatnonzero(novel)[0]) if novel.any() else len(matrix)
