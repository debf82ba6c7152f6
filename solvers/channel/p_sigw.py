"""P-SOMP and P-SIGW, the polar-domain methods of Cui and Dai (IEEE Trans. Commun. 70(4), 2022)."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from fresnelops.operators.arrays import energy, power
from fresnelops.operators.waves import ANGLE, CURVATURE

from ..fitting.descent import levenberg_marquardt
from ..sparse.omp import OMP, thinned
from ..sparse.problem import Problem, row_power
from ..sparse.solver import Solver
from .baselines import OnGrid
from .estimator import Callback
from .free_gains import FreeGains
from .measurement import Measurement
from .reporting import Status, run, summarise
from .result import Estimate

_STEPS = 5  # Levenberg-Marquardt steps between prunings


@dataclass(frozen=True, kw_only=True)
class PSomp(OnGrid):
    """P-SOMP: simultaneous OMP on the polar dictionary at the carrier, with a free gain on each subcarrier."""

    links = ("array",)
    takes_planar = False
    layouts = "uniform"

    solver: Solver = field(default_factory=lambda: OMP(false_alarms=0.1, thorough=False))
    squint: bool = False


@dataclass(frozen=True, kw_only=True)
class PSigw(PSomp):
    """P-SIGW: P-SOMP, then off-grid refinement of every atom's angle and curvature, with weak atoms pruned.

    The gains are eliminated by least squares during the refinement.

    Attributes:
        false_alarms: The expected number of atoms that fit only noise and yet survive the pruning.
        max_iterations: The most rounds of refinement and pruning.
    """

    false_alarms: float = 0.001
    max_iterations: int = 100

    def __call__(self, measurement: Measurement, callback: Callback | None = None) -> Estimate:
        polar, y = self.grids(measurement)[0], measurement.observations[:, 0].T
        problem = Problem(self.observed(measurement, polar), y, measurement.noise_variance)
        solution = self.solver.solve(problem.operator, y, noise_variance=measurement.noise_variance)
        solution = thinned(problem, solution, max(len(y) // 2, 1))
        support = solution.support
        if not len(support):
            return super().__call__(measurement, callback)
        # A prior as wide as the whole signal keeps two atoms from merging into a pair of huge opposite gains.
        noise = problem.noise(solution.noise_variance * y.size)
        ridge = noise * y.shape[1] * problem.column_energies[support, None] / problem.y_energy
        geometry = polar.wavefronts(support)[:, [ANGLE, CURVATURE]].T
        start = Waves(FreeGains(measurement, y, geometry, ridge), problem)
        return run(start, start.pruned(problem.threshold(self.false_alarms)), self.max_iterations, callback)


@dataclass(frozen=True)
class Waves:
    """One state of P-SIGW."""

    fit: FreeGains
    problem: Problem

    @property
    def noise_variance(self) -> float:
        return self.problem.noise(energy(self.fit.residual), len(self.fit.gains) * (1 + 1 / self.fit.y.shape[1]))

    def pruned(self, threshold: float) -> Iterator["Waves"]:
        """Descend, then drop the weakest atom if noise could have explained as much, until neither helps."""
        state = self
        while True:
            noise = state.noise_variance
            fit = levenberg_marquardt(state.fit, _STEPS, 0.1 * noise)
            weakest = (row_power(fit.gains) / power(fit.whitener).sum(axis=0)).argmin()
            others = np.delete(np.arange(len(fit.gains)), weakest)
            # If two atoms share one path, dropping one looks harmful until the other has been refined.
            rival = levenberg_marquardt(fit.only(others), _STEPS, 0.1 * noise) if len(others) else None
            if rival and rival.cost < fit.cost + threshold * noise:
                fit = rival
            elif state.fit.cost - fit.cost < noise and state is not self:
                return
            state = Waves(fit, self.problem)
            yield state

    def estimate(self, iterations: int, converged: bool) -> Estimate:
        fit, status = self.fit, Status(self.noise_variance, converged, iterations)
        return summarise(fit.measurement, fit.waves.matmat(fit.gains).T[:, None], status, fit.wavefronts, fit.gains.T)
