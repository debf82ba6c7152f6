"""The two papers' links, with every setting open."""

from math import hypot
from typing import Annotated, Any, Literal, Self

import numpy as np
from numpy.random import Generator
from pydantic import Field, FiniteFloat, PositiveInt, model_validator
from scipy.constants import speed_of_light

from fresnelops.operators import Aperture, point_sources
from fresnelops.operators.arrays import Array
from fresnelops.operators.budget import require_memory

from .propagation import Hop, Propagation, Waves
from .regions import interval_regions, markov_regions
from .scenario import Link, Positive, Scenario, Sides, gaussian

# Intercept (dB), exponent and shadowing (dB) at 28 GHz, from Akdeniz et al. (2014).
LINE_OF_SIGHT, SCATTERED = (61.4, 2.0, 5.8), (72.0, 2.92, 8.7)


class PathScenario(Scenario):
    """Partly visible spherical waves from a user to a large aperture.

    Attributes:
        elements: A count for a line, or (rows, columns) for a plane.
        spacing_m: By default half a wavelength.
        paths: How many come from the user.
        range_m: Each path's source is uniformly between these distances from the aperture's centre.
        range_rayleigh: The same in units of the Rayleigh distance 2D²/λ, in its place, for comparing sizes.
        max_angle_deg: Their direction cosines are uniform within this angle of broadside.
        gains: Rayleigh gains of "equal-power", or with 28 GHz "path-loss" and a first path that is line of sight.
        waves: "exact" spherical waves, or their "fresnel" approximation.
        visibility: Subarrays lit by a "markov" chain, an "interval" with hard edges, or one with "gradual" edges.
        visible: The share of the aperture that a path lights.
        subarrays: A count, or (rows, columns).
        switching: p₀₁ + p₁₀ of the Markov chain.
        fade: The width of a gradual edge, as a share of the side.
        subcarriers: How many, `subcarrier_spacing_hz` apart around the carrier.
        subcarrier_hz: Any absolute frequencies, in place of those two.
        hints: Whether estimators are told `subarrays` and the nearest range.
    """

    carrier_hz: Positive = 28e9
    elements: Sides = 128
    spacing_m: Positive | None = None
    paths: PositiveInt = 3
    range_m: tuple[Positive, Positive] = (10.0, 20.0)
    range_rayleigh: tuple[Positive, Positive] | None = None
    max_angle_deg: Annotated[float, Field(ge=0, le=90)] = 60.0
    gains: Literal["equal-power", "path-loss"] = "equal-power"
    waves: Literal["exact", "fresnel"] = "exact"
    visibility: Literal["markov", "interval", "gradual"] = "markov"
    visible: Annotated[float, Field(ge=0.01, le=1)] = 0.875
    subarrays: Sides = 8
    switching: Annotated[float, Field(ge=0, le=1)] = 0.4
    fade: Annotated[float, Field(gt=0, le=1)] = 0.15
    subcarriers: PositiveInt = 1
    subcarrier_spacing_hz: Positive = 12.5e6
    subcarrier_hz: Annotated[tuple[Positive, ...], Field(min_length=1)] | None = None
    hints: bool = True

    @model_validator(mode="after")
    def _check_geometry(self) -> Self:
        if self.range_rayleigh and "range_m" in self.model_fields_set:
            raise ValueError("range_m and range_rayleigh are both set; give one of them")
        if self._ranges_m[0] > self._ranges_m[1]:
            raise ValueError(
                f"the range is {list(self.range_rayleigh or self.range_m)}; give the nearest distance first"
            )
        if self.subcarrier_hz and self.subcarriers > 1:
            raise ValueError("subcarriers and subcarrier_hz are both set; give one of them")
        return self

    @property
    def _aperture(self) -> Aperture:
        return Aperture(self.elements, self.carrier_hz, self.spacing_m)

    @property
    def _ranges_m(self) -> tuple[float, float]:
        if self.range_rayleigh is None:
            return self.range_m
        rayleigh_m = 2 * self._aperture.diameter_m**2 / self._aperture.wavelength_m
        return rayleigh_m * self.range_rayleigh[0], rayleigh_m * self.range_rayleigh[1]

    def _band(self, antennas: int) -> Array:
        count = len(self.subcarrier_hz) if self.subcarrier_hz else self.subcarriers
        cube_bytes = 16.0 * count * self._aperture.elements * (antennas + self.paths)
        require_memory(3 * cube_bytes, "This scenario", "use fewer elements or subcarriers")
        offsets_hz = self.subcarrier_spacing_hz * (np.arange(count) - (count - 1) / 2)
        return np.array(self.subcarrier_hz) if self.subcarrier_hz else self.carrier_hz + offsets_hz

    def _known(self, band: Array) -> dict[str, Any]:
        return {
            "carrier_hz": self.carrier_hz,
            "spacing_m": self.spacing_m,
            "array_shape": self.elements if isinstance(self.elements, tuple) else None,
            "subcarrier_hz": band if self.subcarrier_hz or len(band) > 1 else None,
        } | ({"subarrays": self.subarrays, "min_range_m": self._ranges_m[0]} if self.hints else {})

    def _user_hop(self, rng: Generator) -> Hop:
        for_positions, for_gains, for_regions = rng.spawn(3)
        aperture, ranges_m = self._aperture, for_positions.uniform(*self._ranges_m, self.paths)
        angle, vertical = _directions(for_positions, aperture, self.paths, np.sin(np.radians(self.max_angle_deg)))
        if self.visibility == "markov":
            regions = markov_regions(for_regions, aperture, self.paths, self.visible, self.subarrays, self.switching)
        else:
            fade = self.fade if self.visibility == "gradual" else 0.0
            regions = interval_regions(for_regions, aperture, self.paths, self.visible, fade)
        waves = Waves(aperture, point_sources(aperture, angle, ranges_m, vertical), self.waves == "exact")
        return Hop(waves, self._gains(for_gains, ranges_m), ranges_m / speed_of_light, regions)

    def _gains(self, rng: Generator, distances_m: Array) -> Array:
        fading = gaussian(rng, len(distances_m))
        if self.gains == "equal-power":
            return fading
        intercept, exponent, shadowing = np.array([LINE_OF_SIGHT] + [SCATTERED] * (len(fading) - 1)).T
        loss_db = intercept + 10 * exponent * np.log10(distances_m) + shadowing * rng.normal(size=len(fading))
        return fading * 10 ** (-loss_db / 20)


class ArrayScenario(PathScenario):
    """The ASSBL paper's link: a large array behind an analog combiner."""

    elements: Sides = 256
    pilots: PositiveInt = 128
    snr_db: Annotated[float, Field(ge=-200)] = 15.0
    paths: PositiveInt = 4
    range_m: tuple[Positive, Positive] = (10.0, 50.0)
    visible: Annotated[float, Field(ge=0.01, le=1)] = 0.7

    def _link(self, rng: Generator, trial: int) -> Link:
        propagation = Propagation(self._band(antennas=1), self._user_hop(rng))
        return Link(False, propagation.cube(), self._known(propagation.frequencies_hz), propagation)


class RisScenario(PathScenario):
    """The TS-JBE paper's link. The RIS lies along x at the origin, and the base station along y.

    Attributes:
        bs_antennas: A count for a line, or (rows, columns) for a plane.
        bs_paths: How many go from the RIS to the base station. The first is the line of sight; the others take any
            direction at both ends and are up to `bs_detour_m` longer.
        bs_position_m: (x, y) of the base station.
        bs_curved: Whether this hop's waves are spherical at the RIS too; they are plane otherwise.
    """

    gains: Literal["equal-power", "path-loss"] = "path-loss"
    bs_antennas: Sides = 16
    bs_spacing_m: Positive | None = None
    bs_paths: PositiveInt = 3
    bs_position_m: tuple[FiniteFloat, FiniteFloat] = (-90.0, -30.0)
    bs_detour_m: Annotated[FiniteFloat, Field(ge=0)] = 20.0
    bs_curved: bool = False

    @model_validator(mode="after")
    def _check_position(self) -> Self:
        if not any(self.bs_position_m):
            raise ValueError("bs_position_m is the origin, where the RIS is; move the base station")
        return self

    def _link(self, rng: Generator, trial: int) -> Link:
        bs = Aperture(self.bs_antennas, self.carrier_hz, self.bs_spacing_m)
        band, user = self._band(bs.elements), self._user_hop(rng)
        for_positions, for_gains = rng.spawn(2)
        ris, distance_m = user.waves.aperture, hypot(*self.bs_position_m)
        lengths_m = distance_m + np.r_[0, for_positions.uniform(0, self.bs_detour_m, self.bs_paths - 1)]

        def waves(aperture: Aperture, line_of_sight: float, ranges_m: Array | float) -> Waves:
            angle, vertical = _directions(for_positions, aperture, self.bs_paths, 1.0)
            angle[0], vertical[0] = line_of_sight, 0.0
            return Waves(aperture, point_sources(aperture, angle, ranges_m, vertical), user.waves.exact)

        at_ris = waves(ris, self.bs_position_m[0] / distance_m, lengths_m if self.bs_curved else np.inf)
        at_bs = waves(bs, -self.bs_position_m[1] / distance_m, np.inf)
        onward = Hop(at_ris, self._gains(for_gains, lengths_m), lengths_m / speed_of_light, np.ones(1))
        propagation = Propagation(band, user, onward, at_bs)
        known = self._known(band) | {"bs_shape": bs.shape if bs.planar else None, "bs_spacing_m": self.bs_spacing_m}
        return Link(True, propagation.cube(), known, propagation)


def _directions(rng: Generator, aperture: Aperture, count: int, widest: float) -> tuple[Array, Array]:
    """Direction cosines that are uniform over an interval, or on a plane over a disc."""
    first, second = rng.random((count, 2)).T
    if not aperture.planar:
        return widest * (2 * first - 1), np.zeros(count)
    radius = widest * np.sqrt(first)
    return radius * np.cos(2 * np.pi * second), radius * np.sin(2 * np.pi * second)
