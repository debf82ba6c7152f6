"""Wideband moves: free gains on each subcarrier, the presence of beam squint, and the choice between aliases."""

from collections.abc import Iterator
from itertools import islice, product

import numpy as np
from scipy.constants import speed_of_light

from fresnelops.operators.arrays import Array, power
from fresnelops.operators.waves import ANGLES, DELAY, NO_PARAMETERS, path_lengths

from ....model import SINGLE, ChannelModel, Fit
from ....model.band_gains import with_smooth_gains
from ..search import Proposal, Search
from ..tuning import TUNING
from .add_user_path import candidates


def free_subcarrier_gains(fit: Fit, search: Search, together: bool) -> Iterator[Proposal]:
    """Propose free subcarrier gains for the path that benefits most, or if `together` for all that benefit similarly.

    A cascade frees one path at a time, because either hop could absorb the same gains.
    """
    model, paths, (field, sensing_gain) = fit.model, fit.model.user_paths, fit.matched_field
    if not len(paths):
        return
    matched, norms = (
        np.vecdot(paths.values, field).T,
        power(paths.gains * paths.spectra.T) * (sensing_gain @ paths.visibility.T),
    )
    if not together:
        matched = np.c_[matched, np.vecdot(fit.received, model.beams.conj().mT @ fit.weighted_residual)]
        norms = np.c_[norms, np.einsum("fll,flp->fl", fit.beam_gram.real, power(fit.whiten_pilots(fit.received)))]
    # Subtract what a change of gain and delay would also explain, since the fit may not have converged.
    ramp, norms, price = (
        model.band.offsets_hz - model.band.offsets_hz.mean(),
        norms + 1e-300,
        search.plan.score.spectrum(fit),
    )
    by_descent = power(matched.sum(axis=0)) / norms.sum(axis=0) + (ramp @ matched.imag) ** 2 / (ramp**2 @ norms)
    margins = ((power(matched) / norms).sum(axis=0) - by_descent) * ~model.selective[: len(by_descent)] - price
    if (best := margins.max()) > 0 or (best > -price and search.misfits(fit)):
        chosen = np.flatnonzero(margins >= (min(best, best / 2) if together else best))
        yield Proposal(_rescaled(fit, chosen), margins[chosen].sum())


def free_patched_subcarrier_gains(fit: Fit, search: Search) -> Iterator[Proposal]:
    """Replace repeats of one direction at several delays by one path with free subcarrier gains."""
    angles, aperture = fit.model.user_paths.geometry[:, ANGLES], fit.model.user_paths.space.aperture
    close = abs(angles[:, None] - angles) @ (1 / aperture.beamwidths) < 1
    if len(
        repeats := np.flatnonzero((close & (fit.model.user_paths.powers[:, None] < fit.model.user_paths.powers)).any(1))
    ):
        yield from free_subcarrier_gains(fit.with_model(fit.model.without(repeats)), search, together=True)


def refit_subcarrier_gains(fit: Fit, search: Search) -> Fit:
    trial = fit.with_model(_rescaled(fit, np.flatnonzero(fit.model.selective))) if fit.model.selective.any() else fit
    return trial if trial.cost < fit.cost - search.tuning.change_nats else fit


def smooth_subcarrier_gains(fit: Fit, search: Search) -> Fit:
    """Replace constant or free subcarrier gains by smooth frequency responses, where those fit better."""
    model = with_smooth_gains(fit)
    if model.selective.sum() < fit.model.selective.sum():  # the penalty of free gains is too low for a fair comparison
        return fit.with_model(model)
    if not (model.smoothing.nats or fit.model.smoothing.nats):
        return fit
    if search.advantage(trial := fit.with_model(model), fit) <= search.tuning.change_nats:
        return fit
    # Smooth gains on close paths can compensate for a wrong alias and so make it permanent. Check the aliases first.
    return trial if (other := choose_squint(fit, search, early=True)) is fit else other


def _rescaled(fit: Fit, paths: Array) -> ChannelModel:
    """With each of these paths scaled on each subcarrier by least squares."""
    model, (user_paths, departures, _), users = fit.model, fit.model.blocks, len(fit.model.user_paths)
    seen = np.eye(len(departures))[paths[paths >= users] - users, None, :, None] * fit.received
    if len(carried := user_paths.values[paths[paths < users], :, None] * departures.values.transpose(1, 0, 2)):
        seen = np.concatenate([fit.data.modes.observe(carried.astype(SINGLE)), seen])
    white, shape = fit.whiten_pilots(seen), (*seen.shape[1::-1], -1)
    gram = white.conj().swapaxes(0, 1).reshape(shape) @ (fit.beam_gram @ white).swapaxes(0, 1).reshape(shape).mT
    matched = np.vecdot(seen, model.beams.conj().mT @ fit.weighted_residual).sum(axis=2).T[..., None]
    spectra, free = np.concatenate([user_paths.spectra, departures.spectra]), model.free.copy()
    spectra[paths] *= 1 + np.linalg.solve(gram + np.eye(len(paths)) * (1e-6 * gram.real + 1e-300), matched)[..., 0].T
    free[paths, DELAY] = False
    return model.but(user_paths.but(spectra=spectra[:users]), departures.but(spectra=spectra[users:])).with_free(free)


def begin_with_likelier_squint(empty: Fit, search: Search) -> Fit:
    """Choose between a model with and without beam squint. Large squint affects even the first scan."""
    starts = empty, empty.with_model(empty.model.with_other_squint())
    own, other = (sum(max(nats, 0) for _, nats in islice(candidates(each, search, masks=False), 3)) for each in starts)
    return starts[other > 1.2 * own + 2 * search.tuning.clear_nats]


def choose_squint(fit: Fit, search: Search, early: bool) -> Fit:
    """Choose each path's alias, and whether the data have beam squint.

    Angles one period apart are identical at the carrier, and differ too little over the band for a scan to separate
    them. The choice is made `early`, during growth, only if a wrong one could leave enough residual to add a false
    path.
    """
    start, space = fit, fit.model.user_paths.space
    aperture, nats = space.aperture, _alias_variance(fit.model) * fit.data.y.size / fit.covariance.levels[0]
    if early != (nats > 4 * search.plan.score.user_path):
        return fit
    for hop, axis in product(range(2 * space.band.squints), range(2)):
        angles, free = fit.model.blocks[hop].geometry[:, axis], fit.model.blocks[hop].free[:, axis]
        for path in np.flatnonzero(
            free & (abs(abs(angles) - aperture.periods[axis]) <= (1.02 if space.point_sources else 2))
        ):
            paths, shift = fit.model.blocks[hop], np.zeros((len(angles), 6))
            shift[path, axis] = -np.sign(angles[path]) * aperture.periods[axis]
            moved = paths.but(
                geometry=paths.geometry + shift, gains=paths.gains * aperture.alias_sign(shift[:, ANGLES])
            )
            fit = min(fit, fit.with_model(fit.model.but(*fit.model.blocks[:hop], moved)), key=lambda each: each.cost)
    fit = search.first_better([fit.with_model(_with_other_squint(fit))], fit)
    return start if fit is start else search.reweighed(fit)


def _with_other_squint(fit: Fit) -> ChannelModel:
    """Switch beam squint on or off, keeping each user path's mean delay over its visibility region."""
    model, paths, sample = fit.model, fit.model.user_paths, fit.data.sample
    aperture, lit, geometry = paths.space.aperture, abs(paths.visibility[:, sample]), paths.geometry.copy()
    if model.band.squint_beamwidths(aperture) > TUNING.wide_squint:
        lengths = path_lengths(aperture, geometry[:, :DELAY], NO_PARAMETERS, elements=sample)[0]
        later_s = np.vecdot(lit, lengths) / (speed_of_light * lit.sum(axis=1) + 1e-300)
        geometry[:, DELAY] += later_s if model.band.squints else -later_s
        model = model.but(paths.but(geometry=geometry))
    return model.with_other_squint()


def squint_tells_aliases(fit: Fit) -> bool:
    """Whether the weakest pair of paths would lose ten nats at another alias."""
    model, gain = fit.model, fit.data.counts.sum() * fit.data.modes.total_gain / fit.covariance.loudest
    weakest = model.user_paths.powers.min() * model.departures.powers.min()
    return model.band.squints and _alias_variance(model) * weakest * gain > 10


def _alias_variance(model: ChannelModel) -> float:
    """The mean squared difference between a wave and its alias, over the band and the aperture, in radians²."""
    return (
        2 * np.pi * model.band.width_hz / model.band.carrier_hz * model.user_paths.space.aperture.shape[1] / 10
    ) ** 2
