"""Orthogonal matching pursuit."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import log

import numpy as np

from fresnelops.operators import SelectedColumns
from fresnelops.operators.arrays import energy

from .problem import Problem, Solution, largest, row_power
from .thorough import SparseSolver

_PATIENCE = 3.0  # the search stops when its score is about this many thresholds below its best


@dataclass(frozen=True, kw_only=True)
class OMP(SparseSolver):
    """Orthogonal matching pursuit: add the column most correlated with the residual, refit, and repeat.

    With several right-hand sides it is simultaneous OMP, and with `blocks` it is block OMP. A column is kept if it
    explains more energy than the best column would explain of pure noise. If the noise variance is unknown, signal that
    is not yet found inflates its estimate. The pursuit therefore continues a little past its best penalised likelihood,
    and returns the best.

    An iteration costs two products and a least-squares fit on the S chosen columns, at most O(S³).

    Attributes:
        sparsity: Choose exactly this many columns or blocks, unless fewer already fit the data.
        false_alarms: The expected number of columns that pure noise would lift over the threshold. A higher value suits
            signals that are compressible but not sparse.
        growth: Each iteration adds this share of the current support, and at least one column.
    """

    max_iterations: int = 1000
    sparsity: int | None = None
    false_alarms: float = 0.1
    growth: float = 0.0

    def steps(self, problem: Problem) -> Iterator[Solution]:
        """A sparsity that the user states is trusted, so it has no second search."""
        return self.sparse_steps(problem) if self.sparsity else super().steps(problem)

    def sparse_steps(self, problem: Problem) -> Iterator[Solution]:
        (rows, count), sides = problem.operator.shape, problem.y.shape[1]
        labels = np.arange(count) if problem.blocks is None else problem.blocks
        threshold = np.broadcast_to(problem.threshold(self.false_alarms), count)
        chosen = np.zeros(problem.block_count, bool)
        residual, left, score, best_score = problem.y, problem.y_energy, 0.0, 0.0
        best = Solution(problem.zeros(), np.zeros(count), problem.noise(left))
        support, blocks = labels[:0], 0
        started = support if problem.start is None else problem.start.support
        most = rows if self.sparsity or problem.noise_variance is not None else max(1, 2 * rows // 3)
        if problem.start is not None and len(started) > most:  # it is not sparse, and so no help
            started = started[:0]
        while True:
            matches = problem.matches(residual)
            if problem.blocks is not None:
                matches /= threshold
            matches[support] = 0
            wanted = max(1, int(self.growth * blocks)) if self.sparsity is None else 1
            added = started if len(started) else largest(matches, wanted * (count // len(chosen)))
            added, started = added[np.unique(labels[added], return_index=True)[1]], started[:0]
            chosen[labels[added]] = True
            support = np.flatnonzero(chosen if problem.blocks is None else chosen[labels])
            blocks = int(np.count_nonzero(chosen))
            if len(support) > rows or not matches[added].any():
                yield replace(best, converged=True)
                return

            fit = problem.least_squares(support)
            residual = problem.residual(fit.mean, support)
            before, left = left, max(energy(residual), problem.noise_floor * residual.size)
            noise = problem.noise(left, len(support))
            if problem.noise_variance is None:
                score += sides * (rows - len(support) + 0.5) * log(before / left) - threshold[added].sum()
            else:
                score += (before - left) / noise - threshold[added].sum()
            if score > best_score or self.sparsity:
                best_score, best = score, Solution(fit.mean, noise * fit.variance, noise, False, 0, not fit.exact)

            exhausted = len(support) >= min(most, count) or left <= problem.noise_floor * residual.size
            if self.sparsity:
                yield replace(best, converged=exhausted or blocks >= self.sparsity)
            else:
                margin = _PATIENCE * (threshold[added[0]] - sides * len(support) / blocks)
                yield replace(best, converged=exhausted or score < best_score - margin)


def pursuit(problem: Problem, false_alarms: float = 0.1) -> Solution:
    """A quick OMP that grows its support by 15% per iteration, from the problem's start if it has one."""
    return next(step for step in OMP(growth=0.15, false_alarms=false_alarms).sparse_steps(problem) if step.converged)


def greedy_start(problem: Problem, false_alarms: float = 0.1) -> Solution:
    """The problem's own start, or else a quick pursuit: a first support and noise level for the other solvers."""
    return problem.start or pursuit(problem, false_alarms)


def thinned(problem: Problem, solution: Solution, most: int) -> Solution:
    """Make a solution sparse, for a caller that needs few columns from a solver that may return no zeros.

    If it has more than `most` entries beyond those of the problem's start, OMP chooses among its largest entries.
    """
    started = problem.start.support if problem.start else np.zeros(0, np.intp)
    if len(solution.support) <= len(started) + most:
        return solution
    strengths = row_power(solution.x.reshape(len(solution.x), -1)) * problem.column_energies
    chosen = np.union1d(largest(strengths, 2 * most), started)
    start = problem.start and Solution(problem.start.x[chosen], problem.start.variance[chosen], 0.0)
    among = replace(problem, operator=SelectedColumns(problem.operator, chosen), start=start)
    found, x, variance = pursuit(among, 0.01 * len(chosen) / len(strengths)), problem.zeros(), np.zeros(len(strengths))
    x[chosen], variance[chosen] = found.x, found.variance
    return replace(found, x=x.reshape(solution.x.shape), variance=variance)
