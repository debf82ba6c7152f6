"""A base station that is not calibrated: each BS path's response deviates from its plane wave, antenna by antenna."""

from __future__ import annotations

import numpy as np

from fresnelops.operators.arrays import power

from .channel import ChannelModel
from .fit import Fit

_VARIANCES = np.geomspace(1e-7, 1e2, 46)  # of the relative deviation, 2 dB apart


def with_free_bs_response(fit: Fit) -> tuple[ChannelModel, float]:
    """The model with the deviations at their posterior mean, and the nats that this gains over plane waves.

    The deviations are Gaussian, the same over the band, and have the variance that the evidence favours. With the
    other parts held they are linear, and independent along the groups of antennas and the eigenvectors of the BS
    paths' Gram matrix. Costs O(F M P L) for L BS paths.
    """
    data, arrivals = fit.data, fit.model.arrivals
    central = arrivals.responses[:, data.subcarriers // 2]
    received = fit.whiten_pilots(fit.received)
    strengths, mixing = np.linalg.eigh((received @ received.conj().mT).sum(axis=0))
    squint = (arrivals.responses * central.conj()[:, None]).transpose(1, 2, 0)
    gradient = (squint.conj() * (fit.weighted_residual @ fit.received.conj().mT)).sum(axis=0)

    # In units of each coordinate's own error, the least-squares deviation has variance 1 + variance · information.
    information = np.outer(fit.covariance.mean_weights, strengths.clip(0)) + 1e-100
    roots = np.sqrt(information)[data.group_of]
    deviation = (central * (arrivals.visibility - 1)).T
    scores = data.split(deviation @ mixing) * roots + data.split(gradient @ mixing) / roots
    energies = np.add.reduceat(power(scores), np.arange(data.rank + 1))
    ratios = _VARIANCES[:, None, None] * information
    occam = np.log1p(ratios).sum(axis=2) @ data.dimensions
    gains = (energies * ratios / (1 + ratios)).sum(axis=(1, 2)) - occam
    best = int(gains.argmax())

    shares = ratios[best] / (1 + ratios[best])
    deviation = data.joined(scores * shares[data.group_of] / roots) @ mixing.conj().T
    unknowns = float(data.dimensions @ shares.sum(axis=1))
    nats = occam[best] + power(deviation).sum() / _VARIANCES[best]
    each = np.full(len(arrivals), 1 / len(arrivals))
    freed = arrivals.but(
        visibility=1 + deviation.T * central.conj(), shape_nats=nats * each, shape_unknowns=unknowns * each
    )
    return fit.model.but(arrivals=freed), float(gains[best])
