"""What every scenario shares: from a channel to a seeded trial, through pilots and noise."""

import json
from dataclasses import dataclass, replace
from typing import Annotated, Any, Self, TypeAlias

import numpy as np
from numpy.random import Generator
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from fresnelops.operators import PhaseCodes
from fresnelops.operators.arrays import Array, power
from fresnelops.solvers import ArrayMeasurement, Measurement, Path, RisMeasurement

from ..settings import Settings
from .clusters import Cluster
from .pilots import PilotKind, draw_pilots
from .propagation import Propagation

Sides: TypeAlias = PositiveInt | tuple[PositiveInt, PositiveInt]
Positive: TypeAlias = Annotated[PositiveFloat, Field(allow_inf_nan=False)]
Spacing: TypeAlias = Positive | tuple[Positive, Positive]
Positions: TypeAlias = Annotated[tuple[tuple[float, ...], ...], Field(min_length=1)]


@dataclass(frozen=True, eq=False)
class Trial:
    """A measurement, which is all that an estimator may see, and the truth behind it.

    Attributes:
        channel: The true channel, in the shape of an estimate's.
        noise_variance: Per complex sample, or per antenna with `rf_chains`.
        propagation: The true paths, unless the channel is clustered or came from a file.
        direct_path: M (× F), where the scenario has one.
        clusters, bs_clusters: Of a clustered channel: those from the user, and those on to the base station.
    """

    measurement: Measurement
    channel: Array
    noise_variance: float
    propagation: Propagation | None = None
    direct_path: Array | None = None
    clusters: tuple[Cluster, ...] = ()
    bs_clusters: tuple[Cluster, ...] = ()

    @property
    def paths(self) -> tuple[Path, ...]:
        """The true paths as an estimator would report them, strongest first."""
        return self.propagation.paths(self.measurement) if self.propagation else ()


@dataclass(frozen=True, eq=False)
class Link:
    """A channel cube (subcarriers × BS antennas × elements), and the measurement's fields that describe its link."""

    cascade: bool
    cube: Array
    known: dict[str, Any]
    propagation: Propagation | None = None
    clusters: tuple[Cluster, ...] = ()
    bs_clusters: tuple[Cluster, ...] = ()


def gaussian(rng: Generator, *shape: int) -> Array:
    """Circular complex normal numbers of unit variance."""
    return rng.normal(scale=np.sqrt(0.5), size=(*shape, 2)).view(complex)[..., 0]


class Scenario(Settings):
    """How a channel is observed. A subclass says where the channel comes from.

    Attributes:
        pilots: RIS configurations on a cascade, and combiner outputs on an array.
        pilot_kind: Independent "phases"; "on-off" elements; distinct "dft" rows; the "selection" of one element a
            pilot; or a randomised "subsampled-dft", which is never stored. A combiner's columns have norm 1 at most.
            A "digital" array has no combiner, and as many outputs as elements whatever `pilots` says.
        phase_bits: The resolution of "phases"; 0 is continuous.
        snr_db: The mean noiseless power of a sample over its noise variance; infinite for no noise.
        rf_chains: On an array, noise enters at the antennas and is combined this many outputs at a time; with 0 it is
            white in `y`.
        direct_path_db: On a cascade, the power of a direct user-to-BS path over the mean reflected power.
        known_noise: Whether estimators are told the noise variance.
    """

    pilots: PositiveInt = 64
    pilot_kind: PilotKind = "phases"
    phase_bits: Annotated[int, Field(ge=0, le=16)] = 0
    snr_db: Annotated[float, Field(ge=-200)] = 20.0
    rf_chains: NonNegativeInt = 0
    direct_path_db: Annotated[float, Field(le=200)] = -np.inf
    known_noise: bool = False

    @model_validator(mode="after")
    def _check_resolution(self) -> Self:
        if self.phase_bits and self.pilot_kind != "phases":
            raise ValueError(f"phase_bits applies to pilot_kind 'phases', not to {self.pilot_kind!r}; leave it out")
        return self

    def _link(self, rng: Generator, trial: int) -> Link:
        raise NotImplementedError

    def identity(self) -> dict[str, Any]:
        """Everything that decides the draws besides the seed, as JSON values."""
        return json.loads(self.model_dump_json())

    def draw(self, seed: int = 0, trial: int = 0) -> Trial:
        """One trial, which depends on the settings, `seed` and `trial` alone.

        Channel, pilots and noise have generators of their own, so a change in one leaves the others as they were.
        """
        if min(seed, trial) < 0:
            raise ValueError(f"seed and trial count from 0, and are {seed} and {trial}")
        for_channel, for_pilots, for_noise, for_direct_path = np.random.default_rng([seed, trial]).spawn(4)
        link = self._link(for_channel, trial)
        blank = self._blank_measurement(link, for_pilots)
        clean = blank.observe(link.cube)
        received = float(power(clean).mean())
        variance = received * 10 ** (-self.snr_db / 10)
        noise = gaussian(for_noise, *clean.shape[::-1]).T
        if self.rf_chains:
            variance /= float(np.mean(blank.pilots.column_norms() ** 2))
            noise = self._combined(noise, blank)
        cube, direct_path = clean + np.sqrt(variance) * noise, None
        if self.direct_path_db > -np.inf:
            constant = gaussian(for_direct_path, *clean.shape[:2], 1)
            constant *= np.sqrt(received * 10 ** (self.direct_path_db / 10) / power(constant).mean())
            cube, direct_path = cube + constant, constant.T.reshape(blank.y[:, 0].shape)

        told: dict[str, Any] = {"noise_variance": variance} if self.known_noise else {}
        told |= {"rf_chains": self.rf_chains} if self.rf_chains else {}
        measurement = replace(blank, y=np.ascontiguousarray(cube.transpose(1, 2, 0)).reshape(blank.y.shape), **told)
        channel = measurement.from_cube(link.cube)
        return Trial(measurement, channel, variance, link.propagation, direct_path, link.clusters, link.bs_clusters)

    def _blank_measurement(self, link: Link, rng: Generator) -> Measurement:
        """The measurement with its pilots, white noise, and zeros for `y`."""
        if self.rf_chains and link.cascade:
            raise ValueError("rf_chains applies to the array link, not to a cascade; leave it out")
        if self.direct_path_db > -np.inf and not link.cascade:
            raise ValueError("direct_path_db applies to a cascade, not to the array link; leave it out")
        subcarriers, antennas, elements = link.cube.shape
        band = () if link.known.get("subcarrier_hz") is None else (subcarriers,)
        if self.pilot_kind == "digital":
            if link.cascade or self.rf_chains:
                raise ValueError("pilot_kind 'digital' applies to the array link, without rf_chains; choose another")
            return ArrayMeasurement(y=np.zeros((elements, *band), complex), **link.known)
        pilots = draw_pilots(rng, self.pilot_kind, elements, self.pilots, self.phase_bits)
        if link.cascade:
            y = np.zeros((antennas, self.pilots, *band), complex)
            return RisMeasurement(y=y, ris_phases=pilots, phase_bits=self.phase_bits or None, **link.known)
        if self.phase_bits:
            pilots = PhaseCodes(pilots, self.phase_bits).to_dense()
        combiner = pilots if self.pilot_kind == "selection" else pilots / np.sqrt(elements)
        return ArrayMeasurement(y=np.zeros((self.pilots, *band), complex), combiner=combiner, **link.known)

    def _combined(self, white: Array, blank: Measurement) -> Array:
        """Noise with the covariance WₜᴴWₜ in each slot t, which is what combining white antenna noise gives."""
        slots = np.split(np.arange(self.pilots), range(self.rf_chains, self.pilots, self.rf_chains))
        for slot in slots:
            values, vectors = np.linalg.eigh(blank.pilots.gram(slot))
            root = vectors * np.sqrt(values.clip(0)) @ vectors.conj().T
            white[..., slot] = white[..., slot] @ root.T
        return white
