"""The one way in which loops are compiled."""

from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar, cast

import numba
from numba.core.caching import FunctionCache
from numba.core.runtime.nrt import rtsys

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def compiled(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Compile arithmetic on arrays that we built. Sums may be reordered; NaN keeps its meaning."""
    return _cached(function, error_model="numpy", fastmath={"reassoc", "contract"})


def compiled_checked(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Compile a loop over bytes from outside: a stray index raises `IndexError`."""
    # These loops allocate nothing, and counting references to their arrays would double the time.
    return _cached(function, boundscheck=True, forceinline=True, _nrt=False)


def _cached(
    function: Callable[_Arguments, _Result], **options: Any
) -> Callable[_Arguments, _Result]:
    dispatcher = numba.njit(nogil=True, **options)(function)
    dispatcher._cache = _QuickCache(function)  # type: ignore[no-untyped-call]
    return cast("Callable[_Arguments, _Result]", dispatcher)


class _QuickCache(FunctionCache):
    def load_overload(self, sig: Any, target_context: Any) -> Any:
        """numba's own first sets up its whole compiler, which finished code has no use for."""
        rtsys.initialize(target_context)
        return self._load_overload(sig, target_context)  # type: ignore[no-untyped-call]
