"""Errors of the elements are white, as noise and scattering can be. What marks them is their form."""

from collections.abc import Iterator

import numpy as np
from scipy.ndimage import grey_closing

from fresnelops.operators.arrays import energy, power

from ....model import Fit
from ....model.element_gains import ElementGains, with_element_gains
from ..search import Search


def learn_element_gains(fit: Fit, search: Search) -> Iterator[ElementGains]:
    """Where the residual has the form of such errors, and they prove likelier than what the fit leaves to chance."""
    start = _with_gaps_closed(fit)
    if (search.plan.has_dead_elements or has_element_errors(start, search)) and (gains := with_element_gains(start)):
        yield from [gains] * (search.advantage(gains.fit, fit) > 0)


def _with_gaps_closed(fit: Fit) -> Fit:
    """Hard edges around one or two elements stand in for dead ones."""
    paths = fit.model.user_paths
    if fit.model.tapered or not paths.shape_nats.any():
        return fit
    closed = grey_closing(paths.visibility, (1, 3), mode="constant", cval=1.0)
    if (same := (closed == paths.visibility).all(axis=1)).all():
        return fit
    nats = np.where(same | ~closed.all(axis=1), paths.shape_nats, 0.0)
    other = fit.with_model(fit.model.but(paths.but(visibility=closed, shape_nats=nats)))
    return other.weighed_by(other.residual.covariance)


def has_element_errors(fit: Fit, search: Search) -> bool:
    """Whether the residual lies along the paths' phase, grows with their amplitude, or cancels them on some elements."""
    (field, sensing_gain), incident, tuning = fit.matched_field, fit.model.incident, search.tuning
    strengths = np.einsum("fn,fn->n", powers := power(incident), sensing_gain)
    seen = strengths > 1e-9 * strengths.max()
    scores = np.vecdot(incident, field, axis=0)[seen] / np.sqrt(strengths[seen])
    if len(scores) < tuning.drift_slots or not scores.any():
        return False
    level = energy(scores) / len(scores)
    scores, strengths, powers = scores / np.sqrt(level), strengths[seen] / level, powers.sum(axis=0)[seen]
    along_phase = -(scores**2).real @ strengths / np.sqrt(energy(strengths))
    contrasts = powers / powers.mean() - 1
    with_amplitude = power(scores) @ contrasts / np.sqrt(energy(contrasts) + 1e-6)
    if max(along_phase, with_amplitude) > tuning.misfit:
        return True
    odds = np.exp((-2 * scores.real * np.sqrt(strengths) - strengths).clip(-50, 50))
    return any(np.log1p(share * (odds - 1)).sum() > tuning.dead_nats for share in (1 / len(odds), 0.05))
