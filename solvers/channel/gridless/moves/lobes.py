"""Grating lobes. Across a gap between modules a wave fits almost as well one whole turn off, and descent stays there."""

from collections.abc import Iterator
from functools import lru_cache
from math import prod

import numpy as np
from scipy.ndimage import maximum_filter

from fresnelops.operators import Aperture, PolarDictionary, chirps, responses
from fresnelops.operators.arrays import Array, power
from fresnelops.operators.rings import residual_rad
from fresnelops.operators.waves import ANGLES, BEARING, CURVATURE, DELAY, NO_PARAMETERS, path_lengths

from ....model import SINGLE, Band, Fit, PathSet, PathSpace
from ..follow import climbed
from ..search import Search
from ..tuning import TUNING


def move_to_other_lobes(fit: Fit, search: Search) -> Fit:
    """Each path at the lobe of its layout that the residual favours, where the fit then costs less."""
    for block in range(3 if fit.model.user_paths.space.point_sources is False else 1):
        lobes = grating_lobes(fit.model.blocks[block].space.aperture)
        for index in np.argsort(-fit.model.blocks[block].powers)[: search.tuning.few_paths * bool(len(lobes))]:
            for moved in _on_better_lobe(fit, block, index, lobes, search):
                paths = fit.model.blocks[block]
                model = fit.model.but(*fit.model.blocks[:block], paths[:index] + moved + paths[index + 1 :])
                trial = fit.with_model(model)
                fit = trial if trial.cost < fit.cost - search.tuning.change_nats else fit
    return fit


def _on_better_lobe(fit: Fit, block: int, index: int, lobes: Array, search: Search) -> Iterator[PathSet]:
    path = fit.model.blocks[block][[index]]
    space, free = path.space, path.free[0, :DELAY]
    lobes = lobes[(lobes[:, CURVATURE] == 0) | free[CURVATURE]]
    if not (free[ANGLES].any() and len(lobes)) or (block == 2 and fit.model.response_unknowns):
        return
    field, sensing_gain = _matched_field(fit, block, index)
    field = field + sensing_gain * path.values[0]
    norm = np.vdot(power(path.values[0]), sensing_gain) + 1e-300
    sums = (path.values[0].conj() * field).sum(axis=0)
    sample = _sample(space.aperture.elements)
    scaled = sums[sample] * (len(sums) / len(sample) / np.sqrt(norm))
    starts = space.moved(path.geometry.repeat(1 + len(lobes), axis=0), np.r_[np.zeros((1, DELAY)), lobes])
    reference = path_lengths(space.aperture, path.geometry[:, :DELAY], NO_PARAMETERS, elements=sample)[0]
    ends, nats = climbed(starts, scaled[None], reference, space, sample, free, search.tuning.lobe_steps)
    nats[np.hypot(*ends[:, ANGLES].T) > (search.tuning.past_horizon + (block < 2 and not space.point_sources))] = 0
    if nats[best := int(nats.argmax())] > nats[0] + search.tuning.change_nats and best:
        moved = path.but(geometry=ends[[best]])
        yield moved.but(gains=moved.gains * np.vdot(moved.values[0], field) / norm)


def _matched_field(fit: Fit, block: int, index: int) -> tuple[Array, Array]:
    """As `Fit.matched_field`, for a change in one path of any block."""
    if not block:
        return fit.matched_field
    model, modes = fit.model, fit.data.modes
    if block == 1:
        returned = modes.back_project(model.beams[:, None, :, index].conj() @ fit.weighted_residual)[:, 0]
        gain = fit.beam_gram[:, index, index, None].real * modes.element_gains
        return returned * model.incident.conj(), gain * power(model.incident)
    # A wave from another lobe lies outside the signal's directions, so all antennas are weighed alike.
    received, residual = fit.received[:, index], fit.data.joined(fit.residual.parts)
    level, shape = fit.covariance.loudest, residual.shape[:2]
    gain = np.broadcast_to(power(received).sum(axis=1)[:, None] / level, shape)
    return np.vecdot(received[:, None], residual) / level, gain


@lru_cache(maxsize=4)
def _sample(elements: int) -> Array:
    return np.sort(np.random.default_rng(0).choice(elements, min(elements, TUNING.lobe_elements), replace=False))


@lru_cache(maxsize=8)
def grating_lobes(aperture: Aperture) -> Array:
    """The changes of tilt and curvature (count × 5) that leave a wave much like itself, the most alike first.

    A lattice's exact aliases are not among them, so a uniform aperture has none.
    """
    if aperture.fills_grid:
        return np.zeros((0, DELAY))
    wide, sample = aperture.reaching(TUNING.lobe_reach), _sample(aperture.elements)
    step = 1 / (residual_rad(aperture, chirps(0.0, 1e-9)) / 1e-9 + 1e-9)
    most = min(TUNING.lobe_rings, TUNING.scan_cells[0] // (8 * prod(wide.beams)), int(2 / (step * aperture.diameter_m)))
    grid = PolarDictionary(wide, rings=chirps(0.0, step * np.arange(-most, most + 1)), oversampling=2, dtype=SINGLE)
    likeness = power(grid.rmatvec(responses(aperture, chirps(0.0), dtype=SINGLE)[0])) / aperture.elements**2
    summits = likeness == maximum_filter(likeness.reshape(-1, *grid.grid_shape), 3, mode="nearest").ravel()
    summits = np.flatnonzero(summits & (likeness > TUNING.lobe_likeness[0]))
    starts = grid.wavefronts(summits[np.argsort(-likeness[summits])[: 4 * TUNING.most_lobes]])
    if not len(starts):
        return starts
    # Each without a curvature too, for the paths that have none.
    space = PathSpace(aperture, Band(aperture.carrier_hz, np.zeros(1)), np.ones(8, bool), np.zeros((2, 6)))
    reference, found = path_lengths(aperture, chirps(0.0), NO_PARAMETERS, elements=sample)[0], []
    sums = np.full((1, len(sample)), 1e3 / len(sample), complex)
    for own, columns in ((starts[starts[:, CURVATURE] == 0], CURVATURE), (starts[starts[:, CURVATURE] != 0], BEARING)):
        ends, nats = climbed(np.c_[own, np.zeros(len(own))], sums, reference, space, sample, np.arange(DELAY) < columns)
        found.append(np.c_[ends[:, :BEARING], np.zeros((len(own), 2)), nats / 1e6])
    lobes = np.concatenate(found)
    places = np.c_[aperture.wrapped(lobes[:, ANGLES]) / aperture.beamwidths, lobes[:, CURVATURE] / step]
    kept = np.unique(np.rint(2 * places) + 0.0, axis=0, return_index=True)[1]
    kept = kept[(abs(places[kept]).max(axis=1) > 0.5) & (lobes[kept, -1] > TUNING.lobe_likeness[1])]
    return lobes[kept[np.argsort(-lobes[kept, -1])[: TUNING.most_lobes]], :DELAY]
