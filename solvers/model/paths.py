"""Sets of spherical waves on one aperture."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.constants import speed_of_light

from fresnelops.operators import Aperture
from fresnelops.operators.arrays import Array
from fresnelops.operators.jit import kernel
from fresnelops.operators.threads import shares, threaded_map
from fresnelops.operators.waves import BEARING, CURVATURE, DELAY, band_responses

# Two relative changes of a path's gain follow the six parameters of its geometry.
AMPLITUDE, PHASE, PARAMETERS = range(DELAY + 1, DELAY + 4)


class Band:
    """Subcarriers, as offsets from the carrier. Array responses follow each one's wavelength only if it `squints`."""

    def __init__(self, carrier_hz: float, offsets_hz: Array, squints: bool = True) -> None:
        self.carrier_hz, self.offsets_hz, self.squints = carrier_hz, offsets_hz, squints
        self.response_hz = tuple((carrier_hz + squints * offsets_hz).tolist())
        self.cycles_per_m, self.width_hz = np.array(self.response_hz) / speed_of_light, float(np.ptp(offsets_hz))
        # Parameters × F: a path's derivative, over the path times the gradient of its length.
        self.scales = -2j * np.pi * np.array([self.cycles_per_m] * DELAY + [offsets_hz] * 3)
        self.scales[AMPLITUDE], self.scales[PHASE] = 1, 1j

    def squint_beamwidths(self, aperture: Aperture) -> float:
        """How far a path near endfire would move over the band."""
        return self.width_hz / speed_of_light * aperture.spacing_m * max(aperture.shape)


@dataclass(frozen=True, eq=False)
class PathSpace:
    """What the paths of one set have in common."""

    aperture: Aperture
    band: Band
    free: Array  # which of a new path's parameters may move
    precisions: Array  # 2 × 6: the prior's 1/(2 variance) of the geometry, for positive and for negative values
    point_sources: bool = False  # whether a wave comes from where it tilts; on a cascade the other hop adds a tilt

    def paths(self, geometry: Array, gains: Array | complex = 1.0) -> "PathSet":
        """Fully visible paths with these geometries (count × 6)."""
        count, responses = len(geometry), self.responses(geometry)
        shapes = np.ones(responses.shape[:2], complex), np.ones((count, responses.shape[2])), np.zeros(count)
        free = self.free[None].repeat(count, 0)
        return PathSet(self, geometry, np.full(count, gains, complex), free, *shapes, responses)

    def responses(self, geometry: Array) -> Array:
        return band_responses(self.aperture, geometry, self.band.cycles_per_m, self.band.offsets_hz)


@dataclass(eq=False)
class PathSet:
    """Paths, one a row: gain · spectrum[f] · response[f, n] · visibility[n]. It is never changed in place."""

    space: PathSpace
    geometry: Array  # paths × 6: the wavefront, then the delay in seconds
    gains: Array
    free: Array  # paths × 8: which parameters descent may move
    spectra: Array  # paths × F: ones, but for paths that have a gain of their own on each subcarrier
    visibility: Array  # paths × N: zeros and ones, or a complex taper
    shape_nats: Array  # what it costs to describe each path's visibility
    responses: Array  # paths × F × N, of unit modulus: the waves of `geometry`, with their delays

    def __len__(self) -> int:
        return len(self.gains)

    @property
    def _arrays(self) -> tuple[Array, ...]:
        return self.geometry, self.gains, self.free, self.spectra, self.visibility, self.shape_nats, self.responses

    def __getitem__(self, rows: Any) -> "PathSet":
        return PathSet(self.space, *[array[rows] for array in self._arrays])

    def __add__(self, other: "PathSet") -> "PathSet":
        return PathSet(self.space, *map(np.concatenate, zip(self._arrays, other._arrays, strict=True)))

    def but(self, **changes: Any) -> "PathSet":
        """A copy with these fields changed, and with the responses that follow from them."""
        if "geometry" in changes or "space" in changes:
            changes["responses"] = changes.get("space", self.space).responses(changes.get("geometry", self.geometry))
        fields: Any = zip(self.__match_args__, (self.space, *self._arrays), strict=True)
        return PathSet(**dict(fields, **changes))

    def plus(self, step: Array) -> "PathSet":
        """With `step` added to the free parameters, path by path."""
        if not len(step):
            return self
        space, aperture, geometry, gains = self.space, self.space.aperture, self.geometry.copy(), self.gains.copy()
        steps, period = np.zeros(self.free.shape), aperture.angle_period * aperture.carrier_hz
        steps[self.free], period = step, np.inf if space.band.width_hz else period / space.band.response_hz[0]
        _advance(geometry, gains, steps, space.point_sources, period, aperture.shape, aperture.diameter_m)
        shapes = self.spectra, self.visibility, self.shape_nats
        return PathSet(space, geometry, gains, self.free, *shapes, space.responses(geometry))

    @cached_property
    def values(self) -> Array:
        """Paths × F × N."""
        return self.sums(len(self))

    def sums(self, count: int = 1) -> Array:
        """The `values`, or with a `count` of one their sum: count × F × N."""
        sums, visibility = np.zeros((count, *self.responses.shape[1:]), complex), np.ascontiguousarray(self.visibility)
        terms, cuts = (self.responses, self.gains, self.spectra, visibility), shares(sums.shape[2], self.spectra.size)
        threaded_map(lambda cut: _add_paths(*terms, cut.start, cut.stop, sums), cuts)
        return sums

    @cached_property
    def powers(self) -> Array:
        """Each path's mean power over the band and the aperture."""
        _mean_powers(
            self.gains, self.spectra, np.ascontiguousarray(self.visibility), powers := np.empty(len(self.gains))
        )
        return powers


@kernel
def _advance(geometry: Array, gains: Array, steps: Array, tied: bool, period: float, shape: Any, size_m: float) -> None:
    """Where `tied`, a wave comes from where it tilts. No source may come nearer than the aperture's size."""
    for path in range(len(gains)):
        row = geometry[path]
        for column in range(AMPLITUDE):
            row[column] += steps[path, column]
        gains[path] *= complex(1 + steps[path, AMPLITUDE], steps[path, PHASE])
        for axis in range(2 if tied else 0):
            if abs(row[axis]) > period / 2:  # past endfire: the alias, whose phase at the centre may be opposite
                row[axis] -= period * np.sign(row[axis])
                gains[path] *= 1 if shape[1 - axis] % 2 else -1
            row[BEARING + axis] = row[axis]
        reach = np.sqrt(row[BEARING] ** 2 + row[BEARING + 1] ** 2)
        limit = np.sqrt(max(0.0, 1 - max(2e-4, abs(row[CURVATURE]) * size_m)))
        for axis in range(2 if reach > limit else 0):
            row[BEARING + axis] *= limit / reach


@kernel
def _add_paths(waves: Array, gains: Array, spectra: Array, lit: Array, start: int, stop: int, out: Array) -> None:
    """Each path to a row of its own, or all to the only one."""
    for path in range(len(waves)):
        for f in range(waves.shape[1]):
            weight, wave = gains[path] * spectra[path, f], waves[path, f, start:stop]
            row, visibility = out[path % len(out), f, start:stop], lit[path, start:stop]
            for n in range(len(row)):
                row[n] += wave[n] * weight * visibility[n]


@kernel
def _mean_powers(gains: Array, spectra: Array, visibility: Array, out: Array) -> None:
    for path in range(len(out)):
        over_band = over_aperture = 0.0
        for value in spectra[path]:
            over_band += value.real**2 + value.imag**2
        for n in range(visibility.shape[1]):
            over_aperture += visibility[path, n].real ** 2 + visibility[path, n].imag ** 2
        out[path] = abs(gains[path]) ** 2 * over_band * over_aperture / (spectra.shape[1] * visibility.shape[1])
