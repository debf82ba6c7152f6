"""Sparse Bayesian learning for signals that are spread over many columns."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh, get_blas_funcs

from fresnelops.operators.arrays import Array, like, power
from fresnelops.operators.budget import TILE_ENTRIES, tiles

from .problem import NOISE_FLOOR, Problem, Solution, largest, row_power
from .solver import Solver

# As a share of the data's power; starting high lets strong columns converge before weak ones fit noise.
_FIRST_NOISE = 0.5
_OVERFIT = 1.4  # inflates the fit's degrees of freedom, because the variances were learned from the same data
_FADED = 0.05  # a column is dropped, for speed, below this fraction of the columns' mean degrees of freedom
_SINGLE_PRECISION_NOISE = 2e-3  # as a share of the data's power; below it, rounding would exceed the noise
_COLUMNS_A_ROW = 8
_SEARCHED_SIDES = 8


class SharedFit(NamedTuple):
    """The `columns` in use, and for each problem their means (columns × right-hand sides) and mean variances."""

    columns: Array
    means: list[Array]
    variances: list[Array]
    noise_variance: float
    converged: bool


def working_columns(rows: int, problems: int) -> int:
    """The largest number of columns that `DenseSBL` stores for each of `problems` problems with `rows` rows."""
    return max(_COLUMNS_A_ROW * rows, TILE_ENTRIES // (rows * problems**2))


@dataclass(frozen=True, kw_only=True)
class DenseSBL(Solver):
    """SBL without a detection threshold, for an X that is compressible but not sparse.

    `SBL` would prune most of such a signal. Here entry (i, k) of X has the prior variance γᵢ λₖ, and both factors are
    learned. With C = A Γ Aᴴ + σ²I and sums over the right-hand sides, the update is γᵢ ← γᵢ |aᵢᴴC⁻¹y|²/(aᵢᴴC⁻¹aᵢ). Run
    to convergence it would fit the noise, so the solver stops once its noise estimate has settled. `blocks` has no
    effect.

    An iteration costs O(R² S) for R rows and S stored columns, in single precision if the SNR allows. S is at most 8 R,
    or as many as fill 8 MiB if that is more. From a larger operator the solver stores the columns most correlated with
    the residual, and exchanges them during the fit.

    Attributes:
        penalty: A column's variance grows only if its squared correlation is 1 + `penalty` times the expected one. The
            penalty is divided by the effective number of right-hand sides.
        min_iterations: The solver does not converge before this many iterations.
    """

    max_iterations: int = 40
    penalty: float = 0.7
    min_iterations: int = 8

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 <= self.penalty < np.inf:
            raise ValueError(f"penalty must be finite and not negative, and is {self.penalty}")

    def steps(self, problem: Problem) -> Iterator[Solution]:
        for fit in self.shared_steps([problem]):
            x, variance = problem.zeros(), np.zeros(problem.operator.shape[1])
            x[fit.columns], variance[fit.columns] = fit.means[0], fit.variances[0]
            yield Solution(x, variance, fit.noise_variance, fit.converged)

    def shared_steps(self, problems: Sequence[Problem]) -> Iterator[SharedFit]:
        """Iterate on several problems that share γ and σ². Their operators have one shape, and some y is nonzero."""
        first, (rows, total) = problems[0], problems[0].operator.shape
        level = sum(problem.y_energy for problem in problems) / sum(problem.y.size for problem in problems)
        units, room = np.sqrt(first.inverse_energies), working_columns(rows, len(problems))
        parts = [_Part(problem, units, level) for problem in problems]
        columns, prior, noise = np.zeros(0, np.intp), np.zeros(0), _FIRST_NOISE
        for iteration in count(1):
            if iteration == 1 or (total > room and iteration < self.min_iterations):
                matches = np.sum([part.matches() for part in parts], axis=0) if total > room else np.ones(total)
                matches[columns] = -1
                added = largest(matches, room if iteration == 1 else 2 * rows)
                added = np.sort(added[matches[added] >= 0])
                variance = rows / len(added) if iteration == 1 else np.median(prior)
                columns, prior = np.r_[columns, added], np.r_[prior, np.full(len(added), variance)]
                for part in parts:
                    part.add(added)
            for part in parts:
                part.factorise(prior, precise=noise < _SINGLE_PRECISION_NOISE)
            previous = noise
            if iteration > 1:
                noise = _balanced(parts, noise, None if first.noise_variance is None else first.noise_variance / level)
            shown, expected, means, variances = zip(*(part.posterior(prior, noise) for part in parts), strict=True)
            scale = np.sqrt(level) * units[columns]
            yield SharedFit(
                columns,
                [mean * scale[:, None] for mean in means],
                [variance * scale**2 for variance in variances],
                noise * level,
                iteration >= self.min_iterations and noise > 0.8 * previous,
            )

            powers, chance = np.concatenate([part.powers for part in parts]), sum(expected) + 1e-300
            prior = prior * sum(shown) / chance / (1 + self.penalty * (powers @ powers) / powers.sum() ** 2)
            shares = prior * chance
            kept = np.sort(largest(shares, min(room, int(np.sum(shares >= _FADED * shares.mean())))))
            columns, prior = columns[kept], prior[kept]
            for part in parts:
                part.atoms = part.atoms[kept]


class _Part:
    """One problem, normalised to unit column norms and unit data power, with the eigendecomposition of A Γ Aᴴ."""

    def __init__(self, problem: Problem, units: Array, level: float) -> None:
        self.operator, self.units = problem.operator, units
        self.y = problem.y / np.sqrt(level)
        self.atoms = np.zeros((0, len(self.y)), np.complex64 if problem.share == 1 else np.float32)  # one in each row
        self.powers = power(self.y).mean(axis=0) + NOISE_FLOOR  # λ
        self.unexplained = self.y  # C⁻¹Y

    def matches(self) -> Array:
        sides = largest(self.powers, _SEARCHED_SIDES)
        weighted = self.unexplained[:, sides] * np.sqrt(self.powers[sides])
        return row_power(self.operator.rmatmat(weighted)) * self.units**2

    def add(self, columns: Array) -> None:
        # Asked for many columns at once, an operator computes all of its rows, which is wasted on a small share.
        few = 3 * len(columns) < len(self.units) and len(columns) <= _COLUMNS_A_ROW * len(self.y)
        groups = [columns[tile] for tile in tiles(len(columns), 1, 2 * len(self.y))] if few else [columns]
        atoms = [(self.operator.columns(group) * self.units[group]).T for group in groups]
        self.atoms = np.concatenate([self.atoms, *atoms], dtype=self.atoms.dtype)

    def factorise(self, prior: Array, precise: bool) -> None:
        self.atoms = like(self.atoms, self.y) if precise else self.atoms
        largest_variance = prior.max() or 1.0
        scaled = self.atoms * like(np.sqrt(prior / largest_variance), self.atoms)[:, None]
        rank_update = get_blas_funcs("herk" if scaled.dtype.kind == "c" else "syrk", (scaled,))
        values, self.vectors = eigh(rank_update(1.0, scaled.T, lower=True), driver="evd", check_finite=False)
        self.values = largest_variance * values.astype(float).clip(8 * np.finfo(values.dtype).eps * values[-1])[:, None]
        self.rotated = self.vectors.conj().T @ self.y
        self.energies = power(self.rotated)

    def weights(self, noise: float) -> Array:
        """The eigenvalues of C⁻¹, for each right-hand side."""
        return 1 / (self.values * self.powers + noise)

    def posterior(self, prior: Array, noise: float) -> tuple[Array, Array, Array, Array]:
        """Each column's squared correlation with C⁻¹Y, its expected value, and its posterior means and variance."""
        weights = self.weights(noise)
        self.unexplained = self.vectors @ like(weights * self.rotated, self.atoms)
        matched = (self.atoms @ self.unexplained.conj()).conj()
        moments = weights @ np.c_[self.powers, self.powers**2]
        expected, determined = (power(self.atoms @ self.vectors.conj()) @ like(moments, self.atoms)).T.astype(float)
        variance = (prior * (self.powers.sum() - prior * determined)).clip(0) / len(self.powers)
        return power(matched) @ self.powers, expected, prior[:, None] * self.powers * matched, variance


def _balanced(parts: list[_Part], noise: float, given: float | None) -> float:
    """Update every λ toward its maximum-likelihood value at the current γ, and return the next noise variance."""
    # A given noise variance is also approached from above.
    noise = noise if given is None else max(given, noise / 10, NOISE_FLOOR)
    for _ in range(3):
        for part in parts:
            weights = part.weights(noise)
            signal = part.values * weights
            ratio = (signal * weights * part.energies).sum(axis=0) / (signal.sum(axis=0) + 1e-300)
            part.powers = part.powers * np.sqrt(ratio) + NOISE_FLOOR
        # γ alone carries the scale, or λ would grow to undo the penalty.
        mean = np.concatenate([part.powers for part in parts]).mean()
        for part in parts:
            part.powers /= mean
        if given is None:
            shares = noise * np.hstack([part.weights(noise) for part in parts])
            left, free = np.mean(shares**2 * np.hstack([part.energies for part in parts])), shares.mean()
            learned = left / max(1 - _OVERFIT * (1 - free), 0.5 * free)
            noise = max(noise * float(learned / noise) ** (1 / 3), NOISE_FLOOR)
    return noise
