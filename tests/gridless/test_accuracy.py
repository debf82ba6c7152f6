"""What gridless promises on simulated links: errors near the bound, and an honest account of them."""

from dataclasses import replace

import numpy as np
import pytest

from fresnelops.operators import point_sources, responses
from fresnelops.scenarios import ArrayScenario, RisScenario, cramer_rao_bound, nmse
from fresnelops.solvers import ArrayMeasurement, estimate

RIS, ARRAY = RisScenario(gains="equal-power"), ArrayScenario()


def decibels(value):
    return 10 * np.log10(value)


def run(scenario, trials=7):
    draws = [scenario.draw(seed=1, trial=trial) for trial in range(trials)]
    return [(draw, estimate(draw.measurement)) for draw in draws]


NEAR_THE_BOUND = {
    "cascade": RIS,
    "half visible": RIS.but(visible=0.5),
    "60 dB": RIS.but(snr_db=60),
    "endfire": RIS.but(max_angle_deg=90),
    "16 pilots": RIS.but(pilots=16),
    "no hints": RIS.but(hints=False),
    "seven subarrays": RIS.but(elements=100, subarrays=7),
    "edges anywhere": RIS.but(visibility="interval", visible=0.6),
    "curved hop": RIS.but(bs_curved=True),
    "two antennas": RIS.but(bs_antennas=2),
    "wide spacing": RIS.but(spacing_m=0.009),
    "one bit": RIS.but(phase_bits=1),
    "two bits": RIS.but(phase_bits=2),
    "on and off": RIS.but(pilot_kind="on-off"),
    "DFT rows": RIS.but(pilot_kind="dft", pilots=96),
    "selection": RIS.but(pilot_kind="selection"),
    "pilots as an operator": RIS.but(pilot_kind="subsampled-dft"),
    "wideband cascade": RIS.but(subcarriers=4, subcarrier_spacing_hz=2e8),
    "planar cascade": RIS.but(elements=(16, 16), subarrays=(2, 2), bs_antennas=(4, 4), range_m=(0.5, 1)),
    "array": ARRAY,
    "array endfire": ARRAY.but(max_angle_deg=90),
    "array selection": ARRAY.but(pilot_kind="selection"),
    "RF chains": ARRAY.but(rf_chains=8),
    "uneven subcarriers": ARRAY.but(subcarrier_hz=(27.7e9, 27.83e9, 28.02e9, 28.1e9, 28.37e9)),
    "planar array": ARRAY.but(elements=(16, 24), subarrays=(2, 2), range_m=(0.6, 1.2), snr_db=20),
}


SLOW_LINKS = {"edges anywhere", "seven subarrays", "wideband cascade", "on and off"}


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (name in SLOW_LINKS)) for name in NEAR_THE_BOUND]
)
def test_median_error_is_near_the_bound_and_near_its_own_prediction(name):
    runs = run(NEAR_THE_BOUND[name])
    errors = np.array([nmse(result.channel, draw.channel) for draw, result in runs])
    assert decibels(np.median(errors / [cramer_rao_bound(draw) for draw, _ in runs])) < 3
    assert abs(decibels(np.median(errors / [result.expected_nmse for _, result in runs]))) < 3
    assert 0.85 < np.median([result.noise_variance / draw.noise_variance for draw, result in runs]) < 1.15
    assert all(result.direct_path is None for _, result in runs)


@pytest.mark.parametrize(
    "scenario",
    [
        pytest.param(RIS, marks=pytest.mark.slow),
        ARRAY,
        pytest.param(RIS.but(bs_curved=True, bs_paths=1), marks=pytest.mark.slow),
    ],
)
def test_noiseless_data_are_fitted_exactly(scenario):
    errors = [nmse(result.channel, draw.channel) for draw, result in run(scenario.but(snr_db=np.inf), 3)]
    assert decibels(np.median(errors)) < (-60 if scenario is not RIS and scenario is not ARRAY else -120)


@pytest.mark.parametrize("scenario", [pytest.param(RIS, marks=pytest.mark.slow), ARRAY.but(snr_db=25)])
def test_gradual_shadows_are_followed(scenario):
    runs = run(scenario.but(visibility="gradual", visible=0.6), 3)
    errors = np.array([nmse(result.channel, draw.channel) for draw, result in runs])
    on_grid = [nmse(estimate(draw.measurement, "omp").channel, draw.channel) for draw, _ in runs]
    assert decibels(errors.mean() / np.mean(on_grid)) < -2
    assert abs(decibels(np.median(errors / [result.expected_nmse for _, result in runs]))) < 4
    strongest = [path for _, result in runs for path in result.paths[:3]]
    assert any(((path.visibility > 0.2) & (path.visibility < 0.8)).sum() > 10 for path in strongest)


@pytest.mark.parametrize("level_db", [-20, 0, 40])
@pytest.mark.parametrize("settings", [{}, {"pilot_kind": "on-off"}, {"subcarriers": 3}])
def test_a_direct_path_is_found_and_kept_out_of_the_channel(level_db, settings):
    runs = run(RIS.but(direct_path_db=level_db + 10 * ("pilot_kind" in settings), **settings), 3)
    assert decibels(np.median([nmse(result.channel, draw.channel) for draw, result in runs])) < -32
    assert decibels(np.median([nmse(result.direct_path, draw.direct_path) for draw, result in runs])) < -10


@pytest.mark.parametrize("scenario", [RIS, ARRAY.but(snr_db=25), RIS.but(subcarriers=4, subcarrier_spacing_hz=2e8)])
def test_paths_lie_within_their_standard_errors(scenario):
    scores, outlines = {}, []
    for draw, result in run(scenario, 12):
        true = draw.paths[0]
        found = min(result.paths, key=lambda path: abs(path.angle - true.angle) - 0.01 * abs(path.gain / true.gain))
        outlines.append(np.mean(abs(found.visibility - true.visibility)))
        if found.delay_s is not None:  # an alias of the delay also turns the gain, here by half a turn
            periods = round((found.delay_s - true.delay_s) * 2e8)
            found = replace(found, delay_s=found.delay_s - periods / 2e8, gain=found.gain * (-1) ** periods)
        for name, error in found.standard_errors.items():
            scores.setdefault(name, []).append(abs(getattr(found, name) - getattr(true, name)) / error)
    assert {"angle", "curvature", "gain", "range_m" if isinstance(scenario, ArrayScenario) else "bs_angle"} <= set(
        scores
    )
    assert np.percentile(outlines, 80) < 0.01
    for name, values in scores.items():
        assert 0.2 < np.median(values) < 1.8, name


def observed(channel, snr_db, seed=0, outputs=128, **known):
    rng = np.random.default_rng(seed)
    combiner = np.exp(2j * np.pi * rng.random((len(channel), outputs)))
    clean = combiner.conj().T @ channel
    variance = np.mean(abs(clean) ** 2) / 10 ** (snr_db / 10)
    y = clean + np.sqrt(variance / 2) * (rng.normal(size=clean.shape) + 1j * rng.normal(size=clean.shape))
    return ArrayMeasurement(y=y, combiner=combiner, carrier_hz=28e9, **known), variance


def waves(angles, ranges, **options):
    aperture = ARRAY.draw().measurement.aperture
    return responses(aperture, point_sources(aperture, angles, ranges), **options).T


@pytest.mark.parametrize(
    ("angles", "gains", "lit"),
    [
        pytest.param([0.2, 0.208], [1, 0.8j], slice(None), id="a beamwidth apart"),
        pytest.param([0.2, -0.5], [1, 0.03], slice(None), id="30 dB down"),
        pytest.param([0.2, -0.5], [1, 1], slice(96, 128), id="one subarray"),
        pytest.param([0.999, -0.3], [1, 1], slice(None), id="endfire"),
    ],
)
def test_hard_pairs_of_paths(angles, gains, lit):
    pair = waves(angles, [12.0, 20.0]) * gains
    channel = pair[:, 0].copy()
    channel[lit] += pair[lit, 1]
    result = estimate(observed(channel, 30, subarrays=8)[0])
    assert len(result.paths) == 2
    assert decibels(nmse(result.channel, channel)) < -40


BAND_HZ = 28e9 + 1e8 * (np.arange(8) - 3.5)


def test_gains_that_follow_no_delay_get_one_per_subcarrier():
    gains = np.random.default_rng(1).normal(size=(8, 6)).view(complex)
    channel = np.stack(
        [waves([-0.4, 0.1, 0.6], 15.0, frequency_hz=hz) @ row for hz, row in zip(BAND_HZ, gains, strict=True)], 1
    )
    result = estimate(observed(channel, 20, outputs=64, subcarrier_hz=BAND_HZ)[0])
    assert [path.delay_s for path in result.paths] == [None] * 3
    assert decibels(nmse(result.channel, channel)) < -30


def test_a_channel_simulated_without_squint_is_recognised():
    channel = waves([-0.7, 0.1, 0.6], 15.0) @ np.exp(-2j * np.pi * np.outer([1e-9, 3e-9, -2e-9], BAND_HZ))
    result = estimate(observed(channel, 20, outputs=64, subcarrier_hz=BAND_HZ)[0])
    assert len(result.paths) == 3
    assert decibels(nmse(result.channel, channel)) < -35


@pytest.mark.parametrize("scenario", [pytest.param(RIS, marks=pytest.mark.slow), ARRAY.but(elements=128)])
def test_far_more_pilots_than_elements_keep_lowering_the_error_under_shadows(scenario):
    errors = []
    for pilots in (200, 2000):
        runs = run(scenario.but(pilots=pilots, visibility="gradual", hints=False), 3)
        errors.append(np.mean([nmse(result.channel, draw.channel) for draw, result in runs]))
        assert abs(decibels(errors[-1] / np.mean([result.expected_nmse for _, result in runs]))) < 5
        assert all(0.7 < result.noise_variance / draw.noise_variance < 1.4 for draw, result in runs)
    assert decibels(errors[1] / errors[0]) < -6


def failures(scenario, trials):
    draws = [scenario.draw(seed=2027, trial=trial) for trial in trials]
    return sum(nmse(estimate(draw.measurement).channel, draw.channel) > 0.01 for draw in draws)


@pytest.mark.slow
def test_restarts_recover_what_a_greedy_search_loses():
    # Without restarts, 18 of these trials fail.
    assert failures(RIS.but(pilots=16), range(60)) <= 5


@pytest.mark.slow
def test_starts_from_coinciding_spectra_recover_cascades_with_very_few_pilots():
    # Without those starts all six fail, whatever the other restarts do.
    assert failures(RIS.but(pilots=12, visible=1), (16, 17, 21, 27, 62, 66)) <= 2


@pytest.mark.parametrize("trial", [15, 20])
@pytest.mark.slow
def test_tapers_on_noiseless_data_do_not_run_away(trial):
    draw = RIS.but(bs_curved=True, bs_paths=1, snr_db=np.inf).draw(seed=1, trial=trial)
    assert decibels(nmse(estimate(draw.measurement).channel, draw.channel)) < -60
