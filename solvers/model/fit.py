"""A model fitted to the data: its residual, its cost and its Gauss-Newton normal equations."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fresnelops.operators.arrays import Array
from fresnelops.operators.jit import kernel
from fresnelops.operators.posterior import inverse_cholesky

from .channel import ChannelModel
from .covariance import Covariance, Residual
from .jacobian import Jacobian


@dataclass(eq=False)
class Fit:
    """A model, and the covariance that weights its residual. Construct it with `of`."""

    model: ChannelModel
    covariance: Covariance
    received: Array  # the signal of each BS path through the pilots, F × BS paths × modes
    residual: Residual
    direct_parts: Array | float = 0.0  # the direct path, F × (rank + M), solved by weighted least squares

    def __post_init__(self) -> None:
        data = self.data = self.covariance.data
        if self.model.direct:
            change, parts = self.covariance.constant_part(self.residual.parts), self.residual.parts
            self.residual = Residual(data, parts - change[..., None] * data.constant, self.residual.spent)
            self.direct_parts = self.direct_parts + change

    @classmethod
    def of(cls, model: ChannelModel, covariance: Covariance, spent: Array | float = 0.0) -> "Fit":
        """The fit of a model. `spent` is the number of unknowns that tapers use in each group."""
        data, (beams, rows) = covariance.data, model.channel
        received = data.modes.observe(rows)
        share = model.direct + model.response_unknowns / (data.subcarriers * data.antennas)
        unknowns = _unknowns_by_group(data.counts, share, model.unknowns) + spent
        return cls(model, covariance, received, Residual(data, data.left_by(beams, received), unknowns))

    @cached_property
    def observations(self) -> int:
        """The number of complex observations in the BS directions that contain signal."""
        return self.data.snapshots * max(min(len(self.model.departures), self.data.antennas), self.data.rank)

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
        return self.data.joined(self.covariance.weigh(self.residual.parts))

    def antenna_gram(self, columns: Array) -> Array:
        """The Gram matrices (F × K × K) of columns (F × M × K), weighted by the antenna factor of C⁻¹."""
        return self.data.gram(columns, self.covariance.kronecker_roots[0])

    def whiten_pilots(self, rows: Array) -> Array:
        """Rows over the modes, whitened by the pilot factor of C⁻¹ and with any direct path projected out."""
        return self.beside_direct_path(rows, self.covariance.kronecker_roots[1])

    def beside_direct_path(self, rows: Array, roots: Array) -> Array:
        rows = rows * roots
        if self.model.direct:
            constant = self.data.constant * roots
            rows -= (np.vecdot(constant, rows) / np.vecdot(constant, constant))[..., None] * constant
        return rows

    @cached_property
    def beam_gram(self) -> Array:
        """The Gram matrices of the whitened beams, F × BS paths × BS paths."""
        return self.antenna_gram(self.model.beams)

    @cached_property
    def nats_per_power(self) -> float:
        """The log-likelihood gain of a user path of unit power, at the pilots' average gain."""
        return _weighted_trace(self.beam_gram, self.model.departures.powers) * self.data.modes.total_gain + 1e-300

    @cached_property
    def matched_field(self) -> tuple[Array, Array]:
        """The weighted residual back-projected to the user's side of the aperture, and the sensing gain: each F × N.

        Adding δ to the user's channel raises the log-likelihood by about Σ 2 Re(δ* · field) − |δ|² · sensing_gain.
        """
        modes = self.data.modes
        returned = modes.back_project(self.model.beams.conj().mT @ self.weighted_residual)
        return _matched_field(self.model.departures.values, returned, self.beam_gram, modes.element_gains)

    def linearised(self, model: ChannelModel) -> tuple[Array, Array]:
        """Re JᴴC⁻¹J with a Kronecker approximation of C, and the exact Re JᴴC⁻¹r.

        `model` is this fit's model, or the same channel with more free parameters.
        """
        jacobian = Jacobian(model, self.model.incident)
        if self.data.averages_out:
            return self._typically_linearised(jacobian)
        seen = np.concatenate(list(map(self.data.modes.observe, jacobian.element_rows())), 1, dtype=complex)
        hessian = jacobian.contract(self.antenna_gram(jacobian.antenna_columns), self.whiten_pilots(seen))
        return hessian, jacobian.match(self.weighted_residual, seen)

    def _typically_linearised(self, jacobian: Jacobian) -> tuple[Array, Array]:
        """The exact gradient, and the expected Hessian for random pilots, from a sample of the elements.

        This needs one product with the pilots for each antenna column, and none for the derivatives.
        """
        data, columns = self.data, jacobian.antenna_columns
        rows = np.concatenate(list(jacobian.element_rows(data.sample)), axis=1, dtype=complex)
        hessian = jacobian.contract(self.antenna_gram(columns), rows) * (data.modes.total_gain / rows.shape[2])
        return hessian, jacobian.match_returned(data.modes.back_project(columns.conj().mT @ self.weighted_residual))

    @cached_property
    def normal_equations(self) -> tuple[Array, Array]:
        return _with_prior(*self.linearised(self.model), self.prior[1], self.model.free)

    @cached_property
    def inverse_hessian(self) -> Array:
        """Twice the parameters' posterior covariance. Slight damping regularises unidentifiable directions."""
        hessian = self.normal_equations[0]
        return (whitener := inverse_cholesky(hessian + np.diag(1e-9 * hessian.diagonal() + 1e-200))).T @ whitener

    def score_test(self, wider: ChannelModel, new: Array) -> tuple[Array, Array]:
        """The normal equations of the parameters of `wider` that `new` flags, with the existing ones eliminated."""
        hessian, gradient = self.linearised(wider)
        added, own = new.nonzero()[0], (~new).nonzero()[0]
        # This model's normal equations are a submatrix of the wider model's.
        own_equations = hessian.take(own, 0).take(own, 1), gradient[own]
        self.normal_equations = _with_prior(*own_equations, self.prior[1], self.model.free)
        coupling = (rows := hessian.take(added, 0)).take(own, 1)
        regression = coupling @ self.inverse_hessian
        return rows.take(added, 1) - regression @ coupling.T, gradient[added] - regression @ self.normal_equations[1]

    @cached_property
    def parameter_error(self) -> float:
        """The squared error of the channel that the parameters' covariance implies."""
        jacobian = Jacobian(self.model, self.model.incident)
        rows = np.concatenate(list(jacobian.element_rows(self.data.sample)), axis=1, dtype=complex)
        gram = jacobian.contract(jacobian.antenna_columns.conj().mT @ jacobian.antenna_columns, rows)
        return float(np.vdot(self.inverse_hessian, gram)) * self.data.elements / rows.shape[2] / 2


@kernel
def _unknowns_by_group(counts: Array, of_each_row: float, of_paths: float) -> Array:
    """The unknowns fitted in each group. Those of the paths are divided among the signal directions, if any."""
    unknowns, sharing = np.empty(len(counts)), max(len(counts) - 1, 1)
    for g in range(len(counts)):
        unknowns[g] = counts[g] * of_each_row + (g < sharing) * of_paths / sharing
    return unknowns


@kernel
def _weighted_trace(grams: Array, weights: Array) -> float:
    total = 0.0
    for f in range(len(grams)):
        for path in range(len(weights)):
            total += grams[f, path, path].real * weights[path]
    return total


@kernel
def _matched_field(departures: Array, returned: Array, beam_gram: Array, element_gains: Array) -> tuple[Array, Array]:
    bs_paths, subcarriers, elements = departures.shape
    field, sensing_gain = np.zeros((subcarriers, elements), np.complex128), np.zeros((subcarriers, elements))
    for f in range(subcarriers):
        for path in range(bs_paths):
            own = departures[path, f]
            for n in range(elements):
                field[f, n] += np.conj(own[n]) * returned[f, path, n]
            for other in range(path + 1):
                overlap, partner = beam_gram[f, path, other] * (1 + (other < path)), departures[other, f]
                for n in range(elements):
                    sensing_gain[f, n] += (np.conj(own[n]) * overlap * partner[n]).real * element_gains[n]
    return field, sensing_gain


@kernel
def _with_prior(hessian: Array, gradient: Array, terms: Array, free: Array) -> tuple[Array, Array]:
    """Add the `terms` of `ChannelModel.prior` to the normal equations, in place."""
    parameter = 0
    for path in range(len(free)):
        for column in range(free.shape[1]):
            if free[path, column]:
                hessian[parameter, parameter] += terms[0, path, column]
                gradient[parameter] += terms[1, path, column]
                parameter += 1
    return hessian, gradient
