"""Paths whose gains do not follow one delay, and so have a gain of their own on each subcarrier."""

from __future__ import annotations

import numpy as np

from fresnelops.operators.arrays import Array, power
from fresnelops.operators.waves import DELAY

from .evidence import spectrum_nats
from .fit import Fit
from .link import ROUGH
from .search import Proposal


def with_selective_waves(fit: Fit, least_margin: float) -> Proposal:
    """The fit in which the wave that gains most by it has become selective, on an array with its near equals.

    On a cascade one wave at a time, because the user's paths and the hops could each take the same gains.
    """
    patterns = _patterns(fit, np.arange(fit.waves))
    matched = (patterns.conj() @ fit.white_residual.reshape(len(patterns), -1, 1))[..., 0]
    norms, offsets_hz = np.vecdot(patterns, patterns).real + 1e-300, fit.link.offsets_hz
    # Less what another gain and delay would do as well, which a fit that has not quite settled still lacks.
    ramp = offsets_hz - offsets_hz.mean()
    by_descent = power(matched.sum(axis=0)) / norms.sum(axis=0) + (ramp @ matched.imag) ** 2 / (ramp**2 @ norms)
    nats = ((power(matched) / norms).sum(axis=0) - by_descent) * ~fit.selective
    margins = nats - spectrum_nats(fit.link)
    if margins.max() <= least_margin:
        return Proposal(fit, -np.inf)
    waves = (
        np.flatnonzero(margins >= min(margins.max(), margins.max() / 2)) if not fit.link.cascade else [nats.argmax()]
    )
    return Proposal(_rescaled(fit, np.array(waves), patterns[:, waves]), float(margins.max()))


def with_spectra(fit: Fit) -> Fit:
    """Solve again for the selective waves' gains, where that gains a nat."""
    if not fit.link.wideband or not np.count_nonzero(fit.selective):
        return fit
    waves = np.flatnonzero(fit.selective)
    trial = _rescaled(fit, waves, _patterns(fit, waves))
    return trial if trial.cost < fit.cost - 1 else fit


def _patterns(fit: Fit, waves: Array) -> Array:
    """F × waves × (M P): each wave's share of the whitened observations."""
    link, users, beams = fit.link, len(fit.users), fit.whitener @ fit.beams
    if not link.cascade:
        values = np.concatenate([fit.users.values, np.zeros_like(fit.departures.values)])[waves]
        return (link.observe(values.astype(ROUGH)) * fit.whitener[0, 0]).transpose(1, 0, 2)
    departures = fit.departures.values.transpose(1, 0, 2)
    shares = [
        beams @ link.observe(departures * fit.users.values[wave, :, None])
        if wave < users
        else beams[:, :, wave - users, None] * link.observe(departures[:, wave - users] * fit.incident)[:, None]
        for wave in waves
    ]
    return np.stack(shares, axis=1).reshape(link.subcarriers, len(waves), -1)


def _rescaled(fit: Fit, waves: Array, patterns: Array) -> Fit:
    """With each of these waves scaled on each subcarrier by least squares."""
    gram = patterns.conj() @ patterns.transpose(0, 2, 1)
    gram += np.eye(len(waves)) * (1e-6 * gram.real + 1e-300)
    changes = np.linalg.solve(gram, patterns.conj() @ fit.white_residual.reshape(len(patterns), -1, 1))[..., 0]
    spectra = np.concatenate([fit.users.spectra, fit.departures.spectra])
    free = np.concatenate([fit.users.free, fit.departures.free])
    spectra[waves] *= 1 + changes.T
    free[waves, DELAY] = False
    count = len(fit.users)
    users = fit.users.but(spectra=spectra[:count], free=free[:count])
    return fit.but(users=users, departures=fit.departures.but(spectra=spectra[count:], free=free[count:]))
