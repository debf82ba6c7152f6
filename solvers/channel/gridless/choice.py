"""Model choice: which paths there are. Paths are added, dropped and regrouped for as long as the evidence rises."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

from fresnelops.operators.arrays import Array, power
from fresnelops.operators.budget import DENSE_ENTRIES

from .bundle import AMPLITUDE
from .clusters import clusters, untangled
from .evidence import advantage, path_nats
from .fit import Fit
from .link import Link
from .refinement import descend, parameter_covariance, settle, with_curved_hops
from .search import empty_fit, propose_hop, propose_user
from .spectra import with_selective_wave

MISFIT = 3.0
"""Standard deviations above the noise at which a residual counts as unexplained."""

_RIVAL_NATS = 7.0
_FEW_WAVES = 8


class Search:
    """One search for the best hard-edged fit. It remembers the runners-up, and stops at `most_trials` trial fits."""

    def __init__(self, link: Link, most_waves: int, most_trials: int, on_step: Callable[[Fit], None]) -> None:
        self.link, self.most_waves, self.most_trials, self.on_step = link, most_waves, most_trials, on_step
        self.trials = 0
        self._close: list[Fit] = []
        self._rng = np.random.default_rng(0)

    def run(self) -> Fit:
        fit = self.complete(empty_fit(self.link), report=True)
        for attempt in range(4):
            for trial in self._restarts(fit, attempt):
                if advantage(trial, fit) > 1:
                    fit = trial
                    self.on_step(fit)
                    break
                if self.trials > self.most_trials:
                    return fit
            else:
                break
        return fit

    def rivals(self, best: Fit) -> list[tuple[Fit, float]]:
        """Other fits that came close, each with the nats by which it lost."""
        distinct = {_signature(best): (best, 0.0)}
        for fit, nats in sorted(((fit, advantage(best, fit)) for fit in self._close), key=lambda pair: pair[1]):
            if nats < _RIVAL_NATS:
                distinct.setdefault(_signature(fit), (fit, max(nats, 0.0)))
        return list(distinct.values())[1:]

    def complete(self, fit: Fit, hop_bias: float = 1.0, report: bool = False) -> Fit:
        """Grow, refine, and drop what has become needless."""
        fit = self.grow(fit, hop_bias, report=report)
        pruned = self._prune(fit)
        if pruned is not fit:
            fit = self.grow(pruned)
        return settle(fit, steps=8, nats=0.3) if len(fit.users) else fit

    def grow(self, fit: Fit, hop_bias: float = 1.0, *, masks: bool = True, report: bool = False) -> Fit:
        """Add one path at a time. While much is unexplained a path may not pay until others have joined it."""
        best, setbacks = fit, 0
        while fit.waves < self.most_waves and fit.unknowns < 0.45 * fit.observations:
            tried = []
            for proposal in self._proposals(fit, hop_bias, masks):
                tried.append(self._tried(proposal, masks))
                if advantage(tried[-1], fit) > 0:
                    break
            if not tried:
                break
            fit = max(tried, key=lambda trial: advantage(trial, fit))  # noqa: B023
            if advantage(fit, best) > 0:
                best, setbacks = fit, 0
                if report:
                    self.on_step(best)
                continue
            setbacks += 1
            if fit.excess < MISFIT or (setbacks > 1 and fit.waves > _FEW_WAVES) or setbacks > _FEW_WAVES:
                break
        return best

    def _tried(self, proposal: Fit, masks: bool = True) -> Fit:
        self.trials += 1
        fit = settle(proposal) if masks else descend(proposal, 4, 3.0)
        if masks:
            room = min(8, DENSE_ENTRIES // (4 * fit.users.values.size))
            self._close = sorted([fit, *self._close], key=lambda other: advantage(fit, other))[:room]
        return fit

    def _proposals(self, fit: Fit, hop_bias: float, masks: bool) -> Iterator[Fit]:
        """Larger fits worth trying, the likeliest first, each found only when the earlier ones have failed."""
        link = fit.link
        found = [propose_user(fit, masks=masks)]
        if len(fit.users) and link.cascade:
            found.append(propose_hop(fit, hop_bias))
        if len(fit.users) and link.wideband:
            found.append(with_selective_wave(fit))
        found.sort(key=lambda proposal: -proposal.margin)
        yield from (proposal.fit for proposal in found if proposal.margin > 0)
        if len(fit.users) and link.cascade and (curved := with_curved_hops(fit)):
            yield curved
        doubtful = [proposal for proposal in found if proposal.margin <= 0]
        doubtful += [propose_user(fit, parts) for parts in link.partitions]
        doubtful.sort(key=lambda proposal: -proposal.margin)
        yield from [proposal.fit for proposal in doubtful if proposal.margin > -2.5 or fit.excess > MISFIT][:2]

    def _prune(self, fit: Fit) -> Fit:
        while fit.waves > 2:
            spare = _significance(fit) / path_nats(fit.link)
            for wave in np.argsort(spare)[:2]:
                if spare[wave] > 2:
                    return fit
                trial = self._tried(fit.without([wave]))
                if advantage(trial, fit) > 0:
                    fit = trial
                    break
            else:
                break
        return fit

    def _restarts(self, fit: Fit, attempt: int) -> Iterator[Fit]:
        """Other fits, from undoing what a greedy search is known to get wrong."""
        link, users, hops = fit.link, len(fit.users), len(fit.departures)
        unexplained = fit.excess > MISFIT
        for group in clusters(fit)[:2]:
            if unexplained or len(group) > 2 or fit.users.outline_nats[group].any():
                for proposal in untangled(fit, group, self._rng):
                    yield self.complete(self._prune(self._tried(proposal)))
        if not link.cascade:
            return
        # Along one beam, a further user path and a further hop look alike until both hops have several paths.
        weakest_users, weakest_hops = np.argsort(fit.users.energies), np.argsort(fit.departures.energies)
        if (twins := _twin_hops(fit)).any() and (unexplained or _dominated(fit.users.energies) or hops > users):
            yield self.complete(self._tried(fit.without(users + np.flatnonzero(twins))), hop_bias=0.4)
        if users > 1 and (unexplained or users > hops + 1):
            yield self.complete(self._tried(fit.without(weakest_users[: -max(1, users // 3)])), hop_bias=2.0)
        if hops > 1 and unexplained:
            yield self.complete(self._tried(fit.without(users + weakest_hops[: -max(1, hops // 3)])), hop_bias=0.5)
        if unexplained and fit.waves < 12:  # with few pilots, the very first path may have been a chance match
            for choice in range(1 + 6 * attempt, 7 + 6 * attempt):
                beam, runner_up = choice % max(link.noise.rank, 1), choice // max(link.noise.rank, 1)
                start = propose_user(empty_fit(link, beam), masks=choice % 2 == 0, passed_over=runner_up)
                yield self.complete(self._tried(start.fit))


def _significance(fit: Fit) -> Array:
    """For each user path and each hop, the nats lost if it were gone and the others made up for it."""
    nats = 1 / (2 * parameter_covariance(fit).diagonal()[AMPLITUDE::8][: fit.waves] + 1e-300)
    nats[: len(fit.users)] -= fit.users.outline_nats if len(fit.users) > 1 else -np.inf
    return nats


def _twin_hops(fit: Fit) -> Array:
    """Which hops arrive within the beam of a stronger one."""
    beams, energies = fit.beams[0], fit.departures.energies
    alike = power(beams.conj().T @ beams) > 0.6 * fit.link.antennas**2
    return (alike & (energies[:, None] < energies)).any(axis=1)


def _dominated(energies: Array) -> bool:
    return bool(energies.max() > 0.7 * energies.sum())


def _signature(fit: Fit) -> tuple[object, ...]:
    """Equal for fits that are the same explanation: as many paths, at the same angles to the nearest beamwidth."""
    angles = np.concatenate([fit.users.geometry[:, 0], fit.departures.geometry[:, 0]])
    return len(fit.users), *np.sort(np.rint(angles * fit.link.aperture.shape[1] / 4)).tolist()
