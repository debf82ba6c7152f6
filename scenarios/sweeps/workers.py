"""Where the trials of a sweep run: in this process, in local workers, or in the workers of a Dask cluster."""

import atexit
from collections.abc import Generator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from queue import SimpleQueue
from typing import Any, TypeAlias

from joblib import effective_n_jobs

from .isolation import Run, Task, Worker
from .jobs import Job
from .scores import Row

Finished: TypeAlias = Generator[tuple[Task, list[Row]], None, None]

# Starting a worker takes seconds, so one is kept for the next sweep, and on a cluster for the next trial.
_idle: list[Worker] = []


def run_here(jobs: Sequence[Job], tasks: Sequence[Task]) -> Finished:
    """Each task with its figures, computed in this process. Nothing protects it from a crash or a hang."""
    return ((task, task.job(jobs).run()) for task in tasks)


def run_locally(run: Run, tasks: Sequence[Task], count: int) -> Finished:
    """Each task with its figures as it ends. There are `count` workers, or with -1 one for each core."""
    workers = [_idle_worker() for _ in range(min(effective_n_jobs(count), len(tasks)))]
    free: SimpleQueue[Worker] = SimpleQueue()
    for worker in workers:
        free.put(worker)

    def work(task: Task) -> tuple[Task, list[Row]]:
        worker = free.get()
        try:
            return task, worker.run(run, task)
        finally:
            free.put(worker)

    threads = ThreadPoolExecutor(len(workers) or 1)
    try:
        yield from (future.result() for future in as_completed([threads.submit(work, task) for task in tasks]))
        if workers and not (run.own_code or _idle):
            _idle.append(workers.pop())
    finally:
        threads.shutdown(wait=False, cancel_futures=True)
        for worker in workers:
            worker.stop()
        threads.shutdown()
        for worker in workers:
            worker.end_process()


def run_on_cluster(run: Run, tasks: Sequence[Task], scheduler: str) -> Finished:
    """Each task with its figures as it ends. The scheduler gives the tasks of a lost Dask worker to the others."""
    try:
        import distributed
    except ImportError:
        raise ValueError("a scheduler needs Dask; install fresnelops with its 'cluster' extra") from None

    try:
        client = distributed.Client(scheduler, set_as_default=False, timeout=10)
    except OSError:
        raise OSError(f"no Dask scheduler answers at {scheduler}; start one with 'dask scheduler'") from None
    with client:
        shared = client.submit(lambda: run, pure=False)  # unlike scattered data, it survives the loss of a worker
        arguments = range(len(tasks)), list(map(list, tasks))
        # No reference to a finished future is kept, or Dask would compute it again after the loss of its worker.
        finished = distributed.as_completed(
            client.map(_run_on_dask_worker, *arguments, run=shared, pure=False), loop=client.loop, with_results=True
        )
        try:
            for _, (index, rows) in finished:
                yield tasks[index], rows
        except distributed.KilledWorker:
            raise OSError("several Dask workers were lost on one trial; see their logs, then resume") from None


def _run_on_dask_worker(index: int, task: Sequence[Any], run: Run) -> tuple[int, list[Row]]:
    worker = _idle_worker()
    try:
        rows = worker.run(run, Task(*task))
    except BaseException:
        worker.end_process()
        raise
    _idle.append(worker)
    return index, rows


def _idle_worker() -> Worker:
    try:
        return _idle.pop()
    except IndexError:
        return Worker()


@atexit.register
def _end_idle_workers() -> None:
    while _idle:
        _idle.pop().end_process()
