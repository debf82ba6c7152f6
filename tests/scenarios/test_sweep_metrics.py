"""The rate, the position error and users' own metrics: their values, and their columns in a sweep."""

from dataclasses import replace

import numpy as np
import pytest

from fresnelops.scenarios import (
    ArrayScenario,
    ClusteredRisScenario,
    RisScenario,
    Sweep,
    achievable_rate,
    position_bound,
    position_error,
    run_sweep,
)
from fresnelops.solvers import Estimate, configure, estimate

NEAR = {"elements": 32, "pilots": 24, "range_m": (0.3, 0.6), "visible": 1, "snr_db": 30}
SMALL = Sweep(scenario="array", trials=2, methods=["ls", "crb"], settings=NEAR | {"paths": 2})


def test_an_arrays_rate_is_that_of_a_matched_filter_on_each_subcarrier():
    trial = ArrayScenario(**NEAR, subcarriers=3, subcarrier_spacing_hz=1e8).draw()
    half = trial.channel * (np.arange(32) < 16)[:, None]
    for result, captured in ((None, trial.channel), (Estimate(channel=2j * half), half)):
        expected = np.log2(1 + np.sum(abs(captured) ** 2, axis=0) / trial.noise_variance).mean()
        assert achievable_rate(trial, result) == pytest.approx(expected)


def test_a_surfaces_rate_keeps_to_its_bits_its_true_states_and_the_direct_path():
    states = {"phase_bits": 1, "state_loss_db": 3, "state_dispersion_deg": 40, "known_states": False}
    trial = RisScenario(**NEAR, **states, bs_antennas=2, subcarriers=2, direct_path_db=10).draw()
    result = Estimate(channel=trial.channel, direct_path=trial.direct_path)
    chosen = configure(result, 1)
    received = np.einsum("mnf,nf->mf", trial.channel, trial.ris_states[chosen.codes]) + trial.direct_path
    powers = abs(np.sum(chosen.combiner.conj() * received, axis=0)) ** 2
    assert achievable_rate(trial, result) == pytest.approx(np.log2(1 + powers / trial.noise_variance).mean())
    assert achievable_rate(trial, result) < achievable_rate(trial)


@pytest.mark.parametrize(
    "scenario",
    [
        ArrayScenario(elements=(4, 8), subarrays=1),
        RisScenario(),
        RisScenario(elements=(4, 8), subarrays=1, bs_curved=True, bs_antennas=1, bs_paths=1, subcarriers=2),
        RisScenario(layout="cylinder", bs_curved=True),
    ],
)
def test_the_true_paths_have_no_position_error(scenario):
    for trial in map(scenario.draw, range(3)):
        assert position_error(trial, Estimate(channel=trial.channel, paths=trial.paths)) == pytest.approx(0, abs=1e-6)


def test_the_position_error_is_in_metres_and_undefined_without_a_position():
    trial = ArrayScenario().draw()
    path = trial.paths[0]

    def error(*paths):
        return position_error(trial, Estimate(channel=trial.channel, paths=paths))

    assert error(replace(path, range_m=path.range_m + 2), replace(path, gain=path.gain / 9)) == pytest.approx(2)
    assert error(replace(path, range_m=None, curvature=path.curvature / 2)) == pytest.approx(path.range_m)
    assert error(replace(path, range_m=np.inf)) == np.inf
    assert np.isnan(error())
    blocked = ClusteredRisScenario(elements=8, clusters=1, rays=1, bs_k_factor_db=-np.inf).draw()
    assert np.isnan([position_error(blocked, Estimate(channel=blocked.channel, paths=(path,)))]).all()
    assert np.isnan(position_bound(blocked))


@pytest.mark.parametrize(
    "scenario",
    [ArrayScenario(**NEAR, paths=1), RisScenario(**NEAR | {"range_m": (1, 2)}, paths=1, bs_paths=1, bs_antennas=2)],
)
def test_gridless_attains_the_position_bound(scenario):
    trials = [scenario.draw(1, trial) for trial in range(40)]
    ratios = [position_error(trial, estimate(trial.measurement)) / position_bound(trial) for trial in trials]
    assert 0.75 < np.sqrt(np.mean(np.square(ratios))) < 1.3


def test_a_users_antennas_lower_the_position_bound_and_too_few_pilots_make_it_infinite():
    group = ArrayScenario(**NEAR, paths=1, user_antennas=4).draw_group()
    combined = sum(position_bound(trial) ** -2 for trial in group) ** -0.5
    assert position_bound(group, "same-user") == pytest.approx(combined, rel=0.1)
    assert position_bound(ArrayScenario(**NEAR | {"pilots": 3}, paths=2).draw()) == np.inf


def peak(trial, result):
    value = abs(result.channel).max()
    result.channel[:] = trial.channel[:] = 0  # which nothing else must see
    return value


def broken(trial, result):
    return result.channel


def test_metrics_become_columns_and_one_that_fails_spoils_nothing_else(tmp_path):
    sweep = SMALL.but(metrics=[peak, broken, "rate", "position_error"], methods=["ls", "omp", "crb"])
    rows = run_sweep(sweep, tmp_path, jobs=0, progress=False).set_index(["method", "trial"])
    trial = sweep.scenario_at({}).draw(0, 1)
    result, row = estimate(trial.measurement, "omp"), rows.loc["omp", 1]
    expected = [achievable_rate(trial, result), achievable_rate(trial), position_error(trial, result)]
    assert list(row[["rate", "rate_true", "position_error"]]) == pytest.approx(expected)
    assert row["position_bound"] == rows.loc[("crb", 1), "position_bound"] == pytest.approx(position_bound(trial))
    assert row["peak"] == pytest.approx(abs(result.channel).max())
    assert row["metric_error"].startswith("broken: TypeError: expected one real number")
    assert rows["broken"].isna().all()
    assert rows["nmse"].notna().all()


@pytest.mark.parametrize(
    ("metrics", "message"),
    [
        (["rates"], "did you mean 'rate'"),
        (["rate", "mine:rate"], "two metrics"),
        (["mine:nmse"], "name of another column"),
        (["mine:snr_db"], "name of another column"),
        (["beamforming_gain"], "recorded by every sweep"),
        ([lambda trial, result: 0], "defined with def"),
        (["math:sqrt"], r"f\(trial, result\)"),
    ],
)
def test_a_wrong_metric_is_named_before_any_work(tmp_path, metrics, message):
    with pytest.raises(ValueError, match=message):
        run_sweep(SMALL.but(metrics=metrics, settings={}, vary={"snr_db": [0]}), tmp_path / "out")
    assert not (tmp_path / "out").exists()
