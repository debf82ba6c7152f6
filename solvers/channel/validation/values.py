"""Checks on one value at a time. Each `as_...` function takes a field's name and value, and returns its plain type."""

from collections.abc import Iterable
from difflib import get_close_matches
from math import isfinite
from typing import Any

import numpy as np

from fresnelops.operators.arrays import Array, inexact
from fresnelops.operators.budget import tiles


def did_you_mean(name: object, choices: Iterable[str]) -> str:
    """A question that offers the choice nearest to a mistyped name."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    nearest = get_close_matches(str(name).lower(), by_lower_case, n=1, cutoff=0)
    return f"did you mean {by_lower_case[nearest[0]]!r}?" if nearest else "there is none to choose from"


def dimensions(shape: Iterable[int]) -> str:
    """A shape as text for a message, such as "4 x 12"."""
    return " x ".join(map(str, shape)) or "a scalar"


def numeric(name: str, values: Any) -> Array:
    """`values` as an array of finite numbers. An array is not copied."""
    try:
        array = np.asarray(values)
    except ValueError:
        raise ValueError(f"{name} has rows of different lengths; give a rectangular array") from None
    if array.dtype.kind not in "biufc":
        held = "text" if array.dtype.kind in "SU" else "None" if values is None else "objects, cells or structs"
        raise ValueError(f"{name} holds {held}; give it as plain numbers")
    if not array.size:
        raise ValueError(f"{name} is empty ({dimensions(array.shape)}); check how it was saved")
    if array.dtype.kind in "fc":
        with np.errstate(all="ignore"):
            suspect = not np.isfinite(array.sum())  # unlike a mask, a sum takes no memory
        if suspect:
            _locate_nonfinite(name, np.atleast_1d(array))
    return array


def _locate_nonfinite(name: str, array: Array) -> None:
    for rows in tiles(len(array), array[0].size):
        if len(found := np.argwhere(~np.isfinite(array[rows]))):
            index = (rows.start + int(found[0, 0]), *found[0, 1:].tolist())
            place = f" at index {list(index)} (counting from 0)" if array.size > 1 else ""
            kind = "NaN" if np.isnan(array[index]) else "Inf"
            raise ValueError(f"{name} holds {kind}{place}; remove or replace the values that are not finite")


def as_observations(name: str, value: Any) -> Array:
    if np.ma.is_masked(value):
        raise ValueError(f"{name} has masked entries; drop those pilots")
    y = numeric(name, value)
    return y.astype(inexact(y.dtype), copy=False)


def as_reals(name: str, value: Any) -> Array:
    array = numeric(name, value)
    if array.dtype.kind == "c" and array.imag.any():
        raise ValueError(f"{name} is complex; give real numbers")
    return array.real.astype(float)


def as_number(name: str, value: Any) -> float:
    if isinstance(value, int | float) and isfinite(value):
        return float(value)
    array = as_reals(name, value)
    if array.size != 1:
        raise ValueError(f"{name} is {dimensions(array.shape)}; give a single number")
    return array.item()


def as_positive(name: str, value: Any) -> float:
    if (number := as_number(name, value)) <= 0:
        raise ValueError(f"{name} is {number:g}; give a positive number")
    return number


def as_spacing(name: str, value: Any) -> float | tuple[float, float]:
    pitches = [value] if isinstance(value, int | float) else as_reals(name, value).ravel().tolist()
    if len(pitches) > 2:
        raise ValueError(
            f"{name} has {len(pitches)} entries; give one number, or those between rows and between columns"
        )
    return (
        as_positive(name, pitches[0])
        if len(pitches) == 1
        else (as_positive(name, pitches[0]), as_positive(name, pitches[1]))
    )


def as_coordinates(name: str, value: Any) -> Array:
    positions = np.atleast_1d(as_reals(name, value))
    if positions.ndim > 2:
        raise ValueError(f"{name} is {dimensions(positions.shape)}; give one row for each element, in their order")
    return (
        positions.reshape(-1, 1) if positions.ndim == 1 or (len(positions) == 1 and positions.size > 3) else positions
    )


def as_variance(name: str, value: Any) -> float:
    if (number := as_number(name, value)) < 0:
        raise ValueError(f"{name} is {number:g}, which looks like decibels; give a linear power in the units of |y|^2")
    return number


def as_count(name: str, value: Any) -> int:
    if (number := as_number(name, value)) < 1 or not number.is_integer():
        raise ValueError(f"{name} is {number:g}; give a whole number from 1, or leave it out")
    return int(number)


def as_bits(name: str, value: Any) -> int:
    if (number := as_number(name, value)) not in range(17):
        raise ValueError(
            f"{name} is {number:g}; give the bits of each code, from 1 to 16, or 0 if ris_phases holds coefficients"
        )
    return int(number)


def as_count_or_pair(name: str, value: Any) -> int | tuple[int, int]:
    sides = [value] if isinstance(value, int) else as_reals(name, value).ravel().tolist()
    if len(sides) > 2:
        raise ValueError(f"{name} has {len(sides)} entries; give (rows, columns)")
    return as_count(name, sides[0]) if len(sides) == 1 else (as_count(name, sides[0]), as_count(name, sides[1]))


def as_shape(name: str, value: Any) -> tuple[int, int]:
    sides = as_count_or_pair(name, value)
    return sides if isinstance(sides, tuple) else (1, sides)


def as_band(name: str, value: Any) -> Array:
    band = as_reals(name, value)
    if band.size != max(band.shape, default=1):
        raise ValueError(f"{name} is {dimensions(band.shape)}; give a vector with one frequency for each subcarrier")
    if len(set(band.flat)) < band.size:
        raise ValueError(f"{name} repeats a frequency; average repeated snapshots, and keep it in double precision")
    return band.ravel()


def as_point(name: str, value: Any) -> Array:
    """(horizontal, vertical, toward the front). A pair is (horizontal, toward the front), at a height of 0."""
    place = as_reals(name, value).ravel()
    if len(place) not in (2, 3):
        raise ValueError(f"{name} has {len(place)} entries; give (horizontal, vertical, toward the front) in metres")
    return place if len(place) == 3 else np.insert(place, 1, 0.0)


def as_order(name: str, value: Any) -> str:
    order = (value if isinstance(value, str) else str(np.squeeze(value))).upper()
    if order not in ("C", "F"):
        raise ValueError(f"{name} is {order[:20]!r}; give 'C' for row by row, or 'F' for MATLAB's column by column")
    return order
