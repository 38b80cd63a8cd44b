"""Noticing from the size of errors that what was learned has stopped applying.

Each verdict is the share of some state to keep. Rates are set for blocks of 64 rows, and
`updates` is the share of such a block that was seen, so that they hold for single rows too.
"""

import numpy as np

from stream_linreg.maths.arrays import Floats
from stream_linreg.maths.blend.state import CALM, FLAT_NOW, NOW, RECENT, REGRET, SHORT_NOW
from stream_linreg.maths.compiled import compiled

ROWS_PER_UPDATE = 64.0

_SURPRISE = 8.0
_CALM_RISE = 3.0
# Without a limit, one giant error would pass for the recent level for thousands of rows.
_LARGEST_LAG = 20.0
_TOLERATED_REGRET = 1.3


@compiled
def kept_share(tolerated: float, found: float, power: float) -> float:
    return float((tolerated / found) ** power) if found > tolerated > 0 else 1.0


@compiled
def trust_in_memories(gauges: Floats, squared_error: float, updates: float) -> float:
    """Track the blend's mean squared error. A leap above its calm level means a change."""
    if gauges[CALM] == 0:
        gauges[NOW] = gauges[RECENT] = gauges[CALM] = squared_error
    gauges[NOW] += updates * (squared_error - gauges[NOW])
    gauges[RECENT] += 0.3 * updates * (squared_error - gauges[RECENT])
    gauges[RECENT] = min(gauges[RECENT], _LARGEST_LAG * gauges[NOW])
    gauges[CALM] = min(gauges[RECENT], gauges[CALM] * _CALM_RISE**updates)
    return kept_share(_SURPRISE * gauges[CALM], gauges[NOW], 4 * updates)


@compiled
def trust_in_evidence(
    gauges: Floats, short_error: float, flat_error: float, short_misfit: float, updates: float
) -> float:
    """A blend that keeps doing worse than the short memory alone was misled by a change.

    That only counts where the short memory predicts as well as it fits, and the label moves. On a
    stream of bursts it wins in the lulls, and would lose more in the next burst.
    """
    gauges[SHORT_NOW] += updates * (short_error - gauges[SHORT_NOW])
    gauges[FLAT_NOW] += updates * (flat_error - gauges[FLAT_NOW])
    regret = np.log((gauges[NOW] + 1e-300) / (gauges[SHORT_NOW] + 1e-300))
    settled = gauges[SHORT_NOW] < min(1.3 * short_misfit, gauges[FLAT_NOW] / 3)
    regret = min(max(regret, -5.0), 2.0 if settled else 0.0)
    gauges[REGRET] += 0.25 * updates * (regret - gauges[REGRET])
    return kept_share(_TOLERATED_REGRET, np.exp(gauges[REGRET]), 4 * updates)
