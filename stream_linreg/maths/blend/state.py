"""The arrays that the blend's compiled loops work on, and the names of their slots."""

from typing import NamedTuple

from stream_linreg.maths.arrays import Floats

CORRECTIONS = (
    "long memory",
    "medium memory",
    "short memory",
    "local slopes",
    "sgd",
    "gain",
    "level",
    "latest error",
    "latest label",
    "label trend",
)
LONG, MEDIUM, SHORT, LOCAL, SGD, GAIN, LEVEL, LATEST_ERROR, LATEST_LABEL, TREND = range(10)
MEMORIES = SGD
LARGEST_WEIGHT = 1.5

MEMORY_HALF_LIVES = (8192.0, 512.0, 200.0, 4096.0)
EVIDENCE_HALF_LIVES = (4000.0, 100.0)

# Running averages: of the label, and of the long memory's prediction (fit) and error (miss).
LABEL, SLOW_LABEL, LATEST_MISS, FIT, MISS, FIT_SQUARED, FIT_MISS = range(7)
TRAILS = 7

# Mean squared errors: of the blend over a block, over a few, and at its calm level; and of the
# short memory and the latest label alone. REGRET is the running logarithm of NOW over SHORT_NOW.
NOW, RECENT, CALM, SHORT_NOW, FLAT_NOW, REGRET = range(6)
GAUGES = 6


class Blend(NamedTuple):
    """The state, changed in place."""

    memory_weights: Floats
    means: Floats
    comoments: Floats
    misfits: Floats
    """Each memory's mean squared error on its own rows."""
    planes: Floats
    """Each memory's fit, then what SGD adds to the short memory's."""
    trails: Floats
    gauges: Floats
    evidence: Floats
    """Per half-life: products of the corrections and the all-history fit's error, which is last."""
    noise: Floats
    """Per half-life: the blend's own squared error, on the scale of `evidence`."""
    weights: Floats


class Anchor(NamedTuple):
    """What the blend is told of all history."""

    plane: Floats
    evident: Floats
    """The effects of its levels, each shrunk to 0 as far as chance could explain it."""
    rows: float
    """0 while there are too few for errors to mean anything."""
    variances: Floats
    """Of the label, then of each feature. A feature with 0 gets no slope."""
    inverse_scale: Floats
    l1: Floats
    l2: Floats
    largest_weights: Floats
    centred: bool
    dense: int
    """How many columns come before the indicators and sparse entries."""
