"""Beam squint: whether the data show it, and which alias of each angle it points to."""

from __future__ import annotations

from itertools import islice, product

import numpy as np

from fresnelops.operators.waves import ANGLES

from .evidence import advantage, path_nats
from .fit import Fit
from .link import Link
from .memo import remembered
from .search import empty_fit, user_waves


def squints_widely(link: Link) -> bool:
    """Whether a path can move by half a beamwidth over the band."""
    return link.squint > 0.5


def likelier_start(link: Link) -> Fit:
    """An empty fit. Where squint is wide, even the first scan already needs to know of it."""
    starts = [empty_fit(link)]
    if squints_widely(link):
        starts.append(empty_fit(link.with_other_squint()))

    def nats(start: Fit) -> float:
        return sum(max(margin, 0) for _, margin in islice(user_waves(start, masks=False), 3))

    return starts[-1] if len(starts) == 1 or nats(starts[1]) > 1.2 * nats(starts[0]) + 8 else starts[0]


def with_best_squint(fit: Fit) -> Fit:
    """Angles a period apart are one at the carrier, and differ across the band by too little for a scan to tell."""
    link, start = fit.link, fit
    aperture, reach = link.aperture, 2.0 if link.cascade else 1.02
    sides = ("users", "departures")[: 1 + link.cascade] if link.squints else ()
    for name, axis in product(sides, range(1 + aperture.planar)):
        for wave in np.flatnonzero(getattr(fit, name).free[:, axis]):
            waves = getattr(fit, name)
            geometry, gains = waves.geometry.copy(), waves.gains.copy()
            geometry[wave, axis] -= np.sign(geometry[wave, axis]) * aperture.angle_period
            if abs(geometry[wave, axis]) <= reach:
                gains[wave] *= aperture.alias_sign(geometry[wave, ANGLES] - waves.geometry[wave, ANGLES])
                fit = min(fit, fit.but(**{name: waves.but(geometry=geometry, gains=gains)}), key=lambda each: each.cost)
    if not squints_widely(link) and advantage(other := fit.on(link.with_other_squint()), fit) > 0:
        fit = other
    return start if fit is start else fit.reweighed()


def squint_may_mislead(fit: Fit) -> bool:
    """Whether a mistake about squint could leave enough unexplained to tip a doubtful path. If not, it can wait."""
    link = fit.link
    nats = _alias_phase(link) ** 2 * link.y.size / max(fit.levels[0], link.noise.least)
    return nats > 4 * path_nats(link)


def squint_tells_aliases(fit: Fit) -> bool:
    """Whether the weakest pair of paths would lose ten nats at another alias."""
    link = fit.link
    if not (link.wideband and link.squints):
        return False
    weakest = fit.users.energies.min() * fit.departures.energies.min() * link.subcarriers * link.total_exposure
    return _alias_phase(link) ** 2 * weakest * link.antennas > 10 * max(fit.levels)


@remembered
def _alias_phase(link: Link) -> float:
    """The RMS difference between a wave and its alias, over the band and the aperture, in radians."""
    return 2 * np.pi * link.offsets_hz.std() / link.aperture.carrier_hz * link.aperture.shape[1] / np.sqrt(12)
