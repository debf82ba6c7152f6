"""The decorator that compiles a kernel, which is an inner loop, with Numba.

Kernels are serial and release the GIL, so they are safe in threads and forked workers. Numba's cache does not
notice a change in another file, so a kernel calls only helpers of its own file.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from typing import Any, TypeVar, cast

import numba
from numba.extending import overload

Function = TypeVar("Function", bound=Callable[..., Any])

# Everything in fastmath but the promise that no value is infinite or NaN.
_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "error_model": "numpy",
    "fastmath": {"contract", "reassoc", "nsz", "arcp", "afn"},
}

COMPILED: list[Any] = []
"""Numba's dispatcher of every kernel, which shows the types that it was compiled for."""


def _raise_any_interrupt(error: BaseException | None) -> None:
    """Raise a Ctrl-C that Numba wrapped in a `SystemError`, as it does if one arrives while it returns an array."""
    while error := error and (error.__cause__ or error.__context__):
        if not isinstance(error, Exception):
            raise error from None


def kernel(function: Function) -> Function:
    """Compile `function` on first use, and keep the machine code on disk.

    Where the cache is read-only, full or damaged, the kernel is compiled in memory.
    """
    if numba.config.DISABLE_JIT:
        return function
    try:
        compiled, cached = numba.njit(cache=True, **_OPTIONS)(function), True
    except RuntimeError:  # Numba found nowhere to write
        compiled, cached = numba.njit(**_OPTIONS)(function), False
    COMPILED.append(compiled)

    @wraps(function)
    def call(*arguments: Any) -> Any:
        nonlocal compiled, cached
        try:
            return compiled(*arguments)
        except Exception as error:  # a damaged file can raise anything; the kernel's own error is raised again below
            _raise_any_interrupt(error)
            if not cached:
                raise
        with suppress(OSError):
            compiled.recompile()  # empties the cache's index, so that the next run can fill it again
        compiled, cached = numba.njit(**_OPTIONS)(function), False
        return compiled(*arguments)

    overload(call, jit_options=_OPTIONS, strict=False)(lambda *_: function)  # lets other kernels call it
    return cast(Function, call)
