"""Complex matrix products as small real ones, which BLAS multiplies without first repacking the matrix.

It has no complex kernels of that kind, and with few columns the repacking costs as much as the arithmetic.
"""

from collections.abc import Callable

import numpy as np

from .arrays import Array

_UNPACKED_WORK = 10**6  # OpenBLAS repacks above this many multiplications
_STRIP = 32  # rows


def multiplier(x: Array) -> Callable[[Array, Array], object]:
    """The function that writes A X to its second argument, for tile after tile A of a larger matrix."""
    (count, batch), real = x.shape, x.real.dtype
    if x.dtype.kind != "c" or batch < 2 or not 0 < _STRIP * 4 * x.size <= _UNPACKED_WORK:
        return lambda tile, out: np.dot(tile, x, out)
    # Read as real numbers a row alternates Re and Im, so it meets the rows of X and of jX in turn.
    interleaved = np.ascontiguousarray(np.stack([x, 1j * x], axis=1)).view(real).reshape(2 * count, 2 * batch)

    def multiply(tile: Array, out: Array) -> None:
        whole = len(tile) - len(tile) % _STRIP if tile.flags.c_contiguous else 0
        if whole:
            strips = tile[:whole].view(real).reshape(-1, _STRIP, 2 * count)
            np.matmul(strips, interleaved, out[:whole].view(real).reshape(-1, _STRIP, 2 * batch))
        np.matmul(tile[whole:], x, out[whole:])

    return multiply
