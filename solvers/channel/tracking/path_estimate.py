"""The estimate of one slot from the paths that several slots share."""

import numpy as np

from fresnelops.operators.arrays import Array

from ...model import Fit
from ..gridless.posterior import posterior_of
from ..gridless.report import report
from .doppler import filtered_gains
from .shared_fit import SharedFit, inverted
from .slot import Alone, Outcome, Slot

_SHRINKAGE = 1.5  # a slot's own geometry must gain this multiple of the log-likelihood that noise would give


def own_geometry(shared: SharedFit, index: int) -> tuple[float, Array, Array]:
    """Shrink one slot's own geometry toward the shared one by the James-Stein rule.

    Return the weight of the slot's own geometry (0 to 1), the resulting step, and the inverse Hessian after that step.
    The rule adds little error if the geometry is constant, and follows it if it has moved.
    """
    part, total = shared.eliminated[index], shared.normal_equations[0]
    inverse = inverted(part.hessian + 1e-2 * total / len(shared.fits))
    nats = float(part.gradient @ (step := inverse @ part.gradient))
    share = max(1 - (_SHRINKAGE * len(step) / 2 + 1) / (nats + 1e-300), 0.0)
    return share, share * step, share * inverse + (1 - share) * inverted(total)


def path_outcome(shared: SharedFit, index: int, slot: Slot, alone: Alone | None, in_time: bool = False) -> Outcome:
    """The estimate of slot `index`. With `in_time` it is the newest slot, and its gains are filtered over time.

    If the residual significantly exceeds the given noise, or that of the estimate `alone`, the excess counts as channel
    error.
    """
    _, step, of_geometry = own_geometry(shared, index)
    fit, part, data = shared.slot_moved(index, step), shared.eliminated[index], slot.data
    left_out = shared.fits[index].covariance.noise * data.scale**2
    kept = np.ones(len(part.inverse))
    if in_time:
        fit, kept = _with_filtered_gains(shared, fit)
    own, following = shared.is_gain, np.zeros((len(shared.is_gain), len(step)))
    following[~own], following[own] = np.eye(len(step)), -part.regression
    covariance = following @ of_geometry @ following.T
    covariance[np.ix_(own, own)] += part.inverse * np.sqrt(np.outer(kept, kept))
    fit.inverse_hessian = covariance

    posterior, to_channel = posterior_of(fit, fit.parameter_error, slot.search), data.elements / data.modes.total_gain
    given = slot.measurement.noise_variance
    noise, limit = (given, given) if given else (alone.noise, alone.left_out) if alone else (0.0, np.inf)
    missed = (left_out > limit * slot.chance(3)) * (left_out - noise) / data.scale**2 * data.samples * to_channel
    error, error_limit = max(posterior.diffuse_error, missed), max(posterior.diffuse_limit, 2 * missed)
    posterior = posterior._replace(diffuse_error=error, diffuse_limit=error_limit)
    # The paths were selected on these samples, which biases the log-likelihood by up to half their penalty.
    samples = sum(each.samples for each in shared.observations)
    unknowns = kept.sum() / 2 / data.samples + slot.search.plan.score.description(fit) / (2 * samples)
    return Outcome(report(slot.measurement, posterior), left_out * (1 + unknowns))


def _with_filtered_gains(shared: SharedFit, newest: Fit) -> tuple[Fit, Array]:
    """The newest fit with filtered gains, and the fraction of each gain parameter's variance that remains.

    The first BS path's gain is the reference for the others.
    """
    users, hops = newest.model.blocks[:2]
    gains = np.array([_gains(fit) for fit in (*shared.fits[:-1], newest)]).T
    relative = np.array([part.inverse.diagonal().reshape(-1, 2).mean(axis=1) for part in shared.eliminated]).T
    variances = relative * abs(np.array([_gains(fit) for fit in shared.fits]).T) ** 2 + 1e-300
    filtered, left = filtered_gains(gains, variances)
    users = users.but(gains=filtered[: len(users)] / newest.data.scale / hops.gains[0])
    hops = hops.but(gains=hops.gains[0] * np.append(1, filtered[len(users) :]))
    return newest.with_model(newest.model.but(users, hops)), (left / variances[:, -1]).clip(0, 2).repeat(2)


def _gains(fit: Fit) -> Array:
    users, hops = fit.model.user_paths.gains, fit.model.departures.gains
    return np.append(fit.data.scale * users * hops[0], hops[1:] / hops[0])
