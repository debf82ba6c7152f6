"""Beam squint: whether the data show it, and which alias of each angle it points to."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice, product

import numpy as np

from fresnelops.operators.waves import ANGLES

from ....model.channel import ChannelModel
from ....model.fit import Fit
from ..search import Search
from .add_user_path import candidates


def begin_with_likelier_squint(empty: Fit, search: Search) -> Fit:
    """Where squint is wide, even the first scan needs to know of it."""

    def nats(start: Fit) -> float:
        return sum(max(margin, 0) for _, margin in islice(candidates(start, search, masks=False), 3))

    other = empty.with_model(empty.model.with_other_squint())
    return other if nats(other) > 1.2 * nats(empty) + search.tuning.rival_nats else empty


def restart_with_other_squint(fit: Fit, search: Search) -> Iterator[Fit]:
    doubtful = search.misfits(fit) or not fit.model.band.squints or len(fit.model) > search.tuning.few_paths
    if doubtful and not search.restarts:
        yield search.complete(search.start.with_model(search.start.model.with_other_squint()))


def choose_squint_early(fit: Fit, search: Search) -> Fit:
    """During growth, if a mistake could leave enough unexplained to tip a doubtful path."""
    return _with_best_squint(fit, search) if _may_mislead(fit, search) else fit


def choose_squint_late(fit: Fit, search: Search) -> Fit:
    return fit if _may_mislead(fit, search) else _with_best_squint(fit, search)


def squint_tells_aliases(fit: Fit) -> bool:
    """Whether the weakest pair of paths would lose ten nats at another alias."""
    model, data = fit.model, fit.data
    weakest = model.user_paths.powers.min() * model.departures.powers.min() * data.subcarriers * data.modes.total_gain
    return model.band.squints and _alias_phase(model) ** 2 * weakest * data.antennas > 10 * fit.covariance.levels.max()


def _with_best_squint(fit: Fit, search: Search) -> Fit:
    """Angles a period apart are one at the carrier, and differ across the band by too little for a scan to tell."""
    start, space = fit, fit.model.user_paths.space
    aperture, reach = space.aperture, 1.02 if space.point_sources else 2.0
    for name, axis in product(("user_paths", "departures") if space.band.squints else (), range(2)):
        for path in np.flatnonzero(getattr(fit.model, name).free[:, axis]):
            paths = getattr(fit.model, name)
            if (
                abs(alias := paths.geometry[path, axis] - np.sign(paths.geometry[path, axis]) * aperture.angle_period)
                <= reach
            ):
                geometry, gains = paths.geometry.copy(), paths.gains.copy()
                geometry[path, axis] = alias
                gains[path] *= aperture.alias_sign(geometry[path, ANGLES] - paths.geometry[path, ANGLES])
                trial = fit.with_model(fit.model.but(**{name: paths.but(geometry=geometry, gains=gains)}))
                fit = min(fit, trial, key=lambda each: each.cost)
    if space.band.squint_beamwidths(aperture) <= search.tuning.wide_squint:
        fit = search.first_better([fit.with_model(fit.model.with_other_squint())], fit)
    return start if fit is start else search.reweighed(fit)


def _may_mislead(fit: Fit, search: Search) -> bool:
    nats = _alias_phase(fit.model) ** 2 * fit.data.y.size / fit.covariance.levels[0]
    return nats > 4 * search.plan.score.user_path


def _alias_phase(model: ChannelModel) -> float:
    """The RMS difference between a wave and its alias, over the band and the aperture, in radians."""
    band, side = model.band, model.user_paths.space.aperture.shape[1]
    return 2 * np.pi * band.spread_hz / band.carrier_hz * side / np.sqrt(12)
