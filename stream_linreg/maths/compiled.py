"""The one way in which loops are compiled."""

from collections.abc import Callable
from typing import ParamSpec, TypeVar, cast

import numba

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def compiled(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Compile arithmetic on arrays that we built. Sums may be reordered; NaN keeps its meaning."""
    jit = numba.njit(cache=True, nogil=True, error_model="numpy", fastmath={"reassoc", "contract"})
    return cast("Callable[_Arguments, _Result]", jit(function))


def compiled_checked(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Compile a loop over bytes from outside: a stray index raises `IndexError`."""
    jit = numba.njit(cache=True, nogil=True, boundscheck=True)
    return cast("Callable[_Arguments, _Result]", jit(function))
