"""The geometry of an aperture: a uniform line or plane, or elements at any positions."""

from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from itertools import pairwise, product
from math import hypot, isfinite, prod, sqrt
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.constants import speed_of_light

from .arrays import Array
from .layout import Cells, Layout, as_positions, centred, covering_pitch, lattice_pitch, ranked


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

    Elements are `spacing_m` apart, by default half a wavelength; a pair is in the order of `shape`. A single row or
    column is a line. `from_positions` takes any other layout, and `shape` and `spacing_m` are then those of a grid
    that covers it. Pairs of angles, pitches and periods are (horizontal, vertical), as positions are.
    """

    shape: tuple[int, int]
    carrier_hz: float
    spacing_m: float | tuple[float, float]
    layout: Layout | None = field(repr=False)

    def __init__(
        self, shape: int | tuple[int, int], carrier_hz: float, spacing_m: float | tuple[float, float] | None = None
    ) -> None:
        sides = np.atleast_1d(shape)
        if sides.shape not in ((1,), (2,)) or sides.dtype.kind not in "iu" or sides.min() < 1:
            raise ValueError(f"an aperture's shape is a positive count or (rows, columns), and got {shape!r}")
        planar = len(sides) == 2 and sides.min() > 1
        object.__setattr__(self, "shape", tuple(sides.tolist()) if planar else (1, int(sides.prod())))
        object.__setattr__(self, "carrier_hz", positive("carrier_hz", carrier_hz))
        given = np.ravel(self.wavelength_m / 2 if spacing_m is None else spacing_m).tolist()
        if len(given) not in (1, len(sides)):
            raise ValueError(f"spacing_m is one number, or a pair for a shape (rows, columns), and got {spacing_m!r}")
        pitches = tuple(positive("spacing_m", each) for each in given)
        along = pitches[-1] if sides[-1] > 1 else pitches[0]
        object.__setattr__(self, "spacing_m", pitches if planar and len(set(pitches)) > 1 else along)
        object.__setattr__(self, "layout", None)

    @classmethod
    def from_positions(cls, positions_m: ArrayLike, carrier_hz: float, *, reach: float = 1.0) -> "Aperture":
        """Elements × (horizontal, vertical[, toward the front]), from any origin and in any order. O(N log N).

        The centre is that of their bounding box. Along an axis on which they lie on no lattice an angle has no aliases,
        and dictionaries cover direction cosines up to `reach`: 1 for sources, and 2 for the sums of a cascade.
        """
        wavelength_m, reach = speed_of_light / positive("carrier_hz", carrier_hz), positive("reach", reach)
        places = centred(as_positions(positions_m), wavelength_m)
        # In depth a source and its alias differ, while a sum of two tilts says nothing of the depth's.
        aliased = len(places) == 2 or reach > 1
        lattice = [lattice_pitch(axis, wavelength_m, reach) if aliased else None for axis in places[:2]]
        pitches = [own or covering_pitch(axis, wavelength_m) for own, axis in zip(lattice, places, strict=False)]
        sides = [max(round(np.ptp(places[axis]) / pitches[axis]), int(places[axis].any())) + 1 for axis in range(2)]
        periodic = bool(lattice[0]), bool(lattice[sides[1] > 1])
        for axis in np.flatnonzero([bool(own) for own in lattice]):
            middle = (sides[axis] - 1) / 2
            places[axis] = pitches[axis] * (np.rint(places[axis] / pitches[axis] + middle) - middle)
        frame = cls((sides[1], sides[0]), carrier_hz, (pitches[1], pitches[0]))
        aperture = frame._holding(Layout.of(places, periodic, reach))
        return frame if aperture.elements == 1 or (aperture.fills_grid and aperture.in_order) else aperture

    def part(self, corner: ArrayLike, shape: tuple[int, int]) -> tuple["Aperture", Array]:
        """The aperture of the elements in `shape` cells from the `corner` (row, column) on, and their numbers. O(N)."""
        if shape == self.shape:
            return self, np.arange(self.elements)
        (top, left), (rows, columns), (row, column) = np.ravel(corner).tolist(), shape, self.cells.places
        elements = np.flatnonzero((top <= row) & (row < top + rows) & (left <= column) & (column < left + columns))
        frame = Aperture(shape, self.carrier_hz, self.spacing_m)
        if self.layout is None:
            return frame, elements
        positions = self.positions_m.take(elements, axis=1)
        positions[:2] -= (self.corner_m + self.pitches_m * (left, top) - frame.corner_m)[:, None]
        return frame._holding(replace(self.layout, key=(self.layout.key, top, left), positions_m=positions)), elements

    def reaching(self, reach: float) -> "Aperture":
        """The same elements, with another `reach` for their grids of angles."""
        return self if self.layout is None else self._holding(replace(self.layout, reach=reach))

    def _holding(self, layout: Layout | None) -> "Aperture":
        aperture = Aperture(self.shape, self.carrier_hz, self.spacing_m)
        object.__setattr__(aperture, "layout", layout)
        return aperture

    # What kind of layout it is

    @cached_property
    def elements(self) -> int:
        return self.shape[0] * self.shape[1] if self.layout is None else self.layout.positions_m.shape[1]

    @property
    def planar(self) -> bool:
        """Whether it has a vertical extent."""
        return self.shape[0] > 1

    @cached_property
    def curved(self) -> bool:
        """Whether its elements differ toward the front."""
        return self.layout is not None and len(self.layout.positions_m) > 2

    @property
    def uniform(self) -> bool:
        """Whether the elements fill the grid `shape` in the order in which they are stored."""
        return self.layout is None

    @property
    def on_lattice(self) -> bool:
        """Whether each element lies exactly at a place of that grid."""
        return self.layout is None or (all(self.layout.periodic) and not self.curved)

    @property
    def fills_grid(self) -> bool:
        """Whether it would be uniform with its elements in another order."""
        index = self.cells.index
        return index is None or (self.on_lattice and len(index) == prod(self.shape) == len(np.unique(index)))

    @cached_property
    def in_order(self) -> bool:
        """Whether the elements are stored row by row, from the lowest coordinates."""
        return self.ranks.index is None or bool((np.diff(self.ranks.index) >= 0).all())

    # Sizes

    @property
    def wavelength_m(self) -> float:
        return speed_of_light / self.carrier_hz

    @cached_property
    def pitches_m(self) -> Array:
        """Of the grid."""
        return np.broadcast_to(self.spacing_m, 2)[::-1].copy()

    @cached_property
    def sides_m(self) -> Array:
        """The grid's width and height, in whole cells. A line has no height."""
        return self.pitches_m * (self.shape[1], self.shape[0] * self.planar)

    @cached_property
    def diameter_m(self) -> float:
        across, up = self.pitches_m.tolist()
        flat_m = across * hypot(self.shape[0] * self.planar * (up / across), self.shape[1])
        return hypot(flat_m, np.ptp(self.positions_m[2])) if self.curved and self.elements else flat_m

    @property
    def fresnel_distance_m(self) -> float:
        """0.62 √(D³/λ), inside which a wavefront is no longer a parabola."""
        return 0.62 * sqrt(self.diameter_m**3 / self.wavelength_m)

    @cached_property
    def first_ring_m(self) -> float:
        """Z = (N d)² / (2 λ · 1.2²) of Cui and Dai's polar grid, on the longer side: ring s has curvature s/Z."""
        return float(self.sides_m.max()) ** 2 / (2 * self.wavelength_m * 1.2**2)

    @cached_property
    def axis_weights(self) -> Array:
        """The share of each axis in a wavefront's mean curvature: (1, 0) on a line and (½, ½) on a square."""
        extent = (np.array(self.shape[::-1], dtype=float) ** 4 - 1) * (self.pitches_m / self.pitches_m[0]) ** 4
        return extent / extent.sum() if extent.any() else np.array([1.0, 0.0])

    # Where the elements are

    @cached_property
    def positions_m(self) -> Array:
        """2 × elements: each one's horizontal and vertical offset. Where `curved`, a third row is toward the front."""
        if self.layout is not None:
            return self.layout.positions_m
        rows, columns = self.shape
        row, column = np.divmod(np.arange(self.elements), columns)
        return self.pitches_m[:, None] * np.stack([column - (columns - 1) / 2, row - (rows - 1) / 2])

    @cached_property
    def corner_m(self) -> Array:
        """The position of the grid's first place."""
        return self.pitches_m * (1 - np.array(self.shape[::-1])) / 2

    @property
    def grid_positions(self) -> Array:
        """2 × elements: the positions in pitches from `corner_m`, which are whole numbers on a lattice."""
        return (self.positions_m[:2] - self.corner_m[:, None]) / self.pitches_m[:, None]

    def turns(self, oversampling: int) -> Array:
        """2 × elements: the phases, in turns from `corner_m`, of a tilt by 1/`oversampling` of a beamwidth."""
        return self.grid_positions / (oversampling * np.array(self.shape[::-1])[:, None])

    @cached_property
    def frame(self) -> "Aperture":
        """The uniform aperture with an element at every place of the grid."""
        return self if self.uniform else self._holding(None)

    @cached_property
    def cells(self) -> Cells:
        """The place of the grid that is nearest to each element."""
        if self.uniform:
            return Cells(self.shape)
        column, row = np.rint(self.grid_positions).astype(int).clip(0, np.array(self.shape[::-1])[:, None] - 1)
        return Cells(self.shape, row * self.shape[1] + column)

    @cached_property
    def ranks(self) -> Cells:
        """The rows and columns that the elements themselves make, whatever the gaps between them."""
        return self.cells if self.uniform else ranked(self.positions_m, self.wavelength_m)

    @cached_property
    def order(self) -> Array | slice:
        """The elements row by row."""
        return slice(None) if self.ranks.index is None else np.argsort(self.ranks.index, kind="stable")

    @cached_property
    def mirror(self) -> Array | slice | None:
        """The element opposite to each one through the centre, if all have one."""
        if self.uniform:
            return slice(None, None, -1)
        opposite = np.empty(self.elements, int)
        opposite[self.order] = np.arange(self.elements)[self.order][::-1]
        signs = np.array([[1], [1], [-1]])[: len(self.positions_m)]
        apart_m = abs(self.positions_m + signs * self.positions_m[:, opposite]).max()
        return opposite if apart_m < self.wavelength_m / 100 else None

    def subarray_labels(self, subarrays: int | tuple[int, int]) -> Array:
        """The subarray of each element. A count cuts them row by row into runs, and (rows, columns) into tiles."""
        if self.uniform:
            return subarray_labels(self.shape, subarrays)
        cuts = np.ravel(subarrays).tolist()
        if len(cuts) == 1 or not self.planar:
            labels = np.empty(self.elements, int)
            labels[self.order] = subarray_labels(self.elements, subarrays)
            return labels
        _labels(self.ranks.shape, tuple(cuts))  # refuses too many
        before = ((np.cumsum(counts := np.bincount(ranks)) - counts)[ranks] for ranks in self.ranks.places)
        row, column = (count * int(cut) // self.elements for count, cut in zip(before, cuts, strict=True))
        return np.unique(row * self.elements + column, return_inverse=True)[1]

    # Angles

    @cached_property
    def periods(self) -> Array:
        """λ/d: direction cosines that differ by this much give the same response. Infinite without a lattice."""
        return np.where(self.layout is None or self.layout.periodic, self.wavelength_m / self.pitches_m, np.inf)

    @cached_property
    def angle_period(self) -> float:
        """The horizontal one of the `periods`."""
        return float(self.periods[0])

    @cached_property
    def beamwidths(self) -> Array:
        """λ over each side, in direction cosines."""
        return self.wavelength_m / self.pitches_m / self.shape[::-1]

    @cached_property
    def beams(self) -> tuple[int, int]:
        """How many rows and columns of beamwidths a grid of angles has: a period, or else all within reach."""
        if self.layout is None:
            return self.shape
        reach = self.layout.reach
        if self.curved and self.elements:  # a surface that leans turns a wave's depth into tilt
            offsets = self.positions_m - self.positions_m.mean(axis=1, keepdims=True)
            reach += min(float(abs(np.linalg.lstsq(offsets[:2].T, offsets[2], 1e-3)[0]).max()), 2.0)
        within = np.ceil(2 * reach / self.beamwidths - 1e-6).astype(int)
        columns, rows = np.where(self.layout.periodic, self.shape[::-1], within).tolist()
        return rows if self.planar else 1, columns

    @cached_property
    def spans(self) -> Array:
        """The direction cosines that those `beams` cover."""
        return self.wavelength_m / self.pitches_m * np.divide(self.beams, self.shape)[::-1]

    @cached_property
    def alias_shifts(self) -> list[tuple[float, ...]]:
        """No shift, and then those to the nearest aliases."""
        periods = self.periods[0], self.periods[1] if self.planar else np.inf
        return list(product(*((0.0, -period, period) if period < np.inf else (0.0,) for period in periods)))

    def alias_sign(self, shift: Array) -> Array:
        """±1: the factor between a wave and its alias whose angles (… × 2) differ by `shift`, some whole periods."""
        return 1 - 2 * (np.rint(shift / self.periods) @ (self.shape[1] - 1, self.shape[0] - 1) % 2)

    def wrapped(self, angles: Array | float, axis: int | None = None) -> Array:
        """The aliases nearest to broadside: of pairs of direction cosines (… × 2), or of any along one `axis`.

        Where the two periods are equal, the axis need not be named.
        """
        period, finite = self._wrapping[axis]
        return angles - finite * np.floor(np.divide(angles, period) + 0.5)

    @cached_property
    def _wrapping(self) -> dict[int | None, tuple[Any, Any]]:
        across, up = self.periods.tolist()
        periods = {0: across, 1: up, None: across if across == up else self.periods}
        return {axis: (period, np.nan_to_num(period, posinf=0.0)) for axis, period in periods.items()}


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
