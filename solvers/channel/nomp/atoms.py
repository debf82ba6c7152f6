"""One fully visible path, fitted to a residual in all its parameters."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.constants import speed_of_light

from fresnelops.operators import Aperture
from fresnelops.operators.arrays import Array, energy
from fresnelops.operators.waves import (
    ANGLE,
    ANGLES,
    BEARINGS,
    CURVATURE,
    DELAY,
    VERTICAL_ANGLE,
    band_responses,
    path_lengths,
)

from ..measurement import Measurement

_WIDEST_BEARING = 0.95  # nearer to endfire, a curvature would imply a range inside the array


class Geometry:
    """The free parameters of a link's paths, and the derivatives of a path with respect to them."""

    def __init__(self, measurement: Measurement) -> None:
        self.measurement, self.aperture, self.bs = measurement, measurement.aperture, measurement.bs_aperture
        self.cycles_per_m = measurement.frequencies_hz / speed_of_light
        self.offsets_hz = measurement.frequencies_hz - measurement.carrier_hz
        self.wideband = len(self.offsets_hz) > 1
        # A source's bearing is its angle. A cascade's angle is a sum, so its cross and cubic terms need a free one.
        self.tied = measurement.link == "array"
        angles = _angles(self.aperture) or [ANGLE]  # a dummy for a single element, which avoids empty arrays
        bearings = [BEARINGS.start + axis for axis in angles] if self.aperture.elements > 3 else []
        bend = [CURVATURE] * (self.aperture.elements > 2)
        self._traced = np.array(angles + bend + bearings, np.intp)
        self.free = np.array(angles + bend + bearings * (not self.tied), np.intp)
        self.bs_free = np.array(_angles(self.bs), np.intp)
        self.parameters = len(self.free) + len(self.bs_free) + self.wideband

    def responses(self, aperture: Aperture, wave: Array) -> Array:
        """Subcarriers × elements, for a wavefront with its delay."""
        return band_responses(aperture, wave[None], self.cycles_per_m, self.offsets_hz)[0]

    def gradients(self, wave: Array) -> Array:
        """The derivatives of the path lengths over the aperture with respect to each free parameter."""
        gradients = path_lengths(self.aperture, wave[None, :DELAY], self._traced)[1][0]
        own, following = np.split(gradients, [len(self.free)])
        if np.hypot(*wave[BEARINGS]) < 0.999 * _WIDEST_BEARING:
            own[: len(following)] += following
        return own

    def placed(self, wave: Array) -> Array:
        """The wave with its bearing limited to physical directions and, on an array link, set to its angles."""
        wave, bearing = wave.copy(), self.aperture.wrapped(wave[ANGLES]) if self.tied else wave[BEARINGS]
        if self.tied and self.wideband:  # beam squint tells the aliases apart
            bearing = wave[ANGLES]
        wave[BEARINGS] = bearing * (_WIDEST_BEARING / max(np.hypot(*bearing), _WIDEST_BEARING))
        return wave


@dataclass(frozen=True, eq=False)
class Atom:
    """A path's wavefront and delay at the aperture, and its plane wave at the base station; rows of six each."""

    geometry: Geometry
    wave: Array
    bs_wave: Array

    @cached_property
    def at_bs(self) -> Array:
        """Subcarriers × BS antennas."""
        return self.geometry.responses(self.geometry.bs, self.bs_wave)

    @cached_property
    def seen(self) -> Array:
        """Subcarriers × pilots."""
        return self.geometry.measurement.observe(self.at_aperture())

    def at_aperture(self) -> Array:
        """Subcarriers × elements, which is too large to keep for every path."""
        return self.geometry.responses(self.geometry.aperture, self.wave)

    def observed(self) -> Array:
        """Subcarriers × BS antennas × pilots, at unit gain."""
        return self.at_bs[:, :, None] * self.seen[:, None]


@dataclass(frozen=True, eq=False)
class AtomFit:
    """‖target − gain · atom‖² + ridge |gain|² with the gain eliminated: a `LeastSquaresPoint` of the atom."""

    atom: Atom
    target: Array
    ridge: float = 0.0

    @cached_property
    def _unit(self) -> Array:
        return self.atom.observed()

    @cached_property
    def _weight(self) -> float:
        return energy(self._unit) + self.ridge or 1.0

    @cached_property
    def gain(self) -> complex:
        return complex(np.vdot(self._unit, self.target)) / self._weight

    @cached_property
    def residual(self) -> Array:
        return self.target - self.gain * self._unit

    @cached_property
    def cost(self) -> float:
        return energy(self.residual) + self.ridge * abs(self.gain) ** 2

    @property
    def normal_equations(self) -> tuple[Array, Array]:
        atom, geometry, unit = self.atom, self.atom.geometry, self._unit
        per_m = geometry.cycles_per_m[:, None]
        moved = geometry.measurement.observe(geometry.gradients(atom.wave)[:, None] * (per_m * atom.at_aperture()))
        cycles = [atom.at_bs[:, :, None] * each[:, None] for each in moved]
        cycles += [-(per_m * geometry.bs.positions_m[axis])[..., None] * unit for axis in geometry.bs_free]
        cycles += [geometry.offsets_hz[:, None, None] * unit] if geometry.wideband else []
        slopes = -2j * np.pi * self.gain * np.reshape(cycles, (len(cycles), unit.size))
        # Remove the part of each derivative along the atom, which a change of the gain absorbs.
        adjoint = slopes.conj()
        along = adjoint @ unit.ravel()
        curvature = adjoint @ slopes.T - np.outer(along, along.conj()) / self._weight
        return curvature.real, (adjoint @ self.residual.ravel()).real

    def moved(self, step: Array) -> AtomFit:
        geometry, wave, bs_wave = self.atom.geometry, self.atom.wave.copy(), self.atom.bs_wave.copy()
        own, others = len(geometry.free), len(geometry.bs_free)
        wave[geometry.free] += step[:own]
        bs_wave[geometry.bs_free] += step[own : own + others]
        wave[DELAY] += step[own + others :].sum()
        return replace(self, atom=Atom(geometry, geometry.placed(wave), bs_wave))


def _angles(aperture: Aperture) -> list[int]:
    return [ANGLE, VERTICAL_ANGLE][: (aperture.elements > 1) + aperture.planar]
