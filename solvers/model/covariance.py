"""Estimation of the noise variance and the diffuse powers, and the likelihood of a residual.

The residual of the paths is noise plus a diffuse channel that is white over the elements, with a separate power in each
group of BS directions. In group g and pilot mode p it is Gaussian, with variance

    noise · noise_gains[g] + powers[g] · strengths[p]

The two terms can be separated if there are more pilots than their rank, BS directions without signal, or unequal
strengths.
"""

from functools import cached_property
from math import sqrt
from typing import TypeAlias

import numpy as np

from fresnelops.operators.arrays import Array, energy
from fresnelops.operators.jit import kernel

from .observations import Observations

DIFFUSE_NATS = 3.0  # the log prior odds against diffuse power in a group
_LEAST_LEFT = 0.05  # the smallest fraction of the noise assumed to remain after fitting

# The residual energies (groups × modes), then the data's counts, noise_gains, strengths, spare_energy, spare_count.
Statistics: TypeAlias = tuple[Array, Array, Array, Array, float, int]


class Covariance:
    """The residual variances of the formula above, each at least `floor`. `noise` and `powers` are per sample."""

    def __init__(self, data: Observations, noise: float, powers: Array, floor: float = 0.0) -> None:
        self.data, self.noise, self.powers, self.floor = data, noise, powers, floor

    @cached_property
    def levels(self) -> Array:
        """The mean variance of each group."""
        return self.noise * self.data.noise_gains + self.powers

    @cached_property
    def loudest(self) -> float:
        return max(self.levels.tolist())

    def floored(self, floor: float) -> "Covariance":
        return Covariance(self.data, self.noise, self.powers, floor)

    def floor_for(self, contrast: float) -> float:
        """The variance floor at which no weight exceeds that of any group by more than the factor `contrast`.

        The factor is smaller for a weak signal direction. That direction is estimated only roughly, so part of its true
        beam leaks into the last group.
        """
        data = self.data
        rest = data.antennas - data.rank
        return _floor_for(self.noise, data.noise_gains, self.powers, data.direction_energies, rest, contrast)

    @cached_property
    def weights(self) -> Array:
        """Groups × modes: the inverse variances."""
        return _weights(self.noise, self.data.noise_gains, self.powers, self.data.modes.strengths, float(self.floor))

    @cached_property
    def kronecker_roots(self) -> tuple[Array, Array]:
        """Factors for the rows of `split` and for the modes, whose outer product approximates √`weights`.

        With this Kronecker approximation, the Gram matrix of the derivatives is a Hadamard product of two small ones.
        """
        return _kronecker_roots(self.weights, self.data.modes.strengths, self.powers, self.data.group_of)

    def weigh(self, parts: Array) -> Array:
        """C⁻¹ times `parts` (F × (rank + M) × modes), where C is this covariance."""
        return _weigh(parts, self.weights)

    def constant_part(self, parts: Array) -> Array:
        """The weighted least-squares coefficient of the constant in each row of `parts` (… × (rank + M) × modes)."""
        matched = self.weights[self.data.group_of] * self.data.constant
        return np.vecdot(matched, parts) / np.vecdot(matched, self.data.constant)


class Residual:
    """The observations minus a model, as `parts` from `Observations.split`.

    `spent` is the number of complex unknowns that were fitted in each group.
    """

    def __init__(self, data: Observations, parts: Array, spent: Array) -> None:
        self.data, self.parts, self.spent, self.energies = data, parts, spent, _group_energies(parts, len(spent))

    @cached_property
    def statistics(self) -> Statistics:
        data = self.data
        energies = _restored(self.energies, data.counts, self.spent, data.direction_energies)
        return energies, data.counts, data.noise_gains, data.modes.strengths, data.spare_energy, data.spare_count

    @cached_property
    def covariance(self) -> Covariance:
        """The maximum-likelihood covariance.

        Unless the noise variance is given, the last group has diffuse power only if that gains over `DIFFUSE_NATS`.
        """
        data, powers = self.data, np.zeros(len(self.spent))
        return Covariance(data, _learn(self.statistics, data.given_noise, data.least_noise, powers), powers)

    def nats(self, floor: float = 0.0) -> float:
        """The negative log-likelihood under its own `covariance`, up to a constant that no model changes."""
        return _nats(self.statistics, self.spent, self.covariance.noise, self.covariance.powers, floor)

    @cached_property
    def excess(self) -> float:
        """By how many standard deviations the residual exceeds white noise; zero if the noise is not identifiable."""
        data, terms, own, none = self.data, self.statistics, self.covariance, 0 * self.spent
        white = data.given_noise or (terms[0].sum(axis=1) @ (1 / data.noise_gains) + data.spare_energy) / data.samples
        nats = _nats(terms, none, max(white, data.least_noise), none, 0.0)
        return sqrt(2 * max(nats - _nats(terms, none, own.noise, own.powers, 0.0), 0))

    @cached_property
    def likeliest(self) -> "Residual":
        """This residual, or its `across_band` form if that is more likely by `DIFFUSE_NATS` for each group."""
        if (joint := self.data.across_band) is None:
            return self
        along, price = min(self.spent.sum() / joint.rank, 0.9 * joint.snapshots), DIFFUSE_NATS * (joint.rank + 1)
        spent = np.array([along] * joint.rank + [self.spent.sum() - along * joint.rank])
        other = Residual(joint, joint.split(self.data.joined(self.parts).reshape(joint.y.shape)), spent)
        # Directions chosen from a larger space overfit noise more, so the gain over white noise must be larger too.
        return other if other.nats() + price < self.nats() and other.excess**2 > self.excess**2 + 2 * price else self

    @cached_property
    def diffuse_share(self) -> tuple[float, float]:
        """`PilotModes.diffuse_share` of the last group."""
        return self.data.modes.diffuse_share(
            self.parts[:, self.data.rank :], self.data.counts[-1] * len(self.data.modes)
        )

    @cached_property
    def band_correlation(self) -> float:
        """The correlation between the subcarriers of the first group, in standard deviations above that of noise."""
        rows = self.parts[:, : 1 if self.data.rank else None].reshape(len(self.parts), -1)
        return likeness(rows, len(rows))

    @property
    def independent_samples(self) -> float:
        """The effective number of samples in the first group: pilots times effectively independent subcarriers."""
        subcarriers, _, modes = self.parts.shape
        return subcarriers * modes**2 / max(self.band_correlation * sqrt(2) + modes, modes)


def likeness(rows: Array, rank: int) -> float:
    """The correlation between rows that span `rank` dimensions, in standard deviations above that of noise."""
    gram = rows @ rows.conj().T if len(rows) < rows.shape[1] else rows.conj().T @ rows
    spread = energy(gram) / (energy(rows) ** 2 + 1e-300)
    return (spread * rank * rows.shape[1] - rank - rows.shape[1]) / sqrt(2) * (rank > 1)


@kernel
def _floor_for(noise: float, noise_gains: Array, powers: Array, energies: Array, rest: int, contrast: float) -> float:
    floor = 0.0
    for g in range(len(powers)):
        known = energies[g] / (10 * noise * rest) if g < len(energies) else contrast
        floor = max(floor, (noise * noise_gains[g] + powers[g]) / min(contrast, 1 + known))
    return floor


@kernel
def _weights(noise: float, noise_gains: Array, powers: Array, strengths: Array, floor: float) -> Array:
    weights = np.empty((len(powers), len(strengths)))
    for g in range(len(powers)):
        for mode in range(len(strengths)):
            weights[g, mode] = 1 / max(noise * noise_gains[g] + powers[g] * strengths[mode], floor)
    return weights


@kernel
def _kronecker_roots(weights: Array, strengths: Array, powers: Array, group_of: Array) -> tuple[Array, Array]:
    means, loudest = np.zeros(len(weights)), 0
    for g in range(len(weights)):
        for mode in range(len(strengths)):
            means[g] += weights[g, mode] * strengths[mode] / len(strengths)
        loudest = g if powers[g] > powers[loudest] else loudest
    of_rows, of_modes = np.empty((len(group_of), 1)), np.empty(len(strengths))
    for row in range(len(group_of)):
        of_rows[row, 0] = np.sqrt(means[group_of[row]])
    for mode in range(len(strengths)):
        of_modes[mode] = np.sqrt(weights[loudest, mode] / means[loudest])
    return of_rows, of_modes


@kernel
def _weigh(parts: Array, weights: Array) -> Array:
    weighted = np.empty(parts.shape, np.complex128)
    for f in range(len(parts)):
        for row in range(parts.shape[1]):
            values, own = parts[f, row], weights[min(row, len(weights) - 1)]
            for mode in range(len(own)):
                weighted[f, row, mode] = complex(values[mode].real * own[mode], values[mode].imag * own[mode])
    return weighted


@kernel
def _group_energies(parts: Array, groups: int) -> Array:
    energies = np.zeros((groups, parts.shape[2]))
    for f in range(len(parts)):
        for row in range(parts.shape[1]):
            values, total = parts[f, row], energies[min(row, len(energies) - 1)]
            for mode in range(len(total)):
                total[mode] += values[mode].real ** 2 + values[mode].imag ** 2
    return energies


@kernel
def _restored(energies: Array, counts: Array, spent: Array, direction_energies: Array) -> Array:
    """Correct the energies for the noise that was absorbed by fitted unknowns and by the choice of directions.

    The second correction applies to the last group, and shrinks as the model explains the signal directions.
    """
    energies, absorbed = energies.copy(), 0.0
    for g in range(len(counts)):
        last = g == len(counts) - 1
        absorbed += 0.0 if last else min(sum(energies[g]) / direction_energies[g], 1.0)
        left = max(1 - (spent[g] / counts[g] + last * absorbed / counts[0]) / energies.shape[1], _LEAST_LEFT)
        for mode in range(energies.shape[1]):
            energies[g, mode] /= left
    return energies


@kernel
def _nats(statistics: Statistics, spent: Array, noise: float, powers: Array, floor: float) -> float:
    energies, counts, noise_gains, strengths, spare_energy, spare_count = statistics
    nats = spare_energy / noise + spare_count * np.log(noise)
    for g in range(len(powers)):
        left, product = max(1 - spent[g] / (counts[g] * len(strengths)), _LEAST_LEFT), 1.0
        for mode in range(len(strengths)):
            variance = max(noise * noise_gains[g] + powers[g] * strengths[mode], floor)
            nats, product = nats + left * energies[g, mode] / variance, product * variance
            if not 1e-100 < product < 1e100 or mode == len(strengths) - 1:  # one logarithm for many modes
                nats, product = nats + counts[g] * np.log(product), 1.0
    return nats


@kernel
def _scoring(statistics: Statistics, noise: float, least: float, most: float, groups: int, powers: Array) -> float:
    """Fisher scoring of the first `groups` powers (in place) and of the noise variance, which is returned.

    The noise variance stays between `least` and `most`. Each step is a weighted least-squares regression of the
    energies on the two terms of the variance.
    """
    energies, counts, noise_gains, strengths, spare_energy, spare_count = statistics
    intercepts, slopes = np.zeros(len(powers)), np.zeros(len(powers))
    for _ in range(40):
        information, score, before = spare_count / noise**2, spare_energy / noise**2, noise
        for g in range(len(powers)):
            of_noise = mixed = of_power = on_noise = on_power = 0.0
            for mode in range(len(strengths)):
                strength, weight = strengths[mode], 1 / (noise * noise_gains[g] + powers[g] * strengths[mode]) ** 2
                of_noise, mixed, of_power = (
                    of_noise + weight,
                    mixed + weight * strength,
                    of_power + weight * strength**2,
                )
                on_noise, on_power = (
                    on_noise + weight * energies[g, mode],
                    on_power + weight * strength * energies[g, mode],
                )
            if g < groups:
                intercepts[g], slopes[g] = on_power / (counts[g] * of_power), noise_gains[g] * mixed / of_power
            if intercepts[g] > slopes[g] * noise:  # the group's power is positive, so eliminate it
                of_noise, on_noise = of_noise - mixed**2 / of_power, on_noise - mixed * on_power / of_power
            information, score = (
                information + counts[g] * noise_gains[g] ** 2 * of_noise,
                score + noise_gains[g] * on_noise,
            )
        if information * noise**2 > 1e-6:
            noise = max(min(score / information, 10 * noise, most), noise / 10, least)
        change = information * (noise - before) ** 2
        for g in range(groups):
            power = max(intercepts[g] - slopes[g] * noise, powers[g] / 10 if powers[g] > noise else 0.0)
            step = (power - powers[g] + slopes[g] * (noise - before)) / (power + noise)
            change, powers[g] = change + counts[g] * len(strengths) * step**2, power
        if change < 0.02:
            break
    for g in range(groups):  # a signal direction has at least the diffuse power of the last group
        powers[g] = max(powers[g], powers[-1])
    return noise


@kernel
def _learn(statistics: Statistics, given: float, least: float, powers: Array) -> float:
    energies, counts, _, strengths, spare_energy, spare_count = statistics
    groups, least, most, none = len(counts), given or least, given or np.inf, np.zeros(len(counts))
    noise = given or max((spare_energy + sum(energies[-1])) / (spare_count + counts[-1] * len(strengths)), least)
    noise, others = _scoring(statistics, noise, least, most, groups - 1, powers), powers.copy()
    lower = _scoring(statistics, noise, least, most, groups, others)
    gain = _nats(statistics, none, noise, powers, 0 * noise) - _nats(statistics, none, lower, others, 0 * noise)
    for g in range(groups if given or gain > DIFFUSE_NATS else 0):
        noise, powers[g] = lower, others[g]
    return noise


@kernel
def profile(statistics: Statistics, noises: Array, powers: Array, gains: Array, nats: Array) -> None:
    """For each noise variance, write the best powers, the nats that each gains, and the negative log-likelihood."""
    own, none = np.zeros(powers.shape[1]), np.zeros(powers.shape[1])
    for i, noise in enumerate(noises):
        _scoring(statistics, noise, noise, noise, len(own), own)
        nats[i] = _nats(statistics, none, noise, own, 0 * noise)
        for g, power in enumerate(own):
            own[g] = 0
            gains[i, g] = _nats(statistics, none, noise, own, 0 * noise) - nats[i] if power else 0.0
            own[g] = powers[i, g] = power
