"""Where the user's paths come from, on a cascade: the tilt no longer tells, and only the wavefront's shape does."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from fresnelops.operators.arrays import Array, power
from fresnelops.operators.waves import ANGLE, ANGLES, BEARING, BEARINGS, CURVATURE, DELAY, VERTICAL_ANGLE, path_lengths

from ....model.fit import Fit
from ....model.paths import PathSet
from ..search import Search

_COMPASS = 0.6 * np.exp(2j * np.pi * np.arange(8) / 8).view(float).reshape(-1, 2)
_FOLLOWING = np.array([ANGLE, VERTICAL_ANGLE, CURVATURE])


def free_source_directions(fit: Fit, search: Search) -> Fit:
    """Of each user path that is strong and near enough to show it."""
    model, paths, aperture = fit.model, fit.model.user_paths, fit.model.user_paths.space.aperture
    radius, curvatures = aperture.diameter_m / 2, paths.geometry[:, CURVATURE]
    # The typical RMS phase of the cross term on a plane, and of the cubic term on a line.
    phases = (
        0.1 * np.pi / aperture.wavelength_m * radius**2 * curvatures * (1 if aperture.planar else radius * curvatures)
    )
    shows = (fit.nats_per_power * paths.powers * phases**2 > search.tuning.refit_nats) & ~paths.free[:, BEARING]
    if not shows.any():
        return fit
    free = paths.free.copy()
    free[shows, BEARINGS] = free[shows, ANGLES]
    return fit.with_model(model.but(user_paths=paths.but(free=free)))


def reverse_source_directions(fit: Fit, search: Search) -> Fit:
    """Turn round the paths that the residual says come from the other side.

    On a plane the cross term is the same for opposite directions, so descent ends at either. The cubic term tells.
    """
    paths, (field, sensing_gain) = fit.model.user_paths, fit.matched_field
    geometry, gains = paths.geometry.copy(), paths.gains.copy()
    for index in np.flatnonzero(paths.free[:, BEARING]):
        path = paths[index : index + 1]
        opposite = _opposite(path, fit.data.sample)
        change = opposite.total() - path.total()
        if 2 * np.vdot(change, field).real - np.vdot(power(change), sensing_gain) > search.tuning.final_nats:
            geometry[index], gains[index] = opposite.geometry[0], opposite.gains[0]
    if np.array_equal(geometry, paths.geometry):
        return fit
    trial = fit.with_model(fit.model.but(user_paths=paths.but(geometry=geometry, gains=gains)))
    return min(fit, trial, key=lambda each: each.cost)


def _opposite(path: PathSet, sample: Array) -> PathSet:
    """The path from the opposite direction, with the tilt, curvature and phase that keep it closest to this one."""
    aperture, geometry = path.space.aperture, path.geometry.repeat(2, axis=0)
    geometry[1, BEARINGS] *= -1
    (before, after), gradients = path_lengths(aperture, geometry[:, :DELAY], _FOLLOWING, elements=sample)
    shapes = np.vstack([gradients[1], np.ones(len(sample))]) * path.visibility[0, sample]
    *steps, piston_m = np.linalg.lstsq(shapes @ shapes.T, shapes @ (before - after))[0]
    geometry[1, _FOLLOWING] += steps
    return path.but(geometry=geometry[1:], gains=path.gains * np.exp(-2j * np.pi * piston_m / aperture.wavelength_m))


def restart_from_other_directions(fit: Fit, search: Search) -> Iterator[Fit]:
    """From the strongest user paths alone, each at the best of a few directions.

    A plane's cross term is flat at broadside, so descent can stay there.
    """
    model, powers = fit.model, fit.model.user_paths.powers
    if not (len(powers) and (search.misfits(fit) or len(powers) > len(model.departures))):
        return
    fit = fit.with_model(model.without(np.flatnonzero(powers < powers.max() / 30)))
    for path in range(len(fit.model.user_paths)):
        for direction in _COMPASS:
            geometry = fit.model.user_paths.geometry.copy()
            geometry[path, BEARINGS] = direction
            trial = fit.with_model(fit.model.but(user_paths=fit.model.user_paths.but(geometry=geometry)))
            fit = min(fit, trial, key=lambda each: each.cost)
    yield search.complete(search.prune(search.tried(fit, fit.model)))
