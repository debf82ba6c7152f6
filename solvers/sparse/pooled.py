"""SBL without pruning, whose variance updates (MacKay's rule) are averaged over related columns."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from fresnelops.operators import Dense, Operator, Posterior
from fresnelops.operators.arrays import Array, energy
from fresnelops.operators.posterior import gaussian_posterior

from .problem import MOST_FITTED, GaussianSolution, Problem, Solution, row_power
from .solver import Solver

_SINGLE_PRECISION_SNR = 3e5  # summed over the columns; up to here rounding is a few percent of the noise


def quick_posterior(operator: Operator, y: Array, prior: Array, noise: float, column_energies: Array) -> Posterior:
    """`operator.posterior`, in single precision if A is stored as complex64 and the noise exceeds the rounding."""
    single = isinstance(operator, Dense) and operator.dtype.char == "F"
    if single and prior @ column_energies < _SINGLE_PRECISION_SNR * noise and 1e-10 < noise < 1e10:
        return gaussian_posterior(operator, y.astype(operator.dtype), prior, noise)
    return operator.posterior(y, prior, noise)


@dataclass(frozen=True, kw_only=True)
class PooledSBL(Solver):
    """Refine the prior variances of `start` by γ ← γ · S(|μ|²/γ) / S(1 − Σ/γ), for `max_iterations` iterations.

    μ and Σ are the posterior means and variances. The solver selects no columns, so it serves as a step of other
    methods. An iteration costs one `Operator.posterior`.

    Attributes:
        sharing: S, a matrix or operator that averages over related entries, because one entry says little about its
            variance. None is the identity.
    """

    sharing: Any = None

    def steps(self, problem: Problem) -> Iterator[Solution]:
        if problem.start is None:
            raise ValueError("PooledSBL refines the variances of an earlier solution; give one as start")
        (rows, sides), prior = problem.y.shape, problem.start.learned_variance
        noise = problem.noise(problem.start.noise_variance * problem.y.size)
        while True:
            mean, variance, log_evidence, exact = quick_posterior(
                problem.operator, problem.y, prior, noise, problem.column_energies
            )
            inverse = np.divide(1, prior, out=np.zeros(len(prior)), where=prior > 0)
            terms = np.stack([row_power(mean) * inverse / sides, ((prior - variance) * inverse).clip(0)], axis=1)
            shown, determined = (terms if self.sharing is None else self.sharing @ terms).T
            learned, fitted = prior * shown / (determined + 1e-12), terms[:, 1].sum()
            if problem.noise_variance is None and fitted < MOST_FITTED * rows:
                noise = problem.noise(energy(problem.residual(mean)), fitted)
            yield GaussianSolution(
                mean, variance, noise, False, 0, not exact, prior=prior, log_evidence=log_evidence, next_prior=learned
            )
            prior = learned * (learned * problem.column_energies > 1e-3 * noise)
