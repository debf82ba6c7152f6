"""Starting points for a cascade with so few pilots that no single path exceeds the spurious matches.

Every BS path carries the same user channel, shifted in angle. The BS paths are therefore first separated at the base
station. Their angle spectra are then shifted against each other until several weak peaks coincide.
"""

from collections.abc import Iterator
from itertools import product

import numpy as np
from scipy import fft

from fresnelops.operators import Aperture, Operator, PolarDictionary, chirps, responses
from fresnelops.operators.arrays import Array, power
from fresnelops.operators.waves import ANGLE

from ....model import Fit
from ..search import Search
from .restarts import is_lost


def restart_from_coincidences(fit: Fit, search: Search) -> Iterator[Fit]:
    """Grow fits from one user path and up to three BS paths, most likely first. Only for lines on one carrier."""
    if search.restarts or not is_lost(fit, search):
        return
    data, grid, (user_paths, departures, arrivals) = fit.data, search.plan.scanner.grid, search.start.model.blocks
    y, along = data.joined(search.start.residual.parts)[0], np.eye(6)[ANGLE]
    bs_angles, rows = separated_bs_paths(data.directions, y, arrivals.space.aperture)
    matches, nats = match_nats(data.modes.sensing, grid, rows)
    for shifts in _likely_shifts(nats, search.tuning.coincident_starts):
        ring, angle = divmod(int(np.argmax(_aligned(nats, shifts))), grid.angles)
        wavefronts = grid.wavefronts(ring * grid.angles + (cells := (angle + shifts) % grid.angles))
        gains = matches[np.arange(len(rows)), ring, cells]
        departures = departures.space.paths(
            np.outer(wavefronts[:, ANGLE] - wavefronts[0, ANGLE], along), gains / gains[0]
        )
        user_paths = user_paths.space.paths(np.append(wavefronts[0], 0)[None], gains[0])
        model = search.start.model.but(user_paths, departures, arrivals.space.paths(np.outer(bs_angles, along)))
        yield search.complete(search.settle(search.reweighed(fit.with_model(model.without([])))), 0.7)


def match_nats(sensing: Operator, grid: PolarDictionary, rows: Array) -> tuple[Array, Array]:
    """Rows × rings × angles: each atom's gain in each row of observations, and the nats that it explains there."""
    matches = grid.rmatmat(sensing.rmatmat(rows.T)).T.reshape(len(rows), -1, grid.angles)
    norms = (sensing @ grid).column_norms().reshape(-1, grid.angles) ** 2 + 1e-300
    shares = power(matches) / (norms * power(rows).sum(axis=1)[:, None, None] + 1e-300)
    return matches / norms, -rows.shape[1] * np.log1p(-np.minimum(shares, 0.99))


def separated_bs_paths(subspace: Array, y: Array, aperture: Aperture) -> tuple[Array, Array]:
    """The BS angles from ESPRIT and each path's zero-forcing output from `y` (M × P), for the three of highest SNR."""
    turns = np.linalg.eigvals(np.linalg.lstsq(subspace[:-1], subspace[1:], rcond=None)[0])
    angles = np.angle(turns) / (2 * np.pi) * aperture.angle_period
    separator = np.linalg.pinv(responses(aperture, chirps(angles)).T)
    rows = separator @ y
    clearest = np.argsort(power(separator).sum(axis=1) / (power(rows).sum(axis=1) + 1e-300))[:3]
    return angles[clearest], rows[clearest]


def _likely_shifts(nats: Array, count: int) -> list[Array]:
    """Shifts of each spectrum (BS paths × rings × angles) against the first, at which their peaks coincide best."""
    bs_paths, _, angles = nats.shape
    peaks = fft.rfft(np.maximum(nats - 1.5, 0))
    pairs = fft.irfft(np.einsum("arq,brq->abq", peaks.conj(), peaks), angles)
    cells = np.arange(angles)
    table = pairs[0, 1][:, None]
    if bs_paths == 3:
        table = table + pairs[0, 2] + pairs[1, 2][(cells - cells[:, None]) % angles]
    summits = np.all([table >= np.roll(table, step, axis=(0, 1)) for step in product((-1, 0, 1), repeat=2)], axis=0)
    order = np.argsort(-(table * summits), axis=None)[: 8 * count]
    shortlist = [np.array([0, *divmod(index, table.shape[1])][:bs_paths]) for index in order]

    def coincidence(shifts: Array) -> float:
        joint = _aligned(nats, shifts).max(axis=0)
        summit = (joint >= np.roll(joint, 1)) & (joint > np.roll(joint, -1))
        return -float(np.sort(joint[summit])[-3:].sum())

    return sorted(shortlist, key=coincidence)[:count]


def _aligned(nats: Array, shifts: Array) -> Array:
    """The sum of the BS paths' spectra, each with its shift undone."""
    return np.sum([np.roll(each, -shift, axis=1) for each, shift in zip(nats, shifts, strict=True)], axis=0)
