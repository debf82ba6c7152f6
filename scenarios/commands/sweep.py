"""`fresnelops sweep` and `fresnelops plot`."""

from pathlib import Path
from typing import Any


def sweep_command(source: str, folder: Path, trials: int | None, **running: Any) -> None:
    from ..sweeps.description import load_sweep
    from ..sweeps.running import run_sweep

    sweep = load_sweep(source)
    try:
        run_sweep(sweep if trials is None else sweep.but(trials=trials), folder, **running)
    except KeyboardInterrupt as interrupt:
        interrupt.add_note("Finished trials are saved, and the same command resumes.")
        raise
    plot_command(folder, "nmse", "default")


def plot_command(folder: Path, metric: str, style: str) -> None:
    from ..sweeps.plots import plot_sweep
    from ..sweeps.summary import describe_summary

    print(*describe_summary(plot_sweep(folder, metric, style), metric), sep="\n")
    print(f"The results, the summary, its LaTeX table and the plots are in {folder}")
