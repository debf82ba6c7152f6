"""The unknowns of `ts-jbe`: a list of atoms, each with its own angle, curvature, BS angle, gain and mask."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property

import numpy as np

from fresnelops.operators import (
    ColumnKhatriRao,
    HStack,
    Operator,
    RealForm,
    VisibilityOperator,
    chirps,
)
from fresnelops.operators.arrays import Array, energy, power
from fresnelops.operators.posterior import hadamard_gram
from fresnelops.operators.waves import ANGLE, CURVATURE, phasors

from ...fitting.descent import levenberg_marquardt
from ...sparse.omp import thinned
from ...sparse.problem import NOISE_FLOOR, Problem, Solution, largest, row_power
from ..reporting import Status, summarise
from ..result import Estimate
from .atom_steps import hadamard_normal_equations, prior_terms, stepped, subarray_pulls, weighted_rows
from .model import Link

_FREEDOMS = 2.5  # complex degrees of freedom of an atom: its gain and three real offsets
_LEAST_GAIN = 3.0  # refinement stops when a step's predicted improvement is below this many noise variances
_MOST_NEW = 24  # the most atoms that one run of the gain module may add
_DOUBT = 0.1  # a mask is estimated again if the residual moves a subarray this far toward its other value
_SAME_PATH = 0.7  # two atoms are merged if the real correlation of their contributions to y exceeds this
_MOSTLY_HIDDEN = 0.6  # a mask with a smaller visible share is also used to search for new atoms
_KNOWN_MASKS = 4  # the most masks, and the most BS angles, in that search
_LEAD = 1.3  # an atom from that search must explain this many times the energy of the best fully visible one
_COHERENT = 0.1  # atoms with at least this correlation have their masks estimated together


class FreeAtoms:
    """y = Σₛ gainₛ bₛ (aₛ ⊙ maskₛ)ᵀ E, with steering vectors bₛ at the BS and aₛ on the RIS, and pilots E.

    X is diagonal on these atoms, so it has one entry per column, as (41) requires. The object is also a
    `LeastSquaresPoint` of (61), with weak Gaussian priors on gains and curvatures.

    Attributes:
        geometry: 3 × atoms: angle, curvature and BS angle.
        visible: Atoms × subarrays.
        waves, masked: Atoms × elements, before and after the mask.
        seen, at_bs: Each atom over the pilots, and over the BS antennas.
        prior_weight: The noise variance that weighs the priors against the misfit. It is held during a descent.
    """

    def __init__(
        self, link: Link, geometry: Array, gains: Array, visible: Array, prior_weight: float | None = None
    ) -> None:
        self.link, self.geometry, self.gains, self.visible = link, np.ascontiguousarray(geometry), gains, visible
        self.waves = phasors(geometry[:2].T @ link.shapes, 1.0)
        self.masked = self.waves * visible.repeat(link.subarray_sizes, axis=1)
        self.seen = link.measurement.sensing.matmat(self.masked.T).T
        self.at_bs = phasors(geometry[2, :, None] * link.bs_shape, 1.0)
        self.residual = link.y - ((self.seen.T * gains) @ self.at_bs).ravel()
        self.misfit = energy(self.residual)
        rows = len(link.y)
        learned = self.misfit / max(rows - _FREEDOMS * len(gains), 0.1 * rows)
        self.noise_variance = max(learned, link.measurement.noise_variance or 0.0, NOISE_FLOOR * link.y_energy / rows)
        self.prior_weight = self.noise_variance if prior_weight is None else prior_weight

    @classmethod
    def empty(cls, link: Link) -> FreeAtoms:
        return cls(link, np.zeros((3, 0)), np.zeros(0, complex), np.zeros((0, link.subarrays), bool))

    # The gain module

    def gain_problem(self) -> tuple[Operator, Solution, float]:
        """D̃₁ on the whole grid, which supplies new atoms, followed by the columns of the current atoms."""
        operator = HStack([self.link.grid, ColumnKhatriRao(self.seen.T, self.at_bs.T)])
        x = np.zeros(operator.shape[1], complex)
        x[self.link.grid.shape[1] :] = self.gains
        return operator, Solution(x, np.zeros(len(x)), self.noise_variance), self.noise_variance

    def with_gains(self, solution: Solution) -> FreeAtoms:
        link, support = self.link, solution.support
        if len(support) > len(self.gains) + _MOST_NEW:
            operator, start, noise = self.gain_problem()
            problem = Problem(operator, link.y[:, None], noise, start=replace(start, x=start.x[:, None]))
            solution = thinned(problem, solution, _MOST_NEW)
            support = solution.support
        admitted = support[support < link.grid.shape[1]]
        kept = support[len(admitted) :] - link.grid.shape[1]
        geometry, gains, visible = self._merged(kept, solution.x[link.grid.shape[1] + kept])
        new_gains, masks = solution.x[admitted], np.ones((len(admitted), link.subarrays), bool)
        if shadowed := self._shadowed_atom(power(new_gains).max(initial=0) * link.column_energy):
            admitted, new_gains, masks = shadowed
        if not len(admitted) and len(gains) == len(self.gains):
            return self
        cells, bs_cells = np.divmod(admitted, len(link.bs_angles))
        fronts = link.polar.wavefronts(cells)
        found = [fronts[:, ANGLE], fronts[:, CURVATURE], link.bs_angles[bs_cells]]
        visible = np.concatenate([masks, visible])
        gains = np.concatenate([new_gains, gains])
        return FreeAtoms(link, np.concatenate([found, geometry], axis=1), gains, visible)

    def _shadowed_atom(self, best_match: float) -> tuple[Array, Array, Array] | None:
        """The cell, gain and mask of a mostly hidden atom, if one with a known mask beats the gain module's best.

        Such a path correlates weakly with fully visible atoms, but a user path has the same mask on every BS path.
        """
        link, lit = self.link, self.visible @ self.link.subarray_sizes / len(self.link.labels)
        shadowed = np.flatnonzero(lit < _MOSTLY_HIDDEN)
        if not len(shadowed):
            return None
        strongest_first = shadowed[np.argsort(-power(self.gains[shadowed]) * lit[shadowed])]
        distinct = list({self.visible[atom].tobytes(): atom for atom in strongest_first}.values())[:_KNOWN_MASKS]
        by_bs_angle = link.grid.b.rmatmat(self.residual.reshape(-1, len(link.bs_angles)).T)
        rows = largest(row_power(by_bs_angle), _KNOWN_MASKS)
        back = link.measurement.sensing.rmatmat(by_bs_angle[rows].T)
        under_masks = back[:, None] * self.visible[distinct].T[link.labels, :, None]
        matched = link.polar.rmatmat(under_masks.reshape(len(back), -1)).reshape(-1, len(distinct), len(rows))
        energies = link.column_energy * lit[distinct]
        matches = power(matched) / energies[:, None]
        cell, mask, row = np.unravel_index(matches.argmax(), matches.shape)
        if matches[cell, mask, row] < max(_LEAD * best_match, link.atom_price * self.noise_variance):
            return None
        gain = matched[cell, mask, row] / energies[mask]
        return np.array([cell * len(link.bs_angles) + rows[row]]), np.array([gain]), self.visible[distinct[mask]][None]

    def _merged(self, kept: Array, gains: Array) -> tuple[Array, Array, Array]:
        """Geometry, gains and masks of these atoms, where two that have settled on one path become one."""
        geometry, visible = self.geometry[:, kept], self.visible[kept]
        gram = hadamard_gram(self.seen[kept].T * gains, self.at_bs[kept].T)
        sizes, alive = np.sqrt(gram.diagonal().real), np.ones(len(kept), bool)
        alike = (gram.real > _SAME_PATH * sizes * sizes[:, None]) & (sizes[:, None] > sizes)
        for strong, weak in zip(*alike.nonzero(), strict=True):
            if alive[strong] and alive[weak]:
                apart = geometry[:, weak] - geometry[:, strong]
                aliased = (
                    abs(apart[0]) > self.link.measurement.aperture.angle_period / 2
                    or abs(apart[2]) > self.link.measurement.bs_aperture.angle_period / 2
                )
                geometry[:, strong] += 0 if aliased else apart * sizes[weak] / (sizes[strong] + sizes[weak])
                gains[strong] *= 1 + gram[strong, weak] / sizes[strong] ** 2
                alive[weak] = False
        return geometry[:, alive], gains[alive], visible[alive]

    # The visibility module

    def undecided(self) -> Array:
        link, at_bs, waves = self.link, self.at_bs, self.waves
        matched = link.measurement.sensing.rmatmat(self.residual.reshape(-1, at_bs.shape[1]) @ at_bs.T.conj()).T
        sizes = link.subarray_sizes * (link.column_energy / len(link.labels))
        pulls = subarray_pulls(np.ascontiguousarray(matched), waves, self.gains, link.labels, link.subarrays)
        if not (doubtful := (np.where(self.visible, -pulls, pulls) > _DOUBT * sizes).any(axis=1)).any():
            return np.zeros(0, np.intp)
        likeness = abs((waves[doubtful].conj() @ waves.T) * (at_bs[doubtful].conj() @ at_bs.T))
        return np.flatnonzero((likeness > _COHERENT * waves.shape[1] * at_bs.shape[1]).any(axis=0))

    def visibility_problem(self, atoms: Array) -> tuple[Operator, Array]:
        link, gains, at_bs = self.link, self.gains[atoms], self.at_bs[atoms]
        y = self.residual + ((self.seen[atoms].T * gains) @ at_bs).ravel()
        waves, diagonal = self.waves[atoms].T, np.diag(gains).ravel()
        operator = VisibilityOperator(link.measurement.pilots, waves, at_bs.T, diagonal, link.subarrays)
        return RealForm(operator), RealForm.stack(y)

    def with_visibility(self, visible: Array) -> FreeAtoms:
        if (visible == self.visible).all():
            return self
        lit = visible.any(axis=1)
        return FreeAtoms(self.link, self.geometry[:, lit], self.gains[lit], visible[lit])

    # The grid update module

    def refined(self, steps: int) -> FreeAtoms:
        if not len(self.gains) or not steps:
            return self
        start = self
        if self.prior_weight > 2 * self.noise_variance:
            start = FreeAtoms(self.link, self.geometry, self.gains, self.visible)
        least = _LEAST_GAIN * self.noise_variance
        return levenberg_marquardt(start, steps, least, least_sequel=3 * least)

    @cached_property
    def _prior(self) -> tuple[float, Array]:
        # The atoms share the energy of y equally.
        gain_variance, nearest_m = self.link.unit / len(self.gains), float(self.link.measurement.nearest_range_m)
        return prior_terms(self.gains, self.geometry, gain_variance, nearest_m, float(self.prior_weight))

    @property
    def cost(self) -> float:
        return self.misfit + self._prior[0]

    @cached_property
    def normal_equations(self) -> tuple[Array, Array]:
        link = self.link
        slopes = link.measurement.sensing.matmat(weighted_rows(self.masked, link.shapes).T).T
        over_pilots = np.concatenate([self.seen, slopes])
        left = over_pilots.conj()
        by_antenna = left @ self.residual.reshape(left.shape[1], -1)
        terms = self.gains, self.at_bs, link.bs_shape, self._prior[1]
        return hadamard_normal_equations(left @ over_pilots.T, by_antenna, *terms)

    def moved(self, step: Array) -> FreeAtoms:
        return FreeAtoms(self.link, *stepped(self.geometry, self.gains, step), self.visible, self.prior_weight)

    # The result

    def estimate(self, iterations: int, converged: bool) -> Estimate:
        (angle, curvature, bs_angle), measurement = self.geometry, self.link.measurement
        return summarise(
            measurement,
            ((self.at_bs.T * self.gains) @ self.masked)[None],
            Status(self.noise_variance, converged, iterations),
            chirps(angle, curvature),
            self.gains[None],
            self.visible.astype(float).repeat(self.link.subarray_sizes, axis=1),
            chirps(bs_angle),
        )
