"""The check and the second search that the sparse solvers share.

If the noise variance is unknown, signal that is not yet found resembles noise, and a sparse solver stops too early. If
x is not sparse, no sparse estimate is accurate. Constants named `_NATS` are differences of log evidence, ln p(y).
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from math import lgamma

import numpy as np

from fresnelops.operators.arrays import Array, energy
from fresnelops.operators.budget import DENSE_ENTRIES

from .missed_signal import may_have_missed_signal
from .mixture import mixture_posterior
from .pooled import PooledSBL
from .problem import Problem, Solution, largest, row_power
from .solver import Solver

_PATIENCE = 30  # after this many iterations a search is checked even if it has not converged
_COSTLY_COLUMNS = 600
_REFINED_ENTRIES, _REFINED_COLUMNS = 1 << 18, 128  # past so many entries, only so many columns are refined
_SIMILAR = 0.25  # two columns are similar above this correlation
_LIKELY_SNR = 1e4  # the SNR assumed for a dense signal if the data cannot reveal the noise variance
_VARIANCE_NATS = 0.7  # the log evidence that a block gains by chance when its variance is fitted to it
_CLEAR_NATS = 4.0  # a dense estimate must exceed the log evidence of a sparse one by this much
_UNRESOLVED = 0.1  # the expected NMSE from which message passing may have stalled
_AS_GOOD = 0.25  # a sparse estimate is preferred within this share (1 dB) of the dense one's expected squared error


@dataclass(frozen=True, kw_only=True)
class SparseSolver(Solver):
    """A solver that assumes a sparse x and checks that assumption. A subclass defines `sparse_steps`.

    If the estimate may have missed signal, a second search follows. Message passing estimates x under a prior that can
    be sparse, dense or anything between, and the solver restarts from the large entries of that estimate. The evidence
    p(y) then chooses between the sparse estimates and the message-passing one, which has no zeros. A solve with a
    `start` has no second search.

    Attributes:
        thorough: False turns off the check and the second search.
    """

    thorough: bool = True

    def sparse_steps(self, problem: Problem) -> Iterator[Solution]:
        """As `steps`, by the solver's own algorithm alone."""
        raise NotImplementedError(f"{type(self).__name__} must define sparse_steps")

    def steps(self, problem: Problem) -> Iterator[Solution]:
        steps = self.sparse_steps(problem)
        if self.thorough and problem.start is None and problem.column_energies.any():
            for iteration, own in enumerate(steps, 1):
                if own.converged or _is_lost(problem, own, iteration):
                    break
                yield own
            if not own.converged or may_have_missed_signal(problem, own):
                own, steps = self._second_search(problem, own, steps)
            yield own
        yield from steps

    def _second_search(
        self, problem: Problem, own: Solution, steps: Iterator[Solution]
    ) -> tuple[Solution, Iterator[Solution]]:
        """The best answer, and the steps that continue from it."""
        merit, power = log_evidence(problem, own), problem.y_energy / problem.y.size
        of_noise = problem.operator.posterior(problem.y, np.zeros(len(own.x)), problem.noise(problem.y_energy))[2]
        likely_noise = own.noise_variance if merit > of_noise + _CLEAR_NATS else power / _LIKELY_SNR
        mean, evidence = mixture_posterior(problem, problem.noise(likely_noise * problem.y.size))
        error = problem.y.shape[1] * mean.variance.sum()
        resolved = error < _UNRESOLVED * energy(mean.x)

        starts = [_large_entries(problem, mean, 4.0)] if evidence > merit else []
        stalled = not (resolved and mean.converged) or evidence < merit - _CLEAR_NATS
        if _has_similar_columns(problem, mean) if _is_large(problem) else stalled:
            starts.append(_large_entries(problem, _with_own_variances(problem, mean, own), 10.0, 0.1))
        for start in starts:
            if 0 < len(start.support) < min(len(problem.y), _costly_support(problem)):
                refit = _refitted(problem, start.support)
                again = self.sparse_steps(replace(problem, start=refit))
                for rival, rest in (_last(again), again), (refit, iter(())):
                    new_merit = log_evidence(problem, rival)
                    if new_merit > merit + (rival is refit):  # a tie goes to the solver
                        own, merit, steps = rival, new_merit, rest

        exact = own.noise_variance <= 4 * problem.noise_floor and own.converged
        as_good = exact or energy(own.x - mean.x) < _AS_GOOD * error
        if as_good and resolved and 3 * len(own.support) <= min(problem.operator.shape):
            return own, steps
        needed = max(merit, of_noise) + _CLEAR_NATS
        if merit < of_noise + _CLEAR_NATS and mean.noise_variance < power / 4 and 5 * len(problem.y) > len(own.x):
            # If no column is significant and the data cannot tell signal from noise, assume a dense signal.
            # With under a fifth as many rows as columns, that guess could not gain 1 dB.
            needed = max(merit, of_noise) - 1
        return (mean, iter(())) if evidence > needed else (own, steps)


def _is_large(problem: Problem) -> bool:
    return problem.operator.shape[0] * problem.operator.shape[1] > _REFINED_ENTRIES


def _has_similar_columns(problem: Problem, solution: Solution) -> bool:
    """Whether any two columns among the solution's largest entries are correlated."""
    chosen = largest(solution.learned_variance * problem.column_energies, _REFINED_COLUMNS // 4)
    to_unit = np.sqrt(problem.inverse_energies[chosen])
    return bool(np.triu(abs(problem.operator.gram(chosen)) * np.outer(to_unit, to_unit), 1).max() > _SIMILAR)


def _with_own_variances(problem: Problem, mean: Solution, own: Solution) -> Solution:
    """Refine by SBL without pruning. A variance for each entry separates correlated columns, which VAMP cannot.

    On a large operator only the largest entries of the two estimates are used.
    """
    variances, noise = mean.learned_variance, mean.noise_variance / 10
    if _is_large(problem):
        variances = variances + own.learned_variance
        variances[np.argsort(-variances)[_REFINED_COLUMNS:]], noise = 0, mean.noise_variance
    return _last(PooledSBL().steps(replace(problem, start=Solution(problem.zeros(), variances, noise))))


def _refitted(problem: Problem, support: Array) -> Solution:
    fit = problem.least_squares(support)
    noise = problem.noise(energy(problem.residual(fit.mean, support)), len(support))
    return Solution(fit.mean, noise * fit.variance, noise, True, 0, not fit.exact)


def _costly_support(problem: Problem) -> float:
    """From this size a support is hardly sparse, and its posterior costs more than message passing."""
    return max(_COSTLY_COLUMNS, min(problem.operator.shape) / 8)


def _is_lost(problem: Problem, solution: Solution, iteration: int) -> bool:
    """Whether to interrupt a search for the second one: its support is too large, or it iterates without growing."""
    size = len(solution.support) if iteration >= _PATIENCE or len(solution.x) > _COSTLY_COLUMNS else 0
    crowded = 4 * size > min(problem.operator.shape)
    return size > _costly_support(problem) or (iteration >= _PATIENCE and (crowded or iteration > size + _PATIENCE))


def _last(steps: Iterator[Solution]) -> Solution:
    for step in islice(steps, _PATIENCE):
        if step.converged:
            break
    return step


def _large_entries(problem: Problem, solution: Solution, variances: float, of_largest: float = 0.0) -> Solution:
    """Keep entries with |x|² above `variances` posterior variances, and |x| above `of_largest` times the maximum."""
    strengths = problem.pooled(row_power(solution.x))
    least = variances * problem.y.shape[1] * problem.pooled(solution.variance)
    large = strengths > np.maximum(least, of_largest**2 * strengths.max())
    return Solution(solution.x * large[:, None], solution.variance * large, solution.noise_variance)


def log_evidence(problem: Problem, solution: Solution) -> float:
    """ln p(y, support), with Gaussian entries of the solution's sizes and every size of support equally likely."""
    prior, places = problem.moments(_large_entries(problem, solution, 2.0)), problem.block_count
    blocks = round((problem.y.shape[1] * (prior > 0) / problem.block_entries).sum())
    choices = lgamma(places + 2) - lgamma(blocks + 1) - lgamma(places - blocks + 1)
    if np.count_nonzero(prior) ** 2 > DENSE_ENTRIES:  # too many for an exact evidence, and so not sparse
        return -np.inf
    posterior = problem.operator.posterior(problem.y, prior, problem.noise(solution.noise_variance * problem.y.size))
    return posterior.log_evidence - choices - _VARIANCE_NATS * blocks
