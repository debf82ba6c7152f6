"""The posterior of a linear model with independent Gaussian priors: exact if memory allows, otherwise iterative."""

from __future__ import annotations

from math import log, pi, sqrt
from typing import Any, NamedTuple, Protocol

import numpy as np
from scipy.linalg import get_blas_funcs, get_lapack_funcs
from scipy.sparse.linalg import LinearOperator, cg

from . import budget
from .arrays import Array, energy, power
from .jit import kernel

PROBES = 16
_MOST_STEPS = 1000


class LinearModel(Protocol):
    """What a posterior needs of an operator."""

    shape: tuple[int, int]
    dtype: np.dtype[Any]

    def matmat(self, X: Array) -> Array: ...

    def rmatmat(self, X: Array) -> Array: ...

    def columns(self, indices: Array) -> Array: ...

    def _normal_equations(self, indices: Array, y: Array) -> tuple[Array, Array]: ...


class Posterior(NamedTuple):
    """The posterior of X in Y = A X + noise.

    Attributes:
        mean: Columns of A × right-hand sides.
        variance: The marginal variance of each row of X.
        log_evidence: ln p(Y), the natural logarithm of the marginal likelihood.
        exact: If false, the variances were estimated from random probes, and `log_evidence` is NaN.
    """

    mean: Array
    variance: Array
    log_evidence: float
    exact: bool = True


def in_double_precision(y: Array, operator: LinearModel) -> Array:
    """`y` in the type of a posterior: complex if it or the operator is."""
    return y.astype(np.result_type(y.dtype, operator.dtype, np.float64), copy=False)


def hermitian_gram(matrix: Array) -> Array:
    """Aᴴ A. For a large complex A only one triangle is computed, which halves the work."""
    if matrix.dtype.kind != "c" or matrix.size < 1 << 14:
        return matrix.conj().T @ matrix
    triangle = get_blas_funcs("herk", (matrix,))(1.0, matrix, trans=2)
    gram = triangle + triangle.conj().T
    gram.flat[:: len(gram) + 1] /= 2
    return gram


def hadamard_gram(a: Array, b: Array) -> Array:
    """The Gram matrix of the columns aᵢ ⊗ bᵢ."""
    return hermitian_gram(a) * hermitian_gram(b)


def inverse_cholesky(matrix: Array) -> Array:
    """The lower triangular W with Wᴴ W = matrix⁻¹, for a matrix that is positive definite up to rounding."""
    if not len(matrix):  # LAPACK would print a complaint
        return matrix
    potrf, trtri = get_lapack_funcs(("potrf", "trtri"), (matrix,))
    for loading in (0, 1e-14, 1e-11, 1e-8, 1e-5):
        factor, failed = potrf(matrix + loading * np.diag(matrix.diagonal()) if loading else matrix, lower=True)
        if not failed:
            return trtri(factor, lower=True, overwrite_c=True)[0]
    raise np.linalg.LinAlgError(f"a covariance of {len(matrix)} rows is not positive definite in {matrix.dtype}")


def gaussian_posterior(operator: LinearModel, y: Array, prior_variance: Array, noise_variance: float) -> Posterior:
    """Σ = (AᴴA/σ² + Γ⁻¹)⁻¹ and μ = Σ Aᴴ Y/σ², with Γ = diag(`prior_variance`), on the S columns where Γ is nonzero.

    If S is at most the number of rows R, it costs a Gram matrix and O(S³). Otherwise it costs O(R² S), through
    Woodbury's identity. Beyond `budget.DENSE_ENTRIES` it uses conjugate gradients. It computes in the precision of `y`.
    """
    active, (rows, count) = (prior_variance != 0).nonzero()[0], operator.shape
    if len(active) * min(rows, len(active)) > budget.DENSE_ENTRIES:
        return _probed(operator, y, prior_variance, noise_variance)
    mean, variance = np.zeros((count, y.shape[1]), y.dtype), np.zeros(count)
    log_determinant, misfit = 0.0, energy(y) / noise_variance
    if len(active):
        # In units of the noise and of each prior deviation, the matrix to factor is the identity plus a Gram matrix.
        scale, noise = np.sqrt(prior_variance[active] / noise_variance, dtype=float), float(noise_variance)
        if len(active) <= rows:
            gram, matched = (np.ascontiguousarray(each, y.dtype) for each in operator._normal_equations(active, y))
            transposed = np.ascontiguousarray(inverse_cholesky(_unit_system(gram, scale).T).T)
            log_determinant, explained = _over_columns(transposed, matched, scale, noise, active, mean, variance)
            misfit -= explained
        else:
            unit_mean, unit_variance, log_determinant, misfit = _over_rows(operator, active, scale, y / sqrt(noise))
            mean[active], variance[active] = sqrt(noise) * scale[:, None] * unit_mean, noise * scale**2 * unit_variance
    share = 1.0 if y.dtype.kind == "c" else 0.5
    log_normaliser = y.size * log(pi * noise_variance / share) + y.shape[1] * log_determinant
    return Posterior(mean, variance, float(-share * (log_normaliser + misfit)))


@kernel
def _unit_system(gram: Array, scale: Array) -> Array:
    """The transpose of I + diag(scale) `gram` diag(scale), which is the order that LAPACK reads."""
    system = np.empty_like(gram)
    for i in range(len(gram)):
        for j in range(len(gram)):
            system[i, j] = np.conj(gram[i, j]) * (scale[i] * scale[j]) + (i == j)
    return system


@kernel
def _over_columns(
    transposed: Array, matched: Array, scale: Array, noise: float, active: Array, mean: Array, variance: Array
) -> tuple[float, float]:
    """Fill the active rows of `mean` and `variance` from Wᵀ, where Wᴴ W is the inverse of `_unit_system`.

    It returns that system's ln det, and the part of ‖y‖²/σ² that the active columns explain.
    """
    white, log_determinant, explained = np.zeros((matched.shape[1], len(scale)), matched.dtype), 0.0, 0.0
    for j in range(len(scale)):
        column, total = transposed[j, j:], 0.0
        for i in range(len(column)):
            total += column[i].real ** 2 + column[i].imag ** 2
        variance[active[j]], log_determinant = (
            noise * scale[j] ** 2 * total,
            log_determinant - 2 * np.log(column[0].real),
        )
        for side in range(len(white)):
            weight, target = scale[j] * matched[j, side], white[side, j:]
            for i in range(len(column)):
                target[i] += column[i] * weight
    for j in range(len(scale)):
        for side in range(len(white)):
            column, source, value = transposed[j, j:], white[side, j:], mean[active[j], side]
            for i in range(len(column)):
                value += np.conj(column[i]) * source[i]
            mean[active[j], side], explained = scale[j] * value, explained + abs(source[0]) ** 2
    return log_determinant, explained / noise


def _over_rows(operator: LinearModel, active: Array, scale: Array, y: Array) -> tuple[Array, Array, float, float]:
    # The Hermitian and triangular products do half the work of general ones, in place.
    chosen = np.asfortranarray(operator.columns(active) * scale, dtype=y.dtype)
    rank_update, triangular = get_blas_funcs(("herk" if y.dtype.kind == "c" else "syrk", "trmm"), (chosen,))
    system = rank_update(1.0, chosen, lower=True)
    system.flat[:: len(system) + 1] += 1
    whitener = inverse_cholesky(system)
    white_columns, white = triangular(1.0, whitener, chosen, lower=True, overwrite_b=True).T, whitener @ y
    parts = white_columns.view(y.real.dtype)
    variance = np.maximum(1 - np.einsum("ij,ij->i", parts, parts), np.finfo(float).eps)
    log_determinant = -2 * np.log(whitener.diagonal().real).sum()
    return (white_columns @ white.conj()).conj(), variance, log_determinant, energy(white)


def solve_covariance(
    operator: LinearModel, prior_variance: Array, noise_variance: float, y: Array, tolerance: float = 1e-9
) -> Array:
    """C⁻¹ Y for C = A Γ Aᴴ + σ²I, by conjugate gradients on all columns at once: two block products a step."""

    def covariance(flat: Array) -> Array:
        v = flat.reshape(y.shape)
        return (operator.matmat(prior_variance[:, None] * operator.rmatmat(v)) + noise_variance * v).ravel()

    sizes = np.linalg.norm(y, axis=0) + 1e-150  # so that every column meets the tolerance
    system = LinearOperator((y.size, y.size), matvec=covariance, dtype=y.dtype)
    return cg(system, (y / sizes).ravel(), rtol=tolerance, maxiter=_MOST_STEPS)[0].reshape(y.shape) * sizes


def random_signs(rng: np.random.Generator, shape: tuple[int, ...], like_values: Array) -> Array:
    """Entries of modulus one with independent phases; ±1 if `like_values` is real."""
    return (
        np.exp(2j * np.pi * rng.random(shape))
        if like_values.dtype.kind == "c"
        else 2.0 * rng.integers(2, size=shape) - 1
    )


def _probed(operator: LinearModel, y: Array, prior_variance: Array, noise_variance: float) -> Posterior:
    """The posterior by conjugate gradients on C = AΓAᴴ + σ²I, with variances from problems simulated from the prior.

    In each simulated problem, the prior variance of an entry splits into the power of its estimate and the power of its
    error. The variance is taken from the ratio of the two. Both are sums of squares, so the relative error is small
    whether the data determine that entry well or poorly.
    """
    (rows, count), rng = operator.shape, np.random.default_rng(0)

    def mean_given(data: Array) -> Array:
        weights = solve_covariance(operator, prior_variance, noise_variance, data)
        return prior_variance[:, None] * operator.rmatmat(weights)

    missed, explained = np.zeros((2, count))
    for tile in budget.tiles(PROBES, max(rows, count)):
        width = tile.stop - tile.start
        x = np.sqrt(prior_variance)[:, None] * random_signs(rng, (count, width), y)
        estimate = mean_given(operator.matmat(x) + sqrt(noise_variance) * random_signs(rng, (rows, width), y))
        missed += power(x - estimate).sum(axis=1)
        explained += power(estimate).sum(axis=1)
    share = np.divide(missed, missed + explained, out=np.zeros(count), where=prior_variance != 0)
    mean = np.hstack([mean_given(y[:, tile]) for tile in budget.tiles(y.shape[1], max(rows, count))])
    return Posterior(mean, prior_variance * share, np.nan, exact=False)
