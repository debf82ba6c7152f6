"""The far-field dictionary, in the paper's convention."""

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
from ..waves import ANGLES, chirps, phasors
from .grid import GridDictionary
from .spherical import WaveDictionary


class FarFieldDictionary(GridDictionary):
    """F with entries exp(−jπ n θₘ), n from 0, on the grid θₘ = (2m + 1 − A)/A with A = `oversampling` · N.

    This is the paper's far-field convention: the source of column m lies at direction cosine −θₘ λ/2d, which
    `wavefronts` reports. On a plane F is the Kronecker product of the two axes' matrices. O(A log A) a product.
    """

    _sign = -1

    def __init__(self, elements: int | Aperture, *, oversampling: int = 1, dtype: DTypeLike = np.complex128) -> None:
        # The entries do not depend on the carrier, so any will do for a bare count.
        self._knows_carrier = isinstance(elements, Aperture)
        super().__init__(
            elements if isinstance(elements, Aperture) else Aperture(elements, 1e9), 1, oversampling, dtype
        )

    def at_frequency(self, frequency_hz: float) -> FarFieldDictionary:
        """The same plane waves at another subcarrier f, with entries exp(−jπ n θₘ f / carrier)."""
        if not self._knows_carrier:
            raise ValueError("at_frequency needs the carrier: build the dictionary from an Aperture, not from a count")
        return super().at_frequency(frequency_hz)

    def wavefronts(self, indices: ArrayLike) -> Array:
        """The plane waves (count × 5) that these columns equal, but for a constant phase."""
        cells = np.arange(self.angles)[as_indices(indices)]
        wavefronts = np.zeros((len(cells), 5))
        wavefronts[:, ANGLES] -= self._grid_angles(cells)
        return wavefronts

    def off_grid(self, offsets: ArrayLike = 0.0, vertical_offsets: ArrayLike = 0.0) -> Operator:
        """F(Δθ) of (17), with entries exp(−jπ n (θₘ + Δθₘ)), from one offset per column."""
        moved, shifts = self._moved(offsets, 0.0, vertical_offsets)
        if not len(moved):
            return self
        wavefronts = self.wavefronts(moved) - chirps(*shifts * self.aperture.angle_period / 2)
        centred = WaveDictionary(
            self.aperture, wavefronts, exact=False, frequency_hz=self.frequency_hz, dtype=self.dtype
        )
        from_corner = self._phasors(wavefronts[:, ANGLES] @ self.aperture.positions_m[:, 0], self.dtype)
        return ReplacedColumns(self, moved, (centred @ Diagonal(from_corner)).stored(TILE_ENTRIES))

    def derivative(
        self, offsets: ArrayLike = 0.0, vertical_offsets: ArrayLike = 0.0, vertical: bool = False
    ) -> Operator:
        """Each column's derivative by its own θ, or by its vertical θ, on the grid or at these offsets."""
        position = self.aperture.positions_m[int(vertical)]
        steps = (position - position[0]) / self.aperture.spacing_m * self.frequency_hz / self.aperture.carrier_hz
        return Diagonal((-1j * np.pi * steps).astype(self.dtype)) @ self.off_grid(offsets, vertical_offsets)

    def columns(self, indices: ArrayLike) -> Array:
        return self._waves(self.wavefronts(indices), self.dtype).T

    def _waves(self, wavefronts: Array, dtype: np.dtype[Any]) -> Array:
        positions = self.aperture.positions_m
        return self._phasors(wavefronts[:, ANGLES] @ (positions[:, :1] - positions), dtype)

    def _phasors(self, lengths_m: Array, dtype: np.dtype[Any]) -> Array:
        return phasors(lengths_m, self.frequency_hz / speed_of_light, dtype)

    def _first_atoms(self, rings: slice, dtype: np.dtype[Any]) -> Array:
        return self._waves(self.wavefronts([0]), dtype)

    def _angle_phases(self, dtype: np.dtype[Any]) -> Array:
        return np.ones(self.angles, dtype)
