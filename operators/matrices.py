"""Matrices as operators: stored ones, ones made a tile at a time, and those of SciPy and PyLops."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cached_property, reduce
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import issparse
from scipy.sparse.linalg import aslinearoperator

from .arrays import Array, as_indices, inexact, like, power, product_dtype
from .base import Operator
from .budget import CACHED_ENTRIES, DENSE_ENTRIES, STORED_ENTRIES, TILE_ENTRIES, tiles
from .composites import Adjoint
from .narrow import gauss_panels, gauss_product, real_product, suits_gauss, suits_real
from .threads import MOST_SHARES, shares, threaded_map, threads_taken_from_blas
from .unpacked import multiplier

_THREADED_WORK = 1 << 23  # multiplications, about 0.3 ms, with the reading of the matrix counted as eight columns
_NARROW = 1024  # as a pilot matrix is


def as_operator(matrix: Any) -> Operator:
    """Wrap an array, a sparse matrix, or a SciPy or PyLops operator; an `Operator` is returned as it is."""
    if isinstance(matrix, Operator):
        return matrix
    if hasattr(matrix, "matvec"):
        return Foreign(matrix)
    return Foreign(aslinearoperator(matrix)) if issparse(matrix) else Dense(matrix)


def _in_operand_order(matrix: Array, x: Array) -> Array:
    """A X. Callers that hold a block as rows get rows back, which saves them a copy and BLAS a transposition."""

    def product(rows: Array, multiply: Callable[[Array, Array], Array] = np.matmul) -> Array:
        return multiply(x.T, rows.T).T if x.flags.fnc else multiply(rows, x)

    if matrix.size * (8 + x.shape[1]) < _THREADED_WORK or (threads := threads_taken_from_blas()) < 2:
        return product(matrix)
    multiply = np.dot if matrix.flags.c_contiguous else np.matmul  # `dot` frees the GIL, but copies strided rows
    return np.concatenate(threaded_map(lambda rows: product(rows, multiply), np.array_split(matrix, threads)))


def _part_by_part(real_product: Callable[[Array], Array], x: Array) -> Array:
    """A real matrix times a complex block, whose real and imaginary parts pass as columns of their own."""
    return np.ascontiguousarray(real_product(np.ascontiguousarray(x).view(x.real.dtype))).view(x.dtype)


class Tiled(Operator):
    """A matrix whose rows are made when a product needs them, one tile at a time, and multiplied by BLAS."""

    def _rows(self, rows: slice | Array, dtype: np.dtype[Any]) -> Array:
        raise NotImplementedError

    def _tiles(self, share: slice) -> Iterator[slice]:
        """Small enough to stay in the last cache until BLAS reads them, but with rows enough to free the GIL."""
        entries = min(max(4 * CACHED_ENTRIES, 128 * self.shape[1]), TILE_ENTRIES)
        return tiles(share.stop, self.shape[1], entries, start=share.start)

    def _forward(self, x: Array) -> Array:
        y, multiply = np.empty((self.shape[0], x.shape[1]), x.dtype), multiplier(x)

        def fill(share: slice) -> None:
            for rows in self._tiles(share):
                multiply(self._rows(rows, x.dtype), y[rows])

        threaded_map(fill, shares(*self.shape))
        return y

    def _backward(self, y: Array) -> Array:
        return np.conj(self._from_the_left(y, np.conj).T, order="C")

    def _from_the_left(self, y: Array, prepared: Callable[[Array], Array] = np.asarray) -> Array:
        """prepared(Y)ᵀ A, since BLAS is faster with the narrow factor first."""

        def partial_sum(share: slice) -> Array:
            x = np.zeros((y.shape[1], self.shape[1]), y.dtype)
            for rows in self._tiles(share):
                x += np.dot(prepared(y[rows]).T, self._rows(rows, y.dtype))
            return x

        most = min(MOST_SHARES, DENSE_ENTRIES // (1 + self.shape[1] * y.shape[1]))
        return reduce(np.add, threaded_map(partial_sum, shares(*self.shape, most)))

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
            for rows in self.operator._tiles(run):
                y[k] += conjugate[rows].T @ self.operator._rows(rows, x.dtype)
        return np.conj(y.T, order="C")

    def to_dense(self) -> Array:
        matrix = self.operator.to_dense()
        return (np.conj(matrix, out=matrix) if matrix.dtype.kind == "c" else matrix).T


class Dense(Tiled):
    """A stored matrix. It is never copied whole, not even for an adjoint or an operand of another type."""

    def __init__(self, matrix: ArrayLike) -> None:
        self.matrix = np.asarray(matrix)
        if self.matrix.ndim != 2 or self.matrix.dtype.kind not in "biufc":
            raise ValueError(f"expected a 2-D numeric matrix, and got {self.matrix.dtype} of shape {self.matrix.shape}")
        super().__init__(self.matrix.shape, self.matrix.dtype)

    def _rows(self, rows: slice | Array, dtype: np.dtype[Any]) -> Array:
        return self.matrix[rows].astype(dtype, copy=False)

    def _in_one_call(self, operand: Array) -> bool:
        """Otherwise in tiles, in the order of memory: to convert them, or because it is large with short rows."""
        streams = (
            self.matrix.size > 2 * TILE_ENTRIES
            and self.shape[not self.matrix.flags.fnc] <= _NARROW
            and operand.shape[1] <= 32
        )
        return operand.dtype == self.matrix.dtype and not streams

    def _forward(self, x: Array) -> Array:
        if x.dtype.kind == "c" and self.dtype.kind != "c":
            return _part_by_part(self._forward, x)
        if self._in_one_call(x):
            return real_product(self.matrix, x) if suits_real(self.matrix, x) else _in_operand_order(self.matrix, x)
        return Dense(self.matrix.T)._from_the_left(x).T if self.matrix.flags.fnc else super()._forward(x)

    def _backward(self, y: Array) -> Array:
        if y.dtype.kind == "c" and self.dtype.kind != "c":
            return _part_by_part(self._backward, y)
        if not self._in_one_call(y):
            return self.T._forward(y.conj()).conj() if self.matrix.flags.fnc else super()._backward(y)
        x = _in_operand_order(self.matrix.T, y.conj())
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
            return np.stack([_in_operand_order(self.matrix[:, run], x[run]) for run in runs], axis=2)
        return self.T.H._partial_products(x.conj(), runs).conj()

    def column_norms(self) -> Array:
        def energies(columns: slice) -> Array:
            part = self.matrix[:, columns].astype(self.dtype, copy=False)
            return np.vecdot(part.T, part.T).real if part.flags.f_contiguous else power(part).sum(axis=0)

        return np.sqrt(np.concatenate([np.zeros(0), *threaded_map(energies, tiles(*self.shape[::-1]))]))

    def to_dense(self) -> Array:
        return self.matrix.astype(self.dtype)

    def stored(self, entries: int = STORED_ENTRIES) -> Operator:
        return Stored(self.matrix, self) if self.matrix.dtype == self.dtype else super().stored(entries)


class Stored(Dense):
    """The matrix of an operator, kept for many products: it remembers the shortcuts, and may keep faster layouts."""

    def __init__(self, matrix: Array, source: Operator) -> None:
        super().__init__(matrix)
        self.unit_modulus, self._unitary_scale = source.unit_modulus, source.unitary_scale()
        self.aperture = getattr(source, "aperture", None)

    @cached_property
    def _panels(self) -> Array:
        return gauss_panels(self.matrix)

    @cached_property
    def _adjoint_panels(self) -> Array:
        return gauss_panels(self.matrix.T, conjugate=True)

    def _forward(self, x: Array) -> Array:
        return gauss_product(self._panels, x, self.shape[0]) if suits_gauss(self.matrix, x) else super()._forward(x)

    def _backward(self, y: Array) -> Array:
        if suits_gauss(self.matrix, y):
            return gauss_product(self._adjoint_panels, y, self.shape[1])
        return super()._backward(y)

    def unitary_scale(self) -> float | None:
        return self._unitary_scale

    def stored(self, entries: int = STORED_ENTRIES) -> Operator:
        return self


class Foreign(Operator):
    """A SciPy or PyLops operator, with the default shortcuts."""

    def __init__(self, operator: Any) -> None:
        self.operator = operator
        # Some declare a real type and return complex numbers, so one product settles it.
        returned = operator.matvec(np.ones(operator.shape[1], inexact(operator.dtype))).dtype
        super().__init__(operator.shape, product_dtype(inexact(returned), inexact(operator.dtype)))

    def _apply(self, product: Any, x: Array, rows: int) -> Array:
        if not x.size:  # neither library multiplies by an empty block
            return np.zeros((rows, x.shape[1]), x.dtype)
        if x.dtype.kind == "c" and self.dtype.kind != "c":  # a real operator may drop imaginary parts
            return (product(x.real.copy()) + 1j * product(x.imag.copy())).astype(x.dtype, copy=False)
        return np.array(product(x), dtype=x.dtype)  # a copy, since an identity returns its operand

    def _forward(self, x: Array) -> Array:
        return self._apply(self.operator.matmat, x, self.shape[0])

    def _backward(self, y: Array) -> Array:
        return self._apply(self.operator.rmatmat, y, self.shape[1])
