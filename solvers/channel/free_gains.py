"""Off-grid waves on a line array whose gains are free on each subarray, or on each subcarrier."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fresnelops.operators import Operator, SubarrayDictionary, WaveDictionary, chirps
from fresnelops.operators.arrays import Array, energy, power
from fresnelops.operators.posterior import inverse_cholesky
from fresnelops.operators.waves import ANGLE, BEARING, CURVATURE, path_lengths

from .measurement import Measurement

# Nearer to endfire, a curvature would imply a range inside the array, and the cubic term is small.
_WIDEST_BEARING = 0.9
_PARAMETERS = np.array([ANGLE, CURVATURE])


@dataclass(frozen=True, eq=False)
class FreeGains:
    """Y = Wᴴ D Z with Z eliminated: a `LeastSquaresPoint` of ‖Y − Wᴴ D Z‖² + Σ ridge |Z|² in angles and curvatures.

    Attributes:
        y: Outputs × subcarriers. There are several subcarriers or several subarrays, and not both.
        geometry: 2 × waves: angle and curvature.
        ridge: Waves × subarrays: the noise variance over each gain's prior variance.
    """

    measurement: Measurement
    y: Array
    geometry: Array
    ridge: Array

    @cached_property
    def wavefronts(self) -> Array:
        wavefronts = chirps(*self.geometry)
        bearing = self.measurement.aperture.wrapped(self.geometry[0])
        wavefronts[:, BEARING] = np.clip(bearing, -_WIDEST_BEARING, _WIDEST_BEARING)
        return wavefronts

    @cached_property
    def waves(self) -> Operator:
        """Elements × waves."""
        return WaveDictionary(self.measurement.aperture, self.wavefronts).stored()

    @cached_property
    def dictionary(self) -> SubarrayDictionary:
        """D."""
        return SubarrayDictionary(self.waves, self.ridge.shape[1])

    @cached_property
    def seen(self) -> Array:
        """Ψ = Wᴴ D."""
        pieces = self.measurement.observe_subarrays(self.waves.to_dense(), self.dictionary.labels)
        return pieces.reshape(len(pieces), -1)

    @cached_property
    def whitener(self) -> Array:
        """The inverse Cholesky factor of ΨᴴΨ + diag(ridge)."""
        return inverse_cholesky(self.seen.conj().T @ self.seen + np.diag(self.ridge.ravel()))

    @cached_property
    def gains(self) -> Array:
        """Z: (waves · subarrays) × subcarriers."""
        return self.whitener.conj().T @ (self.whitener @ (self.seen.conj().T @ self.y))

    @cached_property
    def residual(self) -> Array:
        return self.y - self.seen @ self.gains

    @cached_property
    def cost(self) -> float:
        return energy(self.residual) + float(self.ridge.ravel() @ power(self.gains).sum(axis=1))

    @cached_property
    def normal_equations(self) -> tuple[Array, Array]:
        """Kaufman's approximation: the Jacobian at fixed gains, minus the part that a change of the gains absorbs."""
        aperture, (count, subarrays) = self.measurement.aperture, self.ridge.shape
        profiles, weights = self.waves.to_dense().T, self.gains
        if subarrays > 1:
            profiles = profiles * self.gains.reshape(count, subarrays)[:, self.dictionary.labels]
            weights = np.ones((count, 1))
        by_parameter = path_lengths(aperture, self.wavefronts, _PARAMETERS)[1].swapaxes(0, 1)
        slopes = self.measurement.observe(by_parameter * profiles).reshape(2 * count, -1)
        slopes, weights = slopes * (-2j * np.pi / aperture.wavelength_m), np.concatenate([weights, weights])
        followed = self.whitener @ (self.seen.conj().T @ slopes.T)
        curvature = (slopes.conj() @ slopes.T - followed.conj().T @ followed) * (weights.conj() @ weights.T)
        return curvature.real, ((slopes.conj() @ self.residual) * weights.conj()).sum(axis=1).real

    def moved(self, step: Array) -> FreeGains:
        return replace(self, geometry=self.geometry + step.reshape(2, -1))

    def with_ridge(self, ridge: Array) -> FreeGains:
        """The same waves under another prior, without computing them again."""
        weighed = replace(self, ridge=ridge)
        vars(weighed).update({name: getattr(self, name) for name in ("wavefronts", "waves", "dictionary", "seen")})
        return weighed

    def only(self, kept: Array) -> FreeGains:
        return replace(self, geometry=self.geometry[:, kept], ridge=self.ridge[kept])
