"""A base station so near to a large surface that its paths differ in curvature."""

from collections.abc import Iterator

import numpy as np

from fresnelops.operators.arrays import Array
from fresnelops.operators.waves import BEARINGS, CURVATURE, DELAY

from ....fitting.descent import levenberg_marquardt
from ....model import Fit, PathSet, PathSpace
from ..follow import followed
from ..search import Proposal, Search
from .directions import opposite_path


def bend_bs_paths(fit: Fit) -> Iterator[Proposal]:
    """Free the curvature and the bearing of every departure, including the first.

    The user paths can absorb the departures' common curvature only approximately, because the product of two spherical
    waves is not exactly a spherical wave.
    """
    departures = fit.model.departures
    if len(departures) > 1 and not departures.free[:, CURVATURE].all():
        yield Proposal(fit.model.but(fit.model.user_paths, _bendable(departures)), 0.0)


def refit_bent_bs_paths(fit: Fit, search: Search) -> Fit:
    """If a misfit remains, try the opposite bearing for each departure, and run more Gauss-Newton steps.

    Exchanging curvature between the hops follows a narrow curved valley of the cost, which needs many steps.
    """
    start, departures = fit, fit.model.departures
    if not (departures.free[0, CURVATURE] and search.misfits(fit)):
        return fit
    for index in range(len(departures) * departures.space.aperture.planar):
        own = fit.model.departures
        turned = own[:index] + opposite_path(own[[index]], fit.data.sample) + own[index + 1 :]
        fit = min(fit, fit.with_model(fit.model.but(fit.model.user_paths, turned)), key=lambda each: each.cost)
    fit = levenberg_marquardt(fit, *search.tuning.valley_descent, damping=1e-8)
    return fit if fit.cost < start.cost - search.tuning.change_nats else start


def curved_departure(space: PathSpace, field: Array, sensing_gain: Array, search: Search) -> tuple[PathSet, float]:
    """The departure of either sign of curvature that best matches a field (F × N), and the nats that it explains."""
    look, found = search.plan.looks.in_order()[0], []
    for sign in (1, -1):  # conjugating a wave negates its geometry
        waves = look.peaks(space, field if sign > 0 else field.conj())
        *_, wave = followed(waves._replace(geometry=sign * waves.geometry), space, field, sensing_gain, False)
        found.append(wave.resized(space.aperture, space))
    geometry = max(found, key=lambda each: each.nats[0]).geometry
    path = space.paths(space.moved(geometry, np.zeros((1, DELAY))))
    path = path.but(free=_bendable(path).free)
    match, norm = np.vdot(path.responses, field), sensing_gain.sum() + 1e-300
    return path.but(gains=np.array([match / norm])), float(abs(match) ** 2 / norm)


def _bendable(departures: PathSet) -> PathSet:
    free, geometry, planar = departures.free.copy(), departures.geometry.copy(), departures.space.aperture.planar
    if not departures.space.aperture.curved:
        geometry[~free[:, CURVATURE], BEARINGS] = 0.2, 0.1 * planar  # broadside is a saddle of the cross term
    free[:, CURVATURE], free[:, BEARINGS] = True, (True, planar)
    return departures.but(free=free, geometry=geometry)
