"""Feeds made-up house sales to a running service, and narrates how it learns."""

import json
import math
import time
from collections.abc import Callable

from stream_linreg.model.snapshot import Snapshot
from stream_linreg.service.house_sales import EXAMPLE, NOISE, HouseSales
from stream_linreg.service.producing import Feeder
from stream_linreg.store.store import Store
from stream_linreg.transport.interface import Sink

_TICK_SECONDS = 0.1
# Sales start slowly, or the model would have settled before the first line is printed.
_FIRST_RATE = 3.0
_GROWTH_PER_SECOND = 2.5


def sell(
    sink: Sink,
    rate: float,
    seconds: float | None,
    keeps_running: Callable[[], bool],
    each_second: Callable[[], bool] = lambda: True,
) -> None:
    """Send sales. Time only passes, and sales only go on, once `each_second` has said True."""
    sales, feeder = HouseSales(), Feeder(sink, rate)
    feeder.feed(sales.next(int(_FIRST_RATE)))
    while not each_second():
        time.sleep(_TICK_SECONDS)
        if not keeps_running():
            return
    start, told, owed = time.monotonic(), 0, 0.0
    limit = math.inf if seconds is None else seconds
    while keeps_running() and (elapsed := time.monotonic() - start) < limit:
        owed += _TICK_SECONDS * min(rate, _FIRST_RATE * _GROWTH_PER_SECOND ** min(elapsed, 60))
        feeder.feed(sales.next(int(owed)))
        owed %= 1
        if int(elapsed) > told:
            told = int(elapsed)
            each_second()
        time.sleep(max(0.0, start + elapsed + _TICK_SECONDS - time.monotonic()))


class Narrator:
    def __init__(self, store: str, url: str) -> None:
        self._store = Store(store)
        self._url = url
        self._has_begun = False

    def introduce(self) -> None:
        body = json.dumps({"rows": [EXAMPLE]})
        print(f"Dashboard: {self._url}/")
        print(
            f"Predict:   curl {self._url}/predict -H 'Content-Type: application/json' -d '{body}'"
        )
        print(f"Prices drift and jump. Their noise is {NOISE:,.0f}, so no model can do better.")
        print("Starting (the first start ever compiles for some seconds)...", flush=True)

    def tell(self) -> bool:
        """Print the live error. False while there is no model yet."""
        if (served := self._store.served()) is None:
            return False
        if not self._has_begun:
            self._has_begun = True
            print(f"\n{'version':>8}{'rows':>10}{'RMSE':>12}{'RMSE of the mean':>19}")
        snapshot = Snapshot.from_json(served[1])
        recent = snapshot.report.recent
        if recent.rmse is not None and recent.mean_baseline_rmse is not None:
            errors = f"{recent.rmse:12,.0f}{recent.mean_baseline_rmse:19,.0f}"
            print(f"{snapshot.version:8}{snapshot.rows:10,}{errors}", flush=True)
        return True
