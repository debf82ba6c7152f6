"""The dictionaries and sub-bands that the grid-based methods search."""

from math import ceil

import numpy as np
from scipy.constants import speed_of_light

from fresnelops.operators import Aperture, PolarDictionary
from fresnelops.operators.arrays import Array
from fresnelops.operators.memory import require_memory
from fresnelops.operators.rings import covering_rings, ring_count

from .measurement import Measurement

_SQUINT_RAD = 0.8
_MANY_RINGS = 1000  # covering all ranges beyond the aperture's size takes this many for a line of 610, or 82 × 82
_LEAST_ATOM_BYTES = 50  # every method needs at least this much memory per atom of its grid


def needs_many_rings(aperture: Aperture) -> bool:
    """Whether it is so large that its users, and often its base station, stand well inside the Fresnel distance."""
    return ring_count(aperture, aperture.diameter_m) > _MANY_RINGS


def polar_grid(measurement: Measurement, oversampling: int = 1) -> PolarDictionary:
    """Atoms for sources beyond the nearest range: Cui and Dai's rings on a line, and covering rings on a plane."""
    return PolarDictionary(measurement.aperture, rings=_rings(measurement), oversampling=oversampling)


def bs_grid(measurement: Measurement, oversampling: int = 1) -> PolarDictionary:
    """Plane waves at the base station: F_M, with its phase taken from the centre as a `Path`'s gain has it."""
    aperture = measurement.bs_aperture
    return PolarDictionary(aperture, rings=1, oversampling=oversampling if aperture.elements > 1 else 1)


def sub_bands(measurement: Measurement) -> list[tuple[Array, float]]:
    """Groups of adjacent subcarriers, each with one frequency at which to compute its atoms.

    Within a group, beam squint changes the phase at the aperture's edge by under 0.8 rad for any direction. If the
    whole band is that close to the carrier, there is one group, at the carrier.
    """
    frequencies, order = measurement.frequencies_hz, np.argsort(measurement.frequencies_hz)
    reach_hz = _SQUINT_RAD * speed_of_light / (np.pi * measurement.aperture.diameter_m)
    if abs(frequencies - measurement.carrier_hz).max() <= reach_hz:
        return [(order, measurement.carrier_hz)]
    above_hz = frequencies[order] - frequencies.min()
    count = max(1, ceil(above_hz[-1] / (2 * reach_hz)))
    labels = np.minimum(above_hz * count // (above_hz[-1] or 1), count - 1)
    runs = np.split(order, np.flatnonzero(np.diff(labels)) + 1)
    return [(run, float(frequencies[run[[0, -1]]].mean())) for run in runs]


def _rings(measurement: Measurement) -> int | Array:
    aperture, nearest = measurement.aperture, measurement.nearest_range_m
    if not aperture.planar:
        return int(aperture.first_ring_m / nearest) + 1
    atoms = ring_count(aperture, nearest) * aperture.elements
    require_memory(_LEAST_ATOM_BYTES * atoms, f"A grid from {nearest:.3g} m", "raise min_range_m, or use gridless")
    return covering_rings(aperture, nearest)


def subarray_count(measurement: Measurement, default: int) -> int:
    """How many subarrays a line has: the measurement's hint, or else `default`."""
    labels = measurement.subarray_labels
    return min(default, measurement.aperture.elements) if labels is None else int(labels[-1]) + 1
