"""Where the aperture, the user and the base station of a simulated link are, and its band."""

from math import hypot
from typing import Annotated, Any, Self

import numpy as np
from numpy.random import Generator
from pydantic import Field, FiniteFloat, PositiveInt, model_validator

from fresnelops.operators import Aperture
from fresnelops.operators.arrays import Array
from fresnelops.operators.memory import require_memory

from .scenario import Positive, Scenario, Sides


class ApertureScenario(Scenario):
    """A large aperture with a user in front of it. A subclass says how the waves travel.

    Attributes:
        elements: A count for a line, or (rows, columns) for a plane.
        spacing_m: By default half a wavelength.
        range_m: The user, or each path's source, is uniformly between these distances from the aperture's centre.
        range_rayleigh: The same in units of the Rayleigh distance 2D²/λ, in its place, for comparing sizes.
        max_angle_deg: Its direction cosines are uniform within this angle of broadside.
        subcarriers: How many, `subcarrier_spacing_hz` apart around the carrier.
        subcarrier_hz: Any absolute frequencies, in place of those two.
        hints: Whether estimators are told the nearest range, and any `subarrays`.
    """

    carrier_hz: Positive = 28e9
    elements: Sides = 128
    spacing_m: Positive | None = None
    range_m: tuple[Positive, Positive] = (10.0, 20.0)
    range_rayleigh: tuple[Positive, Positive] | None = None
    max_angle_deg: Annotated[float, Field(ge=0, le=90)] = 60.0
    subcarriers: PositiveInt = 1
    subcarrier_spacing_hz: Positive = 12.5e6
    subcarrier_hz: Annotated[tuple[Positive, ...], Field(min_length=1)] | None = None
    hints: bool = True

    @model_validator(mode="after")
    def _check_geometry(self) -> Self:
        if self.range_rayleigh and "range_m" in self.model_fields_set:
            raise ValueError("range_m and range_rayleigh are both set; give one of them")
        if self._ranges_m[0] > self._ranges_m[1]:
            raise ValueError(
                f"the range is {list(self.range_rayleigh or self.range_m)}; give the nearest distance first"
            )
        if self.subcarrier_hz and self.subcarriers > 1:
            raise ValueError("subcarriers and subcarrier_hz are both set; give one of them")
        return self

    @property
    def _aperture(self) -> Aperture:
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
        return {
            "carrier_hz": self.carrier_hz,
            "spacing_m": self.spacing_m,
            "array_shape": self.elements if isinstance(self.elements, tuple) else None,
            "subcarrier_hz": band if self.subcarrier_hz or len(band) > 1 else None,
        } | (self._hints() if self.hints else {})

    def _hints(self) -> dict[str, Any]:
        raise NotImplementedError


class CascadeScenario(ApertureScenario):
    """The aperture is a RIS along x at the origin, and a base station lies along y.

    Attributes:
        bs_antennas: A count for a line, or (rows, columns) for a plane.
        bs_position_m: (x, y) of the base station.
    """

    bs_antennas: Sides = 16
    bs_spacing_m: Positive | None = None
    bs_position_m: tuple[FiniteFloat, FiniteFloat] = (-90.0, -30.0)

    @model_validator(mode="after")
    def _check_position(self) -> Self:
        if not any(self.bs_position_m):
            raise ValueError("bs_position_m is the origin, where the RIS is; move the base station")
        return self

    @property
    def _bs_aperture(self) -> Aperture:
        return Aperture(self.bs_antennas, self.carrier_hz, self.bs_spacing_m)

    @property
    def _line_of_sight(self) -> tuple[float, float, float]:
        """Its length, and its direction cosines at the RIS and at the base station."""
        distance_m = hypot(*self.bs_position_m)
        return distance_m, self.bs_position_m[0] / distance_m, -self.bs_position_m[1] / distance_m

    def _known(self, band: Array) -> dict[str, Any]:
        bs = self._bs_aperture
        return super()._known(band) | {"bs_shape": bs.shape if bs.planar else None, "bs_spacing_m": self.bs_spacing_m}


def random_directions(rng: Generator, aperture: Aperture, count: int, widest: float) -> tuple[Array, Array]:
    """Direction cosines that are uniform over an interval, or on a plane over a disc."""
    first, second = rng.random((count, 2)).T
    if not aperture.planar:
        return widest * (2 * first - 1), np.zeros(count)
    radius = widest * np.sqrt(first)
    return radius * np.cos(2 * np.pi * second), radius * np.sin(2 * np.pi * second)
