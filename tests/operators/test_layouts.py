import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fresnelops.operators import Aperture, FarFieldDictionary, PolarDictionary, point_sources, responses
from fresnelops.operators.testing import check_operator
from fresnelops.operators.testing.strategies import layouts, sizes, sources
from fresnelops.operators.waves import ANGLES, BEARINGS, NO_PARAMETERS, TURNING, path_lengths

CARRIER = 28e9
WAVELENGTH = 299792458 / CARRIER
few = settings(max_examples=20)


def in_space(aperture):
    return np.pad(aperture.positions_m.T, ((0, 0), (0, 3 - len(aperture.positions_m))))


def directions(angles):
    return np.c_[angles, np.sqrt(1 - (angles**2).sum(axis=1))]


def cylinder(rows=4, columns=24):
    row, column = np.divmod(np.arange(rows * columns), columns)
    return WAVELENGTH * np.c_[8 * np.sin(column / 16 - 0.7), row / 2, 8 * np.cos(column / 16 - 0.7)]


@few
@given(layouts(), st.floats(-0.6, 0.6), st.floats(2, 1000))
def test_a_response_follows_the_distance_to_each_element(aperture, angle, diameters):
    angles, range_m = np.array([[angle, 0.3 * aperture.planar]]), diameters * aperture.diameter_m
    distances = np.linalg.norm(range_m * directions(angles) - in_space(aperture), axis=1)
    got = responses(aperture, point_sources(aperture, angles[:, 0], range_m, angles[:, 1]))[0]
    np.testing.assert_allclose(got, np.exp(-2j * np.pi * (distances - range_m) / aperture.wavelength_m), atol=1e-9)


@few
@given(layouts(), st.data())
def test_gradients_on_any_layout_match_differences(aperture, data):
    waves = data.draw(sources(aperture, 2))
    waves[:, BEARINGS] *= 0.9
    moves = np.r_[np.eye(5), np.eye(5)[:2] + np.eye(5)[3:]]
    gradients = path_lengths(aperture, waves, np.r_[np.arange(5), TURNING, TURNING + 1])[1]
    for column, move in enumerate(1e-6 * moves):
        ahead, behind = (path_lengths(aperture, waves + sign * move, NO_PARAMETERS)[0] for sign in (1, -1))
        np.testing.assert_allclose(gradients[:, column], (ahead - behind) / 2e-6, atol=1e-6 * aperture.diameter_m)


@few
@given(layouts(8), sizes(2), st.sampled_from([1, 1.07]), st.sampled_from([np.complex128, np.complex64]))
def test_far_field_columns_are_plane_waves_on_any_layout(aperture, oversampling, stretch, dtype):
    operator = FarFieldDictionary(aperture, oversampling=oversampling, dtype=dtype)
    waves = operator.wavefronts(np.arange(operator.shape[1]))
    lengths = (aperture.positions_m[:2].T - aperture.corner_m) @ waves[:, ANGLES].T
    lengths += np.outer(in_space(aperture)[:, 2], directions(waves[:, BEARINGS])[:, 2])
    expected = np.exp(2j * np.pi * stretch * lengths / aperture.wavelength_m)
    check_operator(operator.at_frequency(stretch * aperture.carrier_hz), expected)


@few
@given(layouts(8), st.data(), st.sampled_from([1, 0.9]), st.sampled_from([np.complex128, np.complex64]))
def test_polar_columns_are_their_wavefronts_on_any_layout(aperture, data, stretch, dtype):
    rings, hz = data.draw(st.just(2) | sources(aperture, 2)), stretch * aperture.carrier_hz
    operator = PolarDictionary(aperture, rings=rings, facing=data.draw(st.booleans()), dtype=dtype).at_frequency(hz)
    waves = operator.wavefronts(np.arange(operator.shape[1]))
    expected = responses(aperture, waves, exact=operator.exact, frequency_hz=hz).T
    check_operator(operator, expected)
    y = np.arange(aperture.elements)[:, None] * 1j
    matched = np.concatenate([each for _, each in pickle.loads(pickle.dumps(operator)).matches(y)])
    np.testing.assert_allclose(matched.reshape(-1, 1), expected.conj().T @ y, atol=1e-3)


@pytest.mark.parametrize("positions", [cylinder(), cylinder()[:, :2] * [1.3, 1]], ids=["curved", "flat"])
def test_a_derivative_of_the_far_field_matches_its_offsets(positions):
    operator = FarFieldDictionary(Aperture.from_positions(positions[::5], CARRIER, reach=2))
    change = (operator.off_grid(1e-6).to_dense() - operator.off_grid(-1e-6).to_dense()) / 2e-6
    np.testing.assert_allclose(operator.derivative().to_dense(), change, atol=1e-4)


def test_positions_of_a_plain_grid_are_that_grid_from_any_origin_and_in_single_precision():
    grid = Aperture((6, 9), CARRIER, (0.007, 0.005))
    found = Aperture.from_positions(np.float32(grid.positions_m.T + np.array([0.3, -0.2])), CARRIER)
    assert (found.uniform, found.shape) == (True, (6, 9))
    np.testing.assert_allclose(found.spacing_m, (0.007, 0.005), rtol=1e-5)
    reversed_ = Aperture.from_positions(grid.positions_m.T[::-1], CARRIER)
    assert reversed_.fills_grid
    assert not reversed_.uniform


def test_a_lattice_with_gaps_keeps_its_aliases_and_other_gaps_have_none():
    line = np.r_[np.arange(8), 20 + np.arange(8)] * WAVELENGTH / 2
    assert Aperture.from_positions(line, CARRIER).angle_period == pytest.approx(2)
    line[8:] += 0.137 * WAVELENGTH
    aperture = Aperture.from_positions(line, CARRIER)
    assert (aperture.angle_period, aperture.wrapped(1.5), aperture.planar) == (np.inf, 1.5, False)


def test_two_pitches_have_two_periods():
    aperture = Aperture((4, 5), CARRIER, (WAVELENGTH, WAVELENGTH / 2))
    np.testing.assert_allclose(aperture.wrapped(np.array([0.9, 0.9])), [0.9, -0.1])
    assert Aperture((5, 1), CARRIER, (0.007, 0.005)).spacing_m == 0.007


def test_subarrays_follow_the_positions_and_not_the_numbering():
    order = np.random.default_rng(0).permutation(96)
    labels = Aperture.from_positions(cylinder()[order], CARRIER).subarray_labels((2, 3))
    np.testing.assert_array_equal(labels, Aperture((4, 24), CARRIER).subarray_labels((2, 3))[order])


@pytest.mark.parametrize("kind", ["ring", "cylinder"])
def test_covering_rings_miss_no_source_on_a_ring_or_a_cylinder(kind):
    around = np.arange(64) * np.pi / 32
    positions = 8 * WAVELENGTH * np.c_[np.cos(around), np.sin(around)] if kind == "ring" else cylinder()
    aperture, rng = Aperture.from_positions(positions, CARRIER), np.random.default_rng(1)
    angle, vertical = rng.uniform(-0.65, 0.65, (2, 30))
    waves = responses(aperture, point_sources(aperture, angle, rng.uniform(0.3, 0.6, 30), vertical)).T
    best = abs(PolarDictionary.covering(aperture, 0.3, oversampling=3).H @ waves).max(axis=0) / aperture.elements
    assert best.min() > 0.7
