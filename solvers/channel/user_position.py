"""Computes the user's direction and range from a cascade's paths and the position of the base station."""

from dataclasses import replace
from math import inf

import numpy as np

from fresnelops.operators.arrays import Array

from .measurement import Measurement, RisMeasurement
from .result import Estimate, Path, Sounding

_SAME_ARRIVAL_BEAMWIDTHS, _SAME_ARRIVAL_ERRORS = 0.25, 3.0


def as_reported(result: Estimate, measurement: Measurement) -> Estimate:
    """The estimate with its `link` and `sounding` filled in, and with the user's position if it can be computed."""
    if isinstance(measurement, RisMeasurement):
        result = replace(result, paths=with_user_positions(measurement, result.paths))
    return replace(result, link=measurement.link, sounding=Sounding.of(measurement))


def with_user_positions(measurement: RisMeasurement, paths: tuple[Path, ...]) -> tuple[Path, ...]:
    """Add the user's direction and range to each path that reaches the base station along the line of sight.

    A path's angles and curvature are sums over both hops. A base station in the direction b at the distance r adds b
    to the angles and (1 − b²)/r to the curvature, and the remainder is the user's. The strongest path is assumed
    to reach the base station along the line of sight.
    """
    if measurement.bs_offset_m is None:
        return paths
    return tuple(_split(measurement, path) if _arrive_together(measurement, path, paths[0]) else path for path in paths)


def _split(measurement: RisMeasurement, path: Path) -> Path:
    aperture, offset_m = measurement.aperture, measurement.bs_offset_m
    assert offset_m is not None
    stored = slice(None, None, -1 if aperture.planar and measurement.element_order == "F" else 1)
    distance_m, weights = float(np.linalg.norm(offset_m)), aperture.axis_weights[stored]
    toward_bs = offset_m[:2] / distance_m * (1, aperture.planar)
    toward_user: Array = np.array([path.angle, path.vertical_angle or 0.0]) - toward_bs
    # Over a band, beam squint may already have told the aliases apart.
    if len(measurement.frequencies_hz) == 1 or toward_user @ toward_user > 1:
        toward_user = aperture.wrapped(toward_user[stored])[stored]
    if toward_user @ toward_user > 1:
        return path  # these direction cosines belong to no real direction
    curvature = path.curvature - (1 - toward_bs**2 @ weights) / distance_m
    shortening = 1 - toward_user**2 @ weights
    range_m = float(shortening / curvature) if curvature > 0 else inf
    known = path.standard_errors
    errors = {f"user_{name}": known[name] for name in ("angle", "vertical_angle") if name in known}
    if "curvature" in known and curvature > 0:
        errors["range_m"] = range_m * known["curvature"] / float(curvature)
    return replace(
        path,
        user_angle=float(toward_user[0]),
        user_vertical_angle=float(toward_user[1]) if aperture.planar else None,
        range_m=range_m,
        standard_errors={**known, **errors},
    )


def _arrive_together(measurement: RisMeasurement, path: Path, other: Path) -> bool:
    """Whether both paths have the same angle of arrival at the base station, within its resolution."""
    bs = measurement.bs_aperture
    for name in ("bs_angle", "bs_vertical_angle"):
        errors = [each.standard_errors.get(name, inf) for each in (path, other)]
        tolerance = min(_SAME_ARRIVAL_BEAMWIDTHS * bs.wavelength_m / bs.diameter_m, _SAME_ARRIVAL_ERRORS * sum(errors))
        if abs((getattr(path, name) or 0.0) - (getattr(other, name) or 0.0)) > tolerance:
            return False
    return True
