"""What every scenario shares: from a channel to a seeded trial, through pilots and noise."""

import json
import os
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Any, Self, TypeAlias

import numpy as np
from numpy.random import Generator
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, field_validator, model_validator

from fresnelops.operators import PhaseCodes
from fresnelops.operators.arrays import Array, power
from fresnelops.solvers import ArrayMeasurement, Measurement, Path, RisMeasurement, estimate
from fresnelops.solvers.channel.pilot_design import design_as_measured
from fresnelops.solvers.channel.validation import phase_bits_of_coefficients

from .clusters import Cluster, summed
from .groups import Group
from .hardware import Hardware
from .pilots import RANDOM, PilotKind, PilotSource, draw_pilots, names_file, own_pilots, source_identity
from .propagation import Hop, Propagation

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

    def with_user(self, user: Hop | tuple[Cluster, ...]) -> "Link":
        """With these paths or clusters from the user, and the same hop to the base station."""
        if isinstance(user, Hop):
            assert self.propagation
            propagation = replace(self.propagation, user=user)
            return replace(self, cube=propagation.cube(), propagation=propagation)
        band = self.known["subcarrier_hz"]
        band = np.array([self.known["carrier_hz"]]) if band is None else band
        onward = summed(self.bs_clusters, band) if self.cascade else 1
        return replace(self, cube=onward * summed(user, band), clusters=user)

    def moved(self, rng: Generator, wavelengths: float) -> "Link":
        """With the user this far along a line. `rng` draws the direction in which each ray leaves, in a plane."""

        def turned(gains: Array) -> Array:
            return gains * np.exp(2j * np.pi * wavelengths * np.cos(rng.uniform(0, np.pi, len(gains))))

        if self.propagation:
            return self.with_user(replace(self.propagation.user, gains=turned(self.propagation.user.gains)))
        return self.with_user(tuple(replace(cluster, gains=turned(cluster.gains)) for cluster in self.clusters))


def _with_states(measurement: Measurement, states: Array | None) -> Measurement:
    if states is None or not isinstance(measurement, RisMeasurement):
        return measurement
    return replace(measurement, ris_states=states)


def gaussian(rng: Generator, *shape: int) -> Array:
    """Circular complex normal numbers of unit variance."""
    return rng.normal(scale=np.sqrt(0.5), size=(*shape, 2)).view(complex)[..., 0]


class Scenario(Hardware, Group):
    """How a channel is observed, with the impairments of `Hardware`, and in a `Group` of measurements.

    A subclass supplies the channel.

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
        fixed_pilots: Whether every trial has the same pilots. They then depend on the seed alone.
        pilots_from: "random"; or the user's elements × pilots matrix, from FILE, FILE:VARIABLE or a function
            f(rng, elements, count), given as `module:function` or as itself. With `phase_bits` it holds integer codes.
            All columns of a file are used unless `pilots` is set. A combiner is scaled to a largest column norm of 1.
        designed_pilots: This many of the `pilots`, the last ones, come from `design_pilots` on the estimate that
            `gridless` makes from the others. The noise is that which random pilots would have at `snr_db`.
    """

    pilots: PositiveInt = 64
    pilot_kind: PilotKind = "phases"
    phase_bits: Annotated[int, Field(ge=0, le=16)] = 0
    snr_db: Annotated[float, Field(ge=-200)] = 20.0
    rf_chains: NonNegativeInt = 0
    direct_path_db: Annotated[float, Field(le=200)] = -np.inf
    known_noise: bool = False
    fixed_pilots: bool = False
    pilots_from: PilotSource = RANDOM
    designed_pilots: NonNegativeInt = 0

    @field_validator("pilots_from", mode="before")
    @classmethod
    def _as_text(cls, source: Any) -> Any:
        return os.fspath(source) if isinstance(source, os.PathLike) else source

    @model_validator(mode="after")
    def _check_own_pilots(self) -> Self:
        if self.pilots_from != RANDOM and (self.designed_pilots or self.pilot_kind != "phases"):
            other = "designed_pilots" if self.designed_pilots else "pilot_kind"
            raise ValueError(f"pilots_from and {other} both choose the pilots; give one of them")
        return self

    @model_validator(mode="after")
    def _check_design(self) -> Self:
        if not self.designed_pilots:
            return self
        if self.pilot_kind != "phases":
            raise ValueError(
                f"designed_pilots applies to pilot_kind 'phases', not to {self.pilot_kind!r}; leave it out"
            )
        if (first := self.pilots - self.designed_pilots) < 1:
            raise ValueError(
                f"designed_pilots is {self.designed_pilots} of {self.pilots} pilots; leave some to start from"
            )
        if first % (self.rf_chains or 1):
            raise ValueError(
                f"the {first} pilots before the designed ones must fill slots of {self.rf_chains} rf_chains"
            )
        return self

    @model_validator(mode="after")
    def _check_resolution(self) -> Self:
        if self.phase_bits and self.pilot_kind != "phases":
            raise ValueError(f"phase_bits applies to pilot_kind 'phases', not to {self.pilot_kind!r}; leave it out")
        if not (self._ideal_states or self.phase_bits):
            raise ValueError("the settings state_... describe the codes of a surface; give phase_bits too")
        return self

    def _link(self, rng: Generator, trial: int) -> Link:
        raise NotImplementedError

    def _another_user(self, rng: Generator) -> Hop | tuple[Cluster, ...]:
        raise NotImplementedError

    def identity(self) -> dict[str, Any]:
        """Everything that decides the draws besides the seed, as JSON values."""
        # These count only where they are given, so that folders which know nothing of them can be resumed.
        unset = {*Group.model_fields, "designed_pilots", "fixed_pilots"} - self.model_fields_set
        identity = json.loads(self.model_dump_json(exclude={*unset, "pilots_from"}))
        if "pilots_from" in self.model_fields_set:
            identity |= {"pilots_from": source_identity(self.pilots_from), "pilots": self._pilot_count}
        return identity

    def blocked_trials(self, count: int) -> set[int]:
        """Those of the first `count` trials whose channel is all zeros. They have no SNR, and cannot be drawn."""
        return set()

    @property
    def _pilot_count(self) -> int | None:
        """None for all that a file has."""
        return None if "pilots" not in self.model_fields_set and names_file(self.pilots_from) else self.pilots

    def draw(self, seed: int = 0, trial: int = 0) -> Trial:
        """One trial, which depends on the settings, `seed` and `trial` alone.

        Channel, pilots, noise and impairments have their own generators, so a change in one leaves the others alone.
        Where a trial has several measurements, this is the first.
        """
        return self._drawn(seed, trial, 1)[0]

    def draw_group(self, seed: int = 0, trial: int = 0) -> list[Trial]:
        """A trial's `users`, `user_antennas` or `slots`, in order. A larger group begins with the smaller one."""
        return self._drawn(seed, trial, self.users * self.user_antennas * self.slots)

    def _drawn(self, seed: int, trial: int, count: int) -> list[Trial]:
        if min(seed, trial) < 0:
            raise ValueError(f"seed and trial count from 0, and are {seed} and {trial}")
        rng = np.random.default_rng([seed, trial])
        for_channel, *for_observing, for_elements, for_departures = rng.spawn(7)
        first = self._link(for_channel, trial)
        if self.relation and not (first.propagation or first.clusters):
            raise ValueError("users, user_antennas and slots need simulated paths, which this scenario does not have")
        gains = self._element_gains(for_elements, first.cube.shape[-1])

        def generators(number: int, own: list[Generator]) -> list[Generator]:
            """The first is that of the pilots."""
            return [np.random.default_rng([seed, 0, 1 + number]), *own[1:]] if self.fixed_pilots else own

        trials = [self._trial(first, gains, generators(0, for_observing))]
        for number, own in enumerate(rng.spawn(count - 1), 1):
            for_user, *for_observing = own.spawn(5)
            if self.users > 1:
                link = first.with_user(self._another_user(for_user))
            else:
                link = first.moved(deepcopy(for_departures), number * self._step_wavelengths(first.known["carrier_hz"]))
            trials.append(self._trial(link, gains, generators(number, for_observing)))
        return trials

    def _trial(self, link: Link, gains: Array | None, generators: list[Generator]) -> Trial:
        blank = self._blank_measurement(link, generators[0])
        if not self.designed_pilots:
            return self._observed(link, gains, blank, generators[1:])
        random = self._observed(link, gains, blank, deepcopy(generators[1:]))
        first = random.measurement.with_pilots(np.arange(self.pilots - self.designed_pilots))
        more = design_as_measured(first, estimate(first, progress=False), self.designed_pilots, self.phase_bits)
        earlier = getattr(first, first.pilots_name)
        pilots: dict[str, Any] = {first.pilots_name: np.c_[earlier, more.astype(earlier.dtype)]}
        return self._observed(link, gains, blank, generators[1:], replace(blank, **pilots))

    def _observed(
        self,
        link: Link,
        gains: Array | None,
        random: Measurement,
        generators: list[Generator],
        designed: Measurement | None = None,
    ) -> Trial:
        """Through the pilots of a blank measurement: the `designed` one if any, at the noise of the `random` one."""
        (for_noise, for_direct_path, for_drift), blank = generators, designed or random
        states = None if self._ideal_states else self._states(self.phase_bits, blank.frequencies_hz)
        channel, actual = link.cube if gains is None else link.cube * gains, _with_states(blank, states)
        clean = actual.observe(channel)
        received = float(power(_with_states(random, states).observe(channel) if designed else clean).mean())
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
        random = self.pilots_from == RANDOM
        if random:
            pilots = draw_pilots(rng, self.pilot_kind, elements, self.pilots, self.phase_bits)
        else:
            pilots = own_pilots(self.pilots_from, rng, elements, self._pilot_count)
        count = pilots.shape[1]
        # Whole numbers from the user may be codes, so the measurement asks unless phase_bits is set.
        stated = random or "phase_bits" in self.model_fields_set
        bits = self.phase_bits or (phase_bits_of_coefficients(pilots) if stated else None)
        if link.cascade:
            y = np.zeros((antennas, count, *band), complex)
            return RisMeasurement(y=y, ris_phases=pilots, phase_bits=bits, **link.known)
        if self.phase_bits:
            pilots = PhaseCodes(pilots, self.phase_bits).to_dense()
        if not random:
            pilots = pilots / (np.linalg.norm(pilots, axis=0).max() or 1)
        elif self.pilot_kind != "selection":
            pilots = pilots / np.sqrt(elements)
        return ArrayMeasurement(y=np.zeros((count, *band), complex), combiner=pilots, **link.known)

    def _combined(self, white: Array, blank: Measurement) -> Array:
        """Noise with the covariance WₜᴴWₜ in each slot t, which is what combining white antenna noise gives."""
        count = white.shape[-1]
        slots = np.split(np.arange(count), range(self.rf_chains, count, self.rf_chains))
        for slot in slots:
            values, vectors = np.linalg.eigh(blank.pilots.gram(slot))
            root = vectors * np.sqrt(values.clip(0)) @ vectors.conj().T
            white[..., slot] = white[..., slot] @ root.T
        return white
