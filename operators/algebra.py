"""`Operator` and the classes for its adjoints, sums and products, which all refer to each other."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csc_array, issparse

from . import blas, foreign
from .arrays import Array, as_indices, like
from .base import OperatorBase
from .budget import CACHED_ENTRIES, DENSE_ENTRIES, STORED_ENTRIES, TILE_ENTRIES, tiles
from .posterior import Posterior, in_double_precision
from .threads import threaded_map

_NARROW = 1024  # entries in a row, up to which a matrix counts as narrow, as a pilot matrix is


class Operator(OperatorBase):
    """A matrix A that is applied without being stored. SciPy and PyLops both accept it.

    A subclass defines two block products: `_forward` returns A X and `_backward` returns Aᴴ Y. Each receives a 2-D
    array with one vector per column. The array already has the dtype of the result, and must not be modified. A product
    has the precision of its operand, so complex64 stays complex64.

    The other public methods, such as `columns`, `gram` and `posterior`, are shortcuts. Their defaults are correct but
    slow. Override those that the operator's structure makes cheap, and every solver will benefit.
    """

    def stored(self, entries: int = STORED_ENTRIES) -> Operator:
        """This operator as a stored matrix if it has at most `entries` entries, and otherwise unchanged.

        Call it before many products: a small stored matrix is faster than a transform.
        """
        if self.shape[0] * self.shape[1] > entries:
            return self
        if self.shape[1] <= 2 * self.shape[0]:
            return Stored(self.to_dense(), self)
        adjoint = self.H.to_dense()  # one product per row
        return Stored(adjoint.conj().T, self, adjoint)

    def _adjoint(self) -> Operator:
        return Adjoint(self)

    def _transpose(self) -> Operator:
        return self.H.conj()

    def conj(self) -> Operator:
        """The complex conjugate A*."""
        return Conjugate(self)

    def dot(self, x: Any) -> Any:
        """A x as an array if `x` is an array; the product as an operator if `x` is a scalar or an operator."""
        if isinstance(x, np.ndarray) and x.ndim:
            return self.matvec(x) if x.ndim == 1 else self.matmat(x)
        if hasattr(x, "matvec"):
            return Product(self, as_operator(x))
        return Scaled(self, x) if np.ndim(x) == 0 else self.matmat(x) if issparse(x) else self.dot(np.asarray(x))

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
    """Wrap an array, a sparse matrix, or a SciPy or PyLops operator as an `Operator`, unless it already is one.

    A SciPy or PyLops operator is tested on a few random vectors. If it is not linear over the complex numbers, or its
    adjoint is wrong or missing, a `ValueError` names the cause. The adjoint is tested when it is first used.
    """
    if isinstance(matrix, Operator):
        return matrix
    if hasattr(matrix, "matvec"):
        return Foreign(matrix)
    return Sparse(matrix) if issparse(matrix) else Dense(matrix)


class Adjoint(Operator):
    """Aᴴ."""

    def __init__(self, operator: Operator) -> None:
        self.operator = operator
        self.unit_modulus = operator.unit_modulus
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
        self.operator, self.unit_modulus = operator, operator.unit_modulus
        super().__init__(operator.shape, operator.dtype)

    def _forward(self, x: Array) -> Array:
        return self.operator._forward(x.conj()).conj()

    def _backward(self, y: Array) -> Array:
        return self.operator._backward(y.conj()).conj()

    def _adjoint(self) -> Operator:
        return self.operator.T

    def _transpose(self) -> Operator:
        return self.operator.H

    def conj(self) -> Operator:
        return self.operator

    def columns(self, indices: ArrayLike) -> Array:
        return self.operator.columns(indices).conj()

    def _partial_products(self, x: Array, runs: list[slice]) -> Array:
        return self.operator._partial_products(x.conj(), runs).conj()

    def column_norms(self) -> Array:
        return self.operator.column_norms()

    def gram(self, indices: ArrayLike) -> Array:
        return self.operator.gram(indices).conj()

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

    def _adjoint(self) -> Operator:
        return Scaled(self.operator.H, self.factor.conjugate())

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
        inner = self.operator.posterior(in_double_precision(y, self), gain * prior_variance, noise_variance)
        return inner._replace(mean=inner.mean / self.factor, variance=inner.variance / gain)


class Product(Operator):
    """A B."""

    def __init__(self, a: Operator, b: Operator) -> None:
        if a.shape[1] != b.shape[0]:
            raise ValueError(f"cannot multiply {a!r} by {b!r}: {a.shape[1]} columns against {b.shape[0]} rows")
        self.a, self.b = a, b
        super().__init__((a.shape[0], b.shape[1]), np.promote_types(a.dtype, b.dtype))
        self._longest_side = max(a._longest_side, b._longest_side)

    def _forward(self, x: Array) -> Array:
        return self._chained(self.b._forward, self.a._forward, x, self.shape[0])

    def _backward(self, y: Array) -> Array:
        return self._chained(self.a._backward, self.b._backward, y, self.shape[1])

    def _chained(self, first: Callable[[Array], Array], then: Callable[[Array], Array], x: Array, rows: int) -> Array:
        """Apply both factors, to a few columns at a time if the intermediate result would be too large."""
        if self._longest_side * x.shape[1] <= DENSE_ENTRIES or x.shape[1] == 1:
            return then(first(x))
        y = np.empty((rows, x.shape[1]), x.dtype)
        for columns in tiles(x.shape[1], self._longest_side, DENSE_ENTRIES):
            y[:, columns] = then(first(x[:, columns]))
        return y

    def _adjoint(self) -> Operator:
        return Product(self.b.H, self.a.H)

    def _columns_by_products(self, indices: Array) -> Array:
        return self.a._forward(self.b.columns(indices).astype(self.dtype, copy=False))

    def _partial_products(self, x: Array, runs: list[slice]) -> Array:
        if self.b.shape[0] > self.shape[0]:  # the intermediate result would be larger than the final one
            return super()._partial_products(x, runs)
        inner = self.b._partial_products(x, runs)
        return self.a._forward(inner.reshape(len(inner), -1)).reshape(self.shape[0], *inner.shape[1:])

    def unitary_scale(self) -> float | None:
        a = self.a.unitary_scale()
        return a * b if a and (b := self.b.unitary_scale()) else None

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

    def _adjoint(self) -> Operator:
        return Sum(self.a.H, self.b.H)

    def columns(self, indices: ArrayLike) -> Array:
        return self.a.columns(indices) + self.b.columns(indices)


class Tiled(Operator):
    """A matrix that is computed during each product, one tile of rows at a time, and multiplied by BLAS."""

    def _rows(self, rows: slice | Array, dtype: np.dtype[Any]) -> Array:
        raise NotImplementedError

    def _forward(self, x: Array) -> Array:
        return blas.tiles_times(self._rows, self.shape, x)

    def _backward(self, y: Array) -> Array:
        return np.conj(blas.times_tiles(self._rows, self.shape, y, np.conj).T, order="C")

    def _adjoint(self) -> Operator:
        return TiledAdjoint(self)


class TiledAdjoint(Adjoint):
    """Aᴴ, whose columns are read from the rows of A."""

    operator: Tiled

    def columns(self, indices: ArrayLike) -> Array:
        return self.operator._rows(as_indices(indices), self.dtype).conj().T

    def _partial_products(self, x: Array, runs: list[slice]) -> Array:
        y, conjugate = np.zeros((len(runs), x.shape[1], self.shape[0]), x.dtype), x.conj()
        for k, run in enumerate(runs):
            for rows in blas.row_tiles(run, self.shape[0]):
                y[k] += conjugate[rows].T @ self.operator._rows(rows, x.dtype)
        return np.conj(y.T, order="C")

    def to_dense(self) -> Array:
        matrix = self.operator.to_dense()
        return (np.conj(matrix, out=matrix) if matrix.dtype.kind == "c" else matrix).T


class Dense(Tiled):
    """A stored matrix. It is never copied whole, even for the adjoint or for an operand of another dtype."""

    def __init__(self, matrix: ArrayLike) -> None:
        self.matrix = np.asarray(matrix)
        if self.matrix.ndim != 2 or self.matrix.dtype.kind not in "biufc":
            raise ValueError(f"expected a 2-D numeric matrix, and got {self.matrix.dtype} of shape {self.matrix.shape}")
        super().__init__(self.matrix.shape, self.matrix.dtype)

    def _rows(self, rows: slice | Array, dtype: np.dtype[Any]) -> Array:
        return self.matrix[rows].astype(dtype, copy=False)

    def _in_one_call(self, operand: Array) -> bool:
        """Whether one BLAS call will do. Tiles are used for a dtype conversion, or for a large, narrow matrix."""
        streams = (
            self.matrix.size > 2 * TILE_ENTRIES
            and self.shape[not self.matrix.flags.fnc] <= _NARROW
            and operand.shape[1] <= 32
        )
        return operand.dtype == self.matrix.dtype and not streams

    def _forward(self, x: Array) -> Array:
        if x.dtype.kind == "c" and self.dtype.kind != "c":
            return blas.part_by_part(self._forward, x)
        if self._in_one_call(x):
            return blas.shared_product(self.matrix, x)
        if self.matrix.flags.fnc:
            return blas.times_tiles(Dense(self.matrix.T)._rows, self.shape[::-1], x).T
        return super()._forward(x)

    def _backward(self, y: Array) -> Array:
        if y.dtype.kind == "c" and self.dtype.kind != "c":
            return blas.part_by_part(self._backward, y)
        if not self._in_one_call(y):
            return self.T._forward(y.conj()).conj() if self.matrix.flags.fnc else super()._backward(y)
        x = blas.shared_product(self.matrix.T, y.conj())
        return np.conj(x, out=x)

    def _transpose(self) -> Operator:
        return Dense(self.matrix.T)

    def columns(self, indices: ArrayLike) -> Array:
        return self.matrix[:, as_indices(indices)].astype(self.dtype, copy=False)

    def _combination(self, indices: Array, weights: Array) -> Array:
        if 4 * len(indices) > self.shape[1] or self.shape[0] * len(indices) > TILE_ENTRIES:
            return super()._combination(indices, weights)
        return like(self.matrix[:, indices], weights) @ weights

    def _partial_products(self, x: Array, runs: list[slice]) -> Array:
        if x.dtype == self.matrix.dtype:
            return np.stack([blas.shared_product(self.matrix[:, run], x[run]) for run in runs], axis=2)
        return self.T.H._partial_products(x.conj(), runs).conj()

    def column_norms(self) -> Array:
        def energies(columns: slice) -> Array:
            part = self.matrix[:, columns].astype(self.dtype, copy=False)
            if part.flags.f_contiguous or part.size <= CACHED_ENTRIES // 4:
                return np.vecdot(part.T, part.T).real
            parts = (part.real, part.imag) if part.dtype.kind == "c" else (part,)
            return sum(np.einsum("ij,ij->j", each, each) for each in parts)  # type: ignore[return-value]

        if self.matrix.size <= TILE_ENTRIES:
            return np.sqrt(energies(slice(None)))
        return np.sqrt(np.concatenate(threaded_map(energies, tiles(*self.shape[::-1]))))

    def to_dense(self) -> Array:
        return self.matrix.astype(self.dtype)

    def stored(self, entries: int = STORED_ENTRIES) -> Operator:
        return Stored(self.matrix, self) if self.matrix.dtype == self.dtype else super().stored(entries)


class Stored(Dense):
    """An operator's matrix, stored for repeated products. It keeps that operator's known properties.

    A small matrix also stores its adjoint. A complex one of medium size stores its real and imaginary parts, which
    makes products with blocks of few columns faster.
    """

    def __init__(self, matrix: Array, source: Operator, adjoint: Array | None = None) -> None:
        super().__init__(matrix)
        self.unit_modulus, self._unitary_scale = source.unit_modulus, source.unitary_scale()
        self.aperture, self._small = getattr(source, "aperture", None), matrix.size <= STORED_ENTRIES
        self._adjoint_matrix = adjoint if self._small else None

    @cached_property
    def _parts(self) -> Array:
        return blas.gauss_parts(self.matrix)

    @cached_property
    def _adjoint_parts(self) -> Array:
        return blas.gauss_parts(self.matrix.conj().T)

    def _suits_gauss(self, x: Array) -> bool:
        middling = STORED_ENTRIES < self.matrix.size <= TILE_ENTRIES // 4
        return middling and 8 <= x.shape[1] <= 24 and x.dtype == self.dtype and x.dtype.kind == "c"

    def _forward(self, x: Array) -> Array:
        if self._suits_gauss(x):
            return blas.gauss_product(self._parts, x, self.shape[0])
        return blas.in_operand_order(self.matrix, x) if self._small and x.dtype == self.dtype else super()._forward(x)

    def _backward(self, y: Array) -> Array:
        if self._suits_gauss(y):
            return blas.gauss_product(self._adjoint_parts, y, self.shape[1])
        if not self._small or y.dtype != self.dtype:
            return super()._backward(y)
        if self._adjoint_matrix is None:
            self._adjoint_matrix = np.conj(self.matrix.T, order="C")
        return blas.in_operand_order(self._adjoint_matrix, y)

    def unitary_scale(self) -> float | None:
        return self._unitary_scale

    def stored(self, entries: int = STORED_ENTRIES) -> Operator:
        return self


class Sparse(Operator):
    """A SciPy sparse matrix. A product costs its stored entries."""

    def __init__(self, matrix: Any) -> None:
        super().__init__(matrix.shape, matrix.dtype)
        self.matrix = csc_array(matrix, dtype=self.dtype)

    def _forward(self, x: Array) -> Array:
        return like(self.matrix @ x, x)

    def _backward(self, y: Array) -> Array:
        return like((self.matrix.T @ y.conj()).conj(), y)

    def columns(self, indices: ArrayLike) -> Array:
        return self.matrix[:, as_indices(indices)].toarray()

    def column_norms(self) -> Array:
        return np.sqrt(abs(self.matrix).power(2).sum(axis=0))


class Foreign(Operator):
    """A SciPy or PyLops operator, with the default shortcuts. Its adjoint is checked when it is first needed."""

    def __init__(self, operator: Any) -> None:
        self.operator, self._product = operator, foreign.checked_forward(operator)
        super().__init__(operator.shape, self._product.dtype)

    @cached_property
    def _adjoint_product(self) -> foreign.ForeignProduct:
        return foreign.checked_adjoint(self.operator, self._product)

    def _forward(self, x: Array) -> Array:
        return self._product(x)

    def _backward(self, y: Array) -> Array:
        return self._adjoint_product(y)
