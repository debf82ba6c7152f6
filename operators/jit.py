"""The one way that kernels are compiled.

Kernels are serial and release the GIL, so they are safe in threads and forked workers. Numba's cache does not
notice a change in another file, so a kernel calls only helpers of its own file.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

import numba
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys

Function = TypeVar("Function", bound=Callable[..., Any])

# Everything in fastmath but the promise that no value is infinite or NaN.
_OPTIONS = {"nogil": True, "error_model": "numpy", "fastmath": {"contract", "reassoc", "nsz", "arcp", "afn"}}


class _QuickCache(FunctionCache):
    """Numba's cache, less the loading of the whole compiler before a look-up: a fifth of a short run of the program.

    Machine code needs only the runtime, and on a miss the compiler loads itself.
    """

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        rtsys.initialize(target_context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(sig, target_context)


def kernel(function: Function) -> Function:
    """Compile `function` on first use, and keep the machine code on disk where a folder is writable."""
    dispatcher: Any = numba.njit(**_OPTIONS)(function)
    with suppress(RuntimeError):  # Numba found nowhere to write
        dispatcher._cache = _QuickCache(function)
    return cast(Function, dispatcher)
