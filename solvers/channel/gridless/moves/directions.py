"""The bearings of the user paths on a cascade, which follow only from the wavefront's shape and not from its tilt."""

from collections.abc import Iterator
from itertools import product

import numpy as np

from fresnelops.operators.arrays import Array, power
from fresnelops.operators.waves import ANGLES, BEARING, BEARINGS, CURVATURE, DELAY, path_lengths

from ....model import Fit, PathSet
from ..search import Search


def free_source_directions(fit: Fit, search: Search) -> Fit:
    """Free the bearing of each user path that is strong and near enough for it to be identifiable."""
    paths, aperture = fit.model.user_paths, fit.model.user_paths.space.aperture
    # The typical RMS phase of the cross term on a plane, and of the cubic term on a line.
    size_m, least = aperture.diameter_m, search.tuning.refit_nats / fit.nats_per_power
    of_unit_slope, order = 0.05 * np.pi * size_m / aperture.wavelength_m, 2 - aperture.planar
    each = zip(paths.powers.tolist(), paths.geometry.tolist(), paths.free.tolist(), strict=True)
    shows = [
        path
        for path, (strength, geometry, free) in enumerate(each)
        if not free[BEARING] and strength * (of_unit_slope * (size_m / 2 * geometry[CURVATURE]) ** order) ** 2 > least
    ]
    if not shows:
        return fit
    free = paths.free.copy()
    free[shows, BEARINGS] = free[shows, ANGLES]
    return Fit(fit.model.but(paths.but(free=free)), fit.covariance, fit.received, fit.residual, fit.direct_parts)


def reverse_source_directions(fit: Fit, search: Search) -> Fit:
    """Reverse the bearing of each path for which that lowers the residual.

    On a plane the cross term is equal for opposite bearings, so Gauss-Newton may converge to either. Only the cubic
    term distinguishes them.
    """
    paths, (field, sensing_gain) = fit.model.user_paths, fit.matched_field
    geometry, gains = paths.geometry.copy(), paths.gains.copy()
    for index in np.flatnonzero(paths.free[:, BEARING]):
        opposite = opposite_path(path := paths[index : index + 1], fit.data.sample)
        change = opposite.values - path.values
        if 2 * np.vdot(change, field).real - np.vdot(power(change), sensing_gain) > search.tuning.change_nats:
            geometry[index], gains[index] = opposite.geometry[0], opposite.gains[0]
    if np.array_equal(geometry, paths.geometry):
        return fit
    return min(
        fit, fit.with_model(fit.model.but(paths.but(geometry=geometry, gains=gains))), key=lambda each: each.cost
    )


def opposite_path(path: PathSet, sample: Array | slice) -> PathSet:
    """The path with the opposite bearing, and the tilt, curvature and phase that best match the original."""
    aperture, geometry = path.space.aperture, path.geometry.repeat(2, axis=0)
    geometry[1, BEARINGS] *= -1
    (before, after), gradients = path_lengths(aperture, geometry[:, :DELAY], np.arange(BEARING), elements=sample)
    shapes = np.vstack([gradients[1], np.ones(len(before))]) * path.visibility[0, sample]
    *steps, piston_m = np.linalg.lstsq(shapes @ shapes.T, shapes @ (before - after))[0]
    geometry[1, :BEARING] += steps
    return path.but(geometry=geometry[1:], gains=path.gains * np.exp(-2j * np.pi * piston_m / aperture.wavelength_m))


def restart_from_other_directions(fit: Fit, search: Search) -> Iterator[Fit]:
    """Restart from the strongest user paths at the best of eight bearings, as descent can stall at broadside."""
    powers = fit.model.user_paths.powers
    if len(powers) and (
        search.misfits(fit) or len(powers) > len(fit.model.departures) or powers.min() < powers.max() / 30
    ):
        weak = np.flatnonzero(powers < powers.max() / 30)
        yield search.complete(search.prune(search.settle(_at_best_directions(fit.with_model(fit.model.without(weak))))))


def _at_best_directions(fit: Fit) -> Fit:
    """Try eight bearings for each path. A separate function, so that the restart does not keep the trials in memory."""
    for path, turn in product(range(len(fit.model.user_paths)), np.arange(8) * np.pi / 4):
        geometry = fit.model.user_paths.geometry.copy()
        length = np.hypot(*geometry[path, BEARINGS]) if fit.model.user_paths.space.aperture.curved else 0.6
        geometry[path, BEARINGS] = length * np.cos(turn), length * np.sin(turn)
        trial = fit.with_model(fit.model.but(fit.model.user_paths.but(geometry=geometry)))
        fit = min(fit, trial, key=lambda each: each.cost)
    return fit
