"""The pilots to measure next: aimed at what an estimate is unsure of, and spread enough to show what it missed."""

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
# Paths are so often missed that looking for one is worth half the pilots at this NMSE, or where the error is this share
# of the weakest path found.
_EVEN_NMSE, _EVEN_SHARE = 0.005, 0.05
_MOST_ODDS = 1.0  # a weak path that is in doubt is itself best tested by aimed pilots
_POOR_NMSE = 0.03  # above which the paths are too doubtful to aim at
_MOST_GAIN = 3.5  # over random pilots, beyond which the error is that of missed paths and wrong edges
_LEFT_RANDOM = 0.01  # of an aimed pilot's elements, so that no two pilots are parallel
_MOST_ROUNDS = 64  # in which pilots are chosen; more pilots than that are chosen several at a time
_PASSES = 6  # of the ascent from a random pilot
_POLISH_STEPS = 30


def design_pilots(
    result: Estimate, count: int, phase_bits: int | None = 0, *, spread: float = SPREAD, seed: int | None = None
) -> Array:
    """N × `count` coefficients of modulus one to measure next: `ris_phases`, or on an array columns of `combiner`.

    They lower the Cramér-Rao bound tr(J F⁻¹ Jᴴ) of the paths found, where J is the channel's derivative by their gains,
    directions, curvatures and delays, and F the Fisher information of the earlier pilots and these. One set serves the
    whole band. With `phase_bits` = b the coefficients are exp(j2π c / 2^b) for codes c. Scale a combiner as the
    earlier one was, such as by 1/√N.

    At least the share `spread` of the pilots stays random, to show a path that was missed. More do if the paths are few
    or weak or the error lies outside them, and all if the estimate has none, is poor, shows drift or element errors, or
    is not from `gridless`. Without a `seed`, the same estimate gives the same pilots, and another estimate gives
    others.

    An aimed pilot costs O(paths · BS paths · N) for each of a few passes, on at most five subcarriers.
    """
    if not isinstance(result, Estimate):
        raise TypeError(f"design_pilots takes an Estimate, and got {type(result).__name__}; give that of estimate()")
    alphabet = checked_alphabet(phase_bits, None, 1)
    return _coefficients(alphabet, _settings(result, count, alphabet, spread, seed), is_cascade(result))


def design_as_measured(measurement: Measurement, result: Estimate, count: int, phase_bits: int | None = None) -> Array:
    """`design_pilots` in the form of this measurement's own pilots, so that they can be appended to them.

    A surface with `phase_bits` gets codes, for its measured states. A combiner gets the earlier columns' RMS norm.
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
    """A combiner acts through its conjugate."""
    coefficients = alphabet.terms(settings)[0]
    return coefficients if cascade else coefficients.conj()


def _settings(
    result: Estimate, count: int, alphabet: Alphabet, spread: float = SPREAD, seed: int | None = None
) -> Array:
    """N × count codes, or for continuous phases coefficients."""
    if not isinstance(count, Integral) or count < 1:
        raise ValueError(f"count is {count!r}; give the number of pilots to design, at least 1")
    if not (isinstance(spread, Real) and 0 <= spread <= 1):
        raise ValueError(f"spread is {spread!r}; give the share of the pilots that stays random, from 0 to 1")
    cascade, channel = is_cascade(result), np.asarray(result.channel)
    cube = channel.reshape(len(channel) if cascade else 1, channel.shape[cascade], -1)
    if not np.isfinite(cube).all():
        raise ValueError("the estimate holds NaN or Inf, so no pilots follow from it; estimate the channel again")
    require_memory(40.0 * cube.shape[1] * count, "Storing the pilots", "design fewer at a time")
    sounding = result.sounding
    rng = np.random.default_rng(
        [crc32(cube[0].tobytes()), sounding.pilots if sounding else 0] if seed is None else seed
    )
    settings = _random(rng, alphabet, (count, cube.shape[1]))
    if sounding and (share := min(1 - spread, _trust(result))) > 0:
        derivatives = sensitivities(result, sounding, cube)
        enough = len(derivatives) * max(2, _MOST_GAIN * (sounding.pilots + count) / cube.shape[1])
        aimed = int(min(share * count + rng.random(), enough))  # rounded at random, so that a lone pilot can be either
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


def _trust(result: Estimate) -> float:
    """The share of the pilots that is worth aiming: less as the error grows, or lies outside the paths' parameters."""
    error, parts = result.expected_nmse, result.bound_parts
    if not (result.paths and parts and 0 < error < _POOR_NMSE) or any(path.wavefront is None for path in result.paths):
        return 0.0
    if result.pilot_phases is not None or result.element_gains is not None:
        return 0.0  # an unknown for each pilot, or each element, is best seen through even pilots
    outside = result.diffuse_share / error + parts.get("unseen", 0.0) / sum(parts.values())
    beyond_reach = (error / (_EVEN_SHARE * weakest_share(result.paths) + 1e-100)) ** 2
    odds = max(error / _EVEN_NMSE, min(beyond_reach, _MOST_ODDS))
    return (1 - outside) / (1 + odds) if outside < 1 else 0.0


def _aim(settings: Array, free: Array, derivatives: Array, alphabet: Alphabet, others: int) -> None:
    """Set the `free` entries of each pilot (count × N) in turn to what lowers tr F⁻¹ most steeply.

    That slope is ‖F⁻¹ D x‖², summed over the streams of the `derivatives` D. It is convex in the pilot x, so it never
    falls if each element takes the state that adds most along the gradient. The `others` count as random pilots.
    """
    information = others * np.eye(len(derivatives))
    for batch in tiles(len(settings), 1, -(-len(settings) // _MOST_ROUNDS)):
        pilots, covariance = settings[batch], np.linalg.inv(information / information.trace())
        for _ in range(_PASSES):
            worth = _worth(derivatives, covariance, _seen(derivatives, alphabet.terms(pilots)[0]))
            np.copyto(pilots, alphabet.best(worth[None]), where=free[batch])
        seen = _seen(derivatives, alphabet.terms(pilots)[0])
        information += seen @ seen.T


def _polish(pilots: Array, free: Array, derivatives: Array, others: int) -> None:
    """Move all continuous phases together down the gradient of log tr F⁻¹, which gains about a third of a decibel."""
    from scipy.optimize import minimize  # slow to import

    def cost(phases: Array) -> tuple[float, Array]:
        pilots[free] = np.exp(1j * phases)
        seen = _seen(derivatives, pilots)
        covariance = np.linalg.inv(others * np.eye(len(seen)) + seen @ seen.T)
        slopes = 2 * (_worth(derivatives, covariance, seen) * pilots).imag / covariance.trace()
        return float(np.log(covariance.trace())), slopes[free]

    limits: Any = {"maxiter": _POLISH_STEPS, "gtol": 0.0}
    pilots[free] = np.exp(1j * minimize(cost, np.angle(pilots[free]), jac=True, method="L-BFGS-B", options=limits).x)


def _seen(derivatives: Array, pilots: Array) -> Array:
    """Parameters × (streams · pilots), with real and imaginary parts side by side. Its Gram matrix is their F."""
    products = derivatives.reshape(-1, pilots.shape[1]) @ pilots.T.astype(np.complex64)
    return products.reshape(len(derivatives), -1).view(np.float32).astype(float)


def _worth(derivatives: Array, covariance: Array, seen: Array) -> Array:
    """Pilots × N: a small change dx in a pilot lowers tr F⁻¹ by 2 Re Σ worth · dx."""
    rows = derivatives.reshape(-1, derivatives.shape[2])
    pull = (covariance @ covariance @ seen).view(complex).reshape(len(rows), -1)
    return (pull.conj().T.astype(np.complex64) @ rows).astype(complex)
