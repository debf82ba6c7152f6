"""Grating lobes of a layout with gaps: a phase error of 2π across a gap is a local optimum of the fit."""

from collections.abc import Iterator
from functools import lru_cache
from math import prod
from typing import NamedTuple

import numpy as np
from scipy.ndimage import maximum_filter

from fresnelops.operators import Aperture, PolarDictionary, chirps, responses
from fresnelops.operators.arrays import Array, power
from fresnelops.operators.rings import residual_rad
from fresnelops.operators.waves import ANGLE, ANGLES, BEARING, CURVATURE, DELAY, NO_PARAMETERS, path_lengths

from ....fitting.descent import levenberg_marquardt
from ....model import SINGLE, Band, Fit, PathSet, PathSpace
from ..follow import climbed
from ..search import Search
from ..tuning import TUNING
from .add_user_path import candidates


class Lobes(NamedTuple):
    """Shifts of tilt and curvature that give a wave highly correlated with the original, most correlated first."""

    shifts: Array  # count × 5
    likeness: Array  # the squared correlation

    def of(self, path: PathSet, summed: bool) -> "Lobes":
        """The first few lobes that are physically possible for this path, whose tilt may be `summed` over two hops."""
        tilts = np.hypot(*path.space.aperture.wrapped(path.geometry[:, ANGLES] + self.shifts[:, ANGLES]).T)
        allowed = (tilts < TUNING.past_horizon + summed) & ((self.shifts[:, CURVATURE] == 0) | path.free[0, CURVATURE])
        chosen = np.flatnonzero(allowed & path.free[0, ANGLE])[: TUNING.most_lobes]
        return Lobes(self.shifts[chosen], self.likeness[chosen])


def move_to_other_lobes(fit: Fit, search: Search) -> Fit:
    """Move each path to the grating lobe that best matches the residual, if that lowers the cost."""
    tuning, (steps, nats) = search.tuning, search.tuning.trial_descent
    for block in range(1 if fit.model.user_paths.space.point_sources else 2 + (not fit.model.response_unknowns)):
        for index in np.argsort(-fit.model.blocks[block].powers)[: tuning.few_paths]:
            if moved := _on_other_lobe(fit, block, index):
                paths = fit.model.blocks[block]
                trial = fit.with_model(
                    fit.model.but(*fit.model.blocks[:block], paths[:index] + moved + paths[index + 1 :])
                )
                # Neighbouring paths are biased by the wrong lobe, so refine them too. Refine the original fit equally,
                # for a fair comparison.
                trial = levenberg_marquardt(trial, steps, nats / 40, search.plan.damping)
                if trial.cost < fit.cost - tuning.change_nats:
                    stayed = levenberg_marquardt(fit, steps, nats / 40, search.plan.damping)
                    fit = trial if trial.cost < stayed.cost - tuning.change_nats else fit
    return fit


def _on_other_lobe(fit: Fit, block: int, index: int) -> PathSet | None:
    """The path at its best-matching lobe, among those that match better than their correlation predicts."""
    path = fit.model.blocks[block][[index]]
    space = path.space
    lobes = grating_lobes(space.aperture).of(path, block < 2 and not space.point_sources)
    if not len(lobes.shifts):
        return None
    field, sensing_gain = _matched_field(fit, block, index)
    field = field + sensing_gain * path.values[0]
    norm = np.vdot(power(path.values[0]), sensing_gain) + 1e-300
    sums, sample = (path.values[0].conj() * field).sum(axis=0), _sample(space.aperture.elements)
    sums = sums[None, sample] * (len(sums) / len(sample) / np.sqrt(norm))
    starts = _shifted(path, np.r_[np.zeros((1, DELAY)), lobes.shifts])
    reference = path_lengths(space.aperture, path.geometry[:, :DELAY], NO_PARAMETERS, elements=sample)[0]
    ends, nats = climbed(starts, sums, reference, space, sample, path.free[0, :DELAY], TUNING.lobe_steps)
    if not (hopeful := _surprising(nats[1:], nats[0], lobes.likeness)).any():
        return None
    # Shadows raise the lobes' correlation and sampling adds noise, so test the best lobe again on all elements.
    both = path[[0, 0]].but(geometry=ends[[0, 1 + int(np.argmax(nats[1:] * hopeful))]])
    stayed, moved = both.values
    own, match = np.vdot(stayed, field), np.vdot(moved, field)
    likeness = abs(np.vdot(moved, sensing_gain * stayed) / norm) ** 2
    surprising = _surprising(abs(match) ** 2 / norm, abs(own) ** 2 / norm, likeness)
    return both[[1]].but(gains=path.gains * match / norm) if surprising else None


def _surprising(nats: Array | float, own: float, likeness: Array | float) -> Array:
    """Whether a lobe improves the match, or loses clearly less than predicted. Weak paths need an improvement."""
    losses = own * (1 - likeness)
    return np.asarray(nats > own - TUNING.lobe_doubt * losses * (losses > TUNING.lobe_nats) + TUNING.change_nats)


def _shifted(path: PathSet, shifts: Array) -> Array:
    return path.space.moved(path.geometry.repeat(len(shifts), axis=0), shifts)


def restart_from_other_lobes(fit: Fit, search: Search) -> Iterator[Fit]:
    """Restart for paths that one module cannot resolve, which tend to merge on a lobe between them.

    Each such group is replaced by two paths, with the first on each lobe of the group's strongest path in turn.
    """
    paths = fit.model.user_paths
    aperture, seen = paths.space.aperture, np.zeros(len(paths), bool)
    lobes = grating_lobes(aperture)
    near = (abs(aperture.wrapped(lobes.shifts[:, ANGLES])) < TUNING.near_lobes).all(axis=1)
    lobes = Lobes(lobes.shifts[near], lobes.likeness[near])
    spread = 3 * abs(aperture.wrapped(lobes.shifts[:, ANGLES])).max(axis=0, initial=0) + 2 * aperture.beamwidths
    for leader in np.argsort(-paths.powers)[: search.tuning.few_paths // 2 * near.any()]:
        group = (abs(aperture.wrapped(paths.geometry[:, ANGLES] - paths.geometry[leader, ANGLES])) < spread).all(axis=1)
        if seen[leader] or not (group.sum() > 1 or paths.shape_nats[leader]):
            continue
        seen |= group
        weak = paths.powers < paths.powers[leader] / search.tuning.patch_ratio
        kept, trials = paths[~group & ~weak], []
        shifts = np.r_[np.zeros((1, DELAY)), lobes.of(paths[[leader]], True).shifts[: search.tuning.few_paths]]
        for geometry in _shifted(paths[[leader]], shifts):
            path = paths.space.paths(geometry[None]).but(free=paths.free[[leader]])
            gain = np.vdot(path.values[0], paths[group].sums()[0]) / path.values[0].size
            start = fit.with_model(fit.model.but(kept + path.but(gains=np.array([gain]))))
            second = next(candidates(start, search, masks=False))[0]
            trials.append(search.descend(start.with_model(start.model.but(start.model.user_paths + second))))
            search.effort += 1
        for trial in sorted(trials, key=lambda each: each.residual.energies.sum())[:2]:
            yield search.complete(search.prune(search.settle(trial)))


def _matched_field(fit: Fit, block: int, index: int) -> tuple[Array, Array]:
    """As `Fit.matched_field`, for a change in one path of any block."""
    if not block:
        return fit.matched_field
    model, modes = fit.model, fit.data.modes
    if block == 1:
        returned = modes.back_project(model.beams[:, None, :, index].conj() @ fit.weighted_residual)[:, 0]
        gain = fit.beam_gram[:, index, index, None].real * modes.element_gains
        return returned * model.incident.conj(), gain * power(model.incident)
    # A wave from another lobe lies outside the signal directions, so all antennas get equal weights.
    received, residual = fit.received[:, index], fit.data.joined(fit.residual.parts)
    level, shape = fit.covariance.loudest, residual.shape[:2]
    gain = np.broadcast_to(power(received).sum(axis=1)[:, None] / level, shape)
    return np.vecdot(received[:, None], residual) / level, gain


@lru_cache(maxsize=4)
def _sample(elements: int) -> Array:
    return np.sort(np.random.default_rng(0).choice(elements, min(elements, TUNING.lobe_elements), replace=False))


@lru_cache(maxsize=8)
def grating_lobes(aperture: Aperture) -> Lobes:
    """The grating lobes of a layout. A lattice's exact aliases are excluded, so a uniform aperture has none."""
    if aperture.fills_grid:
        return Lobes(np.zeros((0, DELAY)), np.zeros(0))
    wide, sample = aperture.reaching(TUNING.lobe_reach), _sample(aperture.elements)
    step = 1 / (residual_rad(aperture, chirps(0.0, 1e-9)) / 1e-9 + 1e-9)
    most = min(TUNING.lobe_rings, TUNING.scan_cells[0] // (8 * prod(wide.beams)), int(2 / (step * aperture.diameter_m)))
    grid = PolarDictionary(wide, rings=chirps(0.0, step * np.arange(-most, most + 1)), oversampling=2, dtype=SINGLE)
    likeness = power(grid.rmatvec(responses(aperture, chirps(0.0), dtype=SINGLE)[0])) / aperture.elements**2
    summits = likeness == maximum_filter(likeness.reshape(-1, *grid.grid_shape), 3, mode="nearest").ravel()
    summits = np.flatnonzero(summits & (likeness > TUNING.lobe_likeness[0]))
    starts = grid.wavefronts(summits[np.argsort(-likeness[summits])[: 8 * TUNING.most_lobes]])
    # Lobes without curvature are refined in angle only, so that they apply to paths with a fixed curvature.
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
    kept = kept[np.argsort(-lobes[kept, -1], kind="stable")]
    return Lobes(lobes[kept, :DELAY], lobes[kept, -1])
