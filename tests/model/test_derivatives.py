"""Normal equations against finite differences."""

from dataclasses import replace

import numpy as np
import pytest

from fresnelops.operators.waves import CURVATURE
from fresnelops.scenarios import ArrayScenario, RisScenario
from fresnelops.solvers.channel.gridless.plan import Plan, observations_of
from fresnelops.solvers.channel.gridless.search import Search
from fresnelops.solvers.model.covariance import Covariance

RIS = RisScenario(gains="equal-power", snr_db=40)
PLANAR = RIS.but(elements=(8, 12), bs_antennas=(2, 3), subarrays=(2, 2), range_m=(0.3, 0.6))
LINKS = {
    "cascade": RIS,
    "band": RIS.but(subcarriers=3),
    "direct path": RIS.but(direct_path_db=10, pilot_kind="on-off"),
    "plane": PLANAR,
    "plane over a band": PLANAR.but(subcarriers=2),
    "array over a narrow band": ArrayScenario(subcarriers=4, subcarrier_spacing_hz=1e4, snr_db=30),
}


def grown(scenario):
    measurement = scenario.draw().measurement
    search = Search(Plan(measurement, observations_of(measurement, thorough=True), 5, 0))
    return search.grow(search.start)


def weighed(fit, noise, diffuse=0.0):
    return fit.weighed_by(Covariance(fit.data, noise, diffuse * np.arange(fit.data.rank + 1.0, 0, -1)))


def steps_of(fit):
    """Each parameter's standard deviation, and a small step in each."""
    scales = 1 / np.sqrt(fit.normal_equations[0].diagonal())
    return scales, np.minimum(1e-3 * scales, 1e-5)


@pytest.mark.parametrize("name", LINKS)
def test_under_white_noise_the_hessian_is_that_of_the_residual(name):
    fit = weighed(grown(LINKS[name]), 1e-3)
    scales, sizes = steps_of(fit)
    columns = [(fit.moved(-step).residual.parts - fit.moved(step).residual.parts) for step in np.diag(sizes)]
    roots = np.sqrt(fit.covariance.weights[fit.data.group_of])
    jacobian = (np.array(columns) * roots).reshape(len(sizes), -1).T * (scales / (2 * sizes))
    hessian = fit.linearised(fit.model)[0] * np.outer(scales, scales)
    np.testing.assert_allclose(hessian, (jacobian.conj().T @ jacobian).real, atol=1e-3)


@pytest.mark.parametrize("name", LINKS)
@pytest.mark.parametrize(("noise", "diffuse"), [(1e-3, 1e-2), (1e9, 0)], ids=["diffuse channel", "the prior alone"])
def test_the_gradient_is_that_of_the_cost(name, noise, diffuse):
    fit = grown(LINKS[name])
    sizes = steps_of(fit)[1]
    fit = weighed(fit, noise, diffuse)
    slopes = np.array([fit.moved(-step).cost - fit.moved(step).cost for step in np.diag(sizes)]) / 4
    assert abs(slopes).max() > 1e-9
    np.testing.assert_allclose(fit.normal_equations[1] * sizes, slopes, atol=0.01 * abs(slopes).max())


@pytest.mark.parametrize("name", LINKS)
def test_the_matched_field_is_the_slope_and_bend_of_the_misfit_in_the_users_channel(name):
    fit = weighed(grown(LINKS[name]), 1e-3)
    carriers = fit.model.beams @ fit.model.departures.values.transpose(1, 0, 2)
    sensing, variances = fit.data.modes.sensing.to_dense(), 1e-3 * fit.data.noise_gains[fit.data.group_of, None]
    field = (carriers.conj() * (fit.data.joined(fit.residual.parts / variances) @ sensing.conj())).sum(axis=1)
    gains = (abs(fit.data.split(carriers)) ** 2 / variances).sum(axis=1)
    np.testing.assert_allclose(fit.matched_field[0], field, atol=1e-4 * abs(field).max())
    np.testing.assert_allclose(fit.matched_field[1], gains * (abs(sensing) ** 2).sum(axis=0), rtol=1e-6)


@pytest.mark.parametrize("name", ["cascade", "band", "direct path", "plane"])
def test_a_score_test_leaves_the_fits_own_equations(name):
    fit = grown(LINKS[name])
    tested, free = fit.with_model(fit.model), fit.model.free.copy()
    free[len(fit.model.user_paths) + 1 :, CURVATURE] = True
    tested.score_test(fit.model.with_free(free), ~fit.model.free[free])
    (hessian, gradient), scales = fit.normal_equations, steps_of(fit)[0]
    np.testing.assert_allclose((tested.normal_equations[0] - hessian) * np.outer(scales, scales), 0, atol=1e-5)
    np.testing.assert_allclose((tested.normal_equations[1] - gradient) * scales, 0, atol=1e-3)


def test_the_parameters_error_is_the_mean_change_of_the_channel():
    fit, rng = grown(RIS), np.random.default_rng(0)
    steps = rng.multivariate_normal(np.zeros(fit.model.free.sum()), fit.inverse_hessian / 2, 300, method="cholesky")
    changes = [fit.model.plus(1e-3 * step).channel.plus(fit.model.channel, -1).energy / 1e-6 for step in steps]
    assert np.mean(changes) == pytest.approx(fit.parameter_error, rel=0.1)


def test_a_step_past_endfire_keeps_the_wave():
    path = grown(ArrayScenario()).model.user_paths[:1]
    before = path.but(geometry=np.array([[0.9999999, 0, 0, 0.99, 0, 0]]))
    after = before.plus(np.array([2e-7, 0, 0, 0]))
    assert after.geometry[0, 0] < 0
    np.testing.assert_allclose(after.values, before.values, atol=1e-3 * abs(path.gains[0]))


def test_a_model_holds_no_data_and_predicts_other_pilots():
    scenario = RIS.but(paths=2, bs_paths=2)
    draw, fit = scenario.draw(), grown(scenario)
    other = np.exp(2j * np.pi * np.random.default_rng(1).random((128, 20)))
    data = observations_of(replace(draw.measurement, y=draw.channel @ other, ris_phases=other))
    paths = fit.model.user_paths
    model = fit.model.but(paths.but(gains=paths.gains * fit.data.scale / data.scale))
    assert (
        type(fit).of(model, Covariance(data, 1.0, np.zeros(data.rank + 1))).residual.energies.sum() < 1e-3 * data.y.size
    )
