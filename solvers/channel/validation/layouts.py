"""Checks on the positions and spacings of an aperture's elements."""

from typing import Any

import numpy as np
from scipy.constants import speed_of_light

from fresnelops.operators.arrays import Array
from fresnelops.operators.layout import as_positions, centred

from .measured import Measured
from .values import as_coordinates, dimensions

WIDEST_SPACING_WAVELENGTHS = 16
CLOSEST_SPACING_WAVELENGTHS = 1e-3


def check_layout(measurement: Measured, prefix: str, shape_name: str, count: int, counted: str) -> None:
    """Check the layout of the large aperture, or with the prefix "bs_" that of the base station."""
    name, spacing_name = f"{prefix}positions_m", f"{prefix}spacing_m"
    positions, spacing, shape = (getattr(measurement, each, None) for each in (name, spacing_name, shape_name))
    if positions is None:
        if isinstance(spacing, tuple) and not shape:
            raise ValueError(
                f"{spacing_name} is a pair, which needs {shape_name}; give that, or one spacing for a line"
            )
        return
    if shape or spacing:
        other = shape_name if shape else spacing_name
        raise ValueError(
            f"{name} and {other} are both given; positions replace a shape and a spacing, so leave one out"
        )
    if getattr(measurement, "element_order", "C") != "C":
        raise ValueError(
            f"element_order is for shapes, and {name} has its own order; leave it out, and give both arrays' positions"
        )
    if len(positions) != count:
        transposed = positions.shape[1] == count and len(positions) <= 3
        raise ValueError(
            f"{name} is {dimensions(positions.shape)}, and there are {count} {counted}; "
            f"{'it looks transposed, so ' * transposed}give each a row: (horizontal, vertical[, toward the front])"
        )
    checked_positions(name, positions, measurement.carrier_hz)


def checked_positions(name: str, value: Any, carrier_hz: float) -> Array:
    """The positions as elements × coordinates. They must be distinct, and plausible in metres."""
    positions = as_coordinates(name, value)
    if positions.shape[1] > 3:
        raise ValueError(
            f"{name} is {dimensions(positions.shape)}; give a row of at most three coordinates for each element"
        )
    if len(positions) == 1:
        return positions
    from scipy.spatial import KDTree

    distances, neighbours = KDTree(scaled := positions * (carrier_hz / speed_of_light)).query(scaled, 2)
    if distances[first := int(distances[:, 1].argmin()), 1] < CLOSEST_SPACING_WAVELENGTHS:
        pair = sorted({first, *neighbours[first].tolist()})
        raise ValueError(
            f"{name} has elements {pair[0]} and {pair[1]} (counting from 0) in one place; check for a repeated row, a "
            "missing coordinate or rounding, and estimate each polarisation by itself"
        )
    if (wavelengths := float(np.median(distances[:, 1]))) > WIDEST_SPACING_WAVELENGTHS:
        raise ValueError(
            f"{name} has neighbours {wavelengths * speed_of_light / carrier_hz:g} apart, which is {wavelengths:.0f} "
            f"wavelengths (the limit is {WIDEST_SPACING_WAVELENGTHS}); give metres, not wavelengths or millimetres"
        )
    try:
        centred(as_positions(positions), speed_of_light / carrier_hz)
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from None
    return positions
