"""Sets of spherical waves on one aperture."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.constants import speed_of_light

from fresnelops.operators import Aperture
from fresnelops.operators.arrays import Array
from fresnelops.operators.budget import TILE_ENTRIES
from fresnelops.operators.jit import kernel
from fresnelops.operators.rings import spread_elements
from fresnelops.operators.threads import in_shares
from fresnelops.operators.waves import (
    BEARING,
    CURVATURE,
    DELAY,
    NO_PARAMETERS,
    TURNING,
    band_responses,
    foreshortening,
    path_lengths,
)

# A path has six geometric parameters, followed by the relative changes of its amplitude and phase.
AMPLITUDE, PHASE, PARAMETERS = range(DELAY + 1, DELAY + 4)

CLOSEST = 0.6  # the least range, in aperture diameters; a nearer source could lie on an element
DEPTH_TILTS = 0.03, 0.999  # limits on a curved cascade; near 0 and 1 the tilt is not smooth in the bearing
_PROJECTION_STEPS = 8


class Band:
    """Subcarriers, as offsets from the carrier. If `squints`, steering vectors use each one's own wavelength."""

    def __init__(self, carrier_hz: float, offsets_hz: Array, squints: bool = True) -> None:
        self.carrier_hz, self.offsets_hz, self.squints = carrier_hz, offsets_hz, squints
        self.response_hz = tuple((carrier_hz + squints * offsets_hz).tolist())
        self.cycles_per_m, self.width_hz = np.array(self.response_hz) / speed_of_light, float(np.ptp(offsets_hz))
        # Parameters × F: a path's derivative is this scale times the path times the gradient of its length.
        self.scales = -2j * np.pi * np.array([self.cycles_per_m] * DELAY + [offsets_hz] * 3)
        self.scales[AMPLITUDE], self.scales[PHASE] = 1, 1j

    def squint_beamwidths(self, aperture: Aperture) -> float:
        """The beam squint of a path near endfire over the band, in beamwidths."""
        return self.width_hz / speed_of_light * float(aperture.sides_m.max())


@dataclass(frozen=True, eq=False)
class PathSpace:
    """The aperture, band and priors that the paths of one set share."""

    aperture: Aperture
    band: Band
    free: Array  # which parameters of a new path are optimised
    precisions: Array  # 2 × 6: the prior's 1/(2 variance) of the geometry, for positive and for negative values
    point_sources: bool = False  # whether the bearing equals the tilt; on a cascade the other hop adds a tilt
    spreading: bool = False  # whether the amplitude falls with the distance from the source

    def paths(self, geometry: Array, gains: Array | complex = 1.0) -> "PathSet":
        """Fully visible paths with these geometries (count × 6)."""
        responses = self.responses(geometry)
        own_gains, free, spectra, visibility, shape_nats = _plain(responses, self.free)
        own_gains[:] = gains
        return PathSet(self, geometry, own_gains, free, spectra, visibility, shape_nats, responses)

    def responses(self, geometry: Array) -> Array:
        waves = band_responses(self.aperture, geometry, self.band.cycles_per_m, self.band.offsets_hz)
        if self.spreading:
            fronts = geometry[:, :DELAY]
            inverse_ranges = fronts[:, CURVATURE].clip(0) / foreshortening(self.aperture, fronts)
            farther = path_lengths(self.aperture, fronts, NO_PARAMETERS)[0] * inverse_ranges[:, None]
            waves /= (1 + farther).clip(0.2)[:, None]
        return waves

    def moved(self, geometry: Array, steps: Array) -> Array:
        """Geometries (count × 6) after these steps in their leading columns, within the `limits`."""
        free = np.tile(np.arange(PARAMETERS) < steps.shape[1], (len(steps), 1))
        return _advanced(geometry, np.ones(len(steps), complex), free, steps.ravel(), *self.limits)[0]

    def scanned(self, geometry: Array, window: Aperture) -> Array:
        """The geometry (6) in this space that best matches an atom from a scan of the aperture or of a window.

        An atom has the bearing of its ring, and its tilt and curvature compensate for an error in that bearing. On a
        curved or circular aperture, it can therefore differ greatly from the point source with that tilt and curvature.
        """
        if not (window.curved or self._turns_bearing):
            return geometry
        own, sample = replace(self, aperture=window), spread_elements(window)
        target = path_lengths(window, geometry[None, :DELAY], NO_PARAMETERS, elements=sample)[0][0]
        wave, columns = own.moved(geometry[None], np.zeros((1, 1))), self.gradient_columns(np.arange(BEARING))
        units = self.free[:BEARING] / np.array([1, 1, window.diameter_m])
        for _ in range(_PROJECTION_STEPS * self.point_sources):
            (lengths,), (slopes,) = path_lengths(window, wave[:, :DELAY], columns, elements=sample)
            slopes = (slopes - slopes.mean(axis=1, keepdims=True)) * units[:, None]
            step = np.linalg.lstsq(slopes.T, target - lengths, 1e-3)[0]
            wave = own.moved(wave, (step * units)[None] / max(1.0, 3 * abs(step).max()))
        return wave[0]

    def gradient_columns(self, columns: Array) -> Array:
        """These parameter columns, encoded as `path_lengths` expects them."""
        return columns + TURNING * (columns < CURVATURE) if self._turns_bearing else columns

    @property
    def _turns_bearing(self) -> bool:
        """Whether derivatives by the tilt include the change of bearing, which is negligible on a uniform aperture."""
        return self.point_sources and not self.aperture.uniform

    @cached_property
    def limits(self) -> tuple[bool, bool, bool, float, float, int, int, float, float]:
        """The constraints on a step, as the arguments of `_advanced` from `tied` onward."""
        aperture, band = self.aperture, self.band
        across, up = (np.inf, np.inf) if band.width_hz else aperture.periods * aperture.carrier_hz / band.response_hz[0]
        nearest_m, weight = CLOSEST * aperture.diameter_m, aperture.axis_weights[0]
        return self.point_sources, aperture.uniform, aperture.curved, across, up, *aperture.shape, nearest_m, weight


@dataclass(eq=False)
class PathSet:
    """Paths, one per row: gain · spectrum[f] · response[f, n] · visibility[n]. It is never changed in place."""

    space: PathSpace
    geometry: Array  # paths × 6: the wavefront, then the delay in seconds
    gains: Array
    free: Array  # paths × 8: which parameters are optimised
    spectra: Array  # paths × F: ones, a smooth frequency response, or free gains for a path without a delay
    visibility: Array  # paths × N: zeros and ones, or a complex taper
    shape_nats: Array  # the penalty for each path's visibility
    responses: Array  # paths × F × N: the steering vectors with their delays, of unit modulus unless `spreading`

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
        """A copy with these fields changed, and with `responses` recomputed if necessary."""
        if "geometry" in changes or "space" in changes:
            changes["responses"] = changes.get("space", self.space).responses(changes.get("geometry", self.geometry))
        fields = list(map(changes.pop, self.__match_args__, (self.space, *self._arrays)))
        return PathSet(*fields, **changes)

    def plus(self, step: Array) -> "PathSet":
        """With `step` added to the free parameters, path by path."""
        if not len(step):
            return self
        space = self.space
        geometry, gains = _advanced(self.geometry, self.gains, self.free, step, *space.limits)
        responses = space.responses(geometry)
        return PathSet(space, geometry, gains, self.free, self.spectra, self.visibility, self.shape_nats, responses)

    @property
    def values(self) -> Array:
        """Paths × F × N. Large arrays are not cached, because a search holds several models at once."""
        return self._values if self.responses.size <= 2 * TILE_ENTRIES else self.sums(len(self.gains))

    @cached_property
    def _values(self) -> Array:
        return self.sums(len(self.gains))

    def sums(self, count: int = 1) -> Array:
        """The `values`, or with a `count` of one their sum: count × F × N."""
        (_, subcarriers, elements), visibility = self.responses.shape, np.ascontiguousarray(self.visibility)
        sums = np.zeros((count, subcarriers, elements), complex)
        in_shares(_add_paths, elements, self.spectra.size, self.responses, self.gains, self.spectra, visibility, sums)
        return sums

    @cached_property
    def powers(self) -> Array:
        """Each path's mean power over the band and the aperture."""
        return _mean_powers(self.gains, self.spectra, np.ascontiguousarray(self.visibility))


@kernel
def _plain(responses: Array, free: Array) -> tuple[Array, Array, Array, Array, Array]:
    """Uninitialised gains, and the default `free` table, spectra, visibility and `shape_nats` for these responses."""
    count, subcarriers, elements = responses.shape
    table, spectra = np.empty((count, PARAMETERS), np.bool_), np.empty((count, subcarriers), np.complex128)
    for path in range(count):
        for column in range(PARAMETERS):
            table[path, column] = free[column]
        for f in range(subcarriers):
            spectra[path, f] = 1
    return np.empty(count, np.complex128), table, spectra, np.ones((count, elements)), np.zeros(count)


@kernel
def _advanced(
    geometry: Array,
    gains: Array,
    free: Array,
    step: Array,
    tied: bool,
    uniform: bool,
    curved: bool,
    horizontal_period: float,
    vertical_period: float,
    rows: int,
    columns: int,
    closest_m: float,
    weight: float,
) -> tuple[Array, Array]:
    """The geometries and gains after a step. If `tied`, each bearing is set to its tilt.

    Sources are kept in front of the aperture and no nearer than `closest_m`.
    """
    geometry, gains, own, taken = geometry.copy(), gains.copy(), np.empty(PARAMETERS), 0
    for path in range(len(gains)):
        for column in range(PARAMETERS):
            own[column] = step[taken] if free[path, column] else 0.0
            taken += int(free[path, column])
        row = geometry[path]
        forward = np.sqrt(max(1 - row[BEARING] ** 2 - row[BEARING + 1] ** 2, DEPTH_TILTS[0] ** 2))
        forward -= (row[BEARING] * own[BEARING] + row[BEARING + 1] * own[BEARING + 1]) / forward
        for column in range(AMPLITUDE):
            row[column] += own[column]
        if curved and not tied:  # the depth tilt has the largest effect, so keep the step linear in it
            row[BEARING] += 1e-9 * (row[BEARING] == 0)
            forward = min(max(forward, DEPTH_TILTS[0]), DEPTH_TILTS[1])
            stretch = np.sqrt((1 - forward**2) / (row[BEARING] ** 2 + row[BEARING + 1] ** 2))
            row[BEARING], row[BEARING + 1] = row[BEARING] * stretch, row[BEARING + 1] * stretch
        if uniform:
            gains[path] *= complex(1 + own[AMPLITUDE], own[PHASE])
        else:  # off centre, a change of curvature is mostly a change of phase, which the gain must cancel exactly
            gains[path] *= (1 + own[AMPLITUDE]) * complex(np.cos(own[PHASE]), np.sin(own[PHASE]))
        for axis in range(2 if tied else 0):
            period = vertical_period if axis else horizontal_period
            if abs(row[axis]) > period / 2:  # past endfire: wrap to the alias, whose sign at the centre may differ
                row[axis] -= period * np.sign(row[axis])
                gains[path] *= 1 if (rows if axis else columns) % 2 else -1
            row[BEARING + axis] = row[axis]
        across, up = row[BEARING] ** 2, row[BEARING + 1] ** 2
        room = max(0.0, 1 - abs(row[CURVATURE]) * closest_m)  # the range is the foreshortening over the curvature
        shrink = min((1 - 2e-4) / (across + up + 1e-300), room / (weight * across + (1 - weight) * up + 1e-300))
        for axis in range(2 if shrink < 1 else 0):
            row[BEARING + axis] *= np.sqrt(shrink)
    return geometry, gains


@kernel
def _add_paths(start: int, stop: int, waves: Array, gains: Array, spectra: Array, lit: Array, out: Array) -> None:
    """Add each path to its own row of `out`, or all paths to its only row."""
    for path in range(len(waves)):
        for f in range(waves.shape[1]):
            weight, wave = gains[path] * spectra[path, f], waves[path, f, start:stop]
            row, visibility = out[path % len(out), f, start:stop], lit[path, start:stop]
            for n in range(len(row)):
                row[n] += wave[n] * weight * visibility[n]


@kernel
def _mean_powers(gains: Array, spectra: Array, visibility: Array) -> Array:
    out = np.empty(len(gains))
    for path in range(len(out)):
        over_band = over_aperture = 0.0
        for value in spectra[path]:
            over_band += value.real**2 + value.imag**2
        for n in range(visibility.shape[1]):
            over_aperture += visibility[path, n].real ** 2 + visibility[path, n].imag ** 2
        out[path] = abs(gains[path]) ** 2 * over_band * over_aperture / (spectra.shape[1] * visibility.shape[1])
    return out
