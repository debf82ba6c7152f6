"""Fourier sums over elements that lie on no lattice, by FINUFFT."""

from typing import Any

import numpy as np

from ..arrays import Array

_PRECISIONS = {"D": 1e-13, "F": 1e-6}


def to_modes(turns: Array, values: Array, shape: tuple[int, int], sign: int) -> Array:
    """Σₙ values[…, n] · exp(sign · j2π (column · turns[0, n] + row · turns[1, n])), as … × rows × columns.

    It costs O(N + A log A) for each of the rows of `values`, with A modes.
    """
    return to_centred_modes(turns, values * _from_middle(turns, shape, sign, values.dtype), shape, sign)


def to_centred_modes(turns: Array, values: Array, shape: tuple[int, int], sign: int) -> Array:
    """`to_modes` with rows and columns counted from the middle, in the order of `fftshift`."""
    return _transformed(1, turns, values.reshape(-1, values.shape[-1]), shape, sign).reshape(*values.shape[:-1], *shape)


def from_modes(turns: Array, modes: Array, sign: int) -> Array:
    """The transpose of `to_modes`, from … × rows × columns to … × N."""
    shape = modes.shape[-2:]
    values = _transformed(2, turns, modes.reshape(-1, *shape[shape[0] == 1 :]), shape, sign)
    return values.reshape(*modes.shape[:-2], turns.shape[1]) * _from_middle(turns, shape, sign, modes.dtype)


def _from_middle(turns: Array, shape: tuple[int, int], sign: int, dtype: np.dtype[Any]) -> Array:
    """FINUFFT counts its modes from the middle."""
    return np.exp(2j * np.pi * sign * (shape[1] // 2 * turns[0] + shape[0] // 2 * turns[1])).astype(dtype)


def _transformed(kind: int, turns: Array, data: Array, shape: tuple[int, int], sign: int) -> Array:
    from finufft import Plan

    sides = shape[shape[0] == 1 :]
    if not len(data):
        return np.zeros((0, *(sides if kind == 1 else turns.shape[1:])), data.dtype)
    # A position's rounding error grows with the number of modes, so the transform runs in double precision.
    precision = max(_PRECISIONS[data.dtype.char], 1e-15 * max(sides))
    # One thread, because OpenMP's own do not survive a fork.
    plan = Plan(kind, sides, len(data), precision, sign, nthreads=1)
    plan.setpts(*(2 * np.pi * (axis - np.rint(axis)) for axis in turns[len(sides) - 1 :: -1]))
    return plan.execute(np.ascontiguousarray(data, complex)).astype(data.dtype, copy=False)
