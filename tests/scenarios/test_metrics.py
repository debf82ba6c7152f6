"""Figures of merit on cases whose values are known."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.links import Link
from fresnelops.scenarios import ArrayScenario, RisScenario, beamforming_gain, holdout, nmse, visibility_error
from fresnelops.scenarios.report import describe_holdout
from fresnelops.solvers import Estimate


def test_nmse_holds_at_physical_scale_in_single_precision():
    truth = np.full(4, 1e-25, np.complex64)
    assert nmse(1.1 * truth, truth) == pytest.approx(0.01, rel=1e-4)
    with pytest.raises(ValueError, match="must agree"):
        nmse(truth[:, None], truth)


def test_an_arrays_beamforming_gain_is_the_squared_correlation():
    trial = ArrayScenario().draw()
    half = trial.channel * (np.arange(256) < 128)
    assert beamforming_gain(trial.measurement, 3j * half, trial.channel) == pytest.approx(1 - nmse(half, trial.channel))
    assert beamforming_gain(trial.measurement, 0 * half, trial.channel) == 0


def test_a_surface_with_a_quarter_of_its_phases_reversed_gets_a_quarter_of_the_power():
    trial = RisScenario(paths=1, bs_paths=1, visible=1).draw()
    wrong = trial.channel * np.where(np.arange(128) < 32, -1, 1)
    assert beamforming_gain(trial.measurement, wrong, trial.channel) == pytest.approx(0.25)


def test_visibility_error_matches_paths_by_angle_and_weighs_them_by_power():
    trial = RisScenario(gains="equal-power", visible=1).draw()
    first, *others = trial.paths
    found = [*others[::-1], replace(first, angle=first.angle + 2.001, visibility=np.arange(128) >= 32)]
    share = abs(first.gain) ** 2 / sum(abs(path.gain) ** 2 for path in trial.paths)
    assert visibility_error(trial.measurement, found, trial.paths) == pytest.approx(share / 4)
    assert np.isnan(visibility_error(trial.measurement, (), trial.paths))


@pytest.mark.parametrize(
    "scenario",
    [
        RisScenario(snr_db=10, direct_path_db=20, subcarriers=2, phase_bits=1),
        ArrayScenario(snr_db=10, rf_chains=4, subcarriers=8),
        ArrayScenario(snr_db=10, pilot_kind="subsampled-dft", subcarriers=8),
    ],
)
def test_the_truth_predicts_unseen_pilots_down_to_the_noise(scenario):
    trial = scenario.draw()
    truth = Estimate(channel=trial.channel, direct_path=trial.direct_path, noise_variance=trial.noise_variance)
    check = holdout(trial.measurement, lambda _: truth)
    assert (check.prediction_error, check.noise_share) == pytest.approx((1 / 11, 1 / 11), rel=0.12)


def test_holdout_exposes_a_method_that_only_fits_what_it_sees():
    measurement, shown = ArrayScenario(pilots=20, rf_chains=4).draw().measurement, []

    def interpolate(part):
        shown.append(np.isin(measurement.y, part.y))
        return np.linalg.lstsq(part.combiner.conj().T, part.y, rcond=None)[0]

    assert holdout(measurement, interpolate).prediction_error > 0.8
    assert (np.sum(shown, axis=0) == 4).all()
    assert (np.ptp(np.reshape(shown, (5, 5, 4)).astype(int), axis=2) == 0).all()
    with pytest.raises(ValueError, match="5 here"):
        holdout(measurement, interpolate, folds=6)


@pytest.mark.slow
def test_holdout_endorses_no_estimate_against_a_noise_that_is_its_own_misfit():
    link = Link(shape=(16, 16), antennas=1, pilots=256, kind="hadamard", bs_paths=1, snr_db=30)
    draw, white = link.draw(), replace(link, paths=0).draw(seed=1).measurement.y
    y = draw.measurement.y + white * 0.3 * np.linalg.norm(draw.measurement.y) / np.linalg.norm(white)
    check = holdout(measurement := replace(draw.measurement, y=y))
    assert check.prediction_error < 2 * check.noise_share  # the method took the white channel for noise
    assert check.least_noise_share < 2e-3
    assert "all of it may be the estimate's own error" in describe_holdout(check)
    assert "Most of that error" in describe_holdout(holdout(replace(measurement, noise_variance=draw.noise_variance)))


@pytest.mark.parametrize("scenario", [RisScenario(), ArrayScenario(elements=64, pilots=200)])
def test_holdout_endorses_an_estimate_where_the_data_show_the_noise(scenario):
    check = holdout(scenario.draw().measurement)
    assert 0.6 < check.least_noise_share * (1 + 10 ** (scenario.snr_db / 10)) < 1.2
    assert "noise alone gives at least" in describe_holdout(check)
