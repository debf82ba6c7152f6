"""More freedom for the BS paths, where the data ask for it: curved wavefronts, or a response of any form."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from fresnelops.operators.arrays import Array
from fresnelops.operators.waves import ANGLES, BEARINGS, CURVATURE

from ....model.bs_response import with_free_bs_response
from ....model.channel import ChannelModel
from ....model.fit import Fit
from ....model.jacobian import Jacobian
from ..search import Proposal, Search


def free_bs_curvatures(fit: Fit, search: Search) -> Iterator[Proposal]:
    """Of the departures and arrivals that ask for it most, if the score test says that any does."""
    model, users = fit.model, len(fit.model.user_paths)
    free = model.free
    held = ~free[:, CURVATURE] & free[:, ANGLES].any(axis=1)
    held[:users], held[len(model) :] = False, held[len(model) :] & (fit.data.antennas > 2 and model.calibrated)
    if not (users and held.any()):
        return
    wider = free.copy()
    wider[held, CURVATURE] = True
    hessian, gradient = fit.linearised(Jacobian(_with_free(model, wider), model.incident))
    new = ~free[wider]
    coupling, own = hessian[new][:, ~new], hessian.diagonal()[new]
    regression = coupling @ fit.inverse_hessian
    information = np.maximum(own - (regression * coupling).sum(axis=1), 1e-6 * own) + 1e-300
    nats = (gradient[new] - regression @ fit.normal_equations[1]) ** 2 / information
    if (wanted := nats > max(nats.max() / 4, search.tuning.curvature_nats)).any():
        paths = np.flatnonzero(held)[wanted]
        free[paths, CURVATURE], free[paths, BEARINGS] = True, free[paths, ANGLES]
        yield Proposal(_with_free(model, free), float((nats[wanted] - search.tuning.curvature_nats).sum()))


def _with_free(model: ChannelModel, free: Array) -> ChannelModel:
    departures, arrivals = np.split(free[len(model.user_paths) :], 2)
    return model.but(departures=model.departures.but(free=departures), arrivals=model.arrivals.but(free=arrivals))


def free_bs_response(fit: Fit, search: Search) -> Iterator[Proposal]:
    if fit.model.calibrated and len(fit.model.user_paths):
        model, nats = with_free_bs_response(fit)
        if nats > search.tuning.bs_response_nats:
            yield Proposal(model, nats - search.tuning.bs_response_nats)


def free_bs_response_early(fit: Fit, search: Search) -> Iterator[Proposal]:
    """Before BS paths patch the error, where the model's beams point well away from the data's."""
    data, residual = fit.data, fit.residual
    if data.rank and residual.energies[-1].sum() > search.tuning.stray_beams * data.rest_energy:
        yield from free_bs_response(fit, search)


def refit_bs_response(fit: Fit, search: Search) -> Fit:
    if fit.model.calibrated:
        return fit
    trial = fit.with_model(with_free_bs_response(fit)[0])
    before, after = (each.cost + each.model.arrivals.shape_nats.sum() for each in (fit, trial))
    return trial if after < before - search.tuning.final_nats else fit


def recalibrate(fit: Fit, search: Search) -> Fit:
    """Take a free response back if exact waves do as well, now that the paths are there."""
    if fit.model.calibrated:
        return fit
    arrivals = fit.model.arrivals
    model = fit.model.but(arrivals=arrivals.space.paths(arrivals.geometry).but(free=arrivals.free))
    return search.simplified(fit, fit.with_model(model))
