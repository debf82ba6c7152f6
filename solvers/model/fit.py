"""A model beside the data: its residual, and the step that lowers it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from math import log
from typing import NamedTuple

import numpy as np

from fresnelops.operators.arrays import Array, power
from fresnelops.operators.posterior import inverse_cholesky

from .channel import ChannelModel
from .covariance import Covariance, Residual
from .jacobian import Jacobian
from .observations import Observations


class MatchedField(NamedTuple):
    """The weighted residual, carried back to the user's side of the aperture.

    Adding δ (F × N) to the user's channel gains about Σ 2 Re(δ* · field) − |δ|² · sensing_gain nats.
    """

    field: Array
    sensing_gain: Array


@dataclass(eq=False)
class Fit:
    """A model, and the covariance under which its residual is weighed. Make one with `of`.

    Attributes:
        received: What each BS path delivers, F × BS paths × modes.
        direct_parts: The direct path, F × (rank + M), which is solved for along with the residual; or None.
    """

    model: ChannelModel
    covariance: Covariance
    received: Array
    residual: Residual
    direct_parts: Array | None

    @classmethod
    def of(cls, model: ChannelModel, covariance: Covariance, spent: Array | None = None) -> Fit:
        """`spent` is the unknowns that tapers have taken from each group."""
        data = covariance.data
        received = data.modes.observe(model.reflected)
        parts, direct_parts = data.split(data.y - model.beams @ received), None
        unknowns = np.full(data.rank + 1, model.unknowns / max(data.rank, 1))
        unknowns[-1] *= not data.rank
        if not model.calibrated:
            unknowns += data.dimensions * (model.arrivals.shape_unknowns.sum() / data.antennas)
        if model.direct:
            direct_parts = constant_part(covariance, parts)
            parts = parts - direct_parts[..., None] * data.constant
            unknowns += data.dimensions * data.subcarriers
        residual = Residual(data, parts, unknowns if spent is None else unknowns + spent)
        return cls(model, covariance, received, residual, direct_parts)

    @property
    def data(self) -> Observations:
        return self.covariance.data

    def with_model(self, model: ChannelModel) -> Fit:
        return Fit.of(model, self.covariance)

    def weighed_by(self, covariance: Covariance) -> Fit:
        if self.direct_parts is None:
            return Fit(self.model, covariance, self.received, self.residual, None)
        change = constant_part(covariance, self.residual.parts)
        residual = Residual(
            self.data, self.residual.parts - change[..., None] * self.data.constant, self.residual.spent
        )
        return Fit(self.model, covariance, self.received, residual, self.direct_parts + change)

    def moved(self, step: Array) -> Fit:
        return Fit.of(self.model.plus(step), self.covariance)

    @property
    def observations(self) -> int:
        """How many observations hold signal: those along the BS paths."""
        data = self.data
        return data.snapshots * max(min(len(self.model.departures), data.antennas), data.rank)

    @cached_property
    def prior(self) -> tuple[float, Array, Array]:
        return self.model.prior(self.data.entry_power)

    @cached_property
    def cost(self) -> float:
        """The negative log posterior in nats under this fit's covariance, up to a constant."""
        return float(np.vdot(self.residual.energies, self.covariance.weights)) + self.prior[0]

    @cached_property
    def direct_nats(self) -> float:
        """What the direct path costs to describe: its F M numbers are Gaussian, with their own mean power."""
        if self.direct_parts is None:
            return 0.0
        data = self.data
        information = (self.residual.covariance.weights @ power(data.constant))[data.group_of]
        count, explained = data.subcarriers * data.antennas, float(power(self.direct_parts).sum(axis=0) @ information)
        return count * (1 + log(max(explained / count, 1)))

    @cached_property
    def weighted_parts(self) -> Array:
        """C⁻¹ times the residual, in parts."""
        return self.residual.parts * self.covariance.weights[self.data.group_of]

    @cached_property
    def weighted_residual(self) -> Array:
        """C⁻¹ times the residual, F × M × modes."""
        return self.data.joined(self.weighted_parts)

    @cached_property
    def beam_gram(self) -> Array:
        """F × BS paths × BS paths: the products of the beams, weighed as for a typical wave."""
        beams = self.covariance.whiten_antennas(self.model.beams)
        return beams.conj().mT @ beams

    @cached_property
    def nats_per_power(self) -> float:
        """What a user path of unit power explains, through pilots that see it as they see a typical one."""
        of_beams = self.beam_gram.diagonal(axis1=1, axis2=2).real.sum(axis=0)
        return float(of_beams @ self.model.departures.powers) * self.data.modes.total_gain + 1e-300

    def whiten_pilots(self, rows: Array) -> Array:
        """Rows over the modes, weighed to go with `whiten_antennas`, less what a direct path would take up."""
        roots = self.covariance.kronecker_roots[1]
        rows = rows * roots
        if self.model.direct:
            constant = self.data.constant * roots
            rows -= (rows @ constant.conj())[..., None] * (constant / np.vdot(constant, constant))
        return rows

    @cached_property
    def matched_field(self) -> MatchedField:
        model, modes = self.model, self.data.modes
        departures = model.departures.values.transpose(1, 0, 2)
        conjugate = departures.conj()
        field = (conjugate * modes.back_project(model.beams.conj().mT @ self.weighted_residual)).sum(axis=1)
        sensing_gain = (conjugate * (self.beam_gram @ departures)).real.sum(axis=1) * modes.element_gains
        return MatchedField(np.ascontiguousarray(field), np.ascontiguousarray(sensing_gain))

    @cached_property
    def jacobian(self) -> Jacobian:
        return Jacobian(self.model, self.model.incident)

    def linearised(self, jacobian: Jacobian) -> tuple[Array, Array]:
        """Re JᴴC⁻¹J, with C taken as a Kronecker product, and Re JᴴC⁻¹r exactly."""
        seen = np.concatenate(
            [self.data.modes.observe(rows) for rows in jacobian.element_rows()], axis=1, dtype=complex
        )
        antennas = self.covariance.whiten_antennas(jacobian.antenna_columns)
        matched = jacobian.antenna_columns.conj().mT @ self.weighted_residual @ seen.conj().mT
        return jacobian.contract(antennas, self.whiten_pilots(seen), matched)

    @cached_property
    def normal_equations(self) -> tuple[Array, Array]:
        hessian, gradient = self.linearised(self.jacobian)
        _, of_hessian, of_gradient = self.prior
        hessian.reshape(-1)[:: len(gradient) + 1] += of_hessian
        return hessian, gradient + of_gradient

    @cached_property
    def inverse_hessian(self) -> Array:
        """Twice the parameters' covariance, with directions that the data do not fix held by a slight damping."""
        hessian = self.normal_equations[0]
        whitener = inverse_cholesky(hessian + np.diag(1e-9 * hessian.diagonal() + 1e-200))
        return whitener.T @ whitener

    @cached_property
    def parameter_error(self) -> float:
        """The squared error of the channel that the parameters' covariance implies."""
        return float(np.vdot(self.inverse_hessian, self.jacobian.channel_gram(self.data.sample))) / 2


def constant_part(covariance: Covariance, parts: Array) -> Array:
    """The weighted least-squares coefficient of the constant in each row of `parts` (… × (rank + M) × modes)."""
    data = covariance.data
    matched = covariance.weights * data.constant
    matched /= np.vecdot(data.constant, matched).real[:, None]
    return np.vecdot(matched[data.group_of], parts)
