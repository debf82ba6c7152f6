"""Sets of spherical waves on one aperture."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.constants import speed_of_light

from fresnelops.operators import Aperture
from fresnelops.operators.arrays import Array
from fresnelops.operators.jit import kernel
from fresnelops.operators.threads import shares, threaded_map
from fresnelops.operators.waves import BEARING, CURVATURE, DELAY, band_responses

AMPLITUDE, PHASE = DELAY + 1, DELAY + 2
"""The parameters of a path that follow the six of its geometry: relative changes of its gain."""

PARAMETERS = PHASE + 1


@dataclass(frozen=True, eq=False)
class Band:
    """Subcarriers, as offsets from the carrier. Array responses follow each one's wavelength only if it `squints`."""

    carrier_hz: float
    offsets_hz: Array
    squints: bool = True

    @cached_property
    def response_hz(self) -> tuple[float, ...]:
        return tuple((self.carrier_hz + self.squints * self.offsets_hz).tolist())

    @cached_property
    def cycles_per_m(self) -> Array:
        return np.array(self.response_hz) / speed_of_light

    @cached_property
    def derivative_scales(self) -> Array:
        """Parameters × F: a path's derivative, over the path times the gradient of its length."""
        scales = np.empty((PARAMETERS, len(self.offsets_hz)), complex)
        scales[:DELAY], scales[DELAY] = -2j * np.pi * self.cycles_per_m, -2j * np.pi * self.offsets_hz
        scales[AMPLITUDE], scales[PHASE] = 1, 1j
        return scales

    @cached_property
    def spread_hz(self) -> float:
        return float(self.offsets_hz.std())

    def squint_beamwidths(self, aperture: Aperture) -> float:
        """How far a path near endfire would move over the band."""
        return float(np.ptp(self.offsets_hz)) / speed_of_light * aperture.spacing_m * max(aperture.shape)


@dataclass(frozen=True, eq=False)
class PathSpace:
    """What the paths of one set have in common.

    Attributes:
        free: Which of a new path's eight parameters may move.
        precisions: 2 × 6: the prior's 1/(2 variance) of the geometry, for positive and for negative values.
        point_sources: Whether a wave comes from where it tilts. On a cascade the other hop adds to the tilt.
        width: The elements of a new path's visibility: all, or one where it is the same everywhere.
    """

    aperture: Aperture
    band: Band
    free: Array
    precisions: Array
    point_sources: bool = False
    width: int = 1

    def paths(
        self, geometry: Array, gains: Array | None = None, visibility: Array | None = None, nats: Array | None = None
    ) -> PathSet:
        """Paths with these geometries (count × 6), by default of unit gain and visible everywhere."""
        count = len(geometry)
        return PathSet(
            self,
            geometry,
            np.ones(count, complex) if gains is None else gains,
            self.free[None].repeat(count, 0),
            np.ones((count, len(self.band.offsets_hz)), complex),
            np.ones((count, self.width)) if visibility is None else visibility,
            np.zeros(count) if nats is None else nats,
            np.zeros(count),
            self.responses(geometry),
        )

    def responses(self, geometry: Array) -> Array:
        return band_responses(self.aperture, geometry, self.band.cycles_per_m, self.band.offsets_hz)

    @cached_property
    def alias_period(self) -> float:
        """The change of direction cosine that leaves a wave as it is; over a band there is none."""
        cycles_per_m = self.band.cycles_per_m
        return np.inf if len(cycles_per_m) > 1 else 1 / (cycles_per_m[0] * self.aperture.spacing_m)

    @cached_property
    def shares_derivatives(self) -> bool:
        """Whether the central subcarrier's derivatives, turned by each path's delay, can stand for the others'.

        The residual stays exact, so a slight squint that they leave out costs a fraction of a percent in variance.
        """
        slight = not self.band.squints or self.band.squint_beamwidths(self.aperture) < 0.2
        return self.point_sources and len(self.band.offsets_hz) > 1 and slight


@dataclass(eq=False)
class PathSet:
    """Paths, one a row: gain · spectrum[f] · response[f, n] · visibility[n]. It is never changed in place.

    Attributes:
        geometry: Paths × 6: the wavefront, then the delay in seconds.
        gains: One complex number a path.
        free: Paths × 8: which parameters descent may move.
        spectra: Paths × F: ones, but for paths that have a gain of their own on each subcarrier.
        visibility: Paths × N or paths × 1: zeros and ones, or a complex taper.
        shape_nats: What it costs to describe each path's visibility.
        shape_unknowns: The complex degrees of freedom of each path's taper.
        responses: Paths × F × N, of unit modulus: the waves of `geometry`, with their delays.
    """

    space: PathSpace
    geometry: Array
    gains: Array
    free: Array
    spectra: Array
    visibility: Array
    shape_nats: Array
    shape_unknowns: Array
    responses: Array

    def __len__(self) -> int:
        return len(self.gains)

    @property
    def _arrays(self) -> tuple[Array, ...]:
        shapes = self.spectra, self.visibility, self.shape_nats, self.shape_unknowns
        return self.geometry, self.gains, self.free, *shapes, self.responses

    def __getitem__(self, rows: Any) -> PathSet:
        return PathSet(self.space, *[array[rows] for array in self._arrays])

    def __add__(self, other: PathSet) -> PathSet:
        if (missing := self.visibility.shape[1] // other.visibility.shape[1]) > 1:
            other = other.but(visibility=other.visibility.repeat(missing, axis=1))
        return PathSet(self.space, *map(np.concatenate, zip(self._arrays, other._arrays, strict=True)))

    def but(self, **changes: Any) -> PathSet:
        """A copy with these fields changed, and with the responses that follow from them."""
        if "geometry" in changes or "space" in changes:
            changes["responses"] = changes.get("space", self.space).responses(changes.get("geometry", self.geometry))
        return replace(self, **changes)

    @cached_property
    def size(self) -> int:
        """Free real parameters."""
        return int(np.count_nonzero(self.free))

    def plus(self, step: Array) -> PathSet:
        """With `step` added to the free parameters, path by path."""
        if not len(step):
            return self
        space, geometry, gains = self.space, self.geometry.copy(), self.gains.copy()
        limits = space.point_sources, space.alias_period, space.aperture.shape, space.aperture.diameter_m
        _advance(geometry, gains, self.free, step, *limits)
        return PathSet(space, geometry, gains, *self._arrays[2:-1], space.responses(geometry))

    def prior(self, gain_precision: float, hessian: Array, gradient: Array) -> float:
        """The Gaussian prior's nats. Its shares of the normal equations' diagonal and right side are filled in."""
        return _prior(self.geometry, self.powers * gain_precision, self.free, self.space.precisions, hessian, gradient)

    @cached_property
    def values(self) -> Array:
        """Paths × F × N."""
        return self._sums(len(self))

    def total(self) -> Array:
        """The sum of the `values`, F × N."""
        return self._sums(1)[0]

    def _sums(self, count: int) -> Array:
        _, subcarriers, elements = self.responses.shape
        sums, visibility = np.zeros((count, subcarriers, elements), complex), np.ascontiguousarray(self.visibility)

        def add(cut: slice) -> None:
            _add_paths(self.responses, self.gains, self.spectra, visibility, cut.start, cut.stop, sums)

        threaded_map(add, shares(elements, len(self) * subcarriers))
        return sums

    @cached_property
    def selective(self) -> Array:
        """Which paths have a gain of their own on each subcarrier."""
        return (self.spectra != 1).any(axis=1)

    @cached_property
    def powers(self) -> Array:
        """Each path's mean power over the band and the aperture."""
        powers = np.empty(len(self))
        _mean_powers(self.gains, self.spectra, np.ascontiguousarray(self.visibility), powers)
        return powers


@kernel
def _advance(
    geometry: Array,
    gains: Array,
    free: Array,
    step: Array,
    point_sources: bool,
    period: float,
    shape: tuple[int, int],
    diameter_m: float,
) -> None:
    """No source may come nearer than the aperture's diameter."""
    taken, change = 0, np.empty(PARAMETERS)
    for path in range(len(gains)):
        row = geometry[path]
        for column in range(PARAMETERS):
            change[column] = step[taken] if free[path, column] else 0.0
            taken += free[path, column]
        for column in range(AMPLITUDE):
            row[column] += change[column]
        gains[path] *= complex(1 + change[AMPLITUDE], change[PHASE])
        for axis in range(2 if point_sources else 0):
            if abs(row[axis]) > period / 2:  # past endfire: the alias, whose phase at the centre may be opposite
                row[axis] -= period * np.sign(row[axis])
                gains[path] *= 1 if shape[1 - axis] % 2 else -1
            row[BEARING + axis] = row[axis]
        reach = np.sqrt(row[BEARING] ** 2 + row[BEARING + 1] ** 2)
        limit = np.sqrt(max(0.0, 1 - max(2e-4, abs(row[CURVATURE]) * diameter_m)))
        if reach > limit:
            row[BEARING] *= limit / reach
            row[BEARING + 1] *= limit / reach


@kernel
def _prior(geometry: Array, gain_nats: Array, free: Array, precisions: Array, hessian: Array, gradient: Array) -> float:
    """The nats of the geometry alone, since those of the gains belong to pairs of paths."""
    nats, taken = 0.0, 0
    for path in range(len(geometry)):
        for column in range(PARAMETERS):
            if column < AMPLITUDE:
                value = geometry[path, column]
                precision = precisions[int(value < 0), column]
                nats += precision * value**2
            else:
                value, precision = 1.0 * (column == AMPLITUDE), gain_nats[path]
            if free[path, column]:
                hessian[taken], gradient[taken] = precision, -precision * value
                taken += 1
    return nats


@kernel
def _mean_powers(gains: Array, spectra: Array, visibility: Array, out: Array) -> None:
    for path in range(len(out)):
        over_band = over_aperture = 0.0
        for f in range(spectra.shape[1]):
            weight = gains[path] * spectra[path, f]
            over_band += weight.real**2 + weight.imag**2
        for n in range(visibility.shape[1]):
            over_aperture += visibility[path, n].real ** 2 + visibility[path, n].imag ** 2
        out[path] = over_band * over_aperture / (spectra.shape[1] * visibility.shape[1])


@kernel
def _add_paths(
    responses: Array, gains: Array, spectra: Array, visibility: Array, start: int, stop: int, out: Array
) -> None:
    """Each path to a row of its own, or all to the only one."""
    for path in range(len(responses)):
        for f in range(responses.shape[1]):
            weight, response = gains[path] * spectra[path, f], responses[path, f, start:stop]
            row, lit = out[path % len(out), f, start:stop], visibility[path, start:stop]
            if visibility.shape[1] == 1:
                weight *= visibility[path, 0]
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
