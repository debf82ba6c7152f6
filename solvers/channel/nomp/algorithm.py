"""The iterations of Newtonised OMP: detect a path, refine all paths, and stop at a constant false-alarm rate."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from math import log

import numpy as np

from fresnelops.operators.aperture import counted, positive
from fresnelops.operators.arrays import Array, energy
from fresnelops.operators.budget import DENSE_ENTRIES
from fresnelops.operators.posterior import hadamard_gram, inverse_cholesky
from fresnelops.operators.waves import DELAY

from ...fitting.descent import levenberg_marquardt
from ...sparse.problem import NOISE_FLOOR
from ..direct_path import removing_direct_path
from ..estimator import Callback, Estimator
from ..grids import polar_grid
from ..measurement import Measurement
from ..reporting import Status, run, summarise
from ..result import Estimate
from .atoms import Atom, AtomFit, Geometry
from .detection import SEARCHED_BEAMS, Detector

_GROWTH = 1.2  # the paths are all refined again whenever their number has grown by this factor
_PATIENCE = 3.0  # with unknown noise, the search stops when its score is this many thresholds below its best


@dataclass(frozen=True, kw_only=True)
class Nomp(Estimator):
    """Newtonised OMP (Mamandipoor, Ramasamy and Madhow) with fully visible spherical waves.

    A path is gain · BS steering vector ⊗ aperture steering vector · exp(−j2π (f − carrier) delay), with beam squint.
    Each iteration detects one path on the polar grid, and refines its angles, curvature, delay and BS angles by damped
    Gauss-Newton steps. All paths are then refined in turn and their gains refitted: after each of the first six paths,
    and later whenever their number has grown by a fifth. K paths so take O(K) refinements, each of a few products with
    the pilots.

    A path is kept if the energy that it explains exceeds ln(cells / `false_alarms`) noise variances. An unknown noise
    variance is estimated from the residual, which still holds the undetected paths. The search then continues a little
    past its best penalised likelihood, and returns the best.

    Attributes:
        false_alarms: The expected number of grid cells that pure noise would lift over the threshold.
        oversampling: Grid cells per element, BS antenna and subcarrier, along each axis.
        newton_steps: The most Gauss-Newton steps in one refinement of one path.
        cycles: The most rounds of refining all paths in turn.
        max_paths: The search stops at this many paths, and is then not `converged`.
    """

    searches_grid = True
    layouts = "flat"

    false_alarms: float = 0.01
    oversampling: int = 2
    newton_steps: int = 3
    cycles: int = 3
    max_paths: int = 100

    def __post_init__(self) -> None:
        positive("false_alarms", self.false_alarms)
        for name in ("oversampling", "newton_steps", "cycles", "max_paths"):
            counted(name, getattr(self, name))

    def memory_bytes(self, measurement: Measurement) -> float:
        (subcarriers, antennas, pilots), elements = measurement.observations.shape, measurement.aperture.elements
        searched = 1 if subcarriers * antennas == 1 else SEARCHED_BEAMS
        cells = polar_grid(measurement, self.oversampling).shape[1] * (2 + 3 * searched)
        atoms = subcarriers * (4 * self.max_paths * (antennas + pilots) + 12 * elements + 40 * antennas * pilots)
        return super().memory_bytes(measurement) + 16.0 * (cells + atoms + DENSE_ENTRIES)

    @removing_direct_path
    def __call__(self, measurement: Measurement, callback: Callback | None = None) -> Estimate:
        detector = Detector(Geometry(measurement), self.oversampling)
        nothing = Paths(detector, (), np.zeros(0, complex), measurement.observations)
        return run(nothing, self._pursuit(nothing), self.max_paths, callback)

    def _pursuit(self, paths: Paths) -> Iterator[Paths]:
        """The best set of paths so far, after each detection."""
        detector, samples = paths.detector, paths.residual.size
        threshold = max(log(detector.cells / self.false_alarms), 1.0)
        known = detector.geometry.measurement.noise_variance is not None
        best, score, best_score, refined = paths, 0.0, 0.0, 0
        while paths.left > paths.floor and (not paths.atoms or paths.spare > samples / 4):
            before, paths = paths, paths.extended(self.newton_steps)
            if len(paths.atoms) >= _GROWTH * refined:
                paths, refined = paths.refined(self.cycles, self.newton_steps), len(paths.atoms)
            if known:
                score += (before.left - paths.left) / paths.noise_variance - threshold
            else:
                score += paths.spare * log(before.left / paths.left) - threshold
            if score > best_score:
                best, best_score = paths, score
            elif known or score < best_score - _PATIENCE * threshold:
                break
            yield best
        yield best.refined(self.cycles, self.newton_steps)


@dataclass(frozen=True, eq=False)
class Paths:
    """Atoms with their gains, and the residual of the observations."""

    detector: Detector
    atoms: tuple[Atom, ...]
    gains: Array
    residual: Array

    @property
    def measurement(self) -> Measurement:
        return self.detector.geometry.measurement

    @property
    def floor(self) -> float:
        return NOISE_FLOOR * energy(self.measurement.observations)

    @property
    def left(self) -> float:
        return max(energy(self.residual), self.floor)

    @property
    def spare(self) -> float:
        """The residual's complex degrees of freedom: the samples minus the paths' parameters."""
        return max(self.residual.size - len(self.atoms) * (1 + self.detector.geometry.parameters / 2), 1.0)

    @property
    def noise_variance(self) -> float:
        given = self.measurement.noise_variance
        return self.left / self.spare if given is None else max(given, self.floor / self.residual.size)

    @property
    def ridge(self) -> float:
        """The ridge from a prior with the power of the whole signal. It bounds the gain of a poorly observed atom."""
        return self.noise_variance * self.detector.atom_energy / energy(self.measurement.observations)

    def extended(self, steps: int) -> Paths:
        """With one more path."""
        starts = (AtomFit(atom, self.residual, self.ridge) for atom in self.detector.candidates(self.residual))
        fit, *aliases = (self._descended(start, 2 * steps) for start in starts)
        for alias in aliases:  # where beam squint is too slight to decide, the angle stays nearest to broadside
            if alias.cost < fit.cost - min(self.noise_variance, alias.cost / alias.target.size):
                fit = alias
        return Paths(self.detector, (*self.atoms, fit.atom), np.r_[self.gains, fit.gain], fit.residual)

    def refined(self, cycles: int, steps: int) -> Paths:
        """Refit each path with the others fixed, then all gains; repeat until the improvement is at the noise level."""
        paths = self
        for _ in range(cycles if self.atoms else 0):
            before, atoms, residual = paths.left, [], paths.residual
            for atom, gain in zip(paths.atoms, paths.gains, strict=True):
                fit = paths._descended(AtomFit(atom, residual + gain * atom.observed(), paths.ridge), steps)
                atoms.append(fit.atom)
                residual = fit.residual
            paths = self._with_best_gains(tuple(atoms))
            if before - paths.left < len(atoms) * paths.noise_variance:
                break
        return paths

    def estimate(self, iterations: int, converged: bool) -> Estimate:
        measurement, (subcarriers, antennas, _) = self.measurement, self.residual.shape
        cube = np.zeros((subcarriers, antennas, measurement.aperture.elements), complex)
        for atom, gain in zip(self.atoms, self.gains, strict=True):
            cube += gain * atom.at_bs[:, :, None] * atom.at_aperture()[:, None]
        waves = np.reshape([atom.wave for atom in self.atoms], (-1, 6))
        bs_waves = np.reshape([atom.bs_wave for atom in self.atoms], (-1, 6))
        return summarise(
            measurement,
            cube,
            Status(self.noise_variance, converged, iterations),
            waves[:, :DELAY],
            np.tile(self.gains, (subcarriers, 1)),
            bs_wavefronts=bs_waves[:, :DELAY] if measurement.link == "ris" else None,
            delays_s=waves[:, DELAY] if subcarriers > 1 else None,
        )

    def _descended(self, fit: AtomFit, steps: int) -> AtomFit:
        return levenberg_marquardt(fit, steps, 0.1 * min(self.noise_variance, fit.cost / fit.target.size))

    def _with_best_gains(self, atoms: tuple[Atom, ...]) -> Paths:
        y = self.measurement.observations
        at_bs, seen = np.stack([atom.at_bs for atom in atoms], -1), np.stack([atom.seen for atom in atoms], -1)
        gram = np.sum([hadamard_gram(*factors) for factors in zip(at_bs, seen, strict=True)], axis=0)
        whitener = inverse_cholesky(gram + (self.ridge or 1) * np.eye(len(gram)))
        gains = whitener.conj().T @ (whitener @ np.sum(at_bs.conj() * (y @ seen.conj()), axis=(0, 1)))
        return Paths(self.detector, atoms, gains, y - (at_bs * gains) @ seen.mT)
