"""Gradual shadows: every path gets a smooth taper, and weaker paths that then become detectable are added.

The variances are learned for each path and position, so an unnecessary taper shrinks to zero. On a cascade the tapers
of the two hops multiply, and are updated alternately.
"""

from collections.abc import Iterator
from math import sqrt

import numpy as np

from fresnelops.operators.arrays import power

from ....fitting.descent import levenberg_marquardt
from ....model import ChannelModel, Fit
from ....model.band_gains import with_smooth_gains
from ....model.bs_response import with_free_bs_response
from ....model.covariance import Residual
from ....model.tapers import WIDE_FUNCTIONS, Tapers
from ..search import Search
from .add_bs_path import propose_bs_path
from .add_user_path import candidates
from .close_paths import clusters
from .regions import with_regions


def fit_tapers(fit: Fit, search: Search, hops: int) -> Iterator[tuple[Fit, float]]:
    """Tapered fits with their expected squared errors, from the hard-edged fit and from one path per cluster."""
    groups, score, edges = clusters(fit, search), search.plan.score, fit.model.user_paths.shape_nats
    patchwork, poor = any(edges[group].any() for group in groups), False

    def promising(start: Fit) -> bool:
        """Whether to fit tapers in full. With given subarrays and no misfit, a short trial must support them."""
        least = -score.tapers - 1.5 * score.tapered_path * len(fit.model)
        sure = search.misfits(fit) or not search.plan.named
        return sure or score.advantage(tapered(start, search, hops, WIDE_FUNCTIONS, 2)[0], fit) > least

    if not (any(len(group) > 2 for group in groups) or _may_be_shadowed(fit, search, patchwork)):
        return
    if promising(fit):
        yield (first := tapered(fit, search, hops))
        poor = score.advantage(first[0], fit) > 0 and first[1] > search.tuning.good_nmse * fit.model.channel.energy
    if edges.any() and (poor or patchwork) and not search.is_rich(fit) and not _brief(fit, search):
        # Edges that patch a shadow mislead the tapers, so also start from one fully visible path per cluster.
        leaders = fit.model.without([member for group in groups for member in group[1:]])
        if promising(start := search.descend(fit.with_model(with_regions(leaders, leaders.user_paths.powers >= 0)))):
            yield tapered(start, search, hops)


def _brief(fit: Fit, search: Search) -> bool:
    """Whether a few iterations suffice: for one row of data, a better-scoring spectrum has most of the weight."""
    return search.spectrum.prevails and fit.data.counts.sum() == 1


def _may_be_shadowed(fit: Fit, search: Search, patchwork: bool) -> bool:
    """Whether the residual, or the paths and edges needed to reduce it, indicate gradual shadows."""
    plan, tuning, data, paths = search.plan, search.tuning, fit.data, fit.model.user_paths
    if search.misfits(fit) or plan.hides_shadows or len(fit.model) >= tuning.rich_paths:
        return True
    if patchwork and (not data.shows_noise or (not plan.named and len(fit.model) > tuning.few_paths)):
        return True
    # A shadow gives a residual that correlates with a path on some segments. Noise gives one nat per segment.
    (field, sensing_gain), starts = (
        fit.matched_field,
        np.arange(count := min(16, data.elements)) * data.elements // count,
    )
    order = paths.space.aperture.order
    matched = np.add.reduceat((paths.responses * field.conj()).sum(axis=1)[:, order], starts, axis=1)
    norms = np.add.reduceat(sensing_gain.sum(axis=0)[order], starts) + 1e-300
    excess = (power(matched) @ (1 / norms) + 2 - count) / sqrt(count)
    shown = excess.max() > tuning.shadow or excess.sum() > tuning.shadows[plan.named] * sqrt(len(paths))
    return bool(shown or (paths.shape_nats.any() and not (plan.named or data.rank)))


def tapered(fit: Fit, search: Search, hops: int, most_functions: int = 1000, rounds: int = 0) -> tuple[Fit, float]:
    """A tapered fit and its expected squared error.

    With `rounds`, it stops after that many updates and adds no path, and only the fit's score is meaningful.
    """
    tuning, sides = (
        search.tuning,
        [Tapers(fit, hop, hops, most_functions, search.plan.solver) for hop in reversed(range(hops))],
    )
    # The tapers will explain part of the residual, but must not absorb all the noise if that is not identifiable.
    fit = fit.weighed_by(Residual(fit.data, fit.residual.parts * 0.5, 0 * fit.residual.spent).covariance)
    floor, last = fit.covariance.loudest / tuning.taper_gain * (not fit.data.shows_noise), 7 - hops
    last = tuning.brief_tapers if (brief := _brief(fit, search)) else last
    # Paths are added from the second iteration on. The last two only refine, and start once no path has been added for
    # a few iterations.
    for iteration in range(rounds or tuning.taper_iterations):
        count = len(fit.model)
        if 0 < iteration < last and search.plan.smooths_band:
            fit = fit.with_model(with_smooth_gains(fit))
        for tapers in sides:
            paths = tapers.update(fit, tuning.taper_probes * (iteration == last))
            fit = Fit.of(
                fit.model.but(*fit.model.blocks[: tapers.hop], paths), fit.covariance, sum(s.spent for s in sides)
            )
            covariance = fit.residual.covariance.floored(floor)
            fit = _with_weaker_paths(fit, search, tapers) if 1 <= iteration < last - 1 and not rounds else fit
            fit = fit.weighed_by(covariance)
        if iteration == last:
            break
        last = max(
            last, min(iteration + 5, tuning.taper_iterations - 1) * (len(fit.model) > count and hops == 1 and not brief)
        )
    return fit, tuning.taper_error * sum(each.error for each in sides)


def _with_weaker_paths(fit: Fit, search: Search, tapers: Tapers) -> Fit:
    """Add up to three paths on the hop of `tapers`, tested against the residual after the tapers."""
    hop, tuning, left = (
        tapers.hop,
        search.tuning,
        Residual(fit.data, fit.residual.parts, 0 * fit.residual.spent).covariance,
    )
    fit = fit.weighed_by(left.floored(hop * left.floor_for(tuning.contrast)))
    for _ in range(3):
        if hop:
            model, margin = propose_bs_path(fit, search)
        else:
            path, margin = next(candidates(fit, search))
            model = fit.model.but(fit.model.user_paths + path)
        if margin < -tuning.weak_path_discount_nats - tuning.grid_loss_nats:
            break
        newest = len(model) - 1 if hop else len(model.user_paths) - 1
        grown = _refined(fit, model, [newest, *range(len(model), len(model.free) * hop)], 2)
        if (
            fit.cost - grown.cost
            < (search.plan.score.bs_path if hop else search.plan.score.user_path) - tuning.weak_path_discount_nats
        ):
            break
        tapers.admit((fit := grown).model.blocks[hop][-1:])
    if hop and fit.data.antennas > 1:
        fit = _refined(fit, fit.model, list(range(len(fit.model), len(fit.model.free))), 1)
    return fit.with_model(with_free_bs_response(fit)[0]) if hop and fit.model.response_unknowns else fit


def _refined(fit: Fit, model: ChannelModel, moving: list[int], steps: int) -> Fit:
    """The fit after Gauss-Newton steps on only the `moving` rows of the model's `free` table."""
    held = model.with_free(model.free & np.isin(np.arange(len(model.free)), moving)[:, None])
    return fit.with_model(levenberg_marquardt(fit.with_model(held), steps, 0.3).model.with_free(model.free))
