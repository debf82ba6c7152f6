"""Where the aperture, the user and the base station of a simulated link are, and its band."""

from math import hypot
from typing import Annotated, Any, Self, TypeAlias

import numpy as np
from numpy.random import Generator
from pydantic import BeforeValidator, Field, FiniteFloat, PositiveInt, model_validator

from fresnelops.operators import Aperture
from fresnelops.operators.arrays import Array
from fresnelops.operators.memory import require_memory
from fresnelops.solvers.channel.validation import checked_positions

from .layouts import LayoutKind, circle, cylinder, tiled, without_unset
from .scenario import Positions, Positive, Scenario, Sides, Spacing

DISTANCES = ("range_m", "range_rayleigh")
"""The settings that take one distance or an interval."""


def single_distance(value: Any) -> Any:
    """An interval whose ends are equal as that one distance, and anything else unchanged."""
    return value[0] if isinstance(value, list | tuple) and len(value) == 2 and value[0] == value[1] else value


def _interval(value: Any) -> Any:
    if isinstance(value, list | tuple) and len(value) > 2:
        raise ValueError(
            f"the range is {list(value)}; give one distance or [nearest, farthest], or put the list under [vary]"
        )
    return (value, value) if np.isscalar(value) else value


Distances: TypeAlias = Annotated[tuple[Positive, Positive], BeforeValidator(_interval)]


class ApertureScenario(Scenario):
    """A large aperture with a user in front of it. A subclass defines the propagation between them.

    Attributes:
        elements: A count for a line, or (rows, columns) for a plane.
        spacing_m: By default half a wavelength; or a pair, in the order of `elements`.
        layout: A uniform "grid"; that grid split into "tiles"; a vertical "circle"; or the grid bent into a "cylinder".
        tiles, gap_m: The number of tiles along each side, or (rows, columns); and the extra distance between tiles, by
            default 1.5 wavelengths.
        arc_deg: The part of the cylinder that the aperture covers.
        positions_m: Any elements × (horizontal, vertical[, toward the front]), in place of all of those.
        range_m: The distance of the user, or of each path's source, from the aperture's centre: one number, or an
            interval in which it is uniform.
        range_rayleigh: The same in units of the Rayleigh distance 2D²/λ, in its place, for comparing sizes.
        max_angle_deg: A source's direction cosines are uniform within this angle of broadside.
        subcarriers: How many, `subcarrier_spacing_hz` apart around the carrier.
        subcarrier_hz: Any absolute frequencies, in place of those two.
        hints: Whether estimators are told the nearest range, and any `subarrays`.
    """

    carrier_hz: Positive = 28e9
    elements: Sides = 128
    spacing_m: Spacing | None = None
    layout: LayoutKind = "grid"
    tiles: Sides = 2
    gap_m: Annotated[FiniteFloat, Field(ge=0)] | None = None
    arc_deg: Annotated[float, Field(gt=0, le=180)] = 90.0
    positions_m: Positions | None = None
    range_m: Distances = (10.0, 20.0)
    range_rayleigh: Distances | None = None
    max_angle_deg: Annotated[float, Field(ge=0, le=90)] = 60.0
    subcarriers: PositiveInt = 1
    subcarrier_spacing_hz: Positive = 12.5e6
    subcarrier_hz: Annotated[tuple[Positive, ...], Field(min_length=1)] | None = None
    hints: bool = True

    @model_validator(mode="after")
    def _check_geometry(self) -> Self:
        if self.positions_m and (others := sorted(self.model_fields_set & {"elements", "spacing_m", "layout"})):
            raise ValueError(f"positions_m and {others[0]} are both set; give one of them")
        self._aperture  # noqa: B018
        if self.range_rayleigh and "range_m" in self.model_fields_set:
            raise ValueError("range_m and range_rayleigh are both set; give one of them")
        if self._ranges_m[0] > self._ranges_m[1]:
            raise ValueError(
                f"the range is {list(self.range_rayleigh or self.range_m)}; give the nearest distance first"
            )
        if self.subcarrier_hz and self.subcarriers > 1:
            raise ValueError("subcarriers and subcarrier_hz are both set; give one of them")
        return self

    def identity(self) -> dict[str, Any]:
        return without_unset(super().identity(), self)

    @property
    def _positions(self) -> Array | None:
        """Unless the aperture is a plain grid."""
        if self.positions_m:
            return checked_positions("positions_m", self.positions_m, self.carrier_hz)
        if self.layout == "grid":
            return None
        grid = Aperture(self.elements, self.carrier_hz, self.spacing_m)
        if self.layout == "tiles":
            return tiled(grid, self.tiles, 1.5 * grid.wavelength_m if self.gap_m is None else self.gap_m)
        return circle(grid) if self.layout == "circle" else cylinder(grid, self.arc_deg)

    @property
    def _aperture(self) -> Aperture:
        if (positions := self._positions) is not None:
            return Aperture.from_positions(positions, self.carrier_hz)
        return Aperture(self.elements, self.carrier_hz, self.spacing_m)

    @property
    def _ranges_m(self) -> tuple[float, float]:
        if self.range_rayleigh is None:
            return self.range_m
        rayleigh_m = 2 * self._aperture.diameter_m**2 / self._aperture.wavelength_m
        return rayleigh_m * self.range_rayleigh[0], rayleigh_m * self.range_rayleigh[1]

    def _band(self, rows: int) -> Array:
        """The frequencies, if there is memory for this many rows over the elements on each."""
        count = len(self.subcarrier_hz) if self.subcarrier_hz else self.subcarriers
        cube_bytes = 16.0 * count * self._aperture.elements * rows
        require_memory(3 * cube_bytes, "This scenario", "use fewer elements or subcarriers")
        offsets_hz = self.subcarrier_spacing_hz * (np.arange(count) - (count - 1) / 2)
        return np.array(self.subcarrier_hz) if self.subcarrier_hz else self.carrier_hz + offsets_hz

    def _known(self, band: Array) -> dict[str, Any]:
        grid = {"spacing_m": self.spacing_m, "array_shape": self.elements if isinstance(self.elements, tuple) else None}
        return {
            "carrier_hz": self.carrier_hz,
            **(grid if (positions := self._positions) is None else {"positions_m": positions}),
            "subcarrier_hz": band if self.subcarrier_hz or len(band) > 1 else None,
        } | (self._hints() if self.hints else {})

    def _hints(self) -> dict[str, Any]:
        raise NotImplementedError


class CascadeScenario(ApertureScenario):
    """The aperture is a RIS along x at the origin, and a base station lies along y.

    Attributes:
        bs_antennas: A count for a line, or (rows, columns) for a plane.
        bs_positions_m: Its antennas' positions in its own axes, in place of `bs_antennas` and `bs_spacing_m`.
        bs_position_m: (x, y) of the base station.
    """

    bs_antennas: Sides = 16
    bs_spacing_m: Spacing | None = None
    bs_positions_m: Positions | None = None
    bs_position_m: tuple[FiniteFloat, FiniteFloat] = (-90.0, -30.0)

    @model_validator(mode="after")
    def _check_position(self) -> Self:
        if not any(self.bs_position_m):
            raise ValueError("bs_position_m is the origin, where the RIS is; move the base station")
        if self.bs_positions_m and (others := sorted(self.model_fields_set & {"bs_antennas", "bs_spacing_m"})):
            raise ValueError(f"bs_positions_m and {others[0]} are both set; give one of them")
        self._bs_aperture  # noqa: B018
        return self

    @property
    def _bs_aperture(self) -> Aperture:
        if self.bs_positions_m:
            positions = checked_positions("bs_positions_m", self.bs_positions_m, self.carrier_hz)
            return Aperture.from_positions(positions, self.carrier_hz)
        return Aperture(self.bs_antennas, self.carrier_hz, self.bs_spacing_m)

    @property
    def _line_of_sight(self) -> tuple[float, float, float]:
        """Its length, and its direction cosines at the RIS and at the base station."""
        distance_m = hypot(*self.bs_position_m)
        return distance_m, self.bs_position_m[0] / distance_m, -self.bs_position_m[1] / distance_m

    def _known(self, band: Array) -> dict[str, Any]:
        if self.bs_positions_m:
            return super()._known(band) | {"bs_positions_m": self.bs_positions_m}
        bs = self._bs_aperture
        spacing_m = bs.spacing_m if self.bs_spacing_m else None
        return super()._known(band) | {"bs_shape": bs.shape if bs.planar else None, "bs_spacing_m": spacing_m}


def random_directions(rng: Generator, aperture: Aperture, count: int, widest: float) -> tuple[Array, Array]:
    """Direction cosines that are uniform over an interval, or on a plane over a disc."""
    first, second = rng.random((count, 2)).T
    if not aperture.planar:
        return widest * (2 * first - 1), np.zeros(count)
    radius = widest * np.sqrt(first)
    return radius * np.cos(2 * np.pi * second), radius * np.sin(2 * np.pi * second)
