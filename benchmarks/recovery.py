"""Error and time of the sparse solvers beside scikit-learn, spgl1 and PyLops. It rewrites docs/solver-accuracy.md.

python -m benchmarks.recovery [tables] [transition]
"""

import logging
import sys
from collections.abc import Iterator
from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from fresnelops.operators.arrays import Array
from fresnelops.scenarios import nmse
from fresnelops.scenarios.figures import COLOURS, saved_figure
from fresnelops.solvers import L1, OMP, SBL, VBI, Solver, TurboLMMSE

from .measure import DOCS, machine, number, table, write_into
from .recovery_problems import BLIND_PEERS, OPERATORS, SIGNALS, TOLD_PEERS, Peer, System, draw, planted, solved

PAGE = "solver-accuracy.md"
SOLVERS = {type(solver).__name__: solver for solver in (OMP(), SBL(), VBI(), TurboLMMSE(), L1())}
SNRS_DB, TRIALS = (10, 30, 60), range(200, 216)
Case = tuple[str, str, int]


class Score(NamedTuple):
    nmse_db: float
    seconds: float
    name: str


def _ours(solver: Solver, told: bool) -> Peer:
    return lambda matrix, y, noise: solver.solve(matrix, y, noise_variance=noise if told else None).x


@cache
def _score(case: Case, name: str, told: bool = False) -> Score:
    """The mean NMSE and the median time."""
    method = _ours(SOLVERS[name], told) if name in SOLVERS else (BLIND_PEERS | TOLD_PEERS)[name]
    errors, times = [], []
    for system in (draw(*case, trial) for trial in TRIALS):
        x, seconds = solved(method, system)
        times.append(seconds)
        errors.append(nmse(x, system.x))
    return Score(10 * np.log10(np.mean(errors)), float(np.median(times)), name)


def _best_peer(case: Case, told: bool) -> Score:
    return min(_score(case, name) for name in (BLIND_PEERS | TOLD_PEERS if told else BLIND_PEERS))


def _lag(case: Case, name: str, told: bool) -> float:
    return _score(case, name, told).nmse_db - _best_peer(case, told).nmse_db


def _signed(decibels: float) -> str:
    return f"{decibels:+.1f}".replace("-", "−")


def _summary() -> Iterator[list[str]]:
    cases = list(product(OPERATORS, SIGNALS, SNRS_DB))
    sparse = [case for case in cases if case[1] == "sparse"]
    for told, name in product((False, True), SOLVERS):
        lags = np.array([_lag(case, name, told) for case in cases])
        ratios = np.array([_best_peer(case, told).seconds / _score(case, name, told).seconds for case in sparse])
        errors = [_signed(lags.mean()), _signed(lags.max()), f"{np.sum(lags > 1)} of {len(cases)}"]
        speeds = [number(np.median(ratios)), number(ratios.min()), f"{np.sum(ratios >= 2)} of {len(sparse)}"]
        yield ["given" if told else "learned", f"`{name}`", *errors, *speeds]


def tables() -> None:
    header = ["Noise variance", "Solver", "Mean NMSE gap, dB", "Worst NMSE gap, dB", "Cases with a gap over 1 dB"]
    header += ["Median speed-up", "Smallest speed-up", "Cases with a speed-up of 2 or more"]
    write_into(PAGE, "summary", table(header, _summary(), 2))

    def worst(operator: str, signal: str) -> str:
        return _signed(max(_lag((operator, signal, snr), name, False) for snr, name in product(SNRS_DB, SOLVERS)))

    rows = ([operator, *(worst(operator, signal) for signal in SIGNALS)] for operator in OPERATORS)
    write_into(PAGE, "worst", table(["Matrix", *(f"{signal.capitalize()} x, dB" for signal in SIGNALS)], rows))

    def timed(operator: str) -> list[str]:
        scores = [_best_peer(case := (operator, "sparse", 30), False), *(_score(case, name, False) for name in SOLVERS)]
        cells = (f"{_signed(each.nmse_db)[:-2]} dB, {number(each.seconds, 1e-3)} ms" for each in scores)
        return [operator, scores[0].name, *cells]

    header = ["Matrix", "Best reference solver", "Its NMSE and time", *(f"`{name}`" for name in SOLVERS)]
    write_into(PAGE, "sparse", table(header, map(timed, OPERATORS), 2))


def _recovered_share(method: Peer, rows: int, equal: bool, columns: int = 160) -> float:
    """The largest sparsity per row that is recovered to −30 dB at 60 dB SNR: by bisection, averaged over trials."""
    limits = []
    for trial in range(12):
        low, high = 0, rows
        while high - low > 1:
            count, rng = (low + high) // 2, np.random.default_rng([trial, rows])
            system = System.observing(rng.normal(size=(rows, columns)), planted(rng, columns, count, equal), 60, rng)
            low, high = (count, high) if nmse(solved(method, system)[0], system.x) < 1e-3 else (low, count)
        limits.append(low / rows)
    return float(np.mean(limits))


def transition() -> None:
    methods = {name: _ours(solver, told=False) for name, solver in SOLVERS.items()}
    methods["OMP(thorough=False)"] = _ours(OMP(thorough=False), told=False)
    methods |= {name: BLIND_PEERS[name] for name in ("scikit-learn ARD", "spgl1 BP")}
    methods["scikit-learn OMP, told the noise"] = TOLD_PEERS["scikit-learn OMP"]
    rows: Array = np.arange(16, 145, 16)
    with saved_figure((8.6, 3.4), DOCS / "images" / "phase-transition.png") as figure:
        for axes, equal in zip(figure.subplots(1, 2, sharey=True), (False, True), strict=True):
            for place, (name, method) in enumerate(methods.items()):
                style = "o-" if name in SOLVERS else ("s:", "^--", "v--", "d--")[place - len(SOLVERS)]
                colour = COLOURS[place] if name in SOLVERS else ("0.0", "0.25", "0.45", "0.65")[place - len(SOLVERS)]
                shares = [_recovered_share(method, count, equal) for count in rows]
                axes.plot(rows / 160, shares, style, color=colour, label=None if equal else name)
            axes.set(xlabel="Rows per column", title="Entries of ±1" if equal else "Gaussian entries", ylim=(0, 0.9))
        figure.axes[0].set_ylabel("Recovered entries per row")
        figure.legend(loc="outside right center")


if __name__ == "__main__":
    logging.disable(logging.WARNING)  # spgl1 logs every line search that fails
    for part in sys.argv[1:] or ["tables", "transition"]:
        with threadpool_limits(1):
            {"tables": tables, "transition": transition}[part]()
        if part == "tables":
            write_into(PAGE, "machine", machine())
