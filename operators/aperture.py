"""The geometry of a line or planar aperture."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import pairwise
from math import hypot, isfinite, prod, sqrt
from typing import Any

import numpy as np
from scipy.constants import speed_of_light

from .arrays import Array


def positive(name: str, value: float) -> float:
    """`value`, which must be positive and finite."""
    if not (isfinite(value) and value > 0):
        raise ValueError(f"{name} must be positive and finite, and is {value}")
    return float(value)


def counted(name: str, value: Any) -> int:
    """`value`, which must be a whole number from 1 up."""
    if not (value >= 1 and value % 1 == 0):
        raise ValueError(f"{name} must be a whole number from 1 up, and is {value}")
    return int(value)


@dataclass(frozen=True, init=False)
class Aperture:
    """A uniform array of `shape` (a count, or rows × columns), centred on the origin and numbered row by row.

    Elements are `spacing_m` apart, by default half a wavelength. A single row or column is a line.
    """

    shape: tuple[int, int]
    carrier_hz: float
    spacing_m: float

    def __init__(self, shape: int | tuple[int, int], carrier_hz: float, spacing_m: float | None = None) -> None:
        sides = np.atleast_1d(shape)
        if sides.shape not in ((1,), (2,)) or sides.dtype.kind not in "iu" or sides.min() < 1:
            raise ValueError(f"an aperture's shape is a positive count or (rows, columns), and got {shape!r}")
        planar = len(sides) == 2 and sides.min() > 1
        object.__setattr__(self, "shape", tuple(sides.tolist()) if planar else (1, int(sides.prod())))
        object.__setattr__(self, "carrier_hz", positive("carrier_hz", carrier_hz))
        spacing_m = self.wavelength_m / 2 if spacing_m is None else positive("spacing_m", spacing_m)
        object.__setattr__(self, "spacing_m", spacing_m)

    @property
    def elements(self) -> int:
        return self.shape[0] * self.shape[1]

    @property
    def planar(self) -> bool:
        return self.shape[0] > 1

    @property
    def uniform(self) -> bool:
        """Whether the elements fill the grid `shape` in the order in which they are stored."""
        return True

    @property
    def wavelength_m(self) -> float:
        return speed_of_light / self.carrier_hz

    @property
    def angle_period(self) -> float:
        """λ/d: direction cosines that differ by this much give the same response at the carrier."""
        return self.wavelength_m / self.spacing_m

    @property
    def diameter_m(self) -> float:
        return self.spacing_m * hypot(self.shape[0] if self.planar else 0, self.shape[1])

    @property
    def fresnel_distance_m(self) -> float:
        """0.62 √(D³/λ), inside which a wavefront is no longer a parabola."""
        return 0.62 * sqrt(self.diameter_m**3 / self.wavelength_m)

    @property
    def first_ring_m(self) -> float:
        """Z = (N d)² / (2 λ · 1.2²) of Cui and Dai's polar grid, on the longer side: ring s has curvature s/Z."""
        return (max(self.shape) * self.spacing_m) ** 2 / (2 * self.wavelength_m * 1.2**2)

    @cached_property
    def positions_m(self) -> Array:
        """2 × elements: each element's offset along the rows (horizontal), and along the columns (vertical)."""
        rows, columns = self.shape
        row, column = np.divmod(np.arange(self.elements), columns)
        return self.spacing_m * np.stack([column - (columns - 1) / 2, row - (rows - 1) / 2])

    @cached_property
    def axis_weights(self) -> Array:
        """The share of each axis in a wavefront's mean curvature: (1, 0) on a line and (½, ½) on a square."""
        extent = np.array(self.shape[::-1], dtype=float) ** 4 - 1
        return extent / extent.sum() if extent.any() else np.array([1.0, 0.0])

    def alias_sign(self, shift: Array) -> Array:
        """±1: the factor between a wave and its alias whose angles (… × 2) differ by `shift`, some whole periods."""
        return 1 - 2 * (np.rint(shift / self.angle_period) @ (self.shape[1] - 1, self.shape[0] - 1) % 2)

    def wrapped(self, angle: Array | float) -> Array:
        """The alias of a direction cosine that is nearest to broadside."""
        return angle - self.angle_period * np.floor(np.divide(angle, self.angle_period) + 0.5)


def subarray_labels(shape: int | tuple[int, int], subarrays: int | tuple[int, int]) -> Array:
    """The subarray of each element. A count cuts the numbering into runs, and (rows, columns) cuts it into tiles.

    Sizes differ by at most one where the subarrays do not divide the array: element n of N lies in ⌊n K / N⌋.
    """
    return _labels(tuple(np.ravel(shape).tolist()), tuple(np.ravel(subarrays).tolist())).copy()


@lru_cache(maxsize=4)
def _labels(shape: tuple[int, ...], subarrays: tuple[int, ...]) -> Array:
    sides, cuts = shape, [counted("subarrays", cut) for cut in subarrays]
    if len(cuts) == 1 or len(sides) == 1 or min(sides) == 1:
        sides, cuts = (1, prod(sides)), [1, prod(cuts)]
    if len(subarrays) not in (1, 2) or any(cut > side for side, cut in zip(sides, cuts, strict=True)):
        raise ValueError(
            f"cannot cut {' × '.join(map(str, shape))} elements into {' × '.join(map(str, subarrays))} subarrays"
        )
    row, column = (np.arange(side) * cut // side for side, cut in zip(sides, cuts, strict=True))
    return (row[:, None] * cuts[1] + column).ravel()


def subarray_runs(labels: Array) -> list[slice]:
    """The elements of each subarray, for labels that never fall, as on a line."""
    return [slice(*ends) for ends in pairwise(np.searchsorted(labels, np.arange(labels[-1] + 2)).tolist())]
