"""Aliases: directions that the pilots cannot distinguish from a path's own, such as its mirror image."""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np
from scipy import fft

from fresnelops.operators import Aperture
from fresnelops.operators.arrays import Array, energy, power
from fresnelops.operators.budget import tiles
from fresnelops.operators.waves import ANGLES, BEARINGS, within_horizon

from ....model import SINGLE, ChannelModel, Fit, PathSet
from ..coverage import aperture_spectra
from ..search import Search


def move_to_aliases(fit: Fit, search: Search) -> Iterator[Fit]:
    """Yield the fit's mirror image if that fits equally well, and otherwise fits with one path moved to its alias.

    With several paths on both hops, a fit is also grown from the alias of the strongest pair.
    """
    model, (user_paths, departures, _), found = fit.model, fit.model.blocks, False
    sketch, mirror = fit.data.modes.sketch, user_paths.space.aperture.mirror
    if mirror is not None and abs(np.vdot(sketch, sketch[:, mirror]) / energy(sketch)) ** 2 > search.tuning.symmetry:
        mirrored = fit.with_model(model.but(_mirrored(user_paths), _mirrored(departures)))
        if abs(search.advantage(mirrored, fit)) < search.tuning.temperatures[1]:
            yield mirrored  # the mean of the two is the symmetric part, which covers every path's mirror image
            return
    for moved in (each for hop in range(1 + (len(departures) > 1)) for each in _at_aliases(fit, search, model, hop)):
        found = True
        yield search.descend(fit.with_model(moved), final=True)
    if min(len(user_paths), len(departures)) > 1 and (found or search.plan.uneven):  # all paths may have to move
        weaker = np.r_[np.argsort(user_paths.powers)[:-1], len(user_paths) + np.argsort(departures.powers)[:-1]]
        for moved in _at_aliases(fit, search, model.without(weaker), 0):
            yield search.complete(search.settle(search.reweighed(fit.with_model(moved))))


def _mirrored(paths: PathSet) -> PathSet:
    geometry = paths.geometry.copy()
    geometry[:, ANGLES], geometry[:, BEARINGS] = -geometry[:, ANGLES], -geometry[:, BEARINGS]
    return paths.but(geometry=geometry, visibility=paths.visibility[:, paths.space.aperture.mirror].copy())


def _at_aliases(fit: Fit, search: Search, model: ChannelModel, hop: int) -> Iterator[ChannelModel]:
    """Models with one path of this hop moved to its best alias, if that correlates strongly. One FFT per path."""
    paths, modes, centre = model.blocks[hop], fit.data.modes, fit.data.subcarriers // 2
    partners = (model.incident[None, centre] if hop else model.departures.values[:, centre]).astype(SINGLE)
    beams, aperture = model.beams[centre, :, : len(partners)], paths.space.aperture
    ((down, across), apart), strongest = _shifts(aperture), (-paths.powers).argsort()[: search.tuning.few_paths]
    for chosen in (strongest[tile] for tile in tiles(len(strongest), partners.size)):
        carried = paths.responses[chosen, centre, None].astype(SINGLE) * partners
        weighted = beams.conj().T @ beams @ modes.observe(carried) * fit.covariance.kronecker_roots[1] ** 2
        field = (carried.conj() * modes.back_project(weighted)).sum(axis=1)
        spectra = power(aperture_spectra(field, aperture, 2))
        for i in np.flatnonzero((spectra * apart).max(axis=1) > search.tuning.alias_correlation * spectra[:, 0]):
            path, geometry, gains = chosen[i], paths.geometry.copy(), paths.gains.copy()
            row, column = divmod(int((spectra[i] * apart).argmax()), len(across))
            angles = geometry[path, ANGLES] = aperture.wrapped(geometry[path, ANGLES] + [across[column], down[row]])
            geometry[path, BEARINGS] = (
                0.99 * within_horizon(angles) if paths.space.point_sources else -geometry[path, BEARINGS]
            )
            match = np.vdot(
                paths.space.responses(geometry[[path]])[0, centre], field[i] * paths.responses[path, centre]
            )
            gains[path] *= np.exp(1j * np.angle(match))
            yield model.but(*model.blocks[:hop], paths.but(geometry=geometry, gains=gains))


@lru_cache(maxsize=4)
def _shifts(aperture: Aperture) -> tuple[list[Array], Array]:
    """Each axis's direction cosines on a grid twice as fine as the beams, and which cells lie outside the main lobe."""
    down, across = (fft.fftfreq(2 * side - (side == 1)) for side in aperture.beams)
    apart = (down[:, None] * aperture.beams[0]) ** 2 > 1 - (across * aperture.beams[1]) ** 2
    return [down * aperture.spans[1], across * aperture.spans[0]], apart.ravel()
