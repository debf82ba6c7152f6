"""NOMP's detection step: the polar-grid cell, BS angle and delay that correlate most with a residual."""

from collections.abc import Iterator
from math import ceil

import numpy as np

from fresnelops.operators.arrays import Array, power
from fresnelops.operators.waves import ANGLES

from ...sparse.problem import largest, row_power
from ..grids import bs_grid, polar_grid, sub_bands
from .atoms import Atom, Geometry

SEARCHED_BEAMS = 8
"""The polar grid is searched for only this many of the strongest pairs of a BS angle and a delay."""

_DELAYS_A_SUBCARRIER = 16  # at most, where uneven subcarriers leave a long unambiguous range


class Detector:
    """The grids of one measurement. A search costs one product with the polar dictionary on each sub-band."""

    def __init__(self, geometry: Geometry, oversampling: int) -> None:
        measurement, self.geometry = geometry.measurement, geometry
        self.polar, self.at_bs = polar_grid(measurement, oversampling), bs_grid(measurement, oversampling)
        seen = (measurement.sensing @ self.polar).stored()
        self._bands = [
            (members, seen if hz == measurement.carrier_hz else measurement.sensing @ self.polar.at_frequency(hz))
            for members, hz in sub_bands(measurement)
        ]
        energies = np.square(seen.column_norms(), dtype=float)
        self.atom_energy = float(energies.mean()) * len(geometry.offsets_hz) * geometry.bs.elements
        # The added term keeps rounding errors from favouring an atom that the pilots barely observe.
        self._weights = 1 / (energies + 1e-3 * energies.mean() + np.finfo(float).tiny)
        self._delays_s = np.zeros(1)
        if geometry.wideband:
            offsets_hz = np.sort(geometry.offsets_hz)
            period_s, span_hz = 1 / np.diff(offsets_hz).min(), np.ptp(offsets_hz)
            delays = min(ceil(period_s * span_hz - 1e-6) + 1, _DELAYS_A_SUBCARRIER * len(offsets_hz))
            self._delays_s = np.arange(oversampling * delays) / (oversampling * (span_hz + 1 / period_s))
        self._advance = np.exp(2j * np.pi * np.outer(self._delays_s, geometry.offsets_hz))
        beams = (
            self.at_bs.at_frequency(hz).columns(np.arange(self.at_bs.shape[1])) for hz in measurement.frequencies_hz
        )
        self._combiners = np.stack([each.conj().T for each in beams])
        self.cells = self.polar.shape[1] * self.at_bs.shape[1] * len(self._delays_s)

    def candidates(self, residual: Array) -> Iterator[Atom]:
        """The best cell's atom, and over a band its aliases, which only beam squint tells from it."""
        by_beam = (self._combiners @ residual).swapaxes(0, 1)
        strengths = np.array([row_power(self._advance @ beam) for beam in by_beam])
        beams, delays = np.unravel_index(largest(strengths.ravel(), SEARCHED_BEAMS), strengths.shape)
        aligned = self._advance[delays, :, None] * by_beam[beams]
        matches = sum(seen.rmatmat(aligned[:, members].sum(axis=1).T) for members, seen in self._bands)
        cell, pair = divmod(int((power(np.asarray(matches)) * self._weights[:, None]).argmax()), len(beams))

        geometry, wave = self.geometry, np.r_[self.polar.wavefronts([cell])[0], self._delays_s[delays[pair]]]
        bs_wave, aperture = np.r_[self.at_bs.wavefronts([beams[pair]])[0], 0.0], geometry.aperture
        for shift in aperture.alias_shifts[: None if geometry.wideband else 1]:
            alias = wave.copy()
            alias[ANGLES] += shift
            if not any(shift) or np.hypot(*alias[ANGLES]) <= (1.05 if geometry.tied else 2):
                yield Atom(geometry, geometry.placed(alias), bs_wave)
