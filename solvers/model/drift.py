"""A phase that drifts over the pilots: y[f, m, p] = exp(jθ[p]) · signal[f, m, p] + noise.

θ is a ramp, which is a carrier offset, plus a random walk of the phase or of the frequency. The walk's precision
matrix is banded, so everything here costs O(P). The pilots of one time slot share their phase.
"""

from dataclasses import dataclass
from functools import cached_property
from math import ceil, log
from typing import NamedTuple

import numpy as np
from scipy.fft import fft
from scipy.linalg import cho_solve_banded, cholesky_banded
from scipy.ndimage import uniform_filter1d
from scipy.special import comb

from fresnelops.operators.arrays import Array, energy

_PRICES = (3.0, 5.0, 5.0)  # penalties in nats for a ramp alone, and for a walk of order 1 and 2
_STEP = 0.8  # spacing of the candidate log variances, per order of the walk
_LEAST_NOISE = 1e-10  # relative to the signal; below it, the optimiser's own error would be mistaken for drift


class PhasePrior(NamedTuple):
    """A ramp, plus a walk whose differences of this `order` have this `variance` in rad². Order 0 is no walk."""

    order: int
    variance: float = 0.0


class Matches(NamedTuple):
    """For each slot: the inner product of a signal with the observations, and the signal's energy."""

    products: Array
    energies: Array

    def turned(self, phases: Array) -> Array:
        """The normalised matched-filter output of each slot with `phases` removed. All have equal noise variance."""
        return self.products * np.exp(-1j * phases) / np.sqrt(self.energies)

    def left(self, phases: Array) -> tuple[float, Array]:
        """The least-squares real factor on the signal, and the residual of `turned` after subtracting that signal."""
        values, roots = self.turned(phases), np.sqrt(self.energies)
        gain = float(values.real @ roots / self.energies.sum())
        return gain, values - gain * roots

    def noise(self, phases: Array) -> float:
        """The complex noise variance, from the in-phase residual, which phase errors do not affect to first order."""
        return max(2 * float(np.mean(self.left(phases)[1].real ** 2)), self.least_noise)

    @property
    def least_noise(self) -> float:
        return _LEAST_NOISE * float(self.energies.mean())

    def rough_phases(self) -> Array:
        """Initial phases: the best ramp, plus the unwrapped phase of the remainder after smoothing out the noise."""
        slots = np.arange(count := len(self.products))
        ramp = 2 * np.pi * np.fft.fftfreq(8 * count)[abs(fft(self.products, 8 * count)).argmax()] * slots
        sizes, roots = abs(self.products) / np.sqrt(self.energies), np.sqrt(self.energies)
        noise = 2 * np.mean((sizes - roots * (sizes @ roots) / self.energies.sum()) ** 2)
        width = min(max(3, ceil(60 * noise / np.mean(sizes**2))), count) | 1
        return ramp + np.unwrap(np.angle(uniform_filter1d(self.products * np.exp(-1j * ramp), width)))


class PhasePosterior:
    """The Gaussian posterior of the slots' phases, each measured with one of the `precisions` in 1/rad²."""

    def __init__(self, prior: PhasePrior, precisions: Array) -> None:
        self.prior, self.precisions, count = prior, precisions, len(precisions)
        self._trend, self.log_determinant = np.c_[np.ones(count), np.linspace(-0.5, 0.5, count)], 0.0
        if prior.order:
            bands = _walk_bands(prior.order, count) / prior.variance
            bands[0] += precisions
            self._factor = cholesky_banded(bands, lower=True, check_finite=False)
            self.log_determinant = 2 * float(np.log(self._factor[0]).sum()) + count * log(prior.variance)
        self._unexplained = self._trend - self._walk(precisions[:, None] * self._trend)
        information = self._trend.T @ (precisions[:, None] * self._unexplained) + np.diag([1e-9, 1e-9])
        self._trend_covariance = np.linalg.inv(information)
        # The ramp's total phase has a prior deviation of one radian. The constant is free with or without drift.
        self.log_determinant += log(information[0, 0] / precisions.sum()) + np.log1p(1 / self._trend_covariance[1, 1])

    def _walk(self, values: Array) -> Array:
        return cho_solve_banded((self._factor, True), values, check_finite=False) if self.prior.order else 0 * values

    def covariance_times(self, values: Array) -> Array:
        return self._walk(values) + self._unexplained @ (self._trend_covariance @ (self._unexplained.T @ values))

    def mean(self, measured: Array) -> tuple[Array, float]:
        """The posterior mean of the phases, and its negative log prior in nats."""
        trend = self._trend @ (self._trend_covariance @ (self._unexplained.T @ (self.precisions * measured)))
        walk, (order, variance) = self._walk(self.precisions * (measured - trend)), self.prior
        return trend + walk, energy(np.diff(walk, order, prepend=[0] * order)) / (2 * variance) if order else 0.0

    @cached_property
    def unknowns(self) -> float:
        """The effective real degrees of freedom, excluding the constant phase."""
        wider = PhasePosterior(self.prior, self.precisions * 1.05)
        return max((wider.log_determinant - self.log_determinant) / log(1.05), 1.0)


def _walk_bands(order: int, count: int) -> Array:
    """The lower bands of DᵀD, where D takes differences of this order with zero initial conditions."""
    taps, bands = (-1.0) ** np.arange(order + 1) * comb(order, np.arange(order + 1)), np.zeros((order + 1, count))
    for band in range(order + 1):
        for tap in range(band, order + 1):
            bands[band, : count - tap] += taps[tap] * taps[tap - band]
    return bands


@dataclass(frozen=True, eq=False)
class Drift:
    """The posterior mean of the slots' phases. `noise` is the variance of the noise plus any unmodelled signal."""

    phases: Array
    posterior: PhasePosterior
    prior_nats: float
    noise: float

    @classmethod
    def of(cls, matches: Matches, prior: PhasePrior, noise: float, start: Array) -> "Drift":
        """The drift after one step of Fisher scoring from the phases `start`."""
        gain, left = matches.left(start)
        slopes = max(gain, 1e-6) * np.sqrt(matches.energies)
        posterior = PhasePosterior(prior, 2 * slopes**2 / noise)
        phases, nats = posterior.mean(start + left.imag / slopes)
        return cls(phases, posterior, nats, noise)

    def lead(self, matches: Matches) -> float:
        """The penalised log-evidence ratio against a constant phase, each with its own best noise variance."""
        count, least = len(self.phases), matches.least_noise * len(self.phases)
        constant = energy(matches.left(np.angle(matches.products.sum()))[1]) + least
        own = energy(matches.left(self.phases)[1]) + self.noise * self.prior_nats + least
        price = self.posterior.log_determinant / 2 + _PRICES[self.posterior.prior.order]
        return (count - 1) * log(constant / own) - price


def likeliest_drift(matches: Matches, start: Array, most_share: float = 1.0) -> Drift:
    """The drift under the prior with the highest evidence.

    Only priors with up to about `most_share` degrees of freedom per slot are tried.
    """
    count = len(start)
    for _ in range(2):
        noise = matches.noise(start)
        precision = 2 * float(matches.energies.mean()) * max(matches.left(start)[0], 1e-6) ** 2 / noise
        priors = [PhasePrior(0)]
        for order in (1, 2):
            # A walk tracks the frequencies ω for which ω ** (2 · order) is below its variance times the precision.
            lowest = max(2 * order * log(2 / count), -25)
            highest = 2 * order * log(2 * most_share) if most_share < 1 else log(max(precision, 1))
            logs = np.r_[lowest : min(highest, 3) : _STEP * order, 3 : highest : 2 * _STEP]
            priors += [PhasePrior(order, variance) for variance in np.exp(logs) / precision]
        best = max((Drift.of(matches, prior, noise, start) for prior in priors), key=lambda each: each.lead(matches))
        start = best.phases
    return best
