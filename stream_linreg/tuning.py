"""Settings of a whole process. They help most when made before the slow imports."""

import ctypes
import gc
import os
import platform

_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_ALLOCATIONS_BETWEEN_COLLECTIONS = 500_000


def tune_process() -> None:
    # Matrices are mostly small, and a pool of threads spins from the moment that it loads.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Imports and decoded rows make many objects and almost no cycles. Start-up stays below this.
    gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
    # glibc hands large freed blocks back at once, and each batch would fault them in again.
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        libc.mallopt(_M_TRIM_THRESHOLD, 64 << 20)
