"""From fits to a channel: each explanation of the data with its expected error, and their weighted mean."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from fresnelops.operators.arrays import Array, energy, power

from .evidence import path_nats
from .fit import Fit
from .memo import remembered
from .refinement import descend, parameter_covariance
from .remainder import Remainder
from .visibility import softened

_TEMPERATURE = 2.0  # the costs of paths are rough, so a rival loses weight more slowly than its nats say


@dataclass(frozen=True)
class Explanation:
    """A channel, held as `beams` (F × M × rank) times `rows` (F × rank × N), in the link's units.

    `error` is its expected squared error, `noise` the noise variance, and `fit` the paths to report.
    """

    beams: Array
    rows: Array
    error: float
    noise: float
    fit: Fit

    @classmethod
    def of(cls, fit: Fit, error: float = 0.0) -> Explanation:
        return cls(fit.beams, fit.reflected, error, fit.link.noise.variance(fit.levels, fit.unknowns), fit)

    def channel(self, elements: slice | Array = slice(None)) -> Array:
        return self.beams @ self.rows[:, :, elements]

    def with_remainder(self, remainder: Remainder) -> Explanation:
        """Plus the estimate of what the paths leave over."""
        if not remainder.separable:
            return replace(self, noise=remainder.noise)
        remainder = remainder.widened(self.fit.residual)
        directions = np.broadcast_to(remainder.directions.conj().T, (*self.beams.shape[:2], len(remainder.directions)))
        beams = np.concatenate([self.beams, directions], axis=2)
        rows = np.concatenate([self.rows, remainder.estimate(self.fit.residual)], axis=1)
        return Explanation(beams, rows, self.error + remainder.unexplained, remainder.noise, self.fit)


def hard_edged(fit: Fit, rivals: list[tuple[Fit, float]]) -> Explanation:
    """The posterior mean over where the edges lie, and over the fits that came within a few nats of the best."""
    soft = fit if fit.link.aperture.planar or fit.link.beamformed else softened(fit)
    if abs(soft.users.visibility - fit.users.visibility).mean(axis=1).max() > 0.02:
        soft = descend(soft, 1, 1.0)
    lit = soft.users.visibility
    doubt = (lit * (1 - lit)).sum(axis=1) @ power(soft.users.gains) * soft.departures.energies.sum()
    error = parametric_error(fit) + _overlooked(fit) + doubt * fit.link.antennas * fit.link.subcarriers
    best = replace(Explanation.of(_shrunken(soft), error), fit=fit)
    others = [Explanation.of(_shrunken(rival), error) for rival, _ in rivals]
    return blend([best, *others], np.exp(-np.array([0, *(nats for _, nats in rivals)]) / _TEMPERATURE))


def _wave_nats(fit: Fit) -> Array:
    """What each user path, then each hop, explains."""
    users, hops = fit.users.energies, fit.departures.energies
    return energy(fit.whitener @ fit.beams @ fit.received) * np.append(users / users.sum(), hops / hops.sum())


def _overlooked(fit: Fit) -> float:
    """The energy of paths too weak to find. Where several were only just found, about as many lie just beyond reach."""
    nats, threshold = _wave_nats(fit), path_nats(fit.link)
    per_nat = fit.link.noise.variance(fit.levels, fit.unknowns) * fit.link.aperture.elements / fit.link.total_exposure
    return per_nat * threshold / 2 * np.count_nonzero(nats < 4 * threshold)


def _shrunken(fit: Fit) -> Fit:
    """With each wave at its posterior mean: a weak one's uncertain phase, tilt and bend average part of it away."""
    nats, users = _wave_nats(fit), fit.users
    factors = nats / (nats + 2.5)
    departures = fit.departures.but(gains=fit.departures.gains * factors[len(users) :])
    return fit.but(users=fit.users.but(gains=fit.users.gains * factors[: len(users)]), departures=departures)


@remembered
def parametric_error(fit: Fit) -> float:
    """The squared error of the channel that the parameters' covariance implies."""
    error = float((parameter_covariance(fit) * fit.jacobian.channel_gram()).sum())
    return error * fit.unknowns / max(len(fit.free) / 2, 0.5)  # gains per subcarrier are no part of the Jacobian


def blend(explanations: list[Explanation], weights: Array) -> Explanation:
    """The weighted mean. Disagreement adds to its error, and the weightiest gives the paths."""
    weights = weights / weights.sum()
    kept = [(weight, each) for weight, each in zip(weights, explanations, strict=True) if weight > 0.02]
    leader = explanations[weights.argmax()]
    if len(kept) == 1:
        return leader
    total = sum(weight for weight, _ in kept)
    beams = np.concatenate([each.beams * (weight / total) for weight, each in kept], axis=2)
    mean = replace(leader, beams=beams, rows=np.concatenate([each.rows for _, each in kept], axis=1))
    link = leader.fit.link
    centre, share = mean.channel(link.sample), link.aperture.elements / len(link.sample)
    errors = (weight * (each.error + share * energy(each.channel(link.sample) - centre)) for weight, each in kept)
    return replace(mean, error=sum(errors) / total)
