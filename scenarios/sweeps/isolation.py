"""A child process that runs jobs, so that a crash or a hang costs one row of a sweep and not the sweep.

The parent writes pickled requests to the child's standard input. The child answers with each `Stage` before it starts
and each row when it is complete, so the parent always knows which method was running. It is a plain subprocess because
a Dask worker may not start `multiprocessing` children, and because a pool cannot tell which of its tasks crashed it.
"""

import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from threading import Event, Thread, Timer
from typing import IO, Any, NamedTuple

import psutil
from threadpoolctl import threadpool_limits

from .jobs import Job, Stage
from .scores import Row

# Ctrl-C is left to the parent. Standard output carries the answers, so what a method prints goes to standard error.
_START = (
    "import os, signal; signal.signal(signal.SIGINT, signal.SIG_IGN); answers = os.dup(1); os.dup2(2, 1); "
    f"from {__name__} import serve; serve(answers, {{parent}})"
)
_THREAD_VARIABLES = (
    *("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "BLIS_NUM_THREADS"),
    *("VECLIB_MAXIMUM_THREADS", "NUMBA_NUM_THREADS"),
)
_KILLED_FROM_OUTSIDE = (-9, -15)


class TransferError(ValueError):
    """The user's objects cannot be rebuilt in a worker process."""

    @classmethod
    def caused_by(cls, error: Exception) -> "TransferError":
        return cls(
            f"a method or metric cannot be sent to a worker process ({type(error).__name__}: {error}); "
            "put it in a module that every worker can import, and name it as module:object"
        )


@dataclass(frozen=True)
class Run:
    """What all trials of one run of a sweep share. It is sent to each worker once.

    Attributes:
        name: Unique to this run.
        jobs: A `Job` for each point, pickled.
        own_code: Whether the jobs use the user's code, which may be edited before the next run.
    """

    name: str
    jobs: bytes
    own_code: bool
    time_limit_s: float | None


class Task(NamedTuple):
    """One trial, with the indices of its point and of the methods that it still needs."""

    point: int
    trial: int
    methods: tuple[int, ...]

    def job(self, jobs: Sequence[Job]) -> Job:
        job = jobs[self.point]
        return replace(job, trial=self.trial, entries=tuple(job.entries[index] for index in self.methods))


class Worker:
    """Runs one task at a time in a child process, and replaces the process when it ends or has to be killed."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._loaded: Run | None = None
        self._stopped = False

    def run(self, run: Run, task: Task) -> list[Row]:
        """The figures of each of the task's methods. A crash or a timeout is recorded in them."""
        rows: list[Row] = []
        repeated = set()
        while len(rows) < len(task.methods):
            stage, timed_out = self._follow(run, task._replace(methods=task.methods[len(rows) :]), rows)
            if not (remaining := len(task.methods) - len(rows)):
                break
            status = self.end_process(grace_s=5)
            if stage is None or self._stopped:
                raise OSError(f"a worker {_ending(status)} before it could start a trial; see its messages above")
            if timed_out:
                rows += stage.failed(f"TimeoutError: stopped after time_limit_s = {run.time_limit_s:g} s", remaining)
            elif status in _KILLED_FROM_OUTSIDE and len(rows) not in repeated:
                repeated.add(len(rows))  # another process may have used up the memory, so it gets a second attempt
            else:
                rows += stage.failed(f"the worker process {_ending(status)}", remaining)
        return rows

    def stop(self) -> None:
        """End the task that another thread is running, and accept no more."""
        self._stopped = True
        _kill(self._process)

    def end_process(self, grace_s: float = 0) -> int:
        """Kill the child if it still runs, and return its exit status."""
        process, self._process, self._loaded = self._process, None, None
        if process is None:
            return 0
        with suppress(subprocess.TimeoutExpired):  # one that is ending by itself keeps its own status
            process.wait(grace_s)
        _kill(process)
        with suppress(OSError), process:  # closes the pipes
            pass
        return process.wait()

    def _follow(self, run: Run, task: Task, rows: list[Row]) -> tuple[Stage | None, bool]:
        """Add to `rows` until the task or the process ends. Returns the last stage, and whether it ran out of time."""
        process, stage, expired, wanted = self._ready_for(run), None, Event(), len(rows) + len(task.methods)
        assert process.stdin
        assert process.stdout

        def expire() -> None:
            expired.set()
            _kill(process)

        with suppress(EOFError, OSError, pickle.UnpicklingError):  # the process has ended
            setup = None if self._loaded else (os.getcwd(), sys.path, run.jobs)
            pickle.dump((setup, task), process.stdin)
            process.stdin.flush()
            self._loaded, limit_s = run, None
            while len(rows) < wanted:
                answer = _within(limit_s, expire, process.stdout)
                if expired.is_set():
                    break
                if isinstance(answer, Exception):
                    raise answer
                if isinstance(answer, Stage):
                    stage, limit_s = answer, answer.seconds_allowed(run.time_limit_s)
                else:
                    rows.append(answer)
                    stage, limit_s = Stage("load"), None
        return stage, expired.is_set()

    def _ready_for(self, run: Run) -> subprocess.Popen[bytes]:
        if self._loaded and self._loaded.name != run.name:
            if self._loaded.own_code:  # Python would keep the modules as they were before an edit
                self.end_process()
            self._loaded = None
        if self._process is None or self._process.poll() is not None:
            self.end_process()
            paths = os.pathsep.join(os.path.abspath(path) for path in sys.path)
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", _START.format(parent=os.getpid())],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env=os.environ | dict.fromkeys(_THREAD_VARIABLES, "1") | {"PYTHONPATH": paths, "PYTHONUNBUFFERED": "1"},
            )
        if self._stopped:
            _kill(self._process)
        return self._process


def serve(descriptor: int, parent: int) -> None:
    """The child's side: answer requests on this file descriptor until the parent closes its pipe or ends."""
    Thread(target=_end_with, args=(parent,), daemon=True).start()
    threadpool_limits(1)
    requests, answers, nothing = os.fdopen(os.dup(0), "rb"), os.fdopen(descriptor, "wb"), os.open(os.devnull, os.O_RDWR)
    os.dup2(nothing, 0)  # a method that asks for input must not read the requests
    if hasattr(os, "register_at_fork"):  # a process that a method forks must not keep the pipe open after a crash
        os.register_at_fork(after_in_child=lambda: os.dup2(nothing, descriptor))

    while requests.peek(1):
        setup, task = pickle.load(requests)
        if setup:
            folder, sys.path[:], pickled = setup
            os.chdir(folder)
            try:
                jobs = pickle.loads(pickled)
            except Exception as error:
                pickle.dump(TransferError.caused_by(error), answers)
                answers.flush()
                return
        for step in task.job(jobs).steps():
            pickle.dump(step, answers)
            if isinstance(step, Stage):  # a row goes out with the next stage, which spares the parent a wake-up
                answers.flush()
        answers.flush()


def _within(limit_s: float | None, expire: Callable[[], None], stream: IO[bytes]) -> Any:
    """The next answer. `expire` is called if it takes longer than the limit."""
    if limit_s is None:
        return pickle.load(stream)
    timer = Timer(limit_s, expire)
    timer.start()
    try:
        return pickle.load(stream)
    finally:
        timer.cancel()
        timer.join()


def _kill(process: subprocess.Popen[bytes] | None) -> None:
    """With any processes that a method has started."""
    if process is None or process.poll() is not None:
        return
    with suppress(psutil.Error):
        for child in psutil.Process(process.pid).children(recursive=True):
            child.kill()
    process.kill()


def _end_with(parent: int) -> None:
    try:
        psutil.Process(parent).wait()
    finally:
        os._exit(1)


def _ending(status: int) -> str:
    if status >= 0:
        return f"exited with status {status}"
    hint = ", as happens when memory runs out" if status == -9 else ""
    return f"was ended by signal {-status} ({signal.strsignal(-status)}){hint}"
