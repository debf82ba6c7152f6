"""Baseline estimators that run one generic solver on one linear model: least squares, and any solver on the grid."""

from dataclasses import dataclass, field

import numpy as np

from fresnelops.operators import BlockDiagonal, Kronecker, Operator, PolarDictionary
from fresnelops.operators.arrays import power
from fresnelops.operators.budget import DENSE_ENTRIES, TILE_ENTRIES

from ..sparse.least_squares import LeastSquares
from ..sparse.omp import OMP
from ..sparse.problem import Solution
from ..sparse.solver import Solver
from .direct_path import removing_direct_path
from .estimator import Callback, Estimator
from .grids import bs_grid, polar_grid
from .measurement import Measurement
from .reporting import Status, summarise
from .result import Estimate

_FINE_GRID_COLUMNS = 1 << 21  # oversampling is given up beyond this many unknowns


@dataclass(frozen=True, kw_only=True)
class LeastSquaresChannel(Estimator):
    """The channel of least norm that fits the pilots. With P pilots for N elements its NMSE is at least 1 − P/N."""

    layouts = "ignored"

    def memory_bytes(self, measurement: Measurement) -> float:
        return 3 * super().memory_bytes(measurement) + 16.0 * 6 * TILE_ENTRIES

    @removing_direct_path
    def __call__(self, measurement: Measurement, callback: Callback | None = None) -> Estimate:
        subcarriers, antennas, pilots = measurement.observations.shape
        y = measurement.observations.reshape(-1, pilots).T
        solution = LeastSquares().solve(measurement.sensing, y, noise_variance=measurement.noise_variance)
        result = Estimate(
            channel=measurement.from_cube(solution.x.T.reshape(subcarriers, antennas, -1)),
            noise_variance=solution.noise_variance,
            converged=solution.converged,
            iterations=1,
        )
        if callback:
            callback(result)
        return result


@dataclass(frozen=True, kw_only=True)
class OnGrid(Estimator):
    """Any solver on the polar dictionary Q, with every path fully visible. On a cascade, A is D̃₁ = (Eᵀ Q) ⊗ F_M.

    All subcarriers share one support, and each has its own gains.

    Attributes:
        solver: The `Solver` that estimates the gains.
        oversampling, bs_oversampling: Grid angles per element along each axis, on the aperture and at the BS. They are
            halved while there are over two million unknowns.
        squint: Whether each subcarrier has steering vectors at its own wavelength. If false, all use the carrier's.
    """

    searches_grid = True
    layouts = "flat"

    solver: Solver = field(default_factory=lambda: OMP(thorough=False))
    oversampling: int = 2
    bs_oversampling: int = 4
    squint: bool = True

    def grids(self, measurement: Measurement) -> tuple[PolarDictionary, PolarDictionary]:
        """The dictionaries of the aperture and of the base station."""
        fine, bs_fine = self.oversampling, self.bs_oversampling
        while True:
            polar, at_bs = polar_grid(measurement, fine), bs_grid(measurement, bs_fine)
            unknowns = polar.shape[1] * at_bs.shape[1] * len(measurement.frequencies_hz)
            if unknowns <= _FINE_GRID_COLUMNS or fine == bs_fine == 1:
                return polar, at_bs
            fine, bs_fine = (fine, bs_fine // 2) if bs_fine >= fine else (fine // 2, bs_fine)

    def observed(self, measurement: Measurement, atoms: Operator, bs_atoms: Operator | None = None) -> Operator:
        """The linear model of one subcarrier."""
        copies = len(measurement.frequencies_hz) if self.squint else 1
        seen = (measurement.sensing @ atoms).stored(DENSE_ENTRIES // (2 * copies))
        return Kronecker(seen, bs_atoms.stored()) if bs_atoms and measurement.link == "ris" else seen

    def memory_bytes(self, measurement: Measurement) -> float:
        polar, at_bs = self.grids(measurement)
        unknowns = polar.shape[1] * at_bs.shape[1] * len(measurement.frequencies_hz)
        return super().memory_bytes(measurement) + 150.0 * unknowns + 16.0 * 2 * DENSE_ENTRIES

    @removing_direct_path
    def __call__(self, measurement: Measurement, callback: Callback | None = None) -> Estimate:
        polar, at_bs = self.grids(measurement)
        subcarriers = len(measurement.frequencies_hz)
        squinted = self.squint and measurement.subcarrier_hz is not None
        factors: list[tuple[Operator, Operator]] = [(polar, at_bs)]
        if squinted:
            factors = [(polar.at_frequency(hz), at_bs.at_frequency(hz)) for hz in measurement.frequencies_hz]
        models = [self.observed(measurement, *pair) for pair in factors]
        y = measurement.observations.transpose(0, 2, 1).reshape(subcarriers, -1)

        def described(solution: Solution) -> Estimate:
            gains = solution.x.reshape(subcarriers, -1) if len(models) > 1 else solution.x.reshape(-1, subcarriers).T
            by_cell = gains.reshape(subcarriers, polar.shape[1], -1)
            lit = np.flatnonzero(by_cell.any(axis=(0, 2)))
            cube = np.empty((subcarriers, at_bs.shape[0], polar.shape[0]), complex)
            for f, gain in enumerate(by_cell):
                atoms, bs_atoms = factors[f % len(factors)]
                cube[f] = atoms.combination(lit, bs_atoms.matmat(gain[lit].T).T).T
            active = np.flatnonzero(gains.any(axis=0))
            if len(active) > y.shape[1] // 2:  # the estimate is not sparse, so report only significant entries
                variances = solution.variance.reshape(len(models), -1).mean(axis=0)
                active = np.flatnonzero(power(gains).mean(axis=0) > np.log(len(variances)) * variances)
            gains, (cells, bs_cells) = gains[:, active], np.divmod(active, at_bs.shape[1])
            bs_fronts = at_bs.wavefronts(bs_cells) if measurement.link == "ris" else None
            return summarise(
                measurement,
                cube,
                Status(solution.noise_variance, solution.converged, solution.iterations),
                polar.wavefronts(cells),
                gains,
                None,
                bs_fronts,
            )

        report = (lambda solution: callback(described(solution))) if callback else None
        if len(models) == 1:
            return described(
                self.solver.solve(models[0], y.T, noise_variance=measurement.noise_variance, callback=report)
            )
        solver = self.solver.knowing(blocks=np.tile(np.arange(models[0].shape[1]), subcarriers))
        return described(
            solver.solve(BlockDiagonal(models), y.ravel(), noise_variance=measurement.noise_variance, callback=report)
        )
