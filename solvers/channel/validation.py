"""Checks on a measurement. Each message is one line that gives the value, the cause and the remedy."""

from __future__ import annotations

from collections.abc import Iterable
from difflib import get_close_matches
from math import isclose, isfinite, pi, prod
from typing import Any, ClassVar, Protocol

import numpy as np
from scipy.constants import speed_of_light
from scipy.sparse import issparse

from fresnelops.operators import Operator
from fresnelops.operators.arrays import Array, inexact
from fresnelops.operators.budget import tiles
from fresnelops.operators.layout import as_positions, centred

LOWEST_CARRIER_HZ = 1e6
WIDEST_SPACING_WAVELENGTHS = 16
CLOSEST_SPACING_WAVELENGTHS = 1e-3
_LEAST_DEGREES = 90  # whole numbers that reach a quarter turn are taken for angles


class Measured(Protocol):
    """What the checks read of every measurement. The fields of one link alone are looked up by name."""

    link: ClassVar[str]
    pilots_name: ClassVar[str]

    @property
    def y(self) -> Array: ...

    @property
    def carrier_hz(self) -> float: ...

    @property
    def subcarrier_hz(self) -> Array | None: ...

    @property
    def pilots(self) -> Operator: ...

    @property
    def subarray_labels(self) -> Array | None: ...


def did_you_mean(name: object, choices: Iterable[str]) -> str:
    """A question that offers the choice nearest to a mistyped name."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    nearest = get_close_matches(str(name).lower(), by_lower_case, n=1, cutoff=0)
    return f"did you mean {by_lower_case[nearest[0]]!r}?" if nearest else "there is none to choose from"


def dimensions(shape: Iterable[int]) -> str:
    """A shape as messages write it."""
    return " x ".join(map(str, shape)) or "a scalar"


def numeric(name: str, values: Any) -> Array:
    """`values` as an array of finite numbers. An array is not copied."""
    try:
        array = np.asarray(values)
    except ValueError:
        raise ValueError(f"{name} has rows of different lengths; give a rectangular array") from None
    if array.dtype.kind not in "biufc":
        held = "text" if array.dtype.kind in "SU" else "None" if values is None else "objects, cells or structs"
        raise ValueError(f"{name} holds {held}; give it as plain numbers")
    if not array.size:
        raise ValueError(f"{name} is empty ({dimensions(array.shape)}); check how it was saved")
    if array.dtype.kind in "fc":
        with np.errstate(all="ignore"):
            suspect = not np.isfinite(array.sum())  # unlike a mask, a sum takes no memory
        if suspect:
            _locate_nonfinite(name, np.atleast_1d(array))
    return array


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
    fields[name] = pilots = _pilots(name, getattr(measurement, name), coded="phase_bits" in fields)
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


def check_sizes(measurement: Measured) -> None:
    """That the fields agree with each other."""
    _check_band(measurement)
    _check_pilot_count(measurement)
    elements, name = measurement.pilots.shape[0], measurement.pilots_name
    name = "y, without a combiner" if getattr(measurement, name) is None else name
    for prefix, field, count, counted in (
        ("", "array_shape", elements, f"rows of {name}"),
        ("bs_", "bs_shape", len(measurement.y), "rows of y"),
    ):
        _check_layout(measurement, prefix, field, count, counted)
        if (shape := getattr(measurement, field, None)) and prod(shape) != count:
            raise ValueError(
                f"{field} is {dimensions(shape)}, which makes {prod(shape)} elements, and there are {count} {counted}; "
                "give the (rows, columns) of that array"
            )
    try:
        measurement.subarray_labels  # noqa: B018
    except ValueError as error:
        raise ValueError(f"subarrays is too large: {error}; give fewer, or leave it out") from None
    if (chains := getattr(measurement, "rf_chains", None)) is not None:
        if chains > min(measurement.pilots.shape):
            raise ValueError(
                f"rf_chains is {chains}, more than a {dimensions(measurement.pilots.shape)} combiner allows; "
                "give the number of outputs that are taken at one time"
            )
        if not measurement.pilots.column_norms().all():
            raise ValueError("with rf_chains, a combiner column of zeros cannot be whitened; drop it and its row of y")


def _check_layout(measurement: Measured, prefix: str, shape_name: str, count: int, counted: str) -> None:
    """Of the large aperture, or with the prefix "bs_" of the base station."""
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
        raise ValueError(f"{name} and {other} are both given; positions say everything, so leave one of them out")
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
    """Elements × coordinates, which must be those of distinct elements, in metres."""
    positions = _positions(name, value)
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


def may_be_phase_codes(measurement: Measured) -> bool:
    """Whether RIS phases that are read as coefficients count upward from 0 or 1, as codes would."""
    phases = getattr(measurement, "ris_phases", None)
    if not isinstance(phases, np.ndarray) or phases.dtype.kind not in "iuf" or getattr(measurement, "phase_bits", None):
        return False
    levels = np.unique(phases[:64, :64])
    return bool(levels[0] >= 0 and levels[-1] > 1 and len(levels) > 2 and (levels % 1 == 0).all())


def _check_band(measurement: Measured) -> None:
    y, band = measurement.y, measurement.subcarrier_hz
    axes, layout = (2, "BS antennas x pilots") if measurement.link == "ris" else (1, "combiner outputs")
    subcarriers = 1 if band is None else len(band)
    if y.ndim not in (axes, axes + 1):
        raise ValueError(
            f"y is {dimensions(y.shape)} and must be {layout} (x subcarriers); estimate stacked trials one at a time "
            "(--batch-axis on the command line)"
        )
    if prod(y.shape[axes:]) == subcarriers:
        return
    if band is None:
        raise ValueError(
            f"y is {dimensions(y.shape)}, one axis more than {layout}; give subcarrier_hz if the last axis is "
            "frequency, or estimate stacked trials one at a time (--batch-axis on the command line)"
        )
    remedy = "y looks transposed, so put frequency last" if subcarriers in y.shape else "give one for each"
    raise ValueError(
        f"subcarrier_hz has {subcarriers} frequencies, and y is {dimensions(y.shape)} where "
        f"{layout} x subcarriers is expected; {remedy}"
    )


def _check_pilot_count(measurement: Measured) -> None:
    name, shape, cascade = measurement.pilots_name, measurement.y.shape, measurement.link == "ris"
    (elements, count), observed = measurement.pilots.shape, shape[cascade]
    if observed == count:
        return
    swapped = [name] if observed == elements else []
    if cascade and not swapped and shape[0] in (count, elements):
        swapped = ["y"] if shape[0] == count else ["y", name]
    remedy = "check that both come from the same measurement"
    if swapped:
        looks = "looks" if len(swapped) == 1 else "look"
        remedy = f"{' and '.join(swapped)} {looks} transposed, and only you know whether to conjugate as well"
    model = "channel @ ris_phases" if cascade else "combiner.conj().T @ channel"
    raise ValueError(
        f"y is {dimensions(shape)} ({observed} pilots) and {name} is {elements} x {count} ({count} pilots); "
        f"{remedy}: y = {model}, with {name} as elements x pilots"
    )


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
    if "phase_bits" not in fields:
        raise ValueError("ris_states needs phase_bits, and ris_phases as integer codes; give phase_bits too")
    return checked_states(fields["ris_states"], fields["phase_bits"], len(fields.get("subcarrier_hz", [0])))


def checked_states(states: Array, bits: int, subcarriers: int) -> Array:
    """One for each code, or codes × subcarriers if they differ over the band."""
    states, count = states.astype(complex), 2 ** min(bits, 16)
    if states.shape in ((count,), (1, count), (count, 1)):
        states = states.reshape(count, 1)
    elif states.shape != (count, subcarriers):
        remedy = "it looks transposed" if states.shape == (subcarriers, count) else "give one coefficient for each code"
        raise ValueError(
            f"ris_states is {dimensions(states.shape)}, and phase_bits = {bits} needs {count}"
            f"{f' or {count} x {subcarriers}' * (subcarriers > 1)}; {remedy}"
        )
    if (states == states[0]).all():
        raise ValueError("ris_states are all equal, so the codes change nothing; give each code's own coefficient")
    if not states.imag.any() and np.ptp(states.real) > 3:
        raise ValueError(
            f"ris_states is real and runs from {states.real.min():.3g} to {states.real.max():.3g}, which looks like "
            "angles or decibels; give complex coefficients, such as amplitude * exp(1j * radians)"
        )
    return states[:, 0] if (states == states[:, :1]).all() else states


def _pilots(name: str, pilots: Any, *, coded: bool) -> Any:
    if hasattr(pilots, "matvec") or issparse(pilots):
        if coded:
            raise ValueError(f"phase_bits is for a matrix of integer codes, and {name} is an operator; leave it out")
        if issparse(pilots):
            numeric(name, pilots.tocoo().data)
        return pilots
    pilots = numeric(name, pilots)
    if pilots.ndim != 2:
        raise ValueError(f"{name} is {dimensions(pilots.shape)} and must be a matrix, elements x pilots")
    if not coded:
        if not (pilots[0].any() or pilots.any()):
            raise ValueError(f"{name} is all zeros, so nothing was observed; check how it was saved")
        if pilots.dtype.kind in "iuf":
            _refuse_angles(name, pilots)
    return pilots


def _refuse_angles(name: str, pilots: Array) -> None:
    low, high = float(pilots.min()), float(pilots.max())
    peak = max(-low, high)
    if peak <= 1 + 1e-6:
        return
    sample = pilots[:64, :64].astype(float)
    if name == "combiner":  # any real weights are plausible, short of ones that fill a circle evenly
        circle = any(isclose(high - low, turn, rel_tol=0.01) and sample.std() > turn / 4 for turn in (2 * pi, 360))
        if not circle:
            return
    elif np.isin(abs(sample), (0, peak)).all() and not any(isclose(peak, half, rel_tol=1e-3) for half in (pi, 180)):
        return  # signs or switches, with a common gain
    if (sample == np.rint(sample)).all() and peak < _LEAST_DEGREES:
        return  # without phase_bits, integers are coefficients
    if peak > 4 * pi:
        kind, remedy = "angles in degrees", "pass exp(1j * pi / 180 * angles), or give phase_bits if they are codes"
    else:
        kind, remedy = "angles in radians", "pass exp(1j * angles)"
    raise ValueError(
        f"{name} is real and runs from {low:.3g} to {high:.3g}, which looks like {kind}, not coefficients; {remedy} "
        "(or a complex type, if these really are coefficients)"
    )


def _locate_nonfinite(name: str, array: Array) -> None:
    for rows in tiles(len(array), array[0].size):
        if len(found := np.argwhere(~np.isfinite(array[rows]))):
            index = (rows.start + int(found[0, 0]), *found[0, 1:].tolist())
            place = f" at index {list(index)} (counting from 0)" if array.size > 1 else ""
            kind = "NaN" if np.isnan(array[index]) else "Inf"
            raise ValueError(f"{name} holds {kind}{place}; remove or replace the values that are not finite")


def _observations(name: str, value: Any) -> Array:
    if np.ma.is_masked(value):
        raise ValueError(f"{name} has masked entries; drop those pilots")
    y = numeric(name, value)
    return y.astype(inexact(y.dtype), copy=False)


def _reals(name: str, value: Any) -> Array:
    array = numeric(name, value)
    if array.dtype.kind == "c" and array.imag.any():
        raise ValueError(f"{name} is complex; give real numbers")
    return array.real.astype(float)


def _number(name: str, value: Any) -> float:
    if isinstance(value, int | float) and isfinite(value):
        return float(value)
    array = _reals(name, value)
    if array.size != 1:
        raise ValueError(f"{name} is {dimensions(array.shape)}; give a single number")
    return array.item()


def _positive(name: str, value: Any) -> float:
    if (number := _number(name, value)) <= 0:
        raise ValueError(f"{name} is {number:g}; give a positive number")
    return number


def _spacing(name: str, value: Any) -> float | tuple[float, float]:
    pitches = [value] if isinstance(value, int | float) else _reals(name, value).ravel().tolist()
    if len(pitches) > 2:
        raise ValueError(
            f"{name} has {len(pitches)} entries; give one number, or those between rows and between columns"
        )
    return (
        _positive(name, pitches[0]) if len(pitches) == 1 else (_positive(name, pitches[0]), _positive(name, pitches[1]))
    )


def _positions(name: str, value: Any) -> Array:
    positions = np.atleast_1d(_reals(name, value))
    if positions.ndim > 2:
        raise ValueError(f"{name} is {dimensions(positions.shape)}; give one row for each element, in their order")
    return (
        positions.reshape(-1, 1) if positions.ndim == 1 or (len(positions) == 1 and positions.size > 3) else positions
    )


def _variance(name: str, value: Any) -> float:
    if (number := _number(name, value)) < 0:
        raise ValueError(f"{name} is {number:g}, which looks like decibels; give a linear power in the units of |y|^2")
    return number


def _count(name: str, value: Any) -> int:
    if (number := _number(name, value)) < 1 or not number.is_integer():
        raise ValueError(f"{name} is {number:g}; give a whole number from 1, or leave it out")
    return int(number)


def _count_or_pair(name: str, value: Any) -> int | tuple[int, int]:
    sides = [value] if isinstance(value, int) else _reals(name, value).ravel().tolist()
    if len(sides) > 2:
        raise ValueError(f"{name} has {len(sides)} entries; give (rows, columns)")
    return _count(name, sides[0]) if len(sides) == 1 else (_count(name, sides[0]), _count(name, sides[1]))


def _shape(name: str, value: Any) -> tuple[int, int]:
    sides = _count_or_pair(name, value)
    return sides if isinstance(sides, tuple) else (1, sides)


def _band(name: str, value: Any) -> Array:
    band = _reals(name, value)
    if band.size != max(band.shape, default=1):
        raise ValueError(f"{name} is {dimensions(band.shape)}; give a vector with one frequency for each subcarrier")
    if len(set(band.flat)) < band.size:
        raise ValueError(f"{name} repeats a frequency; average repeated snapshots, and keep it in double precision")
    return band.ravel()


def _place(name: str, value: Any) -> Array:
    """(horizontal, vertical, toward the front). A pair has no vertical: no link runs in the surface's own plane."""
    place = _reals(name, value).ravel()
    if len(place) not in (2, 3):
        raise ValueError(f"{name} has {len(place)} entries; give (horizontal, vertical, toward the front) in metres")
    return place if len(place) == 3 else np.insert(place, 1, 0.0)


def _order(name: str, value: Any) -> str:
    order = (value if isinstance(value, str) else str(np.squeeze(value))).upper()
    if order not in ("C", "F"):
        raise ValueError(f"{name} is {order[:20]!r}; give 'C' for row by row, or 'F' for MATLAB's column by column")
    return order


_CLEANERS = {
    "y": _observations,
    "carrier_hz": _positive,
    "spacing_m": _spacing,
    "bs_spacing_m": _spacing,
    "positions_m": _positions,
    "bs_positions_m": _positions,
    "subcarrier_hz": _band,
    "array_shape": _shape,
    "bs_shape": _shape,
    "element_order": _order,
    "subarrays": _count_or_pair,
    "min_range_m": _positive,
    "noise_variance": _variance,
    "rf_chains": _count,
    "phase_bits": _count,
    "ris_states": numeric,
    "bs_position_m": _place,
}
