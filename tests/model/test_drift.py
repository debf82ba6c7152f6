"""The banded posterior of a drifting phase, and the prior of the elements' gains, against dense references."""

import numpy as np
import pytest

from fresnelops.solvers.model.drift import PhasePosterior, PhasePrior
from fresnelops.solvers.model.gain_prior import GainPrior


def dense_covariance(prior, count):
    """The trend has a flat prior, for which a very wide one stands in."""
    trend = np.c_[np.ones(count), np.linspace(-0.5, 0.5, count)]
    sums = np.linalg.matrix_power(np.tril(np.ones((count, count))), prior.order)
    return 1e5 * trend @ trend.T + prior.variance * sums @ sums.T


@pytest.mark.parametrize("prior", [PhasePrior(0), PhasePrior(1, 0.01), PhasePrior(2, 1e-4)])
def test_the_phases_are_those_of_gaussian_process_regression(prior):
    rng = np.random.default_rng(0)
    precisions, measured, before = rng.uniform(10, 200, 30), rng.normal(size=30), dense_covariance(prior, 30)
    smoother = np.linalg.solve(before + np.diag(1 / precisions), before).T
    posterior = PhasePosterior(prior, precisions)
    assert posterior.mean(measured)[0] == pytest.approx(smoother @ measured, abs=1e-4)
    assert posterior.covariance_times(np.diag(precisions)) == pytest.approx(smoother, abs=1e-4)
    assert posterior.unknowns == pytest.approx(np.trace(smoother) - 1, rel=0.03)


def test_the_posterior_of_a_gain_is_that_of_numerical_integration():
    prior, measured, noise = GainPrior(1.05, np.array([0.01, 0.09]), 0.2), 0.5 + 0.2j, 0.08
    real, imaginary = np.meshgrid(*2 * [np.linspace(-2, 2, 801)])
    density = np.exp(-((real - 1.05) ** 2) / 0.02 - imaginary**2 / 0.18)
    gains, weights = np.append(real + 1j * imaginary, 0), np.append(0.8 * density / density.sum(), 0.2)
    weights *= np.exp(-(abs(measured - gains) ** 2) / noise) / noise
    mean = np.average(gains, weights=weights)
    found = prior.given(np.array([measured]), np.array([noise]))[0]
    assert found.mean[0] == pytest.approx(mean)
    assert found.variance[0] == pytest.approx(np.average(abs(gains - mean) ** 2, weights=weights))
    assert found.dead[0] == pytest.approx(weights[-1] / weights.sum())
    assert found.nats == pytest.approx(-np.log(weights.sum()))
