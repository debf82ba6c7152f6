"""Progress on a terminal, interrupts, and the refusal of what would not fit or would miss its users."""

import io
import subprocess
import sys
from threading import Event

import numpy as np
import pytest

from fresnelops.operators import SubsampledDft, memory
from fresnelops.solvers import METHODS, ArrayMeasurement, RisMeasurement, estimate
from fresnelops.solvers.channel import progress


def blank(shape, antennas=2, **known):
    pilots, known = SubsampledDft(int(np.prod(shape)), 8), {"carrier_hz": 28e9, "array_shape": shape} | known
    if antennas:
        return RisMeasurement(y=np.ones((antennas, 8), complex), ris_phases=pilots, **known)
    return ArrayMeasurement(y=np.ones(8, complex), combiner=pilots, **known)


class Screen(io.StringIO):
    def __init__(self, terminal):
        super().__init__()
        self.terminal, self.noted = terminal, Event()

    def isatty(self):
        return self.terminal

    def write(self, text):
        if "halfway" in text:
            self.noted.set()
        return super().write(text)


@pytest.mark.parametrize(("terminal", "wanted"), [(True, True), (True, False), (False, True)])
def test_progress_shows_on_a_terminal_and_is_erased_after_an_interrupt(monkeypatch, terminal, wanted):
    monkeypatch.setattr(sys, "stderr", screen := Screen(terminal))
    monkeypatch.setattr(progress, "DELAY_S", 0.0)

    def slow(_):
        progress.note("halfway")
        screen.noted.wait(30 if terminal and wanted else 0.05)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        estimate(blank((1, 16)), slow, progress=wanted)
    assert ("slow, halfway" in screen.getvalue()) == (terminal and wanted)
    assert not "".join(screen.getvalue().split("\r")[-2:]).strip()


def test_a_quick_estimate_shows_nothing(monkeypatch):
    monkeypatch.setattr(sys, "stderr", screen := Screen(True))
    monkeypatch.setattr(progress, "DELAY_S", 600.0)
    estimate(blank((1, 16)), "ls")
    assert not screen.getvalue()


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/batch/job", {"batch/memory.max": 4_000_000_000, "batch/job/memory.max": "max"}),
        ("0::/elsewhere", {"memory.max": 4_000_000_000}),
        ("3:cpu:/\n4:memory:/job", {"memory/job/memory.limit_in_bytes": 4_000_000_000}),
    ],
)
def test_a_control_group_limits_the_memory(tmp_path, monkeypatch, membership, files):
    for name, text in (files | {"cgroup": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(memory, "_MEMBERSHIP", tmp_path / "cgroup")
    monkeypatch.setattr(memory, "_GROUPS", tmp_path)
    assert list(memory._group_limits()) == [4_000_000_000]
    (tmp_path / next(iter(files))).write_text("300000000\n")
    with pytest.raises(MemoryError, match=r"gridless needs about .* container or job may use 0\.3 GB"):
        estimate(blank((1024, 1024), min_range_m=15.0))


def test_a_slurm_job_limits_the_memory(monkeypatch):
    monkeypatch.delenv("SLURM_MEM_PER_NODE", raising=False)
    monkeypatch.setenv("SLURM_MEM_PER_CPU", "100")
    monkeypatch.setenv("SLURM_CPUS_ON_NODE", "4")
    assert memory.shortfall(1e9) == "this Slurm job may use 0.4 GB"


@pytest.mark.skipif(sys.platform != "linux", reason="other systems do not enforce it")
def test_ulimit_limits_the_memory():
    code = """
import resource, psutil
from fresnelops.operators.memory import shortfall
resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 300_000_000,) * 2)
print(shortfall(1.5e8), shortfall(4e8))
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).startswith("None ulimit allows")


@pytest.mark.parametrize("name", [name for name, method in METHODS.items() if method.searches_grid])
def test_a_grid_method_asks_for_a_range_on_a_large_aperture(name):
    antennas = 2 * ("ris" in METHODS[name].links)
    with pytest.raises(ValueError, match=r"without min_range_m.* within 218 m; these methods do: gridless, lmmse, ls"):
        estimate(blank((1, 2048), antennas), name)
    assert not METHODS[name].obstacle(blank((1, 2048), antennas, min_range_m=300.0))
    assert not METHODS[name].obstacle(blank((1, 512), antennas))


@pytest.mark.parametrize("name", ["omp", "sbl", "nomp"])
def test_a_grid_that_cannot_fit_is_refused_before_it_is_listed(name):
    with pytest.raises(MemoryError, match=r"A grid from 15 m needs .* or use gridless"):
        estimate(blank((1024, 1024), min_range_m=15.0), name)
