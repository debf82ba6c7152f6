"""Which explanation of the data to believe: hard edges, gradual shadows, separate directions, or no paths at all."""

from __future__ import annotations

from dataclasses import replace
from math import sqrt

import numpy as np
from scipy.special import expit

from fresnelops.operators.arrays import energy, power

from ..measurement import ArrayMeasurement
from .amplitudes import COARSE_BUMPS
from .choice import Choice
from .clusters import clusters
from .evidence import model_nats, unexplained
from .explanation import Explanation, blend, hard_edged
from .fit import Fit
from .growth import FEW_WAVES, Growth, is_rich
from .link import Link
from .refinement import descend
from .remainder import Remainder, seen_part, unstructured_misfit
from .search import echo, empty_fit
from .shadows import Shaded, shade
from .visibility import unmasked

_POOR, _GOOD = 0.015, 0.004  # relative errors, which decide how many second opinions are worth their time
_WAVES_PER_DIRECTION = 6


def explain(choice: Choice) -> Explanation:
    """The best account of the data that starts from the hard-edged fit."""
    fit, explanation = choice.fit, _weigh(choice)
    link = fit.link
    if link.scarce and explanation.fit.unknowns > 0.35 * link.snapshots * max(link.noise.rank, 1):
        # A search over so many places can match so few observations by chance, and then nothing of the fit is true.
        explanation = replace(explanation, error=explanation.error + energy(explanation.channel()) / 3)
    if not (link.beamformed and len(explanation.fit.users)):
        return explanation
    # Only a clean fit can be trusted at the angles that no pilot saw.
    crowded = fit.waves >= FEW_WAVES or (clusters(fit) and not link.noise.shown)
    return _within_sight(explanation) if crowded or explanation.fit is not fit or unexplained(fit) else explanation


def _within_sight(explanation: Explanation) -> Explanation:
    """With the part that the pilots cannot see counted as error, and cut down where it is implausibly strong."""
    link = explanation.fit.link
    seen, share = seen_part(link, explanation.rows)
    unseen = explanation.rows - seen
    claimed, plausible = energy(explanation.beams @ unseen), energy(explanation.beams @ seen) * (1 / share - 1)
    kept = 1.0 if claimed <= 2 * plausible else plausible / claimed
    error = min(explanation.error, energy(explanation.beams @ seen)) + max(kept**2 * claimed, plausible / 3)
    return replace(explanation, rows=seen + kept * unseen, error=error)


def _weigh(choice: Choice) -> Explanation:
    fit, link = choice.fit, choice.fit.link
    if not _has_paths(fit):
        return _without_paths(link)
    if not _may_be_shadowed(fit):
        return hard_edged(fit, choice.rivals)
    if unexplained(fit, 3) or (unexplained(fit) and fit.waves > FEW_WAVES):  # hard edges have had their chance
        return _gradual([shade(start) for start in (fit, *([] if is_rich(fit) else _thinned(fit)))])
    baseline, hinted = shade(fit, 1), link.measurement.subarrays is not None
    # Learning the shadows' variances gains a little by chance, and a hint of subarrays speaks for hard edges.
    chance = baseline.evidence + (2.5 if link.aperture.planar else 1.0) * fit.waves + 9 * hinted
    routes = _shaded_routes(fit, baseline.evidence, chance)
    best = max(routes, key=lambda route: route.evidence, default=baseline)
    belief = expit((best.evidence - chance) / 2) if routes else 0.0
    if belief > 0.95:
        return _gradual([route for route in routes if route.evidence > min(baseline.evidence, best.evidence - 1)])
    hard = hard_edged(fit, choice.rivals)
    hard = hard.with_remainder(baseline.remainder) if unexplained(fit) else hard
    return blend([hard, _explanation(best)], np.array([1 - belief, belief])) if routes else hard


def _shaded_routes(fit: Fit, baseline: float, chance: float) -> list[Shaded]:
    """The shaded fits worth making. Where a hint speaks against them, the widest bumps must first show promise."""
    link, hinted = fit.link, fit.link.measurement.subarrays is not None
    routes = [shade(fit)] if not hinted or shade(fit, COARSE_BUMPS, 2).evidence > baseline - fit.waves / 2 else []
    if routes and routes[0].evidence > chance and (link.cascade or _relative_error(routes[0]) > _GOOD):
        return routes + [shade(start) for start in _thinned(fit)]
    starts = _thinned(fit) if _is_patchwork(fit) and (hinted or link.cascade) else []
    return routes + [shade(start) for start in starts if not hinted or shade(start, COARSE_BUMPS).evidence > baseline]


def _relative_error(shaded: Shaded) -> float:
    """On the array link."""
    return shaded.error / (energy(shaded.fit.incident) + 1e-300)


def _is_patchwork(fit: Fit) -> bool:
    return any(fit.users.outline_nats[group].any() for group in clusters(fit))


def _thinned(fit: Fit) -> list[Fit]:
    """Hard edges that patch a shadow mislead the bumps, so start also from one fully visible path per cluster."""
    if not fit.users.outline_nats.any():
        return []
    patches = np.array([member for group in clusters(fit) for member in group[1:]], int)
    thinned = fit.without(patches)
    return [descend(unmasked(thinned, np.ones(len(thinned.users), bool)), 2)]


def _unmasked_routes(link: Link) -> list[Shaded]:
    """A poor estimate has most to gain from second opinions: routes that never see a hard edge."""
    fit = Growth(FEW_WAVES + 2, masks=False).grow(empty_fit(link))
    strongest = fit.without(np.argsort(fit.users.energies)[:-2])
    return [shade(start) for start in (fit, strongest) if len(start.users)]


def _has_paths(fit: Fit) -> bool:
    """Whether the paths do better than a channel with no structure at all."""
    link = fit.link
    # Structure across the base station's antennas is sign enough, and so is a fit that leaves little over.
    if not len(fit.users) or link.noise.rank or energy(fit.residual) < 0.1 * energy(link.y):
        return len(fit.users) > 0
    # Weak paths that do not pay must not take the strong ones down with them.
    weakest_first, without_paths = np.argsort(fit.users.energies), unstructured_misfit(link, link.y)
    fits = (fit.without(weakest_first[:count]) for count in range(len(weakest_first)))
    return any(without_paths - unstructured_misfit(link, each.residual) > model_nats(each) + 3 for each in fits)


def _gradual(routes: list[Shaded]) -> Explanation:
    """The mean of the shaded fits, whose errors differ and partly cancel. The best supported gives the paths."""
    shaded = max(routes, key=lambda route: route.evidence)
    link = shaded.fit.link
    if not link.cascade and link.small and _relative_error(shaded) > _POOR:
        routes = [*routes, *_unmasked_routes(link)]
    candidates = [_explanation(route) for route in routes]
    if link.cascade and link.noise.rank and shaded.remainder.unexplained > 2 * shaded.error:
        candidates.append(_by_direction(candidates[0]))
    errors = np.array([each.error + 1e-300 for each in candidates])
    return replace(blend(candidates, (errors.min() / errors) ** 2), fit=shaded.fit)


def _may_be_shadowed(fit: Fit) -> bool:
    """Whether the residual, or the way in which it was made small, hints at more than hard edges."""
    link, users = fit.link, fit.users
    if unexplained(fit) or any(len(group) > 2 for group in clusters(fit)) or fit.waves > 10:
        return True
    hinted = link.measurement.subarrays is not None
    if hinted or link.noise.rank:
        if _is_patchwork(fit) and (not link.noise.shown or (not hinted and fit.waves > FEW_WAVES)):
            return True
    elif link.small or users.outline_nats.any():  # with one antenna, a fit hides too much of what it misses
        return True
    # A shadow shows as a residual that matches some stretches of a path. Noise does so by a nat for each.
    (field, exposure), elements = echo(fit), link.aperture.elements
    starts = np.arange(stretches := min(16, elements)) * elements // stretches
    matched = np.add.reduceat((users.responses * field.conj()).sum(axis=1), starts, axis=1)
    excess = power(matched) @ (1 / (np.add.reduceat(exposure.sum(axis=0), starts) + 1e-300)) - (stretches - 2)
    return bool(
        excess.max() > 4 * sqrt(stretches) or excess.sum() > (2.3 if hinted else 1.0) * sqrt(stretches * len(users))
    )


def _explanation(shaded: Shaded) -> Explanation:
    # The posterior takes the paths and the variances as known. Learning them from the same data doubles the error.
    return Explanation.of(shaded.fit, 2 * shaded.error).with_remainder(shaded.remainder)


def _by_direction(product: Explanation) -> Explanation:
    """Where the two hops were not told apart: each direction at the base station as an array link of its own."""
    link = product.fit.link
    measurement, directions = link.measurement, link.noise.rotation[: link.noise.rank]
    shared = ("carrier_hz", "spacing_m", "subcarrier_hz", "array_shape", "element_order", "min_range_m")
    settings = {name: getattr(measurement, name) for name in shared}
    rows, error = [], 0.0
    for direction in directions:
        y = (direction @ link.y).T.reshape(measurement.y.shape[1:])
        own = Link(
            ArrayMeasurement(y=y, combiner=link.sensing.H, noise_variance=product.noise, **settings), centred=False
        )
        fit = Growth(_WAVES_PER_DIRECTION, masks=False).grow(empty_fit(own))
        explanation = _explanation(shade(fit)) if len(fit.users) else _without_paths(own)
        rows.append(own.scale * explanation.channel())
        error += own.scale**2 * explanation.error
    beams = np.broadcast_to(directions.conj().T, (link.subcarriers, *directions.shape[::-1]))
    return replace(product, beams=beams, rows=np.concatenate(rows, axis=1), error=error)


def _without_paths(link: Link) -> Explanation:
    """LMMSE where something shows the noise. Otherwise least squares, whose error is unknown."""
    fit = empty_fit(link)
    remainder = Remainder(link, link.noise.rotation, link.noise.variance(fit.levels, 0))
    if remainder.separable:
        remainder.learn(fit.residual, pooled_from=link.noise.rank)
        return Explanation.of(fit).with_remainder(remainder)
    remainder.separable, remainder.noise, remainder.powers[:] = True, link.noise.least, 1.0
    return replace(Explanation.of(fit).with_remainder(remainder), error=np.nan, noise=np.nan)
