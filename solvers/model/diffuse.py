"""The posterior of what no path explains, averaged over how the residual may divide into noise and channel."""

from __future__ import annotations

from functools import cached_property

import numpy as np
from scipy.special import expit

from fresnelops.operators.arrays import Array, power

from .channel import LowRank
from .covariance import DIFFUSE_NATS
from .fit import Fit, constant_part

CONFIDENCE, _DEVIATIONS = 0.95, 1.645

# The last group's diffuse power over the noise. It is zero, or else uniform in decibels.
_RATIOS_DB = np.r_[-24:-15:3, -15:15:1.5, 15:46:5]
_SHARES = np.gradient(_RATIOS_DB) / np.ptp(_RATIOS_DB)
_SNR_DB, _SNR_SPREAD_DB = 15.0, 15.0  # the prior of the SNR, which decides only where nothing shows the noise


class DiffusePosterior:
    """The diffuse channel beside the paths of a fit.

    Each hypothesis is a noise variance with its likeliest diffuse powers, and makes an LMMSE estimate. Energies and
    errors are sums over the whole channel. A limit holds with `CONFIDENCE`, and does not favour the hypothesis that
    the residual is all noise, as the means do.
    """

    def __init__(self, fit: Fit) -> None:
        self.fit, self.residual = fit, fit.residual.likeliest
        residual, data = self.residual, self.residual.data
        path_power = LowRank(fit.model.beams, fit.received).energy / (data.y.size + data.spare_count)
        self._noises = self._plausible_noises()
        self._powers, gains, nats = residual.profile(self._noises)
        self._prior_powers = self._powers * expit(gains - 2 * DIFFUSE_NATS)  # half of it for the unknown size
        shares, odds = np.ones(1), np.ones(1)
        if not data.given_noise:
            self._powers[0, -1], nats[0] = 0, nats[0] + gains[0, -1]
            self._prior_powers[:, -1] = self._powers[:, -1]
            shares = np.r_[_SHARES[0], _SHARES, _SHARES.min()]
            odds = np.r_[1, np.exp(-DIFFUSE_NATS) * shares[1:]]
            share, information = residual.diffuse_share
            nats += information / 2 * (share - self._powers[:, -1] / (self._powers[:, -1] + self._noises)) ** 2
        signal = path_power + self._powers @ data.dimensions * (data.snapshots / (data.y.size + data.spare_count))
        nats += ((10 * np.log10(signal / self._noises + 1e-30) - _SNR_DB) / _SNR_SPREAD_DB) ** 2 / 2
        likelihoods = np.exp(nats.min() - nats)
        beliefs, impartial = (likelihoods * each / (likelihoods @ each) for each in (odds, shares))
        kept = beliefs + impartial > 1e-5
        self._beliefs, self._impartial, self._noises = beliefs[kept], impartial[kept], self._noises[kept]
        self._powers, self._prior_powers = self._powers[kept], self._prior_powers[kept]
        self.noise = float(np.exp(np.average(np.log(self._noises), weights=self._beliefs)))
        self._gains = (self._wiener_gains(self._prior_powers).T @ self._beliefs).T

    def _plausible_noises(self) -> Array:
        """That without diffuse power in the last group, one for each ratio, and the likeliest."""
        residual, data, likeliest = self.residual, self.residual.data, self.residual.covariance
        if data.given_noise:
            return np.array([data.given_noise])
        energy, count = residual.statistics[0][-1].sum(), data.snapshots * data.dimensions[-1]
        highest = (energy + data.spare_energy) / (count + data.spare_count) if likeliest.powers[-1] else likeliest.noise
        noises = np.r_[highest, highest / (1 + 10 ** (_RATIOS_DB / 10)), likeliest.noise]
        return np.maximum(noises, data.least_noise)

    def _wiener_gains(self, powers: Array) -> Array:
        """Hypotheses × groups × modes."""
        data, powers = self.residual.data, powers[..., None]
        return powers / (np.outer(self._noises, data.noise_gains)[..., None] + powers * data.modes.strengths)

    def _energies(self, gains: Array) -> Array:
        """Of the estimates that these gains make."""
        modes = self.residual.data.modes
        return (gains**2 * self.residual.energies).sum(axis=-2) @ modes.strengths / modes.mean_strength

    def _errors(self, powers: Array) -> Array:
        """Of the averaged estimate under each hypothesis. What the pilots do not see keeps its prior variance."""
        data, gains = self.residual.data, self._wiener_gains(powers)
        seen = gains * data.modes.strengths
        left = (data.elements - seen.sum(axis=-1)).clip(0)
        if self.fit.model.direct:  # which has taken up whatever is constant over the pilots
            left += seen @ power(data.constant) / data.pilots
        variances = data.subcarriers * (powers * left) @ data.dimensions / data.modes.mean_strength
        return variances + self._energies(gains - self._gains)

    def _quantile(self, values: Array, level: float) -> float:
        order = values.argsort()
        return float(values[order[np.searchsorted(self._impartial[order].cumsum(), level)]])

    @cached_property
    def error(self) -> float:
        return float(self._beliefs @ self._errors(self._prior_powers))

    @cached_property
    def _resolution(self) -> Array:
        """The standard error of a diffuse power that all groups share, for each hypothesis."""
        return self._noises / np.sqrt(self.residual.data.y.size)

    @property
    def error_limit(self) -> float:
        likeliest = self._beliefs.argmax()
        powers = self._powers.copy()
        powers[likeliest] += _DEVIATIONS * self._resolution[likeliest]
        errors = self._errors(powers)
        return max(self._quantile(errors, CONFIDENCE), float(errors[likeliest]), self.error)

    @property
    def least_energy(self) -> float:
        """The lower limit of the diffuse channel's own energy; a fraction of what could hide in the noise, at least."""
        data = self.residual.data
        powers = np.maximum(self._powers @ data.dimensions, data.antennas * self._resolution / 3)
        return self._quantile(powers, 1 - CONFIDENCE) * data.subcarriers * data.elements / data.modes.mean_strength

    @property
    def least_noise(self) -> float:
        """The lower limit of the noise variance."""
        return self._quantile(self._noises, 1 - CONFIDENCE)

    @property
    def share_left(self) -> float:
        """Of an error in the paths, once the diffuse channel has taken up what it can."""
        seen = self._gains[0] * self.residual.data.modes.strengths
        return max(1 - float(seen @ (2 - seen)) / self.residual.data.elements, 0.0)

    def added_to(self, paths: LowRank, negligible: float) -> LowRank:
        """These paths plus the LMMSE estimate of what they leave, in the groups where its energy is not `negligible`."""
        data, fit = self.residual.data, self.fit
        energies = self._gains**2 * self.residual.energies @ data.modes.strengths / data.modes.mean_strength
        if not len(rows := np.flatnonzero((energies * len(energies) > negligible)[data.group_of])):
            return paths
        parts = data.split((fit.data.y - paths.beams @ data.modes.observe(paths.rows)).reshape(data.y.shape))
        if fit.model.direct:
            parts -= constant_part(self.residual.covariance, parts)[..., None] * data.constant
        directions = np.c_[data.directions, np.eye(data.antennas)] if rows[-1] >= data.rank else data.directions
        beams = np.broadcast_to(
            directions[:, rows].reshape(-1, fit.data.antennas, len(rows)), (*fit.data.y.shape[:2], len(rows))
        )
        values = data.modes.filtered(parts[:, rows], self._gains[data.group_of[rows]])
        return LowRank.mixture(
            [(1, paths), (1, LowRank(beams, np.broadcast_to(values, (len(beams), *values.shape[1:]))))]
        )
