"""Which explanation of the data to believe: hard edges, gradual shadows, separate directions, or no paths at all."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from fresnelops.operators.arrays import power

from ..measurement import ArrayMeasurement
from .choice import MISFIT, Search
from .clusters import clusters
from .evidence import advantage
from .explanation import Explanation, blend, hard_edged
from .fit import Fit
from .link import Link
from .refinement import descend
from .remainder import Remainder
from .search import echo, empty_fit
from .shadows import Shaded, shade

_SHADOW_NATS = 12.0  # what learning the shadows' variances gains by chance, with a margin
_UNMASKED_WAVES = 9
DEBUG = {}


def explain(search: Search, fit: Fit) -> Explanation:
    link = fit.link
    if not len(fit.users) or (fit.waves == 2 and advantage(fit, empty_fit(link)) < 4):
        return _without_paths(link)
    hard = hard_edged(fit, search.rivals(fit) if search.link.centred == link.centred else [])
    if not _may_be_shadowed(fit):
        return hard
    baseline, shaded = shade(fit, shadows=False), shade(fit)
    gained = shaded.evidence - baseline.evidence
    DEBUG["gained"] = gained
    if gained < _SHADOW_NATS and fit.excess < 3 * MISFIT:
        return hard if fit.excess < MISFIT else hard.with_remainder(baseline.remainder)
    # Hard edges that patch a shadow mislead the bumps, so start also from paths that are visible everywhere.
    afresh = _shaded_afresh(link, _UNMASKED_WAVES)
    trusted = [shaded] if afresh is None or afresh.evidence < baseline.evidence else [shaded, afresh]
    candidates = [_explanation(each) for each in trusted]
    if link.cascade and link.noise.rank and shaded.remainder.unexplained > 2 * shaded.error:
        candidates.append(_by_direction(candidates[0]))
    return blend(candidates, np.array([each.error + 1e-300 for each in candidates]) ** -2.0)


def _may_be_shadowed(fit: Fit) -> bool:
    """Whether the residual, or the way in which it was made small, hints at more than hard edges."""
    link, users = fit.link, fit.users
    if fit.excess > MISFIT or any(len(group) > 2 for group in clusters(fit)) or fit.waves > 10:
        return True
    if link.measurement.subarrays is None and users.outline_nats.any():
        return True
    # A shadow shows as a residual that matches some stretches of a path.
    field, exposure = echo(fit)
    starts = np.unique(np.arange(12) * link.aperture.elements // 12)
    matched = np.add.reduceat((users.responses.conj() * field).sum(axis=1), starts, axis=1)
    nats = power(matched) / (np.add.reduceat(exposure.sum(axis=0), starts) + 1e-300)
    return bool(nats.sum(axis=1).max() > len(starts) + 3 * np.sqrt(len(starts)))


def _shaded_afresh(link: Link, most_waves: int) -> Shaded | None:
    fit = Search(link, most_waves, 0, lambda _: None).grow(empty_fit(link), masks=False)
    return shade(descend(fit, 4, 1.0)) if len(fit.users) else None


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
        shaded = _shaded_afresh(own, 6)
        explanation = _explanation(shaded) if shaded else _without_paths(own)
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
