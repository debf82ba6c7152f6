"""The waves that meet one aperture."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from fresnelops.operators import Aperture
from fresnelops.operators.arrays import Array
from fresnelops.operators.jit import kernel
from fresnelops.operators.threads import shares, threaded_map
from fresnelops.operators.waves import BEARING, CURVATURE, DELAY, band_responses

from .link import Link
from .memo import derived

AMPLITUDE, PHASE = DELAY + 1, DELAY + 2
"""The parameters of a wave that follow the six of its geometry: relative changes of its gain."""

_DEPENDENTS = {
    "geometry": ("responses", "values"),
    "gains": ("values", "energies"),
    "visibility": ("values", "energies"),
    "spectra": ("values", "energies", "selective"),
}


@dataclass(eq=False)
class Bundle:
    """Waves on an aperture, one a row: gain · spectrum[f] · exp(−j2π Δf delay) · response[f, n] · visibility[n].

    Attributes:
        geometry: Waves × 6: the wavefront, then the delay in seconds.
        gains: One complex number a wave.
        free: Waves × 8: which parameters refinement may move.
        spectra: Waves × F: ones, but for waves that have a gain of their own on each subcarrier.
        visibility: Waves × N, or waves × 1 where every wave lights the whole aperture.
        outline_nats: What it costs to describe each wave's visible region.
    """

    link: Link
    aperture: Aperture
    geometry: Array
    gains: Array
    free: Array
    spectra: Array
    visibility: Array
    outline_nats: Array

    def __len__(self) -> int:
        return len(self.gains)

    @property
    def _arrays(self) -> tuple[Array, ...]:
        return self.geometry, self.gains, self.free, self.spectra, self.visibility, self.outline_nats

    def __getitem__(self, rows: Any) -> Bundle:
        return Bundle(self.link, self.aperture, *[array[rows] for array in self._arrays])

    def __add__(self, other: Bundle) -> Bundle:
        bundle = Bundle(self.link, self.aperture, *map(np.concatenate, zip(self._arrays, other._arrays, strict=True)))
        if "responses" in vars(self) and "responses" in vars(other):
            vars(bundle)["responses"] = np.concatenate([self.responses, other.responses])
        return bundle

    def but(self, **changes: Any) -> Bundle:
        """A copy with these fields changed, which keeps what they do not touch."""
        bundle = object.__new__(Bundle)
        bundle.__dict__.update(self.__dict__, **changes)
        for field in changes:
            for stale in _DEPENDENTS.get(field, ()):
                bundle.__dict__.pop(stale, None)
        return bundle

    def on(self, link: Link) -> Bundle:
        """The same waves on another preparation of the measurement, whose squint a flat wave does not feel."""
        return self.but(link=link, geometry=self.geometry) if np.count_nonzero(self.geometry) else self.but(link=link)

    def moved(self, steps: Array) -> Bundle:
        """With `steps` (waves × 8) added to the parameters."""
        if not np.count_nonzero(steps):
            return self
        link, aperture, geometry, gains = self.link, self.aperture, self.geometry.copy(), self.gains.copy()
        period = np.inf if link.wideband else 1 / (link.cycles_per_m[0] * aperture.spacing_m)
        _advance(geometry, gains, steps, not link.cascade, period, aperture.shape, aperture.diameter_m)
        return self.but(geometry=geometry, gains=gains)

    @derived
    def responses(self) -> Array:
        """Waves × F × N, of unit modulus, with the delays."""
        return band_responses(self.aperture, self.geometry, self.link.cycles_per_m, self.link.offsets_hz)

    @derived
    def values(self) -> Array:
        """Waves × F × N."""
        return self._sums(len(self))

    def total(self) -> Array:
        """The sum of the `values`, F × N."""
        return self._sums(1)[0]

    def _sums(self, count: int) -> Array:
        _, subcarriers, elements = self.responses.shape
        sums, visibility = np.zeros((count, subcarriers, elements), complex), np.ascontiguousarray(self.visibility)

        def add(cut: slice) -> None:
            _add_waves(self.responses, self.gains, self.spectra, visibility, cut.start, cut.stop, sums)

        threaded_map(add, shares(elements, len(self) * subcarriers))
        return sums

    @derived
    def selective(self) -> Array:
        """Which waves have a gain of their own on each subcarrier."""
        return (self.spectra != 1).any(axis=1)

    @derived
    def energies(self) -> Array:
        """Each wave's mean power over the band and the aperture."""
        weights = self.gains[:, None] * self.spectra
        sums = np.vecdot(weights, weights).real * np.vecdot(self.visibility, self.visibility).real
        return sums / (self.spectra.shape[1] * self.visibility.shape[1])


def user_wave(link: Link, geometry: Array, gain: complex = 1.0) -> Bundle:
    """A fully visible path from the user, whose angles, curvature, delay and gain may move."""
    aperture = link.aperture
    free = [aperture.elements > 1, aperture.planar, aperture.elements > 2, False, False, link.wideband, True, True]
    return _single(link, aperture, geometry, gain, free, aperture.elements)


def departure_wave(link: Link, geometry: Array, gain: complex, reference: bool = False) -> Bundle:
    """A hop as it leaves the RIS, flat to begin with. The `reference` is held, since only sums with it show."""
    free = [link.aperture.elements > 1, link.aperture.planar, False, False, False, link.wideband, True, True]
    return _single(link, link.aperture, geometry, gain, [False] * 8 if reference else free, 1)


def arrival_wave(link: Link, wavefront: Array) -> Bundle:
    """A hop as it reaches the base station. Its delay and gain are its departure's."""
    free = [link.antennas > 1, link.bs_aperture.planar, *[False] * 6]
    return _single(link, link.bs_aperture, np.append(wavefront, 0), 1.0, free, 1)


def _single(link: Link, aperture: Aperture, geometry: Array, gain: complex, free: list[bool], width: int) -> Bundle:
    gains = np.array([gain], complex)
    return Bundle(link, aperture, geometry[None], gains, np.array([free]), *_plain(link.subcarriers, width))


@lru_cache(maxsize=8)
def _plain(subcarriers: int, width: int) -> tuple[Array, Array, Array]:
    """The spectrum, visibility and outline's cost of one wave that is the same everywhere."""
    return np.ones((1, subcarriers), complex), np.ones((1, width)), np.zeros(1)


@kernel
def _advance(
    geometry: Array, gains: Array, steps: Array, tied: bool, period: float, shape: tuple[int, int], diameter_m: float
) -> None:
    """Where `tied`, a wave comes from where it tilts. No source may come nearer than the aperture's diameter."""
    for wave in range(len(gains)):
        row = geometry[wave]
        for column in range(AMPLITUDE):
            row[column] += steps[wave, column]
        gains[wave] *= complex(1 + steps[wave, AMPLITUDE], steps[wave, PHASE])
        for axis in range(2 if tied else 0):
            if abs(row[axis]) > period / 2:  # past endfire: the alias, whose phase at the centre may be opposite
                row[axis] -= period * np.sign(row[axis])
                gains[wave] *= 1 if shape[1 - axis] % 2 else -1
            row[BEARING + axis] = row[axis]
        reach = np.sqrt(row[BEARING] ** 2 + row[BEARING + 1] ** 2)
        limit = np.sqrt(max(0.0, 1 - max(2e-4, abs(row[CURVATURE]) * diameter_m)))
        if reach > limit:
            row[BEARING] *= limit / reach
            row[BEARING + 1] *= limit / reach


@kernel
def _add_waves(
    responses: Array, gains: Array, spectra: Array, visibility: Array, start: int, stop: int, out: Array
) -> None:
    """Each wave to a row of its own, or all to the only one."""
    for wave in range(len(responses)):
        for f in range(responses.shape[1]):
            weight, response = gains[wave] * spectra[wave, f], responses[wave, f, start:stop]
            row, lit = out[wave % len(out), f, start:stop], visibility[wave, start:stop]
            if visibility.shape[1] == 1:
                for n in range(len(row)):
                    row[n] += response[n] * weight
            else:
                for n in range(len(row)):
                    row[n] += response[n] * weight * lit[n]


def beamwidths_apart(aperture: Aperture, geometries: Array, other: Array) -> Array:
    """How far the angles of some geometries differ from another's, along the axis on which they differ most."""
    apart = np.empty(len(geometries))
    _beamwidths_apart(geometries, other, aperture.shape, aperture.angle_period, apart)
    return apart


@kernel
def _beamwidths_apart(geometries: Array, other: Array, shape: tuple[int, int], period: float, out: Array) -> None:
    for i in range(len(out)):
        across, down = (geometries[i, 0] - other[0]) / period, (geometries[i, 1] - other[1]) / period
        out[i] = max(abs(across - np.rint(across)) * shape[1], abs(down - np.rint(down)) * shape[0])
