"""A line on the terminal that says what a long estimate is doing."""

import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from threading import Event, Lock, Thread
from typing import TextIO

DELAY_S, INTERVAL_S = 2.0, 0.25

_parts: ContextVar[list[str] | None] = ContextVar("progress", default=None)  # a label and a note for each open block
_terminal = Lock()  # one thread at a time may have the line


@contextmanager
def showing(label: str) -> Iterator[None]:
    """Once the block has run for two seconds, show its label, last `note` and elapsed time on standard error.

    Nothing is written unless that is a terminal, and the line is erased at the end. Inner blocks join the outer line.
    """
    if (parts := _parts.get()) is not None:
        parts += [label, ""]
        try:
            yield
        finally:
            del parts[-2:]
        return
    if not _is_terminal(sys.stderr) or not _terminal.acquire(blocking=False):
        yield
        return
    token, finished = _parts.set(parts := [label, ""]), Event()
    writer = Thread(target=_write, args=(sys.stderr, parts, finished), daemon=True)
    try:
        writer.start()
        yield
    finally:
        finished.set()
        _parts.reset(token)
        _terminal.release()
        with suppress(RuntimeError):  # an interrupt came before it had started
            writer.join()


def note(text: str) -> None:
    """Set the progress text of the innermost `showing` block."""
    if parts := _parts.get():
        parts[-1] = text


def _is_terminal(stream: TextIO) -> bool:
    with suppress(AttributeError, ValueError):  # there is no stream, or it is closed
        return stream.isatty()
    return False


def _write(stream: TextIO, parts: list[str], finished: Event) -> None:
    start, width = time.monotonic(), 0
    with suppress(OSError, ValueError):  # a terminal that has gone must not end the estimate
        while not finished.wait(INTERVAL_S if width else DELAY_S):
            line = f"{time.monotonic() - start:.0f} s  {', '.join(filter(None, parts.copy()))}"
            line = line.ljust(width)[: shutil.get_terminal_size().columns - 1]
            width = max(len(line), 1)
            print(f"\r{line}", end="", file=stream, flush=True)
        if width:
            print(f"\r{' ' * width}\r", end="", file=stream, flush=True)
