"""Settling a fit whose paths are given: geometry and gains, visible regions, spectra and curvature."""

from __future__ import annotations

import numpy as np

from fresnelops.operators.arrays import Array, energy, power
from fresnelops.operators.posterior import inverse_cholesky
from fresnelops.operators.waves import ANGLES, BEARING, BEARINGS, CURVATURE

from ..descent import levenberg_marquardt
from .evidence import CURVATURE_NATS
from .fit import Fit
from .spectra import with_spectra
from .visibility import outlined


def descend(fit: Fit, steps: int, nats: float) -> Fit:
    """Gauss-Newton on every free parameter, until a step gains only a few times `nats`."""
    fit = levenberg_marquardt(with_bearings(fit), 1, nats / 10)
    return levenberg_marquardt(fit, steps - 1, nats).reweighed


def with_bearings(fit: Fit) -> Fit:
    """On a cascade, free the bearing of each user path that is strong and near enough to show it."""
    link, users = fit.link, fit.users
    if not link.cascade or users.free[:, BEARING].all():
        return fit
    radius, bend = link.aperture.diameter_m / 2, abs(users.geometry[:, CURVATURE])
    # Typical RMS phase of the cross term on a plane, and of the cubic term on a line.
    phase = (
        0.05
        * (2 * np.pi / link.aperture.wavelength_m)
        * radius**2
        * bend
        * (1 if link.aperture.planar else radius * bend)
    )
    hop_nats = energy(fit.whitener @ fit.beams * fit.departures.gains) * link.exposure.sum()
    shows = (power(users.gains) * hop_nats * phase**2 > 0.3) & ~users.free[:, BEARING]
    if not shows.any():
        return fit
    free = users.free.copy()
    free[shows, BEARINGS] = free[shows, ANGLES]
    return fit.but(users=users.but(free=free))


def settle(fit: Fit, rounds: int = 3, steps: int = 3, nats: float = 3.0) -> Fit:
    """Alternate between the continuous parameters and the visible regions until neither moves."""
    fit = descend(fit, steps, nats)
    for _ in range(rounds):
        changed = with_spectra(with_outlines(fit))
        if changed is fit:
            break
        fit = descend(changed, steps, nats)
    return fit


def with_outlines(fit: Fit) -> Fit:
    """Take the proposed visible regions where they help: all at once, or else path by path."""
    users, proposed = fit.users, outlined(fit)
    changed = np.flatnonzero(
        (proposed.visibility != users.visibility).any(axis=1) | (proposed.outline_nats != users.outline_nats)
    )
    if not len(changed):
        return fit

    def nats(candidate: Fit) -> float:
        return candidate.cost + candidate.users.outline_nats.sum()

    trial = fit.but(users=proposed)
    if nats(trial) < nats(fit) or (trial.users.visibility == users.visibility).all():
        return trial
    for path in changed if len(changed) > 1 else ():
        visibility, outline_nats = fit.users.visibility.copy(), fit.users.outline_nats.copy()
        visibility[path], outline_nats[path] = proposed.visibility[path], proposed.outline_nats[path]
        fit = min(fit, fit.but(users=users.but(visibility=visibility, outline_nats=outline_nats)), key=nats)
    return fit


def covariance_of(curvature: Array) -> Array:
    """The inverse of a normal matrix, with directions that the data do not fix held by a slight damping."""
    whitener = inverse_cholesky(curvature + np.diag(1e-9 * curvature.diagonal() + 1e-300))
    return whitener.T @ whitener


def parameter_covariance(fit: Fit) -> Array:
    """Over all waves × 8 parameters, zero for those that are held."""
    if "covariance" not in fit.__dict__:
        covariance = np.zeros_like(fit.full_equations[0])
        # The whitener comes from the residual, which fitting has made smaller than the noise.
        inflation = 1 / max(1 - fit.unknowns / fit.observations, 0.1)
        covariance[np.ix_(fit.free, fit.free)] = inflation / 2 * covariance_of(fit.normal_equations[0])
        fit.__dict__["covariance"] = covariance
    return fit.__dict__["covariance"]


def with_curved_hops(fit: Fit) -> Fit | None:
    """Free the curvature of the base-station path that asks for it most, if the score test says that one does."""
    curvature, gradient = fit.full_equations
    users, hops = len(fit.users), len(fit.departures)
    held = np.setdiff1d(8 * np.arange(users + 1, users + 2 * hops) + CURVATURE, fit.free, assume_unique=True)
    if not len(held):
        return None
    coupling = curvature[held][:, fit.free]
    regression = coupling @ covariance_of(fit.normal_equations[0])
    information = curvature[held, held] - (regression * coupling).sum(axis=1)
    nats = (gradient[held] - regression @ gradient[fit.free]) ** 2 / (
        np.maximum(information, 1e-6 * curvature[held, held]) + 1e-300
    )
    wanted = held[nats > max(nats.max() / 4, CURVATURE_NATS)] // 8 - users
    if not len(wanted):
        return None
    free = np.concatenate([fit.departures.free, fit.arrivals.free])
    free[wanted, CURVATURE] = True
    free[wanted, BEARINGS] = free[wanted, :2]
    return fit.but(departures=fit.departures.but(free=free[:hops]), arrivals=fit.arrivals.but(free=free[hops:]))
