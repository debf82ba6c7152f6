"""Paths whose gains do not follow one delay, and so have a gain of their own on each subcarrier."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from fresnelops.operators.arrays import Array, power
from fresnelops.operators.waves import DELAY

from ....model.channel import ChannelModel
from ....model.fit import Fit
from ....model.pilots import SINGLE
from ..search import Proposal, Search


def free_subcarrier_gains(fit: Fit, search: Search, together: bool) -> Iterator[Proposal]:
    """Of the path that gains most by it, and if `together` of its near equals.

    On a cascade the user's paths and the BS paths could each take the same gains, so they go one at a time.
    """
    model, offsets_hz = fit.model, fit.model.band.offsets_hz
    if not len(model.user_paths):
        return
    (field, sensing_gain), paths = fit.matched_field, model.user_paths
    matched = np.vecdot(paths.values, field).T
    norms = power(paths.gains * paths.spectra.T) * (sensing_gain @ paths.visibility.T)
    if not together:
        matched = np.c_[matched, np.vecdot(fit.received, model.beams.conj().mT @ fit.weighted_residual)]
        norms = np.c_[
            norms, fit.beam_gram.diagonal(axis1=1, axis2=2).real * power(fit.whiten_pilots(fit.received)).sum(axis=2)
        ]
    # Less what another gain and delay would do as well, which a fit that has not quite settled still lacks.
    ramp, norms, price = offsets_hz - offsets_hz.mean(), norms + 1e-300, search.plan.score.spectrum
    by_descent = power(matched.sum(axis=0)) / norms.sum(axis=0) + (ramp @ matched.imag) ** 2 / (ramp**2 @ norms)
    margins = ((power(matched) / norms).sum(axis=0) - by_descent) * ~_selective(model)[: len(by_descent)] - price
    if (best := margins.max()) > 0 or (best > -price and search.misfits(fit)):
        chosen = np.flatnonzero(margins >= (min(best, best / 2) if together else best))
        yield Proposal(_rescaled(model, chosen, *_normal_equations(fit, chosen)), margins[chosen].sum())


def refit_subcarrier_gains(fit: Fit, search: Search) -> Fit:
    if not fit.model.selective:
        return fit
    paths = np.flatnonzero(_selective(fit.model))
    trial = fit.with_model(_rescaled(fit.model, paths, *_normal_equations(fit, paths)))
    return trial if trial.cost < fit.cost - search.tuning.final_nats else fit


def _selective(model: ChannelModel) -> Array:
    return np.concatenate([model.user_paths.selective, model.departures.selective])


def _normal_equations(fit: Fit, paths: Array) -> tuple[Array, Array]:
    """For a factor on each of these paths and each subcarrier: F × paths × paths, and F × paths."""
    model, users = fit.model, len(fit.model.user_paths)
    carried = model.user_paths.values[paths[paths < users], :, None] * model.departures.values.transpose(1, 0, 2)
    seen = fit.data.modes.observe(carried.astype(SINGLE)) if len(carried) else np.zeros((0, *fit.received.shape))
    if len(bs_paths := paths[paths >= users] - users):
        seen = np.concatenate([seen, np.eye(len(model.departures))[bs_paths, None, :, None] * fit.received])
    shape = *seen.shape[1::-1], -1
    white = fit.whiten_pilots(seen)
    gram = white.conj().swapaxes(0, 1).reshape(shape) @ (fit.beam_gram @ white).swapaxes(0, 1).reshape(shape).mT
    return gram, (seen.conj() * (model.beams.conj().mT @ fit.weighted_residual)).sum(axis=(2, 3)).T


def _rescaled(model: ChannelModel, paths: Array, gram: Array, matched: Array) -> ChannelModel:
    """With each of these paths scaled on each subcarrier by least squares."""
    changes = np.linalg.solve(gram + np.eye(len(paths)) * (1e-6 * gram.real + 1e-300), matched[..., None])[..., 0]
    spectra, free = np.concatenate([model.user_paths.spectra, model.departures.spectra]), model.free
    spectra[paths] *= 1 + changes.T
    free[paths, DELAY] = False
    users = len(model.user_paths)
    user_paths = model.user_paths.but(spectra=spectra[:users], free=free[:users])
    return model.but(user_paths, model.departures.but(spectra=spectra[users:], free=free[users : len(model)]))
