"""Running large products on several cores. BLAS's thread limit applies, so limiting BLAS limits everything."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from threading import Lock
from typing import Any, TypeVar

import numba

from .budget import tiles

Item = TypeVar("Item")
Result = TypeVar("Result")

SHARE_ENTRIES = 1 << 16
"""The least work, about 0.1 ms, that is worth the cost of waking a thread."""

MOST_SHARES = 16

_holding = Lock()  # one thread at a time may take the cores
_taken_from_blas = ContextVar("taken_from_blas", default=0)  # by the current thread


@cache
def _blas() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


@cache
def _pool(threads: int, process: int) -> ThreadPoolExecutor:
    """One pool for each `process`, because a forked child inherits no threads."""
    return ThreadPoolExecutor(threads, "fresnelops")


def thread_count() -> int:
    """The number of threads that `threaded_map` would use: the smaller of BLAS's limit and `NUMBA_NUM_THREADS`.

    It is one inside a `threaded_map`. It is also one if threadpoolctl does not know the BLAS library, as with Apple's,
    unless `NUMBA_NUM_THREADS` is set.
    """
    if taken := _taken_from_blas.get():
        return taken
    caps = [library.num_threads for library in _blas().lib_controllers]
    return min([numba.config.NUMBA_NUM_THREADS, *caps]) if caps or "NUMBA_NUM_THREADS" in os.environ else 1


def threads_taken_from_blas() -> int:
    """Inside `own_threads`, how many ways a large BLAS call must be split to use the cores; zero elsewhere."""
    return _taken_from_blas.get()


@contextmanager
def _taking(threads: int) -> Iterator[None]:
    token = _taken_from_blas.set(threads)
    try:
        yield
    finally:
        _taken_from_blas.reset(token)


@contextmanager
def own_threads() -> Iterator[None]:
    """Limit BLAS to one thread, so that `threaded_map` has the cores. It also works as a decorator, `@own_threads()`.

    BLAS's threads busy-wait for a while after each call, and so slow down the operators' own threads. Use this around a
    computation whose large products all go through fresnelops operators.
    """
    if (threads := thread_count()) < 2 or not _holding.acquire(blocking=False):
        yield
        return
    try:
        with _taking(threads), _blas().limit(limits=1):
            yield
    finally:
        _holding.release()


def threaded_map(work: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """`[work(item) for item in items]` on `thread_count()` threads, for work that releases the GIL.

    Kernels, FFTs and `numpy.dot` do; `@` and NumPy's loops only for a result of over 500 entries. Meanwhile BLAS and
    any nested map keep to one thread.
    """
    items = list(items)
    if len(items) > 1:
        with own_threads():
            if (threads := threads_taken_from_blas()) > 1:
                return _shared_out(work, items, threads - 1)
    return [work(item) for item in items]


def _shared_out(work: Callable[[Item], Result], items: list[Item], helpers: int) -> list[Result]:
    """Run the items on `helpers` threads and on the calling one, which needs no time to wake."""
    results: list[Any] = [None] * len(items)
    remaining = iter(range(len(items)))

    def drain() -> None:
        try:
            # A cap on MKL, or on a BLAS that uses OpenMP, holds only in the thread that sets it.
            with _taking(1), _blas().limit(limits=1):
                for index in remaining:
                    results[index] = work(items[index])
        finally:
            list(remaining)  # after an error or an interrupt, no thread starts another item

    running = [_pool(helpers, os.getpid()).submit(drain) for _ in items[1 : helpers + 1]]
    try:
        drain()
    finally:
        wait(running)
    for helper in running:
        helper.result()
    return results


def shares(count: int, entries_each: int, most: int = MOST_SHARES) -> list[slice]:
    """Split `count` items into at most `most` slices that are each worth a thread. A small job is not split.

    The slices do not depend on the number of threads, so neither does the rounding of a sum over them.
    """
    pieces = min(count * entries_each // SHARE_ENTRIES, most)
    return list(tiles(count, 1, -(-count // pieces))) if pieces > 1 else [slice(0, count)]


def in_shares(fill: Callable[..., None], count: int, entries_each: int, *operands: Any) -> None:
    """Call `fill(start, stop, *operands)` to cover `count` items, on several threads if the work is large."""
    if count * entries_each < SHARE_ENTRIES:
        fill(0, count, *operands)
    else:
        threaded_map(lambda share: fill(share.start, share.stop, *operands), shares(count, entries_each))
