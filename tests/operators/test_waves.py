import dense
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.constants import speed_of_light

from fresnelops.operators import Aperture, PolarDictionary, WaveDictionary, point_sources, responses
from fresnelops.operators.rings import covering_rings
from fresnelops.operators.testing import assert_same_operator, check_operator
from fresnelops.operators.testing.strategies import apertures, sources
from fresnelops.operators.waves import ANGLES, CURVATURE, NO_PARAMETERS, band_responses, path_lengths, phasors

cosines = st.floats(-0.7, 0.7)


@given(apertures(), cosines, cosines, st.floats(0.6, 1000), st.sampled_from([1, 0.9, 1.1]))
def test_exact_waves_follow_the_distance_to_each_element(aperture, angle, vertical, diameters, stretch):
    range_m, frequency_hz = diameters * aperture.diameter_m, stretch * aperture.carrier_hz
    expected = dense.spherical(aperture.shape, aperture.spacing_m, frequency_hz, [angle], range_m, vertical)
    atoms = WaveDictionary(aperture, point_sources(aperture, angle, range_m, vertical), frequency_hz=frequency_hz)
    check_operator(atoms, expected)


@given(apertures(planar=True), cosines, cosines, st.floats(1, 100))
def test_the_fresnel_wave_of_a_plane_has_the_cross_term(aperture, u, v, diameters):
    x, _, z = dense.element_positions(aperture.shape, aperture.spacing_m).T
    r = diameters * aperture.diameter_m
    extra = -u * x - v * z + (x**2 * (1 - u**2) + z**2 * (1 - v**2) - 2 * x * z * u * v) / (2 * r)
    got = responses(aperture, point_sources(aperture, u, r, v), exact=False)[0]
    np.testing.assert_allclose(got, np.exp(-2j * np.pi * extra / aperture.wavelength_m), atol=1e-11)


@given(apertures(), cosines, cosines, st.floats(0.6, 1000), st.floats(-1e-7, 1e-7))
def test_a_band_of_responses_is_each_subcarrier_s_with_its_delay(aperture, angle, vertical, diameters, delay_s):
    range_m, offsets_hz = diameters * aperture.diameter_m, np.array([-3e8, 0, 1e8])
    wave, frequencies_hz = point_sources(aperture, angle, range_m, vertical), aperture.carrier_hz + offsets_hz
    got = band_responses(aperture, np.c_[wave, delay_s], frequencies_hz / speed_of_light, offsets_hz)[0]
    expected = [
        dense.spherical(aperture.shape, aperture.spacing_m, hz, [angle], range_m, vertical) for hz in frequencies_hz
    ]
    np.testing.assert_allclose(
        got, np.hstack(expected).T * np.exp(-2j * np.pi * delay_s * offsets_hz)[:, None], atol=1e-8
    )


def test_1_is_the_limit_of_the_exact_wave():
    aperture = Aperture(128, 28e9)

    def error(range_m):
        wavefront = point_sources(aperture, 0.5, range_m)
        printed = dense.fresnel(dense.centred(128, aperture.spacing_m), aperture.wavelength_m, 0.5, 0.75 / range_m)
        np.testing.assert_allclose(responses(aperture, wavefront, exact=False).T, printed, atol=1e-11)
        return abs(responses(aperture, wavefront).T - printed).max()

    assert error(100) / error(1000) == pytest.approx(100, rel=0.01)  # what is left is the cubic term
    assert error(np.inf) < 1e-11


@pytest.mark.parametrize("angle", [-1.0, 1.0, 0.99999])
def test_a_source_at_endfire_is_a_plane_wave(angle):
    aperture = Aperture(64, 28e9)
    expected = dense.spherical(aperture.shape, aperture.spacing_m, 28e9, [angle], 5.0)
    np.testing.assert_allclose(responses(aperture, point_sources(aperture, angle, 5.0)).T, expected, atol=1e-3)


@given(apertures(), st.booleans(), st.permutations(range(5)), st.sampled_from([1, -1, 0]), st.data())
def test_all_five_gradients(aperture, exact, order, bend, data):
    wavefronts = data.draw(sources(aperture, 3))
    wavefronts[:, ANGLES] += 0.3  # as on a cascade, where the tilt is not the bearing
    wavefronts[:, CURVATURE] *= bend
    _, gradients = path_lengths(aperture, wavefronts, np.array(order), exact=exact)
    for gradient, parameter in zip(gradients.swapaxes(0, 1), order, strict=True):
        unit = 1 / aperture.diameter_m if parameter == CURVATURE else 1
        step = 1e-7 * unit * np.eye(5)[parameter]
        after, before = (path_lengths(aperture, wavefronts + h, NO_PARAMETERS, exact=exact)[0] for h in (step, -step))
        expected = (after - before) / (2 * step[parameter])
        np.testing.assert_allclose(gradient, expected, rtol=1e-5, atol=1e-7 * aperture.diameter_m / unit)


@given(apertures(), st.sampled_from(list(enumerate(["angle", "vertical_angle", "curvature"]))), st.data())
def test_derivative_atoms(aperture, parameter, data):
    column, name = parameter
    wavefronts, unit = data.draw(sources(aperture, 4)), 1 / aperture.diameter_m if column == CURVATURE else 1
    step, frequency_hz = 1e-7 * unit * np.eye(5)[column], 1.1 * aperture.carrier_hz
    after, before = (responses(aperture, wavefronts + h, frequency_hz=frequency_hz).T for h in (step, -step))
    derivative = WaveDictionary(aperture, wavefronts, frequency_hz=frequency_hz).derivative(name)
    check_operator(derivative)
    assert_same_operator(derivative, (after - before) / (2 * step[column]), rtol=1e-5, atol=1e-7 / unit)


def test_many_waves_are_computed_in_shares():
    aperture, angles = Aperture((50, 61), 28e9), np.linspace(-0.7, 0.7, 90)
    wavefronts = point_sources(aperture, angles, 3.0, 0.2)
    expected = dense.spherical(aperture.shape, aperture.spacing_m, 28e9, angles, 3.0, 0.2)
    np.testing.assert_allclose(responses(aperture, wavefronts).T, expected, atol=1e-10)
    check_operator(WaveDictionary(aperture, wavefronts), expected)
    all_at_once, one = (path_lengths(aperture, some, np.arange(5))[1] for some in (wavefronts, wavefronts[7:8]))
    np.testing.assert_allclose(all_at_once[7], one[0], atol=1e-14)


def test_phasors_are_accurate_over_many_cycles():
    cycles = np.r_[np.linspace(-1, 1, 4001), np.random.default_rng(0).uniform(-1e6, 1e6, 1000)]
    expected = np.exp(-2j * np.pi * (cycles - np.rint(cycles)))
    assert abs(phasors(cycles, 1.0) - expected).max() < 1e-14
    assert abs(phasors(cycles, 1.0, np.complex64) - expected).max() < 1e-7


COVERED = [(128, 10.0), (256, 3.0), (256, 1.5), (1024, 20.0), ((16, 16), 0.2), ((32, 32), 0.5), ((8, 64), 0.8)]


@pytest.mark.parametrize(("shape", "nearest_m"), COVERED)
def test_covering_rings_miss_no_source(shape, nearest_m):
    aperture, rng = Aperture(shape, 28e9), np.random.default_rng(0)
    radius, turn = 0.999 * np.sqrt(rng.random(120)), 2 * np.pi * rng.random(120)
    angles, vertical = radius * np.cos(turn), radius * np.sin(turn) * aperture.planar
    ranges = nearest_m / np.r_[np.ones(40), rng.uniform(0.01, 1, 80)]
    waves = dense.spherical(aperture.shape, aperture.spacing_m, 28e9, angles, ranges, vertical)
    polar = PolarDictionary.covering(aperture, nearest_m, oversampling=2)
    best = np.max([abs(matched).max(axis=(0, 1)) for _, matched in polar.matches(waves)], axis=0)
    assert (best.min() / aperture.elements) ** 2 > 0.5  # within 3 dB, the gaps between angles included


def test_the_far_field_needs_one_ring_and_closer_users_need_more():
    aperture = Aperture(256, 28e9)
    counts = [len(covering_rings(aperture, nearest_m)) for nearest_m in (np.inf, 1e4, 10.0, 2.0)]
    assert counts[:2] == [1, 1]
    assert 1 < counts[2] < counts[3]
    assert not covering_rings(aperture, 2.0)[0].any()


def test_an_impossible_search_is_refused_at_once():
    with pytest.raises(MemoryError, match="raise min_range_m"):
        covering_rings(Aperture((2048, 2048), 28e9), 1.0)
