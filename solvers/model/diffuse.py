"""The posterior of the white diffuse channel, averaged over the divisions of the residual into noise and channel."""

import numpy as np
from scipy.special import expit

from fresnelops.operators.arrays import Array, power
from fresnelops.operators.jit import kernel

from .channel import LowRank
from .covariance import DIFFUSE_NATS, profile
from .fit import Fit

_CONFIDENCE, _DEVIATIONS = 0.95, 1.645

# Prior of the last group's diffuse-to-noise ratio: zero, or else uniform in dB. The last hypothesis is the
# maximum-likelihood noise variance.
_RATIOS_DB = np.r_[-24:-15:3, -15:15:1.5, 15:46:5]
_NOISE_SHARES = np.r_[1, 1 / (1 + 10 ** (_RATIOS_DB / 10))]
_IMPARTIAL = np.r_[3, np.gradient(_RATIOS_DB), 1.5] / np.ptp(_RATIOS_DB)
_ODDS = [np.r_[1, odds * _IMPARTIAL[1:]] for odds in (0.03, 0.005)]  # the second applies with signal directions
SNR_DB, SNR_SPREAD_DB = 15.0, 15.0  # Gaussian prior of the SNR; it matters only if the noise is not identifiable


class DiffusePosterior:
    """The posterior of the diffuse channel, given the paths of a fit.

    Each hypothesis is a noise variance with its maximum-likelihood diffuse powers, and gives an LMMSE estimate.
    Energies and errors are sums over the whole channel. Means use a prior that favours a residual of pure noise. The
    95% limits (`error_limit`, `least_energy`, `least_noise`) use a prior that does not.
    """

    def __init__(self, fit: Fit) -> None:
        self.fit, self.residual = fit, fit.residual.likeliest
        data, modes = self.residual.data, self.residual.data.modes
        self._noises, powers, likely_powers, beliefs, self._impartial = self._hypotheses()
        likely_gains = self._wiener_gains(likely_powers)
        self._gains = (beliefs @ likely_gains.reshape(len(beliefs), -1)).reshape(likely_gains.shape[1:])
        # A direct path absorbs the component that is constant over the pilots.
        self._seen = modes.strengths * (1 - power(data.constant) / data.pilots) if fit.model.direct else modes.strengths
        self.noise = float(np.exp(beliefs @ np.log(self._noises) / beliefs.sum()))
        self.error = float(beliefs @ self._errors(likely_powers, likely_gains))

        self.energy = float(beliefs @ likely_powers @ data.counts) * data.elements / modes.mean_strength

        resolution, best = self._noises / np.sqrt(data.y.size), beliefs.argmax()  # the standard error of a power
        least_powers = np.maximum(powers @ data.counts, data.counts.sum() * resolution / 3)
        self.least_energy = self._quantile(least_powers, 1 - _CONFIDENCE) * data.elements / modes.mean_strength
        powers[best] += _DEVIATIONS * resolution[best]
        errors, seen = self._errors(powers, self._wiener_gains(powers)), self._gains[0] * modes.strengths
        self.error_limit = max(self._quantile(errors, _CONFIDENCE), float(errors[best]), self.error)
        self.least_noise = self._quantile(self._noises, 1 - _CONFIDENCE)
        # Fraction of a path error that remains.
        self.share_left = max(1 - float(seen @ (2 - seen)) / data.elements, 0.0)

    def _hypotheses(self) -> tuple[Array, ...]:
        """The plausible hypotheses: noise variances, powers, probability-weighted powers, and weights by each prior."""
        residual, data, likeliest = self.residual, self.residual.data, self.residual.covariance
        level = (residual.statistics[0][-1].sum() + data.spare_energy) / (
            data.counts[-1] * len(data.modes) + data.spare_count
        )
        noises = np.append(_NOISE_SHARES * (level if likeliest.powers[-1] else likeliest.noise), likeliest.noise)
        noises = noises[-1:] if data.given_noise else np.maximum(noises, data.least_noise)
        (powers, gains), nats = np.empty((2, len(noises), data.rank + 1)), np.empty(len(noises))
        profile(residual.statistics, noises, powers, gains, nats)
        if data.given_noise:
            return noises, powers, powers * expit(gains - 2 * DIFFUSE_NATS), np.ones(1), np.ones(1)
        powers[0, -1], nats[0], gains[:, -1] = 0, nats[0] + gains[0, -1], np.inf  # _ODDS covers the last group
        share, information = residual.diffuse_share
        nats += information / 2 * (share - powers[:, -1] / (powers[:, -1] + noises)) ** 2
        signal = LowRank(self.fit.model.beams, self.fit.received).energy + powers @ data.counts * len(data.modes)
        nats += ((10 * np.log10(signal / (data.samples * noises) + 1e-30) - SNR_DB) / SNR_SPREAD_DB) ** 2 / 2
        likelihoods = np.exp(nats.min() - nats)
        beliefs, impartial = (
            likelihoods * prior / (likelihoods @ prior) for prior in (_ODDS[data.rank > 0], _IMPARTIAL)
        )
        kept, likely_powers = beliefs + impartial > 1e-5, powers * expit(gains - 2 * DIFFUSE_NATS)
        return noises[kept], powers[kept], likely_powers[kept], beliefs[kept], impartial[kept]

    def _wiener_gains(self, powers: Array) -> Array:
        """The Wiener gains, as hypotheses × groups × modes."""
        data = self.residual.data
        return _wiener_gains(self._noises, powers, data.noise_gains, data.modes.strengths)

    def _errors(self, powers: Array, gains: Array) -> Array:
        """The squared error of the averaged estimate under each hypothesis, given its powers and Wiener gains."""
        data, modes = self.residual.data, self.residual.data.modes
        misses = _misses(gains, self._gains, self.residual.energies, modes.strengths)
        # The part of the channel outside the pilots' span keeps its prior variance.
        return (powers * np.maximum(data.elements - gains @ self._seen, 0) @ data.counts + misses) / modes.mean_strength

    def _quantile(self, values: Array, level: float) -> float:
        order = values.argsort()
        return float(values[order[self._impartial[order].cumsum().searchsorted(level)]])

    def added_to(self, paths: LowRank, negligible: float) -> LowRank:
        """`paths` plus the LMMSE estimate of their residual, omitting groups where its energy is `negligible`."""
        data, y = self.residual.data, self.fit.data.y
        energies = self._gains**2 * self.residual.energies @ data.modes.strengths / data.modes.mean_strength
        if not len(rows := np.flatnonzero((energies * len(energies) > negligible)[data.group_of])):
            return paths
        parts = data.split((y - paths.beams @ data.modes.observe(paths.rows)).reshape(data.y.shape))
        parts -= self.fit.model.direct * self.residual.covariance.constant_part(parts)[..., None] * data.constant
        directions = np.c_[data.directions, np.eye(data.antennas)] if rows[-1] >= data.rank else data.directions
        beams = np.broadcast_to(directions[:, rows].reshape(-1, y.shape[1], len(rows)), (*y.shape[:2], len(rows)))
        values = data.modes.filtered(parts[:, rows], self._gains[data.group_of[rows]])
        return paths.plus(LowRank(beams, np.broadcast_to(values, (len(y), *values.shape[1:]))))


@kernel
def _wiener_gains(noises: Array, powers: Array, noise_gains: Array, strengths: Array) -> Array:
    gains = np.empty((len(noises), len(noise_gains), len(strengths)))
    for i in range(len(noises)):
        for g in range(len(noise_gains)):
            for mode in range(len(strengths)):
                gains[i, g, mode] = powers[i, g] / (noises[i] * noise_gains[g] + powers[i, g] * strengths[mode])
    return gains


@kernel
def _misses(gains: Array, mean_gains: Array, energies: Array, strengths: Array) -> Array:
    """The squared distance between each hypothesis's estimate and the averaged estimate."""
    misses = np.zeros(len(gains))
    for i in range(len(gains)):
        for g in range(len(energies)):
            total = 0.0
            for mode in range(len(strengths)):
                total += (gains[i, g, mode] - mean_gains[g, mode]) ** 2 * energies[g, mode] * strengths[mode]
            misses[i] += total
    return misses
