"""How an estimate's channel moves with the parameters of its paths: what a Fisher information is made of."""

from collections.abc import Iterator, Sequence

import numpy as np

from fresnelops.operators import responses
from fresnelops.operators.arrays import Array, energy
from fresnelops.operators.budget import DENSE_ENTRIES
from fresnelops.operators.waves import ANGLE, CURVATURE, VERTICAL_ANGLE, path_lengths

from .result import Estimate, Path, Sounding

_MOST_SUBCARRIERS = 5  # enough to follow beam squint, and to tell most delays apart
_MOST_PATHS = 16  # on each hop
_DISTINCT = 1e-5  # of the largest eigenvalue: a smaller one is an ambiguity between the hops, or rounding


def sensitivities(result: Estimate, sounding: Sounding) -> Array:
    """Parameters × streams × N, in single precision: the channel's derivatives, made orthonormal over the reals.

    A stream is one BS path on one subcarrier, and BS paths are taken to arrive in orthogonal beams. Where the array
    would be too large, it covers fewer subcarriers, and then only the stronger paths.
    """
    table, subcarriers = _by_hop(result.paths), min(len(sounding.frequencies_hz), _MOST_SUBCARRIERS)
    hops, users = min(len(table), _MOST_PATHS), min(len(table[0]), _MOST_PATHS)
    while 6 * (hops + users) * hops * subcarriers * sounding.aperture.elements > 4 * DENSE_ENTRIES:
        if subcarriers > 1:
            subcarriers -= 1
        elif hops > 1:
            hops -= 1
        elif users > 4:
            users -= 1
        else:
            break
    table = [row[:users] for row in table[:hops]]
    frequencies_hz = _sampled(sounding.frequencies_hz, subcarriers)
    derivatives = np.stack(list(_derivatives(table, result, sounding, frequencies_hz)))
    flat = derivatives.reshape(len(derivatives), -1).view(np.float32)
    flat /= np.linalg.norm(flat, axis=1, keepdims=True) + np.float32(1e-30)
    values, vectors = np.linalg.eigh(flat @ flat.T)
    kept = values > _DISTINCT * values[-1]
    orthonormal = (vectors[:, kept] / np.sqrt(values[kept])).T @ flat
    return orthonormal.view(np.complex64).reshape(-1, hops * subcarriers, sounding.aperture.elements)


def share_in_paths(result: Estimate, sounding: Sounding, cube: Array) -> float:
    """The share of a channel (M × N × F) that the waves of the paths span, on the subcarrier nearest to the carrier."""
    central = abs(sounding.frequencies_hz - sounding.aperture.carrier_hz).argmin()
    waves = _waves(result.paths[: 2 * _MOST_PATHS], result, sounding, sounding.frequencies_hz[[central]])[:, 0].T
    rows = cube[..., central].T.astype(complex)
    return energy(waves @ np.linalg.lstsq(waves, rows, rcond=1e-6)[0]) / (energy(rows) or 1)


def _by_hop(paths: Sequence[Path]) -> list[list[Path]]:
    """BS paths × user paths, strongest first. Paths that are no such product make one row."""
    rows: dict[tuple[float | None, float | None], list[Path]] = {}
    for path in paths:
        rows.setdefault((path.bs_angle, path.bs_vertical_angle), []).append(path)
    return list(rows.values()) if len({len(row) for row in rows.values()}) == 1 else [list(paths)]


def _sampled(frequencies_hz: Array, count: int) -> Array:
    """Unevenly over the band, so that no two delays look alike on all of them."""
    places = np.linspace(0, 1, count) ** 1.3 if count > 1 else np.array([0.5])
    return np.quantile(frequencies_hz, places)


def _waves(paths: Sequence[Path], result: Estimate, sounding: Sounding, frequencies_hz: Array) -> Array:
    """Paths × F × N: what each adds to the channel, relative to the gain of the estimate's strongest path."""
    aperture, wavefronts = sounding.aperture, np.array([path.wavefront for path in paths])
    waves = np.stack([responses(aperture, wavefronts, frequency_hz=each) for each in frequencies_hz], axis=1)
    for wave, path in zip(waves, paths, strict=True):
        turns = np.exp(-2j * np.pi * (frequencies_hz - aperture.carrier_hz) * (path.delay_s or 0.0))
        wave *= path.gain / (abs(result.paths[0].gain) or 1) * turns[:, None] * path.visibility
    waves[..., list(result.dead_elements)] = 0
    return waves if result.element_gains is None else waves * result.element_gains


def _derivatives(
    table: list[list[Path]], result: Estimate, sounding: Sounding, frequencies_hz: Array
) -> Iterator[Array]:
    """BS paths × F × N for each real parameter, each up to a real factor."""
    aperture = sounding.aperture
    pairs = np.stack([_waves(row, result, sounding, frequencies_hz).astype(np.complex64) for row in table])
    columns = np.array([ANGLE, *[VERTICAL_ANGLE] * aperture.planar, CURVATURE])
    slopes = path_lengths(aperture, np.array([path.wavefront for path in table[0]]), columns)[1]
    slopes /= abs(slopes).max(axis=2, keepdims=True) + 1e-300
    by_delay = [(frequencies_hz - frequencies_hz.mean())[:, None] / aperture.carrier_hz] * (len(frequencies_hz) > 1)

    def moved(part: Array, by_position: Array) -> Iterator[Array]:
        yield part
        yield from (part * np.complex64(1j) * np.float32(factor) for factor in (1, *by_position, *by_delay))

    for user, own in enumerate(slopes):
        yield from moved(pairs[:, user], own)
    carried = pairs.sum(axis=1)
    for only in np.eye(len(table), dtype=np.float32)[1:]:  # the first BS path is the reference
        yield from moved(only[:, None, None] * carried, slopes[0, :-1])
