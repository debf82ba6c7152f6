"""The check, with a few products, of whether a sparse estimate may have missed signal."""

from functools import lru_cache
from math import sqrt

import numpy as np
from scipy.special import betainc

from fresnelops.operators.arrays import Array, energy

from .problem import Problem, Solution, row_power

# The size limit and the significance level of the F test; larger systems do not need it.
_MOST_COLUMNS, _FALSE_ALARMS = 300, 0.02
_LEAST_FREEDOM = 16  # complex samples in the residual, below which no test can be trusted
_PROBES = 4  # white-noise vectors that calibrate the correlation test


def may_have_missed_signal(problem: Problem, solution: Solution) -> bool:
    """False only if the entries are few and significant, A is well conditioned, and the residual resembles noise.

    The last test uses ‖Aᴴr‖²/‖r‖². That ratio is higher for a residual r of signal than for one of noise, by the
    relative variance of the eigenvalues of A Aᴴ.
    """
    (rows, count), sides, support = problem.operator.shape, problem.y.shape[1], solution.support
    if 4 * len(support) > min(rows, count) or rows - len(support) < 2:
        return True
    threshold = problem.threshold(0.1) if problem.blocks is None else problem.threshold(0.1)[support]
    strengths, variances = row_power(solution.x[support]), solution.variance[support]
    marginal = problem.pooled(strengths / (variances + 1e-30 * strengths), support) < 3 * threshold
    if np.count_nonzero(marginal) >= max(2, 0.15 * len(support)):  # others probably lie just below the threshold
        return True
    residual, freedom = problem.residual(solution.x, support), problem.share * sides * (rows - len(support))
    if (left := energy(residual)) <= 4 * problem.noise_floor * residual.size:
        return False
    if problem.noise_variance is not None and problem.share * left / problem.noise(0) > freedom + 2 * sqrt(freedom):
        return True

    if problem.noise_variance is None and (left > problem.y_energy / 3 or freedom < _LEAST_FREEDOM):
        return True
    if problem.noise_variance is None and count < min(rows, _MOST_COLUMNS):  # an F test against least squares
        least = energy(problem.residual(problem.least_squares(np.arange(count)).mean))
        spare = problem.share * sides * (rows - count)
        if betainc(spare, freedom - spare, min(least / left, 1.0)) < _FALSE_ALARMS:
            return True

    probes = Problem(problem.operator, _white_noise(rows, problem.y.dtype))
    flat = problem.flat_prior(support)
    noises = probes.residual(problem.operator.posterior(probes.y, flat, 1.0).mean, support)
    matched = problem.operator.rmatmat(noises)
    if not (mean := energy(matched) / energy(noises)):
        return False
    spread = energy(problem.operator.matmat(matched)) / energy(noises) / mean**2 - 1
    if spread > 2 * rows / count + 1:  # independent entries would give rows/count
        return True
    excess = energy(problem.operator.rmatmat(residual)) / left / mean - 1
    deviation = sqrt(max(spread, 1e-6) / freedom * (1 + sides / _PROBES))
    return problem.noise_variance is None and excess > min(1.5 * deviation, spread - 3.5 * deviation)


@lru_cache(maxsize=2)
def _white_noise(rows: int, dtype: np.dtype) -> Array:
    return np.random.default_rng(0).standard_normal((rows, _PROBES * dtype.itemsize // 8)).view(dtype)
