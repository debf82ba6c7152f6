"""Clusters of rays, and the channel that they add up to."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from fresnelops.operators.arrays import Array
from fresnelops.operators.budget import tiles

from .propagation import Hop, Waves
from .regions import corner_region


@dataclass(frozen=True, eq=False)
class Cluster:
    """Rays that share a source distance and a visibility region. A line of sight is a cluster of one ray.

    Attributes:
        waves: Its `wavefronts` (rays × 5, see `operators.waves`) at the large aperture.
        gains: Of each ray, with the phase of the aperture's centre and the carrier.
        delays_s: Of each ray.
        source_m: The distance from the aperture's centre at which the rays start.
        corner: The share of the width and of the height that is fully visible, negative if from the last element.
        roll_off: The power beyond that corner falls to exp(−roll_off) at the farthest element.
        at_bs: How the rays arrive at the base station, on that hop of a cascade.
        line_of_sight: Whether this is the direct ray between the two ends of the hop.
    """

    waves: Waves
    gains: Array
    delays_s: Array
    source_m: float
    corner: Array
    roll_off: float
    at_bs: Waves | None = None
    line_of_sight: bool = False

    @property
    def visibility(self) -> Array:
        """The relative amplitude on each element."""
        aperture = self.waves.aperture
        return np.broadcast_to(corner_region(aperture, self.corner, self.roll_off), aperture.elements)


def summed(clusters: Iterable[Cluster], frequencies_hz: Array) -> Array:
    """One hop's channel, subcarriers × BS antennas × elements. It holds a few rays at a time."""
    cube = np.zeros((), complex)
    for cluster in clusters:
        visibility = cluster.visibility
        for rays in tiles(len(cluster.gains), len(frequencies_hz) * len(visibility)):
            hop = Hop(_some(cluster.waves, rays), cluster.gains[rays], cluster.delays_s[rays], visibility)
            channels = hop.channels(frequencies_hz)
            if cluster.at_bs is None:
                cube = cube + channels.sum(axis=1, keepdims=True)
            else:
                cube = cube + _some(cluster.at_bs, rays).responses(frequencies_hz).mT @ channels
    return cube


def _some(waves: Waves, rays: slice) -> Waves:
    return replace(waves, wavefronts=waves.wavefronts[rays])
