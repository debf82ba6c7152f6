"""Where jobs run: in this process, in local workers through joblib, or on a Dask cluster. Each gets one thread."""

import os
import signal
from collections.abc import Generator, Sequence
from threading import Thread

from threadpoolctl import threadpool_limits

from .jobs import Job
from .scores import Row


def run_locally(jobs: Sequence[Job], workers: int) -> Generator[list[Row], None, None]:
    """Each job's rows as it ends. `workers` is joblib's `n_jobs`, so -1 is one for each core."""
    from joblib import Parallel, delayed, effective_n_jobs, parallel_config
    from joblib.externals.loky.process_executor import TerminatedWorkerError

    workers = min(effective_n_jobs(workers), len(jobs))
    if workers <= 1:
        yield from (job.run() for job in jobs)
        return
    with parallel_config("loky", inner_max_num_threads=1, initializer=_obey, initargs=(os.getpid(),)):
        try:
            yield from Parallel(workers, return_as="generator_unordered")(delayed(Job.run)(job) for job in jobs)
        except TerminatedWorkerError:
            raise OSError("a worker crashed or ran out of memory; run again to resume, with fewer jobs") from None


def run_on_cluster(jobs: Sequence[Job], scheduler: str) -> Generator[list[Row], None, None]:
    """Each job's rows as it ends. The scheduler gives the jobs of a lost worker to the others."""
    try:
        from distributed import Client, KilledWorker, as_completed
    except ImportError:
        raise ValueError("a scheduler needs Dask; install fresnelops with its 'cluster' extra") from None

    try:
        client = Client(scheduler, set_as_default=False, timeout=10)
    except OSError:
        raise OSError(f"no Dask scheduler answers at {scheduler}; start one with 'dask scheduler'") from None
    with client:
        try:
            for _, rows in as_completed(client.map(_run_capped, jobs, pure=False), loop=client.loop, with_results=True):
                yield rows
        except KilledWorker:
            raise OSError("one trial crashed several workers, or ran them out of memory; see their logs") from None


def _obey(parent: int) -> None:
    """Leave Ctrl-C to the parent, and end with it if it is killed."""
    import psutil

    def follow() -> None:
        try:
            psutil.Process(parent).wait()
        finally:
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    Thread(target=follow, daemon=True).start()


def _run_capped(job: Job) -> list[Row]:
    threadpool_limits(1)  # for good, since other jobs may be running in this worker's other threads
    return job.run()
