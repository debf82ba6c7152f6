"""The same problem, posed another way, gives the same answer; and no size or degenerate input breaks the estimator."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fresnelops.scenarios import ArrayScenario, RisScenario, nmse
from fresnelops.solvers import ArrayMeasurement, Gridless, RisMeasurement, estimate

LINKS = pytest.mark.parametrize("scenario", [RisScenario(gains="equal-power"), ArrayScenario()], ids=["ris", "array"])


@LINKS
@pytest.mark.parametrize(("of_y", "of_pilots"), [(1e-12, 1), (1e12, 1), (1, 1e-6), (1, 1e6)])
def test_the_answer_scales_with_the_data(scenario, of_y, of_pilots):
    measurement = scenario.draw().measurement
    pilots = {measurement.pilots_name: of_pilots * measurement.pilots.to_dense()}
    result, scaled = estimate(measurement), estimate(replace(measurement, y=of_y * measurement.y, **pilots))
    assert nmse(scaled.channel * of_pilots / of_y, result.channel) < result.expected_nmse / 100
    assert scaled.expected_nmse == pytest.approx(result.expected_nmse, rel=0.02)


@LINKS
def test_single_precision_stays_single(scenario):
    measurement = scenario.draw().measurement
    pilots = {measurement.pilots_name: measurement.pilots.to_dense().astype(np.complex64)}
    single = estimate(replace(measurement, y=measurement.y.astype(np.complex64), **pilots))
    assert single.channel.dtype == np.complex64
    assert nmse(single.channel, estimate(measurement).channel) < 1e-6


@LINKS
@pytest.mark.parametrize("rows", [True, False])
def test_a_plane_of_one_row_on_one_subcarrier_is_the_narrowband_line(scenario, rows):
    measurement = scenario.draw().measurement
    shape = (1, measurement.aperture.elements)[:: 1 if rows else -1]
    general = replace(
        measurement, y=measurement.y[..., None], array_shape=shape, subcarrier_hz=[measurement.carrier_hz]
    )
    np.testing.assert_array_equal(estimate(general).channel[..., 0], estimate(measurement).channel)


def test_matlab_order_gives_the_same_paths():
    scenario = ArrayScenario(elements=(12, 20), subarrays=(2, 2), range_m=(0.5, 1), paths=2, snr_db=30)
    draw = scenario.draw()
    order = np.arange(240).reshape(12, 20).ravel(order="F")
    result = estimate(replace(draw.measurement, combiner=draw.measurement.combiner[order], element_order="F"))
    assert nmse(result.channel, draw.channel[order]) < 1e-3
    found, true = result.paths[0], draw.paths[0]
    assert (found.azimuth, found.elevation) == pytest.approx((true.azimuth, true.elevation), abs=0.01)
    assert found.range_m == pytest.approx(true.range_m, rel=0.15)


@LINKS
def test_the_callback_sees_every_step_and_changes_nothing(scenario):
    draw, seen = scenario.draw(), []
    result = estimate(draw.measurement, callback=seen.append)
    assert seen[-1] is result
    assert [step.iterations for step in seen] == list(range(1, result.iterations + 1))
    np.testing.assert_array_equal(result.channel, estimate(draw.measurement).channel)


@LINKS
def test_no_signal_gives_no_paths_and_no_confidence(scenario):
    measurement = scenario.draw().measurement
    assert not estimate(replace(measurement, y=0 * measurement.y)).channel.any()
    noise = np.random.default_rng(0).normal(size=(*measurement.y.shape, 2)).view(complex)[..., 0]
    result = estimate(replace(measurement, y=noise, noise_variance=2.0))
    assert not result.paths
    assert result.expected_nmse > 0.5


@pytest.mark.parametrize("options", [{"most_paths": 1}, {"effort": -1}])
def test_impossible_settings_are_refused(options):
    with pytest.raises(ValueError, match="at least"):
        Gridless(**options)


@given(
    antennas=st.sampled_from([None, 1, 2, 5]),
    shape=st.sampled_from([(1, 1), (1, 2), (1, 7), (1, 64), (1, 67), (2, 2), (3, 5), (9, 25)]),
    pilots=st.sampled_from([1, 2, 3, 9, 50]),
    subcarriers=st.sampled_from([None, 1, 2, 5]),
    kind=st.sampled_from(["wave", "noise", "constant", "repeated pilots"]),
    noise_variance=st.sampled_from([None, 1e-9, 1.0]),
)
def test_any_size_gives_a_finite_channel(antennas, shape, pilots, subcarriers, kind, noise_variance):
    rng, elements = np.random.default_rng(0), shape[0] * shape[1]
    phases = np.exp(2j * np.pi * rng.random((elements, 1 if kind == "repeated pilots" else pilots))) * np.ones(pilots)
    y = np.ones((antennas or 1, pilots, subcarriers or 1), complex)
    if kind != "constant":
        y *= phases.sum(axis=0)[:, None] if kind != "noise" else rng.normal(size=y.shape)
    known = {"carrier_hz": 28e9, "array_shape": shape, "noise_variance": noise_variance}
    if subcarriers:
        known["subcarrier_hz"] = 28e9 + 1e8 * np.arange(subcarriers)
    y = y if subcarriers else y[..., 0]
    if antennas:
        measurement = RisMeasurement(y=y, ris_phases=phases, **known)
    else:
        measurement = ArrayMeasurement(y=y[0], combiner=phases.conj(), **known)
    result = estimate(measurement, Gridless(effort=5))
    assert result.channel.shape == measurement.channel_shape
    assert np.isfinite(result.channel).all()
    assert 0 <= result.expected_nmse <= result.nmse_bound < np.inf
    assert 0 <= result.noise_variance < np.inf
