"""A model beside the data: its residual, and the step that lowers it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fresnelops.operators.arrays import Array
from fresnelops.operators.posterior import inverse_cholesky

from .channel import ChannelModel
from .covariance import Covariance, Residual
from .jacobian import Jacobian


@dataclass(eq=False)
class Fit:
    """A model, and the covariance under which its residual is weighed. Make one with `of`."""

    model: ChannelModel
    covariance: Covariance
    received: Array  # what each BS path delivers, F × BS paths × modes
    residual: Residual
    direct_parts: Array | float = 0.0  # the direct path, F × (rank + M), which is solved for along with the residual

    def __post_init__(self) -> None:
        data = self.data = self.covariance.data
        self.observations = data.snapshots * max(min(len(self.model.departures), data.antennas), data.rank)  # of signal
        if self.model.direct:
            change, parts = self.covariance.constant_part(self.residual.parts), self.residual.parts
            self.residual = Residual(data, parts - change[..., None] * data.constant, self.residual.spent)
            self.direct_parts = self.direct_parts + change

    @classmethod
    def of(cls, model: ChannelModel, covariance: Covariance, spent: Array | float = 0.0) -> "Fit":
        """`spent` is the unknowns that tapers have taken from each group."""
        data, (beams, rows) = covariance.data, model.channel
        received = data.modes.observe(rows)
        unknowns = data.counts * (model.direct + model.response_unknowns / (data.subcarriers * data.antennas)) + spent
        unknowns[: data.rank or 1] += model.unknowns / (data.rank or 1)
        return cls(model, covariance, received, Residual(data, data.split(data.y - beams @ received), unknowns))

    def with_model(self, model: ChannelModel) -> "Fit":
        return Fit.of(model, self.covariance)

    def weighed_by(self, covariance: Covariance) -> "Fit":
        return Fit(self.model, covariance, self.received, self.residual, self.direct_parts)

    def moved(self, step: Array) -> "Fit":
        return Fit.of(self.model.plus(step), self.covariance)

    @cached_property
    def prior(self) -> tuple[float, Array]:
        return self.model.prior(self.data.entry_power)

    @cached_property
    def cost(self) -> float:
        """The negative log posterior in nats under this fit's covariance, up to a constant."""
        return float(np.vdot(self.residual.energies, self.covariance.weights)) + self.prior[0]

    @cached_property
    def weighted_residual(self) -> Array:
        """C⁻¹ times the residual, F × M × modes."""
        return self.data.joined(self.residual.parts * self.covariance.weights[self.data.group_of])

    def whiten_antennas(self, columns: Array) -> Array:
        """… × M × K to … × (rank + M) × K, where a typical wave's energy counts in nats."""
        return self.covariance.kronecker_roots[0] * self.data.split(columns)

    def whiten_pilots(self, rows: Array) -> Array:
        """Rows over the modes, weighed to go with `whiten_antennas`, less what a direct path would take up."""
        return self.beside_direct_path(rows, self.covariance.kronecker_roots[1])

    def beside_direct_path(self, rows: Array, roots: Array) -> Array:
        rows = rows * roots
        if self.model.direct:
            constant = self.data.constant * roots
            rows -= (np.vecdot(constant, rows) / np.vecdot(constant, constant))[..., None] * constant
        return rows

    @cached_property
    def beam_gram(self) -> Array:
        """F × BS paths × BS paths: the products of the whitened beams."""
        return (beams := self.whiten_antennas(self.model.beams)).conj().mT @ beams

    @cached_property
    def nats_per_power(self) -> float:
        """What a user path of unit power explains, through pilots that see it as they see a typical one."""
        of_beams = np.einsum("fll,l", self.beam_gram.real, self.model.departures.powers).sum()
        return float(of_beams) * self.data.modes.total_gain + 1e-300

    @cached_property
    def matched_field(self) -> tuple[Array, Array]:
        """The weighted residual carried back to the user's side of the aperture, and the sensing gain there: F × N.

        Adding δ to the user's channel gains about Σ 2 Re(δ* · field) − |δ|² · sensing_gain nats.
        """
        modes, departures = self.data.modes, self.model.departures.values.transpose(1, 0, 2)
        conjugate = departures.conj()
        field = (conjugate * modes.back_project(self.model.beams.conj().mT @ self.weighted_residual)).sum(axis=1)
        sensing_gain = (conjugate * (self.beam_gram @ departures)).real.sum(axis=1) * modes.element_gains
        return np.ascontiguousarray(field), np.ascontiguousarray(sensing_gain)

    def linearised(self, model: ChannelModel) -> tuple[Array, Array]:
        """Re JᴴC⁻¹J with C as a Kronecker product, and Re JᴴC⁻¹r exactly, for this model or one with more freedom."""
        jacobian = Jacobian(model, self.model.incident)
        seen = np.concatenate([self.data.modes.observe(rows) for rows in jacobian.element_rows()], 1, dtype=complex)
        matched = jacobian.antenna_columns.conj().mT @ self.weighted_residual @ seen.conj().mT
        return jacobian.contract(self.whiten_antennas(jacobian.antenna_columns), self.whiten_pilots(seen), matched)

    @cached_property
    def normal_equations(self) -> tuple[Array, Array]:
        (hessian, gradient), (diagonal, slopes) = self.linearised(self.model), self.prior[1][:, self.model.free]
        hessian.reshape(-1)[:: len(gradient) + 1] += diagonal
        return hessian, gradient + slopes

    @cached_property
    def inverse_hessian(self) -> Array:
        """Twice the parameters' covariance, with directions that the data do not fix held by a slight damping."""
        hessian = self.normal_equations[0]
        return (whitener := inverse_cholesky(hessian + np.diag(1e-9 * hessian.diagonal() + 1e-200))).T @ whitener

    def score_test(self, wider: ChannelModel, new: Array) -> tuple[Array, Array]:
        """The normal equations of the `new` parameters (flags) of a wider model, with this one's free to follow."""
        hessian, gradient = self.linearised(wider)
        coupling = hessian[new][:, ~new]
        regression = coupling @ self.inverse_hessian
        return hessian[new][:, new] - regression @ coupling.T, gradient[new] - regression @ self.normal_equations[1]

    @cached_property
    def parameter_error(self) -> float:
        """The squared error of the channel that the parameters' covariance implies."""
        jacobian = Jacobian(self.model, self.model.incident)
        rows = np.concatenate(list(jacobian.element_rows(self.data.sample)), axis=1, dtype=complex)
        nothing = np.zeros((self.data.subcarriers, jacobian.antenna_columns.shape[2], rows.shape[1]), complex)
        gram = jacobian.contract(jacobian.antenna_columns, rows, nothing)[0] * (self.data.elements / rows.shape[2])
        return float(np.vdot(self.inverse_hessian, gram)) / 2
