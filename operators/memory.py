"""Finding how much memory this process may still use, and refusing tasks that need more."""

import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

_NEGLIGIBLE_BYTES = 1e8  # less than the libraries themselves take
_MEMBERSHIP, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def shortfall(size_bytes: float) -> str | None:
    """A description of the tightest memory limit that `size_bytes` more would exceed, or None if it fits."""
    if size_bytes < _NEGLIGIBLE_BYTES:
        return None
    limit, used, whose = min(_limits(), key=lambda each: each[0] - each[1])
    if size_bytes <= limit - used:
        return None
    return f"{whose} {limit / 1e9:.1f} GB" + f", of which {used / 1e9:.1f} GB is in use" * (size_bytes <= limit)


def require_memory(size_bytes: float, task: str, remedy: str) -> None:
    """Raise `MemoryError`, naming the `task` and the `remedy`, if `size_bytes` more would exceed a memory limit."""
    if limit := shortfall(size_bytes):
        raise MemoryError(f"{task} needs about {size_bytes / 1e9:,.1f} GB and {limit}; {remedy}")


def _limits() -> Iterator[tuple[float, float, str]]:
    """For each limit: its size and this process's use of it, in bytes, and the words that name it in a message."""
    import psutil

    own = psutil.Process().memory_info()
    yield psutil.virtual_memory().total, own.rss, "this machine has"
    for limit in _group_limits():
        yield limit, own.rss, "this container or job may use"
    with suppress(ValueError):  # Slurm may watch a job's memory without a control group; zero is the whole node
        each_core, cores = (int(os.environ.get(f"SLURM_{name}", 0)) for name in ("MEM_PER_CPU", "CPUS_ON_NODE"))
        if mebibytes := int(os.environ.get("SLURM_MEM_PER_NODE", 0)) or each_core * cores:
            yield mebibytes * 2**20, own.rss, "this Slurm job may use"
    if sys.platform == "linux":
        import resource

        for kind, used in (resource.RLIMIT_AS, own.vms), (resource.RLIMIT_DATA, own.data):
            if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
                yield limit, used, "ulimit allows"


def _group_limits() -> Iterator[int]:
    """The memory limits of this process's Linux control groups (version 1 or 2) and of their parents."""
    try:
        memberships = [line.split(":", 2) for line in _MEMBERSHIP.read_text().splitlines()]
    except OSError:
        return
    for _, controllers, name in memberships:
        if controllers and "memory" not in controllers.split(","):
            continue
        root, file = (_GROUPS / "memory", "memory.limit_in_bytes") if controllers else (_GROUPS, "memory.max")
        group = PurePosixPath(name.lstrip("/"))
        for folder in group, *group.parents:  # inside a container its own group is mounted as the root
            with suppress(OSError, ValueError):  # no such folder, or "max"
                yield int((root / folder / file).read_text())
