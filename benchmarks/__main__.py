"""Measure everything, or the parts named, and rewrite the tables and the plot that docs/performance.md includes."""

import argparse
import platform
import re
import time
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

import psutil
from numba.core.codegen import get_host_cpu_features

from fresnelops.operators.threads import thread_count

from . import estimates, kernels, products

FOLDER = Path(__file__).parents[1] / "docs" / "measured"
PLOTTED = ["gridless", "ts-jbe", "assbl", "sbl", "OMP in fresnelops", "OMP in NumPy", "OMP in PyLops"]


def hardware() -> str:
    processor = platform.processor()
    with suppress(OSError, IndexError):  # Linux names it only here
        processor = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[0]
    processor += " (AVX-512)" if "+avx512f" in get_host_cpu_features() else " (no AVX-512)"
    libraries = ", ".join(f"{name} {version(name)}" for name in ("NumPy", "SciPy", "Numba", "PyLops"))
    return (
        f"Measured on {thread_count()} cores of an {processor} with {psutil.virtual_memory().total / 1e9:.0f} GB, "
        f"under {platform.system()}, Python {platform.python_version()}, {libraries}.\n"
    )


def methods() -> str:
    """The table of methods, and the plot of the same runs."""
    from matplotlib.figure import Figure

    text, figure = estimates.methods(), Figure(figsize=(9, 3.8), layout="constrained")
    times, peaks = figure.subplots(1, 2)
    for method in PLOTTED:
        runs, style = estimates.scaling(method), "o--" if method.startswith("OMP in") else "o-"
        times.loglog(list(runs), [run.seconds for run in runs.values()], style, label=method)
        peaks.semilogx(list(runs), [run.peak_bytes / 1e9 for run in runs.values()], style)
    for axes, label in (times, "Seconds on one thread"), (peaks, "Peak memory of the process (GB)"):
        axes.set(xlabel="Elements N", ylabel=label)
        axes.set_xticks(estimates.SIZES, [f"{n:,}" for n in estimates.SIZES])
        axes.set_xticks([], minor=True)
        axes.grid(alpha=0.3)
    peaks.set_ylim(bottom=0)
    figure.legend(loc="outside right center", frameon=False)
    figure.savefig(FOLDER / "scaling.png", dpi=130)
    return text


PARTS = {
    part.__name__.replace("_", "-"): part
    for part in (
        *(hardware, kernels.kernels, products.operators, products.floors, products.threads, products.million),
        *(estimates.sparse_solvers, methods, estimates.large, estimates.large_grids, estimates.growth),
        estimates.command_line,
    )
}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS), metavar="PART", help=", ".join(PARTS))
    FOLDER.mkdir(exist_ok=True)
    for name in parser.parse_args().only:
        start = time.perf_counter()
        (FOLDER / f"{name}.md").write_text(PARTS[name](), encoding="utf-8")
        print(f"{name}: {time.perf_counter() - start:.0f} s\n")


if __name__ == "__main__":
    main()
