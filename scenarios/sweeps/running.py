"""Running the trials of a sweep that its folder does not have yet."""

import logging
import pickle
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from uuid import uuid4

import pandas as pd
from joblib import wrap_non_picklable_objects
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress
from threadpoolctl import threadpool_limits

from ..files.writing import StrPath
from ..fingerprints import fingerprint
from .description import Sweep, load_sweep
from .folder import opened, row_key
from .isolation import Run, Task, TransferError
from .jobs import Job
from .scores import Row
from .summary import load_results
from .workers import Finished, run_here, run_locally, run_on_cluster

_log = logging.getLogger(__name__)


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

    Rows that the folder already has are kept, so the same call resumes or extends it. `retry_failed` runs the failed
    ones again. Trials run in `jobs` worker processes (-1 for one per core), or on the Dask cluster whose `scheduler` is
    at that address. A trial that raises, crashes its worker or exceeds `time_limit_s` is recorded as a failure.
    With `jobs=0` trials run in this process, where a debugger can reach them and a crash ends the sweep.
    """
    sweep = sweep if isinstance(sweep, Sweep) else load_sweep(sweep)
    if sweep.time_limit_s and not (jobs or scheduler):
        raise ValueError("time_limit_s needs a worker process that can be stopped, and jobs is 0; use 1 or more")
    points, folders = sweep.points(), (sweep.folder, Path.cwd())
    shared = (tuple(sweep.methods), sweep.convergence, folders, tuple(sweep.metrics))
    point_jobs = [Job(sweep.scenario_at(point), sweep.seed, 0, *shared) for point in points]
    usable = [_usable_trials(job, sweep.trials) for job in point_jobs]
    with threadpool_limits(1):  # as in the workers, so that every digit is the same
        for index, trials in enumerate(usable):
            Task(index, min(trials), tuple(range(len(sweep.methods)))).job(point_jobs).check()
        total = sum(map(len, usable))
        skipped = sweep.trials * len(points) - total
        if skipped:
            _log.warning(f"Skipping {skipped} of {total + skipped} trials, because their channel is all zeros.")
        with opened(Path(folder), sweep, retry_failed=retry_failed, skipped=skipped) as (done, add):

            def blank_row(point: int, trial: int, method: int) -> Row:
                return {"method": sweep.methods[method].name, **points[point], "trial": trial}

            tasks, methods = [], range(len(sweep.methods))
            for trial in range(sweep.trials):  # outermost, so that an unfinished sweep covers every point
                for point in (point for point, trials in enumerate(usable) if trial in trials):
                    keys = (row_key(blank_row(point, trial, method), sweep.vary) for method in methods)
                    if missing := tuple(method for method, key in enumerate(keys) if key not in done):
                        tasks.append(Task(point, trial, missing))
            columns = (*Progress.get_default_columns(), MofNCompleteColumn())
            bar = Progress(*columns, console=Console(stderr=True), disable=not progress, refresh_per_second=2)
            with bar, closing(_finished(sweep, point_jobs, tasks, jobs, scheduler)) as finished:
                counter = bar.add_task("Trials", total=total, completed=total - len(tasks))
                for task, scores in _warning_once(finished):
                    pairs = zip(task.methods, scores, strict=True)
                    add([blank_row(task.point, task.trial, method) | own for method, own in pairs])
                    bar.advance(counter)
    return load_results(folder)


def _warning_once(finished: Finished) -> Finished:
    """Report the first failure of a metric at once, since a mistake in it would otherwise show only at the end."""
    for task, scores in finished:
        yield task, scores
        if causes := [row["metric_error"] for row in scores if "metric_error" in row]:
            _log.warning(f"A metric failed on trial {task.trial}, so its cell stays empty. {causes[0]}")
            break
    yield from finished


def _usable_trials(job: Job, count: int) -> set[int]:
    if trials := set(range(count)) - job.scenario.blocked_trials(count):
        return trials
    raise ValueError(f"the channel is all zeros in each of the {count} trials; raise trials, or check the file")


def _finished(sweep: Sweep, point_jobs: list[Job], tasks: Sequence[Task], jobs: int, scheduler: str | None) -> Finished:
    if not (jobs or scheduler):
        yield from run_here(point_jobs, tasks)
        return
    remaining = dict.fromkeys(tasks)
    try:
        run = _for_workers(sweep, point_jobs)
        with closing(run_on_cluster(run, tasks, scheduler) if scheduler else run_locally(run, tasks, jobs)) as finished:
            for task, scores in finished:
                del remaining[task]
                yield task, scores
    except TransferError as error:
        if jobs != 1 or scheduler or sweep.time_limit_s:
            raise
        _log.warning(f"The sweep runs in this process, where a crash would end it, because {error}.")
        yield from run_here(point_jobs, list(remaining))


def _for_workers(sweep: Sweep, point_jobs: list[Job]) -> Run:
    try:
        pickled = pickle.dumps(wrap_non_picklable_objects(point_jobs, keep_wrapper=False))  # closures too
    except Exception as error:  # pickling runs the user's code
        raise TransferError.caused_by(error) from error
    code = [sweep.metrics, *([entry.use, entry.options] for entry in sweep.methods)]
    code += [[type(job.scenario), job.scenario.pilots_from] for job in point_jobs]
    return Run(uuid4().hex, pickled, bool(fingerprint(code, point_jobs[0].folders)), sweep.time_limit_s)
