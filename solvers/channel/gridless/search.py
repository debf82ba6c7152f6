"""Model selection: paths are added, revised and removed while the score falls, and then restarts are tried.

A move is a function of a fit and the `Search`. Its stage determines when it runs and what it returns:

    correct, add, widen, look closer    `Proposal`s; a stage runs only if the earlier ones gave no improvement
    begin                               a fit, changed or not, before the first scan
    release, settle                     a fit, changed or not, before and between runs of Gauss-Newton
    repair, finish                      a fit, changed or not, after each step of growth and after the last one
    scatter                             a spectrum in place of the weaker paths, if the data indicate scattering
    calibrate                           element gains for a finished fit, if they improve the score
    restart                             other finished fits, which replace the best one if they improve the score
    doubt, alias, taper                 other finished fits, which are averaged with the best one
"""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple
from weakref import WeakKeyDictionary, ref

import numpy as np

from ...fitting.descent import levenberg_marquardt
from ...model import AMPLITUDE, ChannelModel, Fit
from ...model.covariance import Covariance
from .spectrum_trial import SpectrumTrial

if TYPE_CHECKING:
    from .plan import Plan


class Proposal(NamedTuple):
    """A larger model, and its predicted improvement of the score in nats."""

    model: ChannelModel
    margin: float


class Search:
    """The state of one search, and the steps that its moves build on."""

    def __init__(
        self, plan: "Plan", on_step: Callable[[Fit], None] = lambda _: None, spectrum: SpectrumTrial | None = None
    ) -> None:
        self.plan, self.tuning, self.advantage, self.on_step = plan, plan.tuning, plan.score.advantage, on_step
        self.effort = 0.0  # spent on restarts, in small trial fits
        self.restarts: int | None = None  # the number of successful restarts; None before restarts begin
        # The factor on the nats that a new BS path explains, and the spent part of the budget `Tuning.repairs`.
        self.bs_path_bias, self.failed_repairs = 1.0, 0
        # Fits with one component more or fewer.
        self.runners_up: WeakKeyDictionary[Fit, list[Fit]] = WeakKeyDictionary()
        self.spectrum = spectrum or SpectrumTrial()
        empty = Fit.of(plan.bare, Covariance(plan.data, 1.0, np.zeros(plan.data.rank + 1)))
        self.start = self.previous = self.revised(self.reweighed(empty), "begin")
        self._at_rest = ref(self.start)  # a weak reference, since a large fit takes much memory

    @cached_property
    def rng(self) -> np.random.Generator:
        return np.random.default_rng(0)

    def revised(self, fit: Fit, stage: str) -> Fit:
        for move in self.plan.moves[stage]:
            fit = move(fit, self)
        return fit

    def offers(self, fit: Fit, stage: str, *more: Any) -> Iterator[Any]:
        return (offer for move in self.plan.moves[stage] for offer in move(fit, self, *more))

    def first_better(self, trials: Iterable[Fit], fit: Fit) -> Fit:
        return next((trial for trial in trials if self.advantage(trial, fit) > 0), fit)

    def misfits(self, fit: Fit, grossly: bool = False) -> bool:
        return fit.residual.likeliest.excess > (self.tuning.gross_misfit if grossly else self.tuning.misfit)

    def looks_diffuse(self, fit: Fit) -> bool:
        """Whether there are signs of a diffuse channel that thorough observations would reveal."""
        tuning, modes, (share, information) = self.tuning, fit.data.modes, fit.residual.diffuse_share
        unexplained = self.misfits(fit) or not 1 < len(fit.model) <= tuning.rich_paths
        coloured = share * information**0.5 > tuning.quiet or (unexplained and modes.neglected_spread > tuning.spread)
        repeated = fit.data.subcarriers > 1 and (unexplained or fit.residual.band_correlation > tuning.misfit)
        return repeated or (coloured and modes.can_be_refined)

    def may_be_lost(self, fit: Fit) -> bool:
        """Whether the residual is large while few pilots and an unknown noise variance prevent a test for misfit."""
        return self.plan.scarce and not fit.data.shows_noise and fit.residual.covariance.loudest > self.tuning.poor_fit

    def is_rich(self, fit: Fit) -> bool:
        """Whether many paths on both hops still leave a gross misfit, which more hard-edged paths will not remove."""
        many = fit.data.rank >= self.tuning.rich_rank and len(fit.model) >= self.tuning.rich_paths
        return many and self.misfits(fit, grossly=True)

    def reweighed(self, fit: Fit, contrast: float = 0.0) -> Fit:
        own = fit.residual.covariance
        return fit.weighed_by(own.floored(own.floor_for(contrast or self.tuning.contrast)))

    def descend(self, fit: Fit, final: bool = False) -> Fit:
        """Gauss-Newton on all free parameters: roughly to judge a trial, or if `final` to well within the noise."""
        steps, nats = self.tuning.final_descent if final else self.tuning.trial_descent
        if len(fit.model.user_paths):
            fit = self.revised(fit, "release")
            fit = levenberg_marquardt(fit, steps, nats / 40, self.plan.damping, least_sequel=nats / 10)
        return self.reweighed(fit)

    def settle(self, fit: Fit, final: bool = False) -> Fit:
        """Alternate between Gauss-Newton and the discrete moves of the "settle" stage until the fit stops changing."""
        self.effort += 1 + (len(fit.model.user_paths) * len(fit.model.departures) / 12) ** 1.5
        fit = self.descend(fit, final)
        for _ in range(3 * bool(len(fit.model.user_paths))):
            if (revised := self.revised(fit, "settle")) is fit:
                self._at_rest = ref(fit)
                break
            fit = self.descend(revised, final)
        return fit

    def complete(self, fit: Fit, bs_path_bias: float = 1.0) -> Fit:
        """Add paths, remove those that have become redundant, and refine to convergence."""
        self.bs_path_bias = bs_path_bias
        fit, self.bs_path_bias = self.grow(fit), 1.0
        fit = fit if self.spectrum.suffices else self.revised(fit, "finish")
        if self.restarts is None and self.spectrum.ends_search(fit, self):
            return fit
        for_tapers = self.is_rich(fit) or (not self.plan.expects_edges and self.misfits(fit, grossly=True))
        if for_tapers or not len(fit.model.user_paths):
            return fit
        grown = fit if (pruned := self.prune(fit)) is fit else self.grow(pruned)
        fit = grown if grown is self._at_rest() else self.revised(grown, "settle")
        if fit is grown:  # one short step tests for convergence, and leaves the covariance unchanged
            fit = levenberg_marquardt(released := self.revised(fit, "release"), 1, self.tuning.refit_nats / 2)
            fit.inverse_hessian = released.inverse_hessian
        fit = fit if abs(grown.cost - fit.cost) < self.tuning.change_nats else self.settle(fit, final=True)
        self.runners_up[fit] = self.runners_up.pop(grown, [])
        return fit

    def grow(self, fit: Fit) -> Fit:
        """Add components greedily, and return the best fit.

        While the residual is large, a path may improve the score only together with later ones, so a few steps that
        worsen the score are tolerated.
        """
        best, setbacks, few = fit, 0, self.tuning.few_paths
        for _ in range(3 * self.plan.most_paths):
            before = fit  # keeping an older fit would hold its memory throughout the step
            full = (
                len(fit.model) >= self.plan.most_paths
                or fit.model.unknowns > self.tuning.most_unknowns * fit.observations
            )
            if full or self.is_rich(fit) or not (grown := self.step(fit)):
                break
            fit = grown
            if self._improves(fit, best):
                best, setbacks = fit, 0
                if self.restarts is None:
                    self.on_step(best)
                    if self.spectrum.ends_growth(before, fit, self):
                        break
                continue
            setbacks, _ = setbacks + 1, self.runners_up.setdefault(best, [fit])
            lost = len(fit.model) <= few and (self.misfits(fit, grossly=True) or self.may_be_lost(best))
            if len(fit.model) <= len(before.model) or setbacks > (few if lost else self.misfits(fit)):
                break
        return best

    def _improves(self, fit: Fit, other: Fit) -> bool:
        return self.advantage(fit, other) > self.tuning.refit_nats * (len(fit.model) == len(other.model))

    def step(self, fit: Fit) -> Fit | None:
        """The fit of the first proposal that improves the score, or else of the one that worsens it least."""
        tried: list[Fit] = []
        self.previous = fit
        for proposal in self._proposals(fit):
            tried.append(self.settle(fit.with_model(proposal.model)))
            if self._improves(tried[-1], fit):
                break
        else:
            tried.sort(key=lambda trial: self.advantage(trial, fit))
        return self.revised(tried[-1], "repair") if tried else None

    def _proposals(self, fit: Fit) -> Iterator[Proposal]:
        """Each stage's proposals with a positive margin, largest first, and finally the best two of the others."""
        doubtful: list[Proposal] = []
        for stage in ("correct", "add", "widen", "look closer"):
            found = sorted(self.offers(fit, stage), key=lambda each: -each.margin)
            yield from (proposal for proposal in found if proposal.margin > 0)
            doubtful += [proposal for proposal in found if proposal.margin <= 0]
        least = -np.inf if self.misfits(fit) or self.plan.scarce else -self.tuning.grid_loss_nats
        yield from sorted((each for each in doubtful if each.margin > least), key=lambda each: -each.margin)[:2]

    def prune(self, fit: Fit) -> Fit:
        """Try removing each path whose Wald statistic is not clearly above its penalty."""
        while len(fit.model) > 2:
            variances, paths = np.zeros(fit.model.free.shape), fit.model.user_paths
            variances[fit.model.free] = fit.inverse_hessian.diagonal()
            nats = 1 / (variances[: len(fit.model), AMPLITUDE] + 1e-300)
            nats[: len(paths)] -= paths.shape_nats if len(paths) > 1 else -np.inf
            for path in np.argsort(nats)[: min(2, np.sum(nats < self.tuning.prunable * self.plan.score.user_path))]:
                if self.advantage(smaller := self.settle(fit.with_model(fit.model.without([path]))), fit) > 0:
                    self.runners_up[smaller], fit = [fit], smaller
                    break
                self.runners_up.setdefault(fit, []).append(smaller)
            else:
                break
        return fit
