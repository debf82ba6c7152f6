"""The unknowns as the paper prints them: one offset per column of Q and of F_M, and plain gradient steps."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fresnelops.operators import (
    FarFieldDictionary,
    GainOperator,
    MaskedDictionary,
    Operator,
    RealForm,
    SelectedColumns,
    VisibilityOperator,
    chirps,
)
from fresnelops.operators.arrays import Array, energy
from fresnelops.operators.waves import ANGLE

from ...sparse.problem import Solution
from ...sparse.subspaces import dominant_entries
from ..reporting import Status, summarise
from ..result import Estimate
from .model import Link

OFFSETS = ("angle", "curvature", "bs_angle")
_HALVINGS = 12
_ARMIJO = 1e-4


@dataclass(frozen=True, eq=False)
class PrintedGrid:
    """y = F_M(Δϑ) X (Q(Δφ̄, Δr̄) ⊙ Φ̄)ᵀ E of (17). The range offset is carried as one of curvature.

    Attributes:
        x: vec(X).
        active: S_μ of (41), as indices into x. By (15) and (16) only their rows and columns have offsets.
        visibility: Φ̄ₛ, subarrays × Q̄.
        offsets: By the names in `OFFSETS`.
    """

    link: Link
    x: Array
    active: Array
    visibility: Array
    offsets: dict[str, Array]
    noise_variance: float
    share: float = 0.95

    @classmethod
    def on_grid(cls, link: Link) -> PrintedGrid:
        """Everything visible, and the matched filter for x, scaled to fit best."""
        atoms, antennas = link.polar.shape[1], len(link.bs_angles)
        offsets = dict(zip(OFFSETS, (np.zeros(atoms), np.zeros(atoms), np.zeros(antennas)), strict=True))
        nothing = np.zeros(0, np.intp)
        blank = cls(
            link, np.zeros(atoms * antennas, complex), nothing, np.ones((link.subarrays, atoms), bool), offsets, 0
        )
        matched = blank.gain_operator.rmatvec(link.y)
        return replace(blank, x=matched * (energy(matched) / (energy(blank.gain_operator.matvec(matched)) or 1)))

    @cached_property
    def far_field(self) -> FarFieldDictionary:
        return FarFieldDictionary(self.link.measurement.bs_aperture)

    @cached_property
    def atoms(self) -> Operator:
        return self.link.polar.off_grid(self.offsets["angle"], self.offsets["curvature"])

    @cached_property
    def masked(self) -> Operator:
        return MaskedDictionary(self.atoms, self.visibility)

    @cached_property
    def at_bs(self) -> Operator:
        return self.far_field.off_grid(self.offsets["bs_angle"]).stored()

    @cached_property
    def gain_operator(self) -> Operator:
        return GainOperator(self.link.measurement.pilots, self.masked, self.at_bs)

    @property
    def gains(self) -> Array:
        """Xᵀ."""
        return self.x.reshape(self.link.polar.shape[1], -1)

    @property
    def cells(self) -> Array:
        return self.active // self.gains.shape[1]

    @property
    def visible(self) -> Array:
        return self.visibility[:, self.cells].T

    @cached_property
    def by_row(self) -> Array:
        """(Q ⊙ Φ̄) Xᵀ: what each BS angle sees of the RIS, elements × M."""
        return self.masked.matmat(self.gains)

    @cached_property
    def channel(self) -> Array:
        return self.at_bs.matmat(self.by_row.T)

    @cached_property
    def residual(self) -> Array:
        """M × P."""
        return self.link.measurement.observations[0] - self.link.measurement.observe(self.channel)

    @cached_property
    def misfit(self) -> float:
        return energy(self.residual)

    def gain_problem(self) -> tuple[Operator, Solution, float | None]:
        # Line 2 of Algorithm 1 forgets q(s), q(ρ) and q(κ) in every outer iteration.
        start = Solution(self.x, np.zeros(len(self.x)), self.link.y_energy / len(self.link.y))
        return self.gain_operator, start, self.link.measurement.noise_variance

    def with_gains(self, solution: Solution) -> PrintedGrid:
        if len(self.active) and energy(solution.x - self.x) <= 1e-4 * energy(self.x):
            return self
        active = dominant_entries(solution.x[:, None], self.gains.shape[1], self.share)
        noise = np.nan_to_num(solution.noise_variance, nan=self.misfit / len(self.link.y))  # NaN after an exact fit
        return replace(self, x=solution.x, active=active, noise_variance=float(noise))

    def undecided(self) -> Array:
        return np.arange(len(self.active))

    def visibility_problem(self, atoms: Array) -> tuple[Operator, Array]:
        link, cells = self.link, self.cells[atoms]
        dictionary, gains = SelectedColumns(self.atoms, cells), self.gains[cells].ravel()
        operator = VisibilityOperator(link.measurement.pilots, dictionary, self.at_bs, gains, link.subarrays)
        return RealForm(operator), RealForm.stack(link.y)

    def with_visibility(self, visible: Array) -> PrintedGrid:
        if (visible == self.visible).all():
            return self
        visibility = self.visibility.copy()
        visibility[:, self.cells] = visible.T
        return replace(self, visibility=visibility)

    def gradient(self, name: str) -> Array:
        """∂L/∂offset of (63) and (64), on the active columns or rows."""
        back = self.link.measurement.sensing.rmatmat(self.residual.T)
        gradient = np.zeros(len(self.offsets[name]))
        if name == "bs_angle":
            rows = self.active % len(gradient)
            slopes = self.far_field.derivative(self.offsets[name]).columns(rows)
            gradient[rows] = 2 * ((self.by_row[:, rows].conj().T @ back) * slopes.T.conj()).sum(axis=1).real
            return gradient
        cells = self.cells
        slopes = -2j * np.pi * self.link.shapes[OFFSETS.index(name), :, None] * self.masked.columns(cells)
        at_bs = self.at_bs.matmat(self.gains[cells].T)
        gradient[cells] = 2 * ((slopes.conj().T @ back) * at_bs.T.conj()).sum(axis=1).real
        return gradient

    def shifted(self, name: str, step: Array) -> PrintedGrid:
        moved = replace(self, offsets=self.offsets | {name: self.offsets[name] + step})
        for unchanged in ("far_field", "atoms", "masked", "by_row") if name == "bs_angle" else ("far_field", "at_bs"):
            vars(moved)[unchanged] = getattr(self, unchanged)
        return moved

    def refined(self, steps: int) -> PrintedGrid:
        """(65)-(67) in turn, each backtracking from a step of half a grid cell."""
        aperture, model = self.link.measurement.aperture, self
        half_cells = (
            aperture.angle_period / 2 / self.link.polar.angles,
            0.5 / aperture.first_ring_m,
            1 / len(self.link.bs_angles),
        )
        for name, half_cell in steps * list(zip(OFFSETS, half_cells, strict=True)):
            gradient = model.gradient(name)
            if not gradient.any():
                continue
            for length in half_cell / abs(gradient).max() * 0.5 ** np.arange(_HALVINGS):
                trial = model.shifted(name, length * gradient)
                if trial.misfit <= model.misfit - _ARMIJO * length * energy(gradient):
                    model = trial
                    break
        return model

    def estimate(self, iterations: int, converged: bool) -> Estimate:
        link, active = self.link, self.active[self.visible.any(axis=1) & (self.x[self.active] != 0)]
        cells, rows = np.divmod(active, len(link.bs_angles))
        fronts = link.polar.wavefronts(cells) + chirps(self.offsets["angle"][cells], self.offsets["curvature"][cells])
        bs_fronts = self.far_field.wavefronts(rows)
        bs_fronts[:, ANGLE] -= self.offsets["bs_angle"][rows] * link.measurement.bs_aperture.angle_period / 2
        # F_M has zero phase at the first antenna, and a path's gain at the centre.
        gains = self.x[active] * np.exp(2j * np.pi * bs_fronts[:, ANGLE] * link.bs_shape[0])
        visibility = self.visibility[:, cells].T.astype(float)[:, link.labels]
        status = Status(self.noise_variance, converged, iterations)
        return summarise(link.measurement, self.channel[None], status, fronts, gains[None], visibility, bs_fronts)
