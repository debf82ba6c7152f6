"""Smooth variation of a path's amplitude with frequency, as caused by antennas, reflection and diffraction."""

from functools import lru_cache

import numpy as np

from fresnelops.operators.arrays import Array, power
from fresnelops.operators.waves import DELAY

from .channel import ChannelModel, Smoothing
from .fit import Fit

_VARIANCES = np.geomspace(1e-10, 1, 31)  # candidate variances of the linear coefficient, relative to the path's gain
_DECAYS = np.array([1, 0.6, 0.25, 0.03])  # candidate ratios of the variances of successive polynomial degrees
_HIGHEST_DEGREE = 32
_CHOICE_NATS = 2.5  # the log-evidence that the best of these priors gains on pure noise


def with_smooth_gains(fit: Fit) -> ChannelModel:
    """The model with each user path's frequency response at its posterior mean.

    The response is 1 plus polynomials in frequency with Gaussian weights, under the prior with the highest evidence. A
    path whose response is not smooth gets an independent gain on each subcarrier. Costs O(paths · F N).
    """
    model, paths, (field, sensing_gain) = fit.model, fit.model.user_paths, fit.matched_field
    polynomials, count = _polynomials(model.band.offsets_hz.tobytes()), len(field)
    priors = np.kron(_VARIANCES[:, None], _DECAYS[:, None] ** np.arange(polynomials.shape[1]))
    gains, spectra, free, nats, unknowns = paths.gains.copy(), paths.spectra.copy(), paths.free.copy(), 0.0, 0.0
    for path, wave in enumerate(paths.but(spectra=np.ones_like(spectra)).values):
        norms = np.vecdot(power(wave), sensing_gain) + 1e-300
        alone = spectra[path] + np.vecdot(wave, field) / norms
        mean = alone.mean()
        ratios, weights = priors * norms.sum(), alone @ polynomials / count
        shares, shown, occam = ratios / (1 + ratios), power(weights) * norms.sum(), np.log1p(ratios).sum(axis=1)
        best = int((evidence := shares @ shown - occam).argmax())
        share = shares[best] * (evidence[best] > _CHOICE_NATS)
        smooth = mean + polynomials @ (share * weights)
        price = (occam[best] + share * (1 - share) @ shown + _CHOICE_NATS) * share.any()
        rough = share.sum() > count / 2 or (model.selective[path] and norms @ power(alone - smooth) > 2 * count)
        field = field - sensing_gain * wave * ((alone if rough else smooth) - spectra[path])[:, None]
        if rough:
            spectra[path], free[path, DELAY] = alone, False
        else:
            gains[path], spectra[path], free[path, DELAY] = gains[path] * mean, smooth / mean if price else 1, True
            nats, unknowns = nats + price, unknowns + share.sum()
    return model.but(paths.but(gains=gains, spectra=spectra, free=free), smoothing=Smoothing(nats, unknowns))


@lru_cache(maxsize=4)
def _polynomials(packed_offsets_hz: bytes) -> Array:
    """F × degrees: polynomials from degree one up, of unit mean power, orthogonal to each other and to a constant."""
    offsets_hz = np.frombuffer(packed_offsets_hz)
    places = 2 * (offsets_hz - offsets_hz.min()) / np.ptp(offsets_hz) - 1
    basis = np.polynomial.legendre.legvander(places, min(len(np.unique(places)) - 1, _HIGHEST_DEGREE))
    return np.linalg.qr(basis)[0][:, 1:] * np.sqrt(len(places))
