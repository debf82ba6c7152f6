"""Other directions that the pilots see as they see a path's own, such as its mirror image under symmetric patterns."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache

import numpy as np
from scipy import fft

from fresnelops.operators import Aperture
from fresnelops.operators.arrays import Array, power
from fresnelops.operators.budget import tiles
from fresnelops.operators.waves import ANGLES, BEARINGS, within_horizon

from ....model.fit import Fit
from ....model.paths import PathSet
from ....model.pilots import SINGLE
from ..search import Search


def move_to_aliases(fit: Fit, search: Search) -> Iterator[Fit]:
    """The fit with one path at its alias, path by path; and one grown from the alias of the strongest pair."""
    model, (user_paths, departures, _), tuning = fit.model, fit.model.blocks, search.tuning
    centre, users = fit.data.subcarriers // 2, len(user_paths)
    sides = [("user_paths", user_paths, departures.values[:, centre], fit.beam_gram[centre])]
    if len(departures) > 1:
        sides.append(("departures", departures, model.incident[None, centre], np.ones((1, 1))))
    for name, paths, partners, gram in sides:
        for moved in _at_aliases(fit, search, paths, partners, gram):
            yield search.descend(fit.with_model(model.but(**{name: moved})), 5, tuning.final_nats)
    if min(users, len(departures)) > 1:  # the aliases of all pairs may fit only together
        pair = model.without(np.r_[np.argsort(user_paths.powers)[:-1], users + np.argsort(departures.powers)[:-1]])
        for moved in _at_aliases(fit, search, pair.user_paths, pair.departures.values[:, centre], np.ones((1, 1))):
            start = search.reweighed(fit.with_model(pair.but(user_paths=moved)))
            yield search.complete(search.tried(start, start.model))


def _at_aliases(fit: Fit, search: Search, paths: PathSet, partners: Array, gram: Array) -> Iterator[PathSet]:
    """The paths with one of them moved, for each whose best alias the pilots correlate with it.

    Each is seen through the `partners` (count × N), whose beams have this Gram matrix. That costs one FFT a path.
    """
    modes, centre, aperture = fit.data.modes, fit.data.subcarriers // 2, paths.space.aperture
    grid, shifts, apart = _shifts(aperture)
    strongest, partners = np.argsort(-paths.powers)[: search.tuning.few_paths], partners.astype(SINGLE)
    for tile in tiles(len(strongest), partners.size):
        carried = paths.responses[strongest[tile], centre, None].astype(SINGLE) * partners
        weighted = gram @ modes.observe(carried) * fit.covariance.kronecker_roots[1] ** 2
        field = (carried.conj() * modes.back_project(weighted)).sum(axis=1)
        spectra = power(fft.fft2(field.reshape(-1, *aperture.shape), grid)).reshape(len(field), -1)
        cells = (spectra * apart).argmax(axis=1)
        correlated = (spectra * apart).max(axis=1) > search.tuning.alias_correlation * spectra[:, 0]
        for path, own, cell in zip(strongest[tile][correlated], field[correlated], cells[correlated], strict=True):
            geometry, gains = paths.geometry.copy(), paths.gains.copy()
            geometry[path, ANGLES] = aperture.wrapped(geometry[path, ANGLES] + shifts[cell])
            mirrored = (
                0.99 * within_horizon(geometry[path, ANGLES])
                if paths.space.point_sources
                else -geometry[path, BEARINGS]
            )
            geometry[path, BEARINGS] = mirrored
            match = np.vdot(paths.space.responses(geometry[[path]])[0, centre], own * paths.responses[path, centre])
            gains[path] *= np.exp(1j * np.angle(match))
            yield paths.but(geometry=geometry, gains=gains)


@lru_cache(maxsize=4)
def _shifts(aperture: Aperture) -> tuple[list[int], Array, Array]:
    """A grid twice as fine as the beams, its direction cosines (cells × 2), and which lie outside the main lobe."""
    grid = [2 * side - (side == 1) for side in aperture.shape]
    cycles = np.stack(np.meshgrid(*map(fft.fftfreq, grid[::-1])), axis=-1).reshape(-1, 2)
    return grid, cycles * aperture.angle_period, np.hypot(*(cycles * aperture.shape[::-1]).T) > 1
