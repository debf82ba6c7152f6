"""Where the user's paths come from, on a cascade: the tilt no longer tells, and only the shape of the bend does."""

from __future__ import annotations

import numpy as np

from fresnelops.operators.arrays import energy, power
from fresnelops.operators.waves import ANGLE, ANGLES, BEARING, BEARINGS, CURVATURE, DELAY, VERTICAL_ANGLE, path_lengths

from .bundle import Bundle
from .fit import Fit
from .search import echo

_COMPASS = 0.6 * np.exp(2j * np.pi * np.arange(8) / 8).view(float).reshape(-1, 2)
_FOLLOWING = np.array([ANGLE, VERTICAL_ANGLE, CURVATURE])


def with_free_bearings(fit: Fit) -> Fit:
    """On a cascade, free the bearing of each user path that is strong and near enough to show it."""
    link, users, aperture = fit.link, fit.users, fit.link.aperture
    if not link.cascade:
        return fit
    radius, bend = aperture.diameter_m / 2, users.geometry[:, CURVATURE]
    # The typical RMS phase of the cross term on a plane, and of the cubic term on a line.
    phase = 0.1 * np.pi / aperture.wavelength_m * radius**2 * bend * (1 if aperture.planar else radius * bend)
    nats = energy(fit.whitener @ fit.beams * fit.departures.gains) * link.total_exposure
    shows = (power(users.gains) * phase**2 > 0.3 / (nats + 1e-300)) & ~users.free[:, BEARING]
    if not shows.any():
        return fit
    free = users.free.copy()
    free[shows, BEARINGS] = free[shows, ANGLES]
    return fit.but(users=users.but(free=free))


def with_opposite_bearings(fit: Fit) -> Fit:
    """Turn round the paths that the residual says come from the other side.

    On a plane the cross term is the same at opposite bearings, so descent ends at either. The cubic term tells.
    """
    link, users = fit.link, fit.users
    if not (link.cascade and link.aperture.planar and np.count_nonzero(users.free[:, BEARING])):
        return fit
    (field, exposure), geometry, gains = echo(fit), users.geometry.copy(), users.gains.copy()
    for path in np.flatnonzero(users.free[:, BEARING]):
        wave = users[path : path + 1]
        opposite = _opposite(wave)
        change = opposite.total() - wave.total()
        if 2 * np.vdot(change, field).real - np.vdot(power(change), exposure) > 1:
            geometry[path], gains[path] = opposite.geometry[0], opposite.gains[0]
    if np.array_equal(geometry, users.geometry):
        return fit
    return min(fit, fit.but(users=users.but(geometry=geometry, gains=gains)), key=lambda each: each.cost)


def _opposite(wave: Bundle) -> Bundle:
    """The wave from the opposite bearing, with the tilt, curvature and phase that keep it closest to this one."""
    aperture, sample, geometry = wave.aperture, wave.link.sample, wave.geometry.repeat(2, axis=0)
    geometry[1, BEARINGS] *= -1
    (before, after), gradients = path_lengths(aperture, geometry[:, :DELAY], _FOLLOWING, elements=sample)
    shapes = np.vstack([gradients[1], np.ones(len(sample))]) * wave.visibility[0, sample]
    *steps, piston_m = np.linalg.lstsq(shapes @ shapes.T, shapes @ (before - after))[0]
    geometry[1, _FOLLOWING] += steps
    return wave.but(geometry=geometry[1:], gains=wave.gains * np.exp(-2j * np.pi * piston_m / aperture.wavelength_m))


def with_other_bearings(fit: Fit) -> Fit:
    """The strongest user paths alone, each at the best of a few bearings.

    A plane's cross term is flat at bearing zero, so descent can stay there.
    """
    energies = fit.users.energies
    fit = fit.without(np.flatnonzero(energies < energies.max() / 30))
    for path in range(len(fit.users)):
        trials = []
        for bearing in (*_COMPASS, fit.users.geometry[path, BEARINGS]):
            geometry = fit.users.geometry.copy()
            geometry[path, BEARINGS] = bearing
            trials.append(fit.but(users=fit.users.but(geometry=geometry)))
        fit = min(trials, key=lambda trial: trial.cost)
    return fit
