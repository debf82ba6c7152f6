"""Estimates the shared hop by alternating between the users' fields and the rows of the hop."""

from collections.abc import Iterable, Sequence
from math import log
from typing import NamedTuple

import numpy as np

from fresnelops.operators import Dense, Diagonal, HStack, Operator
from fresnelops.operators.arrays import Array, energy, power
from fresnelops.operators.budget import DENSE_ENTRIES

from ..gridless import Gridless
from ..progress import note
from .hop import MOST_ROWS, Hop, one_row
from .user import User

_MOST_ROUNDS = 10
_SCORING_USERS = 8  # the number of users on which the candidate hops are compared
_BEAM_PRIOR = 3.0  # a ridge in noise variances per antenna: a row with less signal keeps its earlier beam
_USER_SEARCH = Gridless(most_paths=7, effort=0, spectrum_solver=None)
_ROW_ESTIMATOR = Gridless(effort=0)


class Field(NamedTuple):
    """A user's field for a given hop, from strong paths only.

    Attributes:
        values: The field, F × 1 × N.
        variance: The variance of the residual.
        nats: The negative log-likelihood plus the penalties of the paths; lower is better.
    """

    values: Array
    variance: float
    nats: float


def learn_hop(users: Sequence[User], starts: Iterable[Array]) -> tuple[Hop, float]:
    """The hop and its expected NMSE, refined from the candidate in `starts` that has the best score."""
    scored = ((hop, [_field(user, hop, None) for user in users[:_SCORING_USERS]]) for hop in map(Hop, starts))
    hop, fields = min(scored, key=lambda pair: sum(field.nats for field in pair[1]))
    fields += [_field(user, hop, None) for user in users[_SCORING_USERS:]]
    directions, best = signal_directions(users), None
    for turn in range(_MOST_ROUNDS):
        note(f"shared hop, round {turn + 1}")
        hop, error = _refitted(hop, directions, users, fields)
        fields = [_field(user, hop, field.values) for user, field in zip(users, fields, strict=True)]
        nats = sum(field.nats for field in fields)
        settled = best is not None and nats > best[0] - len(users)
        best = (nats, hop, error) if best is None or nats < best[0] else best
        if settled:
            break
    assert best
    return best[1:]


def signal_directions(users: Sequence[User]) -> Array:
    """The M × K eigenvectors of all users' pooled BS covariance whose eigenvalues exceed the noise edge."""
    rows = (user.plain.observations.swapaxes(0, 1).reshape(len(user.plain.observations[0]), -1) for user in users)
    noises = (user.alone.noise_variance + 1e-12 * user.energy / user.plain.y.size for user in users)
    values, vectors = np.linalg.eigh(sum(y @ y.conj().T / noise for y, noise in zip(rows, noises, strict=True)))
    snapshots = sum(user.plain.y.size for user in users) / len(values)
    count = np.count_nonzero(values > 1.2 * (np.sqrt(snapshots) + np.sqrt(len(values))) ** 2)
    return vectors[:, ::-1][:, : np.clip(count, 1, MOST_ROWS)]


def _field(user: User, hop: Hop, before: Array | None) -> Field:
    """Fit a user's strong paths. Shadows and weak paths are left out, as they would absorb the hop's errors."""
    fit, description = _USER_SEARCH.strong_paths(hop.user_problem(user.plain, before))
    values = fit.data.scale * fit.model.channel.beams @ fit.model.channel.rows
    left, samples = user.left_by(hop.cube * values) + 1e-14 * user.energy, user.plain.y.size
    variance = fit.data.scale**2 * fit.residual.covariance.loudest
    return Field(values, variance, samples * log(left) + description)


def _refitted(hop: Hop, directions: Array, users: Sequence[User], fields: Sequence[Field]) -> tuple[Hop, float]:
    """The hop estimated with these fields fixed, and its expected NMSE."""
    pairs = [(user.plain, field) for user, field in zip(users, fields, strict=True) if field.values.any()]
    if not pairs:
        return hop, 1.0
    if len(hop.cube) == 1:
        beams, rest = directions[None], np.zeros(1)
    else:  # the beams vary over the subcarriers, and only the current hop describes how
        beams, rest = hop.beams, hop.cube - hop.beams @ hop.rows
    left = [(each.observations - each.observe(rest * own.values)) / np.sqrt(own.variance) for each, own in pairs]
    weighted_pilots = [
        Diagonal(row[0] / np.sqrt(own.variance)) @ each.sensing.T for each, own in pairs for row in own.values
    ]
    y = np.concatenate([(beams.conj().mT @ each).swapaxes(0, 1).reshape(beams.shape[2], -1) for each in left], axis=1)
    like, (sensing, y, noises) = pairs[0][0], _compressed(HStack(weighted_pilots).T, y)
    narrow = {"subcarrier_hz": None, "subarrays": None, "min_range_m": None}
    found = [
        _ROW_ESTIMATOR(one_row(like, row[None], sensing, noise_variance=noise, **narrow))
        for row, noise in zip(y, noises, strict=True)
    ]
    rows = np.array([each.channel.ravel() for each in found])
    errors = [energy(each.channel) * each.expected_nmse / max(1 - each.expected_nmse, 0.1) for each in found]

    # With the rows fixed, refit the beams on each subcarrier by regularised least squares.
    signals = [each.observe(rows * own.values) / np.sqrt(own.variance) for each, own in pairs]
    gram = sum(each @ each.conj().mT for each in signals)
    matches = sum(own @ each.conj().mT for own, each in zip(left, signals, strict=True))
    ridge = np.eye(len(rows)) * _BEAM_PRIOR * beams.shape[1]
    cube = rest + (matches + beams @ ridge) @ np.linalg.inv(gram + ridge) @ rows
    if not cube.any():
        return hop, 1.0
    noise = np.mean([user.alone.noise_variance / field.variance for user, field in zip(users, fields, strict=True)])
    of_beams = noise * beams.size / sum(energy(each) for each in left)
    return Hop(cube), float(sum(errors) / (energy(rows) + 1e-300) + of_beams)


def _compressed(sensing: Operator, y: Array) -> tuple[Operator, Array, list[float | None]]:
    """Reduce many more pilots than elements to N equivalent ones, and estimate each row's noise from the surplus."""
    count, elements = sensing.shape
    if count < 3 * elements or count * elements > DENSE_ENTRIES:
        return sensing, y, [None] * len(y)
    span, triangle = np.linalg.qr(sensing.to_dense())
    # Mix the triangular factor's rows, so that each equivalent pilot involves all elements, as random pilots do.
    mixing = np.fft.fft(np.exp(1j * np.sqrt(2) * np.arange(elements) ** 2) * np.eye(elements), norm="ortho").T
    spare = power(y - (within := y @ span.conj()) @ span.T).sum(axis=1) / (count - elements)
    return Dense(mixing @ triangle), within @ mixing.T, (spare + 1e-14 * power(y).mean()).tolist()
