"""How well a fit explains the data for what it costs to describe, in nats: the measure of every model choice."""

from __future__ import annotations

from math import log
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import zheev

from fresnelops.operators.arrays import Array
from fresnelops.operators.jit import kernel
from fresnelops.operators.rings import covering_rings
from fresnelops.operators.waves import CURVATURE

from .fit import Fit
from .link import Link

MARGIN_NATS = 5.2
"""Beyond the log of the number of places searched: pure noise then passes for a path about once in twenty times."""

CURVATURE_NATS = 4.0
"""For letting a base-station path be curved."""


def path_nats(link: Link, hop: bool = False) -> float:
    """What one more path must explain."""
    bends = link.antennas if hop else len(covering_rings(link.aperture, link.measurement.nearest_range_m))
    return (
        log(link.aperture.elements * bends * link.subcarriers)
        + MARGIN_NATS
        + 1.5 * (link.aperture.planar + link.wideband)
    )


def spectrum_nats(link: Link) -> float:
    """What a free gain on each subcarrier must explain."""
    return 2.0 * (link.subcarriers - 1) + 3.0


def advantage(fit: Fit, other: Fit) -> float:
    """By how many nats `fit` is the better description of the data."""
    noise = fit.link.noise
    floor = min(noise.floor(fit.levels), noise.floor(other.levels))
    misfit = noise.misfit_nats(other.levels, floor) - noise.misfit_nats(fit.levels, floor)
    return misfit + model_nats(other) - model_nats(fit)


def model_nats(fit: Fit) -> float:
    link, (users, departures, arrivals) = fit.link, fit.bundles
    model = len(users) * path_nats(link) + users.outline_nats.sum()
    if link.cascade:
        curved = np.count_nonzero(departures.free[:, CURVATURE]) + np.count_nonzero(arrivals.free[:, CURVATURE])
        model += (len(departures) - 1) * path_nats(link, hop=True) + CURVATURE_NATS * curved
    if link.wideband:
        model += spectrum_nats(link) * (users.selective.sum() + departures.selective.sum()) + 2.0 * (not link.squints)
    # The fewer observations are left over, the more a chance match seems to explain.
    return model * fit.observations / max(fit.observations - fit.unknowns / 2, 1e-3)
