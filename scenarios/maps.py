"""Values by element, drawn where the elements are: as an image of any planar layout, or along a line."""

from functools import cached_property
from math import ceil
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.image import AxesImage
from scipy.spatial import KDTree

from fresnelops.operators.arrays import Array
from fresnelops.solvers import Measurement

from .figures import COLOURS

_PIXELS = 400  # along the longer side
_MOST_DOTS = 4096


class ElementMap:
    """The elements of a measurement's aperture in the user's axes, in metres from its centre."""

    def __init__(self, measurement: Measurement) -> None:
        self.planar, places = measurement.aperture.planar, measurement.aperture.positions_m[:2]
        self.places_m = (places[::-1] if self.planar and measurement.element_order == "F" else places).T

    @cached_property
    def _pixels(self) -> tuple[Array, Array, tuple[float, float, float, float]]:
        """The element nearest to each pixel, whether it is too far to cover that pixel, and the image's extent."""
        tree, places = KDTree(self.places_m), self.places_m
        # The third neighbour lies along the wider of a grid's two pitches. The median ignores edges and gaps.
        apart, _ = tree.query(places[:: ceil(len(places) / _MOST_DOTS)], [min(4, len(places))], p=np.inf)
        reach = 0.5001 * float(np.median(apart))
        low, high = places.min(axis=0) - reach, places.max(axis=0) + reach
        counts = np.ceil(_PIXELS * (high - low) / (high - low).max())
        across, up = (low[i] + (high[i] - low[i]) * (np.arange(counts[i]) + 0.5) / counts[i] for i in range(2))
        pixels = np.stack(np.meshgrid(across, up), axis=-1)
        nearest = tree.query(pixels)[1]
        return nearest, abs(pixels - places[nearest]).max(axis=-1) > reach, (low[0], high[0], low[1], high[1])

    def image(self, axes: Axes, values: Array, colours: Any, limits: tuple[float, float]) -> AxesImage:
        """Draw the values of a planar aperture as an image, in which gaps in the layout stay blank."""
        nearest, uncovered, extent = self._pixels
        shown = np.ma.array(values[nearest], mask=uncovered)
        axes.grid(False)
        axes.spines[:].set_visible(True)
        axes.locator_params(nbins=3)
        return axes.imshow(shown, colours, origin="lower", extent=extent, clim=limits, interpolation="nearest")

    def draw(
        self, axes: Axes, values: Array, label: str, colours: Any, limits: tuple[float, float], ticks: Any
    ) -> None:
        """Draw an image with a colour bar for a planar aperture, and dots for a linear one."""
        axes.set_xlabel("Horizontal (m)")
        if self.planar:
            image = self.image(axes, values, colours, limits)
            axes.figure.colorbar(image, ax=axes, label=label, ticks=ticks, location="bottom", shrink=0.85)
            axes.set_ylabel("Vertical (m)")
            return
        step, margin = ceil(len(values) / _MOST_DOTS), 0.05 * (limits[1] - limits[0])
        shown = values[::step].clip(*limits)
        axes.plot(self.places_m[::step, 0], shown, ".", color=COLOURS[0], markersize=3 if len(shown) < 512 else 1)
        axes.set(ylabel=label, ylim=(limits[0] - margin, limits[1] + margin))
        axes.locator_params(axis="x", nbins=4)
        if ticks is not None:
            axes.set_yticks(ticks)

    def mark(self, axes: Axes, elements: list[int], height: float) -> None:
        """Draw crosses on these elements. For a linear aperture they are drawn at this `height`."""
        across, up = self.places_m[elements[:: ceil(len(elements) / _MOST_DOTS)]].T
        size = float(np.clip(70 / np.sqrt(len(self.places_m)), 1, 4))
        axes.plot(across, up if self.planar else 0 * up + height, "x", color=COLOURS[1], markersize=size)
