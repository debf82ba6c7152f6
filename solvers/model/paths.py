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

# Two relative changes of a path's gain follow the six parameters of its geometry.
AMPLITUDE, PHASE, PARAMETERS = range(DELAY + 1, DELAY + 4)

CLOSEST = 0.6  # of the aperture's diameter: a source any nearer to the centre could lie on an element
DEPTH_TILTS = 0.03, 0.999  # on a curved cascade: at either end, the bearing no longer sets them smoothly
_PROJECTION_STEPS = 8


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
        return self.width_hz / speed_of_light * float(aperture.sides_m.max())


@dataclass(frozen=True, eq=False)
class PathSpace:
    """What the paths of one set have in common."""

    aperture: Aperture
    band: Band
    free: Array  # which of a new path's parameters may move
    precisions: Array  # 2 × 6: the prior's 1/(2 variance) of the geometry, for positive and for negative values
    point_sources: bool = False  # whether a wave comes from where it tilts; on a cascade the other hop adds a tilt
    spreading: bool = False  # whether the amplitude of such a wave falls with the distance from its source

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
        """The wave of this space that is most like an atom (6) of a scan of the aperture, or of a window of it.

        An atom has its ring's bearing, and makes up for a wrong one with its tilt and curvature. On a curved aperture
        or a ring of elements, it may then be nothing like the point source that has those.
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
        """As `path_lengths` takes them."""
        return columns + TURNING * (columns < CURVATURE) if self._turns_bearing else columns

    @property
    def _turns_bearing(self) -> bool:
        """On a uniform aperture, a bearing that follows its tilt changes the wave too little to count."""
        return self.point_sources and not self.aperture.uniform

    @cached_property
    def limits(self) -> tuple[bool, bool, bool, float, float, int, int, float, float]:
        """What a step must respect: `point_sources`, the layout, its periods and shape, a range and a weight."""
        aperture, band = self.aperture, self.band
        across, up = (np.inf, np.inf) if band.width_hz else aperture.periods * aperture.carrier_hz / band.response_hz[0]
        nearest_m, weight = CLOSEST * aperture.diameter_m, aperture.axis_weights[0]
        return self.point_sources, aperture.uniform, aperture.curved, across, up, *aperture.shape, nearest_m, weight


@dataclass(eq=False)
class PathSet:
    """Paths, one a row: gain · spectrum[f] · response[f, n] · visibility[n]. It is never changed in place."""

    space: PathSpace
    geometry: Array  # paths × 6: the wavefront, then the delay in seconds
    gains: Array
    free: Array  # paths × 8: which parameters descent may move
    spectra: Array  # paths × F: ones, a smooth factor, or gains of their own for a path without a delay
    visibility: Array  # paths × N: zeros and ones, or a complex taper
    shape_nats: Array  # what it costs to describe each path's visibility
    responses: (
        Array  # paths × F × N, of unit modulus unless they are `spreading`: the waves of `geometry`, with their delays
    )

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
        """Paths × F × N. Large ones are made anew, since a search holds several models at once."""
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
    """The gains, `free` table, spectra, visibility and shape nats of paths that have nothing but these responses."""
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
    """Where `tied`, a wave comes from where it tilts. No source may pass the horizon, or `closest_m`."""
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
        if curved and not tied:  # the tilt toward the front shows most, so the step is kept linear in it
            row[BEARING] += 1e-9 * (row[BEARING] == 0)
            forward = min(max(forward, DEPTH_TILTS[0]), DEPTH_TILTS[1])
            stretch = np.sqrt((1 - forward**2) / (row[BEARING] ** 2 + row[BEARING + 1] ** 2))
            row[BEARING], row[BEARING + 1] = row[BEARING] * stretch, row[BEARING + 1] * stretch
        if uniform:
            gains[path] *= complex(1 + own[AMPLITUDE], own[PHASE])
        else:  # far from the centre a change of curvature is mostly one of phase, which the gain must undo in full
            gains[path] *= (1 + own[AMPLITUDE]) * complex(np.cos(own[PHASE]), np.sin(own[PHASE]))
        for axis in range(2 if tied else 0):
            period = vertical_period if axis else horizontal_period
            if abs(row[axis]) > period / 2:  # past endfire: the alias, whose phase at the centre may be opposite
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
    """Each path to a row of its own, or all to the only one."""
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
