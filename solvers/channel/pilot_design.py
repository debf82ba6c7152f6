"""Designs the next pilots. Aimed pilots lower the paths' Cramér-Rao bound, and random ones detect missed paths."""

from dataclasses import replace
from numbers import Integral, Real
from typing import Any
from zlib import crc32

import numpy as np
from numpy.random import Generator

from fresnelops.operators.arrays import Array
from fresnelops.operators.budget import TILE_ENTRIES, tiles
from fresnelops.operators.memory import require_memory

from .beam_search import Alphabet
from .configuration import checked_alphabet, is_cascade
from .measurement import Measurement
from .result import Estimate, Sounding
from .sensitivities import sensitivities, weakest_share

SPREAD = 0.0625
# Half the pilots stay random, to detect missed paths, at this expected NMSE, or when the expected error is this
# fraction of the weakest path's power.
_HALF_AIMED_NMSE, _HALF_AIMED_SHARE = 0.005, 0.05
_MOST_ODDS = 1.0  # a weak path alone keeps at most half the pilots random, since aimed pilots test it best
_MOST_NMSE = 0.03  # above this expected NMSE, the paths are too unreliable to aim at
_MOST_GAIN = 3.5  # over random pilots; beyond it, missed paths and wrong visibility regions dominate the error
_LEFT_RANDOM = 0.01  # the fraction of an aimed pilot's elements that stay random, so that no two are parallel
_MOST_ROUNDS = 64  # of the greedy selection; more pilots than this are chosen in batches
_PASSES = 6  # the iterations that turn a random pilot into an aimed one
_POLISH_STEPS = 30


def design_pilots(
    result: Estimate, count: int, phase_bits: int | None = 0, *, spread: float = SPREAD, seed: int | None = None
) -> Array:
    """Design `count` pilots to measure next, as an N × `count` matrix of coefficients with modulus one.

    Append them to `ris_phases`, or on an array to `combiner` after scaling them like its columns, such as by 1/√N. The
    same pilots serve all subcarriers. With `phase_bits` = b, the coefficients are exp(j2π c / 2^b) for codes c.

    Aimed pilots lower the Cramér-Rao bound tr(J F⁻¹ Jᴴ) of the paths in `result`. J is the channel's derivative with
    respect to their gains, directions, curvatures and delays. F is the Fisher information of old and new pilots.

    At least the fraction `spread` of the pilots is random, so that a missed path can be detected. More are random if
    the paths are few or weak, or if much of the error is not in their parameters. All are random if the estimate has no
    paths, has an `expected_nmse` of 0.03 or more, reports drift or element errors, or is not from `gridless`. The
    default `seed` is derived from the estimate, so the same estimate gives the same pilots.

    An aimed pilot costs O(paths · BS paths · N) for each of a few passes, on at most five subcarriers.
    """
    if not isinstance(result, Estimate):
        raise TypeError(
            f"design_pilots takes an Estimate, and got {type(result).__name__}; pass the result of estimate()"
        )
    alphabet = checked_alphabet(phase_bits, None, 1)
    return _coefficients(alphabet, _settings(result, count, alphabet, spread, seed), is_cascade(result))


def design_as_measured(measurement: Measurement, result: Estimate, count: int, phase_bits: int | None = None) -> Array:
    """Run `design_pilots`, and return the pilots in the form of the measurement's own, ready to be appended.

    A RIS with `phase_bits` gets codes, designed for its measured states. A combiner gets the RMS norm of its columns.
    """
    require_designable(measurement)
    result = replace(result, link=measurement.link, sounding=Sounding.of(measurement))
    if measurement.link == "array":
        modulus = np.sqrt(np.mean(measurement.pilots.column_norms() ** 2) / measurement.aperture.elements)
        return modulus * design_pilots(result, count, phase_bits)
    bits, states = (getattr(measurement, name) for name in ("phase_bits", "ris_states"))
    if phase_bits not in (None, bits or 0):
        bits, states = phase_bits, None
    if np.ndim(states) == 2:
        states = states[:, abs(measurement.frequencies_hz - measurement.carrier_hz).argmin()]
    return _settings(result, count, checked_alphabet(bits, states, 1))


def require_designable(measurement: Measurement) -> None:
    if getattr(measurement, measurement.pilots_name) is None:
        raise ValueError("a digital array has no combiner, so there are no pilots to design")


def _coefficients(alphabet: Alphabet, settings: Array, cascade: bool) -> Array:
    """The coefficients of these settings, conjugated on an array because a combiner acts through its conjugate."""
    coefficients = alphabet.terms(settings)[0]
    return coefficients if cascade else coefficients.conj()


def _settings(
    result: Estimate, count: int, alphabet: Alphabet, spread: float = SPREAD, seed: int | None = None
) -> Array:
    """The designed pilots as N × count codes, or as coefficients if the phases are continuous."""
    if not isinstance(count, Integral) or count < 1:
        raise ValueError(f"count is {count!r}; give the number of pilots to design, at least 1")
    if not (isinstance(spread, Real) and 0 <= spread <= 1):
        raise ValueError(f"spread is {spread!r}; give the share of the pilots that stays random, from 0 to 1")
    cascade, channel = is_cascade(result), np.asarray(result.channel)
    cube = channel.reshape(len(channel) if cascade else 1, channel.shape[cascade], -1)
    if not np.isfinite(cube).all():
        raise ValueError("the estimate holds NaN or Inf, so no pilots can be designed; estimate the channel again")
    require_memory(40.0 * cube.shape[1] * count, "Storing the pilots", "design fewer at a time")
    sounding = result.sounding
    rng = np.random.default_rng(
        [crc32(cube[0].tobytes()), sounding.pilots if sounding else 0] if seed is None else seed
    )
    settings = _random(rng, alphabet, (count, cube.shape[1]))
    if sounding and (share := min(1 - spread, _aimed_share(result))) > 0:
        derivatives = sensitivities(result, sounding, cube)
        enough = len(derivatives) * max(2, _MOST_GAIN * (sounding.pilots + count) / cube.shape[1])
        aimed = int(min(share * count + rng.random(), enough))  # random rounding: a single pilot can be either kind
        free = rng.random((aimed, cube.shape[1]), np.float32) > _LEFT_RANDOM
        others = sounding.pilots + count - aimed
        _aim(settings[:aimed], free, derivatives, alphabet, others)
        if alphabet.states is None and 0 < free.sum() <= TILE_ENTRIES // 8:
            _polish(settings[:aimed], free, derivatives, others)
        rng.shuffle(settings)  # so that any part of them, such as a slot of RF chains, has both kinds
    return np.ascontiguousarray(settings.T)


def _random(rng: Generator, alphabet: Alphabet, shape: tuple[int, int]) -> Array:
    if alphabet.states is None:
        return np.exp(2j * np.pi * rng.random(shape))
    return rng.integers(len(alphabet.states), size=shape)


def _aimed_share(result: Estimate) -> float:
    """The fraction of the pilots to aim. It falls as the error grows, or lies outside the path parameters."""
    error, parts = result.expected_nmse, result.bound_parts
    if not (result.paths and parts and 0 < error < _MOST_NMSE) or any(path.wavefront is None for path in result.paths):
        return 0.0
    if result.pilot_phases is not None or result.element_gains is not None:
        return 0.0  # an unknown for each pilot or element is best estimated from random pilots
    outside = result.diffuse_share / error + parts.get("unseen", 0.0) / sum(parts.values())
    weak_path_odds = (error / (_HALF_AIMED_SHARE * weakest_share(result.paths) + 1e-100)) ** 2
    odds = max(error / _HALF_AIMED_NMSE, min(weak_path_odds, _MOST_ODDS))
    return (1 - outside) / (1 + odds) if outside < 1 else 0.0


def _aim(settings: Array, free: Array, derivatives: Array, alphabet: Alphabet, others: int) -> None:
    """Set the `free` entries of each pilot (count × N) in turn to maximise the first-order decrease of tr F⁻¹.

    That decrease is ‖F⁻¹ D x‖², summed over the streams of the `derivatives` D. It is convex in the pilot x, so it
    never falls when each element takes the state that is best aligned with the gradient. `others` is the number of
    further pilots, which are treated as random.
    """
    information = others * np.eye(len(derivatives))
    for batch in tiles(len(settings), 1, -(-len(settings) // _MOST_ROUNDS)):
        pilots, covariance = settings[batch], np.linalg.inv(information / information.trace())
        for _ in range(_PASSES):
            gradient = _descent_gradient(
                derivatives, covariance, _observed_derivatives(derivatives, alphabet.terms(pilots)[0])
            )
            np.copyto(pilots, alphabet.best(gradient[None]), where=free[batch])
        seen = _observed_derivatives(derivatives, alphabet.terms(pilots)[0])
        information += seen @ seen.T


def _polish(pilots: Array, free: Array, derivatives: Array, others: int) -> None:
    """Minimise log tr F⁻¹ over all continuous phases jointly, which gains about a third of a decibel."""
    from scipy.optimize import minimize  # slow to import

    def cost(phases: Array) -> tuple[float, Array]:
        pilots[free] = np.exp(1j * phases)
        seen = _observed_derivatives(derivatives, pilots)
        covariance = np.linalg.inv(others * np.eye(len(seen)) + seen @ seen.T)
        slopes = 2 * (_descent_gradient(derivatives, covariance, seen) * pilots).imag / covariance.trace()
        return float(np.log(covariance.trace())), slopes[free]

    limits: Any = {"maxiter": _POLISH_STEPS, "gtol": 0.0}
    pilots[free] = np.exp(1j * minimize(cost, np.angle(pilots[free]), jac=True, method="L-BFGS-B", options=limits).x)


def _observed_derivatives(derivatives: Array, pilots: Array) -> Array:
    """The derivatives of the observations, parameters × (2 · streams · pilots) and real. Its Gram matrix is F."""
    products = derivatives.reshape(-1, pilots.shape[1]) @ pilots.T.astype(np.complex64)
    return products.reshape(len(derivatives), -1).view(np.float32).astype(float)


def _descent_gradient(derivatives: Array, covariance: Array, seen: Array) -> Array:
    """The pilots × N array g for which a small change dx of the pilots lowers tr F⁻¹ by 2 Re Σ g · dx."""
    rows = derivatives.reshape(-1, derivatives.shape[2])
    pull = (covariance @ covariance @ seen).view(complex).reshape(len(rows), -1)
    return (pull.conj().T.astype(np.complex64) @ rows).astype(complex)
