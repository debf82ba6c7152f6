"""Off the papers' model, gridless is right or says how wrong it may be."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.links import KINDS, Link
from fresnelops.scenarios import nmse
from fresnelops.solvers import Gridless, estimate

ARRAY = Link(shape=(1, 256), antennas=0, pilots=128, paths=4)
TESTBED = Link(shape=(16, 16), antennas=1, pilots=256, kind="hadamard", bs_paths=1, range_m=1)


def levels(link, trials=3, method="gridless"):
    """In dB, for each trial: the error, that of ridge regression, the expected error and the bound."""
    rows = []
    for draw in (link.draw(seed=12, trial=trial) for trial in range(trials)):
        result = estimate(draw.measurement, method)
        errors = nmse(result.channel, draw.channel), nmse(draw.ridge(), draw.channel)
        rows.append([*errors, result.expected_nmse, result.nmse_bound])
    return 10 * np.log10(rows).T


# Each link, and by how many dB every trial must beat ridge regression that is told the noise.
OFF_THE_MODEL = {
    "256 antennas and 24 pilots": (Link(antennas=256, pilots=24), 35),
    "faint, with square pilots": (replace(ARRAY, snr_db=-10, pilots=256), -1),
    "faint cascade": (Link(snr_db=-18), -1),
    "Rayleigh array": (replace(ARRAY, paths=0), -0.3),
    "Rayleigh hops": (Link(paths=0, bs_paths=0, pilots=256), -0.3),
    "Rayleigh hop behind a DFT": (Link(paths=1, bs_paths=0, antennas=64, pilots=128, kind="dft", known_noise=True), -1),
    "more BS paths than antennas": (Link(shape=(1, 64), antennas=4, pilots=128, bs_paths=30, snr_db=30), -0.5),
    "uncalibrated base station": (Link(snr_db=30, antenna_error_deg=10), 36),
    "base station of random phases": (Link(snr_db=30, antenna_error_deg=120, bs_paths=2), 30),
    "base station with errors of 40°": (Link(antenna_error_deg=40), 20),
    "element errors": (replace(TESTBED, kind="one-bit", pilots=500, snr_db=30, element_error_deg=20), -0.5),
    "element errors over a band": (
        replace(ARRAY, shape=(1, 64), pilots=16, subcarriers=16, element_error_deg=90),
        -0.5,
    ),
    "specular, one element at a time": (Link(shape=(1, 64), antennas=8, kind="identity", specular=True), 10),
    "half the DFT beams": (replace(ARRAY, shape=(1, 48), pilots=24, kind="dft"), -3),
    "half the elements": (replace(ARRAY, shape=(1, 128), pilots=64, kind="identity", paths=30, known_noise=True), -2),
    "a quarter of a Hadamard matrix": (replace(TESTBED, pilots=64), -3),
    "point-symmetric patterns": (replace(TESTBED, kind="symmetric"), -1.5),
}


@pytest.mark.parametrize("name", OFF_THE_MODEL)
def test_every_trial_keeps_up_with_ridge_regression_and_within_its_own_figures(name):
    link, lead = OFF_THE_MODEL[name]
    error, ridge, expected, bound = levels(link)
    assert (error < ridge - lead).all()
    assert (error < expected + 6).all()
    assert (error < bound + 1).all()


@pytest.mark.parametrize("name", ["Rayleigh array", "Rayleigh hops", "element errors", "uncalibrated base station"])
def test_the_figures_are_tight_where_the_data_show_the_noise(name):
    error, _, expected, bound = levels(OFF_THE_MODEL[name][0])
    assert (abs(expected - error) < 3).all()
    assert (bound < error + 10).all()


def test_a_residual_that_may_be_channel_counts_in_the_bound_until_something_shows_the_noise():
    square = replace(TESTBED, snr_db=30, element_error_deg=20)
    error, _, expected, bound = levels(square)
    assert (expected + 3 < error).all()
    assert (error < bound).all()
    for link in (replace(square, known_noise=True), replace(square, kind="one-bit", pilots=400)):
        error, _, _, bound = levels(link)
        assert (error < bound).all()
        assert (bound < -24).all()


def test_a_few_repeated_pilots_show_the_noise():
    draw = replace(TESTBED, snr_db=30, element_error_deg=20).draw()
    pilots = draw.measurement.ris_phases[:, np.r_[:256, :16]]
    noise = np.random.default_rng(0).normal(size=(1, 272, 2)) @ [1, 1j] * np.sqrt(draw.noise_variance / 2)
    result = estimate(replace(draw.measurement, y=draw.channel @ pilots + noise, ris_phases=pilots))
    assert nmse(result.channel, draw.channel) < min(result.nmse_bound, 2e-3)


def test_large_pilots_keep_the_prior_in_what_they_do_not_see():
    link = replace(ARRAY, shape=(1, 2048), pilots=1024, kind="dft", paths=6, range_m=3000)
    error, ridge, expected, _ = levels(link, 1, Gridless(effort=0))
    assert error < ridge + 3
    assert error < expected + 3


@st.composite
def links(draw):
    def any_of(*values):
        return draw(st.sampled_from(values))

    shape, kind = any_of((1, 16), (1, 32), (1, 64), (4, 8), (8, 8)), any_of(*KINDS)
    orthogonal = kind in ("dft", "hadamard", "identity")  # these may hide the noise
    return Link(
        shape=shape,
        antennas=any_of(0, 1, 3, 16),
        pilots=int(shape[0] * shape[1] * (any_of(0.5, 1) if orthogonal else any_of(0.25, 0.5, 1, 2.5))),
        kind=kind,
        snr_db=any_of(20, -10, 5, 45),
        paths=any_of(2, 1, 6, 25, 0),
        bs_paths=any_of(2, 1, 12, 0),
        range_m=any_of(20, 1),
        subcarriers=any_of(1, 3),
        element_error_deg=any_of(0, 15),
        antenna_error_deg=any_of(0, 15),
        known_noise=orthogonal or draw(st.booleans()),
    )


@settings(max_examples=100)
@given(link=links(), seed=st.integers(0, 999))
def test_no_problem_raises_or_loses_grossly_to_ridge_regression(link, seed):
    draw = link.draw(seed)
    result = estimate(draw.measurement)
    error = nmse(result.channel, draw.channel)
    assert 0 < result.expected_nmse <= result.nmse_bound < np.inf
    # Very few samples at a low SNR can pass for signal, and then the bound must say so.
    assert error < 4 * nmse(draw.ridge(), draw.channel) or (link.snr_db < 0 and error < result.nmse_bound)
