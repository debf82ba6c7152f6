"""Both links with clusters of rays, after the structure of 3GPP TR 38.901 Release 19."""

from dataclasses import replace
from typing import Annotated, Any, Self, TypeAlias

import numpy as np
from numpy.random import Generator
from pydantic import Field, FiniteFloat, NonNegativeInt, PositiveInt, model_validator
from scipy.constants import speed_of_light

from fresnelops.operators import Aperture, point_sources
from fresnelops.operators.arrays import Array

from .clusters import Cluster, summed
from .geometry import ApertureScenario, CascadeScenario, Distances, random_directions
from .hardware import NotNegative
from .propagation import Waves
from .regions import random_corners
from .scenario import Link, Positive, Sides

Degrees: TypeAlias = Annotated[float, Field(ge=0, le=180)]
Share: TypeAlias = Annotated[float, Field(ge=0.01, le=1)]
KFactor: TypeAlias = Annotated[float, Field(le=200)]

_JITTER = 1 / 7  # of the spread: the random offset of a cluster from the angle that follows from its power


class ClusteredScenario(ApertureScenario):
    """A line of sight and clusters of spherical waves from a user to a large aperture.

    h(f) = Σ over clusters and rays of gain · exp(−j2π (f − carrier) delay) · visibility ⊙ response(f). Its mean power
    is 1 on an element that sees every cluster. A draw costs O(rays · elements · subcarriers), in the memory of a few
    channels. Spreads are those of the scattered power, so the K-factor does not move the clusters.

    Attributes:
        k_factor_db: The power of the line of sight over that of all clusters; minus infinity for none.
        clusters, rays: The number of clusters, and of equal-power rays in each.
        delay_spread_s: Cluster delays are exponential with the mean `delay_scaling` times this, and their powers fall
            with delay so that this is about the RMS spread.
        shadowing_db: The standard deviation of each cluster's power about that profile.
        azimuth_spread_deg, elevation_spread_deg: The RMS spread of the clusters' centres, weighted by power.
        cluster_azimuth_spread_deg, cluster_elevation_spread_deg: The RMS spread of the rays in a cluster.
        cluster_delay_spread_s: A ray is later than its cluster by up to twice this.
        specular_clusters: This many of the strongest clusters are specular: their source distance is their path length.
        source_beta: The other sources lie at a share of that length, from the beta distribution with these parameters.
        nearest_source: No source is nearer than this share of the nearest user's range.
        partly_visible: The chance that a cluster, or the line of sight, is visible only in a corner of the aperture.
        visible: That corner's share of the aperture is uniform between these.
        roll_off: The power beyond the corner falls to exp(−roll_off) at the farthest element.
    """

    range_m: Distances = (10.0, 50.0)
    subcarrier_spacing_hz: Positive = 1.44e6
    k_factor_db: KFactor = 9.0
    clusters: PositiveInt = 12
    rays: PositiveInt = 20
    delay_spread_s: Annotated[float, Field(ge=0)] = 65e-9
    delay_scaling: Annotated[FiniteFloat, Field(ge=1, le=20)] = 3.0
    shadowing_db: Annotated[float, Field(ge=0, le=50)] = 3.0
    azimuth_spread_deg: Degrees = 15.0
    elevation_spread_deg: Degrees = 5.0
    cluster_azimuth_spread_deg: Degrees = 3.0
    cluster_elevation_spread_deg: Degrees = 2.0
    cluster_delay_spread_s: Annotated[float, Field(ge=0)] = 5e-9
    specular_clusters: NonNegativeInt = 2
    source_beta: tuple[Positive, Positive] = (1.5, 1.5)
    nearest_source: Share = 0.5
    partly_visible: Annotated[float, Field(ge=0, le=1)] = 0.5
    visible: tuple[Share, Share] = (0.4, 0.9)
    roll_off: NotNegative = 13.0

    @model_validator(mode="after")
    def _check_clusters(self) -> Self:
        if self.visible[0] > self.visible[1]:
            raise ValueError(f"visible is {list(self.visible)}; give the smaller share first")
        for name in ("delay_spread_s", "cluster_delay_spread_s"):
            if getattr(self, name) > 1e-3:
                raise ValueError(f"{name} is {getattr(self, name):g}, over a millisecond; give seconds, as in 65e-9")
        return self

    def _hints(self) -> dict[str, Any]:
        return {"min_range_m": self.nearest_source * self._ranges_m[0]}

    def _user_clusters(self, rng: Generator) -> tuple[Cluster, ...]:
        for_position, for_clusters = rng.spawn(2)
        range_m, widest = for_position.uniform(*self._ranges_m), np.sin(np.radians(self.max_angle_deg))
        angle, vertical = random_directions(for_position, self._aperture, 1, widest)
        return self._hop(for_clusters, self.k_factor_db, range_m, self._ranges_m[0], (angle[0], vertical[0]))

    def _another_user(self, rng: Generator) -> tuple[Cluster, ...]:
        return self._user_clusters(rng)

    def _hop(
        self,
        rng: Generator,
        k_factor_db: float,
        distance_m: float,
        nearest_m: float,
        direction: tuple[float, float],
        bs: tuple[Aperture, float] | None = None,
    ) -> tuple[Cluster, ...]:
        """The line of sight, if any, and then the clusters in order of delay. Row 0 of each table is the former."""
        for_profile, for_angles, for_rays, for_sources, for_regions, for_bs = rng.spawn(6)
        aperture, shape, k_factor = self._aperture, (1 + self.clusters, self.rays), 10 ** (k_factor_db / 10)
        excess_s, powers = self._profile(for_profile)
        lengths_m = distance_m + speed_of_light * np.r_[0, excess_s]

        shares = for_sources.beta(*self.source_beta, self.clusters)
        shares[np.argsort(-powers)[: self.specular_clusters]] = 1
        sources_m = np.maximum(np.r_[1, shares] * lengths_m, self.nearest_source * nearest_m)
        chance, size = for_regions.random((2, shape[0]))
        visible = np.where(chance < self.partly_visible, np.interp(size, (0, 1), self.visible), 1)
        corners = random_corners(for_regions, aperture, visible)

        phases, lags = for_rays.random((2, *shape))
        gains = np.sqrt(np.r_[k_factor, powers / self.rays] / (1 + k_factor))[:, None] * np.exp(2j * np.pi * phases)
        lags[0] = 0
        delays_s = lengths_m[:, None] / speed_of_light + 2 * self.cluster_delay_spread_s * lags

        cosines = self._ray_cosines(for_angles, powers, direction)
        bs_cosines = self._ray_cosines(for_bs, powers, (bs[1], 0.0)) if bs else cosines
        clusters = []
        for row in range(0 if k_factor else 1, shape[0]):
            rays = (row, slice(None if row else 1))
            waves = _waves(aperture, cosines[rays], sources_m[row])
            cluster = Cluster(waves, gains[rays], delays_s[rays], float(sources_m[row]), corners[row], self.roll_off)
            at_bs = _waves(bs[0], bs_cosines[rays], np.inf) if bs else None
            clusters.append(replace(cluster, at_bs=at_bs, line_of_sight=not row))
        return tuple(clusters)

    def _profile(self, rng: Generator) -> tuple[Array, Array]:
        """The clusters' excess delays, ascending from 0, and their powers, which sum to 1."""
        spreads = np.sort(rng.exponential(self.delay_scaling, self.clusters))
        spreads -= spreads[0]
        shadowing = 10 ** (rng.normal(0, self.shadowing_db, self.clusters) / 10)
        powers = np.exp(-spreads * (1 - 1 / self.delay_scaling)) * shadowing
        return self.delay_spread_s * spreads, powers / powers.sum()

    def _ray_cosines(self, rng: Generator, powers: Array, direction: tuple[float, float]) -> Array:
        """(1 + clusters) × rays × 2 direction cosines around the line of sight, which fills row 0."""
        weakness, offsets = np.log(powers.max() / powers), _laplacian_offsets(self.rays)

        def deviations(profile: Array, spread_deg: float, cluster_spread_deg: float) -> Array:
            centres = _unit_spread(rng.choice((-1, 1), len(powers)) * profile, powers)
            centres = _unit_spread(centres + _JITTER * rng.normal(size=len(powers)), powers)
            rays = rng.permuted(np.tile(offsets, (len(powers), 1)), axis=1)
            degrees = spread_deg * (centres - centres[0])[:, None] + cluster_spread_deg * rays
            return np.radians(np.r_[np.zeros((1, self.rays)), degrees])

        # Weaker clusters lie farther out: power is Gaussian over azimuth, and Laplacian over elevation.
        azimuth = deviations(np.sqrt(weakness), self.azimuth_spread_deg, self.cluster_azimuth_spread_deg)
        elevation = deviations(weakness, self.elevation_spread_deg, self.cluster_elevation_spread_deg)
        azimuth += np.arctan2(direction[0], np.sqrt(max(0.0, 1 - direction[0] ** 2 - direction[1] ** 2)))
        elevation += np.arcsin(direction[1])
        return np.stack([np.cos(elevation) * np.sin(azimuth), np.sin(elevation)], axis=-1)


class ClusteredArrayScenario(ClusteredScenario):
    """A large array behind an analog combiner, with a clustered channel."""

    elements: Sides = 256
    pilots: PositiveInt = 128

    def _link(self, rng: Generator, trial: int) -> Link:
        band, clusters = self._band(2), self._user_clusters(rng)
        return Link(False, summed(clusters, band), self._known(band), clusters=clusters)


class ClusteredRisScenario(ClusteredScenario, CascadeScenario):
    """A RIS cascade whose hops are independent clustered channels with the same settings.

    The hop to the base station has its spreads at both ends. Its waves are spherical at the RIS and plane at the base
    station.

    Attributes:
        bs_k_factor_db: That hop's K-factor; minus infinity for no line of sight.
    """

    bs_k_factor_db: KFactor = 9.0

    def _link(self, rng: Generator, trial: int) -> Link:
        bs, (distance_m, toward_bs, toward_ris) = self._bs_aperture, self._line_of_sight
        band, user = self._band(bs.elements + 2), self._user_clusters(rng)
        onward = self._hop(rng, self.bs_k_factor_db, distance_m, distance_m, (toward_bs, 0.0), (bs, toward_ris))
        cube = summed(onward, band)
        cube *= summed(user, band)
        return Link(True, cube, self._known(band), clusters=user, bs_clusters=onward)


def _waves(aperture: Aperture, cosines: Array, range_m: float) -> Waves:
    return Waves(aperture, point_sources(aperture, cosines[:, 0], range_m, cosines[:, 1] * aperture.planar))


def _laplacian_offsets(count: int) -> Array:
    """Equally likely values of a Laplace distribution, with an RMS of 1."""
    levels = (2 * np.arange(count) + 1) / count - 1
    return _unit_spread(-np.sign(levels) * np.log1p(-abs(levels)), np.full(count, 1 / count))


def _unit_spread(values: Array, powers: Array) -> Array:
    """Centred, and scaled to an RMS spread of 1 under these powers. A single value has none."""
    centred = values - powers @ values
    return centred / (np.sqrt(powers @ centred**2) or 1)
