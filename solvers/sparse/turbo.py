"""Turbo LMMSE: a linear module and a prior trade extrinsic Gaussian messages. Numbers are the TS-JBE paper's."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from fresnelops.operators.arrays import Array, energy

from .priors import BernoulliGaussian, Prior
from .problem import Problem, Solution
from .solver import Solver

_SHARPEST = 1e-5  # the least variance of a message as a share of the look's, so that (47) keeps its digits
_FARTHEST = 3.0  # a message's mean from the posterior's, in deviations: similar columns that all pull harder diverge


@dataclass(frozen=True, kw_only=True)
class TurboLMMSE(Solver):
    """Module A finds the Gaussian posterior under its current message, and module B applies the true prior.

    Each passes on only what it did not receive from the other. An iteration costs one `Operator.posterior` on all
    columns and two products.

    Attributes:
        prior: `BernoulliGaussian`, `BinaryMarkov`, or any object with the methods of `Prior`.
        damping: The share of the previous message that is kept.
        tolerance: Stop when x changes by less than this, relatively.
    """

    max_iterations: int = 100
    prior: Prior = field(default_factory=BernoulliGaussian)
    damping: float = 0.3
    tolerance: float = 1e-3

    def steps(self, problem: Problem) -> Iterator[Solution]:
        first, prior = self.prior.first_message(problem)
        mean, variance, previous = first.x, first.variance, None
        noise = problem.noise(first.noise_variance * problem.y.size)
        while True:
            linear = problem.operator.posterior(problem.residual(mean), variance, noise)  # (44) and (45)
            determined = np.maximum(1 - linear.variance / variance, 1e-12)
            looks, look_variance = mean + linear.mean / determined[:, None], linear.variance / determined  # (46), (47)
            x, spread, prior = prior.denoise(problem, looks, look_variance)
            used_noise = noise
            if problem.noise_variance is None:
                noise = problem.noise(energy(problem.residual(mean + linear.mean)), determined.sum())
            settled = previous is not None and energy(x - previous) <= self.tolerance**2 * energy(previous)
            yield Solution(x, spread, noise, settled and abs(noise - used_noise) <= 0.05 * noise, 0, not linear.exact)

            new_mean, new_variance = extrinsic(x, spread, looks, look_variance, prior.widest_variance)
            mean = self.damping * mean + (1 - self.damping) * new_mean
            variance, previous = self.damping * variance + (1 - self.damping) * new_variance, x


def extrinsic(mean: Array, variance: Array, looks: Array, look_variance: Array, widest: float) -> tuple[Array, Array]:
    """(59) and (60): the Gaussian that turns the looks into this posterior, with its variance and its mean bounded."""
    kept = np.maximum(1 - variance / look_variance, 1e-12)
    message_variance = np.minimum(np.maximum(variance / kept, _SHARPEST * look_variance), widest)
    shift = (message_variance / look_variance)[:, None] * (mean - looks)
    reach = _FARTHEST * np.sqrt(message_variance)[:, None]
    return mean + shift * (reach / np.maximum(abs(shift), reach)), message_variance
