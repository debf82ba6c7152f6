"""The SBL baseline: every atom of the polar grid, with variances that antennas and subcarriers share."""

from dataclasses import dataclass, field, replace
from typing import cast

import numpy as np
from scipy import fft

from fresnelops.operators.arrays import Array, power
from fresnelops.operators.budget import DENSE_ENTRIES, TILE_ENTRIES

from ..sparse.dense_sbl import DenseSBL, SharedFit, working_columns
from ..sparse.problem import Problem, largest
from ..sparse.sbl import SBL
from ..sparse.solver import Solver
from .baselines import OnGrid
from .direct_path import removing_direct_path
from .estimator import Callback, Estimator
from .grids import bs_grid, polar_grid, sub_bands
from .measurement import Measurement
from .reporting import Status, summarise
from .result import Estimate


@dataclass(frozen=True, kw_only=True)
class GridSBL(OnGrid):
    """The method `sbl`: `DenseSBL` on the polar grid, with a right-hand side for each BS DFT beam and each delay.

    The prior variance of a gain is the variance of its atom times the power of its beam and delay. One P × P
    covariance, for P pilots, therefore serves all antennas and subcarriers. If beam squint matters, the band is split
    into sub-bands, each with its own atoms and covariance.

    With any other `solver` it behaves as `OnGrid`. If the covariances would not fit in memory, which is beyond about
    1,400 pilots on one carrier, it runs `OnGrid` with `SBL`, which prunes.
    """

    solver: Solver = field(default_factory=DenseSBL)

    def memory_bytes(self, measurement: Measurement) -> float:
        if other := self._stand_in(measurement):
            return other.memory_bytes(measurement)
        (subcarriers, antennas, pilots), parts = measurement.observations.shape, len(self._bands(measurement))
        atoms = polar_grid(measurement, self.oversampling).shape[1]
        held = min(atoms, working_columns(pilots, parts) + 2 * pilots)
        gains = 80.0 * held * subcarriers * antennas
        matrices = 8.0 * pilots * (held + 2 * pilots) * (parts + 6) + 16.0 * 2 * DENSE_ENTRIES
        return Estimator.memory_bytes(self, measurement) + 400.0 * atoms + gains + matrices

    def __call__(self, measurement: Measurement, callback: Callback | None = None) -> Estimate:
        other = self._stand_in(measurement)
        return other(measurement, callback) if other else self._dense(measurement, callback)

    def _bands(self, measurement: Measurement) -> list[tuple[Array, float]]:
        whole = np.argsort(measurement.frequencies_hz), measurement.carrier_hz
        return sub_bands(measurement) if self.squint else [whole]

    def _stand_in(self, measurement: Measurement) -> OnGrid | None:
        solver, pilots, parts = self.solver, measurement.pilots.shape[1], len(self._bands(measurement))
        if isinstance(solver, DenseSBL):
            atoms = polar_grid(measurement, self.oversampling).shape[1]
            held = max(pilots, min(atoms, working_columns(pilots, parts)))
            if parts * pilots * held <= 2 * DENSE_ENTRIES:
                return None
            solver = SBL(false_alarms=5, thorough=False)
        return replace(OnGrid(**vars(self)), solver=solver)

    @removing_direct_path
    def _dense(self, measurement: Measurement, callback: Callback | None) -> Estimate:
        solver, y, bands = cast(DenseSBL, self.solver), measurement.observations, self._bands(measurement)
        if not y.any():  # there is no level to learn, and every method gives zeros
            return OnGrid()(measurement, callback)
        polar = polar_grid(measurement, self.oversampling)
        grids = [polar.at_frequency(hz) for _, hz in bands]
        problems = [
            Problem(
                (measurement.sensing @ grid).stored(TILE_ENTRIES // len(bands)),
                fft.fft2(y[members], axes=(0, 1), norm="ortho").reshape(-1, y.shape[2]).T,
                measurement.noise_variance,
            )
            for (members, _), grid in zip(bands, grids, strict=True)
        ]

        def described(fit: SharedFit, iterations: int) -> Estimate:
            gains = np.empty((*y.shape[:2], len(fit.columns)), complex)
            cube = np.empty((*y.shape[:2], polar.shape[0]), complex)
            for (members, _), grid, mean in zip(bands, grids, fit.means, strict=True):
                gains[members] = fft.ifft2(mean.T.reshape(len(members), y.shape[1], -1), axes=(0, 1), norm="ortho")
                for f in members:
                    cube[f] = grid.combination(fit.columns, gains[f].T).T
            # An atom is reported as a path if its energy exceeds what the best atom would explain of pure noise.
            energies = power(gains).sum(axis=(0, 1)) * problems[0].column_energies[fit.columns]
            strongest = largest(energies, (y.shape[2] + 1) // 2)
            clear = strongest[energies[strongest] > np.log(polar.shape[1]) * fit.noise_variance]
            at_bs = bs_grid(measurement, self.bs_oversampling)
            beams = at_bs.to_dense().conj().T @ gains[..., clear] / y.shape[1]
            best = power(beams).sum(axis=0).argmax(axis=0)
            return summarise(
                measurement,
                cube,
                Status(fit.noise_variance, fit.converged, iterations),
                polar.wavefronts(fit.columns[clear]),
                beams[:, best, np.arange(len(clear))],
                None,
                at_bs.wavefronts(best) if measurement.link == "ris" else None,
            )

        for iterations, fit in enumerate(solver.shared_steps(problems), 1):
            if callback:
                callback(described(fit, iterations))
            if fit.converged or iterations == solver.max_iterations:
                break
        return described(fit, iterations)
