"""One state of ASSBL: blocks of the adaptive dictionary D(r), and what a solver has learned of their gains."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fresnelops.operators import Dense, Posterior
from fresnelops.operators.arrays import Array, power

from ...fitting.descent import levenberg_marquardt
from ...sparse.problem import GaussianSolution, Problem, Solution, largest
from ...sparse.solver import Solver
from ..free_gains import FreeGains
from ..reporting import Status, summarise
from ..result import Estimate

_FAINTEST = 1e-12  # the prior variance of a gain that the solver has pruned, as a share of `unit`


@dataclass(frozen=True, eq=False)
class Blocks:
    """y = Ψ z + noise with Ψ = Wᴴ D(r), and z Gaussian with the variances that a solver learns.

    Attributes:
        problem: The problem on the polar dictionary, which is searched for new blocks.
        unit: The squared gain with which one fully visible block would explain all of y.
        solution: The solver's latest solution, with an entry for each block and subarray.
    """

    problem: Problem
    unit: float
    fit: FreeGains
    solution: Solution

    @property
    def noise_variance(self) -> float:
        return self.problem.noise(self.solution.noise_variance * self.problem.y.size)

    @cached_property
    def prior_variance(self) -> Array:
        return np.maximum(self.solution.learned_variance, _FAINTEST * self.unit).reshape(self.fit.ridge.shape)

    @cached_property
    def posterior(self) -> Posterior:
        """The posterior of z. It uses Woodbury's identity if there are more gains than outputs."""
        return Dense(self.fit.seen).posterior(self.problem.y, self.prior_variance.ravel(), self.noise_variance)

    @property
    def gains(self) -> Array:
        """Blocks × subarrays."""
        return self.posterior.mean.reshape(self.prior_variance.shape)

    @cached_property
    def residual(self) -> Array:
        return self.problem.y - self.fit.seen @ self.posterior.mean

    def solved(self, solver: Solver) -> Blocks:
        """The state after running the solver from the latest solution."""
        y, noise = self.problem.y, self.problem.noise_variance
        solution = solver.solve(self.fit.seen, y, noise_variance=noise, start=self.solution)
        if np.isnan(solution.noise_variance):  # an exact fit leaves no residual to estimate it from
            solution = solver.solve(self.fit.seen, y, noise_variance=self.noise_variance, start=self.solution)
        return replace(self, solution=solution)

    def with_blocks(self, geometry: Array, variances: Array) -> Blocks:
        """With more blocks, at these angles and curvatures (2 × blocks), and with these variances on every subarray."""
        old, added = self.solution, variances.repeat(self.fit.ridge.shape[1])
        extended = {"x": np.append(old.x, 0 * added)[:, None], "variance": np.append(old.variance, added)}
        if isinstance(old, GaussianSolution):
            extended["next_prior"] = np.append(old.next_prior, added)
        ridge = np.append(self.fit.ridge, self.noise_variance / added).reshape(-1, self.fit.ridge.shape[1])
        fit = replace(self.fit, geometry=np.concatenate([self.fit.geometry, geometry], axis=1), ridge=ridge)
        return replace(self, fit=fit, solution=replace(old, **extended))  # type: ignore[arg-type]

    def adapted(self, steps: int, dominant: int | None = None) -> Blocks:
        """The state after refining the angles and ranges of all blocks, or of the `dominant` strongest ones."""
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
