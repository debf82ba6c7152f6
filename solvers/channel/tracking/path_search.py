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
from .shared_fit import SharedFit, worth
from .shared_scan import shared_candidates

_ROUNDS = 6  # of redrawing the regions, each followed by a descent
_STEPS, _PRECISION_NATS = 3, 1.0  # of such a descent
_NEIGHBOURS = 12  # beamwidths, within which paths may be patches of each other
_PRUNABLE = 3.0  # times its price: a path that explains less is tried without


class PathSearch:
    """Greedy growth and pruning under the prices of one slot's `search`."""

    def __init__(self, search: Search) -> None:
        self.search, self.prices = search, search.plan.score

    def best(self, *fits: SharedFit) -> SharedFit:
        """The first, unless another is better by more than a refit could be."""
        return min(fits, key=lambda fit: fit.score(self.prices) - _PRECISION_NATS * (fit is fits[0]))

    def seeded(self, model: ChannelModel, observations: list[Observations], rounds: int = _ROUNDS) -> SharedFit:
        """From the model of a single slot. Its tapers were fitted to that slot alone, and become hard regions."""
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
        """Alternate between descent and new regions until neither moves."""
        fit = self.descended(fit)
        for _ in range(rounds * bool(len(fit.model.user_paths))):
            if (redrawn := self._redrawn(fit, 2 * rounds)) is fit:
                break
            fit = self.descended(redrawn)
        return fit

    def _redrawn(self, fit: SharedFit, singly: int) -> SharedFit:
        """All regions at once, or else those of so many of the strongest paths, one by one."""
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
        """With up to so many more user paths, and without those that no longer pay. With no `rounds`, all are lit."""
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
        """Grow again without each group of close paths, which may stand in for one with a region of its own."""
        aperture, waiting = fit.model.user_paths.space.aperture, fit.model.user_paths

        def near(paths: PathSet, angles: Array) -> Array:
            return (abs(aperture.wrapped(paths.geometry[:, ANGLES] - angles)) < _NEIGHBOURS * aperture.beamwidths).all(
                1
            )

        while len(waiting):
            angles, shadowed = waiting.geometry[0, ANGLES], waiting.shape_nats[0] > 0
            waiting, close = waiting[~near(waiting, angles)], np.flatnonzero(near(fit.model.user_paths, angles))
            if len(close) > 1 - shadowed:
                smaller = self.descended(SharedFit.of(fit.model.without(close), fit.observations))
                fit = self.best(fit, self.completed(smaller, len(close) + 1))
            if len(close) > 1:  # two paths that beat against each other look like one with dark blocks
                fit = self.best(fit, self.settled(self.completed(smaller, len(close), rounds=0)))
        return fit

    def pruned(self, fit: SharedFit, rounds: int = _ROUNDS) -> SharedFit:
        """Try without the path that explains least when the others are free to make up for it."""
        for _ in range(min(len(fit.model) - 2, 1 + rounds // 2)):
            users, rows = len(fit.model.user_paths), np.nonzero(fit.model.free)[0][fit.is_gain][::2]
            nats = np.array([1 / part.inverse.diagonal()[::2] for part in fit.eliminated])
            worths = worth(nats)
            worths[:users] -= fit.model.user_paths.shape_nats if users > 1 else -np.inf
            if worths.min() > _PRUNABLE * self.prices.user_path:
                break
            smaller = self.settled(SharedFit.of(fit.model.without([rows[worths.argmin()]]), fit.observations), rounds)
            if self.best(fit, smaller) is fit:
                break
            fit = smaller
        return fit

    def _proposals(self, fit: SharedFit) -> Iterator[PathSet]:
        """The wave that all slots show most, and the one that stands out in the last."""
        yield from shared_candidates(fit, self.search)
        path, margin = next(candidates(fit.fits[-1], self.search))
        if margin > 0:
            yield path
