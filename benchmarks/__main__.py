"""Run all benchmarks, or the parts named, and rewrite their tables and the plot in docs/performance.md."""

import argparse
import time

from . import estimates, kernels, products
from .measure import DOCS, machine, write_into

PAGE = "performance.md"
PLOTTED = ["gridless", "ts-jbe", "assbl", "sbl", "OMP in fresnelops", "OMP in NumPy", "OMP in PyLops"]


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
    figure.savefig(DOCS / "images" / "scaling.png", dpi=130)
    return text


PARTS = {
    part.__name__.replace("_", "-"): part
    for part in (
        *(kernels.kernels, products.operators, products.floors, products.threads, products.million),
        *(estimates.sparse_solvers, methods, estimates.large, estimates.large_grids, estimates.growth),
        estimates.command_line,
    )
}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS), metavar="PART", help=", ".join(PARTS))
    for name in parser.parse_args().only:
        start = time.perf_counter()
        # Parts may be rerun alone on another machine, so each table names its own.
        write_into(PAGE, name, f"{PARTS[name]()}\n{machine()}")
        print(f"{name}: {time.perf_counter() - start:.0f} s\n")


if __name__ == "__main__":
    main()
