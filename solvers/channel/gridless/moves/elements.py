"""Detection of element errors, by the properties that distinguish them from white noise and scattering."""

from collections.abc import Iterator

import numpy as np
from scipy.ndimage import grey_closing, grey_opening

from fresnelops.operators.arrays import Array, energy, power

from ....model import Fit, LowRank, PathSet
from ....model.element_gains import ElementGains, with_element_gains
from ..search import Search
from .regions import with_regions


def learn_element_gains(fit: Fit, search: Search, best: Fit) -> Iterator[ElementGains]:
    """Yield element gains if the hard-edged fit's residual indicates them and they improve on the `best` fit."""
    start = without_patches(fit, search)
    if has_element_errors(start, search):
        # Tapers absorb element errors as well as shadows, so the tapered fit is only the second starting point.
        found = [_with_paths_refitted(start, search)]
        found += [with_element_gains(best)] if best.model.tapered and has_element_errors(best, search) else []
        gains = max(filter(None, found), key=lambda each: search.advantage(each.fit, best), default=None)
        if gains and search.advantage(gains.fit, best) > 0:
            yield gains


def _with_paths_refitted(fit: Fit, search: Search) -> ElementGains | None:
    """The element gains, after refitting the paths without any dead elements, which bias them."""
    if not (gains := with_element_gains(fit)) or gains.dead.max() < search.tuning.surely_dead:
        return gains
    lit = (departures := fit.model.departures).visibility
    masked = fit.with_model(fit.model.but(departures=departures.but(visibility=lit * (1 - gains.dead))))
    model = search.descend(search.reweighed(masked), final=True).model
    return with_element_gains(fit.with_model(model.but(departures=model.departures.but(visibility=lit))))


def without_patches(fit: Fit, search: Search) -> Fit:
    """The fit without narrow regions, narrow gaps and weak paths, all of which may be fitting element errors."""
    model, paths = fit.model, fit.model.user_paths
    lit = _wide_parts(paths, search.tuning.patch_width) if paths.shape_nats.any() else paths.visibility
    changed, dropped = (lit != paths.visibility).any(axis=1), ~lit.any(axis=1)
    if len(model) > search.tuning.few_paths or search.misfits(fit):
        dropped |= _chance_matches(fit, search)
    if not (changed | dropped).any() or dropped.all():
        return fit
    model = with_regions(model, changed, lit, paths.shape_nats * ~lit.all(axis=1)).without(np.flatnonzero(dropped))
    return search.descend(search.reweighed(fit.with_model(model)))


def _wide_parts(paths: PathSet, least_share: float) -> Array:
    ranks = paths.space.aperture.ranks
    shape, lit = ranks.shape, ranks.filled(paths.visibility)
    size = (1, *(min(side, max(3, round(side * least_share))) for side in shape))
    closed = grey_closing(lit, size, mode="constant", cval=1.0)
    return ranks.at_elements(grey_opening(closed, size, mode="constant", cval=0.0))


def _chance_matches(fit: Fit, search: Search) -> Array:
    """Flags of the user paths that are insignificant if weaker paths and the residual are white over the elements."""
    data, powers = fit.data, fit.model.user_paths.powers
    left = fit.residual.energies[: max(data.rank, 1)].sum() / LowRank(fit.model.beams, fit.received).energy
    weaker = (powers[:, None] > powers) @ powers + left * powers.sum()
    return (min(data.pilots, data.elements) * powers < search.plan.score.user_path * weaker) & (powers < powers.max())


def patches_element_errors(fit: Fit, search: Search) -> bool:
    """Whether the fit's residual or its patches are clearly element errors, which no restart would remove."""
    if search.plan.scarce or not len(fit.model.user_paths):
        return False
    if len(fit.model) <= search.tuning.few_paths and not search.misfits(fit):
        return False
    return has_element_errors(without_patches(fit, search), search, search.tuning.least_whiteness)


def has_element_errors(fit: Fit, search: Search, least_whiteness: float = 0.0) -> bool:
    """Whether the residual is in quadrature with the paths, grows with their amplitude, or cancels some elements.

    On a wideband measurement it also tests for relative errors that are common to the subcarriers but uncorrelated
    between neighbouring elements.
    """
    (field, sensing_gain), incident, tuning = fit.matched_field, fit.model.incident, search.tuning
    strengths = np.einsum("fn,fn->n", powers := power(incident), sensing_gain)
    seen = strengths > 1e-9 * strengths.max()
    scores = np.vecdot(incident.T, field.T)[seen] / np.sqrt(strengths[seen])
    if len(scores) < tuning.drift_slots or not scores.any():
        return False
    level = energy(scores) / len(scores)
    scores, strengths, powers = scores / np.sqrt(level), strengths[seen] / level, powers.sum(axis=0)[seen]
    if (white := 1 - abs(np.vdot(scores[1:], scores[:-1])) / len(scores)) < least_whiteness:
        return False
    along_phase = -(scores**2).real @ strengths / np.sqrt(energy(strengths))
    contrasts = powers / powers.mean() - 1
    with_amplitude = power(scores) @ contrasts / np.sqrt(energy(contrasts) + 1e-6)
    repeated = 0.0
    if len(field) > 1:
        apart = np.mean(np.einsum("fn,fn->n", power(incident), power(field))[seen] / strengths) / level**2
        repeated = (white / apart - 1) * np.sqrt(len(scores)) / 2
    if max(along_phase, with_amplitude, repeated) > tuning.misfit:
        return True
    odds = np.exp((-2 * scores.real * np.sqrt(strengths) - strengths).clip(-50, 50))
    return any(np.log1p(share * (odds - 1)).sum() > tuning.dead_nats for share in (1 / len(odds), 0.05))
