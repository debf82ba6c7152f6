"""Gradual shadows: every path gets a smooth taper, and the weaker paths that then stand out are added.

The variances are learned path by path and place by place, so a path that needs no taper loses it. On a cascade the
two hops' tapers multiply, and take turns.
"""

from __future__ import annotations

from dataclasses import replace
from math import sqrt
from typing import NamedTuple

import numpy as np

from fresnelops.operators.arrays import Array, energy, power

from ....fitting.descent import levenberg_marquardt
from ....model.bs_response import with_free_bs_response
from ....model.channel import ChannelModel
from ....model.covariance import Residual
from ....model.fit import Fit
from ....model.paths import PathSet
from ....model.tapers import WIDE_FUNCTIONS, Tapers, radial_basis, signal_directions
from ..search import Search
from .add_bs_path import add_bs_path
from .add_user_path import add_user_path
from .close_paths import clusters
from .regions import unmasked

_MOST_PRODUCTS, _MOST_ENTRIES = 1 << 31, 1 << 24  # to observe one path's basis, and to store it


class TaperSettings(NamedTuple):
    """Whether the BS paths get tapers too, and whether a fit may hide a shadow from the residual."""

    both_hops: bool
    hidden: bool


class Tapered(NamedTuple):
    """A fit with tapers, and the expected squared error of its paths."""

    fit: Fit
    error: float


def tapered_fits(fit: Fit, search: Search) -> list[Tapered]:
    """Those worth making, from the best fit with hard edges and from the leaders of its clusters."""
    if not (len(fit.model.user_paths) and _may_be_shadowed(fit, search)):
        return []

    def promising(start: Fit) -> bool:
        """Where named subarrays speak against tapers, the widest functions must first show promise."""
        if not search.plan.named_subarrays or search.misfits(fit):
            return True
        score = search.plan.score
        nats = score.advantage(fit_tapers(start, search, WIDE_FUNCTIONS, 2).fit, fit)
        return nats > -score.tapers - 1.5 * score.tapered_path * len(fit.model)

    fits = [fit_tapers(fit, search)] if promising(fit) else []
    better = [each for each in fits if search.advantage(each.fit, fit) > 0]
    poor = any(each.error > search.tuning.good_nmse * _energy(each.fit) for each in better)
    if fit.model.user_paths.shape_nats.any() and not search.is_rich(fit) and (poor or _is_patchwork(fit, search)):
        # Hard edges that patch a shadow mislead the tapers, so start also from one fully visible path for each cluster.
        leaders = fit.model.without([member for group in clusters(fit, search) for member in group[1:]])
        start = search.descend(fit.with_model(unmasked(leaders, np.ones(len(leaders.user_paths), bool))), 2)
        fits += [fit_tapers(start, search)] if promising(start) else []
    return fits


def _energy(fit: Fit) -> float:
    return energy(fit.model.incident) * fit.model.departures.powers.sum() * fit.data.antennas


def _is_patchwork(fit: Fit, search: Search) -> bool:
    return any(fit.model.user_paths.shape_nats[group].any() for group in clusters(fit, search))


def _may_be_shadowed(fit: Fit, search: Search) -> bool:
    """Whether the residual, or the way in which it was made small, hints at more than hard edges."""
    plan, data, paths, few = search.plan, fit.data, fit.model.user_paths, search.tuning.few_paths
    if search.misfits(fit) or plan.tapers.hidden or len(fit.model) >= search.tuning.rich_paths:
        return True
    if any(len(group) > 2 for group in clusters(fit, search)):
        return True
    if not (plan.named_subarrays or data.rank) and paths.shape_nats.any():
        return True
    if (not data.shows_noise or (not plan.named_subarrays and len(fit.model) > few)) and _is_patchwork(fit, search):
        return True
    # A shadow shows as a residual that matches some stretches of a path. Noise does so by a nat for each.
    field, sensing_gain = fit.matched_field
    starts = np.arange(stretches := min(16, data.elements)) * data.elements // stretches
    matched = np.add.reduceat((paths.responses * field.conj()).sum(axis=1), starts, axis=1)
    excess = power(matched) @ (1 / (np.add.reduceat(sensing_gain.sum(axis=0), starts) + 1e-300)) - (stretches - 2)
    of_one, of_all = search.tuning.shadow, search.tuning.shadows[plan.named_subarrays]
    return bool(excess.max() > of_one * sqrt(stretches) or excess.sum() > of_all * sqrt(stretches * len(paths)))


def fit_tapers(fit: Fit, search: Search, most_functions: int = 1000, rounds: int = 0) -> Tapered:
    """With `rounds`, it stops after that many updates and adds no path, and is good for its score alone."""
    data, tuning, both_hops = fit.data, search.tuning, search.plan.tapers.both_hops
    directions = signal_directions(fit)
    observations = data.snapshots * len(directions)
    affordable = min(_MOST_PRODUCTS // observations, _MOST_ENTRIES) // data.elements
    basis = radial_basis(fit.model.user_paths.space.aperture, min(max(affordable, WIDE_FUNCTIONS), most_functions))
    # The posterior costs the square of the fewer of observations and weights.
    weights = 900 if observations <= 256 // (1 + both_hops) else 160 if both_hops else 450
    sides = [Tapers(fit, "departures", basis, directions, weights // 2)] if both_hops else []
    sides.append(Tapers(fit, "user_paths", basis, directions, weights))
    # The tapers will explain some of the residual.
    fit = fit.weighed_by(Residual(data, fit.residual.parts * sqrt(0.5), 0 * fit.residual.spent).covariance)

    floor = fit.covariance.loudest / 30 * (not data.shows_noise)  # or the tapers could absorb the noise altogether

    # Paths join from the second iteration on. The last two only settle, and begin once none has joined for a while.
    last = 5 if both_hops else 6
    for iteration in range(rounds or tuning.taper_iterations):
        count = len(fit.model)
        for tapers in sides:
            model = fit.model.but(**{tapers.side: tapers.update(fit, tuning.taper_probes * (iteration == last))})
            spent = sum((each.spent for each in sides[:-1]), sides[-1].spent)
            fit = Fit.of(model, fit.covariance, spent)
            fit = fit.weighed_by(replace(fit.residual.covariance, floor=floor))
            if 1 <= iteration < last - 1 and not rounds:
                fit = _with_weaker_paths(fit, search, tapers, spent)
        if iteration == last:
            break
        if len(fit.model) > count and not both_hops:
            last = max(last, min(iteration + 5, tuning.taper_iterations - 1))
    return Tapered(fit, tuning.taper_error * sum(each.error for each in sides))


def _with_weaker_paths(fit: Fit, search: Search, tapers: Tapers, spent: Array) -> Fit:
    """The fit with up to three more paths on the side of `tapers`, and still under its own covariance."""
    covariance, of_bs, discount = fit.covariance, tapers.side == "departures", search.tuning.weak_path_discount_nats
    price = (search.plan.score.bs_path if of_bs else search.plan.score.user_path) - discount
    # What is left is less than the variance, by the share that the tapers have absorbed.
    left = Residual(fit.data, fit.residual.parts, 0 * spent).covariance
    fit = fit.weighed_by(left.limited(search.tuning.contrast) if of_bs else left)
    for _ in range(3):
        model, margin = next(add_bs_path(fit, search) if of_bs else add_user_path(fit, search, masks=False))
        if margin < -discount - search.tuning.grid_loss_nats:
            break
        grown = _refined(fit, model, 2, tapers.side)
        if fit.cost - grown.cost < price:
            break
        fit = grown
        tapers.admit_newest(fit)
    if of_bs and fit.model.arrivals.size:
        fit = _refined(fit, fit.model, 1)
        fit = fit if fit.model.calibrated else fit.with_model(with_free_bs_response(fit)[0])
    return fit.weighed_by(covariance)


def _refined(fit: Fit, model: ChannelModel, steps: int, newest: str = "") -> Fit:
    """After descent on the newest user path alone, or else on the arrivals, with or without the newest departure."""

    def only_newest(paths: PathSet, moves: bool) -> PathSet:
        return paths.but(free=paths.free & moves & (np.arange(len(paths))[:, None] == len(paths) - 1))

    held = model.but(
        only_newest(model.user_paths, newest == "user_paths"),
        only_newest(model.departures, newest == "departures"),
        only_newest(model.arrivals, False) if newest == "user_paths" else model.arrivals,
    )
    moved = levenberg_marquardt(fit.with_model(held), steps, 0.3).model
    user_paths, departures, arrivals = (
        new.but(free=old.free) for new, old in zip(moved.blocks, model.blocks, strict=True)
    )
    return fit.with_model(model.but(user_paths, departures, arrivals))
