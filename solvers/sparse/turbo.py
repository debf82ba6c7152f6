"""Turbo LMMSE: an LMMSE module and a prior exchange extrinsic messages. Equation numbers are the TS-JBE paper's."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from fresnelops.operators.arrays import Array, energy
from fresnelops.operators.budget import DENSE_ENTRIES

from .priors import BernoulliGaussian, Prior
from .problem import MOST_FITTED, Problem, Solution
from .thorough import SparseSolver

_SHARPEST = 1e-5  # the least variance of an outgoing message relative to the incoming one, to keep (47) accurate
_MINOR = 0.1  # on a large operator, a column is held fixed if its prior energy is below this many noise variances
# A message's mean stays within this many standard deviations of the posterior mean, or correlated columns would
# diverge.
_FARTHEST = 3.0


@dataclass(frozen=True, kw_only=True)
class TurboLMMSE(SparseSolver):
    """Turbo estimation that alternates between an LMMSE estimator and a denoiser for the prior.

    The two modules exchange extrinsic Gaussian messages. An iteration costs three products and one `Operator.posterior`
    on all columns. On a large operator, columns far below the noise are left out of it.

    Attributes:
        prior: `BernoulliGaussian`, `BinaryMarkov`, or any object with the members of `Prior`.
        damping: The weight of the previous message in the next one.
        tolerance: Stop when the relative change of x is below this.
    """

    max_iterations: int = 100
    prior: Prior = field(default_factory=BernoulliGaussian)
    damping: float = 0.3
    tolerance: float = 1e-3

    def steps(self, problem: Problem) -> Iterator[Solution]:
        """Only the default prior, whose parameters are all learned, gets a second search."""
        return super().steps(problem) if self.prior == BernoulliGaussian() else self.sparse_steps(problem)

    def sparse_steps(self, problem: Problem) -> Iterator[Solution]:
        first, prior = self.prior.first_message(problem)
        mean, variance, previous = first.x, first.variance, None
        noise = problem.noise(first.noise_variance * problem.y.size)
        while True:
            looks, look_variance, misfit, fitted, exact = _linear_module(problem, mean, variance, noise)
            x, spread, prior = prior.denoise(problem, looks, look_variance)
            used_noise = noise
            if problem.noise_variance is None and fitted < MOST_FITTED * len(problem.y):
                noise = problem.noise(misfit, fitted)
            settled = previous is not None and energy(x - previous) <= self.tolerance**2 * energy(previous)
            yield Solution(x, spread, noise, settled and abs(noise - used_noise) <= 0.05 * noise, 0, not exact)

            new_mean, new_variance = extrinsic(x, spread, looks, look_variance, prior.widest_variance)
            mean = self.damping * mean + (1 - self.damping) * new_mean
            variance, previous = self.damping * variance + (1 - self.damping) * new_variance, x


def _linear_module(
    problem: Problem, mean: Array, variance: Array, noise: float
) -> tuple[Array, Array, float, float, bool]:
    """The extrinsic means and variances, the residual's energy, the fit's degrees of freedom, and whether it is exact.

    On a large operator, columns far below the noise are held at their means, and get matched-filter messages.
    """
    operator, (rows, count) = problem.operator, problem.operator.shape
    held = variance * problem.column_energies < _MINOR * noise * (rows * count > DENSE_ENTRIES)
    linear = operator.posterior(problem.residual(mean), variance * ~held, noise)  # (44) and (45)
    determined = np.where(held, 1.0, np.maximum(1 - linear.variance / variance, 1e-12))
    looks, look_variance = mean + linear.mean / determined[:, None], linear.variance / determined  # (46), (47)
    if problem.noise_variance is not None and not held.any():
        return looks, look_variance, np.nan, determined.sum(), linear.exact
    residual = problem.residual(mean + linear.mean)
    if held.any():
        looks[held] += (operator.rmatmat(residual) * problem.inverse_energies[:, None])[held]
        look_variance[held] = noise / (problem.column_energies[held] + 1e-12 * noise / variance[held])
    return looks, look_variance, energy(residual), determined[~held].sum(), linear.exact and not held.any()


def extrinsic(mean: Array, variance: Array, looks: Array, look_variance: Array, widest: float) -> tuple[Array, Array]:
    """(59) and (60): the posterior divided by the incoming message `looks`, with its variance and its mean bounded."""
    kept = np.maximum(1 - variance / look_variance, 1e-12)
    message_variance = np.minimum(np.maximum(variance / kept, _SHARPEST * look_variance), widest)
    shift = (message_variance / look_variance)[:, None] * (mean - looks)
    reach = _FARTHEST * np.sqrt(message_variance)[:, None]
    return mean + shift * (reach / np.maximum(abs(shift), reach)), message_variance
