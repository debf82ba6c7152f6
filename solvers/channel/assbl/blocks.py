"""One state of ASSBL: blocks of the adaptive dictionary D(r), their hyperparameters and the noise."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fresnelops.operators import Dense, Posterior
from fresnelops.operators.arrays import Array, energy, power

from ...fitting.descent import levenberg_marquardt
from ...sparse.problem import Problem, largest
from ..free_gains import FreeGains
from ..reporting import Status, summarise
from ..result import Estimate
from .hierarchy import Hyperparameters


@dataclass(frozen=True, eq=False)
class Blocks:
    """y = Ψ z + noise with Ψ = Wᴴ D(r).

    Attributes:
        problem: y on the polar grid, which is where new blocks come from.
        unit: The squared gain with which one fully visible block would explain all of y.
    """

    problem: Problem
    unit: float
    fit: FreeGains
    hyperparameters: Hyperparameters
    noise_variance: float

    @cached_property
    def prior_variance(self) -> Array:
        return self.unit * self.hyperparameters.variance

    @cached_property
    def posterior(self) -> Posterior:
        """The E-step, which goes through Woodbury's identity once there are more gains than outputs."""
        return Dense(self.fit.seen).posterior(self.problem.y, self.prior_variance.ravel(), self.noise_variance)

    @property
    def gains(self) -> Array:
        """Blocks × subarrays."""
        return self.posterior.mean.reshape(self.prior_variance.shape)

    @cached_property
    def residual(self) -> Array:
        return self.problem.y - self.fit.seen @ self.posterior.mean

    def after_em(self, steps: int = 1) -> Blocks:
        state = self
        for _ in range(steps):
            variance = state.posterior.variance.reshape(state.prior_variance.shape)
            spread = state.noise_variance * (1 - variance / state.prior_variance).sum()  # tr ΨΣΨᴴ
            state = replace(
                state,
                hyperparameters=state.hyperparameters.maximised((power(state.gains) + variance) / self.unit),
                noise_variance=self.problem.noise(energy(state.residual) + spread),
            )
        return state

    def with_block(self, geometry: Array, variance: float) -> Blocks:
        """With one more block, at this angle and curvature."""
        own = self.hyperparameters.prior.flat(np.array([variance / self.unit]), self.fit.ridge.shape[1])
        hyperparameters = self.hyperparameters.joined(own)
        geometry = np.concatenate([self.fit.geometry, geometry[:, None]], axis=1)
        fit = replace(self.fit, geometry=geometry, ridge=self.noise_variance / (self.unit * hyperparameters.variance))
        return replace(self, fit=fit, hyperparameters=hyperparameters)

    def adapted(self, steps: int, dominant: int | None = None) -> Blocks:
        """After moving the angles and ranges of all blocks, or of the `dominant` ones, with their gains re-solved."""
        fit = self.fit.with_ridge(self.noise_variance / self.prior_variance)
        if dominant is None:
            return replace(self, fit=levenberg_marquardt(fit, steps, 0.5 * self.noise_variance))
        chosen = largest(power(self.gains).sum(axis=1), dominant)
        part = fit.only(chosen)
        part = replace(part, y=self.residual + part.seen @ self.gains[chosen].reshape(-1, 1))
        part = levenberg_marquardt(part, steps, 0.5 * self.noise_variance)
        geometry = fit.geometry.copy()
        geometry[:, chosen] = part.geometry
        moved, seen = replace(fit, geometry=geometry), fit.seen.reshape(-1, *fit.ridge.shape).copy()
        seen[:, chosen] = part.seen.reshape(len(seen), len(chosen), -1)
        vars(moved)["seen"] = seen.reshape(len(seen), -1)
        return replace(self, fit=moved)

    def estimate(self, iterations: int, converged: bool) -> Estimate:
        fit, gains = self.fit, self.gains
        strength = power(gains).sum(axis=1)
        shown = np.flatnonzero(strength > 1e-3 * strength.max(initial=0))
        peaks = gains[shown, abs(gains[shown]).argmax(axis=1)]
        visibility = abs(gains[shown] / peaks[:, None])[:, fit.dictionary.labels]
        cube = fit.dictionary.matvec(gains.ravel())[None, None]
        status = Status(self.noise_variance, converged, iterations)
        return summarise(fit.measurement, cube, status, fit.wavefronts[shown], peaks[None], visibility)
