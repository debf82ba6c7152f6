"""ASSBL's EM and hierarchical prior. The paper's updates were not available, so these are our derivation."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from fresnelops.operators.arrays import Array, energy

from .omp import pursuit
from .problem import GaussianSolution, Problem, Solution, row_power
from .sbl import coupled
from .thorough import SparseSolver


@dataclass(frozen=True, kw_only=True)
class HierarchicalPrior:
    """ASSBL's prior: z_ug ~ CN(0, γ_u/η_ug), with η_ug = α_ug + β (α_u,g−1 + α_u,g+1).

    z_ug is entry g of block u, scaled so that one block with entries of 1 would have the energy of y. The block's scale
    is γ_u ~ Γ(1, λ), and the local precisions are α_ug ~ Γ(1, ζ_u).

    Attributes:
        coupling: β, the weight of the neighbours' precisions.
        block_rate, local_rate: λ and ζ, or their initial values if they are learned.
        learn_rates: Whether λ and ζ are learned, under Γ(1, 1) priors.
    """

    coupling: float = 0.3
    block_rate: float = 0.0
    local_rate: float = 1e-4
    learn_rates: bool = False

    def flat(self, variance: Array, length: int) -> Hyperparameters:
        """Hyperparameters that give every entry of block u about the variance `variance[u]`."""
        alpha = np.full((len(variance), length), 1 / (1 + 2 * self.coupling))
        return Hyperparameters(self, variance, alpha, self.block_rate, np.full(len(variance), self.local_rate))


@dataclass(frozen=True, eq=False)
class Hyperparameters:
    """γ (blocks), α (blocks × length), λ and ζ (blocks)."""

    prior: HierarchicalPrior
    gamma: Array
    alpha: Array
    block_rate: float
    local_rate: Array

    @property
    def variance(self) -> Array:
        """The prior variances γ_u/η_ug, blocks × length."""
        return self.gamma[:, None] / coupled(self.alpha, self.prior.coupling)

    @property
    def log_density(self) -> float:
        """ln p(γ, α, λ, ζ) up to a constant. With the log evidence it is the objective that EM raises."""
        value = -self.block_rate * self.gamma.sum() - self.local_rate @ self.alpha.sum(axis=1)
        if self.prior.learn_rates:
            value += len(self.gamma) * np.log(self.block_rate) - self.block_rate
            value += (self.alpha.shape[1] * np.log(self.local_rate) - self.local_rate).sum()
        return float(value)

    def maximised(self, moments: Array) -> Hyperparameters:
        """The M-step from e = |μ|² + diag Σ: γ, λ and ζ exactly, and α by maximising a minorant."""
        coupling, (blocks, length) = self.prior.coupling, moments.shape
        eta = coupled(self.alpha, coupling)
        weighted = (eta * moments).sum(axis=1)
        gamma = 2 * weighted / (length + np.sqrt(length**2 + 4 * self.block_rate * weighted))
        nu = coupled(moments, coupling)
        alpha = self.alpha * coupled(1 / eta, coupling) / (nu / gamma[:, None] + self.local_rate[:, None])
        if not self.prior.learn_rates:
            return Hyperparameters(self.prior, gamma, alpha, self.block_rate, self.local_rate)
        return Hyperparameters(self.prior, gamma, alpha, blocks / (1 + gamma.sum()), length / (1 + alpha.sum(axis=1)))

    def joined(self, other: Hyperparameters) -> Hyperparameters:
        """These blocks, followed by the other's."""
        gamma, alpha = np.concatenate([self.gamma, other.gamma]), np.concatenate([self.alpha, other.alpha])
        return Hyperparameters(self.prior, gamma, alpha, self.block_rate, np.append(self.local_rate, other.local_rate))


@dataclass(frozen=True, eq=False, kw_only=True)
class HierarchicalSolution(GaussianSolution):
    """A solution with EM's state: the `hyperparameters` of the blocks `fitted`, and the `unit` that scales |z|²."""

    hyperparameters: Hyperparameters
    fitted: Array
    unit: float


@dataclass(frozen=True, kw_only=True)
class HierarchicalSBL(SparseSolver):
    """ASSBL's EM algorithm for `blocks` of equal length, each with a scale and with coupled neighbouring entries.

    EM runs on the blocks of `start` and on those that a quick OMP adds. It learns which entries of a block are
    significant, and prunes nothing. An iteration costs one `Operator.posterior` on those blocks.

    Attributes:
        prior: The hierarchical prior and its rates.
        tolerance: Stop when the relative change of x is below this.
    """

    prior: HierarchicalPrior = field(default_factory=HierarchicalPrior)
    tolerance: float = 1e-3

    def sparse_steps(self, problem: Problem) -> Iterator[Solution]:
        members, sides = _members(problem), problem.y.shape[1]
        hyperparameters, fitted, unit, noise = self._first(problem, members)
        columns, prior, previous = members[fitted], np.zeros(problem.operator.shape[1]), None
        prior[columns] = unit * hyperparameters.variance
        while True:
            mean, variance, log_evidence, exact = problem.operator.posterior(problem.y, prior, noise)
            if problem.noise_variance is None:
                trace = noise * (1 - variance[columns] / prior[columns]).sum()  # tr A Σ Aᴴ
                noise = problem.noise(energy(problem.residual(mean)) + sides * trace)
            hyperparameters = hyperparameters.maximised((row_power(mean) / sides + variance)[columns] / unit)
            learned = np.zeros(len(prior))
            learned[columns] = unit * hyperparameters.variance
            settled = previous is not None and energy(mean - previous) <= self.tolerance**2 * energy(previous)
            yield HierarchicalSolution(
                *(mean, variance, noise, settled, 0, not exact),
                prior=prior,
                log_evidence=log_evidence,
                next_prior=learned,
                hyperparameters=hyperparameters,
                fitted=fitted,
                unit=unit,
            )
            prior, previous = learned, mean

    def _first(self, problem: Problem, members: Array) -> tuple[Hyperparameters, Array, float, float]:
        """The initial hyperparameters, their blocks, their unit and the noise variance. New blocks start flat."""
        start, length = problem.start, members.shape[1]
        found = start if start and start.learned_variance.all() else pursuit(problem)
        levels = np.maximum(found.learned_variance, start.learned_variance if start else 0)[members].mean(axis=1)
        if isinstance(start, HierarchicalSolution) and start.hyperparameters.alpha.shape[1] == length:
            hyperparameters, fitted, unit = start.hyperparameters, start.fitted, start.unit
        else:
            unit = problem.y_energy * len(members) / (problem.y.shape[1] * problem.column_energies.sum() or 1.0)
            hyperparameters, fitted = self.prior.flat(np.zeros(0), length), np.zeros(0, int)
        levels[fitted] = 0
        if len(added := levels.nonzero()[0]):
            fitted = np.concatenate([fitted, added])
            hyperparameters = hyperparameters.joined(self.prior.flat(levels[added] / unit, length))
        return hyperparameters, fitted, unit, problem.noise(found.noise_variance * problem.y.size)


def _members(problem: Problem) -> Array:
    """Blocks × their columns."""
    if problem.blocks is None:
        return np.arange(problem.operator.shape[1])[:, None]
    if np.ptp(sizes := np.bincount(problem.blocks)):
        raise ValueError(f"HierarchicalSBL needs blocks of one length, and these have {sizes.min()} to {sizes.max()}")
    return np.argsort(problem.blocks, kind="stable").reshape(len(sizes), -1)
