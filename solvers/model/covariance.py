"""Noise and diffuse power: the one place where they are learned, and the likelihood that they give.

What the paths leave over is noise plus a diffuse channel that is white over the elements, with a power of its own in
each group of BS directions. In group g and pilot mode p it is Gaussian, with variance

    noise · noise_gains[g] + powers[g] · strengths[p]

Spare pilots, spare BS directions and the spread of the strengths each tell the two terms apart.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from math import sqrt

import numpy as np

from fresnelops.operators.arrays import Array
from fresnelops.operators.jit import kernel

from .observations import Observations

DIFFUSE_NATS = 3.0
"""The prior odds against diffuse power in a group, as a logarithm."""

_LEAST_LEFT = 0.05  # of the noise, however many unknowns were fitted


@dataclass(eq=False)
class Covariance:
    """The variances above, none of which counts as less than `floor`. Powers are per sample, as the noise is."""

    data: Observations
    noise: float
    powers: Array
    floor: float = 0.0

    @classmethod
    def white(cls, data: Observations, noise: float) -> Covariance:
        return cls(data, noise, np.zeros(data.rank + 1))

    @cached_property
    def loudest(self) -> float:
        return max(self.levels.tolist())

    @property
    def levels(self) -> Array:
        """The mean variance of each group."""
        return self.noise * self.data.noise_gains + self.powers

    @cached_property
    def weights(self) -> Array:
        """Groups × modes: the inverse variances."""
        data = self.data
        weights = np.empty((data.rank + 1, len(data.modes)))
        _inverse_variances(self.noise * data.noise_gains, self.powers, data.modes.strengths, self.floor, weights)
        return weights

    @cached_property
    def mean_weights(self) -> Array:
        """The weight of each group for a wave that the pilots see as they see a typical one."""
        strengths = self.data.modes.strengths
        return self.weights @ strengths / len(strengths)

    @cached_property
    def kronecker_roots(self) -> tuple[Array, Array]:
        """Factors for the rows of `split` (as a column) and for the modes, whose product is near √`weights`.

        They keep the Gram matrix of derivatives a Hadamard product of two small ones.
        """
        strengths = self.data.modes.strengths
        shape = self.weights[self.powers.argmax()]
        shape = shape * (len(strengths) / (shape @ strengths))
        return np.sqrt(self.mean_weights)[self.data.group_of, None], np.sqrt(shape)

    def whiten_antennas(self, values: Array) -> Array:
        """… × M × K to … × (rank + M) × K, where a typical wave's energy counts in nats."""
        return self.kronecker_roots[0] * self.data.split(values)

    def limited(self, contrast: float) -> Covariance:
        """With no weight above `contrast` times that of the loudest group."""
        return Covariance(self.data, self.noise, self.powers, self.loudest / contrast)


@dataclass(eq=False)
class Residual:
    """What a model leaves of the observations.

    Attributes:
        parts: F × (rank + M) × modes, as from `Observations.split`.
        spent: The complex unknowns that were fitted in each group.
    """

    data: Observations
    parts: Array
    spent: Array

    @cached_property
    def energies(self) -> Array:
        """Groups × modes."""
        energies = np.zeros((self.data.rank + 1, self.parts.shape[2]))
        _sum_groups(self.parts, energies)
        return energies

    @cached_property
    def statistics(self) -> tuple[Array, Array, Array, Array, float, float]:
        """What the likelihood needs: energies, samples for each mode, and the data's own terms.

        Fitting has taken some of the noise out of the residual. So has the choice of signal directions out of the
        rest, and a model puts that back as far as it explains those directions. Both are restored here.
        """
        data, energies = self.data, self.energies.copy()
        _restore(energies, data.counts, self.spent, data.direction_energies)
        return energies, data.counts, data.noise_gains, data.modes.strengths, data.spare_energy, float(data.spare_count)

    @cached_property
    def covariance(self) -> Covariance:
        """The likeliest one. The last group gets diffuse power only if that gains `DIFFUSE_NATS`, or the noise is given."""
        powers, data = np.zeros(self.data.rank + 1), self.data
        return Covariance(data, _learn(*self.statistics, data.given_noise, data.least_noise, powers), powers)

    @cached_property
    def white_noise(self) -> float:
        """The noise variance if nothing were diffuse."""
        data = self.data
        total = (self.statistics[0].sum(axis=1) / data.noise_gains).sum() + data.spare_energy
        return data.given_noise or max(float(total) / (data.y.size + data.spare_count), data.least_noise)

    @cached_property
    def excess(self) -> float:
        """By how many standard deviations it is more than noise; zero where nothing shows the noise."""
        noise, powers, none = self.covariance.noise, self.covariance.powers, 0 * self.spent
        nats = _nats(*self.statistics, none, self.white_noise, none, 0.0) - _nats(
            *self.statistics, none, noise, powers, 0.0
        )
        return sqrt(2 * max(nats, 0))

    def nats(self, floor: float = 0.0) -> float:
        """The negative log-likelihood under its own `covariance`, up to a constant that no model changes."""
        return _nats(*self.statistics, self.spent, self.covariance.noise, self.covariance.powers, floor)

    @cached_property
    def likeliest(self) -> Residual:
        """Itself, or the same `across_band` where that is likelier by `DIFFUSE_NATS` for each group."""
        joint, data = self.data.across_band, self.data
        if joint is None:
            return self
        along = min(self.spent.sum() / joint.rank, 0.9 * joint.snapshots)
        spent = np.append(np.full(joint.rank, along), self.spent.sum() - along * joint.rank)
        other = Residual(joint, joint.split(data.joined(self.parts).reshape(joint.y.shape)), spent)
        price = DIFFUSE_NATS * (joint.rank + 1)
        # Directions that were picked from more antennas fit noise better, so it must also gain more over its own noise.
        return other if other.nats() + price < self.nats() and other.excess**2 > self.excess**2 + 2 * price else self

    @cached_property
    def diffuse_share(self) -> tuple[float, float]:
        """`PilotModes.diffuse_share` of the last group."""
        data = self.data
        return data.modes.diffuse_share(self.parts[:, data.rank :], data.counts[-1] * len(data.modes))

    def profile(self, noises: Array) -> tuple[Array, Array, Array]:
        """For each noise variance: the likeliest powers, the nats that each of them gains, and the negative log-likelihood."""
        powers, gains = np.zeros((2, len(noises), self.data.rank + 1))
        nats = np.empty(len(noises))
        _profile(*self.statistics, noises, powers, gains, nats)
        return powers, gains, nats


@kernel
def _inverse_variances(noises: Array, powers: Array, strengths: Array, floor: float, out: Array) -> None:
    for group in range(len(out)):
        for mode in range(len(strengths)):
            out[group, mode] = 1 / max(noises[group] + powers[group] * strengths[mode], floor)


@kernel
def _sum_groups(parts: Array, out: Array) -> None:
    for f in range(len(parts)):
        for row in range(parts.shape[1]):
            values, total = parts[f, row], out[min(row, len(out) - 1)]
            for mode in range(len(total)):
                total[mode] += values[mode].real ** 2 + values[mode].imag ** 2


@kernel
def _restore(energies: Array, counts: Array, spent: Array, direction_energies: Array) -> None:
    groups, modes = energies.shape
    absorbed = 0.0
    for group in range(groups):
        lost = spent[group]
        if group < groups - 1:
            total = 0.0
            for mode in range(modes):
                total += energies[group, mode]
            absorbed += min(total / direction_energies[group], 1.0)
        else:
            lost += absorbed * counts[group] / counts[0]
        factor = 1 / max(1 - lost / (counts[group] * modes), _LEAST_LEFT)
        for mode in range(modes):
            energies[group, mode] *= factor


@kernel
def _group_nats(energies: Array, count: float, noise: float, power: float, strengths: Array, floor: float) -> float:
    misfit = log_determinant = 0.0
    for start in range(0, len(strengths), 8):  # one logarithm for several modes
        product = 1.0
        for mode in range(start, min(start + 8, len(strengths))):
            variance = max(noise + power * strengths[mode], floor)
            misfit += energies[mode] / variance
            product *= variance
        log_determinant += np.log(product)
    return misfit + count * log_determinant


@kernel
def _nats(
    energies: Array,
    counts: Array,
    noise_gains: Array,
    strengths: Array,
    spare_energy: float,
    spare_count: float,
    spent: Array,
    noise: float,
    powers: Array,
    floor: float,
) -> float:
    nats = spare_energy / noise + spare_count * np.log(noise)
    for g in range(len(powers)):
        left = max(1 - spent[g] / (counts[g] * len(strengths)), _LEAST_LEFT)
        nats += left * _group_nats(energies[g], counts[g] / left, noise * noise_gains[g], powers[g], strengths, floor)
    return nats


@kernel
def _scoring(
    energies: Array,
    counts: Array,
    noise_gains: Array,
    strengths: Array,
    spare_energy: float,
    spare_count: float,
    noise: float,
    least: float,
    held: bool,
    groups: int,
    powers: Array,
) -> float:
    """Fisher's scoring on the powers of the first `groups`, and unless it is `held` on the noise, which is returned.

    Each step is weighted least squares of the energies on the two terms of the variance.
    """
    intercepts, slopes = np.zeros(len(powers)), np.zeros(len(powers))
    for _ in range(40):
        information, score = spare_count / noise**2, spare_energy / noise**2
        for g in range(len(powers)):
            of_noise = mixed = of_power = on_noise = on_power = 0.0
            for mode in range(len(strengths)):
                strength = strengths[mode]
                weight = 1 / (noise * noise_gains[g] + powers[g] * strength) ** 2
                of_noise += weight
                mixed += weight * strength
                of_power += weight * strength**2
                on_noise += weight * energies[g, mode]
                on_power += weight * strength * energies[g, mode]
            if g < groups:
                intercepts[g], slopes[g] = on_power / (counts[g] * of_power), noise_gains[g] * mixed / of_power
            if intercepts[g] > slopes[g] * noise:  # the power takes up its share
                of_noise, on_noise = of_noise - mixed**2 / of_power, on_noise - mixed * on_power / of_power
            information += counts[g] * noise_gains[g] ** 2 * of_noise
            score += noise_gains[g] * on_noise
        before = noise
        if not held and information * noise**2 > 1e-6:
            noise = max(min(max(score / information, noise / 10), 10 * noise), least)
        change = information * (noise - before) ** 2
        for g in range(groups):
            power = max(intercepts[g] - slopes[g] * noise, powers[g] / 10 if powers[g] > noise else 0.0)
            step = (power - powers[g] + slopes[g] * (noise - before)) / (power + noise)
            change, powers[g] = change + counts[g] * len(strengths) * step**2, power
        if change < 0.02:
            break
    for g in range(groups):  # no signal direction has less than the rest
        powers[g] = max(powers[g], powers[-1])
    return noise


@kernel
def _learn(
    energies: Array,
    counts: Array,
    noise_gains: Array,
    strengths: Array,
    spare_energy: float,
    spare_count: float,
    given: float,
    least: float,
    powers: Array,
) -> float:
    terms, groups = (energies, counts, noise_gains, strengths, spare_energy, spare_count), len(powers)
    noise = spare_energy
    for mode in range(len(strengths)):
        noise += energies[-1, mode]
    noise = given or max(noise / (spare_count + counts[-1] * len(strengths)), least)
    noise = _scoring(*terms, noise, least, given > 0, groups - (given == 0), powers)
    if given:
        return noise
    others = powers.copy()
    lower = _scoring(*terms, noise, least, given > 0, groups, others)
    none, floor = np.zeros(groups), 0.0 * noise
    if _nats(*terms, none, lower, others, floor) + DIFFUSE_NATS < _nats(*terms, none, noise, powers, floor):
        for g in range(groups):
            powers[g] = others[g]
        return lower
    return noise


@kernel
def _profile(
    energies: Array,
    counts: Array,
    noise_gains: Array,
    strengths: Array,
    spare_energy: float,
    spare_count: float,
    noises: Array,
    powers: Array,
    gains: Array,
    nats: Array,
) -> None:
    terms, groups = (energies, counts, noise_gains, strengths, spare_energy, spare_count), len(counts)
    for i, noise in enumerate(noises):
        none = 0.0 * noise
        for g in range(groups):
            powers[i, g] = powers[i - 1, g]
        _scoring(*terms, noise, noise, noise > 0, groups, powers[i])
        nats[i] = spare_energy / noise + spare_count * np.log(noise)
        for g in range(groups):
            own = _group_nats(energies[g], counts[g], noise * noise_gains[g], powers[i, g], strengths, none)
            gains[i, g] = _group_nats(energies[g], counts[g], noise * noise_gains[g], none, strengths, none) - own
            nats[i] += own
