"""Dealing faults one after another, and checking the model after each."""

import random
import time

from tests.chaos.deployment import Deployment
from tests.chaos.faults import FAULTS


def schedule(count, seed):
    """Shuffled rounds of all faults, so that each kind comes equally often."""
    chance, names = random.Random(seed), []
    while len(names) < count:
        names += chance.sample(list(FAULTS), len(FAULTS))
    return names[:count]


def survive(broker, folder, names, seed, broken_offsets=False):
    """Returns the rows learned and the predictions answered, or raises AssertionError."""
    chance = random.Random(seed)
    with Deployment(broker, folder, seed, broken_offsets) as deployment:
        deployment.start()
        deployment.check()
        for number, name in enumerate(names, 1):
            started = time.monotonic()
            print(f"{number:4}  {name:40}", end="", flush=True)
            FAULTS[name](deployment, chance)
            deployment.check()
            took = time.monotonic() - started
            print(f"exact at {deployment.rows:,} rows, after {took:.1f} s", flush=True)
        deployment.check_at_rest()
        return deployment.rows, deployment.predictions.answered
