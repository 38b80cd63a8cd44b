"""Rows that the all-history fit has never seen the like of, and after which it is out of date."""

from dataclasses import replace

import numpy as np

from stream_linreg.training.stream.method import Past, Segment

_SAME_VALUE = 1e-7


def up_to_novelty(segment: Segment, past: Past) -> Segment:
    """The segment's blocks before the first with a new level or a constant that moves.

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
    matrix, moments = segment.matrix, past.scaling.moments
    slack, dense = _SAME_VALUE * np.abs(moments.mean), len(segment.layout.dense)
    idle = past.scaling.roles.usable & (moments.variance <= slack**2)
    if moments.weight <= 0 or not idle.any():
        return len(matrix)
    constants = np.flatnonzero(idle[:dense])
    gaps = np.abs(matrix.dense[:, constants] - moments.mean[constants])
    novel = np.count_nonzero(gaps > slack[constants], axis=1)
    if matrix.sparse is not None:
        novel += matrix.sparse @ (idle & (moments.mean == 0))[dense:].astype(np.float64) != 0
    return int(np.flatnonzero(novel)[0]) if novel.any() else len(matrix)
