"""The search for the paths that several slots share."""

from collections.abc import Iterator

import numpy as np

from fresnelops.operators.arrays import Array
from fresnelops.operators.waves import ANGLES

from ...fitting.descent import levenberg_marquardt
from ...model import ChannelModel, Observations, PathSet
from ..gridless.moves.add_user_path import candidates
from ..gridless.moves.regions import likeliest_regions, with_regions
from ..gridless.search import Search
from .shared_fit import SharedFit, net_gain_nats
from .shared_scan import shared_candidates

_ROUNDS = 6  # the most updates of the visibility regions, each followed by a descent
_STEPS, _PRECISION_NATS = 3, 1.0  # the step limit and tolerance of such a descent
_NEIGHBOURS = 12  # beamwidths, within which paths may be patches of each other
_PRUNABLE = 3.0  # removal is tried for a path that explains less than this multiple of its penalty


class PathSearch:
    """Greedy addition and removal of shared paths, with the penalties of one slot's `search`."""

    def __init__(self, search: Search) -> None:
        self.search, self.prices = search, search.plan.score

    def best(self, *fits: SharedFit) -> SharedFit:
        """The fit with the lowest score. The first wins unless another is better by more than the fitting tolerance."""
        return min(fits, key=lambda fit: fit.score(self.prices) - _PRECISION_NATS * (fit is fits[0]))

    def seeded(self, model: ChannelModel, observations: list[Observations], rounds: int = _ROUNDS) -> SharedFit:
        """A shared fit from a single-slot model. Its tapers suit only that slot, so they become hard-edged regions."""
        blocks = list(model.blocks[:2])
        for index, paths in enumerate(blocks):
            if paths.visibility.dtype == complex:
                lit = abs(paths.visibility) >= abs(paths.visibility).max(axis=1, keepdims=True) * (0 if index else 0.4)
                blocks[index] = paths.but(visibility=1.0 * lit, shape_nats=np.zeros(len(paths)))
        return self.settled(SharedFit.of(model.but(*blocks), observations), rounds)

    def descended(self, fit: SharedFit, steps: int = _STEPS) -> SharedFit:
        if not len(fit.model.user_paths):
            return fit
        moved = levenberg_marquardt(fit, steps, _PRECISION_NATS / 4, self.search.plan.damping, least_sequel=0.5)
        return fit if moved is fit else moved.reweighed()

    def settled(self, fit: SharedFit, rounds: int = _ROUNDS) -> SharedFit:
        """Alternate between refining the geometry and re-estimating the visibility regions until they converge."""
        fit = self.descended(fit)
        for _ in range(rounds * bool(len(fit.model.user_paths))):
            if (redrawn := self._redrawn(fit, 2 * rounds)) is fit:
                break
            fit = self.descended(redrawn)
        return fit

    def _redrawn(self, fit: SharedFit, singly: int) -> SharedFit:
        """Try new regions for all paths at once. If that fails, try them for the `singly` strongest, one by one."""
        lit, nats = likeliest_regions(fit.fits, self.search)
        changed, best = (lit != fit.model.user_paths.visibility).any(axis=1), fit
        strongest = np.argsort(-fit.path_nats.sum(axis=0)[: len(changed)])
        each = list(np.diag(changed)[strongest[changed[strongest]][:singly]])
        for chosen in [changed] * bool(changed.any()) + each * (len(each) > 1):
            trial = SharedFit.of(with_regions(best.model, chosen, lit, nats), fit.observations)
            if (best := self.best(best, trial)) is trial and chosen is changed:
                break
        return best

    def completed(self, fit: SharedFit, additions: int, rounds: int = _ROUNDS) -> SharedFit:
        """Add up to `additions` user paths and prune. With `rounds` = 0, new paths must be fully visible."""
        room = min(self.search.plan.most_paths, min(data.samples for data in fit.observations) // 2)
        for _ in range(additions):
            before = fit
            for path in self._proposals(fit) if len(fit.model) < room else ():
                if path.shape_nats[0] and not rounds:
                    continue
                larger = SharedFit.of(fit.model.but(fit.model.user_paths + path), fit.observations)
                if (fit := self.best(fit, self.settled(larger, rounds))) is not before:
                    break
            if (fit := self.pruned(fit, rounds)) is before:
                break
        return fit

    def restarted(self, fit: SharedFit) -> SharedFit:
        """Remove each group of close paths and search again, since the group may imitate one partly visible path."""
        aperture, waiting = fit.model.user_paths.space.aperture, fit.model.user_paths

        def near(paths: PathSet, angles: Array) -> Array:
            gaps = abs(aperture.wrapped(paths.geometry[:, ANGLES] - angles)) / aperture.beamwidths
            return gaps.max(axis=1) < _NEIGHBOURS

        while len(waiting):
            angles, shadowed = waiting.geometry[0, ANGLES], waiting.shape_nats[0] > 0
            waiting, close = waiting[~near(waiting, angles)], np.flatnonzero(near(fit.model.user_paths, angles))
            if len(close) > 1 - shadowed:
                smaller = self.descended(SharedFit.of(fit.model.without(close), fit.observations))
                fit = self.best(fit, self.completed(smaller, len(close) + 1))
            if len(close) > 1:  # two interfering paths can resemble one path with shadowed blocks
                fit = self.best(fit, self.settled(self.completed(smaller, len(close), rounds=0)))
        return fit

    def pruned(self, fit: SharedFit, rounds: int = _ROUNDS) -> SharedFit:
        """Remove the path with the least log-likelihood gain and refit, for as long as that lowers the score."""
        for _ in range(min(len(fit.model) - 2, 1 + rounds // 2)):
            users, rows = len(fit.model.user_paths), np.nonzero(fit.model.free)[0][fit.is_gain][::2]
            nats = np.array([1 / part.inverse.diagonal()[::2] for part in fit.eliminated])
            net_gains = net_gain_nats(nats)
            net_gains[:users] -= fit.model.user_paths.shape_nats if users > 1 else -np.inf
            if net_gains.min() > _PRUNABLE * self.prices.user_path:
                break
            smaller = self.settled(
                SharedFit.of(fit.model.without([rows[net_gains.argmin()]]), fit.observations), rounds
            )
            if self.best(fit, smaller) is fit:
                break
            fit = smaller
        return fit

    def _proposals(self, fit: SharedFit) -> Iterator[PathSet]:
        """Candidate paths from the scan of all slots together, and then from the scan of the newest slot."""
        yield from shared_candidates(fit, self.search)
        path, margin = next(candidates(fit.fits[-1], self.search))
        if margin > 0:
            yield path
