"""Large apertures with users about their own size away, and sizes that grow tenfold."""

from dataclasses import replace

import numpy as np
import pytest

from fresnelops.operators import Aperture, SubsampledDft, point_sources, responses
from fresnelops.operators.rings import covering_rings, ring_count
from fresnelops.operators.waves import DELAY, recentred
from fresnelops.scenarios import ArrayScenario, RisScenario, nmse
from fresnelops.solvers import METHODS, ArrayMeasurement, estimate
from fresnelops.solvers.channel.gridless import scan
from fresnelops.solvers.channel.gridless.moves.band import _with_other_squint, choose_squint
from fresnelops.solvers.channel.gridless.moves.regions import redraw_regions
from fresnelops.solvers.channel.gridless.plan import Plan, bare_model, observations_of
from fresnelops.solvers.channel.gridless.search import Search

COMMON = {"gains": "equal-power", "hints": False, "pilot_kind": "subsampled-dft", "snr_db": 20, "paths": 2}
RIS, ARRAY = RisScenario(bs_paths=2, **COMMON), ArrayScenario(**COMMON)
NEAR = {
    "line, cascade": RIS.but(elements=1024, pilots=256, range_m=(6, 10)),
    "line, array": ARRAY.but(elements=1024, pilots=256, range_m=(6, 10)),
    "plane, cascade": RIS.but(elements=(96, 96), subarrays=(3, 3), pilots=384, range_m=(0.8, 1.2)),
    "oblong, array": ARRAY.but(elements=(128, 24), subarrays=(4, 2), pilots=384, range_m=(0.8, 1.2)),
    "band": ARRAY.but(elements=512, pilots=96, range_m=(3, 5), subcarriers=4, subcarrier_spacing_hz=1e8),
}


def decibels(value):
    return 10 * np.log10(value)


@pytest.mark.parametrize("name", NEAR)
def test_near_users_are_found_without_hints(name):
    trials = [NEAR[name].draw(seed=1, trial=trial) for trial in range(3)]
    assert np.median([decibels(nmse(estimate(each.measurement).channel, each.channel)) for each in trials]) < -28


@pytest.mark.parametrize("min_range_m", [1e-3, 500.0, pytest.param(1e7, marks=pytest.mark.slow)])
def test_a_wrong_range_costs_no_accuracy(min_range_m):
    trials = [NEAR["line, cascade"].draw(seed=2, trial=trial) for trial in range(3)]
    results = [estimate(replace(each.measurement, min_range_m=min_range_m)) for each in trials]
    assert np.median([decibels(nmse(a.channel, b.channel)) for a, b in zip(results, trials, strict=True)]) < -32


@pytest.mark.parametrize(("shape", "dark"), [(2048, np.s_[:, 500:1500]), ((96, 96), np.s_[16:80, 16:80])])
@pytest.mark.slow
def test_a_wave_with_a_blocked_centre_is_one_path(shape, dark):
    aperture, counts = Aperture(shape, 28e9), []
    combiner = SubsampledDft(aperture.elements, 256)
    for seed, angle in enumerate([-0.6, 0.1, 0.45]):
        source = point_sources(aperture, angle, 1.5 * aperture.diameter_m, 0.2 * aperture.planar)
        channel = responses(aperture, source).reshape(aperture.shape)
        channel[dark] = 0
        noise = np.random.default_rng(seed).normal(scale=0.05 * np.linalg.norm(channel), size=(256, 2)) @ [1, 1j]
        y = combiner.H @ channel.ravel() + noise
        result = estimate(ArrayMeasurement(y=y, combiner=combiner, carrier_hz=28e9, array_shape=aperture.shape))
        counts.append(len(result.paths))
        assert nmse(result.channel, channel.ravel()) < 0.01
    assert np.median(counts) == 1


@pytest.mark.slow
def test_a_wave_on_one_edge_of_a_plane_needs_no_patches():
    aperture, counts = Aperture((128, 128), 28e9), []
    combiner = SubsampledDft(aperture.elements, 512)
    for seed, angle in enumerate([-0.6, 0.1, 0.45]):
        channel = responses(aperture, point_sources(aperture, angle, 1.5, -0.6))[0] * (np.arange(128**2) < 24 * 128)
        noise = np.random.default_rng(seed).normal(scale=0.01 * np.linalg.norm(channel), size=(512, 2)) @ [1, 1j]
        known = {"carrier_hz": 28e9, "array_shape": aperture.shape}
        counts.append(len(estimate(ArrayMeasurement(y=combiner.H @ channel + noise, combiner=combiner, **known)).paths))
    assert np.median(counts) == 1


@pytest.mark.slow
def test_a_near_base_station_takes_one_path_for_each_of_its_own():
    scenario = NEAR["line, cascade"].but(elements=2048, range_m=(20, 30), bs_curved=True, visible=1.0)
    trials = [scenario.draw(seed=1, trial=trial) for trial in range(3)]
    results = [estimate(each.measurement) for each in trials]
    assert np.median([decibels(nmse(a.channel, b.channel)) for a, b in zip(results, trials, strict=True)]) < -34
    assert np.median([len(result.paths) for result in results]) <= 6


def test_a_wrong_choice_of_squint_is_undone_for_a_half_visible_path():
    scenario = NEAR["band"].but(elements=1024, paths=1, visible=1.0, range_m=(8, 9), subcarrier_spacing_hz=5e7)
    trial = scenario.draw()
    channel = trial.channel * (np.arange(1024) >= 512)[:, None]
    measurement = replace(
        trial.measurement, y=trial.measurement.pilots.H @ channel, noise_variance=trial.noise_variance
    )
    search = Search(Plan(measurement, observations_of(measurement), 2, 0))
    right = search.complete(search.start)
    wrong = search.descend(right.with_model(_with_other_squint(right)), final=True)
    assert right.model.band.squints
    assert choose_squint(wrong, search, early=True).model.band.squints


def test_a_wave_is_the_same_from_another_centre():
    whole, window = Aperture((40, 60), 28e9), Aperture((10, 20), 28e9)
    wave = point_sources(whole, 0.4, 0.6, -0.3)
    wave[0, :2] += 0.2, 0.7  # the other hop's tilt
    elements = np.arange(whole.elements).reshape(whole.shape)[25:35, 3:23].ravel()
    moved, longer_m = recentred(whole, wave, window, whole.positions_m[:, elements].mean(axis=1)[None])
    expected = responses(whole, wave)[:, elements] * np.exp(2j * np.pi * longer_m / whole.wavelength_m)
    np.testing.assert_allclose(responses(window, moved), expected, atol=1e-9)


@pytest.mark.parametrize(("shape", "nearest_m"), [(256, 1.5), (2048, 60.0), ((64, 64), 0.6), ((16, 256), 2.0)])
def test_rings_are_counted_without_being_listed(shape, nearest_m):
    aperture = Aperture(shape, 28e9)
    assert 1 / 3 < ring_count(aperture, nearest_m) / len(covering_rings(aperture, nearest_m)) < 3


def test_typical_normal_equations_have_the_exact_gradient():
    measurement = RIS.but(elements=(128, 128), subarrays=(2, 2), pilots=512, range_m=(9, 12)).draw().measurement
    search = Search(Plan(measurement, data := observations_of(measurement), 4, 0))
    fit = search.complete(search.start)
    fit = fit.moved(0.5 * np.sqrt(fit.inverse_hessian.diagonal()))
    assert data.averages_out
    hessian, gradient = fit.linearised(fit.model)
    data.averages_out = False
    exact_hessian, exact_gradient = fit.linearised(fit.model)
    scales = np.sqrt(exact_hessian.diagonal())
    np.testing.assert_allclose(gradient / scales, exact_gradient / scales, atol=1e-3)
    np.testing.assert_allclose(hessian / np.outer(scales, scales), exact_hessian / np.outer(scales, scales), atol=0.2)


def test_memory_stays_within_what_is_declared(peak_bytes):
    measurement = NEAR["plane, cascade"].draw().measurement
    assert peak_bytes(lambda: estimate(replace(measurement))) < METHODS["gridless"].memory_bytes(measurement) < 0.4e9


WIDE = RisScenario(elements=64, pilots=24, bs_antennas=1, bs_paths=1, visible=1.0, gains="equal-power", hints=False)


def test_a_missing_path_of_the_same_delay_draws_no_holes():
    plane, holes = WIDE.but(elements=(12, 12), subarrays=1, pilots=48, subcarriers=100, subcarrier_spacing_hz=1e4), 0
    for trial in range(4):
        scenario = plane.draw(trial=trial)
        search = Search(Plan(scenario.measurement, observations_of(scenario.measurement), 2, 0))
        search.plan.moves["settle"].remove(redraw_regions)
        fit = search.step(search.start)
        holes += redraw_regions(fit, search).model.user_paths.visibility.mean() < 1
    assert holes <= 1


@pytest.mark.slow
def test_many_subcarriers_take_one_step_on_the_whole_band():
    trials = [WIDE.but(subcarriers=400, subcarrier_spacing_hz=2e6).draw(trial=trial) for trial in range(3)]
    results = [estimate(each.measurement) for each in trials]
    assert np.median([decibels(nmse(a.channel, b.channel)) for a, b in zip(results, trials, strict=True)]) < -42
    assert np.median([result.iterations for result in results]) <= 2


def test_delays_by_fft_are_those_of_the_direct_sums(monkeypatch):
    offsets_hz = 2e6 * np.delete(np.arange(-40, 41), [7, 8, 50])
    measurement = WIDE.but(subcarrier_hz=tuple(28e9 + offsets_hz)).draw().measurement
    space = bare_model(measurement).user_paths.space
    field = space.responses(np.array([[0.3, 0, 0, 0, 0, -1.3e-7], [-0.5, 0, 0, 0, 0, 6e-8]])).T @ [1, 0.5j]
    found = []
    for limit in (0, 1000):
        monkeypatch.setattr(scan, "_DIRECT_SUBCARRIERS", limit)
        peaks = scan.Scanner(space.aperture, np.inf, False).peaks(space.band, field.T[:, :, None])
        found.append(
            [np.r_[geometry[0], 1e9 * geometry[DELAY], match] for _, geometry, match in (next(peaks), next(peaks))]
        )
    np.testing.assert_allclose(*found, rtol=1e-3)
    np.testing.assert_allclose(np.real(found)[0, :, 1], [-130, 60], atol=2)


def test_a_large_base_station_lists_few_of_its_beams(peak_bytes):
    trial = RisScenario(bs_antennas=1500, pilots=32, gains="equal-power").draw()
    assert peak_bytes(lambda: estimate(trial.measurement)) < 16 * 1500**2
    assert nmse(estimate(trial.measurement).channel, trial.channel) < 1e-4
