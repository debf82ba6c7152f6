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
    """The element positions and the carrier of an antenna array or a RIS.

    The constructor makes a uniform line or plane, centred on the origin and numbered row by row. `from_positions` makes
    any other layout, whose `shape` and `spacing_m` then describe a uniform grid that covers it. Pairs of angles,
    pitches and periods are (horizontal, vertical), as positions are.

    Args:
        shape: The number of elements of a line, or (rows, columns). A single row or column is a line.
        carrier_hz: The carrier frequency.
        spacing_m: The distance between elements, by default half a wavelength. A pair is in the order of `shape`.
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
            raise ValueError(f"an aperture's shape must be a positive integer or (rows, columns), and is {shape!r}")
        planar = len(sides) == 2 and sides.min() > 1
        object.__setattr__(self, "shape", tuple(sides.tolist()) if planar else (1, int(sides.prod())))
        object.__setattr__(self, "carrier_hz", positive("carrier_hz", carrier_hz))
        given = np.ravel(self.wavelength_m / 2 if spacing_m is None else spacing_m).tolist()
        if len(given) not in (1, len(sides)):
            raise ValueError(f"spacing_m must be a number, or a pair if the shape is a pair, and is {spacing_m!r}")
        pitches = tuple(positive("spacing_m", each) for each in given)
        along = pitches[-1] if sides[-1] > 1 else pitches[0]
        object.__setattr__(self, "spacing_m", pitches if planar and len(set(pitches)) > 1 else along)
        object.__setattr__(self, "layout", None)

    @classmethod
    def from_positions(cls, positions_m: ArrayLike, carrier_hz: float, *, reach: float = 1.0) -> "Aperture":
        """An aperture with elements at any positions. It costs O(N log N) for N elements.

        Args:
            positions_m: Elements × (horizontal, vertical[, toward the front]), from any origin and in any order. The
                aperture's centre is the centre of their bounding box.
            carrier_hz: The carrier frequency.
            reach: The largest direction cosine that dictionaries cover along an axis on which the elements form no
                lattice, so that angles do not alias. Use 1 for sources, and 2 for a cascade, whose angle is a sum.
        """
        wavelength_m, reach = speed_of_light / positive("carrier_hz", carrier_hz), positive("reach", reach)
        places = centred(as_positions(positions_m), wavelength_m)
        # On a curved aperture the depth tells a source from its alias. On a cascade it does not, because the sum of the
        # two hops' angles leaves their tilt along the depth unknown.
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
        """The sub-aperture of `shape` grid cells that starts at `corner` (row, column), and its element indices."""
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
        """The same aperture with another `reach`: see `from_positions`."""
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
        """Whether its elements differ in depth, which is the coordinate toward the front."""
        return self.layout is not None and len(self.layout.positions_m) > 2

    @property
    def uniform(self) -> bool:
        """Whether the elements fill the grid `shape` in the order in which they are stored."""
        return self.layout is None

    @property
    def on_lattice(self) -> bool:
        """Whether every element lies exactly on a point of the grid `shape`. Points may be empty."""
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
        """The horizontal and vertical spacing of the grid."""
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
        """0.62 √(D³/λ) for the diameter D. The Fresnel approximation fails for sources nearer than this."""
        return 0.62 * sqrt(self.diameter_m**3 / self.wavelength_m)

    @cached_property
    def first_ring_m(self) -> float:
        """Z = (N d)² / (2 λ · 1.2²) of Cui and Dai's polar grid, on the longer side: ring s has curvature s/Z."""
        return float(self.sides_m.max()) ** 2 / (2 * self.wavelength_m * 1.2**2)

    @cached_property
    def axis_weights(self) -> Array:
        """The weight of each axis in a wavefront's mean curvature: (1, 0) on a line and (½, ½) on a square."""
        extent = (np.array(self.shape[::-1], dtype=float) ** 4 - 1) * (self.pitches_m / self.pitches_m[0]) ** 4
        return extent / extent.sum() if extent.any() else np.array([1.0, 0.0])

    # Where the elements are

    @cached_property
    def positions_m(self) -> Array:
        """Each element's horizontal and vertical offset from the centre, 2 × N. If `curved`, row 3 is its depth."""
        if self.layout is not None:
            return self.layout.positions_m
        rows, columns = self.shape
        row, column = np.divmod(np.arange(self.elements), columns)
        return self.pitches_m[:, None] * np.stack([column - (columns - 1) / 2, row - (rows - 1) / 2])

    @cached_property
    def corner_m(self) -> Array:
        """The position of the grid's first point."""
        return self.pitches_m * (1 - np.array(self.shape[::-1])) / 2

    @property
    def grid_positions(self) -> Array:
        """The positions (2 × N) from `corner_m`, in units of the pitch. They are integers on a lattice."""
        return (self.positions_m[:2] - self.corner_m[:, None]) / self.pitches_m[:, None]

    def turns(self, oversampling: int) -> Array:
        """Each element's phase in cycles (2 × N, zero at `corner_m`) for a tilt of 1/`oversampling` beamwidths."""
        return self.grid_positions / (oversampling * np.array(self.shape[::-1])[:, None])

    @cached_property
    def frame(self) -> "Aperture":
        """The uniform aperture with an element at every point of the grid."""
        return self if self.uniform else self._holding(None)

    @cached_property
    def cells(self) -> Cells:
        """The grid point that is nearest to each element."""
        if self.uniform:
            return Cells(self.shape)
        column, row = np.rint(self.grid_positions).astype(int).clip(0, np.array(self.shape[::-1])[:, None] - 1)
        return Cells(self.shape, row * self.shape[1] + column)

    @cached_property
    def ranks(self) -> Cells:
        """Each element's row and column, counting only the distinct coordinates that occur and ignoring gaps."""
        return self.cells if self.uniform else ranked(self.positions_m, self.wavelength_m)

    @cached_property
    def order(self) -> Array | slice:
        """The index that sorts the elements row by row."""
        return slice(None) if self.ranks.index is None else np.argsort(self.ranks.index, kind="stable")

    @cached_property
    def mirror(self) -> Array | slice | None:
        """The index of each element's mirror image through the centre, or None if the layout is not symmetric."""
        if self.uniform:
            return slice(None, None, -1)
        opposite = np.empty(self.elements, int)
        opposite[self.order] = np.arange(self.elements)[self.order][::-1]
        signs = np.array([[1], [1], [-1]])[: len(self.positions_m)]
        apart_m = abs(self.positions_m + signs * self.positions_m[:, opposite]).max()
        return opposite if apart_m < self.wavelength_m / 100 else None

    def subarray_labels(self, subarrays: int | tuple[int, int]) -> Array:
        """Each element's subarray. A count makes consecutive groups, row by row; (rows, columns) makes rectangles."""
        if self.uniform:
            return subarray_labels(self.shape, subarrays)
        cuts = np.ravel(subarrays).tolist()
        if len(cuts) == 1 or not self.planar:
            labels = np.empty(self.elements, int)
            labels[self.order] = subarray_labels(self.elements, subarrays)
            return labels
        _labels(self.ranks.shape, tuple(cuts))  # raises if there are too many subarrays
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
        """The horizontal entry of `periods`."""
        return float(self.periods[0])

    @cached_property
    def beamwidths(self) -> Array:
        """The horizontal and vertical beamwidth in direction cosines: λ divided by the length of that side."""
        return self.wavelength_m / self.pitches_m / self.shape[::-1]

    @cached_property
    def beams(self) -> tuple[int, int]:
        """The (rows, columns) of an angle grid with one point per beamwidth, over one period or up to `reach`."""
        if self.layout is None:
            return self.shape
        reach = self.layout.reach
        if self.curved and self.elements:  # on an inclined surface, propagation along the depth adds to the tilt
            offsets = self.positions_m - self.positions_m.mean(axis=1, keepdims=True)
            reach += min(float(abs(np.linalg.lstsq(offsets[:2].T, offsets[2], 1e-3)[0]).max()), 2.0)
        within = np.ceil(2 * reach / self.beamwidths - 1e-6).astype(int)
        columns, rows = np.where(self.layout.periodic, self.shape[::-1], within).tolist()
        return rows if self.planar else 1, columns

    @cached_property
    def spans(self) -> Array:
        """The horizontal and vertical range of direction cosines that `beams` covers."""
        return self.wavelength_m / self.pitches_m * np.divide(self.beams, self.shape)[::-1]

    @cached_property
    def alias_shifts(self) -> list[tuple[float, ...]]:
        """The angle shifts from a direction to its nearest aliases (grating lobes), starting with zero."""
        periods = self.periods[0], self.periods[1] if self.planar else np.inf
        return list(product(*((0.0, -period, period) if period < np.inf else (0.0,) for period in periods)))

    def alias_sign(self, shift: Array) -> Array:
        """The factor ±1 between a steering vector and its alias, for a `shift` (… × 2) of whole periods."""
        return 1 - 2 * (np.rint(shift / self.periods) @ (self.shape[1] - 1, self.shape[0] - 1) % 2)

    def wrapped(self, angles: Array | float, axis: int | None = None) -> Array:
        """Direction cosines wrapped into the period around broadside.

        `angles` holds pairs (… × 2), or values along one `axis`. The axis may be left out if both periods are equal.
        """
        period, finite = self._wrapping[axis]
        return angles - finite * np.floor(np.divide(angles, period) + 0.5)

    @cached_property
    def _wrapping(self) -> dict[int | None, tuple[Any, Any]]:
        across, up = self.periods.tolist()
        periods = {0: across, 1: up, None: across if across == up else self.periods}
        return {axis: (period, np.nan_to_num(period, posinf=0.0)) for axis, period in periods.items()}


def subarray_labels(shape: int | tuple[int, int], subarrays: int | tuple[int, int]) -> Array:
    """The subarray index of each element of a uniform array of `shape`.

    A count K makes K groups of consecutive elements: element n of N lies in subarray ⌊n K / N⌋, so their sizes differ
    by at most one. A pair (rows, columns) makes rectangles by the same rule along each axis.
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
    """The elements of each subarray as a slice. `labels` must be sorted, as on a line."""
    return [slice(*ends) for ends in pairwise(np.searchsorted(labels, np.arange(labels[-1] + 2)).tolist())]
