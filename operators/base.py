"""The operator base class and the algebra that is closed over it: adjoints, products, sums and scalings."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from scipy.sparse import issparse
from scipy.sparse.linalg import LinearOperator, aslinearoperator

from .arrays import Array, inexact, power, product_dtype
from .budget import STORED_ENTRIES, require_memory, tiles
from .posterior import Posterior, gaussian_posterior


class Operator(LinearOperator):
    """A matrix-free matrix A that SciPy and PyLops both accept.

    A subclass writes two block products, `_forward` (A X) and `_backward` (Aᴴ Y). Each is given a 2-D array that
    already has the type of the result, and must not change it. A product has the precision of its operand, so
    complex64 stays complex64.

    The other public methods are shortcuts with correct, slow defaults. Override those that the structure makes
    cheap: solvers call them and never ask for an operator's type.
    """

    shape: tuple[int, int]
    dtype: np.dtype[Any]
    unit_modulus = False
    """Whether every entry is known to have modulus one, which settles the norm of any part of a column."""

    def __init__(self, shape: tuple[int, int], dtype: DTypeLike = np.complex128) -> None:
        super().__init__(inexact(dtype), shape)

    def _forward(self, x: Array) -> Array:
        raise NotImplementedError(f"{type(self).__name__} must define _forward, the block product A X")

    def _backward(self, y: Array) -> Array:
        raise NotImplementedError(f"{type(self).__name__} must define _backward, the block product Aᴴ Y")

    # Shortcuts

    def columns(self, indices: ArrayLike) -> Array:
        """The dense matrix A[:, indices]."""
        indices = np.asarray(indices, dtype=np.intp)
        chosen = np.empty((self.shape[0], len(indices)), self.dtype)
        for tile in tiles(len(indices), max(self.shape)):
            units = np.zeros((self.shape[1], tile.stop - tile.start), self.dtype)
            units[indices[tile], np.arange(units.shape[1])] = 1
            chosen[:, tile] = self._forward(units)
        return chosen

    def column_norms(self) -> Array:
        """The Euclidean norm of every column. By default one product per row or per column, whichever are fewer."""
        rows, count = self.shape
        if self.unit_modulus:
            return np.full(count, np.sqrt(rows))
        if count <= rows:
            parts = [power(self.columns(np.arange(count)[tile])).sum(axis=0) for tile in tiles(count, rows)]
            return np.sqrt(np.concatenate([np.zeros(0), *parts]))
        adjoint = self.H
        return np.sqrt(sum(power(adjoint.columns(np.arange(rows)[tile])).sum(axis=1) for tile in tiles(rows, count)))

    def gram(self, indices: ArrayLike) -> Array:
        """The dense matrix A[:, indices]ᴴ A[:, indices]."""
        chosen = self.columns(indices)
        return chosen.conj().T @ chosen

    def unitary_scale(self) -> float | None:
        """c where A is known to be c times a unitary matrix, and None otherwise."""
        return None

    def posterior(self, y: Array, prior_variance: Array, noise_variance: float) -> Posterior:
        """The posterior of X in Y = A X + noise, where row i of X has zero mean and `prior_variance[i]`.

        `y` is rows × right-hand sides. Columns with no prior variance cost nothing.
        """
        return gaussian_posterior(self, y, prior_variance, noise_variance)

    def to_dense(self) -> Array:
        """The whole matrix."""
        rows, count = self.shape
        require_memory(rows * count * self.dtype.itemsize, f"Storing {self!r}", "use its products or `columns`")
        if count <= 2 * rows:
            return self.columns(np.arange(count))
        return self.H.columns(np.arange(rows)).conj().T

    def stored(self, entries: int = STORED_ENTRIES) -> Operator:
        """The same operator, as a stored matrix if it has at most `entries` entries."""
        if self.shape[0] * self.shape[1] > entries:
            return self
        return Dense(np.ascontiguousarray(self.to_dense()))

    # Products with arrays. PyLops passes a `pool`, which block products have no use for.

    def _operand(self, x: ArrayLike, rows: int) -> Array:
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
        """A x, for a vector or a single column."""
        x = np.asarray(x)
        return self.matmat(x[:, None])[:, 0] if x.ndim == 1 else self.matmat(x)

    def rmatvec(self, x: ArrayLike) -> Array:
        """Aᴴ x, for a vector or a single column."""
        x = np.asarray(x)
        return self.rmatmat(x[:, None])[:, 0] if x.ndim == 1 else self.rmatmat(x)

    _matmat, _rmatmat, _matvec, _rmatvec = matmat, rmatmat, matvec, rmatvec

    # Algebra

    def _adjoint(self) -> Operator:
        return Adjoint(self)

    def _transpose(self) -> Operator:
        return Conjugate(self.H)

    def conj(self) -> Operator:
        """The complex conjugate A*."""
        return Conjugate(self)

    def dot(self, x: Any) -> Any:
        """An array for an array; an operator for a scalar or for any other operator."""
        if isinstance(x, np.ndarray) and x.ndim:
            return self.matvec(x)
        if hasattr(x, "matvec"):
            return Product(self, as_operator(x))
        return Scaled(self, x) if np.ndim(x) == 0 else self.matmat(x) if issparse(x) else self.matvec(x)

    __matmul__ = __mul__ = dot

    def __rmatmul__(self, x: Any) -> Any:
        if hasattr(x, "matvec"):
            return Product(as_operator(x), self)
        if np.ndim(x) == 0:
            return Scaled(self, x)
        return self.H.dot(np.transpose(x).conj()).conj().T

    __rmul__ = __rmatmul__

    def __truediv__(self, divisor: complex) -> Operator:
        return Scaled(self, 1 / divisor)

    def __neg__(self) -> Operator:
        return Scaled(self, -1)

    def __add__(self, other: Any) -> Operator:
        return Sum(self, as_operator(other))

    __radd__ = __add__

    def __sub__(self, other: Any) -> Operator:
        return Sum(self, -as_operator(other))

    def __rsub__(self, other: Any) -> Operator:
        return Sum(as_operator(other), -self)

    # What PyLops expects of an operator

    clinear, explicit, forceflat = True, False, None

    @property
    def dims(self) -> tuple[int]:
        return (self.shape[1],)

    @property
    def dimsd(self) -> tuple[int]:
        return (self.shape[0],)

    def apply_columns(self, cols: ArrayLike) -> Any:
        """A[:, cols] as a PyLops operator."""
        import pylops

        return pylops.MatrixMult(self.columns(cols), dtype=self.dtype)

    def eigs(self, *args: Any, **options: Any) -> Array:
        """The largest eigenvalues, as `pylops.LinearOperator.eigs` gives them."""
        import pylops

        return pylops.aslinearoperator(self).eigs(*args, **options)


def as_operator(matrix: Any) -> Operator:
    """Wrap an array, a sparse matrix, or a SciPy or PyLops operator; an `Operator` is returned as it is."""
    if isinstance(matrix, Operator):
        return matrix
    if issparse(matrix):
        return Foreign(aslinearoperator(matrix))
    return Foreign(matrix) if hasattr(matrix, "matvec") else Dense(matrix)


class Tiled(Operator):
    """A matrix whose rows are made when a product needs them, one tile at a time, and multiplied by BLAS."""

    def _rows(self, rows: slice, dtype: np.dtype[Any]) -> Array:
        raise NotImplementedError

    def _forward(self, x: Array) -> Array:
        y = np.empty((self.shape[0], x.shape[1]), x.dtype)
        for rows in tiles(*self.shape):
            y[rows] = self._rows(rows, x.dtype) @ x
        return y

    def _backward(self, y: Array) -> Array:
        conjugate, x = y.conj(), np.zeros((self.shape[1], y.shape[1]), y.dtype)
        for rows in tiles(*self.shape):
            x += self._rows(rows, y.dtype).T @ conjugate[rows]
        return np.conj(x, out=x)


class Dense(Tiled):
    """A stored matrix. It is never copied whole, not even for an adjoint or an operand of another type."""

    def __init__(self, matrix: ArrayLike) -> None:
        self.matrix = np.asarray(matrix)
        if self.matrix.ndim != 2 or self.matrix.dtype.kind not in "biufc":
            raise ValueError(f"expected a 2-D numeric matrix, and got {self.matrix.dtype} of shape {self.matrix.shape}")
        super().__init__(self.matrix.shape, self.matrix.dtype)

    def _rows(self, rows: slice, dtype: np.dtype[Any]) -> Array:
        return self.matrix[rows].astype(dtype)

    def _forward(self, x: Array) -> Array:
        return self.matrix @ x if x.dtype == self.matrix.dtype else super()._forward(x)

    def _backward(self, y: Array) -> Array:
        if y.dtype != self.matrix.dtype:
            return super()._backward(y)
        x = self.matrix.T @ y.conj()
        return np.conj(x, out=x)

    def _transpose(self) -> Operator:
        return Dense(self.matrix.T)

    def columns(self, indices: ArrayLike) -> Array:
        return self.matrix[:, np.asarray(indices, dtype=np.intp)].astype(self.dtype, copy=False)

    def column_norms(self) -> Array:
        parts = (power(self._rows(rows, self.dtype)).sum(axis=0) for rows in tiles(*self.shape))
        return np.sqrt(sum(parts, np.zeros(self.shape[1])))

    def to_dense(self) -> Array:
        return self.matrix.astype(self.dtype)


class Foreign(Operator):
    """A SciPy or PyLops operator, with the default shortcuts."""

    def __init__(self, operator: Any) -> None:
        self.operator = operator
        # Some declare a real type and return complex numbers, so one product settles it.
        returned = operator.matvec(np.ones(operator.shape[1], inexact(operator.dtype))).dtype
        super().__init__(operator.shape, product_dtype(inexact(returned), inexact(operator.dtype)))

    def _apply(self, product: Any, x: Array) -> Array:
        if x.dtype.kind == "c" and self.dtype.kind != "c":  # a real operator may drop imaginary parts
            return (product(x.real.copy()) + 1j * product(x.imag.copy())).astype(x.dtype, copy=False)
        return np.asarray(product(x), dtype=x.dtype)

    def _forward(self, x: Array) -> Array:
        return self._apply(self.operator.matmat, x)

    def _backward(self, y: Array) -> Array:
        return self._apply(self.operator.rmatmat, y)


class Adjoint(Operator):
    """Aᴴ."""

    def __init__(self, operator: Operator) -> None:
        self.operator = operator
        super().__init__((operator.shape[1], operator.shape[0]), operator.dtype)

    def _forward(self, x: Array) -> Array:
        return self.operator._backward(x)

    def _backward(self, y: Array) -> Array:
        return self.operator._forward(y)

    def _adjoint(self) -> Operator:
        return self.operator

    def unitary_scale(self) -> float | None:
        return self.operator.unitary_scale()


class Conjugate(Operator):
    """A*, the complex conjugate."""

    def __init__(self, operator: Operator) -> None:
        self.operator = operator
        super().__init__(operator.shape, operator.dtype)

    def _forward(self, x: Array) -> Array:
        return self.operator._forward(x.conj()).conj()

    def _backward(self, y: Array) -> Array:
        return self.operator._backward(y.conj()).conj()

    def columns(self, indices: ArrayLike) -> Array:
        return self.operator.columns(indices).conj()

    def column_norms(self) -> Array:
        return self.operator.column_norms()

    def unitary_scale(self) -> float | None:
        return self.operator.unitary_scale()


class Scaled(Operator):
    """c A."""

    def __init__(self, operator: Operator, factor: complex) -> None:
        self.operator, self.factor = operator, np.asarray(factor).item()  # a Python scalar keeps single precision
        super().__init__(operator.shape, np.result_type(operator.dtype, self.factor))

    def _forward(self, x: Array) -> Array:
        return self.factor * self.operator._forward(x)

    def _backward(self, y: Array) -> Array:
        return self.operator._backward(self.factor.conjugate() * y)

    def columns(self, indices: ArrayLike) -> Array:
        return self.factor * self.operator.columns(indices)

    def column_norms(self) -> Array:
        return abs(self.factor) * self.operator.column_norms()

    def gram(self, indices: ArrayLike) -> Array:
        return abs(self.factor) ** 2 * self.operator.gram(indices)

    def unitary_scale(self) -> float | None:
        scale = self.operator.unitary_scale()
        return abs(self.factor) * scale if scale and self.factor else None

    def posterior(self, y: Array, prior_variance: Array, noise_variance: float) -> Posterior:
        if not self.factor:
            return super().posterior(y, prior_variance, noise_variance)
        gain = abs(self.factor) ** 2
        inner = self.operator.posterior(y, gain * prior_variance, noise_variance)
        return inner._replace(mean=inner.mean / self.factor, variance=inner.variance / gain)


class Product(Operator):
    """A B."""

    def __init__(self, a: Operator, b: Operator) -> None:
        if a.shape[1] != b.shape[0]:
            raise ValueError(f"cannot multiply {a!r} by {b!r}: {a.shape[1]} columns against {b.shape[0]} rows")
        self.a, self.b = a, b
        super().__init__((a.shape[0], b.shape[1]), np.promote_types(a.dtype, b.dtype))

    def _forward(self, x: Array) -> Array:
        return self.a._forward(self.b._forward(x))

    def _backward(self, y: Array) -> Array:
        return self.b._backward(self.a._backward(y))

    def columns(self, indices: ArrayLike) -> Array:
        indices = np.asarray(indices, dtype=np.intp)
        chosen = np.empty((self.shape[0], len(indices)), self.dtype)
        for tile in tiles(len(indices), self.b.shape[0]):
            chosen[:, tile] = self.a._forward(self.b.columns(indices[tile]).astype(self.dtype, copy=False))
        return chosen

    def column_norms(self) -> Array:
        scale = self.a.unitary_scale()
        return scale * self.b.column_norms() if scale else super().column_norms()


class Sum(Operator):
    """A + B."""

    def __init__(self, a: Operator, b: Operator) -> None:
        if a.shape != b.shape:
            raise ValueError(f"cannot add {a!r} and {b!r}: their shapes differ")
        self.a, self.b = a, b
        super().__init__(a.shape, np.promote_types(a.dtype, b.dtype))

    def _forward(self, x: Array) -> Array:
        return self.a._forward(x) + self.b._forward(x)

    def _backward(self, y: Array) -> Array:
        return self.a._backward(y) + self.b._backward(y)

    def columns(self, indices: ArrayLike) -> Array:
        return self.a.columns(indices) + self.b.columns(indices)
