"""Fitting a uniform grid to arbitrary element positions, for FFTs, search windows and visibility regions."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import cached_property
from hashlib import blake2b
from math import ceil, prod

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array

from .arrays import Array

SAME_PLACE = 2e-5  # in wavelengths: closer coordinates count as equal, which allows for single-precision rounding
_SUBDIVISIONS = 64  # a lattice's pitch is sought among the smallest gap divided by 1, 2, … up to this
_RANKS = 256  # the most rows or columns that `ranked` gives a plane, or 2 √N if that is more


@dataclass(frozen=True)
class Layout:
    """The positions of an aperture that is not a full, ordered grid. Two layouts are equal if their keys are."""

    key: Hashable
    positions_m: Array = field(compare=False)  # 2 or 3 × elements, from the centre of the grid
    periodic: tuple[bool, bool]  # whether they lie on the grid's lattice: horizontally, and vertically
    reach: float  # the largest direction cosine that a grid of angles covers along an axis without a lattice

    @classmethod
    def of(cls, positions_m: Array, periodic: tuple[bool, bool], reach: float) -> "Layout":
        positions_m = np.ascontiguousarray(positions_m)
        return cls(blake2b(positions_m.tobytes(), digest_size=16).digest(), positions_m, periodic, reach)


@dataclass(frozen=True, eq=False)
class Cells:
    """An assignment of elements to the cells of a grid of this `shape`. A cell may hold several elements or none."""

    shape: tuple[int, int]
    index: Array | None = None  # each element's cell, counted row by row; None where element n is cell n

    def summed(self, values: Array) -> Array:
        """Sum the elements' values (… × N) within each cell, giving … × rows × columns."""
        if self.index is None:
            return values.reshape(*values.shape[:-1], *self.shape)
        sums = (self._adder @ values.reshape(-1, values.shape[-1]).T).T
        return np.ascontiguousarray(sums, values.dtype).reshape(*values.shape[:-1], *self.shape)

    def filled(self, values: Array) -> Array:
        """Give each cell the value (… × N) of the element in it or nearest to it, giving … × rows × columns."""
        return (values if self.index is None else values[..., self._nearest]).reshape(*values.shape[:-1], *self.shape)

    def at_elements(self, values: Array) -> Array:
        """Give each element the value (… × rows × columns) of its cell, giving … × N."""
        flat = values.reshape(*values.shape[:-2], prod(self.shape))
        return flat if self.index is None else flat.take(self.index, axis=-1)

    @cached_property
    def places(self) -> tuple[Array, Array]:
        """Each element's row, and its column."""
        return np.divmod(np.arange(prod(self.shape)) if self.index is None else self.index, self.shape[1])

    @cached_property
    def _nearest(self) -> Array:
        from scipy.ndimage import distance_transform_edt

        held = np.full(self.shape, -1)
        held[self.places] = np.arange(len(self.places[0]))
        return held[tuple(distance_transform_edt(held < 0, return_distances=False, return_indices=True))].ravel()

    @cached_property
    def _adder(self) -> csr_array:
        assert self.index is not None
        count = len(self.index)
        return csr_array((np.ones(count, np.float32), (self.index, np.arange(count))), (prod(self.shape), count))


def as_positions(positions_m: ArrayLike) -> Array:
    """Convert elements × (1 to 3 coordinates), or a vector of horizontal coordinates, to 3 × elements."""
    given = np.asarray(positions_m)
    if given.dtype.kind not in "iuf" or not given.size or not np.isfinite(given).all():
        raise ValueError("positions must be finite real numbers, in metres")
    given = given[:, None] if given.ndim == 1 else given
    if given.ndim != 2 or given.shape[1] > 3:
        raise ValueError(f"positions must be elements × (horizontal, vertical[, toward the front]), not {given.shape}")
    return np.pad(given.T.astype(float), ((0, 3 - given.shape[1]), (0, 0)))


def centred(positions_m: Array, wavelength_m: float) -> Array:
    """Positions from the centre of their bounding box. A constant depth is dropped, and a column becomes a row."""
    low, high = positions_m.min(axis=1), positions_m.max(axis=1)
    wide, tall, deep = extended = high - low > SAME_PLACE * wavelength_m
    if deep and not (wide or tall):
        raise ValueError("the positions differ only toward the front; give a line's coordinates in the first column")
    places = (positions_m - (low + high)[:, None] / 2) * extended[:, None]
    return places[[1, 0, 2] if tall and not wide else [0, 1, 2]][: 2 + deep]


def lattice_pitch(coordinates: Array, wavelength_m: float, reach: float) -> float | None:
    """The largest pitch of which all differences of coordinates are multiples, or None if there is none.

    A lattice counts only if it has aliases within `reach`, or if at least half of its points hold an element.
    """
    tolerance, ordered = SAME_PLACE * wavelength_m, np.sort(coordinates)
    distinct = ordered[np.diff(ordered, prepend=-np.inf) > 2 * tolerance] - ordered[0]
    gaps, extent = np.diff(distinct), ordered[-1] - ordered[0]
    for parts in range(1, 1 + _SUBDIVISIONS * bool(len(gaps))):
        steps = np.rint(gaps * parts / gaps.min()).sum()  # gap by gap, so that rounding does not add up
        if extent / steps < wavelength_m / (2 * reach) - tolerance and steps >= 2 * len(distinct):
            break
        places = (ordered - ordered[0]) * (steps / extent)
        if abs(places - np.rint(places)).max() * extent / steps <= tolerance:
            return float(extent / steps)
    return None


def covering_pitch(coordinates: Array, wavelength_m: float) -> float:
    """A pitch of about half a wavelength that puts the outermost elements on the grid."""
    extent, half = float(np.ptp(coordinates)), wavelength_m / 2
    return extent / ceil(extent / half - SAME_PLACE) if extent > half else half


def ranked(positions_m: Array, wavelength_m: float) -> Cells:
    """Assign a row to each distinct height and a column to each distinct horizontal coordinate.

    If there are too many, the coordinates are grouped by cutting at the widest gaps.
    """
    count, planar, ranks = positions_m.shape[1], positions_m[1].any(), []
    most = max(_RANKS, int(2 * count**0.5)) if planar else count
    for coordinates in positions_m[:2]:
        gaps = np.diff(ordered := np.sort(coordinates))
        widest = np.argsort(-gaps, kind="stable")[: most - 1]
        cuts = np.sort(ordered[widest[gaps[widest] > 2 * SAME_PLACE * wavelength_m]])
        ranks.append(np.searchsorted(cuts, coordinates))
    column, row = ranks
    shape = int(row.max()) + 1, int(column.max()) + 1
    return Cells(shape, row * shape[1] + column)
