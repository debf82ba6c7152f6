"""The far-field dictionary, with the sign convention of the TS-JBE paper."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from scipy.constants import speed_of_light

from ..algebra import Operator
from ..aperture import Aperture
from ..arrays import Array, as_indices
from ..budget import TILE_ENTRIES
from ..elementary import Diagonal, ReplacedColumns
from ..waves import ANGLES, chirps, depth_tilts, phasors
from .grid import GridDictionary
from .spherical import WaveDictionary


class FarFieldDictionary(GridDictionary):
    """The far-field dictionary F, N × A, with entries exp(−jπ n θₘ) for n from 0 and θₘ = (2m + 1 − A)/A.

    `elements` is N or an `Aperture`, and there are A = `oversampling` · N angles. A product costs O(A log A). On a
    plane, F is the Kronecker product of the two axes' matrices.

    The sign is that of the TS-JBE paper: the source of column m is at direction cosine −θₘ λ/2d, for element spacing d.
    `wavefronts` returns that direction.

    On other layouts, n is an element's position in pitches of the aperture's grid, and A follows `Aperture.beams`. On a
    curved aperture the columns are plane waves from the front, and a product costs O(N A).
    """

    _sign = -1

    def __init__(self, elements: int | Aperture, *, oversampling: int = 1, dtype: DTypeLike = np.complex128) -> None:
        # The entries do not depend on the carrier, so any will do for a bare count.
        self._knows_carrier = isinstance(elements, Aperture)
        aperture = elements if isinstance(elements, Aperture) else Aperture(elements, 1e9)
        super().__init__(aperture, 1, oversampling, dtype, aperture.curved)

    def at_frequency(self, frequency_hz: float) -> FarFieldDictionary:
        """The same plane waves at another subcarrier f, with entries exp(−jπ n θₘ f / carrier)."""
        if not self._knows_carrier:
            raise ValueError("at_frequency needs the carrier: build the dictionary from an Aperture, not from a count")
        return super().at_frequency(frequency_hz)

    def wavefronts(self, indices: ArrayLike) -> Array:
        """The plane waves (count × 5) of these columns. Each equals its column up to a constant phase."""
        cells = np.arange(self.angles)[as_indices(indices)]
        wavefronts = np.zeros((len(cells), 5))
        wavefronts[:, ANGLES] -= self._grid_angles(cells)
        return self._facing(wavefronts)

    def off_grid(self, offsets: ArrayLike = 0.0, vertical_offsets: ArrayLike = 0.0) -> Operator:
        """The dictionary with entries exp(−jπ n (θₘ + Δθₘ)), for one offset Δθₘ per column; TS-JBE's (17)."""
        moved, shifts = self._moved(offsets, 0.0, vertical_offsets)
        if not len(moved):
            return self
        wavefronts = self.wavefronts(moved) - chirps(*shifts * self.aperture.spans[[0, 0, 1], None] / 2)
        centred = WaveDictionary(
            self.aperture, wavefronts, exact=False, frequency_hz=self.frequency_hz, dtype=self.dtype
        )
        from_corner = self._phasors(wavefronts[:, ANGLES] @ self.aperture.corner_m, self.dtype)
        return ReplacedColumns(self, moved, (centred @ Diagonal(from_corner)).stored(TILE_ENTRIES))

    def derivative(
        self, offsets: ArrayLike = 0.0, vertical_offsets: ArrayLike = 0.0, vertical: bool = False
    ) -> Operator:
        """Each column's derivative with respect to its own θ, or its vertical θ, on the grid or at these offsets."""
        aperture, axis = self.aperture, int(vertical)
        scale = aperture.beams[1 - axis] / aperture.shape[1 - axis] * self.frequency_hz / aperture.carrier_hz
        steps = aperture.grid_positions[axis] * scale
        return Diagonal((-1j * np.pi * steps).astype(self.dtype)) @ self.off_grid(offsets, vertical_offsets)

    def columns(self, indices: ArrayLike) -> Array:
        return self._waves(self.wavefronts(indices), self.dtype).T

    def _waves(self, wavefronts: Array, dtype: np.dtype[Any]) -> Array:
        positions = self.aperture.positions_m
        lengths_m = wavefronts[:, ANGLES] @ (self.aperture.corner_m[:, None] - positions[:2])
        if self.aperture.curved:
            lengths_m -= np.outer(depth_tilts(wavefronts), positions[2])
        return self._phasors(lengths_m, dtype)

    def _phasors(self, lengths_m: Array, dtype: np.dtype[Any]) -> Array:
        return phasors(lengths_m, self.frequency_hz / speed_of_light, dtype)

    def _first_atoms(self, rings: slice, dtype: np.dtype[Any]) -> Array:
        return self._waves(self.wavefronts([0]), dtype)

    def _angle_phases(self, dtype: np.dtype[Any]) -> Array:
        return np.ones(self.angles, dtype)
