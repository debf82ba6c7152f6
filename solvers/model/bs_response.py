"""An uncalibrated base station, where each antenna's response to a BS path deviates from the steering vector."""

import numpy as np

from fresnelops.operators.arrays import power

from .channel import ChannelModel
from .fit import Fit

_VARIANCES = np.geomspace(1e-7, 1e2, 46)  # candidate variances of the relative deviation, 2 dB apart


def with_free_bs_response(fit: Fit) -> tuple[ChannelModel, float]:
    """The model with the deviations at their posterior mean, and its gain in log-evidence over a calibrated BS.

    The deviations are Gaussian, the same on all subcarriers, and have the variance with the highest evidence. With the
    rest of the model fixed, the observations are linear in them. They decouple along the groups of antennas and the
    eigenvectors of the BS paths' Gram matrix. Costs O(F M P L) for L BS paths.
    """
    data, arrivals, received = fit.data, fit.model.arrivals, fit.whiten_pilots(fit.received)
    central, sizes = arrivals.responses[:, data.subcarriers // 2], data.counts / data.subcarriers
    strengths, mixing = np.linalg.eigh((received @ received.conj().mT).sum(axis=0))
    squint = (arrivals.responses * central.conj()[:, None]).transpose(1, 2, 0)
    gradient = (squint.conj() * (fit.weighted_residual @ fit.received.conj().mT)).sum(axis=0)
    # Normalised by its standard error, each coordinate of the least-squares deviation has variance 1 + ratio.
    roots = fit.covariance.kronecker_roots[0] * np.sqrt(strengths.clip(1e-100))
    scores = (
        data.split((central * (arrivals.visibility - 1)).T @ mixing) * roots + data.split(gradient @ mixing) / roots
    )
    ratios = _VARIANCES[:, None, None] * roots[: data.rank + 1] ** 2
    shares, occam = ratios / (1 + ratios), np.log1p(ratios).sum(axis=2) @ sizes
    gains = (np.add.reduceat(power(scores), np.arange(data.rank + 1)) * shares).sum(axis=(1, 2)) - occam
    best = int(gains.argmax())
    deviation = data.joined(scores * shares[best, data.group_of] / roots) @ mixing.conj().T
    nats = np.full(len(arrivals), (occam[best] + power(deviation).sum() / _VARIANCES[best]) / len(arrivals))
    arrivals = arrivals.but(visibility=1 + deviation.T * central.conj(), shape_nats=nats)
    return fit.model.but(arrivals=arrivals, response_unknowns=sizes @ shares[best].sum(axis=1)), float(gains[best])
