"""The picture of one estimate. Its upper row is drawn here: paths, scattering, visibility regions and convergence."""

import pathlib
from collections.abc import Mapping, Sequence
from math import ceil

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PathCollection
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import SubFigure
from matplotlib.patches import Circle
from matplotlib.ticker import MaxNLocator

from fresnelops.operators.arrays import Array
from fresnelops.solvers import Configuration, Estimate, Measurement, Path, Spectrum

from .figures import COLOURS, saved_figure
from .files.results import distinct_regions
from .files.writing import PICTURE_SUFFIXES, StrPath, check_output
from .maps import ElementMap
from .metrics import decibels, path_energy
from .report import describe_link
from .surface_pictures import draw_surface_row

_NUMBERED_PATHS, _LINE_REGIONS, _PLANAR_REGIONS = 12, 8, 6
_PIXELS, _PANEL_POINTS = 2048, 215
_ANGLE = "angle (direction cosine)"
_GREYS = LinearSegmentedColormap.from_list("scattering", ["1.0", "0.5"])  # light enough for dots and numbers


def plot_estimate(
    path: StrPath,
    measurement: Measurement,
    result: Estimate,
    *,
    history: Mapping[str, Sequence[float]] | None = None,
    true_paths: Sequence[Path] = (),
    setting: Configuration | None = None,
    title: str = "",
) -> None:
    """Save a PNG, PDF or SVG of an estimate, and of any `setting` that `configure` chose.

    `history` maps the label of each convergence curve to its linear power ratios, one for each iteration. Panels with
    nothing to show are left out, such as convergence with fewer than two iterations. `true_paths` are drawn as crosses.
    """
    path = pathlib.Path(path)
    check_output(path, PICTURE_SUFFIXES)
    elements = ElementMap(measurement)
    both_angles = elements.planar and bool(result.paths)
    curves = {label: values for label, values in (history or {}).items() if len(values) > 1}
    has_paths_panel = bool(result.paths or result.spectrum)
    widths = [*[1.25] * has_paths_panel, *[1.05] * both_angles, *[1.2] * bool(result.paths), *[0.9] * bool(curves)]
    # Python holds the bytes of a file name that the locale cannot decode as surrogates, which no font can draw.
    title = title.encode(errors="surrogateescape").decode(errors="replace")
    with saved_figure((15 if both_angles else 12, 7.6 if widths else 4), path) as figure:
        figure.suptitle(f"{title}\n{describe_link(measurement)}".strip())
        if not widths:
            draw_surface_row(figure.add_subfigure(figure.add_gridspec()[0]), elements, measurement, result, setting)
            return
        upper, lower = figure.subfigures(2, 1, squeeze=False, height_ratios=(1.1, 1))[:, 0]
        panels = iter(upper.subfigures(1, len(widths), squeeze=False, width_ratios=widths)[0])
        if has_paths_panel:
            _draw_paths(axes := next(panels).subplots(), measurement, result.paths, true_paths)
        if result.spectrum:
            _draw_spectrum(axes, result.spectrum, result.diffuse_share)
        if both_angles:
            _draw_directions(next(panels).subplots(), measurement, result.paths, true_paths)
            _draw_surfaces(next(panels), elements, result.paths)
        elif result.paths:
            _draw_profiles(next(panels), result.paths)
        if curves:
            _draw_history(next(panels).subplots(), curves)
        draw_surface_row(lower, elements, measurement, result, setting)


def _draw_paths(axes: Axes, measurement: Measurement, paths: Sequence[Path], true_paths: Sequence[Path]) -> None:
    axes.set(title="Paths", xlabel=_label(measurement, _ANGLE), ylabel=_label(measurement, "curvature (1/m)"))
    if not paths:
        return
    dots, points = _draw_dots(axes, paths, true_paths, "curvature")
    axes.figure.colorbar(dots, label="Power relative to the strongest (dB)")
    if true_paths:
        axes.legend(loc="best", frameon=True)
    edge = 1.08 * max(1.0, abs(points[:, 0]).max())
    axes.update_datalim([(0, 0)])
    axes.margins(y=0.12)
    axes.set_xlim(-edge, edge)
    _number(axes, points)


def _draw_directions(axes: Axes, measurement: Measurement, paths: Sequence[Path], true_paths: Sequence[Path]) -> None:
    _, points = _draw_dots(axes, paths, true_paths, "vertical_angle")
    if measurement.link == "array":  # sums of two directions have no horizon
        axes.add_patch(Circle((0, 0), 1, fill=False, color="0.7", linewidth=0.8))
    edge = 1.08 * max(1.0, abs(points).max())
    axes.set(title="Directions", xlabel=_label(measurement, _ANGLE), ylabel=_label(measurement, "vertical angle"))
    axes.set(xlim=(-edge, edge), ylim=(-edge, edge), aspect="equal")
    axes.locator_params(nbins=5)
    _number(axes, points)


def _label(measurement: Measurement, quantity: str) -> str:
    return ("summed " * (measurement.link == "ris") + quantity).capitalize()


def _draw_dots(
    axes: Axes, paths: Sequence[Path], true_paths: Sequence[Path], upward: str
) -> tuple[PathCollection, Array]:
    """A dot for each path, at its angle and its field `upward`, with their places."""
    points, truth = (
        np.array([(path.angle, getattr(path, upward) or 0.0) for path in group]) for group in (paths, true_paths)
    )
    energies = np.array([path_energy(path) for path in paths])
    levels = decibels(energies / (energies.max() or 1)).clip(-30)
    dots = axes.scatter(
        points[::-1, 0], points[::-1, 1], s=25 + 4 * (levels[::-1] + 30), c=levels[::-1], vmin=-30, vmax=0
    )
    dots.set(cmap="viridis_r", edgecolor="white", linewidth=0.5)
    if true_paths:
        axes.scatter(truth[:, 0], truth[:, 1], marker="+", color=COLOURS[1], linewidth=1, s=45, label="True paths")
    return dots, points


def _draw_spectrum(axes: Axes, spectrum: Spectrum, share: float) -> None:
    """Scattered power over the angle, as a grey band for each curvature, behind the paths."""
    cells = spectrum.power.sum(axis=(0, 2))
    shown = cells.sum(axis=1) >= cells.sum() / 20  # a weak curvature far from the paths would stretch the axis
    cells, curvatures = cells[shown], spectrum.curvatures[shown]
    starts = np.arange(0, len(spectrum.angles), step := ceil(len(spectrum.angles) / _PIXELS))
    cells, half_cell = np.add.reduceat(cells, starts, axis=1), np.diff(spectrum.angles[:2]).item() / 2
    angles = np.append(spectrum.angles[::step] - half_cell, spectrum.angles[-1] + half_cell)
    limits = np.r_[axes.get_ylim(), curvatures]
    rows = np.r_[limits.min(), (curvatures[1:] + curvatures[:-1]) / 2, limits.max()]
    levels = decibels(cells / (cells.max() or 1)).clip(-30)
    mesh = axes.pcolormesh(angles, rows, levels, cmap=_GREYS, vmin=-30, vmax=0, zorder=0, rasterized=True)
    scale = axes.inset_axes((0, -0.24, 1, 0.04))
    axes.figure.colorbar(mesh, cax=scale, orientation="horizontal", label="Scattered power, relative to its peak (dB)")
    axes.set(title=f"Paths, and scattering ({share:.0%} of the power)", ylim=rows[[0, -1]])
    axes.yaxis.set_major_locator(MaxNLocator(5))  # or their number, and so their width, changes with the layout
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


def _labelled_regions(paths: Sequence[Path], most: int, listed: int) -> list[tuple[str, Array]]:
    """The regions of the strongest paths, each with the first `listed` numbers of the paths that share it."""
    regions, region_of_path = distinct_regions(paths)
    labelled = []
    for region, visibility in enumerate(regions[:most]):
        numbers = [str(number) for number, own in enumerate(region_of_path, 1) if own == region]
        labelled.append(
            (
                f"Path{'s' * (len(numbers) > 1)} {', '.join(numbers[:listed])}{', …' * (len(numbers) > listed)}",
                visibility,
            )
        )
    return labelled


def _draw_profiles(panel: SubFigure, paths: Sequence[Path]) -> None:
    regions, axes = _labelled_regions(paths, _LINE_REGIONS, 6), panel.subplots()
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


def _draw_surfaces(panel: SubFigure, elements: ElementMap, paths: Sequence[Path]) -> None:
    regions = _labelled_regions(paths, _PLANAR_REGIONS, 3)
    rows = 1 if len(regions) == 1 else 2
    for index, (title, visibility) in enumerate(regions):
        axes = panel.add_subplot(rows, ceil(len(regions) / rows), index + 1)
        image = elements.image(axes, visibility, "Blues", (0, 1))
        axes.set_title(title, fontsize=8)
        axes.set(xticks=[], yticks=[])  # the maps below have the scale
    panel.colorbar(image, ax=panel.axes, label="Visibility (relative amplitude)")


def _draw_history(axes: Axes, history: Mapping[str, Sequence[float]]) -> None:
    axes.set(title="Convergence", xlabel="Iteration", ylabel="Relative power (dB)")
    for (label, values), colour in zip(history.items(), COLOURS, strict=False):
        marker = "o" if len(values) < 40 else None
        axes.plot(range(1, len(values) + 1), decibels(np.array(values)), marker=marker, color=colour, label=label)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.set_ylim(top=axes.get_ylim()[1] + 0.15 * np.ptp(axes.get_ylim()))
    axes.legend(loc="upper right")
