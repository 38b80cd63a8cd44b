"""Any loss but the squared one, on rows narrow enough to keep its curvature.

Each new `Past` brings a refit on the evidence. In between, SGD moves the model block by block.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from stream_linreg.maths.arrays import Floats
from stream_linreg.maths.expansion import Expansion, Refit, sgd_step
from stream_linreg.maths.objective import Block
from stream_linreg.model.snapshot import Snapshot
from stream_linreg.options import ModelOptions
from stream_linreg.rows.layout import Layout
from stream_linreg.training.encoding import decode_state, encode_state
from stream_linreg.training.links import moved_table, table_served_by
from stream_linreg.training.stream.approximate import snapshot_of_table
from stream_linreg.training.stream.evidence import (
    Evidence,
    SavedEvidence,
    block_with_ones,
    combined,
)
from stream_linreg.training.stream.follower import Follower, averaged
from stream_linreg.training.stream.method import Outcome, Past, Remembered, Segment
from stream_linreg.training.stream.ranges import Ranges
from stream_linreg.training.stream.refit import (
    Frame,
    curved_loss,
    refit,
    rounding_for,
    usual_size,
)

_LONGEST_WAIT = 4096
_ERROR_HALF_LIFE = 256.0


@dataclass(frozen=True, slots=True)
class _Saved:
    evidence: SavedEvidence
    table: Floats
    usual_error: float
    follower: Follower
    ranges: Ranges


class Curved:
    def __init__(self, options: ModelOptions) -> None:
        self._options = options
        self._loss = curved_loss(options, 0.0)
        self._evidence = Evidence(Layout(), Expansion.empty(0))
        self._table = np.zeros((0, self._loss.outputs))
        self._follower = Follower(self._table)
        self._ranges = Ranges.blank(Layout())
        self._usual_error = 0.0
        self._fit: Refit | None = None
        self._past: Past | None = None
        self._heard: list[bytes] = []
        self._peers: list[Evidence] = []
        self._weight = 0.0
        """Of all rows, here and elsewhere."""

    @property
    def stale_share(self) -> float:
        rows = 0 if self._past is None else self._past.history.census.rows
        return min(1 / 8, _LONGEST_WAIT / max(1, rows))

    def learn(self, segment: Segment, past: Past) -> Outcome:
        self._catch_up(past)
        matrix, weights, wild = self._ranges.screen(segment, past)
        block = block_with_ones(matrix, segment.examples.labels, weights)
        before, evidence = self._weight, self._evidence
        if segment.half_lives is not None:
            clock = max(evidence.clock, float(segment.half_lives.max()))
            self._weight *= 2.0 ** (evidence.clock - clock)
            evidence, weights = (
                evidence.faded_to(clock),
                weights * 2 ** (segment.half_lives - clock),
            )
        self._evidence = evidence.with_rows(block._replace(weights=weights))
        self._weight += float(weights.sum())

        if segment.block is None or self._fit is None or self._options.optimizer == "gd":
            linear = block.linear(self._table)
            self._follower.fade(len(linear))
        else:
            linear = self._descend(block, segment.block, self._fit, before, past.mean_weight)
        if self._options.link == "identity":
            half_life = min(_ERROR_HALF_LIFE, 1 + past.history.census.rows / 8)
            errors, share = np.abs(linear - block.targets), 1 - 0.5 ** (len(linear) / half_life)
            self._usual_error = usual_size(errors, self._usual_error, share)
        return Outcome(linear, wild)

    def retract(self, segment: Segment) -> None:
        return None

    def age(self, rows: int) -> None:
        self._follower.fade(rows)

    def state(self) -> bytes:
        if not self._evidence.layout.dense:
            return b""
        evidence = SavedEvidence.of(self._evidence)
        return encode_state(
            _Saved(evidence, self._table, self._usual_error, self._follower, self._ranges)
        )

    def resume(self, remembered: Sequence[Remembered], share: float, past: Past) -> None:
        layout, saved = past.history.layout, _revived(remembered, past)
        self._move_to(layout)
        self._ranges = Ranges.spanning([one.ranges for one in saved], past)
        if saved:
            whole = combined([one.evidence.revived() for one in saved], layout)
            self._evidence = whole.scaled(share)
            self._table, self._usual_error = saved[0].table, saved[0].usual_error
            self._follower = averaged([one.follower for one in saved])
            self._follower.fade(0, share)
        elif past.start is not None:
            self._table = table_served_by(past.start.model, layout)
            self._usual_error, self._follower = past.start.fitted.usual_error, Follower(self._table)

    def snapshot(self, others: Sequence[Remembered], past: Past) -> Snapshot:
        self._catch_up(past)
        saved = _revived(others, past)
        follower = averaged([self._follower, *(one.follower for one in saved)])
        ranges = Ranges.spanning([self._ranges, *(one.ranges for one in saved)], past)
        table = self._table + follower.share * (follower.table - self._table)
        note = (
            f"--loss {self._options.loss} has no exact summary of past rows, so the model is near "
            "the batch fit, not equal to it"
        )
        blend = {"sgd": round(follower.share, 4)} if self._follows else {}
        return snapshot_of_table(table, past, ranges, note, workers=1 + len(saved), blend=blend)

    @property
    def _follows(self) -> bool:
        return self._options.forget == "auto" and self._options.optimizer == "auto"

    def _descend(
        self, block: Block, size: int, fit: Refit, weight: float, mean_weight: float
    ) -> Floats:
        """Predict and learn rows that come after others of this weight."""
        parts = []
        for start in range(0, len(block.targets), size):
            rows = block.take(slice(start, start + size))
            assert rows.weights is not None
            served = eta = rows.linear(self._table)
            if self._follows:
                served = self._follower.follow(rows, self._loss, eta, fit, fit.weight / mean_weight)
            step = sgd_step(rows, self._loss, eta, fit.root, fit.lean, weight / fit.weight)
            self._table = self._table + step
            weight = min(weight + float(rows.weights.sum()), max(weight, self._weight))
            parts.append(served)
        return np.concatenate(parts)

    def _move_to(self, layout: Layout) -> None:
        source = self._evidence.layout
        if source is layout:
            return
        if source.dense:
            self._table = moved_table(self._table, source, layout)
            self._follower.table = moved_table(self._follower.table, source, layout)
            self._evidence = self._evidence.moved_to(layout)
            return
        self._table = np.zeros((len(layout.terms), self._loss.outputs))
        self._table[0] = layout.shifts[0] if self._options.link == "identity" else 0.0
        self._evidence = Evidence(layout, Expansion.empty(self._table.size))
        self._follower = Follower(self._table)

    def _catch_up(self, past: Past) -> None:
        if past is self._past:
            return
        self._past, layout, options = past, past.history.layout, self._options
        self._move_to(layout)
        self._ranges = Ranges.spanning([self._ranges], past)
        if (heard := [one.state for one in past.peers if one.state]) != self._heard:
            found = [decode_state(state, _Saved).evidence.revived() for state in heard]
            self._heard, self._peers = heard, [combined(found, layout)] if found else []
        whole = combined([self._evidence, *self._peers, *_batch_evidence(past)], layout)
        self._evidence, self._weight = self._evidence.faded_to(whole.clock), whole.weight
        if self._weight <= 0 or past.mean_weight <= 0:
            self._fit = None
            return

        rows = self._weight / past.mean_weight
        rounding = rounding_for(self._usual_error, past.scaling, options, rows)
        self._loss = loss = curved_loss(options, rounding)
        frame = Frame.of(past.scaling, options, past.mean_weight, self._usual_error)
        self._fit = fit = refit(whole, loss, frame, self._table)
        self._follower.rejoin(fit.table - self._table, fit.table)
        self._table = fit.table

        random = np.random.default_rng(past.history.census.rows)
        self._evidence, *self._peers = (
            one.moved_to(layout).thinned(loss, fit, past.mean_weight, random)
            for one in (self._evidence, *self._peers)
        )


def _batch_evidence(past: Past) -> list[Evidence]:
    """A batch fit belongs to no worker, so each adds it at every refit and none saves it."""
    start = past.start
    if start is None or start.fitted.curvature is None:
        return []
    return [Evidence(start.layout, start.fitted.curvature, clock=start.clock)]


def _revived(remembered: Sequence[Remembered], past: Past) -> list[_Saved]:
    """With their tables on the present layout, and their followers aged."""
    found = []
    for one in remembered:
        if one.state:
            saved, layout = decode_state(one.state, _Saved), past.history.layout
            follower, source = saved.follower, saved.evidence.layout
            follower.table = moved_table(follower.table, source, layout)
            follower.fade(one.age)
            found.append(replace(saved, table=moved_table(saved.table, source, layout)))
    return found
