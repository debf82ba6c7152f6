"""Model choice: paths are added, revised and dropped for as long as the score falls, and then restarts are tried."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, TypeAlias
from weakref import WeakKeyDictionary

import numpy as np
from scipy.special import expit

from fresnelops.operators.arrays import Array

from ...fitting.descent import levenberg_marquardt
from ...model.channel import ChannelModel
from ...model.covariance import Covariance
from ...model.fit import Fit
from ...model.paths import AMPLITUDE

if TYPE_CHECKING:
    from .plan import Plan


class Proposal(NamedTuple):
    """A larger model, and the nats by which its addition should more than pay for itself."""

    model: ChannelModel
    margin: float


Grow: TypeAlias = Callable[[Fit, "Search"], Iterable[Proposal]]
"""A move that proposes larger models."""

Revise: TypeAlias = Callable[[Fit, "Search"], Fit]
"""A move that makes a change which descent cannot, or else returns the fit itself."""

Restart: TypeAlias = Callable[[Fit, "Search"], Iterable[Fit]]
"""A move that yields other finished fits."""


class Search:
    """The state of one search, and the steps that its moves build on.

    Attributes:
        effort: Spent on restarts, in small trial fits.
        restarts: How many have succeeded; None before they begin.
        bs_path_bias: Scales the merit of new BS paths against new user paths.
        runners_up: For a fit, the trials with one part more or less that lost to it.
        previous: The fit before the step that is being repaired.
        failed_repairs: Their cost so far, as the squares of the paths that each tried.
    """

    def __init__(self, plan: Plan, on_step: Callable[[Fit], None] = lambda _: None) -> None:
        self.plan, self.tuning, self.advantage, self.on_step = plan, plan.tuning, plan.score.advantage, on_step
        self.effort, self.bs_path_bias, self.failed_repairs = 0.0, 1.0, 0
        self.runners_up: WeakKeyDictionary[Fit, list[Fit]] = WeakKeyDictionary()
        self.restarts: int | None = None
        empty = Fit.of(plan.bare, Covariance.white(plan.data, 1.0))
        self.start = self.previous = self._at_rest = self.revised(self.reweighed(empty), plan.begin)
        self.finished = True

    @cached_property
    def rng(self) -> np.random.Generator:
        return np.random.default_rng(0)

    def restarted(self, fit: Fit) -> Fit:
        """The best fit that restarts find from a greedy one. Afterwards, `finished` says whether effort was left."""
        self.restarts, self.effort = 0, 0.0
        trials = self._restarts(fit)
        while self.effort < self.plan.budget(fit, self) and (trial := next(trials, None)):
            if self.advantage(trial, fit) > self.tuning.restart_nats:
                self.restarts += 1
                fit, trials = trial, self._restarts(trial)
                self.on_step(fit)
        self.finished = self.effort <= self.plan.budget(fit, self)
        return fit

    def _restarts(self, fit: Fit) -> Iterator[Fit]:
        return (trial for move in self.plan.restarts for trial in move(fit, self))

    # What a fit looks like

    def is_quiet(self, fit: Fit) -> bool:
        return fit.data.shows_noise and fit.residual.likeliest.excess < self.tuning.quiet

    def misfits(self, fit: Fit) -> bool:
        return fit.residual.likeliest.excess > self.tuning.misfit

    def misfits_grossly(self, fit: Fit) -> bool:
        return fit.residual.likeliest.excess > self.tuning.gross_misfit

    def looks_diffuse(self, fit: Fit) -> bool:
        share, information = fit.residual.diffuse_share
        return self.misfits(fit) or not len(fit.model.user_paths) or share * information**0.5 > self.tuning.quiet

    def may_be_lost(self, fit: Fit) -> bool:
        """Whether much is left over, where few pilots and no knowledge of the noise would hide a misfit."""
        return self.plan.scarce and not fit.data.shows_noise and fit.residual.white_noise > self.tuning.poor_fit

    def is_rich(self, fit: Fit) -> bool:
        """Whether so many paths on both hops leave so much unexplained that hard edges will not finish the job."""
        tuning = self.tuning
        return fit.data.rank >= tuning.rich_rank and len(fit.model) >= tuning.rich_paths and self.misfits_grossly(fit)

    # Refinement

    def reweighed(self, fit: Fit) -> Fit:
        return fit.weighed_by(fit.residual.covariance.limited(self.tuning.contrast))

    def revised(self, fit: Fit, moves: Iterable[Revise]) -> Fit:
        for move in moves:
            fit = move(fit, self)
        return fit

    def descend(self, fit: Fit, steps: int = 3, enough_nats: float = 0.0) -> Fit:
        """Gauss-Newton on every free parameter, for as long as a step may still gain a good part of `enough_nats`."""
        nats = enough_nats or self.tuning.trial_nats
        if len(fit.model.user_paths):
            fit = levenberg_marquardt(self.revised(fit, self.plan.release), steps, nats / 40, least_sequel=nats / 10)
        return self.reweighed(fit)

    def settle(self, fit: Fit, steps: int = 3, enough_nats: float = 0.0) -> Fit:
        """Alternate between descent and the discrete changes until neither moves."""
        fit = self.descend(fit, steps, enough_nats)
        for _ in range(3 * bool(len(fit.model.user_paths))):
            if (revised := self.revised(fit, self.plan.settle)) is fit:
                self._at_rest = fit
                break
            fit = self.descend(revised, steps, enough_nats)
        return fit

    def polish(self, fit: Fit) -> Fit:
        """Settle to well within the noise, unless the fit is there already."""
        revised = fit if fit is self._at_rest else self.revised(fit, self.plan.settle)
        if revised is fit:
            fit = self.revised(fit, self.plan.release)
            revised = levenberg_marquardt(fit, 1, self.tuning.refit_nats / 2)
            if fit.cost - revised.cost < self.tuning.final_nats:
                return revised
        return self.settle(revised, 10, self.tuning.final_nats)

    def tried(self, fit: Fit, model: ChannelModel) -> Fit:
        """Another model in the place of the fit's, refined far enough to be judged."""
        self.effort += 1 + (len(model.user_paths) * len(model.departures) / 12) ** 1.5
        return self.settle(fit if model is fit.model else fit.with_model(model))

    def belief(self, fit: Fit, other: Fit) -> float:
        """The probability of `fit`, if it and `other` were the only two."""
        return float(expit(self.advantage(fit, other) / self.tuning.temperature))

    def first_better(self, trials: Iterable[Fit], fit: Fit) -> Fit:
        return next((trial for trial in trials if self.advantage(trial, fit) > 0), fit)

    # Growth

    def complete(self, fit: Fit, bs_path_bias: float = 1.0) -> Fit:
        """Grow, drop what has become needless, and refine to the end."""
        self.bs_path_bias = bs_path_bias
        fit = self.revised(self.grow(fit), self.plan.finish)
        self.bs_path_bias = 1.0
        if not len(fit.model.user_paths) or self.is_rich(fit):
            return fit
        if self.misfits_grossly(fit) and not self.plan.expects_hard_edges:  # tapers will take it from here
            return fit
        pruned = self.prune(fit)
        fit = fit if pruned is fit else self.grow(pruned)
        polished = self.polish(fit)
        self.runners_up[polished] = self.runners_up.pop(fit, [])
        return polished

    def grow(self, fit: Fit) -> Fit:
        """While much is unexplained a path may not pay until others have joined it, so some setbacks are borne."""
        best, setbacks, few = fit, 0, self.tuning.few_paths
        for _ in range(3 * self.plan.most_paths):
            full = fit.model.unknowns > self.tuning.most_unknowns * fit.observations
            if len(fit.model) >= self.plan.most_paths or full or self.is_rich(fit) or not (grown := self.step(fit)):
                break
            fit = grown
            if self._improves(fit, best):
                best, setbacks = fit, 0
                if self.restarts is None:
                    self.on_step(best)
                continue
            if not setbacks:
                self.runners_up[best] = [fit]
            setbacks += 1
            if not (self.misfits(fit) or self.may_be_lost(best)) or setbacks > (1 if len(fit.model) > few else few):
                break
        return best

    def simplified(self, fit: Fit, simpler: Fit) -> Fit:
        """Go on from a fit that lacks some part, if it is the better one, or a few steps of growth make it so."""
        simpler = self.settle(simpler.weighed_by(simpler.residual.covariance.limited(1.0)), 5)
        while (deficit := self.advantage(fit, simpler)) > 1 and (grown := self.step(simpler)):
            if self.advantage(grown, simpler) <= deficit / 2:
                break
            simpler = grown
        return self.grow(simpler) if self.advantage(simpler, fit) > 0 else fit

    def prune(self, fit: Fit) -> Fit:
        while len(fit.model) > 2:
            worth = _significance(fit) / self.plan.score.user_path
            doubtful = [path for path in np.argsort(worth)[:2] if worth[path] < self.tuning.prunable]
            for path in doubtful:
                if self.advantage(smaller := self.tried(fit, fit.model.without([path])), fit) > 0:
                    self.runners_up[smaller], fit = [fit], smaller
                    break
                self.runners_up.setdefault(fit, []).append(smaller)
            else:
                break
        return fit

    def _improves(self, fit: Fit, other: Fit) -> bool:
        return self.advantage(fit, other) > self.tuning.refit_nats * (len(fit.model) == len(other.model))

    def step(self, fit: Fit) -> Fit | None:
        """The first proposal that helps, or else the one that hurts least."""
        tried: list[Fit] = []
        for proposal in self._proposals(fit):
            tried.append(self.tried(fit, proposal.model))
            if self._improves(tried[-1], fit):
                del tried[:-1]
                break
        if len(tried) > 1:
            tried.sort(key=lambda trial: self.advantage(trial, fit))
        self.previous = fit
        return self.revised(tried[-1], self.plan.repair) if tried else None

    def _proposals(self, fit: Fit) -> Iterator[Proposal]:
        """Tier by tier those that should pay, the likeliest first, and then two that might."""
        doubtful: list[Proposal] = []
        for tier in self.plan.grow:
            found = sorted((proposal for move in tier for proposal in move(fit, self)), key=lambda each: -each.margin)
            yield from (proposal for proposal in found if proposal.margin > 0)
            doubtful += [proposal for proposal in found if proposal.margin <= 0]
        least = -np.inf if self.misfits(fit) or self.plan.scarce else -self.tuning.grid_loss_nats
        yield from sorted((each for each in doubtful if each.margin > least), key=lambda each: -each.margin)[:2]


def parameter_variances(fit: Fit) -> Array:
    """Laid out as the model's `free` table, with zero for the parameters that are held."""
    variances = np.zeros((free := fit.model.free).shape)
    variances[free] = fit.inverse_hessian.diagonal() / 2
    return variances


def _significance(fit: Fit) -> Array:
    """For each user path and each BS path, the nats lost if it were gone and the others made up for it."""
    user_paths = fit.model.user_paths
    nats = 1 / (2 * parameter_variances(fit)[: len(fit.model), AMPLITUDE] + 1e-300)
    nats[: len(user_paths)] -= user_paths.shape_nats if len(user_paths) > 1 else -np.inf
    return nats
