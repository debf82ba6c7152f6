"""ℓ1-penalised least squares, through PyLops."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.sparse.linalg import svds

from fresnelops.operators import Diagonal, Kronecker, Operator
from fresnelops.operators.arrays import Array, energy

from .omp import greedy_start
from .problem import Problem, Solution, row_power
from .solver import Solver

_STEPS_PER_ITERATION = 10


@dataclass(frozen=True, kw_only=True)
class L1(Solver):
    """Minimise ½‖y − A x‖² + w Σ ‖aᵢ‖ |xᵢ| with PyLops' FISTA: the lasso, or group lasso over sides and blocks.

    The weight w is the size of a match that noise seldom reaches. An unknown noise level comes from a quick pursuit,
    which is also the first point. One iteration is ten FISTA steps, of three products each.

    Attributes:
        false_alarms: How many columns of pure noise may be expected to pass w.
        debias: Whether to refit the support by least squares at the end. Without it the variances are approximate.
        tolerance: Stop when a step changes x by less than this, relatively.
    """

    false_alarms: float = 0.1
    debias: bool = True
    tolerance: float = 1e-6

    def steps(self, problem: Problem) -> Iterator[Solution]:
        from pylops.optimization.cls_sparsity import FISTA

        start, sides = greedy_start(problem), problem.y.shape[1]
        noise = problem.noise(start.noise_variance * problem.y.size)
        weights, to_gain = np.sqrt(noise * problem.threshold(self.false_alarms)), np.sqrt(problem.inverse_energies)
        normalised = problem.operator @ Diagonal(to_gain)
        step_length = 1 / _largest_gain(normalised) if to_gain.any() else 1.0

        def shrink(flat: Array, _: float) -> Array:
            size = np.sqrt(problem.pooled(row_power(flat.reshape(-1, sides))))
            kept = np.maximum(size - step_length * weights, 0) / np.where(size > 0, size, 1)
            return flat * kept.repeat(sides)

        fista = FISTA(Kronecker(normalised, Diagonal(np.ones(sides))))
        first = (start.x * np.sqrt(problem.column_energies)[:, None]).ravel()
        flat = ahead = fista.setup(
            problem.y.ravel(), x0=first, niter=self.max_iterations * _STEPS_PER_ITERATION, alpha=step_length
        )
        fista.threshf = shrink
        for iteration in range(1, self.max_iterations + 1):
            for _ in range(_STEPS_PER_ITERATION):
                flat, ahead, change = fista.step(flat, ahead)
            x, converged = flat.reshape(-1, sides) * to_gain[:, None], change**2 <= self.tolerance**2 * energy(flat)
            support = np.flatnonzero(x.any(axis=1))
            if self.debias and (converged or iteration == self.max_iterations) and len(support) < len(problem.y):
                yield Solution.from_posterior(problem.least_squares(support, noise), noise, converged)
            yield Solution(x, noise * problem.inverse_energies * x.any(axis=1), noise, converged, 0, True)


def _largest_gain(operator: Operator) -> float:
    """A bound on ‖A‖² for columns of unit norm."""
    if min(operator.shape) < 3:
        return float(operator.shape[1])
    rng = np.random.default_rng(0)
    first = rng.normal(size=min(operator.shape)).astype(np.promote_types(operator.dtype, float))
    return 1.02 * float(svds(operator, k=1, v0=first, tol=1e-6, return_singular_vectors=False)[0]) ** 2
