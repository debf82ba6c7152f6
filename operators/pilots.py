"""Pilot matrices, elements × pilots, that take less memory than complex numbers would."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from scipy import fft

from .arrays import Array
from .base import Operator, Tiled
from .budget import tiles
from .elementary import like


class PhaseCodes(Tiled):
    """exp(j2π · codes / 2^bits), stored as one or two bytes an entry and expanded a tile at a time."""

    unit_modulus = True

    def __init__(self, codes: ArrayLike, bits: int, dtype: DTypeLike = np.complex128) -> None:
        codes = np.asarray(codes)
        if not 1 <= bits <= 16:
            raise ValueError(f"phase_bits must be from 1 to 16, and is {bits}")
        whole = codes.dtype.kind in "biu" or (codes.dtype.kind == "f" and (codes == np.rint(codes)).all())
        if codes.ndim != 2 or not whole or codes.min() < 0 or codes.max() >= 2**bits:
            raise ValueError(
                f"with phase_bits = {bits}, the phases must be a matrix of integers from 0 to {2**bits - 1}"
            )
        self.codes = codes.astype(np.uint8 if bits <= 8 else np.uint16, copy=False)
        self._levels = np.exp(2j * np.pi * np.arange(2**bits) / 2**bits)
        super().__init__(codes.shape, dtype)

    def _rows(self, rows: slice, dtype: np.dtype[Any]) -> Array:
        return self._levels.astype(dtype).take(self.codes[rows])

    def columns(self, indices: ArrayLike) -> Array:
        return self._levels.astype(self.dtype).take(self.codes[:, np.asarray(indices, dtype=np.intp)])


class SubsampledDft(Operator):
    """Unit-modulus pilots in O(N) memory: E[n, p] = sₙ exp(−j2π n kₚ / N).

    The phases sₙ and the distinct frequencies kₚ are drawn from `seed`. A product costs O(N log N).
    """

    unit_modulus = True

    def __init__(self, elements: int, pilots: int, seed: int = 0, dtype: DTypeLike = np.complex128) -> None:
        if not 1 <= pilots <= elements:
            raise ValueError(f"a subsampled DFT has from 1 to {elements} pilots, and got {pilots}")
        rng = np.random.default_rng(seed)
        self.scrambling = np.exp(2j * np.pi * rng.random(elements))
        self.frequencies = rng.choice(elements, pilots, replace=False)
        super().__init__((elements, pilots), dtype)

    def _forward(self, x: Array) -> Array:
        y = np.zeros((x.shape[1], self.shape[0]), x.dtype)
        y[:, self.frequencies] = x.T
        y = fft.fft(y, overwrite_x=True)
        y *= like(self.scrambling, x)
        return y.T

    def _backward(self, y: Array) -> Array:
        x, unscrambling = np.empty((self.shape[1], y.shape[1]), y.dtype), like(self.scrambling, y).conj()
        for tile in tiles(y.shape[1], self.shape[0]):
            x[:, tile] = fft.ifft(y[:, tile].T * unscrambling, norm="forward", overwrite_x=True)[:, self.frequencies].T
        return x
