"""ℓ1-penalised least squares, by FISTA on a growing set of columns."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from fresnelops.operators import Diagonal, Posterior, SelectedColumns
from fresnelops.operators.arrays import Array, energy, like
from fresnelops.operators.budget import TILE_ENTRIES
from fresnelops.operators.jit import kernel

from .omp import greedy_start, pursuit
from .problem import Problem, Solution, largest, row_power, weakest_failures
from .thorough import SparseSolver

_STEPS_PER_ITERATION = 100
# Shares of the threshold: refitted entries below the first are dropped, if their mean is below the second.
_WEAK, _EMPTY = 0.7, 0.3
_LEAST_ADDED = 16  # blocks that may join the working set in one iteration, or as many as it has


@dataclass(frozen=True, kw_only=True)
class L1(SparseSolver):
    """The lasso: minimise ½‖y − A x‖² + w Σ ‖aᵢ‖ |xᵢ|. With `blocks` or several right-hand sides, the group lasso.

    The weight w is a correlation |aᴴr|/‖a‖ that a residual r of pure noise rarely exceeds. A quick OMP gives the
    starting point, and the noise variance if that is unknown. An iteration takes two products to find the columns whose
    correlation exceeds w. It then runs up to 100 FISTA steps on those and the support, at O(S²) each for S columns.

    Attributes:
        false_alarms: The expected number of columns whose correlation with pure noise exceeds w.
        debias: Whether to refit the support by least squares at the end, and drop entries that are then insignificant.
            Without it the variances are approximate.
        tolerance: Stop when the relative change of x in one step is below this.
    """

    false_alarms: float = 0.1
    debias: bool = True
    tolerance: float = 1e-6

    def steps(self, problem: Problem) -> Iterator[Solution]:
        """Without `debias` the lasso's own minimum is wanted, so it has no second search."""
        return super().steps(problem) if self.debias else self.sparse_steps(problem)

    def sparse_steps(self, problem: Problem) -> Iterator[Solution]:
        start = pursuit(problem) if problem.noise_variance is None else greedy_start(problem)
        count = problem.operator.shape[1]
        labels = np.arange(count) if problem.blocks is None else problem.blocks
        noise, x, settled = problem.noise(start.noise_variance * problem.y.size), start.x, False
        limits = np.broadcast_to(noise * problem.threshold(self.false_alarms), count)  # w² of each column's block
        for iteration in range(1, self.max_iterations + 1):
            working = np.zeros(problem.block_count, bool)
            working[labels[x.any(axis=1)]] = True
            excess = problem.matches(problem.residual(x)) / limits * ~working[labels]
            if settled and excess.max() <= 1 + 1e3 * self.tolerance:
                break
            added = largest(excess, max(_LEAST_ADDED, int(working.sum())) * (count // len(working)))
            working[labels[added[excess[added] > 1]]] = True
            x, settled = self._descended(problem, x, np.flatnonzero(working[labels]), labels, limits)
            yield self._reported(problem, x, noise, limits, False, iteration == self.max_iterations)
        yield self._reported(problem, x, noise, limits, True, True)

    def _descended(self, problem: Problem, x: Array, chosen: Array, labels: Array, limits: Array) -> tuple[Array, bool]:
        """FISTA on the chosen columns, scaled to unit norm. The step size adapts to the observed curvature."""
        operator, to_gain = problem.operator, np.sqrt(problem.inverse_energies[chosen])
        if len(chosen) ** 2 <= TILE_ENTRIES:
            gram, matched = operator._normal_equations(chosen, problem.y)
            normal: Any = like(gram, problem.y) * np.outer(to_gain, to_gain)
        else:
            columns, matched = (
                SelectedColumns(operator, chosen) @ Diagonal(to_gain),
                operator.rmatmat(problem.y)[chosen],
            )
            normal = columns.H @ columns
        _, firsts, groups = np.unique(labels[chosen], return_index=True, return_inverse=True)
        weights, matched = np.sqrt(limits[chosen[firsts]]), matched * to_gain[:, None]
        # The present point and the one before it, and their products with the Gram matrix.
        points, images = np.empty((2, 2, *matched.shape), problem.y.dtype)
        points[:] = x[chosen] * np.sqrt(problem.column_energies[chosen])[:, None]
        images[1], curvature, momentum, change = normal @ points[0], 1.0, 0, 0.0
        for _ in range(_STEPS_PER_ITERATION):
            images[0] = normal @ points[0]
            curvature, momentum, change = _fista_step(points, images, matched, groups, weights, curvature, momentum)
            if change <= self.tolerance**2:
                break
        x = problem.zeros()
        x[chosen] = points[0] * to_gain[:, None]
        return x, change <= self.tolerance**2

    def _reported(
        self, problem: Problem, x: Array, noise: float, limits: Array, converged: bool, last: bool
    ) -> Solution:
        support = np.flatnonzero(kept := x.any(axis=1))
        if not (self.debias and last and len(support) < len(problem.y)):
            return Solution(x, noise * problem.inverse_energies * kept, noise, converged, 0, True)
        return Solution.from_posterior(_refitted(problem, support, noise, limits / noise), noise, converged)


def _refitted(problem: Problem, support: Array, noise: float, thresholds: Array) -> Posterior:
    """Least squares on the support. Weak entries are dropped, unless together they hold signal."""
    fit = whole = problem.least_squares(support, noise)
    kept = support
    while True:
        standing = problem.pooled(row_power(fit.mean[kept]) / fit.variance[kept], kept) / thresholds[kept]
        if not (dropped := weakest_failures(standing / _WEAK)).any():
            break
        fit = problem.least_squares(kept := kept[~dropped], noise)
    if fit is whole:
        return whole
    lost = energy(problem.residual(fit.mean, kept)) - energy(problem.residual(whole.mean, support))
    allowed = (thresholds * problem.y.shape[1] / problem.block_entries)[np.setdiff1d(support, kept)].sum()
    return fit if lost < _EMPTY * allowed * noise else whole


@kernel
def _fista_step(
    points: Array, images: Array, matched: Array, groups: Array, weights: Array, curvature: float, momentum: int
) -> tuple[float, int, float]:
    """One FISTA step, in place. It returns the curvature, the steps since the last restart, and the squared change.

    The change is relative. The momentum restarts if it points uphill, or if the last step met more curvature than
    assumed.
    """
    (count, sides), moved, bent = matched.shape, 0.0, 0.0
    for i in range(count):
        for side in range(sides):
            moved += abs(points[0, i, side] - points[1, i, side]) ** 2
            bent += abs(images[0, i, side] - images[1, i, side]) ** 2
    if bent > curvature**2 * moved > 0:
        curvature, momentum = 1.2 * np.sqrt(bent / moved), 0
    inertia, sizes, trial = momentum / (momentum + 3), np.zeros(len(weights)), np.empty_like(matched)
    for i in range(count):
        for side in range(sides):
            ahead = points[0, i, side] + inertia * (points[0, i, side] - points[1, i, side])
            image = images[0, i, side] + inertia * (images[0, i, side] - images[1, i, side])
            trial[i, side] = ahead + (matched[i, side] - image) / curvature
            sizes[groups[i]] += abs(trial[i, side]) ** 2
            points[1, i, side], images[1, i, side] = ahead, images[0, i, side]
    uphill = change = total = 0.0
    for i in range(count):
        kept = max(1 - weights[groups[i]] / (curvature * np.sqrt(sizes[groups[i]]) + 1e-300), 0.0)
        for side in range(sides):
            new, old, ahead = kept * trial[i, side], points[0, i, side], points[1, i, side]
            uphill += (np.conj(ahead - new) * (new - old)).real
            change, total = change + abs(new - ahead) ** 2, total + abs(new) ** 2
            points[0, i, side], points[1, i, side] = new, old
    return curvature, 0 if uphill > 0 else momentum + 1, change / (total + 1e-300)
