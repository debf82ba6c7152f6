"""Initial estimates of the shared hop, from the best single users and from the spectra of all users together."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy import fft
from scipy.special import softmax

from fresnelops.operators import chirps, responses
from fresnelops.operators.arrays import Array, power

from ..gridless import Gridless
from ..gridless.looks import Looks
from ..gridless.moves.few_pilots import match_nats, separated_bs_paths
from ..gridless.plan import observations_of
from .learning import signal_directions
from .user import User

_CANDIDATE_USERS = 3  # the number of users whose single-user hops are candidates
_TEMPERATURE = 1.5  # divides a one-path log-likelihood, which ignores the user's other paths


def first_hops(users: Sequence[User]) -> Iterator[Array]:
    """Yield the candidates for the initial hop, each F × M × N."""
    first = users[0].plain
    shape = *first.observations.shape[:2], first.aperture.elements
    if first.link == "array":
        yield np.ones(shape, complex)
        return
    for user in sorted(users, key=lambda user: user.alone.expected_nmse)[:_CANDIDATE_USERS]:
        model = Gridless(spectrum_solver=None).strong_paths(user.plain)[0].model
        yield model.beams @ model.departures.values.swapaxes(0, 1)
    lines = all(each.uniform and not each.planar for each in (first.aperture, first.bs_aperture))
    if lines and shape[0] == 1 and 1 < (directions := signal_directions(users)).shape[1] < shape[1]:
        yield _from_coincidences(users, directions)


def _from_coincidences(users: Sequence[User], directions: Array) -> Array:
    """The hop whose BS paths best align the users' angular spectra.

    Each BS path carries every user's field, shifted by that path's angle. The shifts are found by cross-correlating the
    spectra of the BS paths, summed in the log domain over the users.
    """
    first = users[0].plain
    grid, ends = Looks(first, observations_of(first)).scanner.grid, np.cumsum([user.plain.y.shape[1] for user in users])
    pooled = np.concatenate([user.plain.observations[0] for user in users], axis=1)
    bs_angles, rows = separated_bs_paths(directions, pooled, first.bs_aperture)
    spectra = [
        match_nats(user.plain.sensing, grid, own) for user, own in zip(users, np.split(rows, ends[:-1], 1), strict=True)
    ]
    gains, nats = (np.stack(each, axis=1) for each in zip(*spectra, strict=True))  # paths × users × rings × angles
    joint, shifts = nats[0] / _TEMPERATURE, [0]
    for own in nats[1:] / _TEMPERATURE:
        so_far, added = (fft.rfft(softmax(each, axis=(1, 2))) for each in (joint, own))
        odds = fft.irfft((so_far.conj() * added).sum(axis=1), grid.angles).clip(0)
        shifts.append(int(np.log(odds + 0.01 * odds.mean(axis=1, keepdims=True) + 1e-300).sum(axis=0).argmax()))
        joint = joint + np.roll(own, -shifts[-1], axis=2)
    weights, angles = softmax(joint, axis=(1, 2)), grid.wavefronts(np.arange(grid.angles))[:, 0]
    departures = []
    for own, row, shift in zip(gains, rows, shifts, strict=True):
        # Past the grid's end an atom is the alias of the shifted wave, and may have the opposite sign.
        tilt, shifted = angles[shift] - angles[0], np.roll(angles, -shift)
        signs = first.aperture.alias_sign(np.c_[shifted - angles - tilt, 0 * angles])
        phase = np.angle(np.sum(weights * gains[0].conj() * np.roll(own, -shift, axis=2) * signs))
        departures.append(np.sqrt(power(row).sum()) * np.exp(1j * phase) * responses(first.aperture, chirps(tilt))[0])
    return (responses(first.bs_aperture, chirps(bs_angles)).T @ np.array(departures))[None]
