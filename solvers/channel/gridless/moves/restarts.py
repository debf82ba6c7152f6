"""Restarts that correct the typical errors of a greedy search, and their budget."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from ....model import Fit
from ..search import Search
from .add_bs_path import aim_at_strongest_beam, twin_bs_paths
from .add_user_path import candidates
from .close_paths import clusters
from .regions import with_regions


def restarted(fit: Fit, search: Search) -> tuple[Fit, bool]:
    """The best fit that restarts find from a greedy one, and whether they finished within their budget."""
    search.restarts, search.effort, trials = 0, 0.0, search.offers(fit, "restart")
    while search.effort < _budget(fit, search) and (trial := next(trials, None)):
        if search.advantage(trial, fit) > search.tuning.change_nats:
            search.restarts, fit, trials = search.restarts + 1, trial, search.offers(trial, "restart")
            search.on_step(fit)
    return fit, not search.effort or search.effort <= _budget(fit, search)


def _budget(fit: Fit, search: Search) -> float:
    """The budget for restarts, in small trial fits. Missing an existing hard-edged fit costs about 15 dB."""
    plan, rich = search.plan, search.is_rich(fit)
    if plan.named and not plan.scarce:
        return plan.effort * (10 if fit.data.shows_noise and not rich and _is_patched(fit, search) else 1)
    return plan.effort * (
        plan.scarce or not (rich or (fit.data.rank and not plan.expects_edges and search.misfits(fit)))
    )


def is_lost(fit: Fit, search: Search) -> bool:
    """Whether even the first path may be spurious."""
    return (search.misfits(fit, grossly=True) and len(fit.model) <= search.tuning.rich_paths) or search.may_be_lost(fit)


def _is_patched(fit: Fit, search: Search) -> bool:
    large = len(fit.model) > search.tuning.few_paths
    swollen = large and (search.misfits(fit) or twin_bs_paths(fit.model, search).sum() > 1)
    return swollen or search.misfits(fit, grossly=True) or any(len(group) > 3 for group in clusters(fit, search))


def reassign_between_hops(fit: Fit, search: Search) -> Iterator[Fit]:
    """Restart with paths moved between hops. In one beam, user and BS paths are alike until both hops have several."""
    model, misfit, twins = fit.model, search.misfits(fit, grossly=True), twin_bs_paths(fit.model, search)
    users, bs_paths, powers = len(model.user_paths), len(model.departures), model.user_paths.powers
    weaker, twinned = np.argsort(powers)[:-1], users + np.flatnonzero(twins)
    for applies, dropped, bs_path_bias in (
        (twins.any() and (misfit or bs_paths > users or powers.max() > 0.9 * powers.sum()), twinned, 0.4),
        (users > 1 and (misfit or users > bs_paths + 1), weaker, 2.0),
        (users > 1 and twins.any() and len(model) > search.tuning.few_paths, np.append(weaker, twinned), 2.0),
        (bs_paths > 1 and misfit, users + np.argsort(model.departures.powers)[:-1], 0.5),
    ):
        if applies:
            yield search.complete(search.settle(fit.with_model(model.without(dropped))), bs_path_bias)


def restart_with_free_response(fit: Fit, search: Search) -> Iterator[Fit]:
    """Restart with an uncalibrated BS if the residual is large: calibration errors may have masked the first paths."""
    if (
        not search.restarts
        and search.misfits(fit, True)
        and fit.residual.energies.sum() > search.tuning.lost * fit.data.y.size
    ):
        yield search.complete(aim_at_strongest_beam(search.start, search, free=True))


def restart_at_random(fit: Fit, search: Search) -> Iterator[Fit]:
    """Restart from a random few of the stronger paths, or if `is_lost` from a lower peak of the first scan."""
    data, users, lost, misfit = fit.data, len(fit.model.user_paths), is_lost(fit, search), search.misfits(fit)
    crowded = len(fit.model) >= search.tuning.few_paths
    doubted = search.plan.scarce and users and (misfit or crowded or not data.shows_noise)
    if not (lost or doubted or (crowded and (misfit or _is_patched(fit, search)))):
        return
    rng = search.rng
    for attempt in range(1, 1 + search.tuning.random_restarts[data.shows_noise]):
        if lost and (attempt % 2 or users < 2):
            beam, runner_up = rng.integers([max(data.rank, 1), 1 + attempt // 3])
            start = aim_at_strongest_beam(search.start, search, beam)
            *_, (path, _) = islice(candidates(start, search, masks=rng.random() < 0.5), runner_up + 1)
            model = start.model.but(path)
        else:
            orders = [
                np.argsort(-np.log(each.powers + 1e-300) - rng.normal(0, 1.5, len(each))) for each in fit.model.blocks
            ]
            model = fit.model.without(np.r_[orders[0][rng.integers(1, 4) :], users + orders[1][rng.integers(2, 4) :]])
            start, model = fit, with_regions(model, rng.random(len(model.user_paths)) < 0.5)
        yield search.complete(search.settle(start.with_model(model)), rng.uniform(0.6, 1.6))


def runners_up(fit: Fit, search: Search) -> list[Fit]:
    """The fits with one component more or fewer: a marginal path may be noise, and a rejected one may be real."""
    return search.runners_up.get(fit, [])
