"""Model choice: which paths there are. Paths are added, dropped and regrouped for as long as the evidence rises."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

from fresnelops.operators.arrays import Array, power
from fresnelops.operators.budget import DENSE_ENTRIES

from .blocks import with_other_blocks
from .bundle import AMPLITUDE
from .clusters import clusters, untangled
from .coincidence import coincident_starts
from .evidence import advantage, path_nats
from .fit import Fit
from .link import Link
from .refinement import descend, parameter_covariance, settle, with_curved_hops
from .search import empty_fit, propose_hop, propose_user
from .spectra import with_selective_wave
from .squint import with_best_squint

MISFIT = 3.0
"""Standard deviations above the noise at which a residual counts as unexplained."""

_RIVAL_NATS = 7.0
_FEW_WAVES = 8


class Search:
    """One search for the best hard-edged fit. It remembers the runners-up, and stops at `most_trials` trial fits."""

    def __init__(self, link: Link, most_waves: int, most_trials: int, on_step: Callable[[Fit], None]) -> None:
        self.link, self.most_waves, self.most_trials, self.on_step = link, most_waves, most_trials, on_step
        self.trials = self._failed_mends = 0
        self._close: list[Fit] = []
        self._slid = self._restarted = False
        self._rng = np.random.default_rng(0)

    def run(self) -> Fit:
        fit = self.complete(empty_fit(self.link), report=True)
        self._restarted = True
        for attempt in range(8):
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
        for _ in range(3 * self.most_waves):
            if fit.waves >= self.most_waves or fit.unknowns > 0.45 * fit.observations:
                break
            tried = []
            for proposal in self._proposals(fit, hop_bias, masks):
                tried.append(self._tried(proposal, masks))
                if advantage(tried[-1], fit) > 0:
                    break
            if not tried:
                break
            before, fit = fit, _best(tried)
            if masks and fit.waves > before.waves:
                fit = self._mended(fit, before)
            if fit.link.wideband:
                fit = with_best_squint(fit)
            if advantage(fit, best) > 0:
                best, setbacks = fit, 0
                if report:
                    self.on_step(best)
                continue
            setbacks += 1
            if fit.excess < MISFIT or (setbacks > 1 and fit.waves > _FEW_WAVES) or setbacks > _FEW_WAVES:
                break
        return best

    def _mended(self, fit: Fit, before: Fit) -> Fit:
        """Where the newest wave looks like a patch on stronger ones, try to do without it by untangling those."""
        users = fit.users
        if not fit.link.zoomable or self._failed_mends > 16:
            return fit
        if len(users) > len(before.users):
            for group in clusters(fit):
                if len(users) - 1 in group and (len(group) > 2 or users.outline_nats[group].any()):
                    mended = self._untangle(fit, group, range(min(max(1, len(group) - 2), 3), min(len(group), 4)), fit)
                    if mended is not fit:
                        return mended
            patched = users.energies[:-1] > 8 * users.energies[-1]
        else:
            patched = _twin_hops(fit)[-1]
        # A region in two pieces fits nearly as well one fringe off, in angle and curvature.
        gapped = np.count_nonzero(np.diff(before.users.visibility, prepend=0) > 0, axis=1) > 1
        for user in np.flatnonzero(patched & gapped):
            if (mended := self._untangle(before, np.array([user]), range(1, 2), fit)) is not fit:
                return mended
        return fit

    def _untangle(self, fit: Fit, group: Array, counts: range, to_beat: Fit) -> Fit:
        for proposal in untangled(fit, group, counts, 6, self._rng):
            if advantage(trial := self._tried(proposal), to_beat) > 0:
                return trial
        self._failed_mends += counts[-1] ** 2
        return to_beat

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
        if masks and len(fit.users) and link.zoomable and (fit.observations < 80 or self._restarted) and link.small:
            blocks = with_other_blocks(fit)
            if blocks.margin > 0:  # it costs no path, so it goes first
                yield blocks.fit
        found.sort(key=lambda proposal: -proposal.margin)
        yield from (proposal.fit for proposal in found if proposal.margin > 0)
        if len(fit.users) and link.cascade and (curved := with_curved_hops(fit)):
            yield curved
        doubtful = [proposal for proposal in found if proposal.margin <= 0]
        doubtful += [propose_user(fit, parts) for parts in link.partitions]
        doubtful.sort(key=lambda proposal: -proposal.margin)
        yield from [proposal.fit for proposal in doubtful if proposal.margin > -3 or fit.excess > MISFIT][:2]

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
                for proposal in untangled(fit, group, range(1, min(len(group), 3) + 1), 16, self._rng):
                    yield self.complete(self._prune(self._tried(proposal)))
        if not link.cascade:
            return
        lost = fit.excess > 3 * MISFIT and fit.waves < 12  # with few pilots, the first path may be a chance match
        if lost and not self._slid:
            self._slid = True
            for start in coincident_starts(link, 8):
                yield self.complete(self._tried(start), hop_bias=0.7)
        # Along one beam, a further user path and a further hop look alike until both hops have several paths.
        weakest_users, weakest_hops = np.argsort(fit.users.energies), np.argsort(fit.departures.energies)
        if (twins := _twin_hops(fit)).any() and (unexplained or _dominated(fit.users.energies) or hops > users):
            yield self.complete(self._tried(fit.without(users + np.flatnonzero(twins))), hop_bias=0.4)
        if users > 1 and (unexplained or users > hops + 1):
            yield self.complete(self._tried(fit.without(weakest_users[:-1])), hop_bias=2.0)
        if hops > 1 and unexplained:
            yield self.complete(self._tried(fit.without(users + weakest_hops[:-1])), hop_bias=0.5)
        choice = 0
        while (
            lost
            or (unexplained and fit.waves > _FEW_WAVES)
            or (self._scarce and (unexplained or fit.waves > _FEW_WAVES - 1))
        ) and choice < 40:
            choice += 1
            if lost and (choice % 2 or users < 2):
                beam, runner_up = self._rng.integers([max(link.noise.rank, 1), 1 + choice // 3])
                start = propose_user(empty_fit(link, beam), masks=self._rng.random() < 0.5, passed_over=runner_up).fit
            else:
                start = self._shaken(fit)
            yield self.complete(self._tried(start), hop_bias=self._rng.uniform(0.6, 1.6))

    @property
    def _scarce(self) -> bool:
        return self.link.snapshots <= 24

    def _shaken(self, fit: Fit) -> Fit:
        """Only a few of the stronger waves, chosen at random, with some of them made fully visible again."""
        dropped = []
        for first, waves in ((0, fit.users), (len(fit.users), fit.departures)):
            order = np.argsort(-np.log(waves.energies + 1e-300) - 1.5 * self._rng.normal(size=len(waves)))
            dropped.extend(first + order[self._rng.integers(1 + bool(first), 4) :])
        fit = fit.without(np.array(dropped, int))
        kept = self._rng.random(len(fit.users)) < 0.5
        visibility = np.where(kept[:, None], fit.users.visibility, 1.0)
        return fit.but(users=fit.users.but(visibility=visibility, outline_nats=kept * fit.users.outline_nats))


def _best(fits: list[Fit]) -> Fit:
    return max(fits, key=lambda fit: advantage(fit, fits[0]))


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
