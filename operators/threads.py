"""Large products on several cores, under the same cap as BLAS, so that capping BLAS caps everything."""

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
"""Less work than this, about 0.1 ms, does not repay waking a thread."""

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
    """How many threads a map would use now: the fewer of BLAS's and `NUMBA_NUM_THREADS`, or one inside a map.

    A BLAS that threadpoolctl does not know, such as Apple's, shows no cap. The count is then one, unless
    `NUMBA_NUM_THREADS` is set.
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
    """Keep BLAS to one thread and leave its cores to `threaded_map`. Also a decorator, as `@own_threads()`.

    BLAS's threads spin for a while after each call, on the cores that a map needs. So wrap this around a computation
    whose large products are all operators' own.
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
    """The caller works too: it already has a core, which a thread that is woken may have to wait for."""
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
    """Cut `count` items into at most `most` slices that each repay a thread; a small job stays whole.

    The cuts do not depend on the number of threads, so neither does the rounding of a sum over them.
    """
    pieces = min(count * entries_each // SHARE_ENTRIES, most)
    return list(tiles(count, 1, -(-count // pieces))) if pieces > 1 else [slice(0, count)]


def in_shares(fill: Callable[..., None], count: int, entries_each: int, *operands: Any) -> None:
    """`fill(start, stop, *operands)` over `count` items: on several threads, or at once where they are few."""
    if count * entries_each < SHARE_ENTRIES:
        fill(0, count, *operands)
    else:
        threaded_map(lambda share: fill(share.start, share.stop, *operands), shares(count, entries_each))
