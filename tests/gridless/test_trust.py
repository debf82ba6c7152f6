"""Off the papers' model, gridless is right or says how wrong it may be."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.links import ARRAY, OFF_THE_MODEL, Link, any_link
from fresnelops.scenarios import nmse
from fresnelops.solvers import Gridless, estimate


def levels(link, trials=3, method="gridless"):
    """In dB, for each trial: the error, that of ridge regression, the expected error and the bound."""
    rows = []
    for draw in (link.draw(seed=12, trial=trial) for trial in range(trials)):
        result = estimate(draw.measurement, method)
        errors = nmse(result.channel, draw.channel), nmse(draw.ridge(), draw.channel)
        rows.append([*errors, result.expected_nmse, result.nmse_bound])
    return 10 * np.log10(rows).T


LINKS = OFF_THE_MODEL | {
    "BS errors of 40°": Link(antenna_error_deg=40),
    "Rayleigh hop behind a DFT": Link(paths=1, bs_paths=0, antennas=64, pilots=128, kind="dft", known_noise=True),
    "Half the elements": replace(ARRAY, shape=(1, 128), pilots=64, kind="identity", paths=30, known_noise=True),
}
AMBIGUOUS = LINKS.pop("Planar RIS, element errors of 20°, SNR 30 dB")
# By how many dB every trial must beat ridge regression that is told the noise. It may otherwise trail by 1 dB.
LEADS = {
    "Cascade, 256 BS antennas, 24 pilots": 35,
    "Cascade, BS phase errors of 10°, SNR 30 dB": 36,
    "BS errors of 40°": 25,
    "Cascade, BS phase errors of 120°, 2 BS paths, SNR 30 dB": 36,
    "Specular, one element at a time": 10,
    "Array, 48 elements, 24 DFT beams as pilots": -3,
    "Planar RIS, 64 Hadamard pilots": -3,
    "Half the elements": -2,
}


@pytest.mark.parametrize("name", LINKS)
def test_every_trial_keeps_up_with_ridge_regression_and_within_its_own_figures(name):
    error, ridge, expected, bound = levels(LINKS[name])
    assert (error < ridge - LEADS.get(name, -1)).all()
    assert (error < expected + 6).all()
    assert (error < bound + 1).all()


@pytest.mark.parametrize(
    "name",
    [
        "Array, i.i.d. Rayleigh fading",
        "Cascade, i.i.d. Rayleigh fading, 256 pilots",
        "Cascade, BS phase errors of 10°, SNR 30 dB",
    ],
)
def test_the_figures_are_tight_where_the_data_show_the_noise(name):
    error, _, expected, bound = levels(LINKS[name])
    assert (abs(expected - error) < 3).all()
    assert (bound < error + 10).all()


def test_paths_that_only_tie_with_a_direct_path_are_grown_further():
    draw = replace(OFF_THE_MODEL["Specular, one element at a time"], paths=2).draw(trial=68)
    result = estimate(draw.measurement)
    assert result.direct_path is None
    assert nmse(result.channel, draw.channel) < 1e-3


def test_symmetric_patterns_give_the_even_part_of_the_channel_and_count_the_odd_part_as_error():
    draw = OFF_THE_MODEL["Point-symmetric patterns"].draw(trial=45)
    result, even = estimate(draw.measurement), (draw.channel + draw.channel[:, ::-1]) / 2
    assert nmse(result.channel, even) < 0.03
    assert 0.5 < result.expected_nmse / nmse(result.channel, draw.channel) < 2


@pytest.mark.slow
def test_a_residual_that_may_be_channel_counts_in_the_bound_until_something_shows_the_noise():
    paths, white = (replace(AMBIGUOUS, element_error_deg=0, paths=count).draw() for count in (3, 0))
    share = 0.3 * np.linalg.norm(paths.channel) / np.linalg.norm(white.channel)
    channel = paths.channel + share * white.channel
    result = estimate(
        replace(paths.measurement, y=paths.measurement.y + share * white.channel @ paths.measurement.ris_phases)
    )
    assert 2 * result.expected_nmse < nmse(result.channel, channel) < result.nmse_bound
    for link in (replace(AMBIGUOUS, known_noise=True), replace(AMBIGUOUS, kind="one-bit", pilots=400)):
        error, _, _, bound = levels(link)
        assert (error < bound).all()
        assert (bound < -24).all()


def test_a_few_repeated_pilots_show_the_noise():
    draw = AMBIGUOUS.draw()
    pilots = draw.measurement.ris_phases[:, np.r_[:256, :16]]
    noise = np.random.default_rng(0).normal(size=(1, 272, 2)) @ [1, 1j] * np.sqrt(draw.noise_variance / 2)
    result = estimate(replace(draw.measurement, y=draw.channel @ pilots + noise, ris_phases=pilots))
    assert nmse(result.channel, draw.channel) < min(result.nmse_bound, 2e-3)


@pytest.mark.slow
def test_large_pilots_keep_the_prior_in_what_they_do_not_see():
    link = replace(ARRAY, shape=(1, 2048), pilots=1024, kind="dft", paths=6, range_m=3000)
    error, ridge, expected, _ = levels(link, 1, Gridless(effort=0))
    assert error < ridge + 3
    assert error < expected + 3


@st.composite
def links(draw):
    return any_link(lambda values: draw(st.sampled_from(values)))


@settings(max_examples=settings().max_examples)
@given(link=links(), seed=st.integers(0, 999))
def test_no_problem_raises_or_loses_grossly_to_ridge_regression(link, seed):
    draw = link.draw(seed)
    result = estimate(draw.measurement)
    error = nmse(result.channel, draw.channel)
    assert 0 < result.expected_nmse <= result.nmse_bound < np.inf
    # Very few samples at a low SNR can pass for signal, and then the bound must say so.
    assert error < 4 * nmse(draw.ridge(), draw.channel) or (link.snr_db < 0 and error < result.nmse_bound)
