"""Tracking of moving users, and snapshots with independent gains: the tables of docs/tracking.md.

python -m benchmarks.moving
"""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import product
from typing import Any

import numpy as np

from fresnelops.operators import Aperture, point_sources, responses
from fresnelops.operators.arrays import Array, power
from fresnelops.scenarios import nmse
from fresnelops.solvers import ArrayMeasurement, Measurement, RisMeasurement, estimate
from fresnelops.solvers.channel.tracking import estimate_snapshots

from .measure import table, write_into

CARRIER_HZ = 28e9


def gaussian(rng: np.random.Generator, *shape: int) -> Array:
    return (rng.normal(size=shape) + 1j * rng.normal(size=shape)) / np.sqrt(2)


@dataclass(kw_only=True)
class MovingUser:
    """A user with `clusters` of `rays` each, and a maximum Doppler frequency of `doppler` cycles per slot.

    With `antennas`, the link is a cascade with three BS paths.
    """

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
        """A measurement with independent gains, and its channel."""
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


RICH = {"clusters": 5, "rays": 20}
USERS: dict[str, dict[str, Any]] = {
    "Array, three paths": {},
    "Array, three paths, 30 km/h": {"doppler": 0.4},
    "12 × 12 array, three paths": {"shape": (12, 12)},
    "Cascade, three paths": {"antennas": 8},
    "Array, five clusters": RICH,
    "Array, five clusters, 30 km/h": RICH | {"doppler": 0.4},
    "12 × 12 array, five clusters": RICH | {"shape": (12, 12)},
    "Array, five clusters, 8 subcarriers": RICH | {"subcarriers": 8},
    "Cascade, three clusters": {"rays": 20, "antennas": 8},
}


def timed(run: Callable[..., Any], *arguments: Any, **options: Any) -> tuple[Any, float]:
    start = time.process_time()
    return run(*arguments, **options), time.process_time() - start


def decibels(values: Any) -> str:
    return f"{10 * np.log10(np.mean(values)):.1f}".replace("-", "−")


def tracked(users: int, slots: int = 20, scored: int = 4) -> str:
    rows = []
    for name, settings in USERS.items():
        runs = []
        for seed in range(users):
            user, result = MovingUser(seed=seed, pilots=48, **settings), None
            for slot in range(slots):
                measurement, channel = user.slot()
                result, seconds = timed(estimate, measurement, prior=result)
                if slot >= slots - scored:
                    alone, alone_seconds = timed(estimate, measurement)
                    errors = nmse(alone.channel, channel), nmse(result.channel, channel), result.expected_nmse
                    runs.append((*errors, alone_seconds, seconds))
        columns = np.transpose(runs)
        rows.append([name, *map(decibels, columns[:3]), *(f"{1e3 * each.mean():,.0f}" for each in columns[3:])])
    return table(
        [
            "Link and channel",
            "Single-slot NMSE, dB",
            "Tracked NMSE, dB",
            "Tracked `expected_nmse`, dB",
            "Single-slot time, ms",
            "Tracked time, ms",
        ],
        rows,
    )


def snapshots() -> str:
    rows = []
    for name, count in product(("Array, three paths", "Cascade, three paths", "Array, five clusters"), (8, 80)):
        user = MovingUser(pilots=48, **USERS[name])
        measurements, channels = zip(*(user.snapshot() for _ in range(count)), strict=True)
        results, seconds = timed(estimate_snapshots, measurements)
        errors = [
            [nmse(r.channel, h) for r, h in zip(each, channels, strict=True)]
            for each in (map(estimate, measurements), results)
        ]
        expected = decibels([result.expected_nmse for result in results])
        rows.append([name, str(count), *map(decibels, errors), expected, f"{1e3 * seconds / count:,.0f}"])
    return table(
        [
            "Link and channel",
            "Snapshots",
            "Separate NMSE, dB",
            "Joint NMSE, dB",
            "Joint `expected_nmse`, dB",
            "Joint time per snapshot, ms",
        ],
        rows,
    )


if __name__ == "__main__":
    estimate_snapshots([MovingUser(antennas=8).snapshot()[0]] * 2)  # so that no timing includes loading kernels
    write_into("tracking.md", "snapshots", snapshots())
    write_into("tracking.md", "tracked", tracked(users=2))
