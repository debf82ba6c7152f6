"""Vector approximate message passing (VAMP) under a prior that assumes neither a sparse nor a dense x.

Each row or block of x is Gaussian with one of many variances, including zero, and EM learns their probabilities. Ridge
regression and a denoiser for this prior alternate, and exchange extrinsic messages. The message to the denoiser, called
`looks` in the code, is x plus Gaussian noise.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from math import inf, log, pi
from typing import NamedTuple

import numpy as np

from fresnelops.operators import Diagonal
from fresnelops.operators.arrays import Array, energy
from fresnelops.operators.jit import kernel

from .problem import Problem, Solution, row_power
from .spectrum import spectrum_of

_RATIOS = np.r_[0, 4.0 ** np.arange(-8, 12)]  # the mixture's variances, relative to the mean power of x
_MOST_ROUNDS, _EM_STEPS = 60, 5
_DAMPING = 0.15
_TOLERANCE = 3e-4  # x has converged when its squared change is below this share of its expected squared error
_AGREEMENT = 0.25  # the evidence is trusted if the two modules' estimates differ by less than this share of that error
_DIVERGED = 1e8
_FIRST_NOISE = 0.01  # of the data's power
_UNEVEN = 0.3  # above this relative standard deviation of the column norms, normalised columns are tried too
_INFORMATIVE = 5.0  # above this Fisher information on the noise's share of the power, the data determine that share


class Mixture(NamedTuple):
    """The posterior, with ln p(y) as message passing approximates it."""

    solution: Solution
    log_evidence: float


def mixture_posterior(problem: Problem, likely_noise: float) -> Mixture:
    """The VAMP posterior. If column norms differ, the prior is on xᵢ or on ‖aᵢ‖ xᵢ, whichever has more evidence.

    If the singular values of A are nearly equal, a weak dense x cannot be told from noise. The noise variance is then
    drawn toward `likely_noise`.
    """
    plain, lengths = _settled(problem, likely_noise), np.sqrt(problem.column_energies)
    if lengths.std() <= _UNEVEN * lengths.mean():
        return plain
    to_gain = np.sqrt(problem.inverse_energies)
    unit, log_evidence = _settled(replace(problem, operator=problem.operator @ Diagonal(to_gain)), likely_noise)
    scaled = replace(unit, x=unit.x * to_gain[:, None], variance=unit.variance * to_gain**2)
    return max(plain, Mixture(scaled, log_evidence), key=lambda each: (each.solution.converged, each.log_evidence))


def _settled(problem: Problem, likely_noise: float) -> Mixture:
    """The last iteration in which the two modules agree, or else the one in which they differ least."""
    least, previous = inf, problem.zeros()
    for disagreement, steady, mixture in islice(_rounds(problem, likely_noise), _MOST_ROUNDS):
        x, error = mixture.solution.x, problem.y.shape[1] * mixture.solution.variance.sum()
        if least == inf or disagreement < max(least, _AGREEMENT):
            least, best = min(disagreement, least), mixture
        if (steady and energy(x - previous) <= _TOLERANCE * error) or disagreement > _DIVERGED:
            break
        previous = x
    if energy(problem.residual(best.solution.x)) > problem.y_energy:  # no posterior mean fits worse than zero does
        best = best._replace(log_evidence=-inf)
    return best._replace(solution=replace(best.solution, converged=least < _AGREEMENT))


def _rounds(problem: Problem, likely_noise: float) -> Iterator[tuple[float, bool, Mixture]]:
    """Yield, for each iteration, how much the modules differ, whether σ² has converged, and the posterior."""
    (rows, count), sides, share, labels = problem.operator.shape, problem.y.shape[1], problem.share, problem.blocks
    spectrum = spectrum_of(problem.operator, problem.y)
    blindness = 1 / (1 + (share * sides * rows * spectrum.relative_variance(rows) / _INFORMATIVE) ** 2)
    power = problem.y_energy / problem.y.size
    noise = likely_noise if blindness > 0.5 else _FIRST_NOISE * power
    noise = noise if problem.noise_variance is None else max(problem.noise_variance, spectrum.least_noise * power)
    mean, variance = problem.zeros(), problem.y_energy / (sides * problem.column_energies.sum())
    ratios = _RATIOS[: np.searchsorted(_RATIOS, 4 * count)]
    variances, weights = variance * ratios, np.r_[3, np.minimum(np.sqrt(ratios[1:]), 1 / ratios[1:])]
    shapes = share * sides * (np.ones(count) if labels is None else np.bincount(labels))
    shrinkages = np.empty((2, len(shapes)))
    while True:
        spectrum = spectrum.fit_for(noise / variance)
        ridge, left = spectrum.ridge(mean, noise / variance), 1 / (1 + spectrum.eigenvalues * (variance / noise))
        fitted = float(spectrum.counts @ (1 - left))
        determined = min(max(fitted / count, 1e-12), 1 - 1e-9)
        looks, look_variance = mean + ridge.x / determined, variance * (1 / determined - 1)

        strengths = row_power(looks)
        scores = (strengths if labels is None else np.bincount(labels, strengths)) * (share / look_variance)
        of_looks = _learn_and_shrink(scores, shapes, variances / look_variance, weights, shrinkages)
        shrinkage, doubt = shrinkages if labels is None else shrinkages[:, labels]
        x, spread = shrinkage[:, None] * looks, shrinkage * look_variance + doubt * strengths / sides

        # The evidence under the Gaussian message, corrected entry by entry for the true prior.
        of_data = sides * (spectrum.counts @ np.log(left) - rows * log(pi * noise / share)) - ridge.cost / noise
        of_message = -sides * count * log(1 + variance / look_variance) - energy(looks - mean) / (
            variance + look_variance
        )
        mixture = Mixture(Solution(x, spread, noise, False, 0, True), of_looks + share * (of_data - of_message))
        used_noise, error = noise, sides * spread.sum()
        if problem.noise_variance is None:  # MacKay's rule, under a heavy-tailed prior on the logarithm
            distance = log(likely_noise / noise)
            pull = 3 * blindness * distance / (1 + distance**2) / share
            factor = (ridge.misfit / noise + max(pull, 0)) / (sides * max(rows - fitted, 1e-9) + max(-pull, 0))
            noise = max(noise * min(max(factor**1.5, 0.1), 4), spectrum.least_noise * power)
        yield energy(x - mean - ridge.x) / error, abs(noise - used_noise) <= 0.03 * noise, mixture

        kept = min(max(error / (sides * count * look_variance), 1e-9), 0.999)
        mean = _DAMPING * mean + (1 - _DAMPING) / (1 - kept) * (x - kept * looks)
        variance = _DAMPING * variance + (1 - _DAMPING) * look_variance * kept / (1 - kept)
        variance = min(variance, variances[-1])


@kernel
def _learn_and_shrink(scores: Array, shapes: Array, ratios: Array, weights: Array, shrinkages: Array) -> float:
    """EM on the mixture `weights`, in place. The mixture's variances are `ratios` times the message's noise variance.

    Each block's score is Gamma distributed with its shape. `shrinkages` receives the posterior mean and variance of the
    factor that turns the message into the estimate. It returns the log-likelihood, without the message's normalising
    constant.
    """
    count, kinds, total = len(scores), len(ratios), 0.0
    likelihoods, (factors, logs, members) = np.empty((count, kinds), np.float32), np.empty((3, kinds))
    for k in range(kinds):
        factors[k], logs[k] = ratios[k] / (1 + ratios[k]), np.log1p(ratios[k])
    for i in range(count):
        peak = -np.inf
        for k in range(kinds):
            members[k] = -scores[i] / (1 + ratios[k]) - shapes[i] * logs[k]
            peak = max(peak, members[k])
        for k in range(kinds):
            likelihoods[i, k] = np.exp(members[k] - peak) if members[k] >= peak - 40 else 0.0
        total += peak
    for step in range(_EM_STEPS + 1):
        for k in range(kinds):
            members[k] = 0
        for i in range(count):
            density = 0.0
            for k in range(kinds):
                density += weights[k] * likelihoods[i, k]
            if step < _EM_STEPS:
                for k in range(kinds):
                    members[k] += weights[k] * likelihoods[i, k] / density
                continue
            first = second = 0.0
            for k in range(kinds):
                chance = weights[k] * likelihoods[i, k] / density
                first, second = first + chance * factors[k], second + chance * factors[k] ** 2
            shrinkages[0, i], shrinkages[1, i], total = first, max(second - first**2, 0.0), total + np.log(density)
        if step < _EM_STEPS:
            for k in range(kinds):  # a component with under one member decays, but can recover
                members[k] = members[k] ** 2 / (members[k] + 0.3) + 1e-3
            whole = sum(members)
            for k in range(kinds):
                weights[k] = members[k] / whole
    return total
