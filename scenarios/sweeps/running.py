"""Running whatever part of a sweep its folder still lacks."""

from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pandas as pd
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress
from threadpoolctl import threadpool_limits

from ..files.writing import StrPath
from .description import Sweep, load_sweep
from .folder import opened, row_key
from .jobs import Job
from .summary import load_results
from .workers import run_locally, run_on_cluster


def run_sweep(
    sweep: Sweep | StrPath,
    folder: StrPath,
    *,
    jobs: int = 1,
    scheduler: str | None = None,
    retry_failed: bool = False,
    progress: bool = True,
) -> pd.DataFrame:
    """Run a sweep, a sweep file or a shipped sweep into `folder`, and return a row per point, trial and method.

    Rows that the folder already has are kept, so the same call resumes or extends it; `retry_failed` runs the failed
    ones again. The work goes to `jobs` local processes (-1 for one a core), or to the Dask `scheduler` at that address.
    """
    sweep = sweep if isinstance(sweep, Sweep) else load_sweep(sweep)
    if not jobs:
        raise ValueError("jobs is 0; give the number of workers, or -1 for one a core")
    entries, folders = tuple(sweep.methods), (sweep.folder, Path.cwd())
    first_trials = [
        Job(sweep.scenario_at(point), point, sweep.seed, 0, entries, sweep.convergence, folders, tuple(sweep.metrics))
        for point in sweep.points()
    ]
    with threadpool_limits(1):  # as in the workers, so that every digit is the same
        for job in first_trials:
            job.check()
        with opened(Path(folder), sweep, retry_failed=retry_failed) as (done, add):
            pending = []
            for trial in range(sweep.trials):  # outermost, so that an unfinished sweep covers every point
                for job in first_trials:
                    keys = (
                        row_key({"method": entry.name, "trial": trial} | job.point, sweep.vary) for entry in entries
                    )
                    if missing := tuple(entry for entry, key in zip(entries, keys, strict=True) if key not in done):
                        pending.append(replace(job, trial=trial, entries=missing))
            total = sweep.trials * len(first_trials)
            columns = (*Progress.get_default_columns(), MofNCompleteColumn())
            bar = Progress(*columns, console=Console(stderr=True), disable=not progress, refresh_per_second=2)
            finished = run_on_cluster(pending, scheduler) if scheduler else run_locally(pending, jobs)
            with bar, closing(finished):
                task = bar.add_task("Trials", total=total, completed=total - len(pending))
                for rows in finished:
                    add(rows)
                    bar.advance(task)
    return load_results(folder)
