"""Time and memory of the solvers, the channel estimators and the command line."""

import pickle
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from fresnelops import solvers
from fresnelops.operators import Aperture
from fresnelops.operators.arrays import Array, energy
from fresnelops.scenarios import ArrayScenario, RisScenario, Scenario, nmse, oracle_ls, save_problem

from .catalogue import Link, TooLarge, stored
from .measure import CARRIER_HZ, MISSING, RSS_UNIT, gaussian, in_own_process, number, peak_bytes, seconds, table
from .yardsticks import YARDSTICKS

SIZES = (64, 1000, 4096, 65_536)
SOLVER_LIMIT_S, METHOD_LIMIT_S = 8.0, 30.0
REPEATED_BELOW_S = 3.0


def _too_slow_next(took: float, n: int, limit_s: float) -> bool:
    """Whether the next size would pass the limit even if time grew only in proportion."""
    return n == SIZES[-1] or took * SIZES[SIZES.index(n) + 1] / n > limit_s


def _solve(solver: solvers.Solver, operator: Any, y: Array) -> Array:
    deadline = time.perf_counter() + SOLVER_LIMIT_S

    def watch(_: solvers.Solution) -> None:
        if time.perf_counter() > deadline:
            raise TimeoutError

    return solver.solve(operator, y, callback=watch).x


def sparse_solvers() -> str:
    names = ["OMP", "SBL", "PatternCoupledSBL", "VBI", "TurboLMMSE", "L1", "LeastSquares"]
    forms: dict[str, Callable[[Link], Any]] = {
        "Operator": lambda link: link.gain,
        "Dense matrix": lambda link: stored(link.gain),
        "PyLops operator": Link.pylops_gain,
    }

    def rows(name: str) -> Iterator[list[str]]:
        remaining, solver = dict(forms), getattr(solvers, name)()
        for n in SIZES:
            if not remaining:
                break
            link, times, error = Link(n), {}, None
            clean = link.gain @ (link.gains * (np.arange(len(link.gains)) % 16 == 3))
            y = clean + 0.1 * gaussian(len(clean)) * np.sqrt(energy(clean) / (2 * len(clean)))
            for form, build in list(remaining.items()):
                with suppress(TooLarge, TimeoutError):
                    operator, start = build(link), time.perf_counter()
                    x = _solve(solver, operator, y)
                    times[form] = time.perf_counter() - start
                    if times[form] < 0.2:
                        times[form] = seconds(partial(solver.solve, operator, y))
                    error = error or nmse(link.gain @ x, clean)
                if form not in times or _too_slow_next(times[form], n, SOLVER_LIMIT_S):
                    del remaining[form]
            if times:
                yield [name, f"{n:,}", *(number(times.get(form), 1e-3) for form in forms), _decibels(error)]

    with threadpool_limits(1):
        header = ["Solver", "Elements N", *(f"{form}, ms" for form in forms), "NMSE of A x, dB"]
        return table(header, (row for name in names for row in rows(name)))


class Run(NamedTuple):
    seconds: float
    peak_bytes: int
    nmse: float


def _decibels(ratio: float | None) -> str:
    return MISSING if ratio is None else str(round(10 * np.log10(ratio))).replace("-", "−")


def _scenario(method: str, n: int, rings: int = 2, **settings: Any) -> Scenario:
    """The paper's link at N elements, with the nearest range at which the polar grid has `rings` rings."""
    nearest = Aperture(n, CARRIER_HZ).first_ring_m / (rings - 0.5)
    settings = {"elements": n, "pilots": min(n // 2, 256), "range_m": (nearest, 2 * nearest)} | settings
    on_cascade = method in YARDSTICKS or "ris" in solvers.METHODS[method].links
    return (RisScenario if on_cascade else ArrayScenario)(gains="equal-power", **settings)


def _estimate(method: str, warm_up: solvers.Measurement, folder: Path) -> Run | None:
    estimator = YARDSTICKS.get(method, method)
    with threadpool_limits(1), (folder / "measurement").open("rb") as file:
        solvers.estimate(warm_up, estimator)
        measurement, start = pickle.load(file), time.perf_counter()
        try:
            channel = solvers.estimate(measurement, estimator, progress=False).channel
        except (TooLarge, MemoryError):
            return None
        took, peak = time.perf_counter() - start, peak_bytes()
        if took < REPEATED_BELOW_S:
            took = seconds(partial(solvers.estimate, measurement, estimator), 2.5 * took)
    return Run(took, peak, nmse(channel, np.load(folder / "truth.npy")))


def _run(method: str, scenario: Scenario, limit_s: float = METHOD_LIMIT_S) -> Run | None:
    """Estimate in a fresh process, so that the peak memory excludes the simulation."""
    with TemporaryDirectory() as name:
        folder, trial = Path(name), scenario.draw()
        (folder / "measurement").write_bytes(pickle.dumps(trial.measurement, protocol=5))
        np.save(folder / "truth.npy", trial.channel)
        warm_up = _scenario(method, 128).draw(trial=1).measurement
        return in_own_process(_estimate, method, warm_up, folder, limit_s=limit_s)


def _cells(scenario: Any, run: Run | None) -> list[str]:
    took, peak, error = run or (None, None, None)
    return [number(scenario.range_m[0]), number(took, 1e-3), number(peak, 1e9), _decibels(error)]


@cache
def scaling(method: str) -> dict[int, Run]:
    runs = {}
    for n in SIZES:
        if (run := _run(method, _scenario(method, n))) is None:
            break
        runs[n] = run
        if _too_slow_next(run.seconds, n, METHOD_LIMIT_S):
            break
    return runs


_COLUMNS = ["Nearest range, m", "Time, ms", "Peak memory, GB", "NMSE, dB"]


def methods() -> str:
    rows = (
        [method, f"{n:,}", *_cells(_scenario(method, n), run)]
        for method in [*solvers.METHODS, *YARDSTICKS]
        for n, run in scaling(method).items()
    )
    return table(["Method", "Elements N", *_COLUMNS], rows)


def large() -> str:
    """The default method on surfaces that could be built, with users from one or two diameters and no hints."""

    def surface(elements: int | tuple[int, int], pilots: int, nearest_m: float, **settings: Any) -> Any:
        subarrays = (4, 4) if isinstance(elements, tuple) else 8
        settings = {"pilot_kind": "subsampled-dft", "range_m": (nearest_m, 2 * nearest_m), "hints": False} | settings
        return RisScenario(elements=elements, subarrays=subarrays, pilots=pilots, gains="equal-power", **settings)

    def row(name: str, scenario: Any) -> list[str]:
        trial, size_m = scenario.draw(), Aperture(scenario.elements, CARRIER_HZ).spacing_m * np.max(scenario.elements)
        oracle = _decibels(nmse(oracle_ls(trial).channel, trial.channel))
        del trial
        run = _run("gridless", scenario, limit_s=180)
        return [name, number(size_m), f"{scenario.pilots:,}", *_cells(scenario, run), oracle]

    problems = {
        "2,048 in a line": surface(2048, 256, 20),
        "32 × 512": surface((32, 512), 512, 3),
        "128 × 128": surface((128, 128), 512, 2),
        "256 × 256": surface((256, 256), 1024, 3),
        "256 × 256, 2-bit pilots": surface((256, 256), 1024, 3, pilot_kind="phases", phase_bits=2),
        "1,024 × 1,024": surface((1024, 1024), 4096, 15),
    }
    return table(
        ["Elements", "Width, m", "Pilots", *_COLUMNS, "Oracle LS NMSE, dB"], map(row, problems, problems.values())
    )


def large_grids() -> str:
    """The grid-based methods, given a nearest range at which the polar grid has four rings."""
    scenarios = {method: _scenario(method, 4096, 4) for method in ("ts-jbe", "sbl", "nomp", "assbl")}
    rows = ([method, *_cells(scenario, _run(method, scenario, limit_s=90))] for method, scenario in scenarios.items())
    return table(["Method", *_COLUMNS], rows)


def growth() -> str:
    """The time of the default method before and after one size grows tenfold."""
    line = RisScenario(gains="equal-power", hints=False)
    plane = line.but(elements=(16, 16), subarrays=(2, 2), range_m=(1, 2), bs_antennas=1, bs_paths=1)
    links = {
        "Pilots": (line.but(elements=64), "pilots", 640),
        "BS antennas": (line, "bs_antennas", 128),
        "Subcarriers": (plane.but(subcarrier_spacing_hz=6e5), "subcarriers", 160),
    }

    def mean_seconds(scenario: Scenario, trials: int = 4) -> float:
        measurements, start = [scenario.draw(trial=trial).measurement for trial in range(trials)], time.perf_counter()
        for measurement in measurements:
            solvers.estimate(measurement, progress=False)
        return (time.perf_counter() - start) / trials

    def row(name: str) -> list[str]:
        link, setting, size = links[name]
        times = (mean_seconds(link.but(**{setting: each})) for each in (size, 10 * size))
        return [name, f"{size:,}", *(number(each, 1e-3) for each in times)]

    with threadpool_limits(1):
        mean_seconds(line, 1)
        return table(
            ["Quantity", "Count", "Time at this count, ms", "Time at ten times the count, ms"], map(row, links)
        )


# A command inherits its parent's peak of memory, so a small process stands between.
_REPORT_PEAK = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def command_line() -> str:
    program = ["-m", "fresnelops.scenarios"]
    commands = {
        "`import numpy, scipy, numba`": ["-c", "import numpy, scipy, numba"],
        "`import numpy, scipy.fft, scipy.sparse.linalg, numba`": [
            "-c",
            "import numpy, scipy.fft, scipy.sparse.linalg, numba",
        ],
        "`fresnelops --help`": [*program, "--help"],
        "`fresnelops estimate --out`": [*program, "estimate", "problem.npz", "--out", "result.npz"],
        "`fresnelops estimate --plot`": [*program, "estimate", "problem.npz", "--plot", "result.png"],
    }
    with TemporaryDirectory() as folder:
        save_problem(Path(folder, "problem.npz"), RisScenario().draw().measurement)

        def row(name: str) -> list[str]:
            command = [sys.executable, *commands[name]]
            took = seconds(partial(subprocess.check_output, command, cwd=folder), 0.5)
            peak = int(subprocess.check_output([sys.executable, "-c", _REPORT_PEAK, *command], cwd=folder)) * RSS_UNIT
            return [name, number(took), number(peak, 1e9)]

        return table(["Command", "Time, s", "Peak memory, GB"], map(row, commands))
