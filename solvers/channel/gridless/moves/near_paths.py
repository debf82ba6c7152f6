"""Sources too near for the scan of the whole aperture, which are detected in a window and followed outward."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from fresnelops.operators.arrays import Array
from fresnelops.operators.waves import CURVATURE, DELAY

from ....model import Fit, PathSet, PathSpace
from ....model.channel import curvature_nats
from ..follow import Waves, followed
from ..looks import Look
from ..search import Proposal, Search
from .regions import with_likeliest_region


class Found(NamedTuple):
    """A path, and the nats that it explains minus the penalties of its curvature and its edges."""

    path: PathSet
    nats: float


def nearer_path(fit: Fit, search: Search, nats: float) -> Found | None:
    """A near path that explains more than its penalty and than `nats`, the best of the whole-aperture scan.

    Once any near source has been found, the first window is always scanned. All windows are scanned if the best path of
    the whole-aperture scan may be a piece of a near wave: it barely exceeds its penalty, yet the residual is large.
    """
    looks, tuning, price = search.plan.looks, search.tuning, search.plan.score.user_path
    # Where every element of a large aperture is observed, even a small piece stands far above the noise.
    most = np.inf if fit.data.pilots >= max(fit.data.elements, tuning.clear_pieces) else tuning.piece * price
    needed, weak = looks.are_needed(fit.model.user_paths), price - tuning.grid_loss_nats < nats < most
    doubted = weak and looks.may_doubt and nats < tuning.piece_share * _unexplained_nats(fit)
    if not (needed or doubted):
        return None
    best = _first_clear(looks.in_order()[: None if doubted else 1], fit, search, tuning.piece_lead * nats)
    beyond = best.path.geometry[0, CURVATURE] * looks.scanner.nearest_range_m > 1
    better = best.nats > max(price, nats * (1 if needed or beyond else tuning.piece_lead))
    looks.false_doubts += doubted and not better
    looks.found_near |= bool(better and beyond)
    return best if better else None


def _unexplained_nats(fit: Fit) -> float:
    """Roughly the nats that further paths could explain in the direction with the largest residual.

    If the noise is not identifiable, the whole residual counts.
    """
    own = fit.residual.covariance
    return fit.data.snapshots * (1 - fit.data.shows_noise * own.noise / own.loudest)


def add_near_path(fit: Fit, search: Search, trusted_below: float) -> Iterator[Proposal]:
    """Propose the path of the first window scan that finds one. Costlier scans follow if the residual is still large.

    A given `min_range_m` suppresses these scans unless the residual exceeds the noise. If the noise is not
    identifiable, it suppresses them only while the residual's fraction of the power is below `trusted_below`.
    """
    looks, tuning, level = search.plan.looks, search.tuning, fit.residual.covariance.loudest
    needed, misfit, hidden = looks.are_needed(fit.model.user_paths), search.misfits(fit), not fit.data.shows_noise
    if looks.hinted and not (needed or misfit or (hidden and level > trusted_below)):
        return
    if any(max(level / other, other / level) < tuning.new_level for other in looks.fruitless_levels):
        return
    price, usual = search.plan.score.user_path, looks.in_order()
    best = _first_clear(usual[needed and len(usual) > 1 :], fit, search)  # `nearer_path` scanned the first
    lost = fit.residual.energies.sum() > tuning.lost * fit.data.y.size and (misfit or hidden)
    if best.nats < price and lost and not looks.gave_up:
        best = _first_clear([look for look in looks.in_order(tuning.last_resort) if look not in usual], fit, search)
        looks.gave_up = best.nats < price
    if best.nats < price:
        looks.fruitless_levels.append(level)
    else:
        yield Proposal(fit.model.but(fit.model.user_paths + best.path), best.nats - price)


def _first_clear(looks: Sequence[Look], fit: Fit, search: Search, least_nats: float = 0.0) -> Found:
    """The best path of these scans. They stop at a path that clearly exceeds its penalty and explains `least_nats`."""
    paths, (field, sensing_gain) = fit.model.user_paths, fit.matched_field
    best = Found(paths[:0], -np.inf)
    for look in looks:
        path, nats = followed_path(look.peaks(paths.space, field), paths.space, field, sensing_gain, search)
        # Penalties allow for a scan's off-grid loss, which a refined wave does not have.
        best = max(Found(path, nats - search.tuning.grid_loss_nats), best, key=lambda each: each.nats)
        if best.nats > max(search.plan.score.user_path + search.tuning.clear_nats, least_nats):
            break
    return best


def followed_path(
    waves: Waves, space: PathSpace, field: Array, sensing_gain: Array, search: Search, across_gaps: bool = False
) -> Found:
    """Follow the waves outward, and return the best one with its visibility region.

    Its geometry is taken from the window where it explains the most, or from the whole aperture if that is better.
    """
    stages, found = list(followed(waves, space, field, sensing_gain, across_gaps)), []
    best = max(stages, key=lambda stage: stage.nats[0])
    for wave in [best] if best is stages[-1] or stages[-1].window.shape != space.aperture.shape else [best, stages[-1]]:
        path = space.paths(space.moved(wave.resized(space.aperture, space).geometry, np.zeros((1, DELAY))))
        lit = best.lit(0, space.aperture)[None]
        path = path.but(visibility=lit) if lit.any() else path
        path, nats = with_likeliest_region(path, field, sensing_gain, search)
        found.append(Found(path, nats - float(curvature_nats(space.precisions, path.geometry[:, CURVATURE].copy())[0])))
    return max(found, key=lambda each: each.nats)
