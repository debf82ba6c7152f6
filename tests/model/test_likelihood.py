"""The noise, the diffuse channel and the likelihood, against dense Gaussian formulas."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse
from scipy.linalg import block_diag

from benchmarks.links import Link
from fresnelops.operators import Dense, as_operator
from fresnelops.scenarios import nmse
from fresnelops.solvers.channel.gridless.plan import bare_model, observations_of
from fresnelops.solvers.model import Fit, PilotModes
from fresnelops.solvers.model.covariance import Covariance, Residual
from fresnelops.solvers.model.diffuse import DiffusePosterior

RAYLEIGH = Link(shape=(1, 48), paths=0, bs_paths=0)


def without_paths(measurement, thorough=True):
    data = observations_of(measurement, thorough)
    return Fit.of(bare_model(measurement), Covariance(data, 1.0, np.zeros(data.rank + 1)))


@pytest.mark.parametrize("kind", ["phases", "on-off", "symmetric"])
@pytest.mark.parametrize("pilots", [5, 48, 49, 50, 130])
def test_modes_factor_the_pilots_into_orthogonal_rows(kind, pilots):
    sensing = replace(RAYLEIGH, kind=kind, pilots=pilots).draw().measurement.sensing
    modes = PilotModes(sensing, needed=True)
    rows = modes.observe(np.eye(48, dtype=complex)).T
    np.testing.assert_allclose(modes.basis @ rows, sensing.to_dense(), atol=1e-9)
    np.testing.assert_allclose(rows @ rows.conj().T, np.diag(modes.strengths * modes.mean_strength), atol=1e-7)
    np.testing.assert_allclose(modes.back_project(np.eye(len(modes)), np.dtype(complex)), rows.conj(), atol=1e-9)
    assert np.linalg.norm(modes.to_modes(np.ones(pilots, complex))) ** 2 == pytest.approx(pilots)


def test_large_pilots_have_the_modes_of_their_matrix():
    matrix = np.random.default_rng(0).choice([0.0, 1.0], (20, 60_000))
    expected = np.linalg.eigvalsh(matrix @ matrix.T)
    for sensing in (Dense(matrix), as_operator(matrix) @ as_operator(sparse.eye(60_000))):
        modes = PilotModes(sensing)
        np.testing.assert_allclose(modes.strengths * modes.mean_strength, expected, rtol=1e-9)


def test_the_likelihood_is_the_dense_gaussian_one():
    measurement = replace(RAYLEIGH, antennas=3, pilots=70, snr_db=10).draw().measurement
    residual = without_paths(measurement).residual
    data, covariance = residual.data, residual.covariance
    assert (data.rank, data.spare_count) == (0, 3 * 21)
    sensing, y = measurement.sensing.to_dense(), measurement.y.ravel() / data.scale
    gram = sensing @ sensing.conj().T / data.modes.mean_strength

    def dense_nats(noise, power):
        matrix = block_diag(*[noise * np.eye(70) + power * gram] * 3)
        return np.vdot(y, np.linalg.solve(matrix, y)).real + np.linalg.slogdet(matrix)[1]

    unfitted = Residual(data, residual.parts, np.zeros(1))
    best = unfitted.covariance.noise, unfitted.covariance.powers[0]
    assert unfitted.nats() == pytest.approx(dense_nats(*best), abs=1e-6)
    assert all(
        dense_nats(*np.multiply(best, step)) > unfitted.nats() for step in ([1.1, 1], [0.9, 1], [1, 1.1], [1, 0.9])
    )
    assert covariance.noise == pytest.approx(best[0], rel=0.02)


@pytest.mark.parametrize(
    "link",
    [
        pytest.param(replace(RAYLEIGH, antennas=1, pilots=300), id="spare pilots"),
        pytest.param(replace(RAYLEIGH, antennas=4, pilots=48, kind="symmetric"), id="pilots of low rank"),
        pytest.param(replace(RAYLEIGH, bs_paths=2, pilots=32, kind="dft"), id="spare BS directions"),
        pytest.param(replace(RAYLEIGH, antennas=64, pilots=44, snr_db=3), id="spread of singular values"),
    ],
)
def test_the_noise_is_learned_from_whatever_shows_it(link):
    for trial in range(3):
        draw = link.draw(trial=trial)
        fit = without_paths(draw.measurement)
        posterior = DiffusePosterior(fit)
        assert posterior.noise * fit.data.scale**2 == pytest.approx(draw.noise_variance, rel=0.3)


@pytest.mark.parametrize("thorough", [True, False], ids=["exact modes", "iterated"])
@pytest.mark.parametrize("pilots", [70, 110])
def test_without_paths_the_posterior_is_the_lmmse_estimate(thorough, pilots):
    draw = replace(RAYLEIGH, shape=(1, 128), pilots=pilots, known_noise=True).draw()
    fit = without_paths(draw.measurement, thorough)
    assert (fit.data.modes.basis is not None) == thorough
    posterior = DiffusePosterior(fit)
    beams, rows = posterior.added_to(fit.model.channel, 0.0)
    channel = draw.measurement.from_cube(fit.data.scale * beams @ rows)
    assert nmse(channel, draw.ridge()) < 1e-4
    assert posterior.error * fit.data.scale**2 == pytest.approx(np.sum(abs(channel - draw.channel) ** 2), rel=0.25)
