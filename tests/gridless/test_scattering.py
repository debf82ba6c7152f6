"""Gridless on channels with diffuse scattering, and on paths whose amplitudes are not constant."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.constants import speed_of_light

from fresnelops.operators import Aperture, point_sources, responses
from fresnelops.scenarios import ArrayScenario, ClusteredArrayScenario, ClusteredRisScenario, nmse
from fresnelops.solvers import ArrayMeasurement, Gridless, RisMeasurement, Solver, estimate

NO_LINE_OF_SIGHT = {"k_factor_db": -np.inf, "clusters": 19}
LINE = ClusteredArrayScenario(elements=128, pilots=64)
BAND = LINE.but(subcarriers=16, subcarrier_spacing_hz=4e6)


def decibels(value):
    return 10 * np.log10(value)


def normal(rng, *shape):
    return rng.normal(scale=0.5**0.5, size=(*shape, 2)).view(complex)[..., 0]


def observed(rng, channel, outputs, snr_db, **known):
    combiner = np.exp(2j * np.pi * rng.random((len(channel), outputs)))
    y = combiner.conj().T @ channel
    y = y + normal(rng, *y.shape) * np.sqrt(np.mean(abs(y) ** 2) / 10 ** (snr_db / 10))
    return ArrayMeasurement(y=y, combiner=combiner, carrier_hz=28e9, **known)


@pytest.mark.parametrize(
    ("scenario", "gain_db"),
    [
        (LINE.but(**NO_LINE_OF_SIGHT, pilots=96), 0.7),
        (LINE.but(elements=(12, 16), pilots=96), 0.2),
        (LINE.but(**NO_LINE_OF_SIGHT, pilot_kind="subsampled-dft", pilots=96), 0.7),
        pytest.param(BAND.but(**NO_LINE_OF_SIGHT), 1.5, marks=pytest.mark.slow),
        (ClusteredRisScenario(), 0.5),
        (ClusteredRisScenario(**NO_LINE_OF_SIGHT, direct_path_db=10), 1),
        pytest.param(
            ClusteredRisScenario(elements=64, pilots=32, bs_antennas=(2, 4), subcarriers=6, subcarrier_spacing_hz=1e7),
            0.5,
            marks=pytest.mark.slow,
        ),
    ],
)
def test_a_spectrum_beats_a_white_diffuse_channel_and_predicts_its_error(scenario, gain_db):
    draws = [scenario.draw(seed=3, trial=trial) for trial in range(4)]
    results = [estimate(draw.measurement) for draw in draws]
    errors = np.array([nmse(result.channel, draw.channel) for result, draw in zip(results, draws, strict=True)])
    white = [nmse(estimate(draw.measurement, Gridless(spectrum_solver=None)).channel, draw.channel) for draw in draws]
    assert decibels(np.mean(white) / errors.mean()) > gain_db
    assert abs(decibels(np.mean([result.expected_nmse for result in results]) / errors.mean())) < 3
    assert (errors < [1.5 * result.nmse_bound for result in results]).all()


@pytest.mark.parametrize("spacing_hz", [2e6, 3e7, 2e8], ids=["alike", "apart", "squint"])
@pytest.mark.slow
def test_a_band_does_as_well_as_its_subcarriers_one_by_one(spacing_hz):
    joint, alone = [], []
    for trial in range(3):
        draw = LINE.but(subcarriers=4, subcarrier_spacing_hz=spacing_hz).draw(seed=4, trial=trial)
        whole = draw.measurement
        known = {"subcarrier_hz": None, "spacing_m": whole.aperture.spacing_m}
        each = [
            replace(whole, y=y, carrier_hz=hz, **known) for y, hz in zip(whole.y.T, whole.subcarrier_hz, strict=True)
        ]
        joint.append(nmse(estimate(whole).channel, draw.channel))
        alone.append(nmse(np.transpose([estimate(one).channel for one in each]), draw.channel))
    assert decibels(np.mean(joint) / np.mean(alone)) < 0.3


def test_no_tapers_are_fitted_where_a_spectrum_is_far_ahead():
    """They would take ten times as long as the rest."""

    class Refusing(Solver):
        def steps(self, problem):
            pytest.fail("tapers were fitted")

    draw = BAND.but(**NO_LINE_OF_SIGHT).draw(seed=3)
    assert estimate(draw.measurement, Gridless(solver=Refusing())).spectrum is not None


@pytest.mark.parametrize("k_factor_db", [0, 10])
def test_the_diffuse_share_is_what_the_line_of_sight_leaves(k_factor_db):
    scenario = BAND.but(k_factor_db=k_factor_db, partly_visible=0)
    shares = [estimate(scenario.draw(seed=1, trial=trial).measurement).diffuse_share for trial in range(3)]
    assert np.mean(shares) == pytest.approx(1 / (1 + 10 ** (k_factor_db / 10)), rel=0.35)


def test_a_few_paths_have_no_diffuse_share_and_a_white_channel_has_no_spectrum():
    rng, few = np.random.default_rng(0), estimate(ArrayScenario(snr_db=25).draw(seed=1).measurement)
    assert few.spectrum is None
    assert few.diffuse_share < 0.01
    white = estimate(observed(rng, normal(rng, 64), 160, 20))
    assert white.spectrum is None
    assert white.diffuse_share > 0.9


def cluster(rng, aperture, angle, vertical_angle=0.0):
    """The sum of many plane waves around one direction."""
    angles, verticals = np.array([[angle], [vertical_angle]]) + 0.03 * rng.normal(size=(2, 60))
    return normal(rng, 60) @ responses(aperture, point_sources(aperture, angles, np.inf, verticals))


@pytest.mark.parametrize("order", "CF")
def test_the_spectrum_has_each_cluster_at_its_direction_and_delay(order):
    rng, aperture, offsets_hz = np.random.default_rng(0), Aperture((10, 16), 28e9), 4e6 * np.arange(-6, 6)
    clusters = {20e-9: (0.4, -0.3), 80e-9: (-0.5, 0.1)}
    channel = sum(
        np.outer(
            cluster(rng, aperture, *angles).reshape(10, 16).ravel(order), np.exp(-2j * np.pi * delay_s * offsets_hz)
        )
        for delay_s, angles in clusters.items()
    )
    channel += np.outer(cluster(rng, aperture, 0.0).reshape(10, 16).ravel(order), np.ones(12))
    known = {"array_shape": (10, 16), "element_order": order, "subcarrier_hz": 28e9 + offsets_hz}
    spectrum = estimate(observed(rng, channel, 80, 30, **known), Gridless(most_paths=4)).spectrum
    assert spectrum.power.shape[1:] == (len(spectrum.curvatures), 20, 32)
    assert np.isnan(spectrum.bs_angles).all()
    for delay_s, angles in clusters.items():
        cells = spectrum.power[abs(spectrum.delays_s - delay_s) < 3e-9].sum(axis=(0, 1))
        row, column = np.unravel_index(cells.argmax(), cells.shape)
        assert (spectrum.angles[column], spectrum.vertical_angles[row]) == pytest.approx(angles, abs=0.15)


def test_the_spectrum_has_each_cluster_at_its_direction_at_the_base_station():
    rng, ris, bs = np.random.default_rng(0), Aperture(128, 28e9), Aperture(8, 28e9)
    arrivals = responses(bs, point_sources(bs, [0.55, -0.3], np.inf))
    channel = arrivals.T @ [cluster(rng, ris, angle) for angle in (-0.4, 0.6)]
    phases = np.exp(2j * np.pi * rng.random((128, 64)))
    y = channel @ phases + 5 * normal(rng, 8, 64)
    spectrum = estimate(RisMeasurement(y=y, ris_phases=phases, carrier_hz=28e9), Gridless(most_paths=3)).spectrum
    for bs_angle, angle in ((0.55, -0.4), (-0.3, 0.6)):
        cells = spectrum.power[abs(spectrum.bs_angles - bs_angle) < 0.02].sum(axis=(0, 1, 2))
        assert np.average(spectrum.angles, weights=cells) == pytest.approx(angle, abs=0.05)


def two_sources(rng, range_m, frequencies_hz):
    """Elements × sources × subcarriers of exact waves on a line of 128, and each element's distance over the range."""
    cosines, positions = rng.uniform(-0.7, 0.7, 2), Aperture(128, 28e9).positions_m[0][:, None]
    distances = np.sqrt(range_m**2 - 2 * range_m * positions * cosines + positions**2)
    return np.exp(-2j * np.pi * distances[..., None] * frequencies_hz / speed_of_light), distances / range_m


def test_amplitudes_that_fall_with_distance_cost_no_accuracy():
    errors = []
    for seed in range(4):
        waves, distances = two_sources(np.random.default_rng(seed), 2.0, np.array([28e9]))
        for channel in (waves[..., 0].sum(axis=1), (waves[..., 0] / distances).sum(axis=1)):
            errors.append(nmse(estimate(observed(np.random.default_rng(seed), channel, 64, 45)).channel, channel))
    assert decibels(np.mean(errors[1::2]) / np.mean(errors[::2])) < 2


def test_an_amplitude_that_varies_smoothly_over_the_band_keeps_its_delay_and_takes_few_unknowns():
    errors, places = [], np.linspace(-1, 1, 32)
    for seed in range(3):
        rng, band = np.random.default_rng(seed), 28e9 + 5e7 * places
        channel = (two_sources(rng, 20.0, band)[0] * [1 + 0.4 * places, 1 - 0.3 * places**2]).sum(axis=1)
        result = estimate(observed(rng, channel, 64, 30, subcarrier_hz=band))
        assert all(path.delay_s is not None for path in result.paths[:2])
        errors.append(nmse(result.channel, channel))
    assert np.mean(errors) < 0.4 * (2 * 32) / (32 * 64) / 1e3  # of what a free gain on each subcarrier would cost


def test_only_a_diffuse_solver_can_learn_the_spectrum():
    with pytest.raises(ValueError, match="spectrum_solver must be a DiffuseSBL or None"):
        Gridless(spectrum_solver="sbl")


def test_noiseless_rich_data_with_spare_pilots_are_fitted_exactly():
    draw = LINE.but(elements=(4, 8), pilots=70, snr_db=np.inf, known_noise=True, k_factor_db=-np.inf, clusters=1).draw(
        141
    )
    assert nmse(estimate(draw.measurement).channel, draw.channel) < 1e-10


def test_a_strong_direct_path_is_found_with_a_dozen_pilots():
    scenario = ClusteredRisScenario(elements=32, pilots=12, bs_antennas=1, direct_path_db=25, **NO_LINE_OF_SIGHT)
    for draw in (scenario.draw(seed=1, trial=trial) for trial in range(4)):
        result = estimate(draw.measurement, Gridless(effort=2))
        assert result.direct_path is not None
        assert nmse(result.channel, draw.channel) < 3
