"""Pilot matrices, elements × pilots, that take less memory than complex numbers would."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from scipy import fft

from .algebra import Operator, Tiled
from .arrays import Array, as_indices, complex_dtype, like
from .budget import CACHED_ENTRIES, tiles
from .jit import kernel
from .threads import shares, threaded_map


class PhaseCodes(Tiled):
    """Quantised pilots, elements × pilots, with entries exp(j2π · codes / 2^bits).

    `codes` holds integers from 0 to 2^bits − 1. If the 2^bits measured coefficients `states` are given, the entries are
    `states[codes]`. An entry takes one byte, or two above 8 bits. A product expands one tile at a time, and costs
    O(elements × pilots).
    """

    def __init__(
        self, codes: ArrayLike, bits: int, dtype: DTypeLike = np.complex128, *, states: ArrayLike | None = None
    ) -> None:
        codes = np.asarray(codes)
        if bits not in range(1, 17):
            raise ValueError(f"phase_bits must be from 1 to 16, and is {bits}")
        bits = int(bits)  # 2**bits would overflow a small integer type
        with np.errstate(invalid="ignore"):
            whole = codes.dtype.kind in "biu" or (codes.dtype.kind == "f" and (codes % 1 == 0).all())
        if codes.ndim != 2 or not whole or codes.min(initial=0) < 0 or int(codes.max(initial=0)) >= 2**bits:
            raise ValueError(
                f"with phase_bits = {bits}, the phases must be a matrix of integers from 0 to {2**bits - 1}"
            )
        self.codes = np.ascontiguousarray(codes, np.uint8 if bits <= 8 else np.uint16)
        self.unit_modulus = states is None
        self._levels = (
            np.exp(2j * np.pi * np.arange(2**bits) / 2**bits) if states is None else np.array(states, complex)
        )
        if self._levels.shape != (2**bits,):
            raise ValueError(f"{bits} bits need a vector of {2**bits} states, and got shape {self._levels.shape}")
        super().__init__(codes.shape, complex_dtype(dtype))

    def _rows(self, rows: slice | Array, dtype: np.dtype[Any]) -> Array:
        return self._expanded(self.codes[rows], dtype)

    def _expanded(self, codes: Array, dtype: np.dtype[Any]) -> Array:
        phases = np.empty(codes.shape, dtype)
        _look_up(self._levels, codes.flatten(), phases.reshape(-1))
        return phases

    def columns(self, indices: ArrayLike) -> Array:
        return self._expanded(self.codes[:, as_indices(indices)], self.dtype)


class SubsampledDft(Operator):
    """Unit-modulus pilots that take O(N) memory: E[n, p] = sₙ exp(−j2π n kₚ / N), for N elements.

    The random phase factors sₙ and the distinct frequencies kₚ are drawn from `seed`. A product costs O(N log N).
    """

    unit_modulus = True

    def __init__(self, elements: int, pilots: int, seed: int = 0, dtype: DTypeLike = np.complex128) -> None:
        if not 1 <= pilots <= elements:
            raise ValueError(f"a subsampled DFT must have from 1 to {elements} pilots, and got {pilots}")
        rng = np.random.default_rng(seed)
        self.scrambling = np.exp(2j * np.pi * rng.random(elements))
        self.frequencies = rng.choice(elements, pilots, replace=False)
        super().__init__((elements, pilots), complex_dtype(dtype))

    def _forward(self, x: Array) -> Array:
        y, scrambling = np.zeros((x.shape[1], self.shape[0]), x.dtype), like(self.scrambling, x)
        y[:, self.frequencies] = x.T

        def transform(columns: slice) -> None:
            np.multiply(fft.fft(y[columns], overwrite_x=True), scrambling, out=y[columns])

        threaded_map(transform, shares(*y.shape))
        return y.T

    def _backward(self, y: Array) -> Array:
        x, unscrambling = np.empty((self.shape[1], y.shape[1]), y.dtype), like(self.scrambling, y).conj()

        def transform(share: slice) -> None:
            for columns in tiles(share.stop, len(y), CACHED_ENTRIES, start=share.start):
                unscrambled = np.multiply(y[:, columns].T, unscrambling, order="C")
                x[:, columns] = fft.ifft(unscrambled, norm="forward", overwrite_x=True)[:, self.frequencies].T

        threaded_map(transform, shares(y.shape[1], len(y)))
        return x


@kernel
def _look_up(levels: Array, codes: Array, out: Array) -> None:
    for n in range(len(codes)):
        out[n] = levels[codes[n]]
