"""What every scenario shares: from a channel to a seeded trial, through pilots and noise."""

import json
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Any, Self, TypeAlias

import numpy as np
from numpy.random import Generator
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from fresnelops.operators import PhaseCodes
from fresnelops.operators.arrays import Array, power
from fresnelops.solvers import ArrayMeasurement, Measurement, Path, RisMeasurement

from .clusters import Cluster
from .hardware import Hardware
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
        channel: The true channel, in the shape of an estimate's: with the elements' gains, at the pilots' mean phase.
        noise_variance: Per complex sample, or per antenna with `rf_chains`.
        propagation: The true paths, unless the channel is clustered or came from a file.
        direct_path: M (× F), where the scenario has one.
        clusters, bs_clusters: Of a clustered channel: those from the user, and those on to the base station.
        pilot_phases, element_gains, ris_states: Where the hardware is not ideal: the radians added to each pilot, each
            element's complex gain, and each code's coefficient.
    """

    measurement: Measurement
    channel: Array
    noise_variance: float
    propagation: Propagation | None = None
    direct_path: Array | None = None
    clusters: tuple[Cluster, ...] = ()
    bs_clusters: tuple[Cluster, ...] = ()
    pilot_phases: Array | None = None
    element_gains: Array | None = None
    ris_states: Array | None = None

    @cached_property
    def calibrated(self) -> Measurement:
        """The measurement without its drift, and with the true states."""
        measurement = self.measurement if self.pilot_phases is None else self.measurement.turned(-self.pilot_phases)
        return _with_states(measurement, self.ris_states)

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


def _with_states(measurement: Measurement, states: Array | None) -> Measurement:
    if states is None or not isinstance(measurement, RisMeasurement):
        return measurement
    return replace(measurement, ris_states=states)


def gaussian(rng: Generator, *shape: int) -> Array:
    """Circular complex normal numbers of unit variance."""
    return rng.normal(scale=np.sqrt(0.5), size=(*shape, 2)).view(complex)[..., 0]


class Scenario(Hardware):
    """How a channel is observed, with the impairments of `Hardware`. A subclass says where the channel comes from.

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
        if not (self._ideal_states or self.phase_bits):
            raise ValueError("the settings state_... describe the codes of a surface; give phase_bits too")
        return self

    def _link(self, rng: Generator, trial: int) -> Link:
        raise NotImplementedError

    def identity(self) -> dict[str, Any]:
        """Everything that decides the draws besides the seed, as JSON values."""
        return json.loads(self.model_dump_json())

    def draw(self, seed: int = 0, trial: int = 0) -> Trial:
        """One trial, which depends on the settings, `seed` and `trial` alone.

        Channel, pilots, noise and impairments have their own generators, so a change in one leaves the others alone.
        """
        if min(seed, trial) < 0:
            raise ValueError(f"seed and trial count from 0, and are {seed} and {trial}")
        rng = np.random.default_rng([seed, trial])
        for_channel, for_pilots, for_noise, for_direct_path, for_drift, for_elements = rng.spawn(6)
        link = self._link(for_channel, trial)
        blank = self._blank_measurement(link, for_pilots)
        gains = self._element_gains(for_elements, link.cube.shape[-1])
        states = None if self._ideal_states else self._states(self.phase_bits, blank.frequencies_hz)
        channel, actual = link.cube if gains is None else link.cube * gains, _with_states(blank, states)
        clean = actual.observe(channel)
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
        if (phases := self._pilot_phases(for_drift, cube.shape[-1], self.rf_chains or 1)) is not None:
            cube = cube * np.exp(1j * phases)
        y = np.ascontiguousarray(cube.transpose(1, 2, 0)).reshape(blank.y.shape)
        return Trial(
            replace(actual if self.known_states else blank, y=y, **told),
            blank.from_cube(channel),
            variance,
            link.propagation,
            direct_path,
            link.clusters,
            link.bs_clusters,
            pilot_phases=phases,
            element_gains=gains,
            ris_states=getattr(actual, "ris_states", None),
        )

    def _blank_measurement(self, link: Link, rng: Generator) -> Measurement:
        """The measurement with its pilots, white noise, and zeros for `y`."""
        if self.rf_chains and link.cascade:
            raise ValueError("rf_chains applies to the array link, not to a cascade; leave it out")
        if self.direct_path_db > -np.inf and not link.cascade:
            raise ValueError("direct_path_db applies to a cascade, not to the array link; leave it out")
        if not (self._ideal_states or link.cascade):
            raise ValueError("the settings state_... apply to a cascade, not to the array link; leave them out")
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
