"""Fits of several slots that share their geometry and visibility regions, and have separate gains."""

from collections.abc import Sequence
from functools import cached_property
from math import log
from typing import NamedTuple

import numpy as np

from fresnelops.operators.arrays import Array, energy
from fresnelops.operators.posterior import inverse_cholesky

from ...model import AMPLITUDE, PARAMETERS, ChannelModel, Fit, Observations
from ...model.covariance import Covariance
from ..gridless.score import Score

_CHANCE_NATS = 0.6  # the log-likelihood that a gain explains of pure noise, beyond its Occam factor
_ALTERNATIONS = 3  # between the gains of the two hops


class Eliminated(NamedTuple):
    """One slot's normal equations for the geometry, with its gains eliminated by a Schur complement.

    For a step d of the geometry, the gains move by `step` − `regression` @ d.
    """

    hessian: Array
    gradient: Array
    inverse: Array  # of the gains' own Hessian
    regression: Array
    step: Array


class SharedFit:
    """A joint fit of several slots. Its Hessian is block-arrowhead, so a step costs the same as separate steps."""

    def __init__(self, fits: Sequence[Fit]) -> None:
        self.fits, self.model = tuple(fits), fits[-1].model

    @classmethod
    def of(cls, model: ChannelModel, observations: Sequence[Observations]) -> "SharedFit":
        """The fit with this model's geometry and each slot's least-squares gains."""
        return cls([with_own_gains(model, data) for data in observations])

    @property
    def observations(self) -> list[Observations]:
        return [fit.data for fit in self.fits]

    @cached_property
    def is_gain(self) -> Array:
        """For each free parameter, whether it belongs to a gain and not to the geometry."""
        return np.broadcast_to(np.arange(PARAMETERS) >= AMPLITUDE, self.model.free.shape)[self.model.free]

    @cached_property
    def cost(self) -> float:
        return sum(fit.cost for fit in self.fits)

    @cached_property
    def eliminated(self) -> list[Eliminated]:
        own, shared, parts = self.is_gain, ~self.is_gain, []
        for hessian, gradient in (fit.normal_equations for fit in self.fits):
            inverse, coupling = inverted(hessian[own][:, own]), hessian[own][:, shared]
            regression, step = inverse @ coupling, inverse @ gradient[own]
            reduced = hessian[shared][:, shared] - coupling.T @ regression, gradient[shared] - coupling.T @ step
            parts.append(Eliminated(*reduced, inverse, regression, step))
        return parts

    @cached_property
    def normal_equations(self) -> tuple[Array, Array]:
        """The Hessian and gradient for the geometry, with all gains eliminated."""
        return np.sum([each.hessian for each in self.eliminated], 0), np.sum([e.gradient for e in self.eliminated], 0)

    def moved(self, step: Array) -> "SharedFit":
        return SharedFit([self.slot_moved(index, step) for index in range(len(self.fits))])

    def slot_moved(self, index: int, step: Array) -> Fit:
        """One slot's fit after a step of the geometry, with the corresponding step of its gains."""
        part, whole = self.eliminated[index], np.empty(len(self.is_gain))
        whole[~self.is_gain], whole[self.is_gain] = step, part.step - part.regression @ step
        return self.fits[index].moved(whole)

    def reweighed(self) -> "SharedFit":
        return SharedFit([_reweighed(fit) for fit in self.fits])

    @cached_property
    def path_nats(self) -> Array:
        """The log-likelihood that each path explains in each slot, as slots × paths."""
        hops = [(fit.nats_per_power, fit.model.user_paths.powers, fit.model.departures.powers) for fit in self.fits]
        return np.array([each * np.append(user, user.sum() * bs / (bs.sum() + 1e-300)) for each, user, bs in hops])

    def score(self, prices: Score) -> float:
        """The negative log-likelihood with one noise variance per slot, plus the penalties of geometry and gains."""
        misfit = sum(fit.data.samples * log(_left(fit)) for fit in self.fits)
        of_gains = np.delete(self.path_nats.sum(axis=0) - net_gain_nats(self.path_nats), len(self.model.user_paths))
        return misfit + float(of_gains.sum()) + prices.description(self.fits[-1])


def net_gain_nats(nats: Array) -> Array:
    """A path's log-likelihood gains `nats` (slots × …) summed over the slots, less a penalty for each slot's gain."""
    return (nats - _CHANCE_NATS - np.log1p(nats)).sum(axis=0)


def inverted(hessian: Array) -> Array:
    """The inverse of a Hessian, slightly regularised so that unidentifiable directions stay finite."""
    return (whitener := inverse_cholesky(hessian + np.diag(1e-9 * abs(hessian.diagonal()) + 1e-200))).T @ whitener


def with_own_gains(model: ChannelModel, data: Observations) -> Fit:
    """Refit the gains to one slot: least squares for each pair of paths, then an alternating rank-one fit."""
    users, hops = (block.but(gains=np.ones(len(block), complex)) for block in model.blocks[:2])
    white = Covariance(data, 1.0, np.zeros(data.rank + 1))
    if len(users):
        seen = data.modes.observe(users.values[:, None] * hops.values)  # user paths × BS paths × F × modes
        if model.direct:
            seen -= np.vecdot(data.constant, seen)[..., None] * (data.constant / energy(data.constant))
        rows, beams = seen.reshape(-1, *seen.shape[2:]).swapaxes(0, 1), np.tile(model.beams, len(users))
        gram = ((rows.conj() @ rows.mT) * (beams.conj().mT @ beams)).sum(axis=0)
        gram += np.eye(len(gram)) * (data.least_noise + 1e-9 * gram.diagonal().real.mean())
        matched = np.vecdot(rows, beams.conj().mT @ data.y).sum(axis=0)
        of_user, of_bs = np.linalg.solve(gram, matched), np.ones(1, complex)
        if len(hops) > 1:
            of_bs = np.linalg.svd(of_user.reshape(len(users), -1))[2][0]
            for _ in range(_ALTERNATIONS):
                of_user = _solved_within(np.kron(np.eye(len(users)), of_bs[:, None]), gram, matched)
                of_bs = _solved_within(np.kron(of_user[:, None], np.eye(len(hops))), gram, matched)
        users, hops = users.but(gains=of_user * of_bs[0]), hops.but(gains=of_bs / of_bs[0])
    return _reweighed(Fit.of(model.but(users, hops), white))


def _solved_within(span: Array, gram: Array, matched: Array) -> Array:
    return np.linalg.lstsq(span.conj().T @ gram @ span, span.conj().T @ matched, 1e-12)[0] + 1e-100


def _left(fit: Fit) -> float:
    return float(fit.residual.energies.sum() + fit.data.spare_energy + fit.data.least_noise * fit.data.samples)


def _reweighed(fit: Fit) -> Fit:
    """Re-estimate the residual as white, since one slot is too short to separate a diffuse channel from noise."""
    data, model = fit.data, fit.model
    unknowns = len(model) - 1 + model.direct * data.counts.sum()
    noise = max(_left(fit) / max(data.samples - unknowns, 0.1 * data.samples), data.given_noise)
    return fit.weighed_by(Covariance(data, noise, np.zeros(data.rank + 1)))
