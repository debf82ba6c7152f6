"""`configure` against exhaustive search and closed forms, and the user's place behind a cascade's paths."""

import itertools
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from scipy.constants import speed_of_light

from fresnelops.scenarios import ArrayScenario, RisScenario
from fresnelops.scenarios.simulation.scenario import gaussian
from fresnelops.solvers import Estimate, configure, estimate

TURNING = np.stack([np.ones(3), 0.7 * np.exp(1j * np.radians([110, 150, 190]))])


@pytest.mark.parametrize("direct_size", [0, 0.3, 3, 30])
@pytest.mark.parametrize(
    ("antennas", "elements", "states"),
    [(1, 12, [1, -1]), (2, 12, [0, 1]), (1, 6, [1, 1j, -1, -1j]), (1, 6, [1, 0.5j, -0.8, 0.3 - 1j]), (1, 12, TURNING)],
)
def test_no_setting_of_a_small_surface_is_better(antennas, elements, states, direct_size):
    rng, table = np.random.default_rng(0), np.broadcast_to(np.transpose(states), (3, len(states))).T
    channel = gaussian(rng, antennas, elements, 1) * np.exp(0.1j * np.outer(np.arange(elements), np.arange(3)))
    direct = direct_size * gaussian(rng, antennas, 3)
    every = table[np.array(list(itertools.product(range(len(table)), repeat=elements)))]
    powers = np.sum(abs(np.einsum("mnf,knf->kmf", channel, every) + direct) ** 2, axis=1).mean(axis=1)
    chosen = configure(Estimate(channel=channel, direct_path=direct), ris_states=states)
    assert chosen.power == pytest.approx(powers.max())
    assert chosen.power_on(channel, direct) == pytest.approx(chosen.power)
    assert chosen.gain == pytest.approx(powers.max() / powers.mean())
    np.testing.assert_array_equal(chosen.ris_phases, np.array(states)[chosen.codes])


@pytest.mark.parametrize(("scale", "dtype"), [(1, complex), (1e-25, np.complex64)])
@pytest.mark.parametrize("bits", [0, 1, 2, 16])
def test_one_antenna_gets_the_sum_of_the_amplitudes_less_the_loss_of_its_bits(bits, scale, dtype):
    channel = gaussian(np.random.default_rng(1), 1, 4000)
    result = Estimate(channel=(scale * channel).astype(dtype), direct_path=np.array([50j * scale]))
    chosen = configure(result, phase_bits=bits)
    best = abs(channel).sum() * (np.sinc(2.0**-bits) if bits else 1) + 50
    assert chosen.power / scale**2 == pytest.approx(best**2, rel=0.04 if bits in (1, 2) else 1e-4)
    assert abs(chosen.ris_phases) == pytest.approx(1)
    assert (
        chosen.codes is None
        if not bits
        else np.allclose(chosen.ris_phases, np.exp(2j * np.pi * chosen.codes / 2**bits))
    )


def test_a_large_surface_serves_the_stronger_of_two_groups_without_a_copy_of_the_channel():
    rng, elements = np.random.default_rng(2), 2**19
    beams, turns = np.linalg.qr(gaussian(rng, 16, 2)).Q, np.exp(2j * np.pi * rng.random(elements))
    channel = np.outer(beams[:, 0], turns)
    channel[:, :100] = 1e4 * np.outer(beams[:, 1], turns[:100])  # few elements, which a plain sample would miss
    tracemalloc.start()
    chosen, peak = configure(Estimate(channel=channel)), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert chosen.power == pytest.approx((elements - 100) ** 2 + 1e12, rel=1e-3)
    assert peak < channel.nbytes / 2


def test_the_predictions_are_means_over_the_estimates_error():
    rng = np.random.default_rng(3)
    known, direct = gaussian(rng, 2, 6), gaussian(rng, 2)
    result = Estimate(channel=known, direct_path=direct, expected_nmse=0.75, noise_variance=2.0)
    chosen, error = configure(result, 1), 3 * np.mean(abs(known) ** 2)
    powers = [chosen.power_on(known + np.sqrt(error) * gaussian(rng, 2, 6), direct) for _ in range(4000)]
    assert chosen.power == pytest.approx(np.mean(powers), rel=0.05)
    assert chosen.rate == pytest.approx(np.log2(1 + chosen.power_on(known, direct) / (2 + 6 * error)))
    assert np.isnan(configure(Estimate(channel=known)).rate)


def test_an_array_gets_a_matched_combiner_or_one_set_of_phase_shifts():
    trial = ArrayScenario(elements=32, paths=1, visible=1, subcarriers=4, pilots=32).draw()
    result = estimate(trial.measurement, lambda _: trial.channel)
    matched, shifted = configure(result), configure(result, phase_bits=3)
    assert matched.ris_phases is None
    np.testing.assert_allclose(matched.combiner, trial.channel / np.linalg.norm(trial.channel, axis=0))
    assert matched.gain == pytest.approx(32)
    np.testing.assert_allclose(shifted.combiner.T, np.tile(np.exp(2j * np.pi * shifted.codes / 8) / 32**0.5, (4, 1)))
    # Rounding at a random common phase keeps sinc² of the power on average, and the best phase keeps more.
    assert np.sinc(1 / 8) ** 2 < shifted.power_on(trial.channel) / matched.power < 1


@pytest.mark.parametrize("shape", [(5,), (1, 1), (2, 5, 3), (1, 20000)])
def test_an_estimate_of_zeros_still_gives_a_valid_setting(shape):
    chosen = configure(Estimate(channel=np.zeros(shape), expected_nmse=1.0, noise_variance=0.0), 1)
    assert (chosen.power, chosen.gain, chosen.rate) == (0, 1, 0)
    assert np.linalg.norm(chosen.combiner, axis=0) == pytest.approx(1)


@pytest.mark.parametrize(
    ("channel", "options", "message"),
    [
        (np.ones((2, 4)), {"phase_bits": 1.5}, "whole number up to 16"),
        (np.ones((2, 4)), {"ris_states": [1, -1, 1j]}, "2, 4, 8"),
        (np.ones((2, 4)), {"ris_states": [1, -1], "phase_bits": 2}, "needs 4"),
        (np.ones((2, 4)), {"ris_states": [0, 180]}, "looks like angles"),
        (np.ones((2, 4, 5)), {"ris_states": TURNING}, "2 or 2 x 5"),
        (np.ones(4), {"ris_states": [1, -1]}, "not to the array link"),
        (np.full((2, 4), np.nan), {}, "NaN or Inf"),
        (np.ones((2, 2, 2, 2)), {}, "M x N"),
    ],
)
def test_mistakes_are_named(channel, options, message):
    with pytest.raises(ValueError, match=message):
        configure(Estimate(channel=channel), **options)


@pytest.mark.parametrize("settings", [{"elements": 64}, {"elements": (8, 20), "subarrays": 1}, {"subcarriers": 2}])
def test_true_paths_along_the_line_of_sight_give_the_users_true_places(settings):
    scenario = RisScenario(bs_curved=True, bs_position_m=(3, 2), range_m=(2, 4), bs_antennas=64, paths=4, **settings)
    trial = scenario.draw(1)
    measurement = replace(trial.measurement, bs_position_m=scenario.bs_position_m)
    paths = estimate(measurement, lambda _: Estimate(channel=trial.channel, paths=trial.paths)).paths
    placed = sorted((p.range_m, p.user_angle, p.user_vertical_angle or 0) for p in paths if p.range_m is not None)
    user = trial.propagation.user
    np.testing.assert_allclose(
        placed, sorted(zip(speed_of_light * user.delays_s, *user.waves.wavefronts.T[:2], strict=True))
    )


@pytest.mark.parametrize("order", "CF")
def test_the_user_is_found_from_a_planar_surfaces_pilots(order):
    bs, user = np.array([0.5, -0.3, 1.0]), np.array([0.6, 0.5, 0.9])
    row, column = np.unravel_index(np.arange(12 * 28), (12, 28), order)
    places = speed_of_light / 56e9 * np.c_[column - 13.5, row - 5.5, 0 * row]
    channel = np.exp(
        -2j * np.pi * 28e9 / speed_of_light * sum(np.linalg.norm(places - at, axis=1) for at in (bs, user))
    )
    blank = RisScenario(elements=(12, 28), bs_antennas=1, hints=False).draw().measurement
    y = channel @ blank.ris_phases + 0.3 * gaussian(np.random.default_rng(0), 64)
    path = estimate(replace(blank, y=y, element_order=order, bs_position_m=bs)).paths[0]
    assert path.range_m == pytest.approx(np.linalg.norm(user), rel=0.05)
    assert (path.azimuth, path.elevation) == pytest.approx(
        (np.arctan2(0.6, 0.9), np.arcsin(0.5 / 1.42**0.5)), abs=0.005
    )


@pytest.mark.parametrize(("position", "message"), [((0, 0, 0), "centre of the surface"), (3.0, "has 1 entries")])
def test_a_position_that_places_nothing_is_refused(position, message):
    with pytest.raises(ValueError, match=message):
        replace(RisScenario().draw().measurement, bs_position_m=position)
