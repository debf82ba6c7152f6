"""`design_pilots`: what it gains, what it still finds, and when it stays random."""

from dataclasses import replace

import numpy as np
import pytest

from fresnelops.operators import point_sources, responses
from fresnelops.operators.arrays import power
from fresnelops.scenarios import ArrayScenario, ClusteredArrayScenario, RisScenario, cramer_rao_bound, nmse
from fresnelops.scenarios.simulation.scenario import gaussian
from fresnelops.solvers import Estimate, Gridless, RisMeasurement, design_pilots, estimate, estimate_jointly

SMALL = {
    "elements": 64,
    "pilots": 48,
    "paths": 2,
    "range_m": (2, 4),
    "visible": 1,
    "gains": "equal-power",
    "snr_db": 25,
}
CASCADE = RisScenario(**SMALL, bs_antennas=8, bs_paths=2)


def beam_gain(channel, pilots):
    """What the pilots receive, over what random ones would."""
    return power(channel @ pilots).sum() / power(channel).sum() / pilots.shape[1]


@pytest.mark.parametrize(
    ("scenario", "gain_db"),
    [
        (CASCADE, 3.5),
        (CASCADE.but(phase_bits=1), 2),
        (CASCADE.but(subcarriers=6, subcarrier_spacing_hz=2e8, phase_bits=2), 3),
        (CASCADE.but(elements=(8, 12), subarrays=(2, 2), layout="cylinder", range_m=(0.5, 1)), 3),
        (ArrayScenario(**SMALL), 4),
        (ArrayScenario(**SMALL, phase_bits=2, rf_chains=4), 2),
    ],
    ids=["cascade", "one bit", "band", "cylinder", "array", "rf chains"],
)
def test_designed_pilots_lower_the_true_bound_and_gridless_follows(scenario, gain_db):
    random, designed = scenario.draw(0), scenario.but(designed_pilots=24).draw(0)
    assert 10 * np.log10(cramer_rao_bound(random) / cramer_rao_bound(designed)) > gain_db
    result = estimate(designed.measurement)
    assert nmse(result.channel, designed.channel) < min(result.nmse_bound, 2.5 * cramer_rao_bound(designed))


def test_coefficients_keep_to_their_alphabet_and_repeat_only_for_the_same_estimate():
    result, other = (estimate(CASCADE.draw(seed).measurement) for seed in (0, 1))
    for bits, count in ((0, 1), (0, 9), (1, 9), (3, 200)):
        pilots = design_pilots(result, count, bits)
        assert pilots.shape == (64, count)
        np.testing.assert_allclose(pilots**2**bits if bits else abs(pilots), 1, atol=1e-12)
    np.testing.assert_array_equal(design_pilots(result, 5), design_pilots(result, 5))
    assert not np.allclose(design_pilots(result, 5, spread=1), design_pilots(other, 5, spread=1))
    assert not np.allclose(design_pilots(result, 5, seed=1), design_pilots(result, 5, seed=2))


def test_elements_in_any_order_and_channels_of_any_scale_are_aimed_at():
    trial, order = CASCADE.draw(2), np.random.default_rng(0).permutation(64)
    given = trial.measurement
    y, positions = (1e-12 * given.y).astype(np.complex64), given.aperture.positions_m.T[order]
    result = estimate(RisMeasurement(y=y, ris_phases=given.ris_phases[order], positions_m=positions, carrier_hz=28e9))
    assert beam_gain(trial.channel[:, order], design_pilots(result, 24)) > 5


def test_pilots_are_aimed_through_the_hop_of_a_site():
    *earlier, trial = CASCADE.but(users=3).draw_group(1)
    site = estimate_jointly([each.measurement for each in earlier]).site
    result = estimate(trial.measurement.with_pilots(np.arange(16)), prior=site)
    assert beam_gain(trial.channel, design_pilots(result, 24)) > 4


@pytest.mark.parametrize("bits", [0, 1])
def test_a_path_that_the_first_pilots_missed_is_found(bits):
    """It is too weak for 16 pilots, so nothing is aimed at it."""
    rng, aperture = np.random.default_rng(0), ArrayScenario(**SMALL).draw().measurement.aperture
    blank = ArrayScenario(**SMALL | {"pilots": 16}).draw().measurement
    strong, weak = responses(aperture, point_sources(aperture, [0.3, -0.55], 3.0))
    channel = strong + 0.04 * weak

    def measured(combiner, earlier=()):
        y = combiner.conj().T @ channel + 0.05 * gaussian(rng, combiner.shape[1])
        return replace(blank, y=np.r_[earlier, y[len(earlier) :]], combiner=combiner)

    first = estimate(before := measured(blank.combiner))
    second = estimate(measured(np.c_[blank.combiner, design_pilots(first, 64, bits) / 8], before.y))
    assert len(first.paths) == 1
    assert [path.angle for path in second.paths] == pytest.approx([0.3, -0.55], abs=0.01)


def aimed_on_faulty_hardware(seed, walk_deg=0.0, element_deg=0.0):
    """The pilots are designed before the fault appears."""
    trial, rng = CASCADE.but(pilots=64, designed_pilots=32).draw(seed), np.random.default_rng(seed)
    channel = trial.channel * np.exp(1j * np.radians(element_deg) * rng.normal(size=64))
    walk = np.radians(walk_deg) * rng.normal(size=64).cumsum()
    y = channel @ trial.measurement.ris_phases * np.exp(1j * (walk - walk.mean()))
    return replace(trial.measurement, y=y + np.sqrt(trial.noise_variance) * gaussian(rng, *y.shape)), channel


@pytest.mark.parametrize(("fault", "seed", "limit_db"), [("walk_deg", 2, -38), ("element_deg", 1, -28)])
def test_aimed_pilots_do_not_hide_a_fault_of_the_hardware(fault, seed, limit_db):
    measurement, channel = aimed_on_faulty_hardware(seed, **{fault: 5})
    result = estimate(measurement)
    assert (result.pilot_phases if fault == "walk_deg" else result.element_gains) is not None
    assert nmse(result.channel, channel) < min(10 ** (limit_db / 10), result.nmse_bound)


@pytest.mark.parametrize("designed", [0, 32])
def test_ill_conditioned_pilots_do_not_amplify_a_drift_that_is_too_fast_to_follow(designed):
    trial = CASCADE.but(pilots=64, designed_pilots=designed).draw(1)
    result = estimate(
        trial.measurement.turned(np.random.default_rng(1).normal(0, 1.6, 64).cumsum()), Gridless(effort=0)
    )
    assert nmse(result.channel, trial.channel) < min(1.5, 2 * result.expected_nmse)


def test_aimed_pilots_measure_an_amplitude_slope():
    trial, rng = CASCADE.but(designed_pilots=24).draw(0), np.random.default_rng(0)
    channel = trial.channel * np.linspace(0.96, 1.04, 64)
    y = channel @ trial.measurement.ris_phases + np.sqrt(trial.noise_variance) * gaussian(rng, 8, 48)
    assert nmse(estimate(replace(trial.measurement, y=y)).channel, channel) < 2 * cramer_rao_bound(trial)


def test_a_search_that_aimed_pilots_mislead_starts_again_from_the_random_ones():
    plane = RisScenario(gains="equal-power", elements=(8, 16), subarrays=(2, 2), subcarriers=4, range_m=(1, 2))
    trial = plane.but(designed_pilots=32).draw(1, 16)
    assert nmse(estimate(trial.measurement).channel, trial.channel) < 1e-4


def test_every_direction_keeps_a_share_of_the_power():
    pilots = design_pilots(estimate(CASCADE.draw(3).measurement), 48)
    assert power(np.fft.fft(pilots, 256, axis=0)).mean(axis=1).min() > 0.05 * 64


def test_estimates_that_give_nothing_to_aim_at_get_random_pilots():
    trial = ArrayScenario(**SMALL).draw(4)
    diffuse = ClusteredArrayScenario(elements=64, pilots=32, k_factor_db=-np.inf).draw(1)
    for result in (
        estimate(trial.measurement, "omp"),
        estimate(diffuse.measurement),
        estimate(replace(trial.measurement, y=0 * trial.measurement.y)),
        Estimate(channel=trial.channel),
        estimate(CASCADE.but(phase_walk_deg=3).draw(3).measurement),
        estimate(CASCADE.but(element_phase_error_deg=10).draw(3).measurement),
    ):
        np.testing.assert_array_equal(design_pilots(result, 16), design_pilots(result, 16, spread=1))
        assert np.linalg.cond(design_pilots(result, 16)) < 4


def test_a_path_near_the_noise_suggests_more_and_keeps_the_pilots_spread():
    blank = ArrayScenario(**SMALL).draw().measurement
    first, second = responses(blank.aperture, point_sources(blank.aperture, [0.3, -0.55], 3.0))
    noise, gains = 0.05 * gaussian(np.random.default_rng(2), 48), []
    for amplitude in (1.0, 0.035):
        result = estimate(replace(blank, y=blank.combiner.conj().T @ (first + amplitude * second) + noise))
        assert len(result.paths) == 2
        gains.append(beam_gain(first.conj(), design_pilots(result, 32)))
    assert gains[0] > 1.5 * gains[1] > 3


def test_mistakes_are_named():
    result = Estimate(channel=np.ones(8))
    for arguments, message in (
        ({"count": 0}, "count is 0"),
        ({"count": 2.5}, "count is 2.5"),
        ({"count": 2, "phase_bits": 17}, "phase_bits is 17"),
        ({"count": 2, "spread": 2}, "spread is 2"),
    ):
        with pytest.raises(ValueError, match=message):
            design_pilots(result, **arguments)
    with pytest.raises(ValueError, match="NaN or Inf"):
        design_pilots(Estimate(channel=np.full(8, np.nan)), 2)
    with pytest.raises(TypeError, match="takes an Estimate"):
        design_pilots(np.ones(8), 2)
