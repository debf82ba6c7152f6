"""Model choice by greedy steps: paths are added, untangled and dropped for as long as the evidence rises."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import islice, takewhile

import numpy as np

from fresnelops.operators.arrays import Array, power
from fresnelops.operators.budget import DENSE_ENTRIES

from .blocks import with_other_blocks
from .bundle import AMPLITUDE, beamwidths_apart
from .clusters import clusters, untangled
from .evidence import advantage, path_nats, unexplained
from .fit import Fit
from .memo import derived
from .refinement import descend, parameter_covariance, polish, settle, with_curved_hops
from .search import Proposal, propose_hop, propose_partial_user, user_waves
from .spectra import with_selective_waves
from .squint import squint_may_mislead, with_best_squint
from .visibility import unmasked

FEW_WAVES = 8
_RIVAL_NATS = 7.0
_DOUBTFUL_NATS = 3.0  # a scan's grid loses about this much of a weak path, which refinement wins back


class Growth:
    """Grows fits of at most `most_waves` waves. It counts its `effort`, in small trial fits, and keeps runners-up."""

    def __init__(self, most_waves: int, masks: bool = True) -> None:
        self.most_waves, self.masks = most_waves, masks
        self.effort = 0.0
        self.thorough = False
        self._wasted_on_patches = 0
        self._recent: list[Fit] = []

    @derived
    def rng(self) -> np.random.Generator:
        return np.random.default_rng(0)

    def complete(self, fit: Fit, hop_bias: float = 1.0, on_step: Callable[[Fit], None] | None = None) -> Fit:
        """Grow, drop what has become needless, and refine to the end."""
        fit = self.grow(fit, hop_bias, on_step)
        if fit.link.wideband and not squint_may_mislead(fit):
            fit = with_best_squint(fit)
        if is_rich(fit) or (unexplained(fit, 3) and not fit.link.untangling_pays):  # shadows will take it from here
            return fit
        pruned = self.prune(fit)
        if pruned is not fit:
            fit = self.grow(pruned)
        return polish(fit) if len(fit.users) else fit

    def grow(self, fit: Fit, hop_bias: float = 1.0, on_step: Callable[[Fit], None] | None = None) -> Fit:
        """While much is unexplained a path may not pay until others have joined it, so some setbacks are borne."""
        best, setbacks = fit, 0
        for _ in range(3 * self.most_waves):
            if fit.waves >= self.most_waves or fit.unknowns > 0.45 * fit.observations:
                break
            if is_rich(fit):
                break
            if (grown := self._step(fit, hop_bias)) is None:
                break
            fit = grown
            if advantage(fit, best) > 0.3 * (fit.waves == best.waves):
                best, setbacks = fit, 0
                if on_step:
                    on_step(best)
                continue
            setbacks += 1
            hopeful = unexplained(fit) or (fit.link.scarce and not fit.link.noise.shown and best.levels[-1] > 0.03)
            if not hopeful or setbacks > (1 if fit.waves > FEW_WAVES else FEW_WAVES):
                break
        return best

    def prune(self, fit: Fit) -> Fit:
        while fit.waves > 2:
            worth = _significance(fit) / path_nats(fit.link)
            trials = (self.tried(fit.without([wave])) for wave in np.argsort(worth)[:2] if worth[wave] < 1.6)
            if (smaller := _first_better(trials, fit)) is None:
                break
            fit = smaller
        return fit

    def tried(self, proposal: Fit) -> Fit:
        """The proposal, refined far enough to be judged."""
        self.effort += 1 + (len(proposal.users) * len(proposal.departures) / 12) ** 1.5
        if not self.masks:
            return descend(proposal)
        fit = settle(proposal)
        room = min(12, DENSE_ENTRIES // (4 * fit.users.responses.size))
        self._recent = [fit, *self._recent][:room]
        return fit

    def untangled(self, fit: Fit, group: Array, counts: range, generations: int) -> Iterator[Fit]:
        self.effort += sum(count**2 for count in counts) * generations / 8
        return map(self.tried, untangled(fit, group, counts, generations, self.rng))

    def rivals(self, best: Fit, finalists: list[Fit]) -> list[tuple[Fit, float]]:
        """The recent trials and `finalists` that came close, each with the nats by which it lost."""
        close = [(fit, nats) for fit in self._recent + finalists if (nats := advantage(best, fit)) < _RIVAL_NATS]
        distinct = {_signature(best): (best, 0.0)}
        for fit, nats in sorted(close, key=lambda pair: pair[1]):
            distinct.setdefault(_signature(fit), (fit, max(nats, 0.0)))
        return list(distinct.values())[1:]

    def _step(self, fit: Fit, hop_bias: float) -> Fit | None:
        """The first proposal that helps, or else the one that hurts least."""
        tried: list[Fit] = []
        for proposal in self._proposals(fit, hop_bias):
            tried.append(self.tried(proposal))
            if advantage(tried[-1], fit) > 0.3 * (tried[-1].waves == fit.waves):  # any refit gains a little
                break
        if not tried:
            return None
        grown = max(tried, key=lambda trial: advantage(trial, fit))
        grown = with_best_squint(grown) if fit.link.wideband and squint_may_mislead(grown) else grown
        # A failure to untangle counts the square of the paths that it tried.
        patient = fit.link.zoomable and fit.link.untangling_pays and self._wasted_on_patches <= 16
        joined_alone = grown.waves == fit.waves + 1 or (grown.waves > fit.waves and fit.link.cascade)
        if self.masks and joined_alone and patient:
            grown = _first_better(self._without_patch(grown, fit), grown) or grown
        return grown

    def _proposals(self, fit: Fit, hop_bias: float) -> Iterator[Fit]:
        """Larger fits worth trying, the likeliest first, each found only when the earlier ones have failed."""
        link, started = fit.link, len(fit.users) > 0
        affordable = link.zoomable and link.small and fit.waves <= FEW_WAVES
        careful = started and self.masks and (self.thorough or link.scarce)
        if affordable and careful and (blocks := with_other_blocks(fit)).margin > 0:
            yield blocks.fit
        candidates = user_waves(fit, self.masks, path_nats(link) + 3)
        wave, margin = next(candidates)
        found = [user := Proposal(fit.but(users=fit.users + wave), margin)]
        if started and link.wideband:
            # A path whose gains follow no delay shows as the same path again, at another delay.
            again = beamwidths_apart(link.aperture, fit.users.geometry, wave.geometry[0]).min() < 2
            if again or margin < 0 or link.cascade:
                selective = with_selective_waves(fit, -np.inf if unexplained(fit) or link.scarce else 0.0)
                if selective.margin > max(margin, 0):
                    yield selective.fit
                else:
                    found.append(selective)
        # Paths that clearly differ are refined together, which saves most of the steps.
        if started and link.cascade:
            found.append(hop := propose_hop(fit, hop_bias))
            if min(margin, hop.margin) > 3 and not twin_hops(hop.fit).any():
                yield hop.fit.but(users=user.fit.users)
        elif not link.cascade and not link.scarce and margin > 6:
            room = min(5, self.most_waves - fit.waves - 1)
            further = takewhile(lambda pair: pair[1] > max(6, margin / 8), islice(candidates, room))
            if (users := sum((wave for wave, _ in further), user.fit.users)) is not user.fit.users:
                yield fit.but(users=users)
        found.sort(key=lambda proposal: -proposal.margin)
        yield from (proposal.fit for proposal in found if proposal.margin > 0)
        if started and link.cascade and (curved := with_curved_hops(fit)):
            yield curved
        doubtful = [proposal for proposal in found if proposal.margin <= 0]
        doubtful += [propose_partial_user(fit, parts) for parts in link.partitions]
        doubtful.sort(key=lambda proposal: -proposal.margin)
        least = -np.inf if unexplained(fit) or link.scarce else -_DOUBTFUL_NATS
        yield from [proposal.fit for proposal in doubtful if proposal.margin > least][:2]

    def _without_patch(self, fit: Fit, before: Fit) -> Iterator[Fit]:
        """Where the newest wave looks like a patch on stronger ones, fits that do without it."""
        users = fit.users
        if len(users) > len(before.users):
            patched = users.energies[: len(before.users)] > 8 * users.energies[-1]
            for group in clusters(fit):
                if len(users) - 1 in group and (len(group) > 2 or users.outline_nats[group].any()):
                    if len(group) == 2 and not fit.link.cascade:  # the two may have lent each other edges
                        yield self.tried(descend(unmasked(fit, np.isin(np.arange(len(users)), group))))
                    counts = range(min(max(1, len(group) - 2), 3), min(len(group), 4))
                    yield from self.untangled(fit, group, counts, 6)
                    self._wasted_on_patches += counts[-1] ** 2
        else:
            patched = twin_hops(fit)[-1]
        if patched.any():
            # A region in two pieces fits nearly as well one fringe off, in angle and curvature.
            gapped = np.count_nonzero(np.diff(before.users.visibility, prepend=0) > 0, axis=1) > 1
            for user in np.flatnonzero(patched & gapped):
                yield from self.untangled(before, np.array([user]), range(1, 2), 2)
                self._wasted_on_patches += 1


def is_rich(fit: Fit) -> bool:
    """Whether so many paths on both hops leave so much unexplained that hard edges will not finish the job."""
    return fit.link.noise.rank >= 4 and fit.waves >= 11 and unexplained(fit, 3)


def twin_hops(fit: Fit) -> Array:
    """Which hops arrive within the beam of a stronger one."""
    beams, energies = fit.beams[0], power(fit.departures.gains)
    alike = power(beams.conj().T @ beams) > 0.6 * fit.link.antennas**2
    return (alike & (energies[:, None] < energies)).any(axis=1)


def _first_better(trials: Iterator[Fit], fit: Fit) -> Fit | None:
    return next((trial for trial in trials if advantage(trial, fit) > 0), None)


def _significance(fit: Fit) -> Array:
    """For each user path and each hop, the nats lost if it were gone and the others made up for it."""
    nats = 1 / (2 * parameter_covariance(fit).diagonal()[AMPLITUDE::8][: fit.waves] + 1e-300)
    nats[: len(fit.users)] -= fit.users.outline_nats if len(fit.users) > 1 else -np.inf
    return nats


def _signature(fit: Fit) -> tuple[object, ...]:
    """Equal for fits that are the same explanation: as many paths, at the same angles to within two beamwidths."""
    angles = np.concatenate([fit.users.geometry[:, 0], fit.departures.geometry[:, 0]])
    return len(fit.users), *np.sort(np.rint(angles * fit.link.aperture.shape[1] / 4)).tolist()
