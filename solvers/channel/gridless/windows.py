"""Scans of windows: rectangles of the aperture's grid, with whichever elements lie in them."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from math import prod
from typing import NamedTuple

import numpy as np

from fresnelops.operators import Aperture
from fresnelops.operators.arrays import Array
from fresnelops.operators.budget import tiles

from ...model import PathSpace
from .scan import Scanner
from .tuning import TUNING

_STEPS = 33  # window positions along each side

Corner = tuple[int, int]  # a window's first row and column


class Peak(NamedTuple):
    """A wave in a window, parametrised about the window's centre."""

    energy: float  # of its match, scaled to a window with an element in every cell
    corner: Corner
    geometry: Array


def ring_cells(aperture: Aperture) -> int:
    """The number of angles on one ring of a scan."""
    return prod(aperture.beams) * (4 if aperture.planar else 2)


def window_peaks(
    scanner: Scanner, corners: Sequence[Corner], space: PathSpace, field: Array
) -> Iterator[Iterator[Peak]]:
    """The best matches to a field (F × N) in windows shaped like the scanner's aperture.

    It yields one iterator of peaks, best first, for each batch of windows. On a lattice all windows share one
    dictionary, with zeros in the gaps. Otherwise each window has a dictionary for its own positions.
    """
    aperture, window, (rows, columns) = space.aperture, scanner.aperture, scanner.aperture.shape
    if not aperture.on_lattice:
        for corner in corners:
            part, elements = aperture.part(corner, window.shape)
            own = field[:, elements, None] * (prod(window.shape) / len(elements)) ** 0.5
            yield _peaks(scanner._replace(aperture=part, framed=part is not aperture), [corner], space, own)
        return
    cube = aperture.cells.summed(field)
    for tile in tiles(len(corners), len(field) * ring_cells(window)):
        fields = np.stack([cube[:, top : top + rows, left : left + columns] for top, left in corners[tile]], axis=-1)
        if not aperture.uniform:
            fields *= np.sqrt(rows * columns / element_counts(aperture, window.shape, corners[tile]))
        yield _peaks(scanner, corners[tile], space, fields.reshape(len(field), rows * columns, -1))


def _peaks(scanner: Scanner, corners: Sequence[Corner], space: PathSpace, fields: Array) -> Iterator[Peak]:
    for place, geometry, match in scanner.peaks(space.band, fields):
        yield Peak(abs(match) ** 2, corners[place], space.scanned(geometry, scanner.aperture))


def corners_over(aperture: Aperture, shape: tuple[int, int]) -> Array:
    """Count × 2: the corners of windows of this shape, in small steps all over the aperture."""
    tops, lefts = (np.unique(np.linspace(0, room, _STEPS).astype(int)) for room in np.subtract(aperture.shape, shape))
    return np.c_[tops.repeat(len(lefts)), np.tile(lefts, len(tops))]


def element_counts(aperture: Aperture, shape: tuple[int, int], corners: Sequence[Corner] | Array) -> Array:
    """How many elements the window at each corner holds."""
    if aperture.uniform:
        return np.full(len(corners), prod(shape))
    return window_sums(_element_sums(aperture), shape, corners)


def running_sums(aperture: Aperture, values: Array) -> Array:
    """The summed-area table of the elements' values over the grid."""
    return np.pad(aperture.cells.summed(values).cumsum(0).cumsum(1), ((1, 0), (1, 0)))


def window_sums(sums: Array, shape: tuple[int, int], corners: Sequence[Corner] | Array) -> Array:
    """The sum over the window at each corner, from the table of `running_sums`."""
    (top, left), (bottom, right) = np.transpose(corners), np.add(corners, shape).T
    return sums[bottom, right] - sums[top, right] - sums[bottom, left] + sums[top, left]


def occupied(aperture: Aperture, shape: tuple[int, int], corners: Sequence[Corner]) -> list[Corner]:
    """The corners of the windows that do not lie mostly in a gap."""
    counts = element_counts(aperture, shape, corners)
    least = max(TUNING.window_fill * counts.max(), TUNING.window_elements)
    return [corner for corner, count in zip(corners, counts, strict=True) if count >= least]


@lru_cache(maxsize=2)
def _element_sums(aperture: Aperture) -> Array:
    return running_sums(aperture, np.ones(aperture.elements))
