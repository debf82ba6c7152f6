"""The posterior of a linear model with independent Gaussian priors: exact where it fits, matrix-free beyond."""

from __future__ import annotations

from math import sqrt
from typing import Any, NamedTuple, Protocol

import numpy as np
from scipy.linalg import get_blas_funcs, get_lapack_funcs
from scipy.sparse.linalg import LinearOperator, cg

from . import budget
from .arrays import Array, energy, like, power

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
    """Means (columns × right-hand sides) and marginal variances (columns).

    `log_evidence` is ln p(Y). Where `exact` is false the variances are probed, and the evidence is NaN.
    """

    mean: Array
    variance: Array
    log_evidence: float
    exact: bool = True


def in_double_precision(y: Array, operator: LinearModel) -> Array:
    """`y` in the type of a posterior: complex if it or the operator is."""
    return y.astype(np.result_type(y.dtype, operator.dtype, np.float64), copy=False)


def hermitian_gram(matrix: Array) -> Array:
    """Aᴴ A; where it is large and complex, from one triangle at half the work."""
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
    """Σ = (AᴴA/σ² + Γ⁻¹)⁻¹ and μ = Σ Aᴴ Y/σ², on the S columns that have prior variance.

    Costs O(S³) and a Gram matrix while S is at most the number of rows R, and O(R² S) through Woodbury's identity
    above that. Past `budget.DENSE_ENTRIES` it needs products alone. The arithmetic has the precision of `y`.
    """
    active = np.flatnonzero(prior_variance != 0)
    rows, count = operator.shape
    if len(active) * min(rows, len(active)) > budget.DENSE_ENTRIES:
        return _probed(operator, y, prior_variance, noise_variance)
    mean, variance = np.zeros((count, y.shape[1]), y.dtype), np.zeros(count)
    log_determinant, misfit = 0.0, energy(y) / noise_variance
    if len(active):
        # In units of the noise and of each prior deviation, the matrix to factor is the identity plus a Gram matrix.
        deviation = np.sqrt(prior_variance[active], dtype=float)
        solve = _over_columns if len(active) <= rows else _over_rows
        unit_mean, unit_variance, whitener, misfit = solve(
            operator, active, like(deviation / sqrt(noise_variance), y), y / sqrt(noise_variance)
        )
        mean[active], variance[active] = deviation[:, None] * unit_mean, deviation**2 * unit_variance
        log_determinant = -2 * np.log(whitener.diagonal().real).sum(dtype=float)
    share = 1.0 if y.dtype.kind == "c" else 0.5
    log_normaliser = y.size * np.log(np.pi * noise_variance / share) + y.shape[1] * log_determinant
    return Posterior(mean, variance, float(-share * (log_normaliser + misfit)))


def _whitener(gram: Array) -> Array:
    gram.flat[:: len(gram) + 1] += 1
    return inverse_cholesky(gram)


def _over_columns(operator: LinearModel, active: Array, scale: Array, y: Array) -> tuple[Array, Array, Array, float]:
    gram, matched = operator._normal_equations(active, y)
    whitener = _whitener(gram * np.outer(scale, scale))
    white = whitener @ (matched * scale[:, None])
    return whitener.conj().T @ white, power(whitener).sum(axis=0), whitener, energy(y) - energy(white)


def _over_rows(operator: LinearModel, active: Array, scale: Array, y: Array) -> tuple[Array, Array, Array, float]:
    # The Hermitian and triangular products do half the work of general ones, in place.
    chosen = np.asfortranarray(operator.columns(active) * scale, dtype=y.dtype)
    rank_update, triangular = get_blas_funcs(("herk" if y.dtype.kind == "c" else "syrk", "trmm"), (chosen,))
    whitener = _whitener(rank_update(1.0, chosen, lower=True))
    white_columns, white = triangular(1.0, whitener, chosen, lower=True, overwrite_b=True).T, whitener @ y
    parts = white_columns.view(scale.dtype)
    variance = np.maximum(1 - np.einsum("ij,ij->i", parts, parts), np.finfo(float).eps)
    return (white_columns @ white.conj()).conj(), variance, whitener, energy(white)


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
    """Conjugate gradients on C = AΓAᴴ + σ²I for the means, and for the variances on data simulated from the prior.

    The estimate of a simulated x explains part of its prior variance and misses the rest. Both parts are sums of
    squares, so their ratio has a small relative error for a column that the data fix well and for one that they do not.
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
