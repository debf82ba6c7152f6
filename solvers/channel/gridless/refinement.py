"""Settling a fit whose paths are given: geometry and gains, visible regions, spectra and curvature."""

from __future__ import annotations

import numpy as np

from fresnelops.operators.arrays import Array
from fresnelops.operators.posterior import inverse_cholesky
from fresnelops.operators.waves import ANGLES, BEARINGS, CURVATURE

from ..descent import levenberg_marquardt
from .bearings import with_free_bearings, with_opposite_bearings
from .evidence import CURVATURE_NATS
from .fit import Fit
from .memo import lend, remembered
from .spectra import with_spectra
from .visibility import with_outlines, without_slivers


def descend(fit: Fit, steps: int = 3, enough_nats: float = 10.0) -> Fit:
    """Gauss-Newton on every free parameter, for as long as a step may still gain a good part of `enough_nats`."""
    return levenberg_marquardt(
        with_free_bearings(fit), steps, enough_nats / 40, least_sequel=0.1 * enough_nats
    ).reweighed()


def settle(fit: Fit, steps: int = 3, enough_nats: float = 10.0) -> Fit:
    """Alternate between the continuous parameters and the visible regions until neither moves."""
    fit = descend(fit, steps, enough_nats)
    for _ in range(3):
        if (revised := _revised(fit)) is fit:
            break
        fit = descend(revised, steps, enough_nats)
    return fit


def _revised(fit: Fit) -> Fit:
    """After the changes that descent cannot make; the rarer ones only once the others have come to rest."""
    if not fit.at_rest:
        revised = with_spectra(with_outlines(fit))
        if revised is not fit or (revised := with_opposite_bearings(without_slivers(fit))) is not fit:
            return revised
    fit.at_rest = True
    return fit


def polish(fit: Fit) -> Fit:
    """Settle to well within the noise, unless the fit is there already."""
    if (revised := _revised(fit)) is not fit:
        return settle(revised, 10, 1.0)
    fit = with_free_bearings(fit)
    moved = levenberg_marquardt(fit, 1, 0.15)
    if fit.cost - moved.cost >= 1:
        return settle(moved, 10, 1.0)
    lend(parameter_covariance, fit, moved)  # so short a step does not change it
    return moved


@remembered
def free_covariance(fit: Fit) -> Array:
    """The inverse of the normal matrix, with directions that the data do not fix held by a slight damping."""
    curvature = fit.normal_equations[0]
    whitener = inverse_cholesky(curvature + np.diag(1e-9 * curvature.diagonal() + 1e-300))
    return whitener.T @ whitener


@remembered
def parameter_covariance(fit: Fit) -> Array:
    """Over all waves × 8 parameters, zero for those that are held."""
    covariance = np.zeros_like(fit.full_equations[0])
    # The whitener comes from the residual, which fitting has made smaller than the noise.
    inflation = 1 / max(1 - fit.unknowns / fit.observations, 0.1)
    covariance[fit.free[:, None], fit.free] = inflation / 2 * free_covariance(fit)
    return covariance


def with_curved_hops(fit: Fit) -> Fit | None:
    """Free the curvature of the base-station paths that ask for it most, if the score test says that any does."""
    curvature, gradient = fit.full_equations
    users, hops = len(fit.users), len(fit.departures)
    free = np.concatenate([fit.departures.free, fit.arrivals.free])
    waves = 1 + np.flatnonzero(~free[1:, CURVATURE])
    held = 8 * (users + waves) + CURVATURE
    coupling, stiffness = curvature[held[:, None], fit.free], curvature[held, held]
    regression = coupling @ free_covariance(fit)
    information = np.maximum(stiffness - (regression * coupling).sum(axis=1), 1e-6 * stiffness) + 1e-300
    nats = (gradient[held] - regression @ gradient[fit.free]) ** 2 / information
    wanted = waves[nats > max(nats.max(initial=0) / 4, CURVATURE_NATS)]
    if not len(wanted):
        return None
    free[wanted, CURVATURE] = True
    free[wanted, BEARINGS] = free[wanted, ANGLES]
    return fit.but(departures=fit.departures.but(free=free[:hops]), arrivals=fit.arrivals.but(free=free[hops:]))
