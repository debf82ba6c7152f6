"""Starting points for a cascade with very few pilots, where no single path stands out from chance matches.

Every hop carries the same user channel, shifted in angle. So the hops are first separated at the base station, and
their angle spectra are then slid along each other until several weak peaks coincide.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import product

import numpy as np
from scipy import fft

from fresnelops.operators import chirps, responses
from fresnelops.operators.arrays import Array, power
from fresnelops.operators.budget import TILE_ENTRIES
from fresnelops.operators.waves import ANGLE

from .bundle import arrival_wave, departure_wave, user_wave
from .fit import Fit
from .link import Link
from .scan import search_grid


def coincident_starts(link: Link, count: int) -> Iterator[Fit]:
    """Fits with one user path and up to three hops, likeliest first. For line apertures on one carrier."""
    grid = search_grid(link.aperture, link.measurement.nearest_range_m)
    planar = link.aperture.planar or link.bs_aperture.planar
    if link.noise.rank < 2 or planar or link.wideband or max(grid.shape[1], grid.angles**2) > TILE_ENTRIES:
        return
    bs_angles, rows = _separated_hops(link)
    matches = grid.rmatmat(link.back_project(rows).T).T.reshape(len(rows), -1, grid.angles)
    norms = (link.sensing @ grid).column_norms().reshape(-1, grid.angles) ** 2 + 1e-300
    nats = -link.snapshots * np.log1p(
        -np.minimum(power(matches) / (norms * power(rows).sum(axis=1)[:, None, None]), 0.99)
    )

    for shifts in _likely_shifts(nats, count):
        cell = np.argmax(_aligned(nats, shifts))
        ring, angle = divmod(int(cell), grid.angles)
        wavefronts = grid.wavefronts(ring * grid.angles + (angle + shifts) % grid.angles)
        gains = matches[np.arange(len(rows)), ring, (angle + shifts) % grid.angles] / norms[ring, angle]
        users = user_wave(link, np.append(wavefronts[0], 0), gains[0])
        hops = []
        for hop, bs_angle in enumerate(bs_angles):
            geometry = np.append(chirps(wavefronts[hop, ANGLE] - wavefronts[0, ANGLE]), 0)
            departure = departure_wave(link, geometry, gains[hop] / gains[0], reference=hop == 0)
            hops.append((departure, arrival_wave(link, chirps(bs_angle)[0])))
        departures, arrivals = (sum(side[1:], side[0]) for side in zip(*hops, strict=True))
        yield Fit(link, users, departures, arrivals, link.noise.rotation).reweighed()


def _separated_hops(link: Link) -> tuple[Array, Array]:
    """The angles at the base station by ESPRIT, and each one's own observations, for the three clearest hops."""
    subspace = link.noise.rotation[: link.noise.rank].conj().T
    turns = np.linalg.eigvals(np.linalg.lstsq(subspace[:-1], subspace[1:], rcond=None)[0])
    angles = np.angle(turns) / (2 * np.pi) * link.bs_aperture.angle_period
    separator = np.linalg.pinv(responses(link.bs_aperture, chirps(angles)).T)
    rows = separator @ link.y[0]
    clearest = np.argsort(power(separator).sum(axis=1) / power(rows).sum(axis=1))[:3]
    return angles[clearest], rows[clearest]


def _likely_shifts(nats: Array, count: int) -> list[Array]:
    """Shifts of each spectrum (hops × rings × angles) against the first, at which their peaks coincide best."""
    hops, _, angles = nats.shape
    peaks = fft.rfft(np.maximum(nats - 1.5, 0))
    pairs = fft.irfft(np.einsum("arq,brq->abq", peaks.conj(), peaks), angles)
    cells = np.arange(angles)
    table = pairs[0, 1][:, None]
    if hops == 3:
        table = table + pairs[0, 2] + pairs[1, 2][(cells - cells[:, None]) % angles]
    summits = np.all([table >= np.roll(table, step, axis=(0, 1)) for step in product((-1, 0, 1), repeat=2)], axis=0)
    order = np.argsort(-(table * summits), axis=None)[: 8 * count]
    shortlist = [np.array([0, *divmod(index, table.shape[1])][:hops]) for index in order]

    def coincidence(shifts: Array) -> float:
        joint = _aligned(nats, shifts).max(axis=0)
        summit = (joint >= np.roll(joint, 1)) & (joint > np.roll(joint, -1))
        return -float(np.sort(joint[summit])[-3:].sum())

    return sorted(shortlist, key=coincidence)[:count]


def _aligned(nats: Array, shifts: Array) -> Array:
    """The sum of the hops' spectra, each slid back by its shift."""
    return np.sum([np.roll(each, -shift, axis=1) for each, shift in zip(nats, shifts, strict=True)], axis=0)
