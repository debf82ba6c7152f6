"""Beamforming from an estimate: the RIS setting and the combiner, with their predicted power and rate."""

from dataclasses import dataclass, replace
from math import isnan

import numpy as np
from numpy.typing import ArrayLike

from fresnelops.operators.arrays import Array, power
from fresnelops.operators.budget import tiles

from .beam_search import Alphabet, Surface, best_setting
from .measurement import Measurement
from .result import Estimate
from .validation import checked_states, dimensions, numeric

_LARGEST_NMSE = 0.99  # at 1 the error's power, nmse / (1 − nmse) times the estimate's, is undefined


@dataclass(frozen=True, kw_only=True, eq=False)
class Configuration:
    """A setting of the surface and the receiver's combiner, with their predicted power and rate.

    Attributes:
        ris_phases: The N coefficients, in the order of the channel's elements; N × F where the states change over
            the band. None on an array link.
        codes: The N integer codes of those coefficients, or of an array's phase shifters. None for continuous phases.
        combiner: M (× F) on a cascade and N (× F) on an array, with norm 1 on each subcarrier.
        power: The expected |combinerᴴ (channel @ ris_phases + direct_path)|² on the true channel, averaged over the
            band, in the units of |y|². On an array it is that of |combinerᴴ channel|².
        gain: `power` over the mean power of a random setting, linear. On a cascade each random setting is given its
            best combiner. On an array the reference is a random combiner.
        rate: The mean over the band of log₂(1 + signal / (noise + estimation error)), in bit/s/Hz at the transmit
            power of the pilots. NaN where the noise variance is unknown.
    """

    ris_phases: Array | None
    codes: Array | None
    combiner: Array
    power: float
    gain: float
    rate: float

    @property
    def by_element(self) -> Array:
        """The N values of `ris_phases`, or on an array of `combiner`, on the middle subcarrier."""
        values = self.combiner if self.ris_phases is None else self.ris_phases
        return values if values.ndim == 1 else values[:, values.shape[1] // 2]

    def power_on(self, channel: Array, direct_path: Array | None = None) -> float:
        """The received power on this channel and direct path, which `power` predicts. It costs O(M N F)."""
        combiner = self.combiner.reshape(len(self.combiner), -1)
        received = channel.reshape(len(combiner), -1, combiner.shape[1])
        if self.ris_phases is not None:
            received = np.einsum("mnf,nf->mf", received, self.ris_phases.reshape(len(self.ris_phases), -1))
        received = received.reshape(combiner.shape) + (
            0 if direct_path is None else direct_path.reshape(combiner.shape)
        )
        return float(power(np.vecdot(combiner.T, received.T)).mean())


def configure(result: Estimate, phase_bits: int | None = 0, *, ris_states: ArrayLike | None = None) -> Configuration:
    """The setting x and the combiners w that maximise Σ_f |w_fᴴ (channel_f x + direct_path_f)|² / ‖w_f‖².

    One setting serves the whole band. Its coefficients have any phase; or with `phase_bits` = b they are
    exp(j2π c / 2^b) for codes c; or they are the measured `ris_states` of each code, 2^b (× F). On an array link the
    combiner matches the channel on each subcarrier, or with `phase_bits` it is one set of phase shifts for the band.

    The predictions model the channel as the estimate plus an independent white error of relative power
    `expected_nmse`, or no error if that is unknown. The search is a deterministic alternating maximisation from many
    starting points, and finds a local optimum. It takes some tens of iterations of O(M N F) each, and does not copy
    a large channel.
    """
    if not isinstance(result, Estimate):
        raise TypeError(f"configure takes an Estimate, and got {type(result).__name__}; use Estimate(channel=...)")
    cascade, channel = is_cascade(result), np.asarray(result.channel)
    if not cascade and ris_states is not None:
        raise ValueError("ris_states applies to a cascade, not to the array link; leave it out")
    banded = channel.ndim > 1 + cascade
    cube = channel.reshape(len(channel) if cascade else 1, channel.shape[cascade], -1)
    antennas, elements, subcarriers = cube.shape
    direct = np.zeros((antennas, subcarriers), complex)
    direct += 0 if result.direct_path is None else np.reshape(result.direct_path, direct.shape)
    alphabet = checked_alphabet(phase_bits, ris_states, subcarriers)
    energies = sum(power(cube[:, tile].astype(complex)).sum(axis=(0, 1)) for tile in tiles(elements, direct.size))
    if not np.isfinite(total := float(np.sum(energies))) or not np.isfinite(direct).all():
        raise ValueError("the estimate holds NaN or Inf, so no setting follows from it; estimate the channel again")
    # A posterior mean is orthogonal to its error, so the true channel has the energy of both.
    share = 0.0 if isnan(result.expected_nmse) else min(result.expected_nmse, _LARGEST_NMSE)
    entry_error = share / (1 - share) * total / cube.size

    ris_phases = codes = None
    if cascade:
        surface = Surface(cube, direct, alphabet)
        setting, received = best_setting(surface)
        coefficients = alphabet.coefficients(setting)
        ris_phases, codes = coefficients if coefficients.shape[1] > 1 else coefficients[:, 0], setting
        combiner, signal = _matched(received), power(received).sum(axis=0)
        error = entry_error * power(coefficients).sum(axis=0)
        mean, variance = alphabet.moments
        random = power(direct + mean * cube.sum(axis=1, dtype=complex)).sum(axis=0) + variance * energies
        random += antennas * elements * entry_error * (variance + power(mean))
    else:
        combiner = _matched(cube[0].astype(complex))
        if alphabet.states is not None:  # phase shifters are a surface in front of one antenna
            codes = -best_setting(Surface(cube, direct, alphabet))[0] % len(alphabet.states)
            combiner[:] = alphabet.coefficients(codes) / np.sqrt(elements)
        signal, error = power(np.vecdot(combiner.T, cube[0].T)), entry_error
        random = energies / elements + entry_error
    expected = float(np.mean(signal + error))
    return Configuration(
        ris_phases=ris_phases,
        codes=None if alphabet.states is None else codes,
        combiner=combiner if banded else combiner[:, 0],
        power=expected,
        gain=expected / float(np.mean(random)) if expected else 1.0,
        rate=_rate(signal, error + result.noise_variance),
    )


def configure_as_measured(measurement: Measurement, result: Estimate) -> Configuration:
    """`configure` for the phase resolution and the states with which this measurement was taken."""
    bits, states = (getattr(measurement, name, None) for name in ("phase_bits", "ris_states"))
    return configure(replace(result, link=measurement.link), bits, ris_states=states)


def is_cascade(result: Estimate) -> bool:
    """Whether the estimate is a cascade's. Without `link`, a matrix is M × N unless its paths are an array's."""
    axes = np.ndim(result.channel)
    if axes not in {"ris": (2, 3), "array": (1, 2)}.get(result.link or "", (1, 2, 3)):
        raise ValueError(
            f"the channel is {dimensions(np.shape(result.channel))}; give M x N (x F) for a cascade, or N (x F) for an "
            "array"
        )
    if result.link or axes != 2:
        return result.link == "ris" or axes == 3
    return all(path.range_m is None or path.user_angle is not None for path in result.paths)


def checked_alphabet(phase_bits: int | None, ris_states: ArrayLike | None, subcarriers: int) -> Alphabet:
    """The coefficients that an element can take, from the arguments of `configure`."""
    if phase_bits is not None and phase_bits not in range(17):
        raise ValueError(f"phase_bits is {phase_bits!r}; give a whole number up to 16, or 0 for continuous phases")
    bits = int(phase_bits or 0)
    if ris_states is None:
        return Alphabet.of_bits(bits)
    states = numeric("ris_states", ris_states)
    if not bits:
        count = states.size if states.ndim < 2 or 1 in states.shape else len(states)
        if count < 2 or count & (count - 1):
            raise ValueError(
                f"ris_states is {dimensions(states.shape)}; give 2, 4, 8, ... states, as codes (x subcarriers)"
            )
        bits = count.bit_length() - 1
    return Alphabet(checked_states(states, bits, subcarriers).reshape(2**bits, -1))


def _matched(received: Array) -> Array:
    """Maximum-ratio combiners, one in each column. A column of zeros gets equal weights."""
    combiner = np.where(received.any(axis=0), received, 1)
    combiner /= abs(combiner).max(axis=0)
    return combiner / np.linalg.norm(combiner, axis=0)


def _rate(signal: Array, disturbance: Array | float) -> float:
    with np.errstate(divide="ignore", invalid="ignore"):
        return float(np.mean(np.log2(1 + np.where(signal > 0, signal / disturbance, 0 * disturbance))))
