"""The blend's state on a layout: how it starts, moves to another layout, fades and combines."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from stream_linreg.maths.blend import state as slots
from stream_linreg.maths.blend.state import LOCAL, SGD, Blend
from stream_linreg.maths.moments import Moments
from stream_linreg.rows.layout import Layout
from stream_linreg.training.scaling import Plane
from stream_linreg.training.stream.method import packed, unpacked
from stream_linreg.training.stream.ranges import Ranges

_MEMORY_HALF_LIVES = np.array(slots.MEMORY_HALF_LIVES)
_EVIDENCE_HALF_LIVES = np.array(slots.EVIDENCE_HALF_LIVES)


@dataclass(frozen=True, slots=True)
class AdaptiveState:
    layout: Layout
    blend: Blend
    ranges: Ranges

    @classmethod
    def blank(cls, layout: Layout) -> "AdaptiveState":
        width = len(layout.terms)
        memories, size, spans = slots.MEMORIES, len(slots.CORRECTIONS), len(_EVIDENCE_HALF_LIVES)
        blend = Blend(
            memory_weights=np.zeros(memories),
            means=np.zeros((memories, width)),
            comoments=np.zeros((memories, width, width)),
            planes=np.zeros((memories + 1, width)),
            misfits=np.zeros(memories),
            trails=np.zeros(slots.TRAILS),
            gauges=np.zeros(slots.GAUGES),
            evidence=np.zeros((spans, size + 1, size + 1)),
            noise=np.zeros(spans),
            weights=np.zeros(size),
        )
        return cls(layout, blend, Ranges.blank(layout))

    def moved_to(self, layout: Layout) -> "AdaptiveState":
        source, old = self.layout, self.blend
        if layout is source:
            return self
        moved = AdaptiveState.blank(layout)
        new = moved.blend
        transform, offset = source.mapping_to(layout)
        for k in range(slots.MEMORIES):
            memory = self.memory(k).mapped(transform, offset)
            new.means[k], new.comoments[k] = memory.mean, memory.comoment
        carry = Plane.mover(source, layout)
        new.planes[:] = [packed(carry(unpacked(plane, source)), layout) for plane in old.planes]
        for name in set(Blend._fields) - {"means", "comoments", "planes"}:
            getattr(new, name)[:] = getattr(old, name)
        # Labels move with the reference. What SGD adds is a difference of labels, and does not.
        new.trails[[slots.LABEL, slots.SLOW_LABEL]] += offset[0]
        new.planes[SGD, 0] -= offset[0]
        return replace(moved, ranges=self.ranges.moved_to(layout))

    def fade(self, rows: float, share: float = 1.0) -> None:
        """Age by rows that were learned elsewhere, and keep only a share."""
        blend = self.blend
        kept = share * 0.5 ** (rows / _MEMORY_HALF_LIVES)
        blend.memory_weights[:] *= kept
        blend.comoments[:] *= kept[:, None, None]
        kept = share * 0.5 ** (rows / _EVIDENCE_HALF_LIVES)
        blend.evidence[:] *= kept[:, None, None]
        blend.noise[:] *= kept

    def memory(self, k: int) -> Moments:
        blend = self.blend
        return Moments(float(blend.memory_weights[k]), blend.means[k], blend.comoments[k])


def combine(states: Sequence[AdaptiveState], layout: Layout) -> AdaptiveState:
    """Workers' states, already faded to a common clock, as one.

    Memories and evidence add. SGD and the trails are averaged, which is an approximation.
    """
    states = [state.moved_to(layout) for state in states]
    blends = [state.blend for state in states]
    whole = AdaptiveState.blank(layout)
    blend = whole.blend
    freshness = np.array([part.memory_weights[slots.MEDIUM] for part in blends]) + 1e-300
    for name in ("means", "planes", "misfits", "trails", "gauges", "weights"):
        getattr(blend, name)[:] = np.average([getattr(part, name) for part in blends], 0, freshness)
    for part in blends:
        blend.evidence[:] += part.evidence
        blend.noise[:] += part.noise
        blend.memory_weights[:] += part.memory_weights
        # Each worker's gaps are from its own trail, so there is no term between their means.
        blend.comoments[LOCAL] += part.comoments[LOCAL]
    for k in range(LOCAL):
        memory = states[0].memory(k)
        for state in states[1:]:
            memory = memory.merge(state.memory(k))
        blend.means[k], blend.comoments[k] = memory.mean, memory.comoment
    return replace(whole, ranges=Ranges.merged([state.ranges for state in states], layout))
