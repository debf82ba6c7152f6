"""The correlation over slots for a Gaussian Doppler spectrum, and the resulting filter for path gains."""

from functools import lru_cache

import numpy as np
from scipy.special import softmax

from fresnelops.operators.arrays import Array, power

_BUMPS = ((0.0, 64), (0.015, 48), (0.05, 16), (np.inf, 1))  # (spread in cycles per slot, number of centres)
_SPREADS = np.append(np.geomspace(1e-5, 0.2, 12), np.inf)  # the candidate Doppler spreads of a path
_HIGHEST_SNR = 1e12  # beyond it, the covariance of a constant gain would be singular


def correlations(dopplers: Array, spreads: Array, lags: Array) -> Array:
    """E x(t + lag) x(t)* under a Gaussian spectrum of unit power. An infinite spread makes the slots independent."""
    return np.exp(2j * np.pi * dopplers * lags - 2 * (np.pi * np.minimum(spreads, 10) * lags) ** 2)


@lru_cache(maxsize=8)
def doppler_bumps(slots: int) -> tuple[Array, Array]:
    """The correlations (bumps × lags) of Doppler bumps of several widths, and weights with equal power per width."""
    bumps = _BUMPS if slots > 1 else _BUMPS[-1:]
    spreads, counts = np.array([each for each, _ in bumps]), np.array([each for _, each in bumps])
    dopplers = np.concatenate([np.arange(count) / count for count in counts])
    lags = correlations(dopplers[:, None], spreads.repeat(counts)[:, None], np.arange(slots))
    return np.where(abs(lags) > 1e-6, lags, 0).astype(np.complex64), 1 / (len(counts) * counts.repeat(counts))


def filtered_gains(gains: Array, variances: Array) -> tuple[Array, Array]:
    """The posterior mean and variance of the newest gain in each row of noisy `gains` (paths × slots).

    Each row is a Gaussian process. Its Doppler shift is zero or its mean phase step per slot, and its Doppler spread
    ranges from almost zero to infinite. The result averages these hypotheses, weighted by their evidence.
    """
    slots, levels = gains.shape[1], power(gains).mean(axis=1, keepdims=True) + 1e-300
    values, noises = gains / np.sqrt(levels), (variances / levels).clip(1 / _HIGHEST_SNR, _HIGHEST_SNR)
    turns = np.angle(np.vecdot(values[:, :-1], values[:, 1:])) / (2 * np.pi)
    dopplers, spreads = np.outer(turns, [0, 1]).repeat(len(_SPREADS), axis=1), np.tile(_SPREADS, 2)
    covariances = correlations(
        dopplers[..., None, None], spreads[:, None, None], np.subtract(*np.indices((slots,) * 2))
    )
    inverses = np.linalg.inv(covariances := covariances + noises[:, None, None] * np.eye(slots))
    weighed = (inverses @ values[:, None, :, None])[..., 0]
    nats = np.vecdot(values[:, None], weighed).real + np.linalg.slogdet(covariances)[1]
    # A Doppler shift estimated from the data gets a penalty that grows with the precision that it needs.
    precision = spreads + np.sqrt(noises.mean(axis=1, keepdims=True) / slots**3)
    nats += (np.arange(len(spreads)) >= len(_SPREADS)) * np.log1p(0.2 / precision)
    beliefs, newest = softmax(-nats, axis=1), noises[:, -1:]
    changes = -newest * weighed[..., -1]
    change = (beliefs * changes).sum(axis=1, keepdims=True)
    left = (newest - newest**2 * inverses[..., -1, -1].real).clip(newest / (2 * slots)) + power(changes - change)
    return gains[:, -1] + (change * np.sqrt(levels))[:, 0], (beliefs * left * levels).sum(axis=1)
