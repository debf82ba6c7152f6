import os
import subprocess
import sys

import pytest

from fresnelops.operators.jit import kernel

PHASOR = """
import numpy
from fresnelops.operators import jit, waves
{before}
print(waves.phasors(numpy.array([0.5]), 1.0).real.round(9), sum(len(each.stats.cache_hits) for each in jit.COMPILED))
"""


def run(cache, before=""):
    command = [sys.executable, "-c", PHASOR.format(before=before)]
    return subprocess.check_output(command, env=os.environ | {"NUMBA_CACHE_DIR": str(cache)}, text=True).split()


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.slow
def test_a_damaged_cache_is_passed_over_and_then_filled_again(tmp_path, suffix):
    run(tmp_path)
    for path in tmp_path.rglob(f"*.{suffix}"):
        path.write_bytes(path.read_bytes()[:200])
    assert [run(tmp_path) for _ in range(3)] == [["[-1.]", "0"], ["[-1.]", "0"], ["[-1.]", "1"]]


def test_an_interrupt_that_numba_wraps_is_not_taken_for_a_damaged_cache(monkeypatch):
    def interrupted(*_):
        raise SystemError from KeyboardInterrupt()

    monkeypatch.setattr("numba.njit", lambda **_: lambda _: interrupted)
    monkeypatch.setattr("fresnelops.operators.jit.COMPILED", [])
    with pytest.raises(KeyboardInterrupt):
        kernel(lambda value: value)(1)


def test_a_full_disk_stops_no_kernel(tmp_path):
    pytest.importorskip("resource")
    assert run(tmp_path, "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))") == ["[-1.]", "0"]
    assert not list(tmp_path.rglob("*.nbc"))


def test_an_error_of_a_kernel_is_not_swallowed():
    @kernel
    def refuse(value):
        if value < 0:
            raise ValueError("negative")
        return value

    with pytest.raises(ValueError, match="negative"):
        refuse(-1)
    assert refuse(2) == 2
