"""Links that violate the papers' model: rich scattering, low SNR, structured pilots and calibration errors."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import dft, hadamard

from fresnelops.operators import Aperture, point_sources, responses
from fresnelops.solvers import ArrayMeasurement, Measurement, RisMeasurement

from .measure import CARRIER_HZ

KINDS = ("phases", "one-bit", "on-off", "dft", "hadamard", "identity", "symmetric")


class Draw(NamedTuple):
    measurement: Measurement
    channel: np.ndarray
    noise_variance: float

    def ridge(self):
        """The LMMSE estimate of a white channel, given its true power and the noise variance."""
        measurement, damping = self.measurement, self.noise_variance / np.mean(abs(self.channel) ** 2)
        sensing = measurement.sensing.to_dense()
        inverse = np.linalg.inv(sensing @ sensing.conj().T + damping * np.eye(len(sensing)))
        return measurement.from_cube(measurement.observations @ inverse.T @ sensing.conj())


@dataclass(frozen=True)
class Link:
    """With no `antennas` it is an array link. A hop with no paths is independent Rayleigh fading."""

    shape: tuple[int, int] = (1, 128)
    antennas: int = 16
    pilots: int = 64
    kind: str = "phases"
    snr_db: float = 20
    paths: int = 3
    bs_paths: int = 3
    range_m: float = 10
    subcarriers: int = 1
    element_error_deg: float = 0
    antenna_error_deg: float = 0
    specular: bool = False
    known_noise: bool = False

    def draw(self, seed=0, trial=0):
        rng, surface = np.random.default_rng([seed, trial]), Aperture(self.shape, CARRIER_HZ)
        offsets_hz = 15e6 * (np.arange(self.subcarriers) - self.subcarriers // 2)

        def gaussian(*shape):
            return rng.normal(size=(*shape, 2)) @ [1, 1j] / np.sqrt(2)

        def waves(aperture, count, range_m):
            """F × count × elements."""
            angles = rng.uniform(-1, 1, (2, count)) * [[0.8], [0.4 * aperture.planar]]
            sources = point_sources(aperture, angles[0], range_m * rng.uniform(1, 2, count), angles[1])
            return np.array([responses(aperture, sources, frequency_hz=CARRIER_HZ + hz) for hz in offsets_hz])

        def gains(count):
            return (gaussian(count) * np.exp(2j * np.pi * np.outer(offsets_hz, rng.uniform(0, 25e-9, count))))[:, None]

        def errors(count, degrees):
            return np.exp(np.radians(degrees) * rng.normal(size=(count, 2)) @ [0.3, 1j])

        user = gains(self.paths) @ waves(surface, self.paths, self.range_m)
        user = user if self.paths else gaussian(self.subcarriers, 1, surface.elements)
        hop = gaussian(self.subcarriers, self.antennas, surface.elements) if self.antennas else 1
        if self.antennas and self.bs_paths:
            count = 1 if self.specular else self.bs_paths
            arrivals = waves(Aperture(self.antennas, CARRIER_HZ), count, np.inf).mT * gains(count)
            departures = waves(surface, count, np.inf) ** (not self.specular)
            hop = errors(self.antennas, self.antenna_error_deg)[:, None] * arrivals @ departures
        cube = hop * (1 + user / 5 if self.specular else user) * errors(surface.elements, self.element_error_deg)

        pilots = self._pilots(rng, surface.elements)
        variance = np.mean(abs(cube) ** 2) * np.sum(abs(pilots) ** 2) / self.pilots / 10 ** (self.snr_db / 10)
        y = cube @ pilots + np.sqrt(variance) * gaussian(*cube.shape[:2], self.pilots)
        y, channel = (np.moveaxis(each, 0, -1) if self.subcarriers > 1 else each[0] for each in (y, cube))
        known = {
            "carrier_hz": CARRIER_HZ,
            "array_shape": self.shape,
            "noise_variance": variance if self.known_noise else None,
        }
        known["subcarrier_hz"] = CARRIER_HZ + offsets_hz if self.subcarriers > 1 else None
        if self.antennas:
            return Draw(RisMeasurement(y=y, ris_phases=pilots, **known), channel, variance)
        return Draw(ArrayMeasurement(y=y[0], combiner=pilots.conj(), **known), channel[0], variance)

    def _pilots(self, rng, elements):
        if self.kind in ("dft", "hadamard", "identity"):
            return {"dft": dft, "hadamard": hadamard, "identity": np.eye}[self.kind](elements)[:, : self.pilots] + 0j
        levels = {"phases": np.exp(2j * np.pi * np.arange(997) / 997), "on-off": [0j, 1]}.get(self.kind, [1 + 0j, -1])
        pilots = rng.choice(levels, (elements, self.pilots))
        return pilots * pilots[::-1] if self.kind == "symmetric" else pilots


ARRAY = Link(shape=(1, 256), antennas=0, pilots=128, paths=4)
TESTBED = Link(shape=(16, 16), antennas=1, pilots=256, kind="hadamard", bs_paths=1, range_m=1)
OFF_THE_MODEL = {
    "Cascade, 256 BS antennas, 24 pilots": Link(antennas=256, pilots=24),
    "Array, SNR −10 dB, 256 pilots": replace(ARRAY, snr_db=-10, pilots=256),
    "Cascade, SNR −18 dB": Link(snr_db=-18),
    "Array, i.i.d. Rayleigh fading": replace(ARRAY, paths=0),
    "Cascade, i.i.d. Rayleigh fading, 256 pilots": Link(paths=0, bs_paths=0, pilots=256),
    "Cascade, 64 elements, 30 BS paths, 4 BS antennas, 128 pilots, SNR 30 dB": Link(
        shape=(1, 64), antennas=4, pilots=128, bs_paths=30, snr_db=30
    ),
    "Cascade, BS phase errors of 10°, SNR 30 dB": Link(snr_db=30, antenna_error_deg=10),
    "Cascade, BS phase errors of 120°, 2 BS paths, SNR 30 dB": Link(snr_db=30, antenna_error_deg=120, bs_paths=2),
    "Planar RIS, element errors of 20°, 512 one-bit pilots, SNR 30 dB": replace(
        TESTBED, kind="one-bit", pilots=512, snr_db=30, element_error_deg=20
    ),
    "Planar RIS, element errors of 20°, SNR 30 dB": replace(TESTBED, snr_db=30, element_error_deg=20),
    "Array, 64 elements with errors of 90°, 16 pilots, 16 subcarriers": replace(
        ARRAY, shape=(1, 64), pilots=16, subcarriers=16, element_error_deg=90
    ),
    "Specular, one element at a time": Link(shape=(1, 64), antennas=8, kind="identity", specular=True),
    "Array, 48 elements, 24 DFT beams as pilots": replace(ARRAY, shape=(1, 48), pilots=24, kind="dft"),
    "Planar RIS, 64 Hadamard pilots": replace(TESTBED, pilots=64),
    "Point-symmetric patterns": replace(TESTBED, kind="symmetric"),
}


def any_link(pick):
    """A link whose settings `pick` chooses from tuples. With orthogonal pilots the noise variance is always given."""
    shape, kind = pick(((1, 16), (1, 32), (1, 64), (4, 8), (8, 8))), pick(KINDS)
    orthogonal = kind in ("dft", "hadamard", "identity")
    return Link(
        shape=shape,
        antennas=pick((0, 1, 3, 16)),
        pilots=int(shape[0] * shape[1] * pick((0.5, 1) if orthogonal else (0.25, 0.5, 1, 2.5))),
        kind=kind,
        snr_db=pick((20, -10, 5, 45)),
        paths=pick((2, 1, 6, 25, 0)),
        bs_paths=pick((2, 1, 12, 0)),
        range_m=pick((20, 1)),
        subcarriers=pick((1, 3)),
        element_error_deg=pick((0, 15)),
        antenna_error_deg=pick((0, 15)),
        known_noise=orthogonal or pick((False, True)),
    )
