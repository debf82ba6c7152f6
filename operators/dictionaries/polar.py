"""The polar dictionary: near-field atoms on rings of constant curvature."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from scipy.constants import speed_of_light

from ..algebra import Operator
from ..aperture import Aperture, counted
from ..arrays import Array, as_indices
from ..budget import TILE_ENTRIES
from ..elementary import Diagonal, ReplacedColumns
from ..rings import covering_rings
from ..waves import ANGLES, as_wavefronts, chirps, path_lengths, phasors, responses
from .grid import GridDictionary
from .spherical import Parameter, WaveDictionary, parameter_column


class PolarDictionary(GridDictionary):
    """The polar-domain dictionary Q: near-field steering vectors on a grid of angles and rings, N × (angles · rings).

    On a line, with x measured from the centre, the atom of ring s at angle ϑ is exp(j2π/λ · (x ϑ − x² cₛ/2)). All atoms
    of a ring have the curvature cₛ = (1 − ϑ²)/r = s/Z, where Z is `Aperture.first_ring_m`. The A = `oversampling` · N
    angles are ϑₘ = (2m + 1 − A)/A · λ/2d, for element spacing d. A plane has that grid along both axes, row by row.
    Other layouts have the angles of `Aperture.beams`.

    Columns are ordered ring by ring. A ring is a chirp times a DFT, so a product costs O(rings · A log A).

    Args:
        elements: An `Aperture`, or a number of elements together with `carrier_hz`.
        rings: The number of rings, in the Fresnel approximation. Or wavefronts with zero angles (rings × 5), whose
            exact spherical shapes are used: see `covering`.
        oversampling: Angles per beamwidth, along each axis.
        facing: On a curved aperture, give each atom the bearing of its own angles instead of its ring's. A product then
            costs O(N) per atom. This is always done there if `rings` is a number.
    """

    _sign = 1

    def __init__(
        self,
        elements: int | Aperture,
        *,
        carrier_hz: float | None = None,
        rings: int | Array = 2,
        oversampling: int = 1,
        facing: bool = False,
        dtype: DTypeLike = np.complex128,
    ) -> None:
        if isinstance(elements, Aperture) and carrier_hz in (None, elements.carrier_hz):
            aperture = elements
        elif isinstance(elements, Aperture) or carrier_hz is None:
            raise ValueError("give either an Aperture, which holds the carrier, or an element count and carrier_hz")
        else:
            aperture = Aperture(elements, carrier_hz)
        self.exact = np.ndim(rings) > 0
        if self.exact:
            self.rings = as_wavefronts(rings)
        else:
            self.rings = chirps(0, np.arange(counted("rings", rings)) / aperture.first_ring_m)
        on_the_fly = aperture.curved and (facing or not self.exact)
        super().__init__(aperture, counted("rings", len(self.rings)), oversampling, dtype, on_the_fly)

    @classmethod
    def covering(
        cls, aperture: Aperture, min_range_m: float, *, oversampling: int = 1, dtype: DTypeLike = np.complex128
    ) -> PolarDictionary:
        """A dictionary whose rings cover every source beyond `min_range_m`.

        The rings are exact spherical waves, so they include the cross term on a plane and the cubic term at short
        range.
        """
        return cls(aperture, rings=covering_rings(aperture, min_range_m), oversampling=oversampling, dtype=dtype)

    def wavefronts(self, indices: ArrayLike) -> Array:
        """The wavefronts (count × 5) of these atoms."""
        ring, cell = np.divmod(as_indices(indices), self.angles)
        wavefronts = self.rings[ring]
        wavefronts[:, ANGLES] = self._grid_angles(cell)
        return self._facing(wavefronts)

    def off_grid(self, angle: ArrayLike = 0.0, curvature: ArrayLike = 0.0, vertical_angle: ArrayLike = 0.0) -> Operator:
        """The dictionary with an offset in direction cosine and curvature (1/m) for each atom; TS-JBE's (17).

        Atoms whose offsets are zero still use the FFT.
        """
        moved, offsets = self._moved(angle, curvature, vertical_angle)
        if not len(moved):
            return self
        atoms = self._atoms(self.wavefronts(moved) + chirps(*offsets))
        return ReplacedColumns(self, moved, atoms.stored(TILE_ENTRIES))

    def derivative(
        self, parameter: Parameter, angle: ArrayLike = 0.0, curvature: ArrayLike = 0.0, vertical_angle: ArrayLike = 0.0
    ) -> Operator:
        """Each atom's derivative with respect to its own `parameter`, on the grid or at these offsets."""
        if (
            self.exact or self.on_the_fly
        ) and parameter == "curvature":  # the only derivative that differs from ring to ring
            wavefronts = self.wavefronts(np.arange(self.shape[1]))
            moved, offsets = self._moved(angle, curvature, vertical_angle)
            wavefronts[moved] += chirps(*offsets)
            return self._atoms(wavefronts).derivative(parameter)
        gradient = path_lengths(self.aperture, chirps(0.0), parameter_column(parameter), exact=False)[1][0, 0]
        slope = (-2j * np.pi * self.frequency_hz / speed_of_light * gradient).astype(self.dtype)
        return Diagonal(slope) @ self.off_grid(angle, curvature, vertical_angle)

    def columns(self, indices: ArrayLike) -> Array:
        return self._waves(self.wavefronts(indices), self.dtype).T

    def _atoms(self, wavefronts: Array) -> WaveDictionary:
        options: dict[str, Any] = {"exact": self.exact, "frequency_hz": self.frequency_hz, "dtype": self.dtype}
        return WaveDictionary(self.aperture, wavefronts, **options)

    def _waves(self, wavefronts: Array, dtype: np.dtype[Any]) -> Array:
        return responses(self.aperture, wavefronts, exact=self.exact, frequency_hz=self.frequency_hz, dtype=dtype)

    def _first_atoms(self, rings: slice, dtype: np.dtype[Any]) -> Array:
        return self._waves(self.wavefronts(np.arange(len(self.rings))[rings] * self.angles), dtype)

    def _angle_phases(self, dtype: np.dtype[Any]) -> Array:
        """A DFT column has zero phase at the first element, and an atom at the centre."""
        steps_m = -(self.aperture.spans * self.aperture.corner_m)[::-1] / self.grid_shape
        down, across = (
            phasors(step_m * np.arange(cells), self.frequency_hz / speed_of_light)
            for step_m, cells in zip(steps_m, self.grid_shape, strict=True)
        )
        return np.multiply.outer(down, across, dtype=dtype).ravel()
