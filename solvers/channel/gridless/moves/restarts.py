"""Restarts that undo what a greedy search is known to get wrong, and how much effort they deserve."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice

import numpy as np

from ....model.channel import ChannelModel
from ....model.fit import Fit
from ....model.paths import beamwidths_apart
from ..search import Search
from .add_bs_path import aim_at_strongest_beam, twin_bs_paths
from .add_user_path import candidates
from .close_paths import clusters
from .regions import unmasked


def budget(fit: Fit, search: Search, effort: float) -> float:
    """In small trial fits. A missed fit with hard edges costs 15 dB, if there is one to find."""
    plan = search.plan
    if plan.scarce:
        return effort
    if plan.named_subarrays:
        return effort * (10 if fit.data.shows_noise and not search.is_rich(fit) and _is_patched(fit, search) else 1)
    return (
        0.0
        if search.is_rich(fit) or (fit.data.rank and not plan.expects_hard_edges and search.misfits(fit))
        else effort
    )


def is_lost(fit: Fit, search: Search) -> bool:
    """Whether even the first path may be a chance match."""
    return (search.misfits_grossly(fit) and len(fit.model) <= search.tuning.rich_paths) or search.may_be_lost(fit)


def unmask_neighbours(fit: Fit, search: Search) -> Iterator[Fit]:
    """Paths within a few beamwidths lend each other edges, which descent alone does not take back."""
    paths = fit.model.user_paths
    if search.misfits(fit) or search.is_quiet(fit):
        return
    chosen = paths.shape_nats > 0
    for path in np.flatnonzero(chosen):
        chosen[path] = (
            np.count_nonzero(beamwidths_apart(paths.space.aperture, paths.geometry, paths.geometry[path]) < 8) > 1
        )
    if chosen.any():
        plain = search.descend(fit.with_model(unmasked(fit.model, chosen)))
        trial = search.tried(plain, plain.model)
        yield search.polish(trial) if search.advantage(trial, fit) > 0 else trial


def reassign_between_hops(fit: Fit, search: Search) -> Iterator[Fit]:
    """Along one beam, a further user path and a further BS path look alike until both hops have several paths."""
    model, misfit, twins = fit.model, search.misfits(fit), twin_bs_paths(fit.model, search)
    users, bs_paths, powers = len(model.user_paths), len(model.departures), model.user_paths.powers
    weaker, twinned = np.argsort(powers)[:-1], users + np.flatnonzero(twins)
    starts = [  # whether to try it, the paths to drop, and the bias toward BS paths
        (twins.any() and (misfit or bs_paths > users or powers.max() > 0.9 * powers.sum()), twinned, 0.4),
        (users > 1 and (misfit or users > bs_paths + 1), weaker, 2.0),
        (users > 1 and twins.any() and len(model) > search.tuning.few_paths, np.append(weaker, twinned), 2.0),
        (bs_paths > 1 and misfit, users + np.argsort(model.departures.powers)[:-1], 0.5),
    ]
    for applies, dropped, bias in starts:
        if applies:
            yield search.complete(search.tried(fit, model.without(dropped)), bias)


def restart_at_random(fit: Fit, search: Search) -> Iterator[Fit]:
    """From a few of the stronger paths, or where the search is lost from a runner-up of the first scan."""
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
            trial = search.tried(start, start.model.but(user_paths=path))
        else:
            trial = search.tried(fit, _perturbed(fit.model, rng))
        yield search.complete(trial, rng.uniform(0.6, 1.6))


def runners_up(fit: Fit, search: Search) -> list[Fit]:
    """A path that only just paid may be noise, and one that only just failed may be real."""
    return search.runners_up.get(fit, [])


def _is_patched(fit: Fit, search: Search) -> bool:
    large = len(fit.model) > search.tuning.few_paths
    swollen = large and (search.misfits(fit) or twin_bs_paths(fit.model, search).sum() > 1)
    return swollen or search.misfits_grossly(fit) or any(len(group) > 3 for group in clusters(fit, search))


def _perturbed(model: ChannelModel, rng: np.random.Generator) -> ChannelModel:
    """Only a few of the stronger paths, chosen at random, with some of them made fully visible again."""
    dropped: list[int] = []
    for first, paths in ((0, model.user_paths), (len(model.user_paths), model.departures)):
        order = np.argsort(-np.log(paths.powers + 1e-300) - 1.5 * rng.normal(size=len(paths)))
        dropped.extend(first + order[rng.integers(1 + bool(first), 4) :])
    model = model.without(dropped)
    return unmasked(model, rng.random(len(model.user_paths)) < 0.5)
