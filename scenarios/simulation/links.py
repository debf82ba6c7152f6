"""The array link of the ASSBL paper and the RIS cascade of the TS-JBE paper, with adjustable settings."""

from typing import Annotated, Any, Literal

import numpy as np
from numpy.random import Generator
from pydantic import Field, FiniteFloat, PositiveInt
from scipy.constants import speed_of_light

from fresnelops.operators import Aperture, point_sources
from fresnelops.operators.arrays import Array

from .geometry import ApertureScenario, CascadeScenario, Distances, random_directions
from .propagation import Hop, Propagation, Waves
from .regions import interval_regions, markov_regions
from .scenario import Link, Sides, gaussian

# Intercept (dB), exponent and shadowing (dB) at 28 GHz, from Akdeniz et al. (2014).
LINE_OF_SIGHT, SCATTERED = (61.4, 2.0, 5.8), (72.0, 2.92, 8.7)


class PathScenario(ApertureScenario):
    """Partly visible spherical waves from a user to a large aperture.

    Attributes:
        paths: The number of paths from the user.
        gains: Rayleigh gains of "equal-power", or with 28 GHz "path-loss" and a first path that is line of sight.
        waves: "exact" spherical waves, or their "fresnel" approximation.
        visibility: Each path's visibility region: subarrays chosen by a "markov" chain, an "interval" with hard edges,
            or one with "gradual" edges.
        visible: The share of the aperture that lies in a path's visibility region.
        subarrays: A count, or (rows, columns).
        switching: p₀₁ + p₁₀ of the Markov chain.
        fade: The width of a gradual edge, as a share of the side.
    """

    paths: PositiveInt = 3
    gains: Literal["equal-power", "path-loss"] = "equal-power"
    waves: Literal["exact", "fresnel"] = "exact"
    visibility: Literal["markov", "interval", "gradual"] = "markov"
    visible: Annotated[float, Field(ge=0.01, le=1)] = 0.875
    subarrays: Sides = 8
    switching: Annotated[float, Field(ge=0, le=1)] = 0.4
    fade: Annotated[float, Field(gt=0, le=1)] = 0.15

    def _hints(self) -> dict[str, Any]:
        return {"subarrays": self.subarrays, "min_range_m": self._ranges_m[0]}

    def _user_hop(self, rng: Generator) -> Hop:
        for_positions, for_gains, for_regions = rng.spawn(3)
        aperture, ranges_m = self._aperture, for_positions.uniform(*self._ranges_m, self.paths)
        angle, vertical = random_directions(for_positions, aperture, self.paths, np.sin(np.radians(self.max_angle_deg)))
        if self.visibility == "markov":
            regions = markov_regions(for_regions, aperture, self.paths, self.visible, self.subarrays, self.switching)
        else:
            fade = self.fade if self.visibility == "gradual" else 0.0
            regions = interval_regions(for_regions, aperture, self.paths, self.visible, fade)
        waves = Waves(aperture, point_sources(aperture, angle, ranges_m, vertical), self.waves == "exact")
        return Hop(waves, self._gains(for_gains, ranges_m), ranges_m / speed_of_light, regions)

    def _another_user(self, rng: Generator) -> Hop:
        return self._user_hop(rng)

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
    range_m: Distances = (10.0, 50.0)
    visible: Annotated[float, Field(ge=0.01, le=1)] = 0.7

    def _link(self, rng: Generator, trial: int) -> Link:
        propagation = Propagation(self._band(1 + self.paths), self._user_hop(rng))
        return Link(False, propagation.cube(), self._known(propagation.frequencies_hz), propagation)


class RisScenario(PathScenario, CascadeScenario):
    """The TS-JBE paper's link. The RIS lies along x at the origin, and the base station along y.

    Attributes:
        bs_paths: The number of paths to the base station. The first is the line of sight; the others take any
            direction at both ends and are up to `bs_detour_m` longer.
        bs_curved: Whether this hop's waves are spherical at the RIS too; they are plane otherwise.
    """

    gains: Literal["equal-power", "path-loss"] = "path-loss"
    bs_paths: PositiveInt = 3
    bs_detour_m: Annotated[FiniteFloat, Field(ge=0)] = 20.0
    bs_curved: bool = False

    def _link(self, rng: Generator, trial: int) -> Link:
        bs = self._bs_aperture
        band, user = self._band(bs.elements + self.paths), self._user_hop(rng)
        for_positions, for_gains = rng.spawn(2)
        ris, (distance_m, toward_bs, toward_ris) = user.waves.aperture, self._line_of_sight
        lengths_m = distance_m + np.r_[0, for_positions.uniform(0, self.bs_detour_m, self.bs_paths - 1)]

        def waves(aperture: Aperture, line_of_sight: float, ranges_m: Array | float) -> Waves:
            angle, vertical = random_directions(for_positions, aperture, self.bs_paths, 1.0)
            angle[0], vertical[0] = line_of_sight, 0.0
            return Waves(aperture, point_sources(aperture, angle, ranges_m, vertical), user.waves.exact)

        at_ris = waves(ris, toward_bs, lengths_m if self.bs_curved else np.inf)
        at_bs = waves(bs, toward_ris, np.inf)
        onward = Hop(at_ris, self._gains(for_gains, lengths_m), lengths_m / speed_of_light, np.ones(1))
        propagation = Propagation(band, user, onward, at_bs)
        return Link(True, propagation.cube(), self._known(band), propagation)
