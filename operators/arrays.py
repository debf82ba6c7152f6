"""Array types, precision rules and the vec convention."""

from functools import cache
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

Array: TypeAlias = NDArray[Any]


def vec(matrix: ArrayLike) -> Array:
    """Stack the columns of a matrix into one vector."""
    return np.ravel(matrix, order="F")


def unvec(vector: ArrayLike, shape: tuple[int, int]) -> Array:
    """The matrix of `shape` whose stacked columns are `vector`."""
    return np.reshape(vector, shape, order="F")


def as_indices(indices: ArrayLike) -> Array:
    """A vector of column numbers, from integers or from a boolean mask."""
    indices = np.asarray(indices)
    if indices.ndim != 1 or (indices.dtype.kind not in "iub" and len(indices)):
        raise ValueError(
            f"indices must be a vector of integers or booleans, and got {indices.dtype} of shape {indices.shape}"
        )
    return np.flatnonzero(indices) if indices.dtype.kind == "b" else indices.astype(np.intp, copy=False)


def complex_dtype(dtype: DTypeLike) -> np.dtype[Any]:
    """`dtype`, which must be complex64 or complex128."""
    if np.dtype(dtype).char not in "FD":
        raise ValueError(f"dtype must be complex64 or complex128, and is {np.dtype(dtype)}")
    return np.dtype(dtype)


def inexact(dtype: DTypeLike) -> np.dtype[Any]:
    """The floating type that holds `dtype`: itself, or float64 for integers and booleans."""
    dtype = np.dtype(dtype)
    return np.dtype(dtype.char if dtype.char in "fdFD" else "D" if dtype.kind == "c" else "d")  # in native byte order


@cache
def product_dtype(operator: np.dtype[Any], operand: np.dtype[Any]) -> np.dtype[Any]:
    """Complex if either is, in the operand's precision; integer operands take the operator's type."""
    if operand == operator or operand.kind not in "fc":
        return operator
    return np.promote_types(inexact(operand), np.complex64 if operator.kind == "c" else np.float32)


def like(values: Array, operand: Array) -> Array:
    """`values` in the precision of `operand`."""
    if values.dtype == operand.dtype:
        return values
    return values.astype(product_dtype(inexact(values.dtype), operand.real.dtype), copy=False)


def power(values: Array) -> Array:
    """|values|², entry by entry."""
    return values.real**2 + values.imag**2 if values.dtype.kind == "c" else values**2


def energy(values: Array) -> float:
    """The sum of |values|²."""
    return float(np.vdot(values, values).real)
