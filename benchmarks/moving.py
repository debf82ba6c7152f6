"""Users whose rays turn with their Dopplers, or get new gains: `python -m benchmarks.moving` rewrites docs/tracking.md."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fresnelops.operators import Aperture, point_sources, responses
from fresnelops.operators.arrays import Array, power
from fresnelops.solvers import ArrayMeasurement, Measurement, RisMeasurement

CARRIER_HZ = 28e9


def gaussian(rng: np.random.Generator, *shape: int) -> Array:
    return (rng.normal(size=shape) + 1j * rng.normal(size=shape)) / np.sqrt(2)


@dataclass(kw_only=True)
class MovingUser:
    """Clusters of `rays` each. With `antennas`, three BS paths follow them. `doppler` is the most, in cycles a slot."""

    seed: int = 0
    shape: tuple[int, int] = (1, 128)
    positions_m: Array | None = None
    clusters: int = 3
    rays: int = 1
    antennas: int = 0
    subcarriers: int = 1
    pilots: int = 32
    snr_db: float = 20.0
    doppler: float = 0.04
    known: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        rng = self.rng = np.random.default_rng(self.seed)
        if self.positions_m is None:
            aperture = Aperture(self.shape, CARRIER_HZ)
            self.known = self.known | ({"array_shape": self.shape} if aperture.planar else {})
        else:
            aperture = Aperture.from_positions(self.positions_m, CARRIER_HZ)
            self.known = self.known | {"positions_m": self.positions_m}
        offsets_hz = 4e6 * (np.arange(self.subcarriers) - (self.subcarriers - 1) / 2)
        self.known |= {"carrier_hz": CARRIER_HZ} | (
            {"subcarrier_hz": CARRIER_HZ + offsets_hz} if offsets_hz.any() else {}
        )

        def waves(angles: Array, ranges_m: Array, delays_s: Array) -> Array:
            fronts = point_sources(aperture, angles[0], ranges_m, angles[1] * aperture.planar)
            over_band = [responses(aperture, fronts, frequency_hz=CARRIER_HZ + each) for each in offsets_hz]
            return np.stack(over_band, axis=2) * np.exp(-2j * np.pi * np.outer(delays_s, offsets_hz))[:, None]

        # The two angles, the direction of motion, the range and the delay.
        centres = rng.uniform([-0.6, -0.5, 0, 2, 0], [0.6, 0.5, np.pi, 6, 2e-7], (self.clusters, 5))
        rays = centres.repeat(self.rays, axis=0).T
        rays[:3] += (self.rays > 1) * np.array([[0.05], [0.05], [0.25]]) * rng.normal(size=rays[:3].shape)
        self.waves = waves(rays[:2], rays[3] * aperture.fresnel_distance_m, rays[4])  # rays × N × F
        self.dopplers, self.gains = self.doppler * np.cos(rays[2]), np.exp(2j * np.pi * rng.random(rays.shape[1]))
        at_bs = np.exp(1j * np.pi * np.outer(np.arange(self.antennas), rng.uniform(-1, 1, 3)))
        onward = waves(rng.uniform(-0.6, 0.6, (2, 3)), np.full(3, np.inf), rng.uniform(0, 5e-8, 3))
        self.hop = np.tensordot(at_bs, onward, 1) if self.antennas else 1.0

    def slot(self) -> tuple[Measurement, Array]:
        """The next measurement and its channel."""
        self.gains = self.gains * np.exp(2j * np.pi * self.dopplers)
        return self.measured(self.gains)

    def snapshot(self) -> tuple[Measurement, Array]:
        """The same with new gains."""
        return self.measured(gaussian(self.rng, len(self.gains)))

    def measured(self, gains: Array) -> tuple[Measurement, Array]:
        channel = self.hop * np.tensordot(gains, self.waves, 1)
        pilots = np.exp(2j * np.pi * self.rng.random((self.waves.shape[1], self.pilots)))
        y = (pilots.T if self.antennas else pilots.conj().T) @ channel
        y = y + np.sqrt(power(y).mean() / 10 ** (self.snr_db / 10)) * gaussian(self.rng, *y.shape)
        y, channel = (y, channel) if self.subcarriers > 1 else (y[..., 0], channel[..., 0])
        if self.antennas:
            return RisMeasurement(y=y, ris_phases=pilots, **self.known), channel
        return ArrayMeasurement(y=y, combiner=pilots, **self.known), channel
