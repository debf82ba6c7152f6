"""The derivatives of an estimated channel by its path parameters, for the Fisher information of pilot design."""

from collections.abc import Iterator, Sequence

import numpy as np

from fresnelops.operators import responses
from fresnelops.operators.arrays import Array, energy, power
from fresnelops.operators.budget import DENSE_ENTRIES
from fresnelops.operators.waves import ANGLE, CURVATURE, VERTICAL_ANGLE, path_lengths

from .result import Estimate, Path, Sounding

_MOST_SUBCARRIERS = 5  # enough to follow beam squint, and to tell most delays apart
_MOST_STREAMS = 6  # for a hop that is not described by paths
_MOST_PATHS = 16  # on each hop
_DESCRIBED = 0.9  # if the paths span less than this fraction of the power, the hop is taken from the channel
_FAINT = 0.01  # a negligible power, relative to a field's mean or to the strongest stream
_DISTINCT = 1e-5  # a smaller relative eigenvalue is an ambiguity between the hops, or rounding


def sensitivities(result: Estimate, sounding: Sounding, cube: Array) -> Array:
    """The derivatives of the estimate's `cube` (M × N × F), orthonormalised over the reals: parameters × streams × N.

    A stream is one BS path on one subcarrier, and BS paths are assumed to arrive in orthogonal beams. If the result
    would be too large, it covers fewer subcarriers, and then only the stronger paths. It is in single precision.
    """
    table, elements = _by_hop(result.paths), sounding.aperture.elements
    described = _share_in_paths(result, sounding, cube) > _DESCRIBED
    hops = min(len(table), _MOST_PATHS) if described or len(table) > 1 else min(len(cube), _MOST_STREAMS)
    hops, users, count = _affordable(hops, len(table[0]), cube.shape[2], elements)
    # Space the subcarriers unevenly, so that no two delays are aliases on all of them.
    places = np.linspace(0, 1, count) ** 1.3 if count > 1 else np.array([0.5])
    chosen = sounding.frequencies_hz.argsort()[np.unique(np.rint(places * (cube.shape[2] - 1)).astype(int))]
    frequencies_hz = sounding.frequencies_hz[chosen]
    rows = table[: hops if described else 1]
    pairs = np.stack([_waves(row[:users], result, sounding, frequencies_hz) for row in rows])
    if not described:
        pairs = _behind_hop(pairs[0], cube[..., chosen], hops)
    moving = _derivatives(pairs, table[0][:users], min(len(table), len(pairs)), sounding, frequencies_hz)
    derivatives = np.stack(list(moving))
    flat = derivatives.reshape(len(derivatives), -1).view(np.float32)
    flat /= np.linalg.norm(flat, axis=1, keepdims=True) + np.float32(1e-30)
    values, vectors = np.linalg.eigh(flat @ flat.T)
    kept = values > _DISTINCT * values[-1]
    orthonormal = (vectors[:, kept] / np.sqrt(values[kept])).T @ flat
    return orthonormal.view(np.complex64).reshape(len(orthonormal), -1, elements)


def weakest_share(paths: Sequence[Path]) -> float:
    """The smallest ratio, over both hops, of a path's power to the total power of its hop."""
    table = _by_hop(paths)
    hops = [
        np.array([energy(path.gain * path.visibility) for path in hop]) for hop in (table[0], [row[0] for row in table])
    ]
    return min(float(powers.min() / (powers.sum() or 1)) for powers in hops)


def _affordable(hops: int, users: int, subcarriers: int, elements: int) -> tuple[int, int, int]:
    """The numbers of BS paths, user paths and subcarriers that fit in memory, at about six parameters per path."""
    users, subcarriers = min(users, _MOST_PATHS), min(subcarriers, _MOST_SUBCARRIERS)
    while 6 * (hops + users) * hops * subcarriers * elements > 4 * DENSE_ENTRIES:
        if subcarriers > 1:
            subcarriers -= 1
        elif hops > 1:
            hops -= 1
        elif users > 4:
            users -= 1
        else:
            break
    return hops, users, subcarriers


def _share_in_paths(result: Estimate, sounding: Sounding, cube: Array) -> float:
    """The fraction of the channel's energy in the span of the paths' waves, on the subcarrier nearest the carrier."""
    central = abs(sounding.frequencies_hz - sounding.aperture.carrier_hz).argmin()
    waves = _waves(result.paths[: 2 * _MOST_PATHS], result, sounding, sounding.frequencies_hz[[central]])[:, 0].T
    rows = cube[..., central].T.astype(complex)
    return energy(waves @ np.linalg.lstsq(waves, rows, rcond=1e-5)[0]) / (energy(rows) or 1)


def _by_hop(paths: Sequence[Path]) -> list[list[Path]]:
    """The paths as a table of BS paths × user paths, strongest first, or as one row if they form no such table."""
    rows: dict[tuple[float | None, float | None], list[Path]] = {}
    for path in paths:
        rows.setdefault((path.bs_angle, path.bs_vertical_angle), []).append(path)
    return list(rows.values()) if len({len(row) for row in rows.values()}) == 1 else [list(paths)]


def _waves(paths: Sequence[Path], result: Estimate, sounding: Sounding, frequencies_hz: Array) -> Array:
    """Paths × F × N: what each adds to the channel, relative to the gain of the estimate's strongest path."""
    aperture, wavefronts = sounding.aperture, np.array([path.wavefront for path in paths])
    waves = np.stack([responses(aperture, wavefronts, frequency_hz=each) for each in frequencies_hz], axis=1)
    for wave, path in zip(waves, paths, strict=True):
        turns = np.exp(-2j * np.pi * (frequencies_hz - aperture.carrier_hz) * (path.delay_s or 0.0))
        wave *= path.gain / (abs(result.paths[0].gain) or 1) * turns[:, None] * path.visibility
    waves[..., list(result.dead_elements)] = 0
    return (waves if result.element_gains is None else waves * result.element_gains).astype(np.complex64)


def _behind_hop(waves: Array, cube: Array, most: int) -> Array:
    """Streams × paths × F × N, for a channel that is the sum of these waves times a hop that no paths describe.

    Examples are the hop of a `Site`, and the depth tilt that a hop adds on a curved surface. The streams are the
    channel's principal directions at the base station. On each element they are divided among the waves in proportion
    to the waves' values.
    """
    field, rows = waves.sum(axis=0), cube.transpose(2, 0, 1).astype(complex)
    _, values, directions = np.linalg.svd(rows, full_matrices=False)
    count = min(most, np.count_nonzero(power(values).sum(axis=0) >= _FAINT * energy(values[:, 0])))
    streams = (values[:, :count, None] / values.max() * directions[:, :count]).swapaxes(0, 1)
    shares = waves * field.conj() / (power(field) + _FAINT * power(field).mean())
    return (streams[:, None] * shares).astype(np.complex64)


def _derivatives(
    pairs: Array, user_paths: Sequence[Path], bs_paths: int, sounding: Sounding, frequencies_hz: Array
) -> Iterator[Array]:
    """Each real parameter's derivative (streams × F × N), up to a real factor.

    Only the first `bs_paths` streams have parameters of their own.
    """
    aperture = sounding.aperture
    columns = np.array([ANGLE, *[VERTICAL_ANGLE] * aperture.planar, CURVATURE])
    slopes = path_lengths(aperture, np.array([path.wavefront for path in user_paths]), columns)[1]
    if aperture.curved:  # a wave also tilts toward the front
        slopes = np.insert(slopes, 0, aperture.positions_m[2], axis=1)
    slopes /= abs(slopes).max(axis=2, keepdims=True) + 1e-300
    by_delay = [(frequencies_hz - frequencies_hz.mean())[:, None] / aperture.carrier_hz] * (len(frequencies_hz) > 1)

    def moved(part: Array, by_position: Array) -> Iterator[Array]:
        yield part
        yield from (part * np.complex64(1j) * np.float32(factor) for factor in (1, *by_position, *by_delay))

    for user, own in enumerate(slopes):
        yield from moved(pairs[:, user], own)
    carried = pairs.sum(axis=1)
    for only in np.eye(len(pairs), dtype=np.float32)[1:bs_paths]:  # the first BS path is the reference
        yield from moved(only[:, None, None] * carried, slopes[0, :-1])
