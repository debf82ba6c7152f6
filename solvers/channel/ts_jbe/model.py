"""The fixed data of TS-JBE's Algorithm 1, and the interface that both forms of its unknowns provide."""

from __future__ import annotations

from typing import Protocol, Self

import numpy as np

from fresnelops.operators import Aperture, GainOperator, Operator, chirps, subarray_labels
from fresnelops.operators.arrays import Array, energy, vec
from fresnelops.operators.waves import ANGLE, CURVATURE, path_lengths

from ...sparse.problem import Solution
from ..grids import bs_grid, polar_grid
from ..measurement import Measurement
from ..result import Estimate


class Link:
    """A measurement with its grids.

    Attributes:
        y: vec(y), in the order of the rows of D̃₁ and D̃₂.
        labels: The subarray of each element.
        shapes: 2 × elements: a chirp's path length in wavelengths, per unit of angle and of curvature.
        bs_shape: The same for a plane wave at the base station.
        grid: D̃₁ on the grid, with everything visible.
        atom_price: The log-likelihood penalty of one atom: ln(columns of `grid`), plus 5 for its offsets.
        unit: The squared gain with which one atom would explain all of y.
    """

    def __init__(self, measurement: Measurement, subarrays: int, oversampling: int = 1) -> None:
        self.measurement, self.subarrays = measurement, subarrays
        self.y = vec(measurement.observations[0])
        self.y_energy = energy(self.y)
        self.labels = subarray_labels(measurement.aperture.elements, subarrays)
        self.subarray_sizes = np.bincount(self.labels)
        self.shapes, self.bs_shape = unit_lengths(measurement.aperture), unit_lengths(measurement.bs_aperture)[0]
        self.polar, self.at_bs = polar_grid(measurement, oversampling), bs_grid(measurement)
        self.bs_angles = self.at_bs.wavefronts(np.arange(self.at_bs.shape[1]))[:, ANGLE]
        self.grid = GainOperator(measurement.pilots, self.polar, self.at_bs)
        self.grid_norms = np.asarray(self.grid.column_norms(), dtype=float)
        self.column_energy = energy(self.grid_norms) / len(self.grid_norms)
        self.atom_price = np.log(self.grid.shape[1]) + 5
        self.unit = self.y_energy / (self.column_energy or 1.0)


def unit_lengths(aperture: Aperture) -> Array:
    """2 × elements: a chirp's path length in wavelengths, per unit of angle and of curvature."""
    return path_lengths(aperture, chirps(0.0), np.array([ANGLE, CURVATURE]), exact=False)[1][0] / aperture.wavelength_m


class Model(Protocol):
    """One setting of the unknowns. A `with_` method takes a module's output, and returns `self` if nothing changes."""

    @property
    def link(self) -> Link: ...

    @property
    def visible(self) -> Array:
        """Φ̄ₛ on the active atoms, atoms × subarrays."""

    @property
    def misfit(self) -> float:
        """‖y − D̃₁ x‖², which is −L of (61)."""

    @property
    def noise_variance(self) -> float:
        """1/κ."""

    def gain_problem(self) -> tuple[Operator, Solution, float | None]:
        """D̃₁, the point that the gain module starts from, and the noise variance unless that module learns it."""

    def with_gains(self, solution: Solution) -> Self: ...

    def undecided(self) -> Array:
        """Q_v: the atoms whose visibility is to be estimated, as rows of `visible`."""

    def visibility_problem(self, atoms: Array) -> tuple[Operator, Array]:
        """The real form (43) of D̃₂ on these atoms, and of the observations that they are to explain."""

    def with_visibility(self, visible: Array) -> Self: ...

    def refined(self, steps: int) -> Self:
        """After the grid update module."""

    def estimate(self, iterations: int, converged: bool) -> Estimate: ...
