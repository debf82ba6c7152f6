"""The positions of a simulated aperture's elements, as elements × (horizontal, vertical[, toward the front])."""

from typing import Any, Literal, TypeAlias

import numpy as np

from fresnelops.operators import Aperture, subarray_labels
from fresnelops.operators.arrays import Array

from ..settings import Settings

LayoutKind: TypeAlias = Literal["grid", "tiles", "circle", "cylinder"]


def tiled(grid: Aperture, tiles: int | tuple[int, int], gap_m: float) -> Array:
    """The grid cut into equal tiles that are moved apart by `gap_m`. A count cuts both sides of a plane."""
    rows, columns = np.broadcast_to(tiles, 2).tolist()
    rows = rows if grid.planar or isinstance(tiles, tuple) else 1
    try:
        labels = subarray_labels(grid.shape, (rows, columns))
    except ValueError:
        raise ValueError(f"tiles is {tiles}, more than there are elements along a side; give fewer") from None
    row, column = np.divmod(labels, columns) if grid.planar else (0 * labels, labels)
    return grid.positions_m.T + gap_m * np.c_[column, row]


def circle(grid: Aperture) -> Array:
    """All elements on one upright circle, a horizontal pitch apart along it."""
    around = 2 * np.pi * np.arange(grid.elements) / grid.elements
    return grid.elements * grid.pitches_m[0] / (2 * np.pi) * np.c_[np.cos(around), np.sin(around)]


def cylinder(grid: Aperture, arc_deg: float) -> Array:
    """The grid bent away from the front around a vertical axis, so that its width covers this arc."""
    radius_m, (across_m, up_m) = grid.sides_m[0] / np.radians(arc_deg), grid.positions_m
    return np.c_[radius_m * np.sin(across_m / radius_m), up_m, radius_m * np.cos(across_m / radius_m)]


def without_unset(identity: dict[str, Any], settings: Settings) -> dict[str, Any]:
    """Less the settings of a layout that were not given, so that a uniform scenario's record need not know of them."""
    unset = {"layout", "tiles", "gap_m", "arc_deg", "positions_m", "bs_positions_m"} - settings.model_fields_set
    return {name: value for name, value in identity.items() if name not in unset}
