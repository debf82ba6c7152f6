"""ASSBL's hierarchical prior and its M-step. The paper's updates were not available, so these are our derivation."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from fresnelops.operators.arrays import Array

from ...sparse.sbl import coupled


@dataclass(frozen=True, kw_only=True)
class HierarchicalPrior:
    """z_ug ~ CN(0, γ_u/η_ug) with η_ug = α_ug + β (α_u,g−1 + α_u,g+1), γ_u ~ Γ(1, λ) and α_ug ~ Γ(1, ζ_u).

    z is in units in which one fully visible block would explain all of y with gains of 1.

    Attributes:
        coupling: β.
        block_rate, local_rate: λ and ζ, or their first values where they are learned.
        learn_rates: Whether λ and ζ are learned, under Γ(1, 1) priors.
    """

    coupling: float = 0.3
    block_rate: float = 0.0
    local_rate: float = 1e-4
    learn_rates: bool = False

    def flat(self, variance: Array, subarrays: int) -> Hyperparameters:
        """Blocks with about these variances on every subarray."""
        alpha = np.full((len(variance), subarrays), 1 / (1 + 2 * self.coupling))
        return Hyperparameters(self, variance, alpha, self.block_rate, np.full(len(variance), self.local_rate))


@dataclass(frozen=True, eq=False)
class Hyperparameters:
    """γ (blocks), α (blocks × subarrays), λ and ζ (blocks)."""

    prior: HierarchicalPrior
    gamma: Array
    alpha: Array
    block_rate: float
    local_rate: Array

    @property
    def variance(self) -> Array:
        """The diagonal of Ω, blocks × subarrays."""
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
        coupling, (blocks, subarrays) = self.prior.coupling, moments.shape
        eta = coupled(self.alpha, coupling)
        weighted = (eta * moments).sum(axis=1)
        gamma = 2 * weighted / (subarrays + np.sqrt(subarrays**2 + 4 * self.block_rate * weighted))
        nu = coupled(moments, coupling)
        alpha = self.alpha * coupled(1 / eta, coupling) / (nu / gamma[:, None] + self.local_rate[:, None])
        if not self.prior.learn_rates:
            return Hyperparameters(self.prior, gamma, alpha, self.block_rate, self.local_rate)
        return Hyperparameters(
            self.prior, gamma, alpha, blocks / (1 + gamma.sum()), subarrays / (1 + alpha.sum(axis=1))
        )

    def joined(self, other: Hyperparameters) -> Hyperparameters:
        """These blocks, followed by the other's."""
        gamma, alpha = np.concatenate([self.gamma, other.gamma]), np.concatenate([self.alpha, other.alpha])
        return Hyperparameters(self.prior, gamma, alpha, self.block_rate, np.append(self.local_rate, other.local_rate))
