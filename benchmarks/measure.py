"""Helpers that measure time and peak memory, and write the results into the manual."""

import multiprocessing
import platform
import re
import sys
import time
import tracemalloc
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import psutil
from numba.core.codegen import get_host_cpu_features
from numpy.typing import DTypeLike

from fresnelops.operators.arrays import Array
from fresnelops.operators.threads import thread_count

DOCS = Path(__file__).parents[1] / "docs"
CARRIER_HZ = 28e9
MISSING = "–"
RSS_UNIT = 1 if sys.platform == "darwin" else 1024


def gaussian(*shape: int, dtype: DTypeLike = complex) -> Array:
    values = np.random.default_rng(shape).standard_normal((*shape, 2), np.finfo(dtype).dtype)
    return values.view(np.promote_types(dtype, np.complex64))[..., 0]


def phases(*shape: int, dtype: DTypeLike = complex) -> Array:
    values = gaussian(*shape, dtype=dtype)
    return values / abs(values)


def seconds(work: Callable[[], object], budget: float = 0.015) -> float:
    """The median time of three or more calls, after one warm-up call. A slow call is timed only once."""
    work()
    times: list[float] = []
    while sum(times) < budget or (len(times) < 3 and sum(times) < 4 * budget):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return median(times)


def allocated_bytes(work: Callable[[], object]) -> int:
    """The peak memory that NumPy and Python allocate during `work`."""
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def peak_bytes() -> int:
    """The peak resident memory of this process so far."""
    import resource  # Windows has none, and the tests import this module

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * RSS_UNIT


def in_own_process(work: Callable[..., Any], *arguments: Any, limit_s: float) -> Any:
    """`work(*arguments)` in a fresh process, or None if it takes too long.

    A spawned process would inherit this one's peak of memory, and a fork server's child does not.
    """
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([])
    with context.Pool(1) as pool:
        try:
            return pool.apply_async(work, arguments).get(limit_s)
        except multiprocessing.TimeoutError:
            return None


def number(value: float | None, unit: float = 1.0) -> str:
    """Two or three significant digits, with no exponent."""
    if value is None:
        return MISSING
    value /= unit
    return f"{value:,.0f}" if value >= 9.95 else np.format_float_positional(value, 2, fractional=False, trim="-")


def table(header: Sequence[str], rows: Iterable[Sequence[str]], text_columns: int = 1) -> str:
    """A Markdown table, with each row also printed as it is measured."""
    lines = [header, ["---" if column < text_columns else "--:" for column in range(len(header))]]
    print(*header, sep=" | ", flush=True)
    for row in rows:
        print(*row, sep=" | ", flush=True)
        lines.append(row)
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def machine() -> str:
    """One sentence that names this machine's processor, memory and libraries, to stand under a measured table."""
    processor = platform.processor()
    with suppress(OSError, IndexError):  # Linux names it only here
        processor = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[0]
    processor += " (AVX-512)" if "+avx512f" in get_host_cpu_features() else " (no AVX-512)"
    libraries = ", ".join(f"{name} {version(name)}" for name in ("NumPy", "SciPy", "Numba", "PyLops"))
    return (
        f"*Machine: {processor}, {thread_count()} cores, {psutil.virtual_memory().total / 1e9:.0f} GB; "
        f"{platform.system()}, Python {platform.python_version()}, {libraries}.*\n"
    )


def write_into(page: str, name: str, text: str) -> None:
    """Replace what stands between `<!-- name -->` and the next `<!-- end -->` on a page of the manual."""
    path = DOCS / page
    before, after = re.split(rf"<!-- {name} -->.*?<!-- end -->", path.read_text("utf-8"), flags=re.DOTALL)
    path.write_text(f"{before}<!-- {name} -->\n\n{text}\n<!-- end -->{after}", "utf-8")
