"""BLAS products with a matrix that is stored, or whose rows are computed one tile at a time."""

from collections.abc import Callable, Iterator
from functools import reduce
from typing import Any, TypeAlias

import numpy as np

from .arrays import Array
from .budget import CACHED_ENTRIES, DENSE_ENTRIES, TILE_ENTRIES, tiles
from .threads import MOST_SHARES, shares, threaded_map, threads_taken_from_blas

Rows: TypeAlias = Callable[[slice, np.dtype[Any]], Array]  # some rows of a matrix A, in a given type

_STRIP = 32  # rows
_THREADED_WORK = 1 << 23  # multiplications, about 0.3 ms, with the reading of the matrix counted as eight columns


def in_operand_order(matrix: Array, x: Array, multiply: Callable[[Array, Array], Array] = np.matmul) -> Array:
    """A X in the memory order of X, which saves the caller a copy and BLAS a transposition."""
    return multiply(x.T, matrix.T).T if x.flags.fnc else multiply(matrix, x)


def shared_product(matrix: Array, x: Array) -> Array:
    """`in_operand_order`. Inside `own_threads`, a large product is split between the threads."""
    if matrix.size * (8 + x.shape[1]) < _THREADED_WORK or (threads := threads_taken_from_blas()) < 2:
        return in_operand_order(matrix, x)
    multiply = np.dot if matrix.flags.c_contiguous else np.matmul  # `dot` frees the GIL, but copies strided rows
    return np.concatenate(
        threaded_map(lambda rows: in_operand_order(rows, x, multiply), np.array_split(matrix, threads))
    )


def gauss_parts(matrix: Array) -> Array:
    """Re A, Im A and their sum, in strips of rows that are small enough for BLAS to multiply without repacking."""
    padded = np.pad(matrix, ((0, -len(matrix) % _STRIP), (0, 0)))
    parts = np.ascontiguousarray([padded.real, padded.imag, padded.real + padded.imag])
    return parts.reshape(3, -1, _STRIP, matrix.shape[1])


def gauss_product(parts: Array, x: Array, rows: int) -> Array:
    """A X from `gauss_parts`, by Gauss's three real products in place of four."""
    operands, y = np.empty((3, 1, *x.shape), parts.dtype), np.empty((rows, x.shape[1]), x.dtype)
    operands[0], operands[1] = x.real, x.imag
    np.add(operands[0], operands[1], out=operands[2])
    of_real, of_imaginary, of_sums = (parts @ operands).reshape(3, -1, x.shape[1])[:, :rows]
    np.subtract(of_real, of_imaginary, out=y.real)
    np.subtract(of_sums, of_real + of_imaginary, out=y.imag)
    return y


def part_by_part(real_product: Callable[[Array], Array], x: Array) -> Array:
    """A real matrix times a complex block, with the block's real and imaginary parts as separate columns."""
    return np.ascontiguousarray(real_product(np.ascontiguousarray(x).view(x.real.dtype))).view(x.dtype)


def row_tiles(share: slice, columns: int) -> Iterator[slice]:
    """Tiles of rows that fit in the processor's cache, but are large enough for NumPy to release the GIL."""
    entries = min(max(4 * CACHED_ENTRIES, 128 * columns), TILE_ENTRIES)
    return tiles(share.stop, columns, entries, start=share.start)


def tiles_times(rows_of: Rows, shape: tuple[int, int], x: Array) -> Array:
    """A X."""
    y = np.empty((shape[0], x.shape[1]), x.dtype)

    def fill(share: slice) -> None:
        for rows in row_tiles(share, shape[1]):
            np.dot(rows_of(rows, x.dtype), x, y[rows])

    threaded_map(fill, shares(*shape))
    return y


def times_tiles(
    rows_of: Rows, shape: tuple[int, int], y: Array, prepared: Callable[[Array], Array] = np.asarray
) -> Array:
    """prepared(Y)ᵀ A, since BLAS is faster with the narrow factor first."""

    def partial_sum(share: slice) -> Array:
        x = np.zeros((y.shape[1], shape[1]), y.dtype)
        for rows in row_tiles(share, shape[1]):
            x += np.dot(prepared(y[rows]).T, rows_of(rows, y.dtype))
        return x

    most = min(MOST_SHARES, DENSE_ENTRIES // (1 + shape[1] * y.shape[1]))
    return reduce(np.add, threaded_map(partial_sum, shares(*shape, most)))
