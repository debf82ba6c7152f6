"""Subspace-constrained variational Bayesian inference (VBI). Equation numbers are the TS-JBE paper's."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from math import lgamma, log
from typing import Any

import numpy as np
from scipy.special import digamma, expit

from fresnelops.operators.arrays import Array, energy

from .omp import greedy_start
from .problem import Problem, Solution, row_power
from .subspaces import EnergySubspace, NoiseSubspace
from .thorough import SparseSolver


@dataclass(frozen=True, kw_only=True)
class ThreeLayerPrior:
    """(18)-(22): support s ~ Bernoulli(λ), precision ρ ~ Γ(a, b) where s = 1 and Γ(ā, b̄) elsewhere, x ~ CN(0, 1/ρ).

    x is scaled so that one column with a gain of 1 has the energy of y.

    Attributes:
        activity: λ, the prior probability that an entry is active.
        shape, rate: a and b, for active entries.
        idle_shape, idle_rate: ā and b̄, for inactive entries.
    """

    activity: float = 0.01
    shape: float = 1.0
    rate: float = 0.1
    idle_shape: float = 1.0
    idle_rate: float = 1e-5

    def precision(self, support: Any, moments: Array, weight: Any) -> tuple[Array, Array]:
        """Shape and rate of q(ρ), (34), from ⟨s⟩ and ⟨|x|²⟩. `weight` is 1 for a complex entry and ½ for a real one."""
        return (
            support * (self.shape - self.idle_shape) + (self.idle_shape + weight),
            support * (self.rate - self.idle_rate) + (self.idle_rate + moments),
        )

    def support(self, shape: Array, rate: Array) -> Array:
        """⟨s⟩ of (35), from q(ρ)."""
        constant = (
            log(self.activity / (1 - self.activity))
            + (self.shape * log(self.rate) - lgamma(self.shape))
            - (self.idle_shape * log(self.idle_rate) - lgamma(self.idle_shape))
        )
        by_logarithm = (self.shape - self.idle_shape) * (digamma(shape) - np.log(rate))
        return expit(constant + by_logarithm - (self.rate - self.idle_rate) * shape / rate)


@dataclass(frozen=True, kw_only=True)
class VBI(SparseSolver):
    """Variational Bayesian inference with a `ThreeLayerPrior`, which inverts a matrix only on a subset of the columns.

    It updates in turn the posteriors of x, its precisions ρ, its support s and the noise precision κ. An iteration
    costs three products, O(S³) for the S columns of the subspace, and two products per gradient step. Without a `start`
    it begins from a quick OMP.

    Attributes:
        prior: The hyperparameters of the three layers.
        subspace: The rule that selects the columns of the subspace.
        group_size: The size of groups of consecutive columns, such as one column of a matrix X. Only one entry of a
            group enters the subspace at a time.
        gradient_steps: The number of steps of TS-JBE's (39). With none, x is zero outside the subspace and exact on it.
            With some, every entry is updated and has the diagonal variance of (33), and inactive entries fit noise.
        tolerance: Stop when the relative change of x is below this.
    """

    prior: ThreeLayerPrior = field(default_factory=ThreeLayerPrior)
    subspace: NoiseSubspace | EnergySubspace = field(default_factory=NoiseSubspace)
    group_size: int = 1
    gradient_steps: int = 0
    tolerance: float = 1e-3

    def sparse_steps(self, problem: Problem) -> Iterator[Solution]:
        start, (_, count), sides = greedy_start(problem), problem.operator.shape, problem.y.shape[1]
        x, variance, subspace = start.x, start.variance, start.support
        subspace = subspace[problem.column_energies[subspace] > 0]
        noise = problem.noise(start.noise_variance * problem.y.size)
        support = np.full(count, 0.0 if self.gradient_steps else 1.0)
        dropped_before, barred = np.zeros(count, bool), subspace[:0]
        while True:
            previous, before = x, subspace
            subspace, guesses = self.subspace.select(problem, x, subspace, barred, noise, self.group_size)
            live = np.flatnonzero(problem.column_energies) if self.gradient_steps else subspace
            if x is start.x:
                support[subspace] = 1

            moments = np.empty(count)
            moments[live] = row_power(x[live]) + sides * variance[live]
            admitted = subspace[len(subspace) - len(guesses) :]
            moments[admitted] = guesses
            unit = problem.y_energy / (sides * problem.column_energies[live])
            weight = problem.block_entries if problem.blocks is None else problem.block_entries[live]
            shape, rate = self.prior.precision(
                support[live], problem.share * problem.pooled(moments[live] / unit, live), problem.share * weight
            )
            support[live] = self.prior.support(shape, rate)
            prior = np.zeros(count)
            prior[live] = unit * rate / shape

            confined = prior * np.isin(np.arange(count), subspace) if self.gradient_steps else prior
            x, variance, _, exact = problem.operator.posterior(problem.y, confined, noise)  # (37)
            if self.gradient_steps:
                precision = np.divide(1, prior, out=np.ones(count), where=prior > 0)
                x = descend(problem, x, precision, noise, self.gradient_steps)
                variance = (prior > 0) / (precision + problem.column_energies / noise)  # (33)
            if problem.noise_variance is None:  # (36), with Γ(0, 0) for κ: tr AΣAᴴ = σ² Σ (1 − Σᵢᵢ/γᵢ)
                spread = noise * sides * (1 - variance[live] / prior[live]).sum()
                noise = problem.noise(energy(problem.residual(x)) + spread)

            failed = self.subspace.failures(problem, subspace, x, variance)
            dropped, settled = subspace[failed], len(subspace) == len(before) and previous is not start.x
            x[dropped], variance[dropped] = 0, 0
            # A column on the threshold could come and go for ever, so it gets two chances.
            barred = np.concatenate([barred, dropped[dropped_before[dropped]]])
            dropped_before[dropped] = True
            settled = settled and not len(dropped) and energy(x - previous) <= self.tolerance**2 * energy(previous)
            subspace = subspace[~failed]
            yield Solution(x, variance, noise, settled, 0, bool(self.gradient_steps) or not exact)


def descend(problem: Problem, x: Array, precision: Array, noise: float, steps: int) -> Array:
    """(39): steepest descent on ‖y − A x‖²/σ² + Σ ρ|x|², with the exact step length."""
    residual = problem.residual(x)
    for _ in range(steps):
        downhill = problem.operator.rmatmat(residual) / noise - precision[:, None] * x
        if not downhill.any():
            break
        observed = problem.operator.matmat(downhill)
        length = energy(downhill) / (energy(observed) / noise + precision @ row_power(downhill))
        x, residual = x + length * downhill, residual - length * observed
    return x
