"""Converts the fields of a measurement to their plain types, and checks their units."""

from typing import Any

import numpy as np
from scipy.constants import speed_of_light

from fresnelops.operators.arrays import Array

from . import values
from .layouts import WIDEST_SPACING_WAVELENGTHS
from .measured import Measured
from .pilots import checked_pilots, checked_states

LOWEST_CARRIER_HZ = 1e6


_CLEANERS = {
    "y": values.as_observations,
    "carrier_hz": values.as_positive,
    "spacing_m": values.as_spacing,
    "bs_spacing_m": values.as_spacing,
    "positions_m": values.as_coordinates,
    "bs_positions_m": values.as_coordinates,
    "subcarrier_hz": values.as_band,
    "array_shape": values.as_shape,
    "bs_shape": values.as_shape,
    "element_order": values.as_order,
    "subarrays": values.as_count_or_pair,
    "min_range_m": values.as_positive,
    "noise_variance": values.as_variance,
    "rf_chains": values.as_count,
    "phase_bits": values.as_bits,
    "ris_states": values.numeric,
    "bs_position_m": values.as_point,
}


def cleaned(measurement: Measured) -> dict[str, Any]:
    """The fields in their plain types, each checked by itself."""
    fields: dict[str, Any] = {
        name: clean(name, value)
        for name, clean in _CLEANERS.items()
        if (value := getattr(measurement, name, None)) is not None or name in ("y", "carrier_hz", "element_order")
    }
    _check_units(fields)
    if "ris_states" in fields:
        fields["ris_states"] = _states(fields)
    name = measurement.pilots_name
    y, subcarriers = fields["y"], len(fields.get("subcarrier_hz", [0]))
    if name == "combiner" and getattr(measurement, name) is None:
        fields["y"] = _digital(y, fields)
        return fields
    fields[name] = pilots = checked_pilots(name, getattr(measurement, name), fields.get("phase_bits"))
    # A vector has no transpose to get wrong, so a row and a column are the same.
    count = pilots.shape[1]
    if measurement.link == "ris" and y.shape in ((count,), (count, 1)):
        fields["y"] = y.reshape(1, count)
    elif measurement.link == "array" and y.shape == (1, count) and count > 1:
        fields["y"] = y[0]
    elif measurement.link == "ris" and subcarriers > 1 and y.shape == (count, subcarriers):
        fields["y"] = y[None]
    return fields


def _digital(y: Array, fields: dict[str, Any]) -> Array:
    """A digital array's `y`, with its elements along the first axis."""
    if "rf_chains" in fields:
        raise ValueError("rf_chains is given without a combiner; give the combiner, or for a digital array neither")
    if not y.ndim:
        raise ValueError("y is a scalar; a digital array has one value for each element")
    return y.ravel() if y.ndim == 2 and min(y.shape) == 1 and "subcarrier_hz" not in fields else y


def _check_units(fields: dict[str, Any]) -> None:
    carrier = fields["carrier_hz"]
    if carrier < LOWEST_CARRIER_HZ:
        unit, factor = ("GHz", "e9") if carrier < 1000 else ("MHz", "e6")
        raise ValueError(f"carrier_hz is {carrier:g}, which looks like {unit}; give it in hertz: {carrier:g}{factor}")
    for name in fields.keys() & {"spacing_m", "bs_spacing_m"}:
        if (wavelengths := (widest := np.max(fields[name])) * carrier / speed_of_light) > WIDEST_SPACING_WAVELENGTHS:
            raise ValueError(
                f"{name} is {widest:g}, which is {wavelengths:.0f} wavelengths (the limit is "
                f"{WIDEST_SPACING_WAVELENGTHS}); give it in metres, not in wavelengths or millimetres"
            )
    band = fields.get("subcarrier_hz")
    if band is not None and not carrier / 4 <= band.min() <= band.max() <= 4 * carrier:
        raise ValueError(
            f"subcarrier_hz runs from {band.min():g} to {band.max():g}, far from the carrier at {carrier:g}; "
            "give absolute frequencies in hertz, not offsets, indices or GHz"
        )


def _states(fields: dict[str, Any]) -> Array:
    if not fields.get("phase_bits"):
        raise ValueError("ris_states needs phase_bits, and ris_phases as integer codes; give phase_bits of 1 or more")
    return checked_states(fields["ris_states"], fields["phase_bits"], len(fields.get("subcarrier_hz", [0])))
