"""The one way that kernels are compiled.

Kernels are serial and release the GIL, so they are safe in threads and forked workers. Numba's cache does not
notice a change in another file, so a kernel calls only helpers of its own file.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])

# Everything in fastmath but the promise that no value is infinite or NaN.
_OPTIONS = {"nogil": True, "error_model": "numpy", "fastmath": {"contract", "reassoc", "nsz", "arcp", "afn"}}


def kernel(function: Function) -> Function:
    """Compile `function` on first use, and keep the machine code on disk where a folder is writable."""
    try:
        return cast(Function, numba.njit(cache=True, **_OPTIONS)(function))
    except RuntimeError:  # Numba found nowhere to write
        return cast(Function, numba.njit(**_OPTIONS)(function))
