"""MacKay's rule for the prior variances, pooled over columns that are alike, and without any pruning."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from fresnelops.operators import Dense, Operator, Posterior
from fresnelops.operators.arrays import Array, energy
from fresnelops.operators.posterior import gaussian_posterior

from .problem import MOST_FITTED, GaussianSolution, Problem, Solution, row_power
from .solver import Solver

_SINGLE_PRECISION_SNR = 3e5  # of all columns; up to here rounding is a few percent of the noise


def quick_posterior(operator: Operator, y: Array, prior: Array, noise: float, column_energies: Array) -> Posterior:
    """`operator.posterior`, in the single precision of a stored complex matrix where the noise hides its rounding."""
    single = isinstance(operator, Dense) and operator.dtype.char == "F"
    if single and prior @ column_energies < _SINGLE_PRECISION_SNR * noise and 1e-10 < noise < 1e10:
        return gaussian_posterior(operator, y.astype(operator.dtype), prior, noise)
    return operator.posterior(y, prior, noise)


@dataclass(frozen=True, kw_only=True)
class PooledSBL(Solver):
    """γ ← γ · S(|μ|²/γ) / S(1 − Σ/γ), from the variances of `start`. It runs for `max_iterations`.

    It refines variances and does not select columns, so it is a part of other methods. An iteration is one posterior.

    Attributes:
        sharing: S, as a matrix or an operator, since one entry says little about its variance. None is the identity.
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
