"""What rows say about a loss that has no exact summary: some as they are, the rest as a quadratic.

An expansion is only right near the coefficients it was made at, and those move. So the rows that
it would misstate most stay in a bounded reservoir, and are expanded afresh at every fit.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array, eye_array, hstack, kron

from stream_linreg.maths.arrays import Floats
from stream_linreg.maths.expansion import Expansion, Refit, expansion_errors, gradient_of
from stream_linreg.maths.losses import Loss
from stream_linreg.maths.matrix import Matrix
from stream_linreg.maths.objective import Block
from stream_linreg.rows.layout import Layout
from stream_linreg.training.batch.design import stacked

RESERVOIR_ROWS = 8192
_RESERVOIR_CELLS = 1 << 17
_FEWEST_ROWS = 256
_MOST_STOOD_FOR = 8.0


@dataclass(frozen=True, slots=True)
class Evidence:
    layout: Layout
    settled: Expansion
    blocks: tuple[Block, ...] = ()
    """The reservoir, oldest first. Column 0 holds ones, and every row has a weight."""
    clock: float = -np.inf
    """With a half-life: the time that all weights are faded to."""

    @property
    def weight(self) -> float:
        kept = (block.weights for block in self.blocks if block.weights is not None)
        return self.settled.weight + float(sum(weights.sum() for weights in kept))

    def reservoir(self) -> Block:
        if self.blocks:
            return self.blocks[0] if len(self.blocks) == 1 else stacked(self.blocks)
        return _block_of(csr_array((0, len(self.layout.terms))), self.layout, *np.zeros((2, 0)))

    def with_rows(self, block: Block) -> "Evidence":
        return replace(self, blocks=(*self.blocks, block))

    def scaled(self, factor: float) -> "Evidence":
        block = self.reservoir()
        block = block._replace(weights=block.weighted(np.full(len(block.targets), factor)))
        return replace(self, settled=self.settled.scaled(factor), blocks=(block,))

    def faded_to(self, clock: float) -> "Evidence":
        if clock <= self.clock:
            return self
        return replace(self.scaled(2.0 ** (self.clock - clock)), clock=clock)

    def moved_to(self, layout: Layout) -> "Evidence":
        if layout is self.layout or layout == self.layout:
            return replace(self, layout=layout)
        transform, offset = self.layout.mapping_to(layout)
        # Column 0 is not the label here but the constant, so it carries the offsets.
        offset[0] = 1.0
        rows = hstack((csr_array(offset[:, None]), transform[:, 1:]), format="csr")
        block, settled = self.reservoir(), self.settled
        cells = kron(eye_array(len(settled.pull) // len(self.layout.terms)), rows, format="csr")
        return Evidence(
            layout,
            Expansion(settled.weight, cells @ (cells @ settled.hessian).T, cells @ settled.pull),
            (_block_of(as_sparse(block.matrix) @ rows.T, layout, block.targets, block.weights),),
            self.clock,
        )

    def thinned(
        self, loss: Loss, fit: Refit, mean_weight: float, random: np.random.Generator
    ) -> "Evidence":
        """With the reservoir back in bounds, and the same gradient at the fit.

        Rows are drawn by how much their expansion would err if the fit moved, and each stands in
        for those like it. One that would stand for too many is expanded for good.
        """
        block, table = self.reservoir(), fit.table
        sparse, count = block.matrix.sparse, len(block.targets)
        cells = len(self.layout.dense) + (0 if sparse is None else 2 * sparse.nnz / max(1, count))
        room = min(RESERVOIR_ROWS, max(_FEWEST_ROWS, int(_RESERVOIR_CELLS / cells)))
        if count <= room:
            return replace(self, blocks=(block,))
        with np.errstate(all="ignore"):
            errors = expansion_errors(block, loss, table, fit.likely_moves(random))
        # Flattened, because the moves are only guesses.
        claims = np.nan_to_num(errors**0.25) + 1e-300
        priorities = claims / (1 - random.random(count))
        bar = np.partition(priorities, count - room - 1)[count - room - 1]
        weights = block.weighted(np.ones(count))
        grown = weights / np.maximum(np.minimum(claims, bar) / bar, 1e-9)
        settling = (grown > _MOST_STOOD_FOR * mean_weight) & (claims < bar)
        staying = ~settling & (priorities > bar)

        settled = self.settled.merge(
            Expansion.of(block.take(np.flatnonzero(settling)), loss, table)
        )
        # What the draw gets wrong at the fit is known, so only its changes are left to chance.
        unsampled = np.where(settling, 0.0, weights - grown * staying)
        tilt = gradient_of(block._replace(weights=unsampled), loss, block.linear(table))
        settled = Expansion(settled.weight + unsampled.sum(), settled.hessian, settled.pull - tilt)
        kept = block._replace(weights=grown).take(np.flatnonzero(staying))
        return replace(self, settled=settled, blocks=(kept,))


def combined(parts: Sequence[Evidence], layout: Layout) -> Evidence:
    """The evidence of all their rows. It is as approximate as each of them."""
    clock = max(part.clock for part in parts)
    first, *others = (part.moved_to(layout).faded_to(clock) for part in parts)
    for other in others:
        first = Evidence(
            layout, first.settled.merge(other.settled), first.blocks + other.blocks, clock
        )
    return first


@dataclass(frozen=True, slots=True)
class SavedEvidence:
    """The same in arrays of floats, which is what a checkpoint can hold."""

    layout: Layout
    settled: Expansion
    clock: float
    dense: Floats
    sparse: tuple[Floats, Floats, Floats] | None
    targets: Floats
    weights: Floats | None

    @classmethod
    def of(cls, evidence: Evidence) -> "SavedEvidence":
        (matrix, targets, weights), cells = evidence.reservoir(), None
        if matrix.sparse is not None:
            cells = matrix.sparse.data, matrix.sparse.indices, matrix.sparse.indptr
        return cls(
            evidence.layout, evidence.settled, evidence.clock, matrix.dense, cells, targets, weights
        )

    def revived(self) -> Evidence:
        sparse = None
        if self.sparse is not None:
            values, columns, starts = self.sparse
            cells = values, columns.astype(np.int32), starts.astype(np.int32)
            sparse = csr_array(cells, shape=(len(self.targets), len(self.layout.sparse)))
        block = Block(Matrix(self.dense, sparse), self.targets, self.weights)
        return Evidence(self.layout, self.settled, (block,), self.clock)


def block_with_ones(matrix: Matrix, targets: Floats, weights: Floats | None) -> Block:
    """Rows that a layout encoded, with the constant in place of the label."""
    dense = matrix.dense.copy()
    dense[:, 0] = 1.0
    each = np.ones(len(targets)) if weights is None else weights
    return Block(Matrix(dense, matrix.sparse), targets, each)


def as_sparse(matrix: Matrix) -> csr_array:
    dense = csr_array(matrix.dense)
    return dense if matrix.sparse is None else hstack((dense, matrix.sparse), format="csr")


def _block_of(rows: csr_array, layout: Layout, targets: Floats, weights: Floats | None) -> Block:
    split = len(layout.dense)
    matrix = Matrix(rows[:, :split].toarray(), rows[:, split:] if layout.sparse else None)
    return Block(matrix, targets, weights)
