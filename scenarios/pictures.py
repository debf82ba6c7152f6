"""The picture of one estimate: its paths and scattering, where the paths are seen, and how it converged."""

import pathlib
from collections.abc import Mapping, Sequence
from math import ceil

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import SubFigure
from matplotlib.ticker import MaxNLocator

from fresnelops.operators.arrays import Array, power
from fresnelops.solvers import Estimate, Measurement, Path, Spectrum

from .figures import COLOURS, saved_figure
from .files.results import distinct_regions
from .files.writing import PICTURE_SUFFIXES, StrPath, check_output
from .metrics import decibels, path_energy
from .report import describe_link, on_surface

_NUMBERED_PATHS, _LINE_REGIONS, _PLANAR_REGIONS = 12, 8, 6
_PIXELS, _PANEL_POINTS = 2048, 215
_GREYS = LinearSegmentedColormap.from_list("scattering", ["1.0", "0.5"])  # light enough for dots and numbers


def plot_estimate(
    path: StrPath,
    measurement: Measurement,
    result: Estimate,
    *,
    history: Mapping[str, Sequence[float]] | None = None,
    true_paths: Sequence[Path] = (),
    title: str = "",
) -> None:
    """Save a PNG, PDF or SVG of an estimate. `history` has linear power ratios by iteration, under their labels."""
    path = pathlib.Path(path)
    check_output(path, PICTURE_SUFFIXES)
    with saved_figure((12, 4.1), path) as figure:
        figure.suptitle(f"{title}\n{describe_link(measurement)}".strip())
        left, middle, right = figure.subfigures(1, 3, squeeze=False, width_ratios=(1.25, 1.2, 0.9))[0]
        _draw_paths(axes := left.subplots(), measurement, result.paths, true_paths, bool(result.spectrum))
        if result.spectrum:
            _draw_spectrum(axes, result.spectrum, result.diffuse_share)
        if not result.paths:
            _draw_power(middle, measurement, result.channel)
        elif measurement.aperture.planar:
            _draw_surfaces(middle, measurement, result.paths)
        else:
            _draw_profiles(middle, result.paths)
        _draw_history(right.subplots(), history or {})


def _draw_paths(
    axes: Axes, measurement: Measurement, paths: Sequence[Path], true_paths: Sequence[Path], scattered: bool
) -> None:
    summed = "Summed " if measurement.link == "ris" else ""
    axes.set_title("Paths")
    axes.set(xlabel=f"{summed}angle (direction cosine)".capitalize(), ylabel=f"{summed}curvature (1/m)".capitalize())
    if not paths:
        if not scattered:
            _note(axes, "No paths are reported")
        return
    energies = np.array([path_energy(path) for path in paths])
    levels = decibels(energies / (energies.max() or 1)).clip(-30)
    points = np.array([(path.angle, path.curvature) for path in paths])
    dots = axes.scatter(
        points[::-1, 0], points[::-1, 1], s=25 + 4 * (levels[::-1] + 30), c=levels[::-1], vmin=-30, vmax=0
    )
    dots.set(cmap="viridis_r", edgecolor="white", linewidth=0.5)
    axes.figure.colorbar(dots, label="Power relative to the strongest (dB)")
    if true_paths:
        truth = np.array([(path.angle, path.curvature) for path in true_paths])
        axes.scatter(truth[:, 0], truth[:, 1], marker="+", color=COLOURS[1], linewidth=1, s=45, label="True paths")
        axes.legend(loc="best", frameon=True)
    edge = 1.08 * max(1.0, abs(points[:, 0]).max())
    axes.update_datalim([(0, 0)])
    axes.margins(y=0.12)
    axes.set_xlim(-edge, edge)
    _number(axes, points)


def _draw_spectrum(axes: Axes, spectrum: Spectrum, share: float) -> None:
    """Scattered power over the angle, as a band of greys for each curvature, behind what the axes hold."""
    cells, curvatures = spectrum.power.sum(axis=(0, 2)), spectrum.curvatures
    starts = np.arange(0, len(spectrum.angles), step := ceil(len(spectrum.angles) / _PIXELS))
    cells, half_cell = np.add.reduceat(cells, starts, axis=1), np.diff(spectrum.angles[:2]).item() / 2
    angles = np.append(spectrum.angles[::step] - half_cell, spectrum.angles[-1] + half_cell)
    limits = np.r_[axes.get_ylim(), curvatures]
    rows = np.r_[limits.min(), (curvatures[1:] + curvatures[:-1]) / 2, limits.max()]
    levels = decibels(cells / (cells.max() or 1)).clip(-30)
    mesh = axes.pcolormesh(angles, rows, levels, cmap=_GREYS, vmin=-30, vmax=0, zorder=0, rasterized=True)
    axes.figure.colorbar(
        mesh, ax=axes, location="bottom", aspect=40, label="Scattered power, relative to its peak (dB)"
    )
    axes.set(title=f"Paths, and scattering ({share:.0%} of the power)", ylim=rows[[0, -1]])
    axes.grid(False)


def _number(axes: Axes, points: Array) -> None:
    """Put each of the strongest paths' numbers on the side of its dot that has the most room."""
    scaled = points / (np.ptp(axes.get_xlim()), np.ptp(axes.get_ylim())) * _PANEL_POINTS
    taken, sides = list(scaled @ (1, 1j)), 12j * np.exp(0.25j * np.pi * np.array([0, 4, 2, 6, 1, 7, 3, 5]))
    for index, point in enumerate(points[:_NUMBERED_PATHS]):
        room = abs(np.subtract.outer(taken[index] + sides, taken)).min(axis=1)
        side = sides[room.round().argmax()]
        taken.append(taken[index] + side)
        offset = (side.real, side.imag)
        axes.annotate(str(index + 1), point, xytext=offset, textcoords="offset points", ha="center", va="center")


def _labelled_regions(paths: Sequence[Path], most: int) -> list[tuple[str, Array]]:
    """The regions of the strongest paths, each with the numbers of the paths that share it."""
    regions, region_of_path = distinct_regions(paths)
    labelled = []
    for region, visibility in enumerate(regions[:most]):
        numbers = [str(number) for number, own in enumerate(region_of_path, 1) if own == region]
        labelled.append(
            (f"Path{'s' * (len(numbers) > 1)} {', '.join(numbers[:6])}{', …' * (len(numbers) > 6)}", visibility)
        )
    return labelled


def _draw_profiles(panel: SubFigure, paths: Sequence[Path]) -> None:
    regions, axes = _labelled_regions(paths, _LINE_REGIONS), panel.subplots()
    elements = len(paths[0].visibility)
    edges = np.r_[0 : elements : ceil(elements / _PIXELS), elements]
    for row, (_, visibility) in enumerate(regions):
        heights, base = np.add.reduceat(visibility, edges[:-1]) / np.diff(edges), -1.35 * row
        axes.stairs([base + 1], [-0.5, elements - 0.5], baseline=base, fill=True, color="0.93")
        axes.stairs(base + heights, edges - 0.5, baseline=base, fill=True, color=COLOURS[0])
    axes.set_yticks(0.5 - 1.35 * np.arange(len(regions)), [label for label, _ in regions])
    axes.set(title="Visibility (amplitude from 0 to 1)", xlabel="Element", xlim=(-0.5, elements - 0.5))
    axes.margins(y=0.03 if len(regions) > 2 else 0.7 / len(regions) ** 2)
    axes.use_sticky_edges = False
    axes.grid(False)
    axes.spines["left"].set_visible(False)
    axes.tick_params(axis="y", length=0)


def _draw_surfaces(panel: SubFigure, measurement: Measurement, paths: Sequence[Path]) -> None:
    surfaces = [(label, on_surface(measurement, values)) for label, values in _labelled_regions(paths, _PLANAR_REGIONS)]
    _draw_images(panel, surfaces, "Visibility (relative amplitude)", (0, 1))


def _draw_power(panel: SubFigure, measurement: Measurement, channel: Array) -> None:
    by_element = power(measurement.to_cube(channel)).mean(axis=(0, 1))
    levels, label = decibels(by_element / (by_element.max() or 1)).clip(-30), "Channel power, relative (dB)"
    if measurement.aperture.planar:
        _draw_images(panel, [("Across the surface", on_surface(measurement, levels))], label, (-30, 0))
        return
    axes = panel.subplots()
    axes.plot(levels, color=COLOURS[0], linewidth=1)
    axes.set(title="Across the aperture", xlabel="Element", ylabel=label)


def _draw_images(panel: SubFigure, images: list[tuple[str, Array]], label: str, limits: tuple[float, float]) -> None:
    rows = 1 if len(images) == 1 else 2
    columns = ceil(len(images) / rows)
    for index, (title, values) in enumerate(images):
        axes = panel.add_subplot(rows, columns, index + 1)
        image = axes.imshow(values, origin="lower", cmap="Blues", clim=limits, interpolation="nearest")
        axes.set(title=title, xlabel="Column" * (index + columns >= len(images)), ylabel="Row" * (not index % columns))
        axes.grid(False)
        axes.spines[:].set_visible(True)
        axes.locator_params(integer=True, nbins=4)
    panel.colorbar(image, ax=panel.axes, label=label)


def _draw_history(axes: Axes, history: Mapping[str, Sequence[float]]) -> None:
    axes.set(title="Convergence", xlabel="Iteration", ylabel="Relative power (dB)")
    if not any(history.values()):
        _note(axes, "No iterations were recorded")
        return
    for (label, values), colour in zip(history.items(), COLOURS, strict=False):
        marker = "o" if len(values) < 40 else None
        axes.plot(range(1, len(values) + 1), decibels(np.array(values)), marker=marker, color=colour, label=label)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.set_ylim(top=axes.get_ylim()[1] + 0.15 * np.ptp(axes.get_ylim()))
    axes.legend(loc="upper right")


def _note(axes: Axes, text: str) -> None:
    axes.set(xticks=[], yticks=[])
    axes.text(0.5, 0.5, text, transform=axes.transAxes, ha="center", color="0.4")
