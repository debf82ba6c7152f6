"""The two ways in which `VBI` chooses the subspace on which it inverts a matrix."""

from dataclasses import dataclass

import numpy as np

from fresnelops.operators.arrays import Array

from .problem import Problem, largest, row_power, weakest_failures

_CANDIDATES = 12  # candidates examined for each column that may be admitted


@dataclass(frozen=True, kw_only=True)
class NoiseSubspace:
    """Add columns whose correlation with the residual exceeds a noise threshold, and drop insignificant ones.

    Attributes:
        false_alarms: The expected number of columns that pure noise would lift over the threshold.
        admissions: The most columns added in one iteration.
        peak_share: A column needs this share of the largest squared correlation, since weaker ones may be side lobes.
        coherence: The largest correlation allowed between two columns that are added together.
        keep_share: A column is dropped when |x|² over its posterior variance is below this share of the threshold.
    """

    false_alarms: float = 0.1
    admissions: int = 3
    peak_share: float = 0.3
    coherence: float = 0.3
    keep_share: float = 0.7

    def select(
        self, problem: Problem, x: Array, current: Array, barred: Array, noise: float, group_size: int
    ) -> tuple[Array, Array]:
        """The next subspace, and a first guess of |x|² on the columns that it adds after `current`."""
        matches = problem.matches(problem.residual(x))
        matches[current] = matches[barred] = 0
        limit = noise * problem.threshold(self.false_alarms)
        candidates = np.flatnonzero(matches > np.maximum(limit, self.peak_share * matches.max()))
        if problem.blocks is not None:  # a block's first column stands for it
            candidates = candidates[np.unique(problem.blocks[candidates], return_index=True)[1]]
        if len(candidates) > 1:
            candidates = candidates[largest(matches[candidates], _CANDIDATES * self.admissions)]
            candidates = self._unlike(problem, candidates, group_size)
        if problem.blocks is not None:
            candidates = np.flatnonzero(np.isin(problem.blocks, problem.blocks[candidates]) & (matches > 0))
            candidates = candidates[problem.column_energies[candidates] > 0]
        guess = matches[candidates] * problem.inverse_energies[candidates]
        entries = problem.block_entries if problem.blocks is None else problem.block_entries[candidates]
        return np.concatenate([current, candidates]), guess * problem.y.shape[1] / entries

    def failures(self, problem: Problem, subspace: Array, x: Array, variance: Array) -> Array:
        """A mask of the columns of the subspace to drop."""
        limit = problem.threshold(self.false_alarms)
        standing = problem.pooled(row_power(x[subspace]) / variance[subspace], subspace)
        standing /= self.keep_share * (limit if problem.blocks is None else limit[subspace])
        return weakest_failures(standing)

    def _unlike(self, problem: Problem, candidates: Array, group_size: int) -> Array:
        # Groups are compared by their first columns, so a signal that straddles two entries of a group counts once.
        gram = abs(problem.operator.gram(candidates - candidates % group_size))
        norms = np.sqrt(gram.diagonal())
        free, chosen = np.ones(len(candidates), bool), []
        for _ in range(self.admissions):
            best = free.argmax()
            if not free[best]:
                break
            chosen.append(best)
            free &= gram[best] < self.coherence * norms[best] * norms
            free[best] = False
        return candidates[chosen]


@dataclass(frozen=True, kw_only=True)
class EnergySubspace:
    """(40) and (41) of the TS-JBE paper: the largest entry of each group, in the groups that hold most of the energy.

    It can grow only through `VBI.gradient_steps`, which move the entries outside it.

    Attributes:
        share: The share of the energy of x that those groups must hold.
    """

    share: float = 0.95

    def select(
        self, problem: Problem, x: Array, current: Array, barred: Array, noise: float, group_size: int
    ) -> tuple[Array, Array]:
        """The next subspace, which needs no guesses."""
        return dominant_entries(x, group_size, self.share), np.zeros(0)

    def failures(self, problem: Problem, subspace: Array, x: Array, variance: Array) -> Array:
        """An empty mask, since this rule drops no columns."""
        return np.zeros(len(subspace), bool)


def dominant_entries(x: Array, group_size: int, share: float) -> Array:
    """The largest entry of each of the fewest groups that hold this share of the energy of x."""
    groups = np.append(row_power(x), np.zeros(-len(x) % group_size)).reshape(-1, group_size)
    energies = groups.sum(axis=1)
    order = np.argsort(-energies, kind="stable")
    kept = order[: np.searchsorted(energies[order].cumsum(), share * energies.sum()) + 1]
    return kept * group_size + groups[kept].argmax(axis=1)
