"""Sorts the elements of a line or a full grid into the row-by-row order that methods expect, and back again."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from fresnelops.operators import Aperture, SelectedColumns
from fresnelops.operators.arrays import Array

from .estimator import Callback, Estimator
from .measurement import Measurement
from .result import Estimate


def needs_sorting(measurement: Measurement) -> bool:
    """Whether `row_by_row` would change anything."""
    return _order(measurement.aperture) is not None or _order(measurement.bs_aperture) is not None


def row_by_row(estimator: Estimator, measurement: Measurement, callback: Callback | None) -> Estimate:
    """Run the estimator on the sorted elements, and return its estimate in the original order."""
    ordered, restored = in_order(measurement)
    return restored(estimator(ordered, (lambda result: callback(restored(result))) if callback else None))


def in_order(measurement: Measurement) -> tuple[Measurement, Callable[[Estimate], Estimate]]:
    """The measurement with sorted elements, and a function that unsorts an estimate. A pilot matrix is copied."""
    elements, antennas = _order(measurement.aperture), _order(measurement.bs_aperture)
    changes: dict[str, Any] = {}
    if elements is not None:
        assert measurement.positions_m is not None
        name, changes["positions_m"] = measurement.pilots_name, measurement.positions_m[elements]
        if (pilots := getattr(measurement, name)) is None:
            changes["y"] = measurement.y[elements]
        elif isinstance(pilots, np.ndarray):
            changes[name] = pilots[elements]
        else:
            changes[name] = SelectedColumns(measurement.pilots.H, elements).H
    if antennas is not None:
        changes |= {name: getattr(measurement, name)[antennas] for name in ("y", "bs_positions_m")}
    over_elements, over_antennas = (None if each is None else np.argsort(each) for each in (elements, antennas))

    def restored(result: Estimate) -> Estimate:
        channel = _taken(result.channel, over_elements, int(measurement.link == "ris"))
        fields: dict[str, Any] = {"channel": _taken(channel, over_antennas)}
        fields["direct_path"] = _taken(result.direct_path, over_antennas)
        if elements is not None:
            fields["paths"] = tuple(replace(path, visibility=path.visibility[over_elements]) for path in result.paths)
            fields["element_gains"] = _taken(result.element_gains, over_elements)
            fields["dead_elements"] = tuple(sorted(elements[list(result.dead_elements)].tolist()))
        return replace(result, **fields)

    return replace(measurement, **changes) if changes else measurement, restored


def _order(aperture: Aperture) -> Array | None:
    """The sorting permutation, or None if the elements are sorted or are a planar layout that is no full grid."""
    if aperture.in_order or (aperture.planar and not aperture.fills_grid):
        return None
    return np.asarray(aperture.order)


def _taken(values: Array | None, order: Array | None, axis: int = 0) -> Array | None:
    return values if values is None or order is None else values.take(order, axis)
