"""Examples as blocks in the objective's own units, and the way back from its coefficients."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from stream_linreg.maths.arrays import Floats, Ints
from stream_linreg.maths.matrix import Matrix
from stream_linreg.maths.objective import Block
from stream_linreg.options import ModelOptions
from stream_linreg.rows.examples import Examples
from stream_linreg.rows.terms import Term
from stream_linreg.training.batch.survey import WideVector, block_rows, in_blocks, vector_of
from stream_linreg.training.scaling import Scaling

if TYPE_CHECKING:
    from scipy.sparse import csr_array

# Sparse products have a high cost per call.
_SPARSE_BLOCK_ROWS = 32_768
_CURVATURE_CELLS = 2**22


@dataclass(frozen=True)
class Design:
    """A block's columns are a 1, the dense columns of the scaling, its sparse ones, and the indexes
    in use of a wide vector. Sparse columns are not centred, so that they stay sparse.
    """

    scaling: Scaling
    options: ModelOptions
    vector: WideVector
    centred: bool
    offset: float
    """Taken off the labels, so that those near 1e9 keep the digits of their residuals."""

    @property
    def width(self) -> int:
        return 1 + len(self.scaling.columns) + len(self.vector.keys)

    def names(self) -> list[str]:
        terms = self.scaling.layout.terms
        narrow = (terms[column].name for column in self.scaling.columns.tolist())
        return ["intercept", *narrow, *self.vector_names()]

    def vector_names(self) -> list[str]:
        field = str(self.options.vector)
        return [Term(field, "entry", str(key)).name for key in self.vector.keys.tolist()]

    def blocks(self, pieces: Iterable[Examples]) -> Iterator[Block]:
        is_sparse = self.width > 1 + len(self._dense)
        size = _SPARSE_BLOCK_ROWS if is_sparse else block_rows(self.width)
        size = min(size, max(256, _CURVATURE_CELLS // max(1, len(self.options.classes)) ** 2))
        for examples in pieces:
            yield from map(self.encode, in_blocks(examples, size) if len(examples) else ())

    def encode(self, examples: Examples) -> Block:
        scaling, split = self.scaling, len(self._dense)
        raw = scaling.layout.encode(examples.features, examples.labels)
        dense = raw.dense if split == raw.dense.shape[1] - 1 else raw.dense[:, [0, *self._dense]]
        dense[:, 0] = 1.0
        values, parts = dense[:, 1:], []
        if raw.sparse is not None:
            indicators = scaling.layout.indicators[self._dense] - raw.dense.shape[1]
            if len(gappy := np.flatnonzero(indicators >= 0)):
                gaps = raw.sparse[:, indicators[gappy]].toarray()
                values[:, gappy] += gaps * scaling.fills[self._dense[gappy]]
            if len(chosen := scaling.columns[split:] - raw.dense.shape[1]):
                parts.append(raw.sparse[:, chosen].multiply(1 / scaling.scale[split:]).tocsr())
        values -= self._centres
        values *= 1 / scaling.scale[:split]
        if len(self.vector.keys):
            parts.append(self._wide_part(examples))
        matrix = Matrix(dense, _side_by_side(parts))
        return Block(matrix, examples.targets - self.offset, examples.weights)

    def planes(self, table: Floats) -> tuple[Floats, Floats]:
        """A linear map from coefficients, a column per output, to intercepts and layout slopes."""
        narrow = table[1 : 1 + len(self.scaling.columns)] / self.scaling.scale[:, None]
        intercepts = table[0] - self._centres @ narrow[: len(self._dense)]
        return intercepts, self.scaling.slopes(narrow)

    def spans(self) -> Floats:
        """About how far apart the values in each column of a block lie."""
        scaling, split = self.scaling, len(self._dense)
        narrow = np.ones(len(scaling.columns))
        narrow[:split] = np.sqrt(np.abs(scaling.imputed.variance[self._dense]))
        return np.concatenate(
            ([1], narrow / scaling.scale, self.vector.largest / self._vector_scale)
        )

    def raw_values(self, block: Block) -> Floats:
        """The dense features of a block in the user's units."""
        scale, shifts = self.scaling.scale[: len(self._dense)], self.scaling.layout.shifts
        return block.matrix.dense[:, 1:] * scale + self._centres + shifts[self._dense]

    def vector_slopes(self, table: Floats) -> Floats:
        return table[1 + len(self.scaling.columns) :] / self._vector_scale[:, None]

    @cached_property
    def _dense(self) -> Ints:
        columns = self.scaling.columns
        return columns[columns < len(self.scaling.layout.dense)]

    @cached_property
    def _centres(self) -> Floats:
        if self.centred:
            return self.scaling.imputed.mean[self._dense]
        return -self.scaling.layout.shifts[self._dense]

    @cached_property
    def _vector_scale(self) -> Floats:
        return self.vector.largest if self.options.standardize else np.ones(len(self.vector.keys))

    def _wide_part(self, examples: Examples) -> "csr_array":
        from scipy.sparse import csr_array

        keys = self.vector.keys
        shape = (len(examples), len(keys))
        if (entries := vector_of(examples.features, self.options)) is None:
            return csr_array(shape)
        # An index that is not listed only ever holds 0, so it may land anywhere.
        places = np.minimum(np.searchsorted(keys, entries.keys), len(keys) - 1)
        values = entries.values / self._vector_scale[places]
        cells = values, places.astype(np.int32), entries.starts.astype(np.int32)
        return csr_array(cells, shape=shape)


def _side_by_side(parts: Sequence["csr_array"]) -> "csr_array | None":
    if len(parts) < 2:
        return parts[0] if parts else None
    from scipy.sparse import hstack

    return hstack(parts, format="csr")


def stacked(blocks: Sequence[Block]) -> Block:
    dense = np.asfortranarray(np.concatenate([block.matrix.dense for block in blocks]))
    sparse = None
    if blocks[0].matrix.sparse is not None:
        from scipy.sparse import vstack

        sparse = vstack([block.matrix.sparse for block in blocks], format="csr")
    weights = [block.weights for block in blocks if block.weights is not None]
    targets = np.concatenate([block.targets for block in blocks])
    return Block(Matrix(dense, sparse), targets, np.concatenate(weights) if weights else None)
