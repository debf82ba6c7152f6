"""A dictionary of steering vectors at arbitrary wavefronts, computed during each product."""

from __future__ import annotations

from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from scipy.constants import speed_of_light

from ..algebra import Tiled
from ..aperture import Aperture, positive
from ..arrays import Array, as_indices, complex_dtype
from ..waves import ANGLE, CURVATURE, NO_PARAMETERS, VERTICAL_ANGLE, as_wavefronts, path_lengths, phasors

Parameter = Literal["angle", "vertical_angle", "curvature"]
_PARAMETERS = {"angle": ANGLE, "vertical_angle": VERTICAL_ANGLE, "curvature": CURVATURE}


def parameter_column(parameter: str) -> Array:
    """The column of a wavefront that holds `parameter`, as `path_lengths` takes it."""
    if parameter not in _PARAMETERS:
        raise ValueError(f"an atom has no parameter {parameter!r}; choose from {', '.join(_PARAMETERS)}")
    return np.array([_PARAMETERS[parameter]], dtype=np.intp)


class WaveDictionary(Tiled):
    """Steering vectors at arbitrary wavefronts, elements × count, computed during each product.

    `wavefronts` is count × 5, from `point_sources` or `chirps`. The columns are exact spherical waves, or their Fresnel
    approximation if `exact` is false, at `frequency_hz` (by default the carrier). With `derivative_by` they are the
    derivatives with respect to that parameter. A product costs O(elements × count) and stores one tile.
    """

    def __init__(
        self,
        aperture: Aperture,
        wavefronts: ArrayLike,
        *,
        exact: bool = True,
        frequency_hz: float | None = None,
        derivative_by: Parameter | None = None,
        dtype: DTypeLike = np.complex128,
    ) -> None:
        self.aperture, self.wavefronts, self.exact = aperture, as_wavefronts(wavefronts), exact
        self.frequency_hz = aperture.carrier_hz if frequency_hz is None else positive("frequency_hz", frequency_hz)
        self._by = parameter_column(derivative_by) if derivative_by else NO_PARAMETERS
        self.unit_modulus = not derivative_by
        super().__init__((aperture.elements, len(self.wavefronts)), complex_dtype(dtype))

    def derivative(self, parameter: Parameter) -> WaveDictionary:
        """Each column's derivative with respect to its own `parameter`, at a fixed bearing."""
        if len(self._by):
            raise ValueError("these columns are already derivatives, and second derivatives are not offered")
        options: dict[str, Any] = {"exact": self.exact, "frequency_hz": self.frequency_hz, "dtype": self.dtype}
        return WaveDictionary(self.aperture, self.wavefronts, derivative_by=parameter, **options)

    def columns(self, indices: ArrayLike) -> Array:
        return self._entries(self.wavefronts[as_indices(indices)], slice(None), self.dtype)

    def _rows(self, rows: slice | Array, dtype: np.dtype[Any]) -> Array:
        return self._entries(self.wavefronts, rows, dtype)

    def _entries(self, wavefronts: Array, rows: slice | Array, dtype: np.dtype[Any]) -> Array:
        lengths, gradients = path_lengths(self.aperture, wavefronts, self._by, exact=self.exact, elements=rows)
        cycles_per_m = self.frequency_hz / speed_of_light
        entries = phasors(lengths, cycles_per_m, dtype)
        if len(self._by):
            entries *= -2j * np.pi * cycles_per_m * gradients[:, 0]
        return entries.T
