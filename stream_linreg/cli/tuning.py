"""Settings of the whole process, which only help if they are made before the slow imports."""

import gc
import os

_ALLOCATIONS_BETWEEN_COLLECTIONS = 100_000


def collect_rarely() -> None:
    """Imports and decoded rows make many objects and almost no cycles."""
    gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)


def use_one_blas_thread() -> None:
    """For small matrices a pool of threads only spins, from the moment that it loads."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
