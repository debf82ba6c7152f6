"""Model choice beyond greedy steps: restarts that undo what a greedy search is known to get wrong."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from fresnelops.operators.arrays import Array

from .bearings import with_other_bearings
from .bundle import beamwidths_apart
from .clusters import clusters
from .coincidence import coincident_starts
from .evidence import advantage, unexplained
from .fit import Fit
from .growth import FEW_WAVES, Growth, is_rich, twin_hops
from .link import Link
from .refinement import descend, polish
from .search import empty_fit, user_waves
from .squint import likelier_start, squints_widely
from .visibility import unmasked


class Choice(NamedTuple):
    """The best hard-edged fit, those that came close with the nats by which they lost, and whether effort was left."""

    fit: Fit
    rivals: list[tuple[Fit, float]]
    settled: bool


def choose(link: Link, most_waves: int, effort: float, on_step: Callable[[Fit], None]) -> Choice:
    growth = Growth(most_waves)
    fit = growth.complete(likelier_start(link), on_step=on_step)
    growth.thorough, growth.effort = True, 0.0
    restarts = _restarts(growth, fit, first=True)
    finalists: list[Fit] = []
    while growth.effort < effort * _stakes(fit) and (trial := next(restarts, None)):
        if link.small:
            finalists += [fit, trial]
        if advantage(trial, fit) > 1:
            fit, restarts = trial, _restarts(growth, trial, first=False)
            on_step(fit)
    return Choice(fit, growth.rivals(fit, finalists), growth.effort <= effort * _stakes(fit))


def _stakes(fit: Fit) -> float:
    """How much of the usual effort restarts deserve. A missed hard-edged fit costs 15 dB, if there is one to find."""
    link = fit.link
    if link.scarce:
        return 5.0
    if link.measurement.subarrays:
        return 10.0 if link.noise.shown and not is_rich(fit) and _is_patched(fit) else 1.0
    if is_rich(fit) or (link.noise.rank and not link.untangling_pays and unexplained(fit)):
        return 0.0
    if not link.untangling_pays:
        return 0.05
    return 0.1 if link.zoomable and not link.wideband else 1.5  # elsewhere no zoom guards the first steps


def _is_patched(fit: Fit) -> bool:
    swollen = fit.waves > FEW_WAVES and (unexplained(fit) or twin_hops(fit).sum() > 1)
    return swollen or unexplained(fit, 2) or any(len(group) > 3 for group in clusters(fit))


def _restarts(growth: Growth, fit: Fit, first: bool) -> Iterator[Fit]:
    def regrown(start: Fit, hop_bias: float) -> Fit:
        return growth.complete(growth.tried(start), hop_bias)

    link, users, hops = fit.link, len(fit.users), len(fit.departures)
    misfit, quiet = unexplained(fit), link.noise.shown and not unexplained(fit, 0.3)
    if first and squints_widely(link) and (misfit or not link.squints or fit.waves > FEW_WAVES):
        yield growth.complete(empty_fit(link.with_other_squint()))
    if link.cascade and link.aperture.planar and users and (misfit or users > hops):
        yield growth.complete(growth.prune(growth.tried(with_other_bearings(fit))))
    if not (misfit or quiet) and (neighbours := _masked_neighbours(fit)).any():
        # Neighbours lend each other edges, which descent alone does not take back.
        trial = growth.tried(descend(unmasked(fit, neighbours)))
        yield polish(trial) if advantage(trial, fit) > 0 else trial
    for group in clusters(fit)[:2]:
        # Two clean paths with an edge or two between them need no second thought.
        if misfit or len(group) > 2 or (fit.users.outline_nats[group].sum() > 5 and not quiet):
            for trial in growth.untangled(fit, group, range(1, min(len(group), 3) + 1), 16):
                yield growth.complete(growth.prune(trial))
    # With few pilots, even the first path may be a chance match.
    lost = (unexplained(fit, 3) and fit.waves < 12) or (link.scarce and not link.noise.shown and fit.levels[-1] > 0.1)
    if lost and first:
        yield from (regrown(start, 0.7) for start in coincident_starts(link, 8))

    # Along one beam, a further user path and a further hop look alike until both hops have several paths.
    shares = fit.users.energies / (fit.users.energies.sum() + 1e-300)
    twins = twin_hops(fit)
    if twins.any() and (misfit or hops > users or shares.max() > 0.9):
        yield regrown(fit.without(users + np.flatnonzero(twins)), 0.4)
    if link.cascade and users > 1 and (misfit or users > hops + 1):
        yield regrown(fit.without(np.argsort(shares)[:-1]), 2.0)
    if users > 1 and twins.any() and fit.waves > FEW_WAVES:  # each side has taken paths of the other
        yield regrown(fit.without(np.append(np.argsort(shares)[:-1], users + np.flatnonzero(twins))), 2.0)
    if hops > 1 and misfit:
        yield regrown(fit.without(users + np.argsort(fit.departures.energies)[:-1]), 0.5)

    crowded = fit.waves >= FEW_WAVES
    doubted = link.scarce and users and (misfit or crowded or not link.noise.shown)
    if lost or doubted or (crowded and (misfit or _is_patched(fit))):
        rng = growth.rng
        for attempt in range(1, 41 if link.noise.shown else 13):
            if lost and (attempt % 2 or users < 2):
                beam, runner_up = rng.integers([max(link.noise.rank, 1), 1 + attempt // 3])
                start = empty_fit(link, beam)
                *_, (wave, _) = islice(user_waves(start, masks=rng.random() < 0.5), runner_up + 1)
                start = start.but(users=wave)
            else:
                start = _shaken(fit, rng)
            yield regrown(start, rng.uniform(0.6, 1.6))


def _shaken(fit: Fit, rng: np.random.Generator) -> Fit:
    """Only a few of the stronger waves, chosen at random, with some of them made fully visible again."""
    dropped: list[int] = []
    for first, waves in ((0, fit.users), (len(fit.users), fit.departures)):
        order = np.argsort(-np.log(waves.energies + 1e-300) - 1.5 * rng.normal(size=len(waves)))
        dropped.extend(first + order[rng.integers(1 + bool(first), 4) :])
    fit = fit.without(np.array(dropped, int))
    return unmasked(fit, rng.random(len(fit.users)) < 0.5)


def _masked_neighbours(fit: Fit) -> Array:
    """Which of the user's paths have edges, and another path within a few beamwidths."""
    geometry = fit.users.geometry
    flags = fit.users.outline_nats > 0
    for path in np.flatnonzero(flags):
        flags[path] = np.count_nonzero(beamwidths_apart(fit.link.aperture, geometry, geometry[path]) < 8) > 1
    return flags
