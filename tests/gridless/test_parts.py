"""The parts of the gridless estimator against direct computation."""

from itertools import product

import numpy as np
import pytest

from fresnelops.operators import Aperture, point_sources, responses
from fresnelops.operators.waves import BEARINGS
from fresnelops.scenarios import ArrayScenario, RisScenario
from fresnelops.solvers import RisMeasurement
from fresnelops.solvers.channel.gridless.bearings import _opposite, with_opposite_bearings
from fresnelops.solvers.channel.gridless.choice import choose
from fresnelops.solvers.channel.gridless.growth import Growth
from fresnelops.solvers.channel.gridless.link import Link
from fresnelops.solvers.channel.gridless.refinement import descend, polish
from fresnelops.solvers.channel.gridless.scan import peaks, search_grid
from fresnelops.solvers.channel.gridless.search import empty_fit
from fresnelops.solvers.channel.gridless.visibility import _best_rectangle, edge_nats, without_slivers
from fresnelops.solvers.channel.gridless.zoom import BLOCKS, layout

RIS = RisScenario(gains="equal-power", snr_db=40)
PLANAR = RIS.but(elements=(8, 12), bs_antennas=(2, 3), subarrays=(2, 2), range_m=(0.3, 0.6))
NARROW_BAND = ArrayScenario(subcarriers=4, subcarrier_spacing_hz=1e4, snr_db=30)


def grown(scenario):
    link = Link(scenario.draw().measurement, centred=False)
    return Growth(5).grow(empty_fit(link))


@pytest.mark.parametrize("scenario", [RIS, RIS.but(subcarriers=3), PLANAR, PLANAR.but(subcarriers=2), NARROW_BAND])
def test_normal_equations_match_finite_differences(scenario):
    fit = grown(scenario)
    assert fit.link.lends_derivatives == (scenario is NARROW_BAND)
    curvature, gradient = fit.jacobian.normal_equations(fit.whitener, fit.white_residual)
    curvature, gradient = curvature[np.ix_(fit.free, fit.free)], gradient[fit.free]
    scales = 1 / np.sqrt(curvature.diagonal())
    sizes = np.minimum(1e-3 * scales, 1e-4)
    columns = [(fit.moved(-step).white_residual - fit.moved(step).white_residual).ravel() for step in np.diag(sizes)]
    jacobian = np.array(columns).T * (scales / (2 * sizes))
    np.testing.assert_allclose(curvature * np.outer(scales, scales), (jacobian.conj().T @ jacobian).real, atol=1e-3)
    np.testing.assert_allclose(gradient * scales, (jacobian.conj().T @ fit.white_residual.ravel()).real, atol=1e-2)


def test_channel_gram_measures_the_change_of_the_channel():
    fit = grown(RIS)
    gram = fit.jacobian.channel_gram()[np.ix_(fit.free, fit.free)]
    step = 1e-6 * np.random.default_rng(0).normal(size=len(fit.free))
    assert step @ gram @ step == pytest.approx(np.sum(abs(fit.moved(step).channel - fit.channel) ** 2), rel=1e-2)


def test_a_path_is_turned_round_only_from_the_wrong_side():
    scenario = PLANAR.but(elements=(32, 32), range_m=(0.4, 0.5), paths=1, bs_paths=1, visible=1.0, snr_db=30)
    fit = choose(Link(scenario.draw(trial=1).measurement, centred=False), 5, 20, lambda _: None).fit
    assert with_opposite_bearings(fit) is fit
    misled = descend(fit.but(users=_opposite(fit.users)), 10, 1.0)
    assert misled.users.geometry[0, BEARINGS] @ fit.users.geometry[0, BEARINGS] < 0
    turned = polish(with_opposite_bearings(misled))
    np.testing.assert_allclose(turned.users.geometry[:, BEARINGS], fit.users.geometry[:, BEARINGS], atol=0.02)


def test_a_false_sliver_is_closed_and_a_true_shadow_stays():
    fit = polish(grown(ArrayScenario(elements=2048, range_m=(900, 999), paths=1, visible=0.6, snr_db=30)))
    lit = fit.users.visibility
    assert 0 < lit.mean() < 1
    assert np.array_equal(without_slivers(fit).users.visibility, lit)
    gapped = lit.copy()
    gapped[0, lit.argmax() + 100 + np.arange(4)] = 0
    dearer = fit.users.outline_nats + 2 * edge_nats(fit.link)[1].max()
    mended = without_slivers(fit.but(users=fit.users.but(visibility=gapped, outline_nats=dearer)))
    assert np.array_equal(mended.users.visibility, lit)


def test_a_step_past_endfire_keeps_the_wave():
    users = grown(ArrayScenario()).users[:1]
    geometry, steps = np.array([[0.9999999, 0, 0, 0.99, 0, 0]]), np.zeros((1, 8))
    steps[0, 0] = 2e-7
    before = users.but(geometry=geometry)
    after = before.moved(steps)
    assert after.geometry[0, 0] < 0
    np.testing.assert_allclose(after.values, before.values, atol=1e-3 * abs(users.gains[0]))


@pytest.mark.parametrize("shape", [(1, 12), (5, 6)])
@pytest.mark.parametrize("seed", range(5))
def test_best_rectangle_matches_enumeration(shape, seed):
    rng = np.random.default_rng(seed)
    gains, row_nats, column_nats = 3 * rng.normal(size=shape), rng.random(shape[0] + 1), rng.random(shape[1] + 1)
    totals = [
        gains[top:bottom, left:right].sum() - row_nats[[top, bottom]].sum() - column_nats[[left, right]].sum()
        for top, bottom, left, right in product(*(range(side + 1) for side in np.repeat(shape, 2)))
        if top < bottom and left < right
    ]
    assert _best_rectangle(gains, row_nats, column_nats)[0] == pytest.approx(max(0, *totals))


def test_best_rectangle_finds_edges_between_its_coarse_rows():
    gains = -np.ones((200, 10))
    gains[37:151, 2:9] = 1
    assert _best_rectangle(gains, np.ones(201), np.ones(11))[1:] == (37, 151, 2, 9)


def test_scan_follows_squint_to_the_right_alias_and_delay():
    measurement = RIS.but(subcarriers=8, subcarrier_spacing_hz=1e8).draw().measurement
    link, wavefront = Link(measurement, centred=False), point_sources(measurement.aperture, 0.3, 12.0)
    wavefront[0, 0] = 1.4
    field = np.array([responses(link.aperture, wavefront, frequency_hz=hz)[0] for hz in measurement.frequencies_hz])
    field *= np.exp(-2j * np.pi * link.offsets_hz * 3e-9)[:, None]
    peak = next(peaks(link, search_grid(link.aperture, 10.0), field[:, :, None]))
    assert peak.geometry[0] == pytest.approx(1.4, abs=1 / 128)
    assert peak.geometry[5] == pytest.approx(3e-9, abs=3e-10)
    assert abs(peak.match) > 0.75 * field.size


@pytest.mark.parametrize(("elements", "subarrays"), [(128, 8), (100, 7), (96, 3), (64, 1), (130, 13)])
def test_blocks_follow_the_named_subarrays(elements, subarrays):
    measurement = RisMeasurement(
        y=np.ones((2, 4)), ris_phases=np.ones((elements, 4)), carrier_hz=1e9, subarrays=subarrays
    )
    blocks = layout(Link(measurement, centred=False)).block_of
    block_edges, named_edges = (set(np.flatnonzero(np.diff(each))) for each in (blocks, measurement.subarray_labels))
    assert len(block_edges) == BLOCKS - 1
    assert named_edges <= block_edges if subarrays <= BLOCKS else block_edges <= named_edges


@pytest.mark.parametrize("shape", [8, 9, (4, 5), (5, 4)])
@pytest.mark.parametrize("turns", [(1, 0), (0, -1), (-1, 1)])
def test_alias_sign(shape, turns):
    aperture = Aperture(shape, 28e9)
    wavefront = point_sources(aperture, 0.3, 2.0)
    shift = aperture.angle_period * np.array(turns)
    alias = wavefront + np.r_[shift, 0, 0, 0]
    np.testing.assert_allclose(responses(aperture, alias), aperture.alias_sign(shift) * responses(aperture, wavefront))
