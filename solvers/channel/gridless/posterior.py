"""The posterior of the channel: a weighted mean of the plausible fits plus the diffuse channel, and its error."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

from ...model import Fit, LowRank
from ...model.diffuse import DiffusePosterior
from ...model.element_gains import ElementGains
from ...model.scattering import Scattering
from .moves.elements import has_element_errors
from .search import Search
from .tuning import TUNING


class ChannelPosterior(NamedTuple):
    """A channel estimate in the units of the observations, with its expected squared error divided by cause."""

    mean: LowRank
    fit: Fit  # the fit with the largest weight
    paths: Fit  # the fit whose paths are reported
    noise: float
    path_error: float  # from path parameters and tapers, uncertain paths, and paths too weak to detect
    diffuse_error: float
    diffuse_limit: float  # the 95% upper limit of `diffuse_error`
    unseen_error: float  # from directions, shadows and aliases that the pilots do not observe
    least_energy: float  # the lower limit of the true channel's energy
    white_energy: float  # the energy of the white diffuse channel
    scattering: Scattering | None = None  # the scattering whose spectrum is reported
    elements: ElementGains | None = None

    @property
    def error(self) -> float:
        return self.path_error + self.diffuse_error + self.unseen_error

    @property
    def bound_parts(self) -> dict[str, float]:
        limits = np.array([self.path_error, self.diffuse_limit, self.unseen_error]) * TUNING.bounds
        limits /= self.least_energy + self.unseen_error / TUNING.bounds[2]
        return dict(zip(("paths", "unexplained", "unseen"), limits.tolist(), strict=True))


def _belief(fit: Fit, other: Fit, search: Search, stage: str = "", lead: float = 0.0) -> float:
    """The tempered posterior probability of `fit`, if `other` is the only alternative."""
    return float(expit((search.advantage(fit, other) + lead) / search.tuning.temperatures[stage == "alias"]))


def _without_paths(fit: Fit, search: Search) -> Fit:
    empty = search.start
    return (
        empty if empty.model.direct == fit.model.direct else empty.with_model(empty.model.but(direct=fit.model.direct))
    )


def _belief_over_white(fit: Fit, search: Search) -> float:
    """The probability of `fit` against a white channel. It is one for a fit without paths, which is that channel."""
    return _belief(fit, _without_paths(fit, search), search) if len(fit.model.user_paths) else 1.0


def _white_nats(fit: Fit, search: Search) -> float:
    """The log-likelihood that a fit with a misfit gains by modelling its residual as a white channel."""
    return fit.residual.likeliest.excess**2 / 2 * search.misfits(fit)


def _may_be_element_errors(fit: Fit, search: Search) -> bool:
    """Whether element gains come close to the spectrum's score. Both repeat over the band, so their form is alike."""
    scattering = search.spectrum.scattering
    gains = next(search.offers(fit, "calibrate", fit), None) if has_element_errors(fit, search) else None
    return bool(gains and scattering and search.plan.score.lead(scattering, gains.fit) < fit.observations / 10)


def average(fit: Fit, search: Search) -> ChannelPosterior:
    """The weighted mean of the best hard-edged fit, its competitors, tapered fits, a spectrum and a white channel."""
    if search.spectrum.scattering and search.spectrum.suffices and not _may_be_element_errors(fit, search):
        return _keeping_the_prior(_of_spectrum(search.spectrum.scattering, fit), 0.0, search)
    if not len(fit.model.user_paths):
        posterior = _with_spectrum(_with_diffuse(fit, fit.model.channel, 0.0), search)
        spectrum = posterior.scattering
        return _keeping_the_prior(posterior._replace(fit=spectrum.fit), 0.0, search) if spectrum else posterior
    least, tapered = search.tuning.least_weight, list(search.offers(fit, "taper"))
    # The residual of hard edges is more likely a shadow than a white channel, so cancel the white channel's gain.
    leads = [max(_white_nats(fit, search) - _white_nats(each, search), 0) for each, _ in tapered]
    beliefs = np.array([_belief(each, fit, search, lead=lead) for (each, _), lead in zip(tapered, leads, strict=True)])
    belief, errors = beliefs.max(initial=0), np.array([error + 1e-100 for _, error in tapered])
    # Fits from different starts have different errors, so their mean is better than the most likely one.
    shares = (beliefs >= min(belief, 0.5)) / errors**2
    members = [
        (w, each.model.channel, error)
        for w, (each, error) in zip(belief * shares / shares.sum(), tapered, strict=True)
        if w > least
    ]
    members += [(1 - belief, *_hard_edged(fit, search))] if belief < 1 - least else []
    (total, mean, error), spreads = members.pop(), {"doubt": 0.0, "alias": 0.0}
    for weight, paths, own in members:
        share, total = weight / (total + weight), total + weight
        error += share * (own - error + (1 - share) * paths.plus(mean, -1).energy)
        mean = mean.plus(paths, share, 1 - share)
    for stage, rival in ((name, each) for name in spreads for each in search.offers(fit, name)):
        # Each rival differs from the fit in one component, which is decided independently, so the differences add up.
        if (weight := _belief(rival, fit, search, stage)) > 1 - least and stage == "alias":
            return average(rival, search)  # the rival replaces the fit, and has its own aliases
        if weight > least:
            mean = mean.plus(difference := rival.model.channel.plus(fit.model.channel, -1), weight)
            spreads[stage] += weight * (1 - weight) * difference.energy
    best, error = tapered[beliefs.argmax()][0] if belief > 0.5 else fit, error + spreads["doubt"]
    gains, spectrum = next(search.offers(fit, "calibrate", best), None), search.spectrum.scattering
    if gains and not (spectrum and search.plan.score.lead(spectrum, gains.fit) > 0):
        return _keeping_the_prior(_with_gains(gains), spreads["alias"], search)
    return _keeping_the_prior(_with_spectrum(_with_diffuse(best, mean, error), search), spreads["alias"], search)


def posterior_of(fit: Fit, error: float, search: Search) -> ChannelPosterior:
    """The posterior for given paths with a known squared `error`, including the diffuse channel in their residual."""
    posterior = _with_diffuse(fit, fit.model.channel, error)
    return _keeping_the_prior(posterior, 0.0, search) if search.plan.uneven else posterior


def _hard_edged(fit: Fit, search: Search) -> tuple[LowRank, float]:
    """The paths' posterior mean and its squared error."""
    model, data, (user_paths, departures, _) = fit.model, fit.data, fit.model.blocks
    of_bs, price = departures.powers.sum(), search.plan.score.user_path
    nats = fit.nats_per_power * np.append(user_paths.powers, user_paths.powers.sum() * departures.powers / of_bs)
    # If several paths are just above the detection threshold, about as many are expected just below it.
    unnoticed = np.count_nonzero(nats < 4 * price) * price / 2
    if departures.shape_nats.any():  # a weaker path's amplitude slope differs from the shared one by about half
        own_slopes = np.sort(nats[: len(user_paths)])[:-1] * departures.visibility.var(axis=1).max() / 4
        unnoticed += np.minimum(own_slopes, price / 2).sum()
    too_weak = unnoticed / fit.nats_per_power * of_bs * data.counts.sum() * data.elements
    # Shrink weak paths: averaging over their uncertain phase, direction and curvature reduces the posterior mean.
    factors, users = nats / (nats + search.tuning.shrinkage_nats), len(user_paths)
    rows = (
        departures.values
        * factors[users:, None, None]
        * user_paths.but(gains=user_paths.gains * factors[:users]).sums()
    )
    error = fit.parameter_error * 2 * model.unknowns / model.free.sum() + too_weak
    return LowRank(model.beams, rows.swapaxes(0, 1)), error


def _with_diffuse(fit: Fit, paths: LowRank, error: float) -> ChannelPosterior:
    """Add the white diffuse channel. Its estimate also corrects the part of the paths' error in the pilots' span."""
    data, diffuse, energy = fit.data, DiffusePosterior(fit), paths.energy
    error *= max(diffuse.residual.covariance.loudest / fit.residual.covariance.loudest, 1)  # correlated subcarriers
    error = min(error + diffuse.noise * data.elements / data.modes.total_gain * fit.model.response_unknowns, energy)
    # That correction is not in the fit's own residual, so no group may be omitted when it is large.
    mean = diffuse.added_to(paths, 0.01 * (error + diffuse.error) * (diffuse.share_left > 0.9))
    least_energy = energy - error / 2 + diffuse.least_energy
    errors = error * diffuse.share_left, diffuse.error, diffuse.error_limit, 0.0
    return ChannelPosterior(mean, fit, fit, diffuse.noise, *errors, least_energy, diffuse.energy)


def _with_gains(gains: ElementGains) -> ChannelPosterior:
    """The posterior with element gains. They raise the paths' error, but absorb it if they are well determined."""
    fit = gains.fit
    of_paths = fit.weighed_by(fit.residual.covariance).parameter_error / max(1 - gains.share, 0.5)
    posterior = _with_diffuse(fit, fit.model.channel, of_paths)
    return posterior._replace(
        paths=gains.paths,
        noise=min(gains.noise, posterior.noise),
        diffuse_error=posterior.diffuse_error + gains.error,  # a sum over many elements, so it varies little
        diffuse_limit=posterior.diffuse_limit + gains.error,
        elements=gains,
    )


def _of_spectrum(scattering: Scattering, paths: Fit) -> ChannelPosterior:
    fit, channel, error = scattering.fit, scattering.channel, scattering.error
    # If the noise is not identifiable, part of it may be a white channel.
    limit = 2 * error + (0 if fit.data.shows_noise else DiffusePosterior(fit).error_limit)
    return ChannelPosterior(
        channel, fit, paths, scattering.noise, 0.0, error, limit, 0.0, channel.energy, 0.0, scattering
    )


def _with_spectrum(paths: ChannelPosterior, search: Search) -> ChannelPosterior:
    """The weighted mean of the paths and the spectrum.

    Their errors differ, so the mean is better than either even if one is far more likely. The weights therefore depend
    mainly on the expected errors, and only weakly on the evidence.
    """
    if not (scattering := search.spectrum.scattering):
        return paths
    tuning, lead = search.tuning, search.plan.score.lead(scattering, paths.fit)
    odds = 2 * np.log(paths.error / (tuning.spectrum_error * scattering.error) + 1e-300)
    odds += min(lead / (tuning.spectrum_nats_an_unknown * max(scattering.fitted, 1)), tuning.spectrum_odds)
    # A model that is no more likely than a white channel gives its weight to the other.
    of_paths, of_spectrum, share = _belief_over_white(paths.fit, search), search.spectrum.belief, float(expit(odds))
    weight = of_spectrum * (1 - of_paths * (1 - share)) / (1 - (1 - of_paths) * (1 - of_spectrum) + 1e-300)
    if min(weight, of_spectrum) < tuning.least_weight:
        return paths
    own = _of_spectrum(scattering, paths.paths)
    numbers = ("path_error", "diffuse_error", "diffuse_limit", "least_energy")
    mixed = {name: weight * getattr(own, name) + (1 - weight) * getattr(paths, name) for name in numbers}
    mixed["scattering"] = scattering if weight > 0.5 or search.spectrum.leads else None
    return (own if weight > 0.5 else paths)._replace(mean=paths.mean.plus(own.mean, weight, 1 - weight), **mixed)


def _keeping_the_prior(posterior: ChannelPosterior, unseen: float, search: Search) -> ChannelPosterior:
    """Add the error in what the pilots do not observe, and shrink the mean toward the estimate without paths.

    The shrinkage grows with the probability of the model without paths, and with the number of paths under uneven
    pilots, which wrong paths could match too. It also grows if the paths add implausibly much energy, or add little
    more than their own error.
    """
    fit, model, found = posterior.fit, posterior.fit.model, posterior.least_energy
    tuning, empty = search.tuning, _without_paths(fit, search)
    hidden, blind = search.plan.coverage.hidden_shadows(fit), search.plan.coverage.blind_directions(model)
    unseen += found * blind / max(1 - blind, 1 / fit.data.elements)
    trust = 1 - (1 - _belief(fit, empty, search)) * (1 - search.spectrum.belief)
    uneven = hidden or search.plan.uneven
    flexible = bool(model.tapered or posterior.scattering or search.misfits(fit))
    flaws = max(len(model) - max(tuning.clean_paths, 2 * fit.data.rank + 2), 0) + flexible
    trust *= tuning.patch_trust**flaws if uneven else 1
    if not uneven and trust > 1 - tuning.least_weight and posterior.path_error < tuning.least_weight * found:
        return posterior._replace(unseen_error=unseen)
    plain = _with_diffuse(empty, empty.model.channel, 0.0)
    added = posterior.mean.plus(plain.mean, -1).energy + 1e-300
    trust *= min(1, tuning.plausible * plain.diffuse_error / added) if uneven and (flaws or fit.data.rank < 2) else 1
    kept = trust * min(1, max(0, 1.1 - posterior.path_error / added))
    unseen += tuning.hidden_shadows * min(2 * hidden, 1) * max(found, plain.diffuse_error)
    unseen = trust * unseen + (1 - trust) * (plain.diffuse_error + trust * added)
    return posterior._replace(
        mean=posterior.mean.plus(plain.mean, 1 - kept, kept),
        path_error=trust * posterior.path_error,
        diffuse_error=trust * posterior.diffuse_error,
        unseen_error=unseen,
        least_energy=trust * found + (1 - trust) * plain.least_energy,
    )
