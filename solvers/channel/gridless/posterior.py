"""From fits to a channel: the mean over those that remain plausible, plus the diffuse channel, and its error."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

from fresnelops.operators.arrays import Array

from ...model.channel import LowRank
from ...model.diffuse import DiffusePosterior
from ...model.fit import Fit
from .coverage import blind_shadow_share
from .moves.fit_tapers import tapered_fits
from .search import Search


class ChannelPosterior(NamedTuple):
    """A channel in the units of the observations, with its expected squared errors by their source."""

    mean: LowRank
    diffuse: DiffusePosterior  # of what no path explains
    fit: Fit  # whose paths to report
    path_error: float  # of their parameters and tapers, of doubtful ones, and of those too weak to find
    diffuse_error: float
    unseen_error: float  # of what the pilots do not see: blind directions, hidden shadows and aliases
    least_energy: float  # the lower limit of the true channel's


def average(fit: Fit, search: Search) -> ChannelPosterior:
    """The mean over the best fit with hard edges, its rivals, fits with tapers, and no paths at all."""
    if not len(fit.model.user_paths):
        return _with_diffuse(fit, fit.model.low_rank, 0.0)
    least, tapered = search.tuning.least_weight, tapered_fits(fit, search)
    beliefs = np.array([search.belief(each.fit, fit) for each in tapered])
    belief, members = beliefs.max(initial=0), []
    if belief < 1 - least:
        members.append((1 - belief, *_hard_edged(fit, search)))
    if belief > least:  # fits from different starts err differently, so their mean is better than the likeliest
        shares = (beliefs >= min(belief, 0.5)) / np.array([each.error + 1e-100 for each in tapered]) ** 2
        members += [
            (belief * share, each.fit.model.low_rank, each.error)
            for share, each in zip(shares / shares.sum(), tapered, strict=True)
            if share
        ]
    total = sum(weight for weight, _, _ in members)
    mean = LowRank.mixture([(weight / total, paths) for weight, paths, _ in members])
    error = sum(weight * (own + (paths - mean).energy * (len(members) > 1)) for weight, paths, own in members) / total
    spreads = np.zeros(2)
    for kind, moves in enumerate((search.plan.runners_up, search.plan.aliases)):
        for rival in (rival for move in moves for rival in move(fit, search)):
            # Each differs from the fit in one part, which is decided on its own: so their differences add up.
            if (weight := search.belief(rival, fit)) > least:
                difference = rival.model.low_rank - fit.model.low_rank
                mean = LowRank.mixture([(1, mean), (weight, difference)])
                spreads[kind] += weight * (1 - weight) * difference.energy
    posterior = _with_diffuse(tapered[beliefs.argmax()].fit if belief > 0.5 else fit, mean, error + spreads[0])
    return _keeping_the_prior(posterior._replace(unseen_error=spreads[1]), search)


def _hard_edged(fit: Fit, search: Search) -> tuple[LowRank, float]:
    """The paths' posterior mean and its squared error."""
    model, data, (user_paths, departures, _) = fit.model, fit.data, fit.model.blocks
    of_bs, price = departures.powers.sum(), search.plan.score.user_path
    nats: Array = fit.nats_per_power * np.append(user_paths.powers, user_paths.powers.sum() * departures.powers / of_bs)
    # Where several paths were only just found, about as many lie just beyond reach.
    too_weak = (
        price / 2 * np.count_nonzero(nats < 4 * price) * of_bs * data.counts.sum() * data.elements / fit.nats_per_power
    )
    # A weak path's uncertain phase, direction and curvature average part of it away.
    factors = np.split(nats / (nats + search.tuning.shrinkage_nats), [len(user_paths)])
    shrunk = model.but(
        user_paths.but(gains=user_paths.gains * factors[0]), departures.but(gains=departures.gains * factors[1])
    )
    return shrunk.low_rank, fit.parameter_error * model.unknowns / (model.size / 2) + too_weak


def _with_diffuse(fit: Fit, paths: LowRank, error: float) -> ChannelPosterior:
    """The diffuse channel also takes up the paths' own error, as far as the pilots see it."""
    data, diffuse, path_energy = fit.data, DiffusePosterior(fit), paths.energy
    error *= max(diffuse.residual.covariance.loudest / fit.residual.covariance.loudest, 1)  # subcarriers repeat it
    error += diffuse.noise * data.elements / data.modes.total_gain * fit.model.arrivals.shape_unknowns.sum()
    error = min(error, path_energy)
    mean, least_energy = (
        diffuse.added_to(paths, 0.01 * (error + diffuse.error)),
        path_energy - error / 2 + diffuse.least_energy,
    )
    return ChannelPosterior(mean, diffuse, fit, error * diffuse.share_left, diffuse.error, 0.0, least_energy)


def _keeping_the_prior(posterior: ChannelPosterior, search: Search) -> ChannelPosterior:
    """What the pilots do not see may hold paths and shadows too, and the paths found say little about it.

    So the mean moves toward the estimate without paths: as far as that is the likelier model, as a patchwork of wrong
    paths could match uneven pilots too, and as what the paths add to it is implausibly large or is their own error.
    """
    fit, tuning, coverage, model = posterior.fit, search.tuning, search.plan.coverage, posterior.fit.model
    hidden, found = blind_shadow_share(fit, tuning.blind_gain), posterior.least_energy
    blind = coverage.blind_share(model, tuning.blind_gain)
    unseen = posterior.unseen_error + found * (
        blind / max(1 - blind, 1 / fit.data.elements) + tuning.hidden_shadows * hidden
    )
    empty = search.start.with_model(search.start.model.but(direct=model.direct))
    trust, uneven = search.belief(fit, empty), hidden or coverage.unevenness > tuning.uneven
    if uneven:
        excess = max(len(model) - max(tuning.clean_paths, 2 * fit.data.rank + 2), 0)
        trust *= tuning.patch_trust ** (excess + (model.tapered or search.misfits(fit)))
    elif trust > 1 - tuning.least_weight and posterior.path_error < tuning.least_weight * found:
        return posterior._replace(unseen_error=unseen)
    plain = _with_diffuse(empty, empty.model.low_rank, 0.0)
    added = (posterior.mean - plain.mean).energy + 1e-300
    trust *= min(1, tuning.plausible * plain.diffuse_error / added) if uneven else 1
    kept = trust * min(1, max(0, 1.1 - posterior.path_error / added))
    return posterior._replace(
        mean=LowRank.mixture([(kept, posterior.mean), (1 - kept, plain.mean)]),
        path_error=trust * posterior.path_error,
        diffuse_error=trust * posterior.diffuse_error,
        unseen_error=trust * unseen + (1 - trust) * (plain.diffuse_error + trust * added),
        least_energy=trust * found + (1 - trust) * plain.least_energy,
    )
