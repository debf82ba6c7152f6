"""How well a fit explains the data for what it costs to describe, in nats: the measure of every model choice."""

from __future__ import annotations

from math import log

import numpy as np

from fresnelops.operators.rings import covering_rings
from fresnelops.operators.waves import CURVATURE

from .fit import Fit
from .link import Link
from .memo import remembered

CURVATURE_NATS = 4.0
"""What a curved base-station path must explain."""

_MARGIN_NATS = 5.2  # beyond the log of the places searched: noise then passes for a path about once in twenty times
_NO_SQUINT_NATS = 2.0
_MISFIT = 3.0  # standard deviations above the noise


def advantage(fit: Fit, other: Fit) -> float:
    """By how many nats `fit` is the better description of the data."""
    noise = fit.link.noise
    floor = min(noise.floor(fit.levels), noise.floor(other.levels))
    misfit = noise.misfit_nats(other.levels, floor) - noise.misfit_nats(fit.levels, floor)
    return misfit + model_nats(other) - model_nats(fit)


def unexplained(fit: Fit, times: float = 1.0) -> bool:
    """Whether the residual is more than noise, by `times` the usual margin. False where nothing shows the noise."""
    return fit.excess > times * _MISFIT


@remembered
def path_nats(link: Link) -> float:
    """What one more path from the user must explain."""
    return _search_nats(link, len(covering_rings(link.aperture, link.measurement.nearest_range_m)))


@remembered
def hop_nats(link: Link) -> float:
    """What one more path to the base station must explain."""
    return _search_nats(link, link.antennas)


def spectrum_nats(link: Link) -> float:
    """What a free gain on each subcarrier must explain."""
    return 2.0 * (link.subcarriers - 1) + 3.0


def _search_nats(link: Link, scans: int) -> float:
    continuous = link.aperture.planar + link.wideband
    return log(link.aperture.elements * scans * link.subcarriers) + _MARGIN_NATS + 1.5 * continuous


@remembered
def model_nats(fit: Fit) -> float:
    """What the fit costs to describe."""
    link, (users, departures, arrivals) = fit.link, fit.bundles
    nats = len(users) * path_nats(link) + float(users.outline_nats.sum())
    if link.cascade:
        curved = np.count_nonzero(departures.free[:, CURVATURE]) + np.count_nonzero(arrivals.free[:, CURVATURE])
        nats += (len(departures) - 1) * hop_nats(link) + CURVATURE_NATS * curved
    if link.wideband:
        nats += spectrum_nats(link) * np.count_nonzero(fit.selective) + _NO_SQUINT_NATS * (not link.squints)
    # The paths' powers add up to about the power received; paths that cancel, or hide from the pilots, far exceed it.
    nats += max(0.0, users.energies.sum() * departures.energies.sum() * link.total_exposure / link.pilots - 2)
    # The fewer observations are left over, the more a chance match seems to explain.
    return nats * fit.observations / max(fit.observations - fit.unknowns / 2, 1e-3)
