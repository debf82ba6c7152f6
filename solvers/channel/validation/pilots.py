"""Checks on the pilots, which may be coefficients, phase codes or (by mistake) angles, and on measured states."""

from math import isclose, pi
from typing import Any

import numpy as np
from scipy.sparse import issparse

from fresnelops.operators.arrays import Array
from fresnelops.operators.budget import CACHED_ENTRIES, tiles

from .values import dimensions, numeric

_LEAST_DEGREES = 90  # whole numbers that reach a quarter turn are taken for angles


def checked_pilots(name: str, pilots: Any, phase_bits: int | None) -> Any:
    """The `ris_phases` or the `combiner` of a measurement, as a matrix or an operator. Coefficients are not copied."""
    if issparse(pilots) and phase_bits:
        pilots = pilots.toarray()  # code 0 is a state like any other, so the matrix is not sparse
    if issparse(pilots):
        numeric(name, pilots.tocoo().data)
    elif hasattr(pilots, "matvec"):
        if phase_bits:
            raise ValueError(f"phase_bits is for a matrix of integer codes, and {name} is an operator; leave it out")
    else:
        pilots = numeric(name, pilots)
        if pilots.ndim != 2:
            raise ValueError(f"{name} is {dimensions(pilots.shape)} and must be a matrix, elements x pilots")
        if phase_bits:
            return pilots.real if pilots.dtype.kind == "c" and not pilots.imag.any() else pilots
        if not (pilots[0].any() or pilots.any()):
            raise ValueError(f"{name} is all zeros, so nothing was observed; check how it was saved")
        if pilots.dtype.kind in "iuf":
            _refuse_angles(name, pilots, whole_are_coefficients=phase_bits == 0)
    if name == "ris_phases" and phase_bits is None and _may_be_codes(pilots):
        highest = int((pilots.tocsc() if issparse(pilots) else pilots).real.max())
        bits = highest.bit_length()
        raise ValueError(
            f"ris_phases holds only whole numbers from 0 to {highest}, which may be phase codes or reflection "
            f"coefficients; give phase_bits={bits} (or your surface's number of bits) if code c means "
            "exp(2j * pi * c / 2**phase_bits), or phase_bits=0 if they are coefficients and 0 means off"
        )
    return pilots


def phase_bits_of_coefficients(coefficients: Any) -> int | None:
    """The `phase_bits` for pilots that are known to be coefficients: 0 if they could be read as codes, or else None."""
    return 0 if _may_be_codes(coefficients) else None


def _may_be_codes(pilots: Any) -> bool:
    """Whether all entries are non-negative whole numbers, and some pilot has more than one that is not zero.

    Zeros and ones of a complex type are the usual way to write on/off coefficients, and are taken as such.
    """
    if issparse(pilots):
        pilots = pilots.tocsc()
        whole = _are_counts(pilots.data) and (pilots != 0).sum(axis=0).max() > 1
    else:
        whole = isinstance(pilots, np.ndarray) and _are_counts(pilots[0, :8]) and _has_several_counts(pilots)
    return bool(whole and (pilots.dtype.kind != "c" or pilots.real.max() > 1))


def _has_several_counts(pilots: Array) -> bool:
    """Whether all entries are among 0, 1, 2, ... and a column has several that are not 0. It copies a tile at most."""
    elements_on = np.zeros(pilots.shape[1], int)
    for rows in tiles(len(pilots), len(elements_on), CACHED_ENTRIES):
        if not _are_counts(pilots[rows]):
            return False
        elements_on += np.count_nonzero(pilots[rows], axis=0)
    return bool(elements_on.max() > 1)


def _are_counts(values: Array) -> bool:
    """Whether all values are among 0, 1, 2, ..."""
    return bool((values.real >= 0).all() and (values.dtype.kind in "biu" or (values == np.rint(values.real)).all()))


def _refuse_angles(name: str, pilots: Array, *, whole_are_coefficients: bool) -> None:
    low, high = float(pilots.min()), float(pilots.max())
    peak = max(-low, high)
    if peak <= 1 + 1e-6:
        return
    sample = pilots[:64, :64].astype(float)
    if name == "combiner":  # any real weights are plausible, unless they spread evenly over 2π or 360
        circle = any(isclose(high - low, turn, rel_tol=0.01) and sample.std() > turn / 4 for turn in (2 * pi, 360))
        if not circle:
            return
    elif np.isin(abs(sample), (0, peak)).all() and not any(isclose(peak, half, rel_tol=1e-3) for half in (pi, 180)):
        return  # ±1 or on/off coefficients times a common gain
    whole = (sample == np.rint(sample)).all()
    if whole and (whole_are_coefficients or peak < _LEAST_DEGREES):
        return
    if peak > 4 * pi:
        kind, remedy = "angles in degrees", "pass exp(1j * pi / 180 * angles)"
    else:
        kind, remedy = "angles in radians", "pass exp(1j * angles)"
    otherwise = "a complex type, if these really are coefficients"
    if whole and name == "ris_phases":
        otherwise = "give phase_bits: the number of bits if these are codes, and 0 if they really are coefficients"
    raise ValueError(
        f"{name} is real and runs from {low:.3g} to {high:.3g}, which looks like {kind}, not coefficients; {remedy} "
        f"(or {otherwise})"
    )


def checked_states(states: Array, bits: int, subcarriers: int) -> Array:
    """The states as one coefficient for each code, or as codes × subcarriers if they depend on frequency."""
    states, count = states.astype(complex), 2 ** min(bits, 16)
    if states.shape in ((count,), (1, count), (count, 1)):
        states = states.reshape(count, 1)
    elif states.shape != (count, subcarriers):
        remedy = "it looks transposed" if states.shape == (subcarriers, count) else "give one coefficient for each code"
        raise ValueError(
            f"ris_states is {dimensions(states.shape)}, and phase_bits = {bits} needs {count}"
            f"{f' or {count} x {subcarriers}' * (subcarriers > 1)}; {remedy}"
        )
    if (states == states[0]).all():
        raise ValueError("ris_states are all equal, so the codes change nothing; give each code's own coefficient")
    if not states.imag.any() and np.ptp(states.real) > 3:
        raise ValueError(
            f"ris_states is real and runs from {states.real.min():.3g} to {states.real.max():.3g}, which looks like "
            "angles or decibels; give complex coefficients, such as amplitude * exp(1j * radians)"
        )
    return states[:, 0] if (states == states[:, :1]).all() else states
