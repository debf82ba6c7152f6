"""Joint optimisation of paths and drift. The phases are solved for, and eliminated from the normal equations."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fresnelops.operators.arrays import Array, power
from fresnelops.operators.posterior import inverse_cholesky

from .channel import ChannelModel
from .covariance import Covariance
from .drift import Drift, Matches
from .fit import Fit
from .jacobian import Jacobian
from .observations import Observations


class Slots:
    """The raw observations (F × M × P, scaled like `data`), with the pilots grouped into time slots."""

    def __init__(self, y: Array, data: Observations, pilots_per_slot: int) -> None:
        self.y, self.data = y / data.scale, data
        self.of_pilot, self.starts = (
            np.arange(data.pilots) // pilots_per_slot,
            np.arange(0, data.pilots, pilots_per_slot),
        )

    def __len__(self) -> int:
        return len(self.starts)

    def sums(self, values: Array) -> Array:
        """Sum over the pilots of each slot: P × … to slots × …."""
        return np.add.reduceat(values, self.starts)

    def matches(self, signal: Array) -> Matches:
        products, energies = np.einsum("fmp,fmp->p", signal.conj(), self.y), self.sums(power(signal).sum(axis=(0, 1)))
        return Matches(self.sums(products), energies + 1e-12 * energies.mean() + 1e-100)

    def without(self, phases: Array) -> Observations:
        return self.data.with_values(self.y * np.exp(-1j * phases[self.of_pilot]))


def signal_of(fit: Fit) -> Array:
    """The noiseless signal of the paths and any direct path: F × M × P."""
    return fit.data.modes.to_pilots(fit.data.y - fit.data.joined(fit.residual.parts))


@dataclass(eq=False)
class DriftingFit:
    """A fit under white noise to the observations with the drift removed. Construct it with `of`."""

    slots: Slots
    fit: Fit
    drift: Drift

    @classmethod
    def of(cls, slots: Slots, model: ChannelModel, drift: Drift) -> "DriftingFit":
        """The fit of this model, after one update of the phases."""
        before = cls._held(slots, model, drift)
        matches = slots.matches(signal_of(before.fit))
        return cls._held(slots, model, Drift.of(matches, drift.posterior.prior, drift.noise, before.drift.phases))

    @classmethod
    def _held(cls, slots: Slots, model: ChannelModel, drift: Drift) -> "DriftingFit":
        """The fit with the phases fixed. Their mean is moved into the path gains."""
        mean = drift.phases[slots.of_pilot].mean()
        model = model.but(model.user_paths.but(gains=model.user_paths.gains * np.exp(1j * mean)))
        data = slots.without(phases := drift.phases - mean)
        fit = Fit.of(
            model, Covariance(data, drift.noise, np.zeros(data.rank + 1), drift.noise * data.noise_gains.max())
        )
        return cls(slots, fit, Drift(phases, drift.posterior, drift.prior_nats, drift.noise))

    @cached_property
    def cost(self) -> float:
        left = self.fit.residual.energies.sum() + self.fit.data.spare_energy
        return float(left / self.drift.noise + self.fit.prior[0] + self.drift.prior_nats)

    @property
    def nats(self) -> float:
        """The negative log-evidence at the best noise variance, up to a constant for models with the same paths."""
        described = self.fit.model.user_paths.shape_nats.sum() + self.drift.posterior.log_determinant / 2
        return float(self.fit.data.samples * np.log(self.cost * self.drift.noise) + described)

    def moved(self, step: Array) -> "DriftingFit":
        return DriftingFit.of(self.slots, self.fit.model.plus(step), self.drift)

    @cached_property
    def normal_equations(self) -> tuple[Array, Array]:
        """The fit's normal equations with the zero-mean phases eliminated, as a Schur complement."""
        fit, (hessian, gradient) = self.fit, self.fit.normal_equations
        jacobian, modes = Jacobian(fit.model, fit.model.incident), fit.data.modes
        seen = np.concatenate(list(map(modes.observe, jacobian.element_rows())), 1, dtype=complex)
        rows = modes.to_pilots(fit.beside_direct_path(seen, np.ones(len(modes))))
        coupling = self.slots.sums(jacobian.match_each(1j * signal_of(fit), rows)) / self.drift.noise
        spread = self.drift.posterior.covariance_times(np.c_[coupling, np.ones(len(coupling))])
        spread = spread[:, :-1] - np.outer(spread[:, -1], spread[:, :-1].sum(axis=0) / spread[:, -1].sum())
        return hessian - 2 * coupling.T @ spread, gradient

    @cached_property
    def error_growth(self) -> float:
        """The factor by which the unknown phases raise the error of the paths."""
        plain, own = self.fit.normal_equations[0], self.normal_equations[0]
        whitener = inverse_cholesky(plain + np.diag(1e-9 * plain.diagonal() + 1e-200))
        lost = np.linalg.eigvalsh(whitener @ (plain - own) @ whitener.T)
        return float(np.mean(1 / (1 - lost.clip(0)).clip(1e-4)))
