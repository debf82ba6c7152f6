"""The lower row of an estimate's picture: the channel and the residual over the aperture, drift, and the setting."""

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import SubFigure

from fresnelops.operators.arrays import Array, power
from fresnelops.operators.budget import tiles
from fresnelops.solvers import Configuration, Estimate, Measurement

from .figures import COLOURS
from .maps import ElementMap
from .metrics import decibels, residual
from .report import in_decibels

_RANGE_DB = 30.0
_LISTED_CODES = 8


def draw_surface_row(
    panel: SubFigure, elements: ElementMap, measurement: Measurement, result: Estimate, chosen: Configuration | None
) -> None:
    """Amplitude, phase and residual; then the drift where there is any, and the setting where there is one."""
    count = 3 + (result.pilot_phases is not None) + (chosen is not None)
    axes = iter(panel.subplots(1, count, squeeze=False)[0])
    cube = result.channel.reshape(measurement.bs_aperture.elements, measurement.aperture.elements, -1)
    by_element = np.zeros(cube.shape[1])
    for antenna in cube:
        by_element += power(antenna.astype(complex)).mean(axis=1) / len(cube)
    _draw_amplitude(next(axes), elements, by_element, result.dead_elements)
    _draw_channel_phase(next(axes), elements, measurement, cube)
    _draw_residual(next(axes), elements, _back_projected(measurement, result) / (np.mean(by_element) or 1))
    if result.pilot_phases is not None:
        _draw_drift(next(axes), result.pilot_phases)
    if chosen is not None:
        _draw_setting(next(axes), elements, chosen)


def _draw_amplitude(axes: Axes, elements: ElementMap, powers: Array, dead: tuple[int, ...]) -> None:
    levels = decibels(powers / (powers.max() or 1)).clip(-_RANGE_DB)
    elements.draw(axes, levels, "Relative to the peak (dB)", "Blues", (-_RANGE_DB, 0), None)
    axes.set_title("Amplitude" + f", and {len(dead)} dead (×)" * bool(dead))
    if dead:
        elements.mark(axes, list(dead), -_RANGE_DB)


def _draw_channel_phase(axes: Axes, elements: ElementMap, measurement: Measurement, cube: Array) -> None:
    central = cube[..., abs(measurement.frequencies_hz - measurement.carrier_hz).argmin()]
    antenna = int(np.argmax([abs(row).sum() for row in central]))
    _draw_phases(axes, elements, central[antenna])
    axes.set_title("Phase" + f" at BS antenna {antenna}" * (len(cube) > 1))


def _draw_phases(axes: Axes, elements: ElementMap, values: Array) -> None:
    elements.draw(axes, np.angle(values, deg=True), "Degrees", "twilight", (-180, 180), range(-180, 181, 90))


def _back_projected(measurement: Measurement, result: Estimate) -> Array:
    """For each element, the power of the least-squares fit of that element's channel alone to the residual."""
    sensing = measurement.pilots.T if measurement.link == "ris" else measurement.sensing
    rows = residual(measurement, result).reshape(-1, sensing.shape[0])
    total = sum(power(sensing.rmatmat(rows[tile].T)).sum(axis=1) for tile in tiles(len(rows), sensing.shape[1]))
    seen = sensing.column_norms() ** 2
    return total / len(rows) / np.where(seen > 0, seen, np.inf) ** 2


def _draw_residual(axes: Axes, elements: ElementMap, powers: Array) -> None:
    top = 5 * np.ceil(float(decibels(powers.max() or 1)) / 5)
    levels = decibels(powers).clip(top - _RANGE_DB)
    elements.draw(axes, levels, "Relative to the channel (dB)", "Oranges", (top - _RANGE_DB, top), None)
    axes.set_title("Residual")


def _draw_drift(axes: Axes, pilot_phases: Array) -> None:
    axes.plot(np.degrees(pilot_phases), color=COLOURS[0])
    axes.set(title="Drift", xlabel="Pilot", ylabel="Degrees from the mean")


def _draw_setting(axes: Axes, elements: ElementMap, chosen: Configuration) -> None:
    if chosen.codes is None:
        _draw_phases(axes, elements, chosen.by_element)
    else:
        count = 2 ** max(1, int(chosen.codes.max()).bit_length())
        ticks = range(count) if count <= _LISTED_CODES else None
        elements.draw(axes, chosen.codes, "Code", colormaps["cividis"].resampled(count), (-0.5, count - 0.5), ticks)
    axes.set_title(f"{'Combiner' if chosen.ris_phases is None else 'Setting'}\n{in_decibels(chosen.gain)} over random")
