"""Made-up house sales for the demo, in a market that drifts and now and then jumps."""

import msgspec
import numpy as np

LABEL = "price"
EXAMPLE = {"area": 2800, "rooms": 5, "age": 12, "district": "harbour"}
NOISE = 12_000.0

_DISTRICTS = {"centre": 90_000.0, "harbour": 55_000.0, "hills": 30_000.0, "outskirts": -20_000.0}
_ROWS_PER_CYCLE = 60_000
_ROWS_BETWEEN_JUMPS = 8_000


class HouseSales:
    def __init__(self, seed: int = 0) -> None:
        self._random = np.random.default_rng(seed)
        self._sold = 0

    def next(self, count: int) -> list[bytes]:
        """The next sales, one JSON message each."""
        random, clock = self._random, self._sold + np.arange(count)
        self._sold += count
        area = random.lognormal(7.5, 0.35, count).round()
        rooms = np.clip((area / 550 + random.normal(0, 0.7, count)).round(), 1, 9)
        age = random.integers(0, 80, count)
        district = random.integers(0, len(_DISTRICTS), count)
        per_square_foot = 140 + 25 * np.sin(2 * np.pi * clock / _ROWS_PER_CYCLE)
        booming = (clock // _ROWS_BETWEEN_JUMPS) % 2 == 1
        price = 40_000 + per_square_foot * area + 8_000 * rooms - 600 * age + 70_000 * booming
        price += np.array(list(_DISTRICTS.values()))[district] + random.normal(0, NOISE, count)
        numbers = np.column_stack((area, rooms, age, price)).astype(np.int64).tolist()
        names = list(_DISTRICTS)
        return [
            msgspec.json.encode(
                {"area": a, "rooms": r, "age": years, "district": names[d], LABEL: p}
            )
            for (a, r, years, p), d in zip(numbers, district.tolist(), strict=True)
        ]
