"""The waves that meet one aperture."""

from __future__ import annotations

from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from fresnelops.operators import Aperture
from fresnelops.operators.arrays import Array, power
from fresnelops.operators.jit import kernel
from fresnelops.operators.waves import ANGLES, BEARING, CURVATURE, NO_PARAMETERS, path_lengths, phasors

from .link import Link
from .memo import derived

DELAY, AMPLITUDE, PHASE = 5, 6, 7
"""The parameters of a wave that follow the five of its wavefront. The last two are relative changes of its gain."""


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

    def __getitem__(self, rows: Any) -> Bundle:
        return Bundle(self.link, self.aperture, *(getattr(self, name)[rows] for name in _PER_WAVE))

    def __add__(self, other: Bundle) -> Bundle:
        joined = (np.concatenate([getattr(self, name), getattr(other, name)]) for name in _PER_WAVE)
        bundle = Bundle(self.link, self.aperture, *joined)
        if "responses" in vars(self) and "responses" in vars(other):
            vars(bundle)["responses"] = np.concatenate([self.responses, other.responses])
        return bundle

    def but(self, **changes: Any) -> Bundle:
        """A copy with these fields changed, which keeps what they do not touch."""
        bundle = object.__new__(Bundle)
        bundle.__dict__.update(self.__dict__, **changes)
        if not changes.keys() <= {"free", "outline_nats"}:
            for stale in ("values", "energies", "responses")[: 2 + ("geometry" in changes)]:
                bundle.__dict__.pop(stale, None)
        return bundle

    def moved(self, steps: Array) -> Bundle:
        """With `steps` (waves × 8) added to the parameters."""
        if not steps.any():
            return self
        link, aperture, geometry, gains = self.link, self.aperture, self.geometry.copy(), self.gains.copy()
        period = np.inf if link.wideband else 1 / (link.cycles_per_m[0] * aperture.spacing_m)
        _advance(geometry, gains, steps, not link.cascade, period, aperture.shape, aperture.diameter_m)
        return self.but(geometry=geometry, gains=gains)

    @derived
    def responses(self) -> Array:
        """Waves × F × N, of unit modulus, with the delays."""
        link = self.link
        lengths, _ = path_lengths(self.aperture, self.geometry[:, :DELAY], NO_PARAMETERS)
        if not link.wideband:
            return phasors(lengths, link.cycles_per_m[0])[:, None]
        cycles = lengths[:, None] * link.cycles_per_m[:, None]
        cycles += self.geometry[:, DELAY, None, None] * link.offsets_hz[:, None]
        return phasors(cycles, 1.0)

    @derived
    def values(self) -> Array:
        """Waves × F × N."""
        weights = self.gains[:, None] * self.spectra
        if self.visibility.dtype.kind == "c":  # shadows, which are few and need no kernel
            return self.responses * weights[:, :, None] * self.visibility[:, None]
        values = np.empty_like(self.responses)
        _weigh(self.responses, weights, np.ascontiguousarray(self.visibility), values)
        return values

    @derived
    def energies(self) -> Array:
        """Each wave's mean power over the band and the aperture."""
        lit = np.vecdot(self.visibility, self.visibility).real / self.visibility.shape[1]
        return power(self.gains) * power(self.spectra).mean(axis=1) * lit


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
    gains, spectra = np.array([gain], complex), np.ones((1, link.subcarriers), complex)
    return Bundle(link, aperture, geometry[None], gains, np.array([free]), spectra, np.ones((1, width)), np.zeros(1))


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
def _weigh(responses: Array, weights: Array, visibility: Array, out: Array) -> None:
    for wave in range(len(responses)):
        lit = visibility[wave]
        for f in range(responses.shape[1]):
            response, weight, row = responses[wave, f], weights[wave, f], out[wave, f]
            for n in range(len(row)):
                row[n] = response[n] * weight
            for n in range(len(row) if len(lit) > 1 else 0):
                row[n] = complex(row[n].real * lit[n], row[n].imag * lit[n])


def beamwidths_apart(aperture: Aperture, geometry: Array, other: Array) -> Array:
    """How far the angles of two geometries (… × 6) differ, along the axis on which they differ most."""
    apart = aperture.wrapped(geometry[..., ANGLES] - other[..., ANGLES])
    return abs(apart * aperture.shape[::-1]).max(axis=-1) / aperture.angle_period


_PER_WAVE = [field.name for field in fields(Bundle)][2:]
