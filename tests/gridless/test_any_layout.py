"""Channels are made here from the distances in space, without the library's geometry."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

from fresnelops.operators import Dense
from fresnelops.scenarios import nmse
from fresnelops.solvers import METHODS, ArrayMeasurement, Gridless, RisMeasurement, estimate
from fresnelops.solvers.channel.gridless.plan import observations_of
from fresnelops.solvers.channel.gridless.search import Search

CARRIER, LIGHT = 28e9, 299792458
WAVELENGTH = LIGHT / CARRIER
ROW, COLUMN = np.divmod(np.arange(96), 12)
AROUND, LINE = np.arange(96) * np.pi / 48, np.arange(96)
LAYOUTS = {
    name: WAVELENGTH * positions
    for name, positions in {
        "grid": np.c_[COLUMN / 2, 0.6 * ROW],
        "tiles": np.c_[COLUMN / 2 + 1.3 * (COLUMN // 6), 0.6 * ROW + 0.9 * (ROW // 4)],
        "lattice": np.c_[COLUMN / 2 + 2 * (COLUMN // 6), ROW / 2 + 1.5 * (ROW // 4)],
        "modules": np.c_[LINE / 2 + 30.3 * (LINE // 32), 0 * LINE],
        "random line": np.c_[np.random.default_rng(0).permutation(LINE + 0.8 * np.sin(LINE**2) ** 2), 0 * LINE],
        "ring": 5 * np.c_[np.cos(AROUND), np.sin(AROUND)],
        "cylinder": np.c_[4 * np.sin(COLUMN / 8 - 0.7), ROW / 2, 4 * np.cos(COLUMN / 8 - 0.7)],
    }.items()
}
SOURCES = np.array([[0.52, 0.2], [-0.33, -0.25], [0.04, 0.31]])


def waves(positions, angles, range_m, hz=CARRIER):
    """Sources × elements."""
    places = np.pad(positions, ((0, 0), (0, 3 - positions.shape[1])))
    places, angles = places - (places.min(axis=0) + places.max(axis=0)) / 2, angles * [1, places[:, 1].any()]
    sources = range_m * np.c_[angles, np.sqrt(1 - (angles**2).sum(axis=1))]
    return np.exp(-2j * np.pi * (np.linalg.norm(sources[:, None] - places, axis=2) - range_m) * hz / LIGHT)


def observed(channel, pilots, snr_db=30, **known):
    """A channel of N (× F) as an array sees it, or with `cascade` one of M × N."""
    rng, cascade = np.random.default_rng(1), known.pop("cascade", False)
    phases = np.exp(2j * np.pi * rng.random((channel.shape[cascade], pilots)))
    y = channel @ phases if cascade else phases.conj().T @ channel
    y = y + rng.normal(size=(*y.shape, 2)) @ [1, 1j] * np.sqrt(np.mean(abs(y) ** 2) / 2) * 10 ** (-snr_db / 20)
    if cascade:
        return RisMeasurement(y=y, ris_phases=phases, carrier_hz=CARRIER, **known)
    return ArrayMeasurement(y=y, combiner=phases, carrier_hz=CARRIER, **known)


@pytest.mark.parametrize("name", LAYOUTS)
def test_an_array_of_any_layout_finds_its_sources_and_a_shadow(name):
    positions = LAYOUTS[name]
    lit = np.stack([np.ones(96), positions[:, 0] < np.quantile(positions[:, 0], 0.7)])
    channel = [1, 0.8j] @ (lit * waves(positions, SOURCES[:2], 4.0))
    result = estimate(observed(channel, 72, positions_m=positions + 3))
    assert nmse(result.channel, channel) < 1e-3
    assert [path.angle for path in result.paths[:2]] == pytest.approx(SOURCES[:2, 0], abs=0.01)
    assert np.mean((result.paths[1].visibility > 0.5) != lit[1]) < 0.05


@pytest.mark.parametrize(("surface", "bs"), [("tiles", "ring"), ("cylinder", "modules"), ("lattice", "cylinder")])
def test_a_cascade_takes_any_layout_at_both_ends(surface, bs):
    positions, antennas = LAYOUTS[surface], LAYOUTS[bs][::7] / 2
    hop = waves(antennas, SOURCES[1:], 1e5).T @ (
        [[1], [0.7]] * waves(positions, np.array([[-0.8, 0], [0.1, -0.3]]), 1e5)
    )
    channel = hop * ([1, 0.8j] @ waves(positions, SOURCES[:2], 4.0))
    result = estimate(observed(channel, 48, cascade=True, positions_m=positions, bs_positions_m=antennas))
    assert nmse(result.channel, channel) < 2e-4
    assert result.paths[0].bs_angle == pytest.approx(SOURCES[1, 0], abs=0.01)


def test_a_user_near_to_long_modules_is_followed_across_their_gaps_over_a_band():
    index, band = np.arange(384), CARRIER + np.array([-2e8, 0, 2e8])
    positions = WAVELENGTH * np.c_[index / 2 + 40.3 * (index // 128), 0 * index]
    channel = np.stack([waves(positions, SOURCES[:1], 3.5, hz)[0] for hz in band], axis=1)
    result = estimate(observed(channel, 96, positions_m=positions, subcarrier_hz=band))
    assert nmse(result.channel, channel) < 1e-4
    assert result.paths[0].range_m == pytest.approx(3.5, rel=0.01)


def test_a_path_on_a_grating_lobe_is_moved_back():
    positions = LAYOUTS["modules"]
    measurement = observed(waves(positions, SOURCES[:1], 20.0)[0], 72, positions_m=positions)
    search = Search(Gridless().plan(measurement, observations_of(measurement)))
    fit = search.complete(search.start)
    paths = fit.model.user_paths[[fit.model.user_paths.powers.argmax()]]
    slipped = paths.but(geometry=paths.space.moved(paths.geometry, np.array([[1 / 46.3]])))
    stuck = search.descend(search.reweighed(fit.with_model(fit.model.but(slipped))), final=True)
    assert abs(stuck.model.user_paths.geometry[0, 0] - SOURCES[0, 0]) > 0.015
    assert search.settle(stuck, final=True).model.user_paths.geometry[0, 0] == pytest.approx(SOURCES[0, 0], abs=1e-3)


@pytest.mark.parametrize("name", ["tiles", "cylinder"])
@pytest.mark.slow
def test_scattering_gets_a_spectrum_on_any_layout(name):
    rng, positions = np.random.default_rng(2), LAYOUTS[name]
    antennas = positions[::13] / 2
    channel = sum(
        np.outer(waves(antennas, centre[None], 1e5), rng.normal(size=(40, 2)) @ [1, 1j] @ waves(positions, rays, 9.0))
        for centre in SOURCES[:2]
        for rays in [centre + rng.normal(0, 0.1, (40, 2))]
    )
    measurement = observed(channel, 48, 15, cascade=True, positions_m=positions, bs_positions_m=antennas)
    assert nmse(estimate(measurement).channel, channel) < 0.3 * nmse(estimate(measurement, "lmmse").channel, channel)


@pytest.mark.parametrize(("method", "shape"), [("gridless", (8, 12)), ("ts-jbe", (1, 96)), ("omp", (8, 12))])
def test_a_plain_grid_in_any_order_gives_the_estimate_of_its_shape(method, shape):
    row, column = np.divmod(np.arange(96), shape[1])
    positions, antennas = WAVELENGTH / 2 * np.c_[column, row], WAVELENGTH / 2 * np.c_[np.arange(4), np.zeros(4)]
    channel = waves(antennas, SOURCES[:1], 1e5).T * waves(positions, SOURCES[1:2], 9.0) * (column < 0.75 * shape[1])
    plain, order, turn = observed(channel, 40, cascade=True, array_shape=shape), LINE * 37 % 96, [2, 0, 3, 1]
    layout = {"array_shape": None, "positions_m": positions[order], "bs_positions_m": antennas[turn]}
    expected = estimate(plain, method)
    for pilots in (plain.ris_phases[order], Dense(plain.ris_phases[order])):
        result = estimate(replace(plain, y=plain.y[turn], ris_phases=pilots, **layout), method)
        assert nmse(result.channel, expected.channel[turn][:, order]) < 1e-4
        np.testing.assert_allclose(result.paths[0].visibility, expected.paths[0].visibility[order], atol=0.05)


@pytest.mark.parametrize("order", ["C", "F"])
def test_two_pitches_follow_the_order_of_the_shape(order):
    channel = waves(LAYOUTS["grid"], SOURCES[:1], 2.0).reshape(8, 12).ravel(order)
    known = {"array_shape": (8, 12), "spacing_m": (0.6 * WAVELENGTH, 0.5 * WAVELENGTH), "element_order": order}
    path = estimate(observed(channel, 48, **known)).paths[0]
    assert (path.angle, path.vertical_angle) == pytest.approx(SOURCES[0], abs=0.02)


@pytest.mark.parametrize("name", ["modules", "cylinder"])
def test_every_method_takes_a_layout_or_names_those_that_do(name):
    channel = waves(LAYOUTS[name], SOURCES[:1], 30.0)[0]
    measurement, refused = observed(channel, 110, positions_m=LAYOUTS[name]), set()
    for method in METHODS:
        if METHODS[method].obstacle(measurement):
            with pytest.raises(ValueError, match=r"does not take .* these methods do: gridless"):
                estimate(measurement, method)
            refused.add(method)
        else:
            assert nmse(estimate(measurement, method).channel, channel) < 0.05, method
    assert {"assbl", "p-sigw"} <= refused
    assert ("nomp" in refused) == (name == "cylinder")


@pytest.mark.slow
def test_a_digital_array_is_the_identity_without_its_matrix():
    row, column = np.divmod(np.arange(1024), 32)
    channel = waves(WAVELENGTH / 2 * np.c_[column, row], SOURCES[:1], 5.0)[0]
    y = channel + np.random.default_rng(0).normal(size=(1024, 2)) @ [0.1, 0.1j]
    measurement = ArrayMeasurement(y=y[None], carrier_hz=CARRIER, array_shape=(32, 32), min_range_m=3)
    assert nmse(estimate(measurement).channel, channel) < 3e-4
    tracemalloc.start()
    observations_of(measurement, thorough=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1024**2
    np.testing.assert_allclose(estimate(measurement, "ls").channel, y, atol=1e-6)


def test_one_antenna_needs_no_axis_of_its_own_over_a_band():
    known = {"ris_phases": np.ones((6, 4), complex), "carrier_hz": CARRIER}
    measurement = RisMeasurement(y=np.ones((4, 3)), subcarrier_hz=CARRIER + 1e6 * np.arange(3), **known)
    assert (measurement.y.shape, measurement.channel_shape) == ((1, 4, 3), (1, 6, 3))
    assert RisMeasurement(y=np.ones((4, 4)), **known).channel_shape == (4, 6)


def test_a_near_user_of_a_large_digital_array_is_one_path_and_not_its_pieces():
    index = np.arange(2048)
    positions = WAVELENGTH / 2 * np.c_[index, 0 * index]
    channel = waves(positions, SOURCES[:1], 12.0)[0]
    y = channel + np.random.default_rng(0).normal(size=(2048, 2)) @ [0.1, 0.1j]
    steps = []
    result = estimate(ArrayMeasurement(y=y, carrier_hz=CARRIER), callback=lambda each: steps.append(each.channel))
    assert nmse(steps[0], channel) < 0.01
    assert result.paths[0].range_m == pytest.approx(12, rel=0.01)
