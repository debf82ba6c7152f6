"""The weighted mean of two estimates of one channel that minimises the expected error."""

from dataclasses import replace

import numpy as np

from fresnelops.operators.arrays import energy, like

from ..measurement import Measurement
from ..result import Estimate


def blended(first: Estimate, second: Estimate) -> Estimate:
    """Average two estimates. With expected NMSEs a ≤ b and squared distance d, the worse has weight (a − b + d)/2d.

    If d exceeds a + b, b is raised to d − a. The weight is never negative. Apart from `channel` and `expected_nmse`,
    the fields are those of the better estimate.
    """
    best, other = sorted((first, second), key=lambda each: each.expected_nmse)
    if not 0 < (own := best.expected_nmse) < 1 or not best.channel.any():
        return best
    distance = energy(other.channel - best.channel) * (1 - own) / energy(best.channel) + 1e-300
    others = max(other.expected_nmse, distance - own)
    weight = max((own - others + distance) / (2 * distance), 0.0)
    channel = like(best.channel + weight * (other.channel - best.channel), best.channel)
    return replace(best, channel=channel, expected_nmse=own - weight**2 * distance)


def with_earlier_channel(result: Estimate, prior: Estimate, measurement: Measurement) -> Estimate:
    """Average `result` with the prior's channel, weighted by how well a multiple of that predicts the measurement."""
    if result.pilot_phases is not None:
        measurement = measurement.turned(-result.pilot_phases)
    channel = prior.channel.reshape(result.channel.shape)
    y, predicted = measurement.observations, measurement.observe(measurement.to_cube(channel))
    if result.direct_path is not None:
        y, predicted = (each - each.mean(axis=2, keepdims=True) for each in (y, predicted))
    if not (energy(predicted) and result.channel.any() and result.expected_nmse < 1):
        return result
    factor = np.vdot(predicted, y) / energy(predicted)
    channel, noise = like(factor * channel, result.channel), result.noise_variance * y.size
    missed = (energy(y - factor * predicted) - noise) / max(energy(y) - noise, 1e-3 * energy(y))
    distance = energy(channel - result.channel) * (1 - result.expected_nmse) / energy(result.channel)
    # The prior's error can be measured only relative to the new estimate, so it never counts as the better one.
    error = np.nanmax([prior.expected_nmse, missed, distance - result.expected_nmse, result.expected_nmse])
    return blended(result, Estimate(channel=channel, expected_nmse=float(error)))
