"""The spectrum model of `DiffuseSBL`: prior variances as a non-negative sum of smooth bumps."""

from dataclasses import dataclass
from functools import lru_cache, reduce
from math import prod
from typing import Any

import numpy as np
from scipy.sparse import csr_array, hstack

from fresnelops.operators.arrays import Array

_NARROWEST, _WIDENING = 1.0, 3.5  # the standard deviation of the first bump in cells, and the factor to the next
_SPACING, _REACH = 1.2, 3  # in standard deviations: the distance between bumps, and where a bump is cut off
_STORED_CELLS = 128  # up to this many cells along an axis, a dense matrix is faster than a sparse one


@dataclass(frozen=True, eq=False)
class Bumps:
    """Variances γ = Φ w for weights w ≥ 0. Φ is a Kronecker product, with one factor for each axis of the cells.

    Attributes:
        factors: For each axis a matrix of cells × bumps, dense or sparse, whose columns add up to one.
        cells: For each weight, how many independent cells its bump covers.
        first: The initial weights, as shares of the data's power.
    """

    factors: tuple[Any, ...]
    cells: Array
    first: Array

    @property
    def size(self) -> int:
        """The number of variances."""
        return prod(factor.shape[0] for factor in self.factors)

    def spread(self, weights: Array) -> Array:
        """Φ times each row of `weights`."""
        return _along_axes(self.factors, weights)

    def gathered(self, values: Array) -> Array:
        """Φᵀ times each row of `values`."""
        return _along_axes(tuple(factor.T for factor in self.factors), values)


def _along_axes(factors: tuple[Any, ...], rows: Array) -> Array:
    values = np.ascontiguousarray(rows.T)
    for factor in factors:  # each product takes the first axis, which then moves to the end
        values = (factor @ values.reshape(factor.shape[1], -1)).T
    return values.reshape(len(rows), -1)


@lru_cache(maxsize=8)
def bumps_on_grids(grid: tuple[int, ...], count: int) -> Bumps:
    """Single cells and Gaussian bumps of every width along each axis, on `count` periodic grids of this shape."""
    factors, cells, shares = zip(*(_ladder(side) for side in grid), strict=True)
    widths = np.tile(reduce(np.kron, cells), count)
    return Bumps((np.eye(count), *factors)[count == 1 :], widths, np.tile(reduce(np.kron, shares), count) / count)


def _ladder(side: int) -> tuple[Any, Array, Array]:
    """One axis's bumps, the cells that each covers, and initial weights that give each width equal power."""
    widths = [0.0] + [_NARROWEST * _WIDENING**step for step in range(20) if _NARROWEST * _WIDENING**step < side / 5]
    families = [_family(side, width) for width in widths]
    counts, matrix = [family.shape[1] for family in families], csr_array(hstack(families), dtype=float)
    cells, shares = np.hypot(1, 1.75 * np.array(widths)), 1 / (len(counts) * np.array(counts))
    return matrix.toarray() if side <= _STORED_CELLS else matrix, cells.repeat(counts), shares.repeat(counts)


def _family(side: int, width: float) -> Any:
    count = round(side / max(_SPACING * width, 1))
    centres, reach = np.arange(count) * side / count, int(np.ceil(_REACH * width))
    cells = np.rint(centres).astype(int) + np.arange(-reach, reach + 1)[:, None]
    heights = np.exp(-(((cells - centres) / (width or 1)) ** 2) / 2)
    places = (cells % side).ravel(), np.tile(np.arange(count), len(cells))
    return csr_array(((heights / heights.sum(axis=0)).ravel(), places), shape=(side, count))
