"""Errors of the elements: channel[f, m, n] = gain[n] · paths[f, m, n], with the gains under a `GainPrior`.

With the paths fixed, the observations are linear in the gains through a Khatri-Rao product of the pilots and the paths.
Vector approximate message passing (VAMP) alternates between an LMMSE step in that product's eigenmodes and a denoising
step under the prior. The eigenmodes cost up to O(N³), and each iteration costs two operator products.
"""

from math import log
from typing import NamedTuple

import numpy as np

from fresnelops.operators import ColumnKhatriRao, Dense
from fresnelops.operators.arrays import Array, energy, power

from .diffuse import SNR_DB, SNR_SPREAD_DB
from .fit import Fit
from .gain_prior import GainPosterior, GainPrior
from .pilots import PilotModes

_MOST_PASSES, _SETTLED_NATS, _DAMPING = 150, 0.02, 0.3
_MOST_WORK = 1 << 34  # multiplications for the modes' Gram matrix
_MOST_SPREAD = 0.2  # the largest variance of the strengths that is neglected when that work is too much
_ROWS_AN_ELEMENT = 6  # the most observations used per element; weaker ones add little
_PRIOR_NATS = 7.0  # the penalty for the prior's hyperparameters


class ElementGains(NamedTuple):
    """The estimated gains of the elements.

    Attributes:
        fit: The fit with the gains in its departures, whose `shape_nats` make its score the negative log-evidence.
        paths: The fit without the gains.
        values: The posterior means, which average about one over the live elements.
        dead: Each element's probability of being dead.
        ideal: The factor on the paths for a live element without error.
        noise: The noise variance.
        error: The channel's squared error due to the gains' posterior variances.
        share: The fraction of the gains' degrees of freedom that the data determine.
    """

    fit: Fit
    paths: Fit
    values: Array
    dead: Array
    ideal: float
    noise: float
    error: float
    share: float


class _Passed(NamedTuple):
    gains: GainPosterior
    prior: GainPrior
    noise: float
    unknowns: float
    nats: float  # the negative log-evidence of the observations that were used
    left: float  # their residual energy at the posterior mean


def with_element_gains(fit: Fit) -> ElementGains | None:
    """The element gains estimated from the fit's residual, or None if the eigenmodes would take too long."""
    data, (rows, residuals) = fit.data, _strongest_rows(fit)
    sensing, constant = data.modes.sensing, data.constant[:, None] / np.sqrt(data.pilots)
    if fit.model.direct:
        sensing = sensing - Dense(constant) @ (Dense(constant.conj().T) @ sensing)
        residuals = residuals - residuals @ constant.conj() * constant.T
    norms = np.sqrt(power(rows).sum(axis=0) * data.modes.element_gains)
    seen = norms > 1e-6 * norms.max()
    operator = ColumnKhatriRao(sensing, rows * seen / np.where(seen, norms, 1))
    fewer, more = sorted(operator.shape)
    if fewer**2 * more > _MOST_WORK and operator.shape[0] > _MOST_SPREAD * data.elements and not _orthogonal(fit):
        return None
    modes, y = PilotModes(operator, needed=fewer**2 * more <= _MOST_WORK), residuals.T.ravel()
    count = y.size - len(rows) * fit.model.direct + data.spare_count
    passed = _passed(fit, modes, y, np.where(seen, norms, 0), count)

    gains, departures = passed.gains, fit.model.departures
    model = fit.model.but(departures=departures.but(visibility=departures.visibility * gains.mean))
    plain, sizes = Fit.of(model, fit.covariance), data.counts * len(data.modes)
    taken = (sizes - plain.residual.energies.sum(axis=1) / passed.noise).clip(1e-9)  # unknowns in each group
    earlier = (fit.residual.spent - plain.residual.spent) * (1 - passed.unknowns / count)
    residual = Fit.of(model, fit.covariance, earlier + passed.unknowns * taken / taken.sum()).residual

    others = data.samples - count  # the samples that were not used have a separate variance
    level = max((residual.energies.sum() + data.spare_energy - passed.left) / max(others, 1), data.least_noise)
    nats = passed.nats + others * (1 + log(level)) + _PRIOR_NATS - residual.likeliest.nats()
    departures = model.departures.but(shape_nats=departures.shape_nats + nats / len(departures))
    beams, carried = fit.model.channel
    error = float(np.vecdot(carried.mT, (beams.conj().mT @ beams @ carried).mT).real.sum(axis=0) @ gains.variance)
    own = Fit(model.but(departures=departures), fit.covariance, plain.received, residual, plain.direct_parts)
    ideal, share = passed.prior.mean, passed.unknowns / data.elements
    return ElementGains(own, fit, gains.mean / ideal, gains.dead, ideal, passed.noise, error, share)


def _orthogonal(fit: Fit) -> bool:
    modes = fit.data.modes
    return modes.basis is None and not modes.neglected_spread and not fit.model.direct


def _strongest_rows(fit: Fit) -> tuple[Array, Array]:
    """The paths (K × N) and the residual (K × modes) along the paths' principal directions over antennas and band."""
    data, (beams, rows) = fit.data, fit.model.channel
    span, triangle = np.linalg.qr(beams)
    residuals = (span.conj().mT @ data.joined(fit.residual.parts)).reshape(-1, len(data.modes))
    left, values, right = np.linalg.svd((triangle @ rows).reshape(-1, data.elements), full_matrices=False)
    most = min(_ROWS_AN_ELEMENT * data.elements, _MOST_WORK // data.elements**2) // len(data.modes)
    kept = min(np.count_nonzero(values > 0.03 * values[0]), max(most, 1))
    return values[:kept, None] * right[:kept], left[:, :kept].conj().T @ residuals


def _passed(fit: Fit, modes: PilotModes, y: Array, norms: Array, count: int) -> _Passed:
    """VAMP on y = operator @ (`norms` · (gain − 1)) + noise. `count` is the number of samples, with the spare ones."""
    data, seen, observed = fit.data, norms > 0, modes.to_modes(y)
    strengths, sizes = modes.strengths * modes.mean_strength, norms[seen]
    spare, spare_count = max(energy(y) - energy(observed), 0) + data.spare_energy, count - len(modes)
    usual_noise = energy(norms) / y.size * 10 ** (-SNR_DB / 10)
    noise = data.given_noise or max(min(energy(y) / y.size / 4, fit.residual.covariance.noise), data.least_noise)
    prior = GainPrior(1.0, np.full(2, energy(y) / energy(norms) / 4 + 1e-30), 0.03)
    site, site_variance, history = np.zeros(len(norms), complex), energy(y) / energy(norms) * np.mean(sizes**2), []
    for _ in range(_MOST_PASSES):
        left, weights = observed - modes.observe(site), 1 / (noise + site_variance * strengths)
        sensitivity = strengths @ weights / len(sizes)
        step = modes.back_project(weights * left, np.dtype(complex))[seen] / sensitivity
        cavity, cavity_variance = site[seen] + step, max(1 / sensitivity - site_variance, 1e-9 * site_variance)
        gains, learned = prior.given(1 + cavity / sizes, cavity_variance / sizes**2)

        nats = power(left) @ weights - np.log(weights).sum() + spare / noise + spare_count * log(noise)
        nats += gains.nats + np.log(sizes**2 * sensitivity).sum() - energy(step) * sensitivity
        unknowns = site_variance * sensitivity * len(sizes)
        history.append(nats)
        if len(history) > 4 and np.ptp(history[-4:]) < _SETTLED_NATS * max(1, len(sizes) / 64):
            break
        if not data.given_noise:
            # The SNR prior determines the noise variance if the data do not.
            pull = log(usual_noise / noise) / (SNR_SPREAD_DB * log(10) / 10) ** 2
            above = noise * power(left) @ weights**2 + spare / noise + max(pull, 0)
            below = max(noise * weights.sum() + spare_count, 1e-9) + max(-pull, 0)
            noise = max(noise * np.clip(above / below, 0.3, 3), data.least_noise)
        share = np.clip(np.mean(gains.variance * sizes**2) / cavity_variance, 1e-12, 0.999)
        site[seen] += (1 - _DAMPING) * (((gains.mean - 1) * sizes - share * cavity) / (1 - share) - site[seen])
        site_variance += (1 - _DAMPING) * (cavity_variance * share / (1 - share) - site_variance)
        prior = learned

    unseen = prior.given(np.ones(len(norms), complex), np.full(len(norms), 1e12))[0]
    for everywhere, own in zip(unseen[:3], gains[:3], strict=True):
        everywhere[seen] = own
    unexplained = energy(observed - modes.observe((unseen.mean - 1) * norms)) + spare
    return _Passed(unseen, prior, float(noise), float(unknowns), float(nats), unexplained)
