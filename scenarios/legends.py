"""Legends whose labels are plain text, and a place for one inside the axes where it covers no curve."""

from collections.abc import Mapping, Sequence
from itertools import product
from textwrap import fill
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.legend import Legend
from matplotlib.lines import Line2D

from fresnelops.operators.arrays import Array

Entries = Sequence[tuple[str, Mapping[str, Any]]]
"""Each label with the properties of its line."""

_LINE_CHARACTERS = 36
_EDGE, _CLEARANCE = 0.02, 0.035  # from the frame and from the curves, as shares of the axes
_MOST_COLUMNS, _MOST_HEIGHT = 3, 0.45
# Horizontal and vertical, from 0 to 1 and in the order of preference.
_PLACES = ((1, 1), (0, 0), (0, 1), (1, 0), (0.5, 1), (0.5, 0), (1, 0.5), (0, 0.5))


def add_legend(parent: Axes | Figure, entries: Entries, **settings: Any) -> Legend:
    """Long labels are wrapped."""
    legend = parent.legend([Line2D([], [], **style) for _, style in entries], ["-"] * len(entries), **settings)
    # Matplotlib may drop a label that starts with an underscore if it is given directly.
    for text, (label, _) in zip(legend.get_texts(), entries, strict=True):
        text.set_text(fill(label, _LINE_CHARACTERS))
    return legend


def add_legend_inside(figure: Figure, axes: Axes, entries: Entries, title: str) -> None:
    """Choose the place and the number of columns that need the least extension of the vertical axis, and extend it.

    The figure grows taller if the legend would take about half of the axes or more.
    """

    def measured(columns: int) -> Array:
        legend = add_legend(axes, entries, ncols=columns, title=title, title_fontsize=8, loc="upper left")
        size = _inches(figure, legend)
        legend.remove()
        return size

    figure.draw_without_rendering()
    width, height = _inches(figure, axes)
    sizes = {columns: measured(columns) for columns in range(1, min(_MOST_COLUMNS, len(entries)) + 1)}
    sizes = {columns: size for columns, size in sizes.items() if columns == 1 or size[0] < (1 - 4 * _EDGE) * width}
    if (lacking := min(size[1] for size in sizes.values()) / _MOST_HEIGHT - height) > 0:
        figure.set_figheight(figure.get_figheight() + lacking * len(figure.axes))
        figure.draw_without_rendering()
    shares = {columns: size / _inches(figure, axes) for columns, size in sizes.items()}
    columns, corner, limits = _free_place(_curve_points(axes), shares, _may_extend_down(axes))
    axes.set_ylim(*(axes.transAxes + axes.transData.inverted()).transform([(0, limit) for limit in limits])[:, 1])
    legend = add_legend(axes, entries, ncols=columns, title=title, title_fontsize=8, loc=corner)
    legend.set_in_layout(False)


def _inches(figure: Figure, part: Axes | Legend) -> Array:
    return np.divide(part.get_window_extent().size, figure.dpi)


def _may_extend_down(axes: Axes) -> bool:
    """Not a linear axis of positive values, such as rates, which would then show negative ones."""
    return axes.get_yscale() == "log" or axes.dataLim.y0 < 0


def _curve_points(axes: Axes) -> Array:
    """Points along all lines, in the coordinates of the axes."""
    steps, points = np.linspace(0, 1, 50)[:, None, None], [np.empty((0, 2))]
    for line in axes.lines:
        with np.errstate(invalid="ignore"):
            corners = (axes.transData - axes.transAxes).transform(line.get_xydata())
            points.append(corners)
            if line.get_linestyle() != "None":
                points.append((corners[:-1] + steps * np.diff(corners, axis=0)).reshape(-1, 2))
    return (joined := np.concatenate(points))[np.isfinite(joined).all(axis=1)]


def _free_place(
    points: Array, sizes: dict[int, Array], down: bool
) -> tuple[int, tuple[float, float], tuple[float, float]]:
    """The number of columns, the legend's lower left corner, and the new limits in units of the present axes."""
    for extension in np.arange(0, 2, 0.04):
        for (columns, size), place, below in product(sizes.items(), _PLACES, (0, extension)[: 1 + down]):
            corner = _EDGE + np.multiply(place, 1 - 2 * _EDGE - size)
            moved = np.add(points, (0, below)) / (1, 1 + extension)
            if not (abs(moved - corner - size / 2) < size / 2 + _CLEARANCE).all(axis=1).any():
                return columns, tuple(corner), (-below, 1 + extension - below)
    raise AssertionError("a legend of under half the height fits above curves that take a third of it")
