"""The base of the built-in channel estimators."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, TypeAlias

from .grids import needs_many_rings
from .measurement import Measurement
from .result import Estimate

Callback: TypeAlias = Callable[[Estimate], object]


@dataclass(frozen=True, kw_only=True)
class Estimator:
    """A frozen configuration that is called on a measurement. Class attributes say which links it accepts."""

    links: ClassVar[tuple[str, ...]] = ("ris", "array")
    takes_planar: ClassVar[bool] = True
    takes_wideband: ClassVar[bool] = True
    searches_grid: ClassVar[bool] = False
    layouts: ClassVar[str] = "any"  # or only "uniform" or "flat" ones; "ignored" by a method that reads no position

    def obstacle(self, measurement: Measurement) -> str | None:
        """The property of the measurement that this method does not support, in words, or None."""
        if measurement.link not in self.links:
            return "a RIS cascade" if measurement.link == "ris" else "an array link"
        if not self.takes_planar and (measurement.aperture.planar or measurement.bs_aperture.planar):
            return "a planar array"
        for aperture in (measurement.aperture, measurement.bs_aperture):
            if self.layouts == "uniform" and not aperture.fills_grid:
                return "elements that fill no uniform grid"
            if self.layouts == "flat" and aperture.curved:
                return "a curved aperture"
        if not self.takes_wideband and len(measurement.frequencies_hz) > 1:
            return "several subcarriers"
        if self.searches_grid and measurement.min_range_m is None and needs_many_rings(measurement.aperture):
            missed = f"its grid would miss every source within {measurement.nearest_range_m:.3g} m"
            return f"so large an aperture without min_range_m, since {missed}"
        return None

    def check(self, measurement: Measurement) -> None:
        """Raise a `ValueError` if this method's own settings do not fit the measurement."""

    def memory_bytes(self, measurement: Measurement) -> float:
        """About how much memory a run needs, beyond the measurement. By default a few copies of the channel."""
        subcarriers, antennas, _ = measurement.observations.shape
        return 3 * 16.0 * subcarriers * antennas * measurement.aperture.elements

    def __call__(self, measurement: Measurement, callback: Callback | None = None) -> Estimate:
        """Estimate the channel. `callback` is called with the estimate after each iteration."""
        raise NotImplementedError
