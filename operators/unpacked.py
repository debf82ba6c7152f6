"""Complex matrix products as small real ones, which BLAS multiplies without first repacking the matrix.

It has no complex kernels of that kind, and with few columns the repacking costs as much as the arithmetic. A matrix
that fits the cache is kept as three real planes, for Gauss's trick, which also saves a quarter of the multiplications.
"""

from collections.abc import Callable

import numpy as np

from .arrays import Array
from .jit import kernel

_UNPACKED_WORK = 10**6  # OpenBLAS repacks above this many multiplications
_STRIP = 32  # rows
_PADDING = 8  # keeps rows whose length is a power of two from sharing cache sets


def multiplier(x: Array) -> Callable[[Array, Array], object]:
    """The function that writes A X to its second argument, for tile after tile A of a larger matrix."""
    (count, batch), real = x.shape, x.real.dtype
    if x.dtype.kind != "c" or batch < 2 or not 0 < _STRIP * 4 * x.size <= _UNPACKED_WORK:
        return lambda tile, out: np.matmul(tile, x, out)
    # Read as real numbers a row alternates Re and Im, so it meets the rows of X and of jX in turn.
    interleaved = np.ascontiguousarray(np.stack([x, 1j * x], axis=1)).view(real).reshape(2 * count, 2 * batch)

    def multiply(tile: Array, out: Array) -> None:
        whole = len(tile) - len(tile) % _STRIP if tile.flags.c_contiguous else 0
        if whole:
            strips = tile[:whole].view(real).reshape(-1, _STRIP, 2 * count)
            np.matmul(strips, interleaved, out[:whole].view(real).reshape(-1, _STRIP, 2 * batch))
        np.matmul(tile[whole:], x, out[whole:])

    return multiply


def suits_gauss(matrix: Array, operand: Array) -> bool:
    """Whether the product is large enough to repay splitting the operand, and small enough to stay in the cache."""
    batch = operand.shape[1]
    return (
        1 << 13 <= matrix.size <= 1 << 18
        and 8 <= batch <= (1 << 15) // max(matrix.shape)
        and operand.dtype == matrix.dtype
        and matrix.dtype.kind == "c"
    )


def gauss_planes(matrix: Array) -> Array:
    """Re A, Im A and their sum, 3 × rows × columns."""
    rows, columns = matrix.shape
    planes = np.empty((3, rows, columns + _PADDING), matrix.real.dtype)[:, :, :columns]
    planes[0], planes[1] = matrix.real, matrix.imag
    np.add(planes[0], planes[1], out=planes[2])
    return planes


def gauss_product(planes: Array, x: Array, adjoint: bool = False) -> Array:
    """A X, or Aᴴ X as the conjugate of Aᵀ X*, from the `gauss_planes` of A."""
    planes, sign = (planes.transpose(0, 2, 1), -1.0) if adjoint else (planes, 1.0)
    rows, batch = planes.shape[1], x.shape[1]
    parts, products = np.empty((3, *x.shape), planes.dtype), np.empty((3, rows, batch), planes.dtype)
    _split(x.ravel(), sign, parts)
    step = _UNPACKED_WORK // x.size // 8 * 8
    for start in range(0, rows, step):
        np.matmul(planes[:, start : start + step], parts, products[:, start : start + step])
    y = np.empty((rows, batch), x.dtype)
    _merge(products, sign, y)
    return y


@kernel
def _split(values: Array, sign: float, parts: Array) -> None:
    real, imaginary, both = parts[0].ravel(), parts[1].ravel(), parts[2].ravel()
    for n in range(len(values)):
        real[n], imaginary[n] = values[n].real, sign * values[n].imag
        both[n] = values[n].real + sign * values[n].imag


@kernel
def _merge(products: Array, sign: float, out: Array) -> None:
    real, imaginary, both, values = products[0].ravel(), products[1].ravel(), products[2].ravel(), out.ravel()
    for n in range(len(values)):
        values[n] = complex(real[n] - imaginary[n], sign * (both[n] - real[n] - imaginary[n]))
