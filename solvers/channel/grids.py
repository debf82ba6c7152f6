"""The search grids of the methods that start from one."""

from fresnelops.operators import PolarDictionary
from fresnelops.operators.arrays import Array
from fresnelops.operators.rings import covering_rings

from .measurement import Measurement


def polar_grid(measurement: Measurement, oversampling: int = 1) -> PolarDictionary:
    """Atoms for sources beyond the nearest range: Cui and Dai's rings on a line, and covering rings on a plane."""
    return PolarDictionary(measurement.aperture, rings=_rings(measurement), oversampling=oversampling)


def bs_grid(measurement: Measurement, oversampling: int = 1) -> PolarDictionary:
    """Plane waves at the base station: F_M, with its phase taken from the centre as a `Path`'s gain has it."""
    aperture = measurement.bs_aperture
    return PolarDictionary(aperture, rings=1, oversampling=oversampling if aperture.elements > 1 else 1)


def _rings(measurement: Measurement) -> int | Array:
    aperture, nearest = measurement.aperture, measurement.nearest_range_m
    return covering_rings(aperture, nearest) if aperture.planar else int(aperture.first_ring_m / nearest) + 1


def subarray_count(measurement: Measurement, default: int) -> int:
    """How many subarrays a line has: the measurement's hint, or else `default`."""
    labels = measurement.subarray_labels
    return min(default, measurement.aperture.elements) if labels is None else int(labels[-1]) + 1
