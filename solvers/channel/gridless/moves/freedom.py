"""Optional parts of the model: a direct path, curved BS paths, amplitudes that fall with range, an uncalibrated BS."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from fresnelops.operators.arrays import energy
from fresnelops.operators.waves import ANGLES, BEARINGS, CURVATURE

from ....model import Fit, LowRank
from ....model.bs_response import with_free_bs_response
from ..search import Proposal, Search


def add_direct_path(fit: Fit, search: Search) -> Iterator[Proposal]:
    nats, price = search.plan.score.direct_path(fit, fit.covariance.constant_part(fit.residual.parts))
    if nats > price and not fit.model.direct:
        yield Proposal(fit.model.but(direct=True), nats - price)


def begin_with_direct_path(empty: Fit, search: Search) -> Fit:
    """Add a direct path before the first scan, which a strong one would mislead.

    A direct path inflates the covariance under which it is tested, so one with most of the power is always tried.
    """
    data, parts = empty.data, empty.covariance.constant_part(empty.residual.parts)
    nats, price = search.plan.score.direct_path(empty, parts)
    if nats <= price and energy(parts) * data.pilots < search.tuning.strong_direct * data.samples:
        return empty
    return search.first_better([search.reweighed(empty.with_model(empty.model.but(direct=True)))], empty)


def free_bs_curvatures(fit: Fit, search: Search) -> Iterator[Proposal]:
    """Propose free curvatures for the departures and arrivals whose score-test statistic is largest and significant."""
    model, free, price = fit.model, fit.model.free.copy(), search.tuning.curvature_nats
    held = ~free[:, CURVATURE] & free[:, ANGLES].any(axis=1) & (np.arange(len(free)) >= len(model.user_paths))
    held[len(model) :] &= fit.data.antennas > 2 and not model.response_unknowns
    if len(model.user_paths) and held.any():
        free[held, CURVATURE] = True
        hessian, gradient = fit.score_test(model.with_free(free), ~model.free[free])
        nats = gradient**2 / hessian.diagonal().clip(1e-6 * abs(hessian).max() + 1e-300)
        if len(paths := np.flatnonzero(held)[nats > max(nats.max() / 4, price)]):
            free = model.free.copy()
            free[paths, CURVATURE], free[paths, BEARINGS] = True, free[paths, ANGLES]
            free[len(model) :, BEARINGS] &= not model.arrivals.space.point_sources
            yield Proposal(model.with_free(free), nats.max() - price)


def free_bs_response(fit: Fit, search: Search) -> Iterator[Proposal]:
    if len(fit.model.user_paths) and not fit.model.response_unknowns:
        model, nats = with_free_bs_response(fit)
        yield from [Proposal(model, nats - search.tuning.bs_response_nats)] * (nats > search.tuning.bs_response_nats)


def free_bs_response_early(fit: Fit, search: Search) -> Iterator[Proposal]:
    """Propose an uncalibrated BS before further BS paths patch the error, if the beams miss the signal directions."""
    if fit.data.rank and fit.residual.energies[-1].sum() > search.tuning.stray_beams * fit.data.rest_energy:
        yield from free_bs_response(fit, search)


def refit_bs_response(fit: Fit, search: Search) -> Fit:
    if not fit.model.response_unknowns:
        return fit
    trial = fit.with_model(with_free_bs_response(fit)[0])
    repriced = abs(trial.model.arrivals.shape_nats - fit.model.arrivals.shape_nats).max()  # it grows with the SNR
    return trial if max(fit.cost - trial.cost, repriced) > search.tuning.change_nats else fit


def choose_spreading(fit: Fit, search: Search) -> Fit:
    """Choose whether amplitudes fall with distance across the aperture, which many simulators leave out."""
    paths = fit.model.user_paths
    # An approximate upper limit on the aperture's size divided by each source's range.
    slopes = paths.geometry[:, CURVATURE] * paths.space.aperture.diameter_m
    if slopes**2 @ paths.powers / 12 * fit.nats_per_power < search.tuning.spreading_nats:
        return fit
    other = paths.but(space=replace(paths.space, spreading=not paths.space.spreading))
    trial = search.first_better([fit.with_model(fit.model.but(other))], fit)
    return fit if trial is fit else search.settle(trial)


def take_freedom_back(fit: Fit, search: Search) -> Fit:
    """Remove a free BS response or a direct path if ordinary paths fit as well, at once or within a few steps.

    A weak BS path can be mistaken for calibration errors. A specular path can be mistaken for a direct path if the
    pilots switch on one element at a time.
    """
    for name in filter(lambda name: getattr(fit.model, name), ("response_unknowns", "direct")):
        if name == "direct" and not _may_be_specular(fit):
            continue
        model, arrivals = fit.model.but(**{name: False}), fit.model.arrivals
        exact = arrivals if model.response_unknowns else arrivals.space.paths(arrivals.geometry).but(free=arrivals.free)
        trial = search.settle(search.reweighed(fit.with_model(model.but(arrivals=exact)), 1.0))
        while (deficit := search.advantage(fit, trial)) >= 0 and (grown := search.step(trial)):
            if search.advantage(grown, trial) <= deficit / 2:
                break
            trial = grown
        fit = search.grow(trial) if deficit < 0 else fit
    return fit


def _may_be_specular(fit: Fit) -> bool:
    """Whether the direct path could be a specular one, whose variation over the pilots must fit in the other energy."""
    data = fit.data
    specular, direct = data.modes.observe(np.ones(data.elements, complex)), energy(np.asarray(fit.direct_parts))
    share = abs(np.vdot(data.constant, specular)) ** 2 / (data.pilots * energy(specular) + 1e-300)
    rest = fit.residual.energies.sum() + LowRank(fit.model.beams, fit.received).energy
    return bool((1 - share) * direct * data.pilots < 4 * rest)
