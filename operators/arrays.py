"""Array types, precision rules and the vec convention."""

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


def inexact(dtype: DTypeLike) -> np.dtype[Any]:
    """The floating type that holds `dtype`: itself, or float64 for integers and booleans."""
    dtype = np.dtype(dtype)
    return dtype if dtype.char in "fdFD" else np.dtype(np.complex128 if dtype.kind == "c" else np.float64)


def product_dtype(operator: np.dtype[Any], operand: np.dtype[Any]) -> np.dtype[Any]:
    """Complex if either is, in the operand's precision; integer operands take the operator's type."""
    if operand == operator or operand.kind not in "fc":
        return operator
    return np.promote_types(inexact(operand), np.complex64 if operator.kind == "c" else np.float32)


def power(values: Array) -> Array:
    """|values|², entry by entry."""
    return values.real**2 + values.imag**2 if values.dtype.kind == "c" else values**2


def energy(values: Array) -> float:
    """The sum of |values|²."""
    return float(np.vdot(values, values).real)
