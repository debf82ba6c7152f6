"""An operator's products with arrays, and the default implementations of its shortcuts."""

from __future__ import annotations

from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from scipy.sparse import issparse
from scipy.sparse.linalg import LinearOperator

from .arrays import Array, as_indices, inexact, like, power, product_dtype
from .budget import DENSE_ENTRIES, STORED_ENTRIES, tiles
from .memory import require_memory
from .posterior import Posterior, gaussian_posterior, hadamard_gram, hermitian_gram, in_double_precision


class OperatorBase(LinearOperator):
    """The part of `Operator` that returns arrays: its products, and its shortcuts with their defaults."""

    shape: tuple[int, int]
    dtype: np.dtype[Any]
    unit_modulus = False
    """Whether every entry is known to have modulus one, so that column norms need not be computed."""

    def __init__(self, shape: tuple[int, int], dtype: DTypeLike = np.complex128) -> None:
        super().__init__(inexact(dtype), shape)
        self._longest_side = max(shape)  # the longest vector in a product, intermediate results included

    def _forward(self, x: Array) -> Array:
        raise NotImplementedError(f"{type(self).__name__} must define _forward, the block product A X")

    def _backward(self, y: Array) -> Array:
        raise NotImplementedError(f"{type(self).__name__} must define _backward, the block product Aᴴ Y")

    # Shortcuts

    def columns(self, indices: ArrayLike) -> Array:
        """The dense matrix A[:, indices]."""
        indices, (rows, count) = as_indices(indices), self.shape
        chosen = np.empty((rows, len(indices)), self.dtype)
        if min(len(indices), count) > 2 * rows:  # one product per row is then less work than one per column
            adjoint = self.H
            for tile in tiles(rows, count):
                np.conj(adjoint.columns(np.arange(tile.start, tile.stop)).take(indices, axis=0).T, out=chosen[tile])
        else:
            for tile in tiles(len(indices), self._longest_side):
                chosen[:, tile] = self._columns_by_products(indices[tile])
        return chosen

    def _columns_by_products(self, indices: Array) -> Array:
        units = np.zeros((self.shape[1], len(indices)), self.dtype)
        units[indices, np.arange(len(indices))] = 1
        return self._forward(units)

    def combination(self, indices: ArrayLike, weights: ArrayLike) -> Array:
        """A[:, indices] @ weights, the product with a sparse X, for distinct indices and weights of indices × batch."""
        indices = as_indices(indices)
        return self._combination(indices, self._operand(weights, len(indices)))

    def _combination(self, indices: Array, weights: Array) -> Array:
        x = np.zeros((self.shape[1], weights.shape[1]), weights.dtype)
        x[indices] = weights
        return self._forward(x)

    def _partial_products(self, x: Array, runs: list[slice]) -> Array:
        """A[:, run] X[run] for each slice of columns in `runs`, as rows × batch × runs."""
        y = np.empty((self.shape[0], x.shape[1], len(runs)), x.dtype)
        for tile in tiles(x.shape[1], self._longest_side * len(runs)):
            pieces = np.zeros((len(x), tile.stop - tile.start, len(runs)), x.dtype)
            for k, run in enumerate(runs):
                pieces[run, :, k] = x[run, tile]
            y[:, tile] = self._forward(pieces.reshape(len(x), -1)).reshape(len(y), *pieces.shape[1:])
        return y

    def column_norms(self) -> Array:
        """The Euclidean norm of every column. By default one product per row or per column, whichever are fewer."""
        rows, count = self.shape
        if self.unit_modulus:
            return np.full(count, np.sqrt(rows))
        energies = np.zeros(count)
        if count <= rows:
            for tile in tiles(count, rows):
                energies[tile] = power(self.columns(np.arange(tile.start, tile.stop))).sum(axis=0)
        else:
            adjoint = self.H
            for tile in tiles(rows, count):
                energies += power(adjoint.columns(np.arange(tile.start, tile.stop))).sum(axis=1)
        return np.sqrt(energies)

    def gram(self, indices: ArrayLike) -> Array:
        """The dense matrix A[:, indices]ᴴ A[:, indices]."""
        indices = as_indices(indices)
        if factors := self._column_factors(indices):
            return hadamard_gram(*factors)
        if self.shape[0] * len(indices) <= DENSE_ENTRIES:
            return hermitian_gram(self.columns(indices))
        each = tiles(len(indices), self._longest_side)
        return np.hstack([self._backward(self.columns(indices[tile]))[indices] for tile in each])

    def _column_factors(self, indices: Array) -> tuple[Array, Array] | None:
        """Matrices a and b such that these columns are aᵢ ⊗ bᵢ; None if they are unknown or too large to store."""
        return None

    def unitary_scale(self) -> float | None:
        """c where A is known to be c times a unitary matrix, and None otherwise."""
        return None

    def posterior(self, y: Array, prior_variance: Array, noise_variance: float) -> Posterior:
        """The posterior of X in Y = A X + white noise, for independent Gaussian entries of X with zero mean.

        `y` is rows × right-hand sides, and row i of X has the variance `prior_variance[i]`. For S columns with nonzero
        prior variance and R rows, the default costs O(R S min(R, S)). The result is in double precision.
        """
        return gaussian_posterior(self, in_double_precision(y, self), prior_variance, noise_variance)

    def _normal_equations(self, indices: Array, y: Array) -> tuple[Array, Array]:
        """`gram(indices)` and A[:, indices]ᴴ Y, in the precision of `y` if those columns are small enough to store."""
        if factors := self._column_factors(indices):
            a, b = like(factors[0], y), like(factors[1], y)
            halfway = (a.conj().T @ y.reshape(len(a), -1)).reshape(len(indices), len(b), y.shape[1])
            return hadamard_gram(a, b), np.vecdot(b.T[:, None], halfway.mT)
        # A single-precision Gram matrix is too inaccurate, so such columns are converted up to a larger size.
        if self.shape[0] * len(indices) > (DENSE_ENTRIES if self.dtype.char in "fF" else STORED_ENTRIES):
            return self.gram(indices), self.rmatmat(y)[indices]
        chosen = like(self.columns(indices), y)
        return hermitian_gram(chosen), (y.conj().T @ chosen).conj().T

    def to_dense(self) -> Array:
        """The whole matrix as an array. It raises `MemoryError` if that would not fit in memory."""
        rows, count = self.shape
        require_memory(rows * count * self.dtype.itemsize, f"Storing {self!r}", "use its products or `columns`")
        return self.columns(np.arange(count))

    # Products with arrays. PyLops passes a `pool`, which block products have no use for.

    def _operand(self, x: ArrayLike, rows: int) -> Array:
        if type(x) is not np.ndarray:
            x = x.toarray() if issparse(x) else np.asarray(x)  # type: ignore[union-attr]
        if x.ndim != 2 or len(x) != rows:
            raise ValueError(f"{self!r} needs an operand with {rows} rows, and got shape {x.shape}")
        return x if x.dtype == self.dtype else x.astype(product_dtype(self.dtype, x.dtype), copy=False)

    def matmat(self, X: ArrayLike, pool: object = None) -> Array:
        """A X."""
        return self._forward(self._operand(X, self.shape[1]))

    def rmatmat(self, X: ArrayLike, pool: object = None) -> Array:
        """Aᴴ X."""
        return self._backward(self._operand(X, self.shape[0]))

    def matvec(self, x: ArrayLike) -> Array:
        """A x, for a vector, a single column, or vectors that are stacked as rows: (…, columns) to (…, rows)."""
        return self._each_vector(self.matmat, np.asarray(x), self.shape[1])

    def rmatvec(self, x: ArrayLike) -> Array:
        """Aᴴ x, for a vector, a single column, or vectors that are stacked as rows: (…, rows) to (…, columns)."""
        return self._each_vector(self.rmatmat, np.asarray(x), self.shape[0])

    def _each_vector(self, product: Callable[[Array], Array], x: Array, length: int) -> Array:
        if x.ndim == 1:
            return product(x[:, None])[:, 0]
        if x.shape == (length, 1):
            return product(x)
        if x.shape[-1:] != (length,):
            raise ValueError(
                f"{self!r} needs vectors of {length} entries along the last axis, and got shape {x.shape}; "
                "multiply a matrix with @ or matmat"
            )
        y = product(x.reshape(prod(x.shape[:-1]), length).T)
        return y.T.reshape(*x.shape[:-1], len(y))

    _matmat, _rmatmat, _matvec, _rmatvec = matmat, rmatmat, matvec, rmatvec
