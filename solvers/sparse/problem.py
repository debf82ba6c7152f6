"""The input and the output of every solver: `Problem` and `Solution`."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import gammainccinv

from fresnelops.operators import Operator, Posterior
from fresnelops.operators.arrays import Array, energy, power

NOISE_FLOOR = 1e-10
"""The smallest noise variance that a solver uses, as a share of the data's power. It keeps factorisations stable."""

MOST_FITTED = 0.95
"""The most degrees of freedom, as a share of the rows, at which a fit's residual is used to estimate the noise."""


@dataclass(frozen=True, eq=False)
class Solution:
    """An estimate of x in y = A x + noise.

    Attributes:
        x: One entry per column of A, or columns × right-hand sides, in the precision of y.
        variance: The posterior variance of each row of x; zero where the solver has ruled that row out.
        noise_variance: Per entry of y, given or learned.
        converged: Whether the solver stopped by its own criterion, and not at `max_iterations`.
        iterations: Iterations run.
        approximate_variance: Whether `variance` comes from random probes or a diagonal approximation.
    """

    x: Array
    variance: Array
    noise_variance: float
    converged: bool = False
    iterations: int = 0
    approximate_variance: bool = False

    @property
    def support(self) -> Array:
        """The rows of x that are not zero."""
        return nonzero_rows(self.x)

    @property
    def learned_variance(self) -> Array:
        """The prior variance of each row that this solution suggests: by default |x|² plus its variance."""
        return (power(self.x) if self.x.ndim == 1 else row_power(self.x) / self.x.shape[1]) + self.variance

    @classmethod
    def from_posterior(cls, posterior: Posterior, noise_variance: float, converged: bool) -> Solution:
        return cls(posterior.mean, posterior.variance, noise_variance, converged, 0, not posterior.exact)


@dataclass(frozen=True, eq=False, kw_only=True)
class GaussianSolution(Solution):
    """The posterior under a Gaussian prior with the variances `prior`. `next_prior` holds their updated values."""

    prior: Array
    log_evidence: float
    next_prior: Array

    @property
    def learned_variance(self) -> Array:
        return self.next_prior


@dataclass(frozen=True, eq=False)
class Problem:
    """A validated problem Y = A X + noise, with the computations that solvers share. All thresholds are relative.

    Attributes:
        y: Rows × right-hand sides, in double precision, and complex if the operator is.
        noise_variance: None where it is to be learned.
        blocks: Each column's block, numbered from 0; None where every column stands alone.
        start: An earlier solution to continue from, with `x` as columns × right-hand sides.
    """

    operator: Operator
    y: Array
    noise_variance: float | None = None
    blocks: Array | None = None
    start: Solution | None = None

    @cached_property
    def y_energy(self) -> float:
        return energy(self.y)

    @cached_property
    def column_energies(self) -> Array:
        """‖a‖² of every column."""
        return np.square(self.operator.column_norms(), dtype=float)

    @cached_property
    def inverse_energies(self) -> Array:
        """1/‖a‖², and zero for a column of zeros."""
        energies = self.column_energies
        return 1 / energies if energies.all() else (energies > 0) / np.where(energies > 0, energies, 1)

    @cached_property
    def block_entries(self) -> Any:
        """How many entries of X are zero or not together: one number, or one per column."""
        return self.y.shape[1] * (1 if self.blocks is None else np.bincount(self.blocks)[self.blocks])

    @property
    def block_count(self) -> int:
        return self.operator.shape[1] if self.blocks is None else int(self.blocks.max()) + 1

    @property
    def share(self) -> float:
        """1 for complex data and ½ for real data: the shape of the Gamma distribution of a Gaussian entry's power."""
        return 1.0 if self.y.dtype.kind == "c" else 0.5

    def zeros(self) -> Array:
        """An X of zeros."""
        return np.zeros((self.operator.shape[1], self.y.shape[1]), self.y.dtype)

    def pooled(self, values: Array, columns: Array | slice = slice(None)) -> Array:
        """Replace each of `values`, which belong to `columns`, by the sum over its block."""
        if self.blocks is None:
            return values
        return np.bincount(self.blocks[columns], values)[self.blocks[columns]].astype(float, copy=False)

    def residual(self, x: Array, support: Array | None = None) -> Array:
        """Y − A X. `support` saves looking for the rows of X that are not zero."""
        support = nonzero_rows(x) if support is None else support
        sparse = 8 * len(support) < len(x)
        return self.y - (self.operator.combination(support, x[support]) if sparse else self.operator.matmat(x))

    def matches(self, residual: Array) -> Array:
        """The energy |aᴴR|²/‖a‖² that each column a could explain of R, summed over right-hand sides and its block."""
        return self.pooled(row_power(self.operator.rmatmat(residual)) * self.inverse_energies)

    def threshold(self, false_alarms: float) -> Any:
        """The value of `matches`, in noise variances, that about `false_alarms` blocks exceed on pure noise."""
        chance = min(false_alarms / self.block_count, 0.3)
        if self.blocks is None:
            return float(gammainccinv(self.share * self.block_entries, chance)) / self.share
        sizes, of_column = np.unique(self.block_entries, return_inverse=True)
        return gammainccinv(self.share * sizes, chance)[of_column] / self.share

    def noise(self, residual_energy: float, fitted: float = 0.0) -> float:
        """The given noise variance, or its estimate from a fit of `fitted` degrees of freedom per right-hand side."""
        rows, sides = self.y.shape
        learned = residual_energy / (sides * (rows - min(fitted, MOST_FITTED * rows)))
        return max(learned if self.noise_variance is None else self.noise_variance, self.noise_floor)

    @property
    def noise_floor(self) -> float:
        return NOISE_FLOOR * self.y_energy / self.y.size

    def moments(self, solution: Solution) -> Array:
        """The solution's `learned_variance`, averaged over each block after scaling the columns to unit norm."""
        moments = solution.learned_variance
        if self.blocks is None:
            return moments * (self.column_energies > 0)
        return (
            self.pooled(moments * self.column_energies) * self.inverse_energies * self.y.shape[1] / self.block_entries
        )

    def least_squares(self, support: Array, noise_variance: float | None = None) -> Posterior:
        """Least squares on these columns, with its variances at `noise_variance`, or per unit of noise variance."""
        return self.operator.posterior(self.y, self.flat_prior(support, noise_variance or 1.0), noise_variance or 1.0)

    def flat_prior(self, support: Array, noise_variance: float = 1.0) -> Array:
        """A nearly flat prior on these columns. It equals a ridge of 1e-12, so dependent columns get finite gains."""
        flat = np.zeros(self.operator.shape[1])
        flat[support] = 1e12 * noise_variance * self.inverse_energies[support]
        return flat


def nonzero_rows(values: Array) -> Array:
    return np.flatnonzero(values.astype(bool) if values.size == len(values) else values.any(axis=1))


def row_power(values: Array) -> Array:
    """|values|², summed along each row."""
    return power(values[:, 0]) if values.shape[1] == 1 else power(values).sum(axis=1)


def largest(values: Array, count: int) -> Array:
    """The indices of the `count` largest values, largest first."""
    if count == 1:
        return np.array([values.argmax()])
    chosen = np.argpartition(values, -count)[-count:] if count < len(values) else np.arange(len(values))
    return chosen[np.argsort(-values[chosen], kind="stable")]


def weakest_failures(standing: Array) -> Array:
    """A mask of the weakest third of the entries below 1.

    Not all are dropped at once, because two columns that share one signal both fail, and one must stay.
    """
    failing = np.sort(standing[standing < 1])
    return standing <= (failing[len(failing) // 3] if len(failing) else -1)
