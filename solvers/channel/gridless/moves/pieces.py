"""Merging paths that each match only a piece of one near source's wave."""

from collections.abc import Iterator

import numpy as np

from fresnelops.operators import Aperture
from fresnelops.operators.arrays import Array, power
from fresnelops.operators.waves import ANGLES, BEARINGS, CURVATURE, DELAY, NO_PARAMETERS, path_lengths, recentred

from ....model import PHASE, Fit, PathSet, PathSpace
from ..follow import Waves, followed, window_sizes
from ..search import Search
from ..windows import corners_over, element_counts, running_sums, window_sums
from .near_paths import Found, followed_path


def join_pieces(fit: Fit, search: Search, newest: bool) -> Fit:
    """Follow again the paths that may be pieces of near waves; with `newest`, only those close to the last path.

    A wave that was matched on part of the aperture is marked invisible where its phase error is large, and further
    paths then fit those parts.
    """
    paths = fit.model.user_paths
    if (newest and len(paths) <= len(search.previous.model.user_paths)) or not search.plan.looks.are_needed(paths):
        return fit
    if search.restarts is not None and fit.data.elements < search.tuning.joining_elements:
        return fit
    alike, partial = _alike(paths, paths.space.aperture), paths.visibility.mean(axis=1) < search.tuning.whole_wave
    seeds = [len(paths) - 1] if newest else np.argsort(-paths.powers)[: search.tuning.few_paths]
    for group in dict.fromkeys(tuple(np.flatnonzero(alike[i])) for i in seeds if alike[i].sum() > 1 or partial[i]):
        trials = (_joined,) if newest else (_joined, _with_shared_gaps_lit, _with_patch_absorbed)
        joined = search.first_better((each for trial in trials for each in trial(fit, search, np.array(group))), fit)
        if search.advantage(joined, fit) > search.tuning.change_nats:
            return joined if newest else join_pieces(joined, search, newest)
    return fit


def refit_off_centre(fit: Fit, search: Search) -> Fit:
    """Take undamped Gauss-Newton steps and keep the best, if a near path is visible on only a small region.

    The wavefront is parametrised about the aperture's centre, so the cost has a narrow curved valley. One undamped step
    leaves the valley and the next returns to it, whereas steps that must each lower the cost converge very slowly.
    """
    paths, (steps, least_nats) = fit.model.user_paths, search.tuning.valley_descent
    if not search.plan.looks.are_needed(paths) or (paths.visibility.mean(axis=1) > search.tuning.piece_left).all():
        return fit
    best = point = fit
    phases, setbacks = np.flatnonzero(fit.model.free.nonzero()[1] == PHASE), 0
    for _ in range(steps):
        step = point.inverse_hessian @ (gradient := point.normal_equations[1])
        if step @ gradient < least_nats or setbacks > search.tuning.valley_setbacks:
            break
        turns = (1 + step[phases - 1]) * np.exp(1j * step[phases])  # the phase at the centre may change by radians
        if paths.space.aperture.uniform:  # other layouts already apply phase steps exactly
            step[phases - 1], step[phases] = turns.real - 1, turns.imag
        point = point.moved(step)
        best, setbacks = (point, 0) if point.cost < best.cost else (best, setbacks + 1)
    return search.reweighed(best) if best.cost < fit.cost - search.tuning.change_nats else fit


def _alike(paths: PathSet, aperture: Aperture) -> Array:
    """Paths × paths: whether two have about the same direction halfway between their visible regions."""
    lit, count = abs(paths.visibility), len(paths)
    centres = lit @ aperture.positions_m[:2].T / (lit.sum(axis=1, keepdims=True) + 1e-300)
    between, wavefronts = (centres[:, None] + centres).reshape(-1, 2) / 2, paths.geometry[:, :DELAY].repeat(count, 0)
    tilts = recentred(aperture, wavefronts, aperture, between)[0][:, ANGLES].reshape(count, count, 2)
    bends = abs(paths.geometry[:, CURVATURE])
    # A piece's direction is uncertain by a few beamwidths plus part of its variation across the aperture.
    spread = 4 * aperture.beamwidths + np.maximum.outer(bends, bends)[..., None] * aperture.diameter_m / 4
    return (abs(aperture.wrapped(tilts - tilts.swapaxes(0, 1))) < spread).all(axis=2)


def _joined(fit: Fit, search: Search, group: Array) -> Iterator[Fit]:
    """The fit with the group replaced by waves followed from its paths, if those are fewer or fit clearly better."""
    paths, tuning, (residual, sensing_gain) = fit.model.user_paths, search.tuning, fit.matched_field
    before, kept = paths[group].sums()[0], paths[np.delete(np.arange(len(paths)), group)]
    field, change = residual + sensing_gain * before, -before
    pieces = [paths[[index]] for index in group[np.argsort(-paths.powers[group])]]
    cores = [next(followed(_within_region(piece), paths.space, field, sensing_gain, False)) for piece in pieces]
    for place, piece in enumerate(pieces):
        nats, match = np.vdot(power(piece.values), sensing_gain), abs(np.vdot(piece.values, field))
        if match < tuning.piece_left * nats:  # an earlier wave already explains this piece
            continue
        both = (_through_both(cores[place], other, paths.space, fit.data.sample) for other in cores[place + 1 :][:3])
        # The pieces are far above the noise but interfere with each other, so cap the nats of each.
        weight = min(1.0, tuning.joined_nats / (nats + 1e-300))
        own = weight * match**2 / (nats + 1e-300) - piece.shape_nats[0]
        found = [Found(piece, own + tuning.grid_loss_nats)]
        for start in (cores[place], *filter(None, both)):
            found.append(followed_path(start, paths.space, weight * field, weight * sensing_gain, search, True))
        wave = max(found, key=lambda each: each.nats).path
        kept, field, change = kept + wave, field - sensing_gain * wave.values[0], change + wave.values[0]
    gain = 2 * np.vdot(change, residual).real - np.vdot(power(change), sensing_gain)
    if 0 < len(kept) < len(paths) or gain > search.plan.score.user_path:
        yield search.settle(fit.with_model(fit.model.but(kept)))


def _within_region(path: PathSet) -> Waves:
    """One path on a window that lies well inside its visible region."""
    aperture, sizes = path.space.aperture, window_sizes(path.space.aperture)
    sums = running_sums(aperture, path.visibility[0])
    for size in reversed(range(len(sizes))):
        corners = corners_over(aperture, shape := sizes[size].shape)
        lit = window_sums(sums, shape, corners)
        if lit.max() > 0.9 * element_counts(aperture, shape, corner := corners[[lit.argmax()]])[0]:
            break
    whole = Waves(aperture, np.zeros((1, 2), int), path.geometry, np.zeros(1))
    inside = whole.on(sizes[size], corner, path.space)
    return inside.resized(sizes[max(size - 1, 0)], path.space)


def _through_both(one: Waves, other: Waves, space: PathSpace, sample: Array | slice) -> Waves | None:
    """The wave that matches two waves on their windows, up to a phase on each; None if the windows overlap.

    Extrapolating one piece across a wide gap is too inaccurate, and gives phase errors of multiples of 2π.
    """
    aperture, lit = space.aperture, np.stack([each.lit(0, space.aperture) for each in (one, other)])
    if (lit[0] * lit[1]).any():
        return None
    pieces = np.concatenate([each.resized(aperture, space).geometry for each in (one, other)])
    pieces[1, ANGLES] = pieces[0, ANGLES] + aperture.wrapped(pieces[1, ANGLES] - pieces[0, ANGLES])
    targets = path_lengths(aperture, pieces[:, :DELAY], NO_PARAMETERS, elements=sample)[0]
    lit, geometry = lit.reshape(2, 1, -1)[..., sample], pieces[:1]
    for _ in range(6):
        lengths, slopes = path_lengths(aperture, geometry[:, :DELAY], np.arange(DELAY), elements=sample)
        if space.point_sources:
            slopes[:, ANGLES], slopes[:, BEARINGS] = slopes[:, ANGLES] + slopes[:, BEARINGS], 0
        slopes = lit * (slopes - np.vecdot(lit, slopes)[..., None] / (lit.sum(axis=2, keepdims=True) + 1e-300))
        hessian, gradient = (slopes @ slopes.mT).sum(axis=0), np.vecdot(slopes, (targets - lengths)[:, None]).sum(0)
        geometry = space.moved(geometry, np.linalg.lstsq(hessian, gradient, 1e-10)[0][None])
    return Waves(aperture, np.zeros((1, 2), int), geometry, np.zeros(1))


def _with_shared_gaps_lit(fit: Fit, search: Search, group: Array) -> Iterator[Fit]:
    """Close the gaps that several paths share. Where two waves cancel, closing one path's gap alone gains nothing."""
    paths, ranks = fit.model.user_paths, fit.model.user_paths.space.aperture.ranks
    lit = ranks.summed(paths.visibility[group]) > 0
    gaps = np.logical_or.accumulate(lit, axis=2) & np.logical_or.accumulate(lit[..., ::-1], axis=2)[..., ::-1] & ~lit
    if (shared := ranks.at_elements(gaps & (gaps.sum(axis=0) > 1))).any():
        visibility = paths.visibility.copy()
        visibility[group] += shared
        yield search.settle(fit.with_model(fit.model.but(paths.but(visibility=visibility))))


def _with_patch_absorbed(fit: Fit, search: Search, group: Array) -> Iterator[Fit]:
    """Merge a weak path into a stronger one whose shadow it fills. A scan misses this if other paths are close."""
    paths = fit.model.user_paths
    lit, powers = paths.visibility[group], paths.powers[group]
    in_shadow = (1 - lit) @ lit.T / lit.sum(axis=1) * (powers[:, None] > powers)
    for strong, patch in group[np.argwhere(in_shadow > search.tuning.piece_left)[:2]]:
        visibility = paths.visibility.copy()
        visibility[strong] = np.maximum(visibility[strong], visibility[patch])
        yield search.settle(fit.with_model(fit.model.but(paths.but(visibility=visibility)).without([patch])))
